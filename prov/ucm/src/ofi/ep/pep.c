/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/pep.h"

#include <stdlib.h>
#include <string.h>

#include "agent/task.h"
#include "base/macros.h"
#include "ofi/core/nosys.h"
#include "ofi/ep/handle.h"
#include "ofi/ep/option.h"
#include "ofi/ep/pep_ports.h"
#include "util/lock.h"
#include "util/log.h"

#define BACKLOG_DEFAULT 4096
#define BACKLOG_MAX (1 << 20)

struct ucm_pep {
	struct fid_pep fid;
	struct ucm_fabric *fabric;
	struct ucm_handle_set handles;
	struct ucm_event_source events;
	struct ucm_task device_lost;

	/* Guards the rest. Once it listens, eq and ports are fixed and read without it. */
	struct ucm_lock lock;
	struct ucm_eq *eq;
	struct ucm_pep_ports ports;
	struct ucm_cm_binding binding;
	uint32_t backlog;
	bool serves_port; /* answers on the UDP port of its native name too */
	bool bound;
	bool named; /* by fi_setname() */
	bool listening;
};

static void peer_names(const struct ucm_name *own, const struct ucm_cm_request *request,
                       struct ucm_ep_conn *conn)
{
	const struct ucm_cm_alias *alias = &request->alias;

	/* A REQ carries no P_Key, and could not have arrived under another than this port's. */
	conn->peer_native = (struct ucm_addr){
		.qpn = request->route.qpn,
		.port = request->port,
		.lid = request->route.lid,
		.pkey = own->native.pkey,
		.sl = request->route.sl,
	};
	memcpy(conn->peer_native.gid, request->route.gid, sizeof(request->route.gid));
	conn->peer = conn->peer_native;
	if (alias->kind == UCM_CM_ALIAS_IP)
		conn->peer = (struct ucm_addr){
			.port = alias->port ? alias->port : request->port,
			.scope = ucm_gid_is_link_local(alias->addr) ? own->shown.scope : 0,
		};
	else if (alias->kind == UCM_CM_ALIAS_GID)
		conn->peer.sl = alias->port & 15;
	else
		return;
	memcpy(conn->peer.gid, alias->addr, sizeof(alias->addr));
}

/*
 * Chooses between sockaddr_in and sockaddr_in6 for the requester. A listener with the former sees a
 * native IPv4 name as IP address and port; the QP number stays, so that rxm tells peers apart.
 * An rxm server that gave only a port must see the same bytes as the client's fi_getname() gives.
 */
static void form_choose(const struct ucm_pep *pep, struct ucm_ep_conn *conn)
{
	struct ucm_addr *peer = &conn->peer;

	if (conn->name.short_form && ucm_gid_is_ipv4(peer->gid))
		peer->lid = peer->pkey = peer->sl = 0;
	conn->short_peer = (conn->name.short_form || pep->serves_port) &&
	                   !ucm_addr_is_native(peer) && ucm_gid_is_ipv4(peer->gid);
	conn->name.short_form = conn->short_peer;
}

static struct fi_info *request_info(const struct ucm_pep_port *port, const struct ucm_ep_conn *conn)
{
	const bool short_form = conn->short_peer;
	struct fi_info *info = fi_dupinfo(port->infos[conn->type]);

	if (!info)
		return NULL;
	if (ucm_addr_store(&port->name.shown, short_form, &info->src_addr, &info->src_addrlen) ||
	    ucm_addr_store(&conn->peer, short_form, &info->dest_addr, &info->dest_addrlen)) {
		fi_freeinfo(info);
		return NULL;
	}
	if (info->src_addrlen != info->dest_addrlen)
		info->addr_format = FI_SOCKADDR;
	else
		info->addr_format = short_form ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	return info;
}

