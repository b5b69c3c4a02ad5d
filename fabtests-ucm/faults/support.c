/* SPDX-License-Identifier: BSD-2-Clause */
#include "support.h"

#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <unistd.h>

#define SPARES "\"$UCM_SRC\"/fabtests-ucm/faults/spare-adapters"
#define QPN_MASK 0xffffffU

static const char *spare_kind;

void use_spares(const char *address_kind)
{
	static const struct adapter spares[] = {
		{ "rxeC", "203.0.113.1", "vC" },
		{ "rxeD", "203.0.113.2", "vD" },
	};

	spare_kind = address_kind;
	shell(SPARES " add %s", spare_kind);
	client_adapter = &spares[0];
	server_adapter = &spares[1];
}

void reroute_spares(void)
{
	shell(SPARES " route %s", spare_kind);
}

void remove_spares(void)
{
	shell(SPARES " remove");
}

void impair(const char *options)
{
	CHECK(in_test_vm());
	shell("printf 'qdisc replace dev %%s root netem limit 100000 %%s\\n' vA '%s' vB '%s' | "
	      "tc -batch -",
	      options, options);
}

static void queueing_remove(int netlink, const char *netdev)
{
	const struct {
		struct nlmsghdr header;
		struct tcmsg qdisc;
		struct rtattr attr;
		char kind[sizeof("noqueue")];
	} request = {
		.header = { .nlmsg_len = sizeof(request),
		            .nlmsg_type = RTM_NEWQDISC,
		            .nlmsg_flags =
		                    NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE },
		.qdisc = { .tcm_ifindex = (int)if_nametoindex(netdev), .tcm_parent = TC_H_ROOT },
		.attr = { .rta_len = RTA_LENGTH(sizeof(request.kind)), .rta_type = TCA_KIND },
		.kind = "noqueue",
	};
	struct {
		struct nlmsghdr header;
		struct nlmsgerr result;
	} answer;

	CHECK_EQ(send(netlink, &request, sizeof(request), 0), sizeof(request));
	CHECK_EQ(recv(netlink, &answer, sizeof(answer), 0), sizeof(answer));
	OK(answer.result.error);
}

/* Without tc, whose start can take seconds on a loaded host and so prolong a timed outage. */
void heal(void)
{
	const int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	CHECK(in_test_vm() && netlink >= 0);
	queueing_remove(netlink, "vA");
	queueing_remove(netlink, "vB");
	close(netlink);
}

void adapter_gid(const struct adapter *adapter, uint8_t gid[16])
{
	char text[INET6_ADDRSTRLEN];

	(void)snprintf(text, sizeof(text), "::ffff:%s", adapter->ip);
	CHECK_EQ(inet_pton(AF_INET6, text, gid), 1);
}

uint16_t adapter_lid(const struct adapter *adapter)
{
	uint8_t gid[16];

	adapter_gid(adapter, gid);
	return gid[15];
}

uint32_t name_qpn(const struct name *name)
{
	return ntohl(name->in6.sin6_flowinfo) & QPN_MASK;
}

uint16_t name_lid(const struct name *name)
{
	return (uint16_t)ntohl(name->in6.sin6_scope_id);
}

struct name make_name(const struct adapter *via, const uint8_t gid[16], uint16_t port, uint32_t qpn,
                      uint16_t lid)
{
	char gid_text[INET6_ADDRSTRLEN], text[128];
	struct name name = { .len = sizeof(name.in6) };
	struct fi_info *info;

	CHECK(inet_ntop(AF_INET6, gid, gid_text, sizeof(gid_text)));
	(void)snprintf(text, sizeof(text), "ucm://[%s]:%u/%u/%u", gid_text, port, qpn, lid);
	info = info_for(hints_for(FI_EP_MSG, via), text, NULL, 0);
	CHECK_EQ(info->dest_addrlen, name.len);
	memcpy(&name.in6, info->dest_addr, name.len);
	fi_freeinfo(info);
	return name;
}

struct fid_pep *listen_at(const struct node *node, uint16_t port, struct name *name)
{
	struct fid_pep *pep = pep_create(node);

	*name = name_of(&pep->fid);
	name->in6.sin6_port = htons(port);
	OK(fi_setname(&pep->fid, &name->sa, name->len));
	OK(fi_listen(pep));
	return pep;
}

