/* SPDX-License-Identifier: BSD-2-Clause */
/* The RDM protocol's counters. Names are public; indexes are not. */
#ifndef UCM_RDM_COUNTERS_H
#define UCM_RDM_COUNTERS_H

#define UCM_RDM_COUNTER_LIST(X)                                                                \
	X(rdm_messages_sent, "RDM messages accepted for sending")                              \
	X(rdm_messages_received, "RDM messages that arrived or were offered")                  \
	X(rdm_messages_unexpected, "RDM messages that found no receive")                       \
	X(rdm_messages_offered, "RDM messages that waited for the receiver to pull them")      \
	X(rdm_messages_refused, "RDM messages left with their sender for lack of room")        \
	X(rdm_messages_lost, "RDM messages reported sent whose peer ended before it answered") \
	X(rdm_writes, "RDM writes accepted")                                                   \
	X(rdm_reads, "RDM reads accepted")                                                     \
	X(rdm_atomics, "RDM atomics accepted")                                                 \
	X(rdm_requests_served, "RDM reads, writes and atomics of peers that were taken")       \
	X(rdm_requests_denied, "RDM reads, writes and atomics of peers that failed here")      \
	X(rdm_held, "RDM operations that waited for a fence or for a write by RDMA")           \
	X(rdm_invitations, "RDM peers invited to connect")                                     \
	X(rdm_invitations_declined, "invitations of RDM peers that were turned down")          \
	X(rdm_promotions, "RC connections made to RDM peers")                                  \
	X(rdm_promotions_failed, "RC connections to RDM peers that were refused or not made")  \
	X(rdm_evictions, "idle RC connections to RDM peers that were asked to give way")       \
	X(rdm_conns_broken, "RC connections that failed, and left their RDM peer on UD")       \
	X(rdm_transfers, "RDMA reads and writes that moved an RDM operation's data")           \
	X(rdm_transfers_failed, "RDMA reads and writes that failed or could not start")        \
	X(rdm_packets_sent, "RDM packets sent, repeats and acknowledgements included")         \
	X(rdm_conn_packets_sent, "RDM packets sent on RC")                                     \
	X(rdm_packets_resent, "RDM packets sent again")                                        \
	X(rdm_packets_received, "RDM packets received, dropped ones included")                 \
	X(rdm_acks_sent, "RDM packets with only an acknowledgement or a ping")                 \
	X(rdm_nacks_sent, "gaps reported to an RDM peer")                                      \
	X(rdm_nacks_received, "gaps reported by an RDM peer")                                  \
	X(rdm_resets_sent, "answers to packets of an RDM session that has ended")              \
	X(rdm_timeouts, "times that an RDM peer acknowledged nothing in time")                 \
	X(rdm_flight_waits, "times that an RDM peer waited for the cap on packets in flight")  \
	X(rdm_buffer_waits, "times that an RDM packet waited for a send buffer")               \
	X(rdm_pings, "pings to a silent RDM peer")                                             \
	X(rdm_probes, "silences of an RDM peer that were long enough for a probe")             \
	X(rdm_sessions, "RDM sessions begun")                                                  \
	X(rdm_peers_closed, "RDM sessions that the peer closed")                               \
	X(rdm_peers_reset, "RDM sessions that the peer no longer knew")                        \
	X(rdm_peers_dead, "RDM sessions ended because the peer answered nothing")              \
	X(rdm_drop_length, "RDM packets that were too short or too long")                      \
	X(rdm_drop_version, "RDM packets of an unknown version")                               \
	X(rdm_drop_op, "RDM packets with an unknown op")                                       \
	X(rdm_drop_field, "RDM packets with an impossible field")                              \
	X(rdm_drop_source, "RDM packets with an unusable source or name")                      \
	X(rdm_drop_stale, "RDM packets of an earlier or unconfirmed session")                  \
	X(rdm_drop_duplicate, "RDM packets received again")                                    \
	X(rdm_drop_early, "RDM packets that came after a gap")                                 \
	X(rdm_drop_unexpected, "RDM packets that mean nothing at their place in the sequence") \
	X(rdm_drop_limit, "RDM packets put off because the table of peers was full")           \
	X(rdm_drop_no_memory, "RDM packets put off for lack of memory")

enum ucm_rdm_counter {
#define UCM_RDM_COUNTER_ENUM(name, help) UCM_COUNT_##name,
	UCM_RDM_COUNTER_LIST(UCM_RDM_COUNTER_ENUM)
#undef UCM_RDM_COUNTER_ENUM
	UCM_RDM_COUNTERS
};

#endif
