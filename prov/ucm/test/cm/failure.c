/* SPDX-License-Identifier: BSD-2-Clause */
/* Bad arguments, bad datagrams, and allocations and actions that fail. */
#include "rig.h"

TestSuite(failure, .init = rig_start, .fini = rig_stop);

/* Retries what failed, as a peer or an application would. */
static void connect_and_close(void)
{
	struct ucm_cm_binding binding = { .remote_lid = 9 };
	struct ucm_cm_connect_attr to = far_attr();
	struct ucm_cm_listener *listener;
	struct ucm_msg req = new_req();
	struct link *active;
	uint16_t port = 0;
	int err;

	err = ucm_cm_bind(rig.cm, &binding, &rig, &port, &listener);
	cr_assert(!err || (err == -ENOMEM && !port));
	rig.link = NULL;
	deliver(&req);
	deliver(&req);
	cr_assert(rig.link);
	rig.near.id = rig.link->id;
	link_accept(rig.link, &near_param);
	link_qp_ready(rig.link, 0);
	hear(UCM_OP_RTU);
	hear(UCM_OP_LAP);
	hear(UCM_OP_LAP);
	hear(UCM_OP_DREQ);
	expect_log("request qp REP established load disconnected DREP");

	for (int i = 0; i < 70; i++, to.route.qpn++) {
		err = host_connect(rig.host, &to, &near_param, &active);
		cr_assert(!err || err == -ENOMEM);
		expect_log(err ? "" : "REQ");
	}
}

Test(failure, every_allocation_may_fail)
{
	unsigned long nth = 0;
	struct link *link;

	do {
		heap.fail_in = 0;
		rig_restart();
		heap.fail_in = ++nth;
		connect_and_close();
		host_exit(rig.host);
		pass(100 * UCM_SECOND);
		SLIST_FOREACH(link, &rig.host->links, entry)
			cr_assert(link->released_at);
		cr_assert(!rig.host->peers && !rig.cm->records);
	} while (!heap.fail_in);
	heap.fail_in = 0;
	cr_expect_gt(nth, 140);
}

Test(failure, no_way_out_needs_memory)
{
	for (enum ucm_state state = UCM_REQ_SENT; state <= UCM_ESTABLISHED; state++) {
		struct link *closed = reach(state, true), *failed = reach(state, true);
		struct link *left = reach(state, false);

		heap.fail_in = 1;
		link_close(closed);
		ucm_cm_qp_failed(rig.cm, failed->id, rig.now);
		host_stop_qps(rig.host);
		cr_expect_eq(rig.sent.op, state >= UCM_REP_SENT ? UCM_OP_DREQ : UCM_OP_REJ_CM);
		hear(UCM_OP_REJ_CM);
		pass(100 * UCM_SECOND);
		cr_expect(failed->closed && failed->cause == UCM_CM_QP_FAILED && left->closed);
		cr_expect(closed->released_at && failed->released_at && left->released_at);
		cr_expect_eq(heap.fail_in, 1);
		heap.fail_in = 0;
	}
}

Test(failure, a_proposal_without_memory_changes_nothing)
{
	struct link *link = reach(UCM_ESTABLISHED, true);

	heap.fail_in = 1;
	cr_expect_eq(link_propose(link, &(struct ucm_cm_path){ 0 }), -ENOMEM);
	cr_expect_eq(link_propose(link, &(struct ucm_cm_path){ 0 }), 0);
	expect_log("LAP");
}

Test(failure, a_host_without_memory_loses_only_the_datagram)
{
	struct ucm_cm_connect_attr to = far_attr();
	struct ucm_msg req = new_req();
	struct link *link;

	rig.actions_fail = true;
	cr_expect_eq(host_connect(rig.host, &to, &near_param, &link), -ENOMEM);
	deliver(&req);
	rig.actions_fail = false;
	hear(UCM_OP_PING);
	rig.actions_fail = true;
	deliver(&req);
	cr_expect(counted(drop_no_memory) == 2 && !rig.cm->records);
	rig.actions_fail = false;
	deliver(&req);
	expect_log("PONG request");
}

Test(failure, a_qp_that_cannot_connect_tells_both_sides)
{
	link_qp_ready(reach(UCM_ACCEPTED, false), -ENOMEM);
	expect_log("REJ_CM qp_failed");
	cr_expect_eq(rig.sent.reason, UCM_REASON_FAILED);
	cr_expect_eq(link_qp_ready(rig.link, -ENOMEM), -ENOENT);
	cr_expect_eq(ucm_cm_probe_ok(rig.cm, rig.link->id, rig.now), -ENOENT);
}

