/* SPDX-License-Identifier: BSD-2-Clause */
/* Peer connect, alternate paths and the datagram handshake. */
#include "rig.h"

TestSuite(peer_connect, .init = rig_start, .fini = rig_stop);
TestSuite(path, .init = rig_start, .fini = rig_stop);
TestSuite(datagram, .init = rig_start, .fini = rig_stop);

#define OUR_PORT 500
#define LOWEST 1
#define HIGHEST UINT64_MAX

static struct link *connect_to_peer(bool peer_connect)
{
	struct ucm_cm_connect_attr to = far_attr();

	to.local_port = OUR_PORT;
	to.peer_connect = peer_connect;
	ucm_cm_port_reserve(rig.cm, &to.local_port);
	return begin_connect_with(&to);
}

static void hear_peer_req(void)
{
	struct ucm_msg req = far_msg(UCM_OP_REQ);

	req.dst.port = OUR_PORT;
	req.flags = UCM_FLAG_PEER_CONNECT;
	req.data = (const uint8_t *)"hello";
	req.data_len = 5;
	deliver(&req);
}

Test(peer_connect, the_lower_incarnation_yields_and_gets_the_data)
{
	struct link *link = connect_to_peer(true);

	rig.far.incarnation = HIGHEST;
	hear_because(UCM_OP_MRA, UCM_REASON_BUSY);
	hear_peer_req();
	link_qp_ready(link, 0);
	hear_peer_req();
	hear(UCM_OP_RTU);
	expect_log("REQ qp REP REP established");
	cr_expect(link->data_len == 5 && !memcmp(link->data, "hello", 5));
}

Test(peer_connect, the_higher_incarnation_asks_again_at_once)
{
	struct link *link = connect_to_peer(true);

	rig.far.incarnation = LOWEST;
	hear_because(UCM_OP_MRA, UCM_REASON_BUSY);
	hear_peer_req();
	hear(UCM_OP_REP);
	link_qp_ready(link, 0);
	expect_log("REQ REQ qp RTU established");
}

Test(peer_connect, waits_for_a_reserved_port_only)
{
	uint16_t port = OUR_PORT;

	new_req();
	ucm_cm_port_reserve(rig.cm, &port);
	hear_peer_req();
	ucm_cm_port_release(rig.cm, port);
	hear_peer_req();
	expect_log("MRA REJ_CM");
}

Test(peer_connect, needs_both_sides_to_ask_for_it)
{
	connect_to_peer(false);
	hear_peer_req();
	expect_log("REQ REJ_CM");
	cr_expect_eq(rig.sent.reason, UCM_REASON_INCOMPATIBLE);
}

Test(peer_connect, is_refused_for_a_datagram_req_and_for_its_own_echo)
{
	connect_to_peer(true);
	rig.datagram = true;
	hear_peer_req();
	expect_log("REQ REJ_CM");

	rig.datagram = false;
	begin_connect_with(&(struct ucm_cm_connect_attr){ .route = host_route(FAR, NEAR),
	                                                  .port = OUR_PORT,
	                                                  .local_port = OUR_PORT,
	                                                  .peer_connect = true });
	rig.far.incarnation = rig.cm->incarnation;
	hear_peer_req();
	expect_log("REQ REJ_CM");
}

static const struct ucm_cm_path path = {
	.gid = { 1 }, .local_gid = { 2 }, .lid = 3, .local_lid = 4, .sl = 5
};

static void hear_round(enum ucm_cm_opcode op, uint32_t round, enum ucm_reason reason)
{
	struct ucm_msg msg = far_msg(op);

	msg.token = round;
	msg.reason = reason;
	msg.path = path;
	deliver(&msg);
}

Test(path, the_proposer_loads_it_last)
{
	struct link *link = reach(UCM_ESTABLISHED, true);

	cr_expect_eq(link_propose(link, &path), 0);
	cr_expect_eq(link_propose(link, &path), -EBUSY);
	cr_expect_eq(link_path_ready(link, 0), -EINVAL);
	hear_round(UCM_OP_APR, 0, UCM_REASON_NONE);
	expect_log("LAP");
	hear_round(UCM_OP_APR, 1, UCM_REASON_NONE);
	pass(UCM_SECOND);
	link_path_ready(link, -EIO);
	expect_log("load path");
	cr_expect(link->path.lid == 3 && link->path.gid[0] == 1 && link->path_result == -EIO);
}