static struct ucm_agent_conn *request_arrived(struct ucm_listener *listener,
                                              const struct ucm_cm_request *request)
{
	const struct ucm_pep_port *port = ucm_container_of(listener, struct ucm_pep_port, listener);
	struct ucm_pep *pep = ucm_container_of(port->ports, struct ucm_pep, ports);
	struct ucm_ep_conn *conn =
	        ucm_ep_conn_create(port->agent, request->datagram ? FI_EP_DGRAM : FI_EP_MSG);
	struct ucm_eq_entry *entry = ucm_eq_entry_create();
	struct fi_info *info = NULL;

	pep->ports.requested = true;
	if (conn && entry) {
		conn->passive = true;
		conn->name = port->name;
		conn->depth = request->depth;
		peer_names(&port->name, request, conn);
		form_choose(pep, conn);
		info = request_info(port, conn);
	}
	/* Abandoned requests leave the backlog, but hold memory until they are answered. */
	if (info)
		info->handle = ucm_handle_create(&pep->handles, conn,
		                                 (size_t)listener->backlog + BACKLOG_DEFAULT);
	if (!info || !info->handle) {
		fi_freeinfo(info);
		free(entry);
		if (conn)
			ucm_ep_conn_put(conn);
		return NULL;
	}
	ucm_eq_entry_set_cm(entry, FI_CONNREQ, &pep->fid.fid, info);
	ucm_eq_entry_append(entry, request->data, request->data_len);
	ucm_eq_post(pep->eq, &pep->events, entry);
	return &conn->agent_conn;
}

/* Takes @name and @binding, or on failure keeps what it had. */
static int name_bind(struct ucm_pep *pep, struct ucm_name name,
                     const struct ucm_cm_binding *binding)
{
	const bool plain = ucm_name_is_plain(&name);
	const struct ucm_addr any = { .port = name.native.port };
	struct ucm_addr socket = plain ? ucm_name_socket(&name) : any;
	struct ucm_pep_port *port = &pep->ports.first;
	struct ucm_addr alias;
	int err = pep->serves_port ? ucm_agent_plain_name(port->agent, true, &alias) : 0;

	if (!err)
		err = ucm_listener_bind(port->agent, &port->listener, binding, &name.native,
		                        plain || pep->serves_port ? &socket : NULL);
	if (err)
		return err;
	if (pep->serves_port)
		ucm_listener_set_alias(port->agent, &port->listener, alias.gid);
	name.shown.port = plain ? socket.port : name.native.port;
	port->name = name;
	pep->binding = *binding;
	pep->bound = true;
	return 0;
}

/* Binds late, so that a discriminator or filter can first be set to share the port. */
static int name_ensure(struct ucm_pep *pep)
{
	return pep->bound ? 0 : name_bind(pep, pep->ports.first.name, &pep->binding);
}

static int pep_setname(fid_t fid, void *addr, size_t len)
{
	struct ucm_pep *pep = ucm_container_of(fid, struct ucm_pep, fid.fid);
	struct ucm_name name;
	int err = ucm_name_from_sockaddr(pep->ports.first.agent, addr, len, &name);

	if (err)
		return err;
	ucm_lock(&pep->lock);
	if (pep->listening) {
		err = ucm_fail(-FI_EOPBADSTATE, "the endpoint is already listening");
	} else if (!pep->bound ||
	           memcmp(&name.shown, &pep->ports.first.name.shown, sizeof(name.shown)) != 0) {
		const bool served = pep->serves_port;

		pep->serves_port = false;
		err = name_bind(pep, name, &pep->binding);
		pep->serves_port = err && served;
	}
	pep->named |= !err;
	ucm_unlock(&pep->lock);
	return err;
}

static int pep_getname(fid_t fid, void *addr, size_t *len)
{
	struct ucm_pep *pep = ucm_container_of(fid, struct ucm_pep, fid.fid);
	int err;

	ucm_lock(&pep->lock);
	err = name_ensure(pep);
	if (!err)
		err = ucm_addr_copy_out(&pep->ports.first.name.shown,
		                        pep->ports.first.name.short_form, addr, len);
	ucm_unlock(&pep->lock);
	return err;
}

static void device_lost(struct ucm_task *task)
{
	struct ucm_pep *pep = ucm_container_of(task, struct ucm_pep, device_lost);

	ucm_eq_post_error(pep->eq, &pep->events, &pep->fid.fid, FI_ENODEV, UCM_CAUSE_DEVICE_GONE,
	                  0);
}