int try_ep_open(const struct node *node, struct fi_info *info, struct fid_ep **ep)
{
	struct fid_ep *opened;
	int ret = fi_endpoint(node->domain, info, &opened, NULL);

	if (ret)
		return ret;
	ret = fi_ep_bind(opened, &node->eq->fid, 0);
	if (!ret)
		ret = fi_ep_bind(opened, &node->cq->fid, FI_TRANSMIT | FI_RECV);
	if (!ret)
		ret = fi_enable(opened);
	if (ret)
		CLOSE(opened);
	else
		*ep = opened;
	return ret;
}

void end_serve(struct end *end, const struct peer *client)
{
	struct name name;

	node_open(&end->node, server_adapter);
	end->pep = listen_on(&end->node, &name);
	peer_send(client, &name, sizeof(name));
	end->ep = accept_next(&end->node);
	expect_event(end->node.eq, FI_CONNECTED, &end->ep->fid);
	peer_sync(client);
}

void end_connect(struct end *end, const struct peer *server)
{
	struct name name;

	node_open(&end->node, client_adapter);
	end->pep = NULL;
	peer_recv(server, &name, sizeof(name));
	end->ep = connect_to(&end->node, &name);
	expect_event(end->node.eq, FI_CONNECTED, &end->ep->fid);
	peer_sync(server);
}

void end_exchange(const struct end *end)
{
	const struct node *node = &end->node;
	uint8_t *in = node->buf, *out = node->buf + MESSAGE_SIZE;
	struct completion done;

	memset(in, 0, MESSAGE_SIZE);
	fill(out, MESSAGE_SIZE, 1);
	OK(fi_recv(end->ep, in, MESSAGE_SIZE, node->desc, 0, in));
	OK(fi_send(end->ep, out, MESSAGE_SIZE, node->desc, 0, out));
	for (int i = 0; i < 2; i++) {
		CHECK(next_completion(node->cq, PATIENCE_MS, &done));
		OK(done.err);
	}
	CHECK(is_filled(in, MESSAGE_SIZE, 1));
}

void end_close(struct end *end)
{
	if (end->ep)
		CLOSE(end->ep);
	if (end->pep)
		CLOSE(end->pep);
	node_close(&end->node);
}

fi_addr_t station_connected(const struct station *station, struct event *event)
{
	struct fi_ucm_dgram_peer peer;

	*event = expect_event(station->node.eq, FI_CONNECTED, &station->ep->fid);
	CHECK_GE(event->len, sizeof(peer));
	memcpy(&peer, event->data, sizeof(peer));
	return av_add(station->av, &peer.data_addr);
}

void expect_one_shutdown(const struct node *node, const struct fid_ep *ep)
{
	expect_event(node->eq, FI_SHUTDOWN, &ep->fid);
	expect_no_event(node->eq);
}

void pair_cycle(struct pair *pair)
{
	pair_connect(pair);
	pair_exchange(pair);
	OK(fi_shutdown(pair->client_ep, 0));
	expect_event(pair->client.eq, FI_SHUTDOWN, &pair->client_ep->fid);
	expect_event(pair->server.eq, FI_SHUTDOWN, &pair->server_ep->fid);
	pair_disconnect(pair);
}

struct shim_qp data_qp(const struct adapter *adapter)
{
	const struct shim_qp seen = shim_tap_connected_qp(adapter->name);

	CHECK(seen.qp);
	return seen;
}

void check_path_mtu(struct pair *pair, enum ibv_mtu mtu)
{
	const size_t len = NODE_BUF_SIZE;

	CHECK_EQ(data_qp(client_adapter).attr.path_mtu, mtu);
	CHECK_EQ(data_qp(server_adapter).attr.path_mtu, mtu);
	fill(pair->client.buf, len, 1);
	start_recv(&pair->server, pair->server_ep, len, 1);
	start_send(&pair->client, pair->client_ep, len, 2);
	CHECK_EQ(expect_completion(pair->server.cq, CTX(1)).len, len);
	CHECK(is_filled(pair->server.buf, len, 1));
}

void force_qp_error(struct ibv_qp *qp)
{
	CHECK(qp);
	OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
}
