/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What info->handle points to. Applications keep handles after they have lapsed, and copy them
 * along with an fi_info, so a handle is looked up in a table of live ones before it is followed.
 * Thread-safe.
 */
#ifndef UCM_OFI_EP_HANDLE_H
#define UCM_OFI_EP_HANDLE_H

#include "ofi/ep/conn.h"

/* The handles of one passive endpoint: its own, and those of its requests. */
struct ucm_handle_set {
	struct ucm_handle *own;
	TAILQ_HEAD(, ucm_handle) open;
	TAILQ_HEAD(, ucm_handle) spent;
	size_t open_count;
	size_t spent_count;
};

int ucm_handles_open(struct ucm_handle_set *set, struct fid *pep);
/* Rejects the requests that no endpoint has claimed. No more may arrive. */
void ucm_handles_close(struct ucm_handle_set *set);

/* Makes the handle of a request, which then owns @conn; or NULL if @set holds @limit already. */
struct fid *ucm_handle_create(struct ucm_handle_set *set, struct ucm_ep_conn *conn, size_t limit);

bool ucm_handle_is_pep(const struct fid *fid);
/* Passes the connection of a request to an endpoint of that type on @agent. */
int ucm_handle_claim(const struct fid *fid, const struct ucm_agent *agent, enum fi_ep_type type,
                     struct ucm_ep_conn **conn);
/*
 * The endpoint of @conn has accepted, which frees the handle, or is closing. rxm calls fi_reject()
 * after closing the endpoint, so the last 64 handles of closed endpoints stay valid for that call.
 */
void ucm_handle_settle(struct ucm_ep_conn *conn, bool accepted);
int ucm_handle_reject(const struct fid *fid, const void *data, size_t len);

#endif