Test(path, the_other_side_loads_its_mirror_once)
{
	struct link *link = reach(UCM_ESTABLISHED, false);

	hear_round(UCM_OP_LAP, 1, UCM_REASON_NONE);
	hear_round(UCM_OP_LAP, 1, UCM_REASON_NONE);
	cr_expect(link->path.lid == 4 && link->path.local_lid == 3 && link->path.sl == 5);
	cr_expect(link->path.gid[0] == 2 && link->path.local_gid[0] == 1);
	link_path_ready(link, 0);
	hear_round(UCM_OP_LAP, 1, UCM_REASON_NONE);
	expect_log("load APR path APR");
	cr_expect_eq(rig.sent.reason, UCM_REASON_NONE);

	hear_round(UCM_OP_LAP, 2, UCM_REASON_NONE);
	link_path_ready(link, -EOPNOTSUPP);
	expect_log("load APR");
	cr_expect_eq(rig.sent.reason, UCM_REASON_UNSUPPORTED);
}

Test(path, refusals_leave_the_connection_up)
{
	static const int outcomes[][2] = {
		{ UCM_REASON_FAILED, -ECONNREFUSED },
		{ UCM_REASON_BUSY, -EBUSY },
		{ UCM_REASON_UNSUPPORTED, -EOPNOTSUPP },
	};
	struct link *link = reach(UCM_ESTABLISHED, true);

	link_propose(link, &path);
	cr_expect_eq(await("path"), 30 * UCM_SECOND);
	cr_expect_eq(link->path_result, -ETIMEDOUT);
	for (size_t i = 0; i < ARRAY_SIZE(outcomes); i++) {
		link_propose(link, &path);
		hear_round(UCM_OP_APR, rig.sent.token, outcomes[i][0]);
		cr_expect_eq(link->path_result, outcomes[i][1]);
	}
	cr_expect_eq(link_propose(link, &path), -EOPNOTSUPP);
	cr_expect(!logged("load") && !link->closed);
}

Test(path, of_two_that_cross_the_active_sides_wins)
{
	link_propose(reach(UCM_ESTABLISHED, true), &path);
	hear_round(UCM_OP_LAP, 1, UCM_REASON_NONE);
	expect_log("LAP");
	link_propose(reach(UCM_ESTABLISHED, false), &path);
	hear_round(UCM_OP_LAP, 1, UCM_REASON_NONE);
	expect_log("LAP path load");
	cr_expect_eq(rig.link->path_result, -EBUSY);
}

Test(path, needs_an_established_peer_with_the_extension)
{
	cr_expect_eq(link_propose(reach(UCM_REP_SENT, false), &path), -ENOTCONN);
	cr_expect_eq(link_path_ready(rig.link, 0), -EINVAL);
	rig.far.incarnation = UDAPL;
	cr_expect_eq(link_propose(reach(UCM_ESTABLISHED, true), &path), -EOPNOTSUPP);
	expect_log("");
	link_close(rig.link);
	cr_expect_eq(link_propose(rig.link, &path), -ENOENT);
	cr_expect_eq(link_path_ready(rig.link, 0), -ENOENT);
}

Test(datagram, the_acceptor_needs_no_qp_and_sends_no_dreq)
{
	struct link *link;

	rig.datagram = true;
	link = get_request();
	link_accept(link, &near_param);
	hear(UCM_OP_RTU);
	expect_log("request REP established done released");
	cr_expect(link->datagram && link->remote_qpn == rig.far.data_qpn);
	link_close(reach(UCM_REP_SENT, false));
	expect_log("REJ_CM released");
}

Test(datagram, a_reply_of_the_other_type_is_incompatible)
{
	begin_connect();
	rig.datagram = true;
	hear(UCM_OP_REP);
	expect_log("REQ REJ_CM incompatible released");
}