static int pep_listen(struct fid_pep *fid)
{
	struct ucm_pep *pep = ucm_container_of(fid, struct ucm_pep, fid);
	int err;

	ucm_lock(&pep->lock);
	err = pep->eq ? name_ensure(pep) : ucm_fail(-FI_ENOEQ, "the passive endpoint has no EQ");
	if (!err && !pep->listening)
		err = ucm_pep_ports_spread(&pep->ports, &pep->binding);
	if (!err && !pep->listening) {
		ucm_task_init(&pep->device_lost, pep->ports.first.agent, device_lost);
		ucm_task_watch(&pep->device_lost, NULL);
	}
	if (!err) {
		pep->listening = true;
		ucm_pep_ports_start(&pep->ports, pep->backlog);
	}
	ucm_unlock(&pep->lock);
	return err;
}

static int pep_reject(struct fid_pep *fid, fid_t handle, const void *data, size_t len)
{
	const int err = ucm_cm_data_check(data, len);

	return err ? err : ucm_handle_reject(handle, data, len);
}

static int binding_change(struct ucm_cm_binding *binding, int name, const void *buf, size_t len)
{
	struct fi_ucm_remote_filter filter;
	int err;

	if (name == FI_OPT_UCM_DISCRIMINATOR) {
		err = ucm_cm_data_check(buf, len);
		if (err)
			return err;
		memset(binding->prefix, 0, sizeof(binding->prefix));
		if (len)
			memcpy(binding->prefix, buf, len);
		binding->prefix_len = (uint8_t)len;
		return 0;
	}
	err = ucm_option_set(&filter, sizeof(filter), buf, len);
	if (err)
		return err;
	if (filter.lid >= UCM_LID_MULTICAST)
		return ucm_fail(-FI_EINVAL, "no request comes from a multicast LID");
	memcpy(binding->remote_gid, filter.gid, sizeof(filter.gid));
	binding->remote_lid = filter.lid;
	return 0;
}

static bool binding_equal(const struct ucm_cm_binding *a, const struct ucm_cm_binding *b)
{
	return a->remote_lid == b->remote_lid && a->prefix_len == b->prefix_len &&
	       !memcmp(a->remote_gid, b->remote_gid, sizeof(a->remote_gid)) &&
	       !memcmp(a->prefix, b->prefix, a->prefix_len);
}

static int pep_setopt(fid_t fid, int level, int name, const void *buf, size_t len)
{
	struct ucm_pep *pep = ucm_container_of(fid, struct ucm_pep, fid.fid);
	struct ucm_cm_binding binding;
	int err;

	if (level != FI_OPT_ENDPOINT ||
	    (name != FI_OPT_UCM_DISCRIMINATOR && name != FI_OPT_UCM_REMOTE_FILTER))
		return -FI_ENOPROTOOPT;
	ucm_lock(&pep->lock);
	binding = pep->binding;
	err = binding_change(&binding, name, buf, len);
	if (!err && (pep->named || pep->listening))
		err = ucm_fail(-FI_EOPBADSTATE,
		               "that option is set before fi_setname and fi_listen");
	else if (!err && pep->bound && !binding_equal(&binding, &pep->binding))
		err = name_bind(pep, pep->ports.first.name, &binding);
	else if (!err)
		pep->binding = binding;
	ucm_unlock(&pep->lock);
	return err;
}

static int pep_getopt(fid_t fid, int level, int name, void *buf, size_t *len)
{
	struct ucm_pep *pep = ucm_container_of(fid, struct ucm_pep, fid.fid);
	struct fi_ucm_remote_filter filter;
	struct ucm_cm_binding binding;

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	ucm_lock(&pep->lock);
	binding = pep->binding;
	ucm_unlock(&pep->lock);
	if (name == FI_OPT_UCM_DISCRIMINATOR)
		return ucm_option_get(binding.prefix, binding.prefix_len, buf, len);
	if (name != FI_OPT_UCM_REMOTE_FILTER)
		return ucm_option_get_common(name, buf, len);
	memcpy(filter.gid, binding.remote_gid, sizeof(filter.gid));
	filter.lid = binding.remote_lid;
	return ucm_option_get(&filter, sizeof(filter), buf, len);
}

