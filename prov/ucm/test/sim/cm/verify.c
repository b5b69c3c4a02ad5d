/* SPDX-License-Identifier: BSD-2-Clause */
/* The rules that take both ends of a connection to check. host.c checks those of one end. */
#include <string.h>

#include "../check.h"
#include "cm/engine.h"
#include "world.h"

void verify_fill(const struct end *end, uint8_t data[UCM_CM_DATA_MAX])
{
	for (uint32_t i = 0; i < UCM_CM_DATA_MAX; i++)
		data[i] = (uint8_t)(end_qpn(end) * 7 + i);
	data[0] %= 3; /* for the discriminators */
}

struct end *verify_partner(const struct end *end)
{
	uint32_t index = end->link->remote_qpn - 1;

	return index < end->world->end_count ? &end->world->ends[index] : NULL;
}

static bool has_data_of(const struct link *link, const struct end *sender)
{
	uint8_t data[UCM_CM_DATA_MAX];

	verify_fill(sender, data);
	return link->data_len == sender->data_len && !memcmp(link->data, data, link->data_len);
}

static struct node *remote_node(const struct end *end)
{
	return &end->world->nodes[host_number(&end->link->route)];
}

static bool both_extended(const struct end *end)
{
	return !end_node(end)->was_udapl && !remote_node(end)->was_udapl;
}

static void verify_request(const struct end *end)
{
	struct end *caller = verify_partner(end);
	const struct link *link = end->link;

	check(caller && caller->link->requester && remote_node(caller) == end_node(end) &&
	              remote_node(end) == end_node(caller),
	      "a request comes from a connect to this address");
	check(has_data_of(link, caller) && link->datagram == caller->link->datagram &&
	              link->port == caller->link->port,
	      "a request shows what its connect was given");
	check(!both_extended(end) || (link->alias.kind == caller->attr.alias.kind &&
	                              link->alias.port == caller->attr.alias.port &&
	                              link->alias.addr[15] == caller->attr.alias.addr[15]),
	      "a request shows its connect's alias");
	check(!caller->requests++ || end->world->weather != CALM, "a connect raises one request");
}

static void verify_backlog(const struct end *end)
{
	const struct listener *listener = end->link->listener_owner;
	uint32_t undecided = 0;

	for (uint32_t i = listener->first_end; i < end->world->end_count; i++) {
		const struct link *link = end->world->ends[i].link;

		undecided += link->listener_owner == listener && !link->decided && !link->ended_at;
	}
	check(undecided <= listener->backlog, "a listener holds no more requests than its backlog");
}

static void verify_qps(const struct end *end, const struct end *partner)
{
	const struct ucm_cm_qp_params *ours = &end->link->qp, *theirs = &partner->link->qp;

	check(partner->link->qp_ready, "the far QP is ready before this one is established");
	check(ours->send_psn == theirs->recv_psn && ours->recv_psn == theirs->send_psn,
	      "the two QPs agree on PSNs");
	check(ours->mtu == theirs->mtu && ours->mtu <= end->link->host->config.mtu,
	      "the two QPs agree on an MTU that both ports have");
	check(ours->depth.initiator <= theirs->depth.responder,
	      "no QP issues more reads than the other serves");
	check(ours->depth.initiator <= end->depth.initiator &&
	              ours->depth.responder <= end->depth.responder,
	      "read depths are within the offer");
}

/* The only way to turn down uDAPL's REP is to finish the connection and then disconnect it. */
static bool was_disowned(const struct end *end, const struct link *other)
{
	return !both_extended(end) && !end->link->requester && other->ended_at &&
	       (!other->established_at || other->remote_qpn != end_qpn(end));
}

static void verify_established(const struct end *end)
{
	const struct end *partner = verify_partner(end);

	if (partner && was_disowned(end, partner->link))
		return;
	check(partner && partner->link->decided && partner->link->remote_qpn == end_qpn(end),
	      "an established connection has another end, which names it");
	check(!end->link->requester || has_data_of(end->link, partner),
	      "a connect gets the other side's private data");
	if (!end->link->datagram)
		verify_qps(end, partner);
}

/* Whether a link that names @end has ended, after a reject with the data it got if so asked. */
static bool other_end_has_ended(const struct end *end, bool by_reject)
{
	const struct world *world = end->world;

	for (uint32_t i = 0; i < world->end_count; i++) {
		const struct end *other = &world->ends[i];
		bool related = other->link->remote_qpn == end_qpn(end) ||
		               other == verify_partner(end) || other == end->twin;

		if (related && other->link->ended_at &&
		    (!by_reject || (other->rejected && has_data_of(end->link, other))))
			return true;
	}
	return false;
}

/* A QP sends nothing of its own before its connection is established. */
static bool has_stopped(const struct end *end)
{
	return end->link->stopped_at || !end->link->established_at || end->probe == PROBE_FAILED ||
	       end->failed;
}

