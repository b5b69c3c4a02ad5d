/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/alias.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

#include "ofi/rdm/notice.h"
#include "ofi/rdm/peer.h"
#include "ofi/rdm/route.h"
#include "util/log.h"
#include "util/os.h"

/* A new peer causes at most this many look-ups of names that have led nowhere yet. */
#define SUSPECTS 8

struct ucm_rdm_alias {
	struct ucm_addr key; /* the IP address and port alone */
	struct ucm_addr name;
	UT_hash_handle hh;
	struct ucm_rdm_ep *ep;
	fi_addr_t addr; /* FI_ADDR_NOTAVAIL until the program uses it; only then is peer held */
	struct ucm_rdm_peer *peer;
	struct ucm_rdm_alias *next_of_peer;
	bool outdated;
	struct ucm_rdm_peer *placeholder; /* held */
	TAILQ_ENTRY(ucm_rdm_alias) link;  /* in ep->unresolved while it has one */

	bool asking;
	uint64_t give_up_at;
	/* The look-up writes the last two, and then posts the notice. */
	struct ucm_lookup lookup;
	struct ucm_rdm_notice notice;
	struct ucm_addr answer;
	int err;
};

static struct ucm_rdm_alias **list_of(const struct ucm_rdm_peer *peer)
{
	return &((struct ucm_rdm_remote *)peer->user)->aliases;
}

static struct ucm_rdm_alias *first_of(const struct ucm_rdm_peer *peer)
{
	return peer->user ? *list_of(peer) : NULL;
}

static struct ucm_addr key_of(const struct ucm_addr *name)
{
	struct ucm_addr key = { .port = name->port };

	memcpy(key.gid, name->gid, sizeof(key.gid));
	return key;
}

static struct ucm_rdm_alias *find(const struct ucm_rdm_ep *ep, const struct ucm_addr *name)
{
	const struct ucm_addr key = key_of(name);
	struct ucm_rdm_alias *alias;

	HASH_FIND(hh, ep->aliases, &key, sizeof(key), alias);
	return alias;
}

static void placeholder_drop(struct ucm_rdm_alias *alias)
{
	TAILQ_REMOVE(&alias->ep->unresolved, alias, link);
	ucm_rdm_peer_put(alias->ep->engine, alias->placeholder);
	alias->placeholder = NULL;
}

static void free_if_unused(struct ucm_rdm_alias *alias)
{
	if (alias->addr != FI_ADDR_NOTAVAIL || alias->asking)
		return;
	if (alias->placeholder)
		placeholder_drop(alias);
	if (alias->peer)
		return;
	HASH_DEL(alias->ep->aliases, alias);
	free(alias);
}

static void unlink_from_peer(struct ucm_rdm_alias *alias)
{
	struct ucm_rdm_alias **link = list_of(alias->peer);

	while (*link != alias)
		link = &(*link)->next_of_peer;
	*link = alias->next_of_peer;
	if (alias->peer->source == alias->addr)
		alias->peer->source = FI_ADDR_NOTAVAIL;
	alias->peer = NULL;
}

/* Takes a reference to a peer that exists, which cannot fail. */
static void hold(struct ucm_rdm_ep *ep, struct ucm_rdm_peer *peer)
{
	(void)ucm_rdm_peer_get(ep->engine, &peer->addr, &peer);
}

/* From now on the name leads to @peer, which takes over what waited for it. */
static int point(struct ucm_rdm_alias *alias, struct ucm_rdm_peer *peer)
{
	struct ucm_rdm_ep *ep = alias->ep;
	struct ucm_rdm_peer *old = alias->peer;
	const bool used = alias->addr != FI_ADDR_NOTAVAIL;
	int err = 0;

	if (old != peer) {
		if (old)
			unlink_from_peer(alias);
		alias->peer = peer;
		alias->next_of_peer = *list_of(peer);
		*list_of(peer) = alias;
	}
	if (used)
		peer->source = alias->addr;
	if (used && old != peer)
		hold(ep, peer);
	if (used && old && old != peer) {
		(void)ucm_rdm_peer_move(ep->engine, old, peer);
		ucm_rdm_peer_put(ep->engine, old);
	}
	if (alias->placeholder)
		err = ucm_rdm_peer_move(ep->engine, alias->placeholder, peer);
	if (alias->placeholder && !err)
		placeholder_drop(alias);
	alias->outdated = err;
	if (used)
		ep->peers[alias->addr] = err ? NULL : peer;
	return err;
}

