/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/peer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ofi/rdm/alias.h"
#include "ofi/rdm/hello.h"
#include "ofi/rdm/probe.h"
#include "ofi/rdm/route.h"
#include "util/log.h"
#include "util/os.h"

static struct ucm_rdm_addr address_of(const struct ucm_rdm_ep *ep, const struct ucm_addr *name)
{
	const struct ucm_qp_key key =
	        ucm_qp_key_of(ep->base.domain->dev, name->gid, name->lid, name->qpn);
	struct ucm_rdm_addr addr = { .qpn = key.qpn, .lid = key.lid };

	memcpy(addr.gid, key.gid, sizeof(addr.gid));
	return addr;
}

void ucm_rdm_peer_name(const struct ucm_rdm_ep *ep, const struct ucm_rdm_peer *peer,
                       struct ucm_addr *name)
{
	const struct ucm_rdm_remote *remote = peer->user;
	const bool by_lid = remote && ep->base.domain->dev->lid_routed;

	*name = (struct ucm_addr){
		.qpn = peer->addr.qpn,
		.lid = (uint16_t)peer->addr.lid,
		.pkey = ep->base.name.native.pkey,
		.port = remote ? remote->port : 0,
		.sl = remote ? remote->route->path.sl : 0,
	};
	memcpy(name->gid, by_lid ? remote->route->path.gid : peer->addr.gid, sizeof(name->gid));
}

static int remote_create(struct ucm_rdm_ep *ep, struct ucm_rdm_peer *peer,
                         const struct ucm_path *path)
{
	struct ucm_rdm_remote *remote = calloc(1, sizeof(*remote));

	if (remote)
		remote->route = ucm_rdm_route_get(ep, path);
	if (!remote || !remote->route) {
		free(remote);
		return -ENOMEM;
	}
	peer->user = remote;
	return 0;
}

static int remote_from_name(struct ucm_rdm_ep *ep, struct ucm_rdm_peer *peer,
                            const struct ucm_addr *name)
{
	struct ucm_path path;
	int err;

	if (peer->user)
		return 0;
	err = ucm_dev_path_to(ep->base.domain->dev, name, ep->base.name.native.gid, &path);
	if (!err)
		err = remote_create(ep, peer, &path);
	if (!err)
		((struct ucm_rdm_remote *)peer->user)->port = name->port;
	return err;
}

int ucm_rdm_peer_open(struct ucm_rdm_ep *ep, const struct ucm_addr *name,
                      struct ucm_rdm_peer **peer)
{
	const struct ucm_rdm_addr addr = address_of(ep, name);
	int err = ucm_rdm_peer_get(ep->engine, &addr, peer);

	if (err)
		return ucm_fail(err, "no room for another peer: %s", strerror(-err));
	err = remote_from_name(ep, *peer, name);
	if (err)
		ucm_rdm_peer_put(ep->engine, *peer);
	return err;
}

bool ucm_rdm_peers_extend(struct ucm_rdm_ep *ep, fi_addr_t addr)
{
	const size_t count = MAX(addr + 1, 2 * ep->peer_count);
	struct ucm_rdm_peer **peers;

	if (addr < ep->peer_count)
		return true;
	peers = reallocarray(ep->peers, count, sizeof(struct ucm_rdm_peer *));
	if (!peers)
		return false;
	while (ep->peer_count < count)
		peers[ep->peer_count++] = NULL;
	ep->peers = peers;
	return true;
}

int ucm_rdm_peer_look_up(struct ucm_rdm_ep *ep, fi_addr_t addr, bool to_send,
                         struct ucm_rdm_peer **peer)
{
	struct ucm_addr name;
	int err = ucm_av_name(ep->av, addr, &name);
	UCM_DEFER_CANCEL;

	if (err)
		return err;
	if (!ucm_rdm_peers_extend(ep, addr))
		return -FI_ENOMEM;
	if (!ucm_addr_is_native(&name))
		return ucm_rdm_alias_use(ep, &name, addr, to_send, peer);
	err = ucm_rdm_peer_open(ep, &name, peer);
	if (err)
		return err;
	(*peer)->source = addr;
	ep->peers[addr] = *peer;
	return 0;
}

fi_addr_t ucm_rdm_peer_source(struct ucm_rdm_ep *ep, struct ucm_rdm_peer *peer)
{
	struct ucm_addr name;

	if (peer->source != FI_ADDR_NOTAVAIL)
		return peer->source;
	ucm_rdm_peer_name(ep, peer, &name);
	peer->source = ucm_av_find(ep->av, &name);
	if (peer->source == FI_ADDR_NOTAVAIL)
		peer->source = ucm_rdm_alias_source(ep, peer);
	return peer->source;
}