static void verify_cause(const struct end *end)
{
	bool calm = end->world->weather == CALM;

	switch (end->link->cause) {
	case UCM_CM_REJECTED:
		check(other_end_has_ended(end, true), "a reject, and its data, are the peer's");
		break;
	case UCM_CM_DISCONNECTED:
		check(verify_partner(end)->link->ended_at,
		      "a connection is not disconnected while its other end lives");
		check(has_stopped(verify_partner(end)), "nor while the other QP can send");
		break;
	case UCM_CM_CANCELLED:
	case UCM_CM_PEER_FAILED:
		check(!calm || other_end_has_ended(end, false), "the peer did give up");
		break;
	case UCM_CM_PEER_RESTARTED:
		check(remote_node(end)->crashed_at &&
		              (!end->link->established_at || !verify_partner(end)->link->host->cm),
		      "only a peer that has gone is called restarted");
		break;
	case UCM_CM_PEER_DEAD:
	case UCM_CM_QP_FAILED:
		check(end->failed, "only the adapter can declare a QP or a peer dead");
		break;
	case UCM_CM_TIMED_OUT:
		/* uDAPL can neither be told of a full backlog nor tell of one. */
		check(!calm || (!both_extended(end) &&
		                HOST_COUNT(remote_node(end)->host, drop_backlog)),
		      "loss alone, or a slow peer, causes no timeout");
		break;
	default:
		break;
	}
}

/* The partner's process is gone. A successor, or a pause of ours, may put off the verdict. */
static void verify_detection(const struct end *end)
{
	const struct link *link = end->link;
	const struct node *remote = remote_node(end);
	uint64_t from =
	        MAX(MAX(remote->crashed_at, link->established_at), end_node(end)->net.paused_until);

	if (link->established_at && !remote->host && link->cause == UCM_CM_PEER_DEAD)
		check(link->ended_at <= from + NET_DELAY_MAX + end->world->keepalive * UCM_MSEC,
		      "a dead peer is noticed within the keepalive time");
}

/* With a probe time, the adapter outlasts half the keepalive time, and so must the engine. */
static void verify_outage(const struct end *end)
{
	const struct world *world = end->world;
	const struct end *partner = verify_partner(end);
	const bool injected = end->failed && end->probe != PROBE_FAILED;

	if (!end->link->established_at || end->link->datagram || !world->probe_time || injected)
		return;
	check(partner->link->ended_at ||
	              world->net.longest_outage >= world->keepalive * UCM_MSEC / 2,
	      "an outage shorter than half the keepalive time ends no connection");
}

void verify_event(struct end *end, enum host_event event)
{
	const struct end *partner = verify_partner(end);
	const struct link *link = end->link;

	if (event == HOST_REQUEST) {
		verify_request(end);
		verify_backlog(end);
	} else if (event == HOST_ESTABLISHED) {
		verify_established(end);
	} else if (event == HOST_CLOSED) {
		verify_cause(end);
		verify_detection(end);
		verify_outage(end);
	} else if (event == HOST_PATH_DONE && link->proposing && !link->path_result) {
		check(partner->loaded & 1U << link->path.lid,
		      "the other side has loaded the path too");
	} else if (event == HOST_RELEASED && link->established_at && !link->datagram) {
		check(end->world->weather != CALM ||
		              (partner->link->ended_at && has_stopped(partner)),
		      "a QP is held until the other end has stopped");
	}
}

static void verify_open_end(const struct end *end)
{
	const struct end *partner = verify_partner(end);
	const struct link *link = end->link;

	if (!link->established_at) {
		const struct host *remote = remote_node(end)->host;

		/* A table that is full of live connections keeps a requester waiting. */
		if (remote && remote->cm->records == remote->cm->config.max_records)
			return;
		check(end->attr.peer_connect && !link->qp_asked, "every handshake comes to an end");
		check(!end->twin || end->twin->link->ended_at || end->twin->link->established_at,
		      "two sides that both connect are connected");
		return;
	}
	check(!link->proposing, "every proposal of a path comes to an end");
	/* Without keepalive, only a DREQ that gets through tells the other end. */
	if (end->world->keepalive ||
	    (end->world->weather == CALM && !was_disowned(end, partner->link)))
		check(partner->link->established_at && !partner->link->ended_at,
		      "both ends agree that the connection is up");
}

void verify_settled(const struct world *world)
{
	for (uint32_t i = 0; i < world->end_count; i++) {
		const struct end *end = &world->ends[i];

		if (end->link->ended_at)
			check(end->link->released_at ||
			              MAX(end->link->ended_at, end->link->stopped_at) +
			                              45 * UCM_SECOND >
			                      world->sim.clock.now,
			      "an ended connection is released");
		else
			verify_open_end(end);
	}
}

void verify_empty(const struct host *host)
{
	const struct ucm_cm *cm = host->cm;
	const struct link *link;

	SLIST_FOREACH(link, &host->links, entry)
		check(link->released_at, "every owner is released in the end");
	check(!cm->records && !cm->lingering_count && !cm->conns.count && !ucm_cm_closing(cm),
	      "no record outlives its timewait");
	check(!host->peers && !cm->idle_count, "no peer outlives its records");
	for (size_t i = 0; i < ARRAY_SIZE(cm->ports.bits[0]); i++)
		check(!cm->ports.bits[UCM_SERVICE_PORT_CONNECT][i],
		      "every connect gives back its port");
}
