/* SPDX-License-Identifier: BSD-2-Clause */
/* The protocol's counters. Names are public; indexes are not. */
#ifndef UCM_CM_COUNTERS_H
#define UCM_CM_COUNTERS_H

/* One row for each op, in the order of their codes. */
#define UCM_CM_OP_COUNTERS(X, prefix, what)               \
	X(prefix##_req, "connection requests " what)      \
	X(prefix##_rep, "replies " what)                  \
	X(prefix##_rej_user, "application rejects " what) \
	X(prefix##_rej_cm, "protocol rejects " what)      \
	X(prefix##_rtu, "ready-to-use messages " what)    \
	X(prefix##_dreq, "disconnect requests " what)     \
	X(prefix##_drep, "disconnect replies " what)      \
	X(prefix##_mra, "requests to wait " what)         \
	X(prefix##_ping, "pings " what)                   \
	X(prefix##_pong, "answers to pings " what)        \
	X(prefix##_lap, "alternate path proposals " what) \
	X(prefix##_apr, "alternate path answers " what)

#define UCM_CM_COUNTER_LIST(X)                                                                 \
	X(listens, "listeners started")                                                        \
	X(connects, "connects begun")                                                          \
	X(requests, "requests given to a listener")                                            \
	X(established_active, "connections established by a connect")                          \
	X(established_passive, "connections established by an accept")                         \
	X(established_datagram, "datagram handshakes finished")                                \
	X(timeouts, "handshakes and disconnects that got no answer by the deadline")           \
	X(window_waits, "requests and disconnects that queued behind others to the same peer") \
	X(peers_dead, "connections ended because the peer answered nothing")                   \
	X(peer_restarts, "peers replaced by another process at the same address")              \
	X(records_cut_short, "closed connections forgotten early to keep within the limit")    \
	UCM_CM_OP_COUNTERS(X, sent, "sent, repeats included")                                  \
	UCM_CM_OP_COUNTERS(X, resent, "sent again")                                            \
	UCM_CM_OP_COUNTERS(X, received, "received, duplicates included")                       \
	UCM_CM_OP_COUNTERS(X, duplicate, "received again")                                     \
	X(drop_length, "datagrams that were too short or too long")                            \
	X(drop_version, "datagrams of a protocol version below 6")                             \
	X(drop_op, "datagrams with an unknown op")                                             \
	X(drop_field, "datagrams with an impossible field")                                    \
	X(drop_source, "datagrams that did not come from where they claimed")                  \
	X(drop_destination, "datagrams meant for another CM QP")                               \
	X(drop_stale, "datagrams from or for an earlier process")                              \
	X(drop_unmatched, "datagrams for no known connection")                                 \
	X(drop_unexpected, "datagrams that mean nothing in their connection's state")          \
	X(drop_backlog, "requests put off because the backlog was full")                       \
	X(drop_limit, "requests put off because the table of connections was full")            \
	X(drop_no_memory, "datagrams dropped for lack of memory")

enum ucm_cm_counter {
#define UCM_CM_COUNTER_ENUM(name, help) UCM_CM_COUNT_##name,
	UCM_CM_COUNTER_LIST(UCM_CM_COUNTER_ENUM)
#undef UCM_CM_COUNTER_ENUM
	UCM_CM_COUNTERS
};

#endif