static void lookup_done(struct ucm_lookup *lookup, int err, const struct ucm_addr *native)
{
	struct ucm_rdm_alias *alias = ucm_container_of(lookup, struct ucm_rdm_alias, lookup);

	alias->err = err;
	if (!err)
		alias->answer = *native;
	ucm_rdm_notice_post(alias->ep, &alias->notice);
}

static int ask(struct ucm_rdm_alias *alias)
{
	int err = 0;

	if (!alias->asking)
		err = ucm_agent_resolve(alias->ep->base.domain->agent, &alias->name,
		                        &alias->lookup);
	alias->asking = !err;
	return err;
}

/* Other endpoints answer with the port that was asked, or a datagram's; an RDM one never does. */
static int answer_take(struct ucm_rdm_alias *alias)
{
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_rdm_peer *peer;
	int err;

	if (alias->answer.port == alias->name.port || alias->answer.port == UCM_DGRAM_PORT)
		return ucm_fail(-EHOSTUNREACH,
		                "%s is no native RDM endpoint; give both sides the same FI_UCM_RDM",
		                ucm_addr_format(&alias->name, text));
	err = ucm_rdm_peer_open(alias->ep, &alias->answer, &peer);
	if (err)
		return err;
	err = point(alias, peer);
	ucm_rdm_peer_put(alias->ep->engine, peer);
	return err;
}

static void answered(struct ucm_rdm_ep *ep, struct ucm_rdm_notice *notice)
{
	struct ucm_rdm_alias *alias = ucm_container_of(notice, struct ucm_rdm_alias, notice);
	int err = alias->err;

	alias->asking = false;
	/* With no placeholder left, a hello has overtaken the answer. */
	if (alias->placeholder && !err)
		err = answer_take(alias);
	/* Peers that start together race to open their endpoints, so a refusal is not believed. */
	else if (alias->placeholder && err == -ECONNREFUSED && ucm_now() < alias->give_up_at)
		err = ask(alias);
	if (alias->placeholder && err)
		ucm_rdm_route_ready(ep->engine, alias->placeholder, err);
	free_if_unused(alias);
}

static struct ucm_rdm_alias *obtain(struct ucm_rdm_ep *ep, const struct ucm_addr *name)
{
	struct ucm_rdm_alias *alias = find(ep, name);

	if (alias)
		return alias;
	alias = malloc(sizeof(*alias));
	if (!alias)
		return NULL;
	*alias = (struct ucm_rdm_alias){
		.key = key_of(name),
		.name = *name,
		.ep = ep,
		.addr = FI_ADDR_NOTAVAIL,
		.lookup.done = lookup_done,
		.notice.run = answered,
	};
	HASH_ADD(hh, ep->aliases, key, sizeof(alias->key), alias);
	if (alias->hh.tbl)
		return alias;
	free(alias);
	return NULL;
}

static int placeholder_use(struct ucm_rdm_alias *alias, bool to_send, struct ucm_rdm_peer **peer)
{
	struct ucm_rdm_ep *ep = alias->ep;
	char text[UCM_ADDR_TEXT_MAX];
	int err;

	if (!alias->placeholder) {
		err = ucm_rdm_peer_get(ep->engine, NULL, &alias->placeholder);
		if (err)
			return err;
		TAILQ_INSERT_TAIL(&ep->unresolved, alias, link);
	}
	if (to_send && (!alias->asking || !alias->give_up_at))
		alias->give_up_at = ucm_now() + ucm_rdm_seek_time();
	else if (!alias->asking)
		alias->give_up_at = 0;
	err = ask(alias);
	if (err && to_send)
		return ucm_fail(err, "cannot ask %s for its name: %s",
		                ucm_addr_format(&alias->name, text), strerror(-err));
	*peer = alias->placeholder;
	return 0;
}

