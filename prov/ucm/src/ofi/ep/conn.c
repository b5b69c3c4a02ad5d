/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/conn.h"

#include <stdlib.h>
#include <string.h>

#include "util/log.h"

_Static_assert(FI_UCM_CM_DATA_SIZE == UCM_CM_DATA_MAX, "the public limit is the protocol's");

#define SAME_CAUSE(prefix, name) \
	_Static_assert((int)prefix##name == (int)FI_UCM_CAUSE_##name, "prov_errno is public")
SAME_CAUSE(UCM_CM_, DISCONNECTED);
SAME_CAUSE(UCM_CM_, REJECTED);
SAME_CAUSE(UCM_CM_, NO_LISTENER);
SAME_CAUSE(UCM_CM_, CANCELLED);
SAME_CAUSE(UCM_CM_, PEER_FAILED);
SAME_CAUSE(UCM_CM_, INCOMPATIBLE);
SAME_CAUSE(UCM_CM_, TIMED_OUT);
SAME_CAUSE(UCM_CM_, PEER_DEAD);
SAME_CAUSE(UCM_CM_, PEER_RESTARTED);
SAME_CAUSE(UCM_CM_, QP_FAILED);
SAME_CAUSE(UCM_CAUSE_, SHUTDOWN);
SAME_CAUSE(UCM_CAUSE_, NO_SERVICE);
SAME_CAUSE(UCM_CAUSE_, NO_HOST);
SAME_CAUSE(UCM_CAUSE_, LOCAL);
SAME_CAUSE(UCM_CAUSE_, DEVICE_GONE);

void ucm_ep_conn_put(struct ucm_ep_conn *conn)
{
	if (atomic_fetch_sub(&conn->refs, 1) > 1)
		return;
	free(conn->connected);
	free(conn->final);
	free(conn->path_done);
	free(conn);
}

void ucm_ep_conn_free(struct ucm_agent_conn *agent_conn)
{
	ucm_ep_conn_put(ucm_ep_conn_of(agent_conn));
}

struct ucm_ep_conn *ucm_ep_conn_create(struct ucm_agent *agent, enum fi_ep_type type)
{
	/* A request that no endpoint has taken gets no other callback. */
	static const struct ucm_agent_conn_ops unassigned = { .free = ucm_ep_conn_free };
	struct ucm_ep_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return NULL;
	ucm_agent_conn_init(&conn->agent_conn, agent, &unassigned);
	conn->refs = 1;
	conn->type = type;
	conn->connected = ucm_eq_entry_create();
	conn->final = ucm_eq_entry_create();
	if (conn->connected && conn->final)
		return conn;
	ucm_ep_conn_put(conn);
	return NULL;
}

void ucm_ep_conn_discard(struct ucm_ep_conn *conn)
{
	ucm_agent_conn_close(&conn->agent_conn);
	ucm_agent_conn_retire(&conn->agent_conn, NULL);
}

void ucm_ep_conn_assign(struct ucm_ep_conn *conn, struct ucm_ep *ep,
                        const struct ucm_agent_conn_ops *ops)
{
	conn->ep = ep;
	conn->agent_conn.ops = ops;
}

int ucm_ep_conn_prepare(struct ucm_ep *ep, enum fi_ep_type type, const void *addr,
                        struct ucm_connect_addr *connect_addr, struct ucm_ep_conn **conn)
{
	int err = 0;

	ucm_assert_held(&ep->lock);
	*connect_addr = (struct ucm_connect_addr){ .to = ep->default_peer, .name = ep->name.shown };
	memcpy(connect_addr->local_gid, ep->name.native.gid, sizeof(connect_addr->local_gid));
	if (addr)
		err = ucm_peer_decode(addr, &connect_addr->to);
	else if (!connect_addr->to.port)
		err = ucm_fail(-FI_EINVAL, "fi_connect was given no address");
	if (err)
		return err;
	*conn = ucm_ep_conn_create(ep->domain->agent, type);
	if (!*conn)
		return -FI_ENOMEM;
	(*conn)->peer = connect_addr->to;
	(*conn)->short_peer = addr ? ucm_sockaddr_is_short(addr) : ep->name.short_form;
	(*conn)->name = ep->name;
	return 0;
}

static void entry_post(struct ucm_ep_conn *conn, struct ucm_eq_entry **entry)
{
	ucm_eq_post(conn->ep->eq, &conn->ep->events, *entry);
	*entry = NULL;
}

void ucm_ep_conn_report_connected(struct ucm_ep_conn *conn, const void *header, size_t header_len,
                                  const void *data, size_t len)
{
	ucm_eq_entry_set_cm(conn->connected, FI_CONNECTED, &conn->ep->fid.fid, NULL);
	ucm_eq_entry_append(conn->connected, header, header_len);
	ucm_eq_entry_append(conn->connected, data, len);
	entry_post(conn, &conn->connected);
}

static void end_log(const struct ucm_ep_conn *conn)
{
	const int cause = conn->agent_conn.end.cause;
	const bool routine = cause == UCM_CM_DISCONNECTED || cause == UCM_CM_REJECTED ||
	                     cause == UCM_CM_CANCELLED || cause == UCM_CAUSE_SHUTDOWN;
	char text[UCM_ADDR_TEXT_MAX];

	if (!routine)
		ucm_warn("%s: %s", ucm_addr_format(&conn->peer, text), ucm_cause_text(cause));
}

void ucm_ep_conn_report_end(struct ucm_ep_conn *conn, const void *header, size_t header_len)
{
	const struct ucm_agent_conn_end *end = &conn->agent_conn.end;
	struct ucm_eq_entry *entry = conn->final;

	end_log(conn);
	if (end->err) {
		entry->err = end->err;
		entry->cause = end->cause;
		entry->fid = &conn->ep->fid.fid;
		entry->peer = conn->peer;
		ucm_eq_entry_append(entry, header, header_len);
		ucm_eq_entry_append(entry, end->data, end->data_len);
	} else {
		ucm_eq_entry_set_cm(entry, FI_SHUTDOWN, &conn->ep->fid.fid, NULL);
	}
	entry_post(conn, &conn->final);
}

int ucm_cm_data_check(const void *data, size_t len)
{
	if (len > FI_UCM_CM_DATA_SIZE)
		return ucm_fail(-FI_EINVAL, "%zu bytes of private data; the limit is %d", len,
		                FI_UCM_CM_DATA_SIZE);
	return len && !data ? ucm_fail(-FI_EINVAL, "the private data is NULL") : 0;
}

int ucm_ep_cm_check(struct ucm_ep *ep, const void *data, size_t len)
{
	const int err = ucm_cm_data_check(data, len);

	ucm_assert_held(&ep->lock);
	if (err)
		return err;
	return ucm_ep_find_eq(ep) ? 0 : ucm_fail(-FI_ENOEQ, "the endpoint has no EQ");
}