static int pep_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct ucm_pep *pep = ucm_container_of(fid, struct ucm_pep, fid.fid);
	int err;

	ucm_lock(&pep->lock);
	err = ucm_eq_hold(bound, &pep->eq);
	ucm_unlock(&pep->lock);
	return err;
}

static int pep_control(struct fid *fid, int command, void *arg)
{
	struct ucm_pep *pep = ucm_container_of(fid, struct ucm_pep, fid.fid);
	const int *backlog = arg;

	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	if (!backlog || *backlog < 1)
		return ucm_fail(-FI_EINVAL, "the backlog must be at least 1");
	ucm_lock(&pep->lock);
	/* As with listen(2), a huge value asks for the most. */
	pep->backlog = (uint32_t)MIN(*backlog, BACKLOG_MAX);
	if (pep->listening)
		ucm_pep_ports_start(&pep->ports, pep->backlog);
	ucm_unlock(&pep->lock);
	return 0;
}

static void pep_free(struct ucm_pep *pep)
{
	ucm_pep_ports_free(&pep->ports);
	ucm_lock_destroy(&pep->lock);
	pep->fabric->refs--;
	free(pep);
}

static int pep_close(struct fid *fid)
{
	struct ucm_pep *pep = ucm_container_of(fid, struct ucm_pep, fid.fid);
	UCM_DEFER_CANCEL;

	if (pep->listening)
		ucm_task_cancel(&pep->device_lost);
	ucm_pep_ports_unbind(&pep->ports);
	if (pep->eq)
		ucm_eq_release(pep->eq, &pep->events);
	ucm_handles_close(&pep->handles);
	pep_free(pep);
	return 0;
}

static struct fi_ops pep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = pep_close,
	.bind = pep_bind,
	.control = pep_control,
	.ops_open = ucm_no_ops_open,
};

static struct fi_ops_ep pep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ucm_no_cancel,
	.getopt = pep_getopt,
	.setopt = pep_setopt,
	.tx_ctx = ucm_no_tx_ctx,
	.rx_ctx = ucm_no_rx_ctx,
	.rx_size_left = ucm_no_size_left,
	.tx_size_left = ucm_no_size_left,
};

static struct fi_ops_cm pep_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = pep_setname,
	.getname = pep_getname,
	.getpeer = ucm_no_cm_getpeer,
	.connect = ucm_no_cm_connect,
	.listen = pep_listen,
	.accept = ucm_no_cm_accept,
	.reject = pep_reject,
	.shutdown = ucm_no_cm_shutdown,
	.join = ucm_no_cm_join,
};

/* rxm turns a service without a node into a port in an unbound native name. */
static bool info_has_service(const struct fi_info *info)
{
	struct ucm_addr src;

	return info->src_addr && !ucm_addr_decode(info->src_addr, info->src_addrlen, &src) &&
	       ucm_addr_is_native(&src) && src.port && !src.qpn;
}

static int pep_init(struct ucm_pep *pep, const struct fi_info *info)
{
	const int err = ucm_pep_ports_open(&pep->ports, pep->fabric, info);

	if (err)
		return err;
	pep->serves_port = info_has_service(info);
	return ucm_handles_open(&pep->handles, &pep->fid.fid);
}

int ucm_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **fid,
                 void *context)
{
	struct ucm_pep *pep;
	int err;

	if (!fid)
		return ucm_fail(-FI_EINVAL, "no place for the passive endpoint's fid");
	pep = calloc(1, sizeof(*pep));
	if (!pep)
		return -FI_ENOMEM;
	pep->fid =
	        (struct fid_pep){ { FI_CLASS_PEP, context, &pep_fid_ops }, &pep_ops, &pep_cm_ops };
	pep->fabric = ucm_container_of(fabric, struct ucm_fabric, fid);
	pep->fabric->refs++;
	pep->ports.first.listener.request = request_arrived;
	pep->backlog = BACKLOG_DEFAULT;
	ucm_lock_init(&pep->lock, UCM_RANK_PEP);
	err = pep_init(pep, info);
	if (err)
		pep_free(pep);
	else
		*fid = &pep->fid;
	return err;
}