Test(failure, each_reason_has_its_cause)
{
	static const char *const logs[] = { "no_listener", "no_listener",  "cancelled",
		                            "peer_failed", "incompatible", "restarted",
		                            "peer_failed" };

	for (size_t reason = 0; reason < ARRAY_SIZE(logs); reason++) {
		reach(UCM_REQ_SENT, true);
		hear_because(UCM_OP_REJ_CM, reason);
		cr_expect(logged(logs[reason]), "reason %zu gives %s", reason, rig.log);
	}
	for (enum ucm_cm_cause cause = 1; cause <= UCM_CM_QP_FAILED + 1; cause++)
		cr_expect_str_neq(ucm_cm_cause_text(cause), ucm_cm_cause_text(cause - 1));
	cr_expect_str_eq(ucm_cm_state_name(UCM_STATES), "UNKNOWN");
}

Test(failure, bad_connects_are_refused)
{
	const struct ucm_cm_conn_param offers[] = {
		{ .data_qpn = 0 },
		{ .data_qpn = 1 << 24 },
		{ .data_qpn = 1, .data_len = 1 },
	};
	const struct ucm_cm_connect_attr attrs[] = {
		{ .port = 0 },
		{ .port = 1, .peer_connect = true },
		{ .port = 1, .peer_connect = true, .local_port = 1, .datagram = true },
	};
	struct ucm_cm_connect_attr to = far_attr();
	struct link *link;
	uint16_t port;
	uint32_t id;

	for (size_t i = 0; i < ARRAY_SIZE(offers); i++)
		cr_expect_eq(host_connect(rig.host, &to, &offers[i], &link), -EINVAL);
	for (size_t i = 0; i < ARRAY_SIZE(attrs); i++)
		cr_expect_eq(host_connect(rig.host, &attrs[i], &near_param, &link), -EINVAL);
	cr_expect_eq(ucm_cm_connect(rig.cm, &to, &near_param, NULL, rig.now, &id, &port), -EINVAL);
	cr_expect_eq(rig.host->peers, 0);
}

Test(failure, an_engine_needs_counters_room_and_memory)
{
	struct ucm_cm_config config = rig.config;
	struct ucm_cm *cm = NULL;

	cr_expect_eq(ucm_cm_create(&config, &rig.cm->actions, NULL, &cm), -EINVAL);
	config = rig.host->config;
	heap.fail_in = 1;
	cr_expect_eq(ucm_cm_create(&config, &rig.cm->actions, NULL, &cm), -ENOMEM);
	config.max_records = UCM_INDEX_SLOTS + 1;
	cr_expect_eq(ucm_cm_create(&config, &rig.cm->actions, NULL, &cm), -EINVAL);
	cr_expect_null(cm);
}

Test(failure, each_bad_datagram_is_counted_by_its_fault)
{
	static const size_t offsets[] = { 1, 3, 63, 15 };
	struct ucm_cm_route from = host_route(FAR, NEAR);
	struct ucm_msg req = new_req();

	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		uint8_t bytes[UCM_CM_DATAGRAM_MAX];
		size_t len = ucm_wire_encode(&req, bytes);

		bytes[offsets[i]] = offsets[i] == 3 ? 0 : 5;
		deliver_bytes(&from, bytes, len);
	}
	hear(UCM_OP_DREP);
	cr_expect(counted(drop_version) == 1 && counted(drop_op) == 1 && counted(drop_field) == 1);
	cr_expect(counted(drop_destination) == 1 && counted(drop_unmatched) == 1);
	cr_expect_eq(rig.host->peers, 0);
}

Test(failure, a_second_reply_from_udapl_leaves_the_first_alone)
{
	struct ucm_msg msg;

	rig.far.incarnation = UDAPL;
	reach(UCM_ESTABLISHED, true);
	msg = far_msg(UCM_OP_REP);
	msg.src.id++;
	deliver(&msg);
	msg = far_msg(UCM_OP_DREQ);
	msg.src.port++;
	deliver(&msg);
	expect_log("DREP");
}

Test(failure, a_changed_port_reaches_later_handshakes)
{
	ucm_cm_set_port(rig.cm, 42, 3);
	begin_connect();
	cr_expect(rig.sent.src.lid == 42 && rig.sent.mtu == 3);
}