int ucm_rdm_alias_use(struct ucm_rdm_ep *ep, const struct ucm_addr *name, fi_addr_t addr,
                      bool to_send, struct ucm_rdm_peer **peer)
{
	struct ucm_rdm_alias *alias = obtain(ep, name);

	if (!alias)
		return -FI_ENOMEM;
	if (alias->addr == FI_ADDR_NOTAVAIL && alias->peer) {
		hold(ep, alias->peer);
		alias->peer->source = addr;
	}
	alias->addr = addr;
	alias->name = *name;
	/* Messages from a peer that has gone can still be received. */
	if (!alias->peer || (alias->outdated && to_send))
		return placeholder_use(alias, to_send, peer);
	*peer = alias->peer;
	ep->peers[addr] = alias->outdated ? NULL : alias->peer;
	return 0;
}

void ucm_rdm_alias_forget(struct ucm_rdm_ep *ep, const struct ucm_addr *name, fi_addr_t addr)
{
	struct ucm_rdm_alias *alias = find(ep, name);

	if (!alias)
		return;
	if (alias->peer && alias->peer->source == addr)
		alias->peer->source = FI_ADDR_NOTAVAIL;
	if (alias->peer && alias->addr != FI_ADDR_NOTAVAIL)
		ucm_rdm_peer_put(ep->engine, alias->peer);
	alias->addr = FI_ADDR_NOTAVAIL;
	free_if_unused(alias);
}

void ucm_rdm_alias_welcome(struct ucm_rdm_ep *ep)
{
	struct ucm_rdm_peer *peer = ep->newcomer;
	struct ucm_rdm_alias *alias =
	        ep->newcomer_name.port ? obtain(ep, &ep->newcomer_name) : NULL;
	UCM_DEFER_CANCEL;

	ep->newcomer = NULL;
	if (alias)
		(void)point(alias, peer);
	/* The program may know the newcomer by another of its host's addresses. */
	for (int i = 0; i < SUSPECTS && (alias = TAILQ_FIRST(&ep->unresolved)); i++) {
		TAILQ_REMOVE(&ep->unresolved, alias, link);
		TAILQ_INSERT_TAIL(&ep->unresolved, alias, link);
		(void)ask(alias);
	}
}

fi_addr_t ucm_rdm_alias_source(struct ucm_rdm_ep *ep, const struct ucm_rdm_peer *peer)
{
	fi_addr_t addr = FI_ADDR_NOTAVAIL;

	for (const struct ucm_rdm_alias *alias = first_of(peer); alias && addr == FI_ADDR_NOTAVAIL;
	     alias = alias->next_of_peer)
		addr = ucm_av_find(ep->av, &alias->name);
	return addr;
}

const struct ucm_addr *ucm_rdm_alias_of(const struct ucm_rdm_peer *peer)
{
	return first_of(peer) ? &first_of(peer)->name : NULL;
}

void ucm_rdm_aliases_outdate(struct ucm_rdm_ep *ep, const struct ucm_rdm_peer *peer)
{
	for (struct ucm_rdm_alias *alias = first_of(peer); alias; alias = alias->next_of_peer) {
		alias->outdated = true;
		if (alias->addr != FI_ADDR_NOTAVAIL)
			ep->peers[alias->addr] = NULL;
	}
}

void ucm_rdm_aliases_detach(struct ucm_rdm_ep *ep, struct ucm_rdm_peer *peer)
{
	for (struct ucm_rdm_alias *alias = first_of(peer), *next; alias; alias = next) {
		next = alias->next_of_peer;
		unlink_from_peer(alias);
		if (!alias->placeholder)
			free_if_unused(alias);
	}
}

void ucm_rdm_aliases_clear(struct ucm_rdm_ep *ep)
{
	struct ucm_rdm_alias *alias = ep->aliases, *next;

	HASH_CLEAR(hh, ep->aliases);
	for (; alias; alias = next) {
		next = alias->hh.next;
		ucm_agent_resolve_cancel(ep->base.domain->agent, &alias->lookup);
		ucm_rdm_notice_cancel(ep, &alias->notice);
		free(alias);
	}
}