void ucm_rdm_peer_forget(struct ucm_rdm_ep *ep, fi_addr_t addr, const struct ucm_addr *name)
{
	struct ucm_rdm_peer *held = addr < ep->peer_count ? ep->peers[addr] : NULL, *peer;
	const struct ucm_rdm_addr address = address_of(ep, name);

	if (held)
		ep->peers[addr] = NULL;
	if (!ucm_addr_is_native(name)) {
		ucm_rdm_alias_forget(ep, name, addr);
		return;
	}
	peer = ucm_rdm_peer_find(ep->engine, &address);
	if (peer && peer->source == addr)
		peer->source = FI_ADDR_NOTAVAIL;
	if (held)
		ucm_rdm_peer_put(ep->engine, held);
}

/* A port has several GIDs, so the name in a hello identifies its sender, and not the packet's. */
bool ucm_rdm_on_identify(void *host, const void *from, const void *name, size_t name_len,
                         struct ucm_rdm_addr *addr)
{
	const struct ucm_rdm_ep *ep = host;
	const struct ucm_rdm_sender *sender = from;
	struct ucm_dev *dev = ep->base.domain->dev;
	struct ucm_rdm_hello hello = { .native.qpn = sender->wc->src_qp };
	struct ucm_path path;

	if (!ucm_dev_path_from(dev, sender->wc, sender->grh, &path))
		return false;
	ucm_dev_note_sender(dev, sender->wc);
	hello.native.lid = path.lid;
	memcpy(hello.native.gid, path.gid, sizeof(path.gid));
	if (name && (!ucm_rdm_hello_decode(name, name_len, &hello) ||
	             ((hello.native.qpn ^ sender->wc->src_qp) & ~dev->port.driver->src_qp_lost)))
		return false;
	*addr = address_of(ep, &hello.native);
	return dev->lid_routed ? addr->lid && addr->lid < UCM_LID_MULTICAST
	                       : !ucm_gid_is_zero(addr->gid);
}

void ucm_rdm_on_introduce(void *host, struct ucm_rdm_peer *peer, const void *from, const void *name,
                          size_t name_len)
{
	struct ucm_rdm_ep *ep = host;
	const struct ucm_rdm_sender *sender = from;
	struct ucm_rdm_remote *remote;
	struct ucm_rdm_hello hello;
	struct ucm_path path;

	if (!ucm_rdm_hello_decode(name, name_len, &hello))
		return;
	/* The way that its packet came is known to work. */
	if (!peer->user &&
	    (!ucm_dev_path_from(ep->base.domain->dev, sender->wc, sender->grh, &path) ||
	     remote_create(ep, peer, &path)))
		return;
	remote = peer->user;
	remote->port = hello.native.port;
	memcpy(remote->route->ip, hello.plain.gid, sizeof(remote->route->ip));
	if (hello.plain.port && peer->source == FI_ADDR_NOTAVAIL)
		peer->source = ucm_av_find(ep->av, &hello.plain);
	ep->newcomer = peer;
	ep->newcomer_name = hello.plain;
}

int ucm_rdm_on_route(void *host, struct ucm_rdm_peer *peer)
{
	struct ucm_addr name;
	int err;
	UCM_DEFER_CANCEL;

	ucm_rdm_peer_name(host, peer, &name);
	err = remote_from_name(host, peer, &name);
	return err ? err
	           : ucm_rdm_route_prepare(((struct ucm_rdm_remote *)peer->user)->route, peer);
}

void ucm_rdm_on_ended(void *host, struct ucm_rdm_peer *peer, int err, size_t lost)
{
	struct ucm_rdm_ep *ep = host;
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_addr name;
	UCM_DEFER_CANCEL;

	ucm_rdm_aliases_outdate(ep, peer);
	if (!lost && (err == -ESHUTDOWN || err == -ECANCELED || !peer->addr.qpn))
		return;
	ucm_rdm_peer_name(ep, peer, &name);
	ucm_warn("%s: %s; %zu messages that were reported sent may not have arrived",
	         peer->addr.qpn ? ucm_addr_format(&name, text) : "a peer that was not found",
	         ucm_soft_error_text(err == -ESHUTDOWN ? ECONNRESET : -err), lost);
}

void ucm_rdm_on_peer_close(void *host, struct ucm_rdm_peer *peer)
{
	struct ucm_rdm_remote *remote = peer->user;
	UCM_DEFER_CANCEL;

	if (!remote)
		return;
	ucm_rdm_on_probe(host, peer, false);
	ucm_rdm_aliases_detach(host, peer);
	ucm_rdm_route_put(remote->route);
	free(remote);
	peer->user = NULL;
}

void ucm_rdm_on_trace(void *host, struct ucm_rdm_peer *peer,
                      const struct ucm_rdm_peer_status *status)
{
	struct ucm_rdm_ep *ep = host;
	const struct ucm_rdm_remote *remote = peer->user;
	struct ucm_addr name;
	UCM_DEFER_CANCEL;

	if (!remote)
		return;
	ucm_rdm_peer_name(ep, peer, &name);
	ucm_stats_rdm_peer(ep->stats, status, &name, ucm_now());
	if (!status->timeouts)
		return;
	/* A UD QP takes a new key only on its way through INIT. */
	if (ep->qp.pkey_index != ucm_dev_pkey_index(ep->qp.dev))
		ep->qp.broken = true;
	ucm_rdm_route_doubt(remote->route, status->timeouts);
}
