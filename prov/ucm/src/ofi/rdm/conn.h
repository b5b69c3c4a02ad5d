/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The RC connections of busy peers, made and ended through uCM as the engine directs. No message
 * waits for one: a task of the agent makes the QP and starts the handshake, and notices bring the
 * results back. The shared receive queue and its buffers are made with the first QP.
 */
#ifndef UCM_OFI_RDM_CONN_H
#define UCM_OFI_RDM_CONN_H

#include "ofi/rdm/state.h"

#define UCM_RDM_CONN_DEPTH 64U

/* What a work request holds until it completes. */
struct ucm_rdm_work {
	void *buffer;
	struct ucm_registration *registration; /* of an RDMA transfer */
	uint64_t key;                          /* of the region that it touches, if mapped */
	bool mapped;
	bool awaited; /* the engine wants to hear that this packet was sent */
};

struct ucm_rdm_conn {
	/* Under the endpoint's lock. */
	struct ucm_rdm_peer *peer; /* while the engine knows the connection */
	bool up;                   /* qp can send, and is the data path's to use */
	bool post_failed; /* a request will never complete, so those after it count for nothing */
	uint32_t id;      /* its slot and a serial number; 0 if it has no slot */
	uint32_t sent;    /* these two count work requests for ever */
	uint32_t completed;
	uint32_t buffers;
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	LIST_ENTRY(ucm_rdm_conn) link;
	struct ucm_rdm_work work[UCM_RDM_CONN_DEPTH];

	/* Fixed before the task first runs. */
	struct ucm_rdm_ep *ep;
	bool passive;
	struct ucm_connect_addr connect_addr;
	uint8_t cookie[UCM_RDM_COOKIE_SIZE];

	/* The task's, and then the agent's. */
	struct ucm_qp qp;
	struct ucm_agent_conn agent_conn;
	struct ucm_task task;
	bool started;
	uint64_t stopped_at;

	struct ucm_rdm_notice notice;
	atomic_uint events; /* for that notice */
	atomic_int err;
	atomic_bool closing;
};

/* Gives the cap that the adapter allows. Close also follows an open that failed. */
int ucm_rdm_conns_open(struct ucm_rdm_ep *ep, uint32_t *cap);
/* No request comes after this. */
void ucm_rdm_conns_unbind(struct ucm_rdm_ep *ep);
/* The engine must be gone. */
void ucm_rdm_conns_close(struct ucm_rdm_ep *ep);

/* Has the engine told, at the next progress, that @conn has failed. Needs no lock. */
void ucm_rdm_conn_fail(struct ucm_rdm_conn *conn, int err);

/* Actions of the engine. */
int ucm_rdm_on_listen(void *host, struct ucm_rdm_peer *peer, void *token);
int ucm_rdm_on_connect(void *host, struct ucm_rdm_peer *peer, const void *token, size_t token_len,
                       const void *cookie, void **handle);
void ucm_rdm_on_disconnect(void *host, void *handle);

#endif
