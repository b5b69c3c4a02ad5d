/* SPDX-License-Identifier: BSD-2-Clause */
/* One test for each defect of uDAPL's connection manager that the engine must not share. */
#include "rig.h"

TestSuite(defects, .init = rig_start, .fini = rig_stop);

Test(defects, timer_scan)
{
	for (int i = 0; i < 1000; i++)
		reach(UCM_ESTABLISHED, i % 2);
	cr_expect_null(rig.cm->conn_timers.first, "an established connection has no timer");
	cr_expect_null(rig.cm->peer_timers.first->child, "its peer has one");
}

Test(defects, list_walks)
{
	size_t longest = 0;

	for (int i = 0; i < 20000; i++)
		reach(UCM_ESTABLISHED, false);
	cr_assert_eq(rig.cm->conns.count, 20000);
	for (size_t i = 0; i < rig.cm->conns.size; i++) {
		size_t length = 0;

		for (struct ucm_hash_node *node = rig.cm->conns.buckets[i]; node; node = node->next)
			length++;
		longest = MAX(longest, length);
	}
	cr_expect_lt(longest, 16);
}

Test(defects, duplicate_req)
{
	struct ucm_msg req;

	rig.far.incarnation = UDAPL;
	req = new_req();
	req.rtns = 1;
	deliver(&req);
	req.rtns = 0;
	deliver(&req);
	expect_log("request");
	cr_expect_eq(counted(duplicate_req), 1);
}

Test(defects, lost_rej)
{
	reach(UCM_REJECTED, false);
	for (int i = 0; i < 5; i++) {
		pass(20 * UCM_SECOND);
		hear(UCM_OP_REQ);
		expect_log("REJ_USER");
		cr_expect(rig.sent.data_len == 2 && !memcmp(rig.sent.data, "no", 2));
	}
}

Test(defects, rtu_lost_then_dreq)
{
	rig.far.incarnation = UDAPL;
	reach(UCM_REP_SENT, false);
	hear(UCM_OP_DREQ);
	expect_log("established disconnected DREP");

	reach(UCM_TIMEWAIT, true);
	hear(UCM_OP_REP);
	expect_log("RTU DREQ");
	pass(100 * UCM_SECOND);
	rig_log();
	hear(UCM_OP_REP);
	expect_log("RTU DREQ");
}

Test(defects, data_before_rtu)
{
	struct link *link = reach(UCM_REP_SENT, false);

	ucm_cm_data_seen(rig.cm, link->id, rig.now);
	hear(UCM_OP_RTU);
	pass(UCM_SECOND);
	expect_log("established");
}

Test(defects, no_cancel)
{
	struct ucm_msg cancel;

	reach(UCM_REP_SENT, false);
	cancel = far_msg(UCM_OP_REJ_CM);
	cancel.dst.id = 0;
	deliver(&cancel);
	pass(100 * UCM_SECOND);
	expect_log("cancelled released");

	rig.far.incarnation = UDAPL;
	reach(UCM_CANCELLED, true);
	hear(UCM_OP_REP);
	tick();
	expect_log("RTU DREQ DREQ");
	link_close(reach(UCM_REP_RCVD, true));
	expect_log("RTU DREQ");
}

Test(defects, weak_teardown)
{
	reach(UCM_DREQ_SENT, true);
	cr_expect_eq(ucm_cm_closing(rig.cm), 1);
	cr_expect_geq(await("released"), 30 * UCM_SECOND);
	cr_expect_geq(logged("DREQ"), 15);
	cr_expect_eq(ucm_cm_closing(rig.cm), 0);
	pass(100 * UCM_SECOND);
	rig_log();
	hear(UCM_OP_DREQ);
	expect_log("DREP");
}

Test(defects, restarted_peer)
{
	struct link *old = reach(UCM_ESTABLISHED, false);
	struct ucm_msg late_dreq = far_msg(UCM_OP_DREQ), pong;

	rig.far.incarnation++;
	hear(UCM_OP_DREQ);
	expect_log("DREP");
	hear(UCM_OP_REQ);
	rig.near.id = rig.link->id;
	link_accept(rig.link, &near_param);
	link_qp_ready(rig.link, 0);
	hear(UCM_OP_RTU);
	expect_log("request qp REP established");

	cr_expect_eq(await("PING"), 0);
	pong = far_msg(UCM_OP_PONG);
	pong.dst.id = rig.sent.src.id;
	pong.flags = UCM_FLAG_HOLDS;
	pong.token = rig.far.id - rig.near.id;
	deliver(&pong);
	expect_log("PING restarted");
	cr_expect(old->closed);

	late_dreq.dst.id = rig.near.id;
	deliver(&late_dreq);
	cr_expect_str_eq(state_of(rig.link), "ESTABLISHED");
}

Test(defects, restarted_udapl_peer)
{
	struct ucm_msg other;
	struct link *old;

	rig.far.incarnation = UDAPL;
	old = reach(UCM_ESTABLISHED, false);
	other = far_msg(UCM_OP_DREQ);
	other.src.id++;
	deliver(&other);
	other = far_msg(UCM_OP_DREQ);
	other.src.data_qpn++;
	deliver(&other);
	other.op = UCM_OP_REQ;
	deliver(&other);
	expect_log("DREP DREP request");

	/* With every number the same, only the adapter can tell. */
	hear(UCM_OP_REQ);
	cr_expect_eq(await("probe"), 0);
	ucm_cm_qp_failed(rig.cm, old->id, rig.now);
	pass(800 * UCM_MSEC);
	hear(UCM_OP_REQ);
	expect_log("probe dead released request");
}

Test(defects, id_reuse)
{
	struct link *first = reach(UCM_TIMEWAIT, true), *second;
	uint32_t slot = rig.host->status.slot;
	struct ucm_msg late;

	pass(UCM_SECOND);
	second = reach(UCM_ESTABLISHED, true);
	cr_assert_eq(rig.host->status.slot, slot);
	late = far_msg(UCM_OP_DREQ);
	late.dst.id = first->id;
	deliver(&late);
	cr_expect_eq(link_close(first), -ENOENT);
	cr_expect_str_eq(state_of(second), "ESTABLISHED");
}

Test(defects, fixed_psn)
{
	struct link *a = reach(UCM_ESTABLISHED, true), *b = reach(UCM_REP_SENT, false);

	cr_expect(a->qp.send_psn != b->qp.send_psn && rig.sent.token == b->qp.send_psn);
	cr_expect(a->qp.recv_psn == FAR_PSN && b->qp.recv_psn == FAR_PSN);
	rig.far.incarnation = UDAPL;
	for (int active = 0; active < 2; active++) {
		a = reach(UCM_ESTABLISHED, active);
		cr_expect(a->qp.send_psn == 1 && a->qp.recv_psn == 1);
	}
}

Test(defects, no_liveness_check)
{
	struct link *link = reach(UCM_ESTABLISHED, true);

	cr_expect_leq(await("probe"), 8 * UCM_SECOND);
	ucm_cm_qp_failed(rig.cm, link->id, rig.now);
	expect_log("PING PING PING probe DREQ dead");
}

Test(defects, oversize_datagram)
{
	struct ucm_cm_route from = host_route(FAR, NEAR);
	struct ucm_msg req = new_req();
	uint8_t bytes[4096] = { 0 };

	ucm_wire_encode(&req, bytes);
	bytes[17] = UCM_CM_DATA_MAX + 1;
	deliver_bytes(&from, bytes, sizeof(bytes));
	cr_expect_eq(counted(drop_length), 1);
	bytes[17] = UCM_CM_DATA_MAX;
	deliver_bytes(&from, bytes, sizeof(bytes));
	expect_log("request");
}

Test(defects, unchecked_lengths)
{
	struct ucm_cm_route from = host_route(FAR, NEAR);
	uint8_t bytes[UCM_CM_DATAGRAM_MAX];
	struct ucm_cm_conn_param param = { .data_qpn = 1,
		                           .data = bytes,
		                           .data_len = UCM_CM_DATA_MAX + 1 };
	struct ucm_cm_connect_attr to = far_attr();
	struct ucm_msg req = new_req();
	struct link *link;

	ucm_wire_encode(&req, bytes);
	for (size_t len = 0; len < UCM_WIRE_HEADER; len++)
		deliver_bytes(&from, bytes, len);
	cr_expect_eq(counted(drop_length), UCM_WIRE_HEADER);
	cr_expect_eq(host_connect(rig.host, &to, &param, &link), -EINVAL);
	link = get_request();
	cr_expect_eq(link_accept(link, &param), -EINVAL);
	cr_expect_eq(link_reject(link, bytes, param.data_len), -EINVAL);
	expect_log("request");
}

Test(defects, unchecked_indexes)
{
	struct ucm_msg msg;

	reach(UCM_ESTABLISHED, true);
	msg = far_msg(UCM_OP_DREP);
	for (msg.dst.id = 0; msg.dst.id < UINT32_MAX - 400000; msg.dst.id += 400000)
		deliver(&msg);
	cr_expect_eq(counted(drop_unmatched), counted(received_drep));
	msg = new_req();
	msg.dst.port = 0xff0000 | SERVICE;
	deliver(&msg);
	msg.flags = UCM_FLAG_PEER_CONNECT;
	deliver(&msg);
	expect_log("REJ_CM REJ_CM");
}

Test(defects, reply_length)
{
	struct ucm_cm_route from = host_route(FAR, NEAR);
	uint8_t bytes[UCM_CM_DATAGRAM_MAX];
	struct link *link = begin_connect();
	struct ucm_msg rep = far_msg(UCM_OP_REP);

	ucm_wire_encode(&rep, bytes);
	bytes[17] = UCM_CM_DATA_MAX;
	deliver_bytes(&from, bytes, UCM_WIRE_HEADER);
	link_qp_ready(link, 0);
	cr_expect(link->established_at && !link->data_len);
	cr_expect_eq(rig.sent_bytes[17], 0);
}

Test(defects, read_depth)
{
	struct link *link = begin_connect();
	struct ucm_msg rep = far_msg(UCM_OP_REP);

	rep.depth = (struct ucm_cm_depth){ .responder = 2, .initiator = 3 };
	deliver(&rep);
	cr_expect(link->qp.depth.initiator == 2 && link->qp.depth.responder == 3);

	rig.far.incarnation = UDAPL;
	link = reach(UCM_REP_RCVD, true);
	cr_expect(link->qp.depth.initiator == 4 && link->qp.depth.responder == 8);
}

Test(defects, wrong_reject_event)
{
	struct ucm_msg msg;

	rig.far.incarnation = UDAPL;
	reach(UCM_REQ_SENT, true);
	msg = far_msg(UCM_OP_REJ_CM);
	msg.src.id = msg.dst.id = 0;
	msg.datagram = true;
	deliver(&msg);
	expect_log("no_listener released");

	msg = new_req();
	msg.dst.port = SERVICE + 1;
	msg.dst.lid = 77;
	deliver(&msg);
	expect_log("REJ_CM");
	cr_expect(!rig.sent.datagram && rig.sent.src.lid == 77);
}

Test(defects, lid_only_handles)
{
	struct ucm_cm_connect_attr to = far_attr();

	begin_connect_with(&to);
	to.route.lid++;
	begin_connect_with(&to);
	cr_expect_eq(rig.host->peers, 1);
	to.route.gid[5]++;
	begin_connect_with(&to);
	to.route.local_gid[5]++;
	begin_connect_with(&to);
	cr_expect_eq(rig.host->peers, 3);
	host_exit(rig.host);
	pass(100 * UCM_SECOND);
	cr_expect_eq(rig.host->peers, 0);
}

static void expect_source_drop(const struct ucm_cm_route *from, const struct ucm_msg *msg)
{
	uint64_t before = counted(drop_source);
	uint8_t bytes[UCM_CM_DATAGRAM_MAX];

	deliver_bytes(from, bytes, ucm_wire_encode(msg, bytes));
	cr_expect_eq(counted(drop_source), before + 1);
}

Test(defects, trusted_source)
{
	for (int lid_routed = 0; lid_routed < 2; lid_routed++) {
		struct ucm_cm_route from = host_route(FAR, NEAR);
		struct ucm_msg dreq;

		rig.config.lid_routed = lid_routed;
		rig_restart();
		reach(UCM_ESTABLISHED, true);
		dreq = far_msg(UCM_OP_DREQ);
		from.qpn++;
		expect_source_drop(&from, &dreq);
		from = host_route(FAR + 1, NEAR);
		expect_source_drop(&from, &dreq);
		from.qpn = dreq.src.cm_qpn;
		expect_source_drop(&from, &dreq);
		from.lid = dreq.src.lid = 0xc000;
		expect_source_drop(&from, &dreq);
		from.lid = dreq.src.lid = 0;
		expect_source_drop(&from, &dreq);
		expect_log("");

		/* An honest third party that knows the ids still has no say. */
		dreq = far_msg(UCM_OP_DREQ);
		dreq.src.cm_qpn++;
		deliver(&dreq);
		expect_log("DREP");
	}
}

Test(defects, bursts)
{
	struct link *first = begin_connect();
	struct ucm_msg rep = far_msg(UCM_OP_REP);
	int wakeups = 0;

	for (int i = 1; i < 200; i++)
		begin_connect();
	cr_expect_eq(counted(sent_req), 64);
	cr_expect_eq(counted(window_waits), 200 - 64);
	for (; rig.now < START_TIME + 45 * UCM_MSEC; wakeups++)
		tick();
	cr_expect_gt(wakeups, 8, "jitter spreads the timeouts");
	cr_expect_eq(counted(resent_req), 1, "one scout stands for a silent window");
	rig_log();
	deliver(&rep);
	expect_log("REQ qp");
	cr_expect(first->qp_asked);
}

Test(defects, give_up_test)
{
	struct link *link = begin_connect();

	cr_expect_eq(await("timed_out"), 30 * UCM_SECOND);
	cr_expect_eq(link->unanswered, counted(resent_req));
	rig_log();
	hear(UCM_OP_REP);
	pass(100 * UCM_SECOND);
	expect_log("REJ_CM");
	cr_expect_eq(ucm_cm_next_timer(rig.cm), UCM_NEVER);
}

/* The engine has no lock; what remains to show is that a rejected record survives any message. */
Test(defects, leaked_lock)
{
	reach(UCM_REJECTED, false);
	for (enum ucm_cm_opcode op = UCM_OP_REQ; op < UCM_OP_END; op++)
		hear(op);
	rig_log();
	hear(UCM_OP_REQ);
	expect_log("REJ_USER");
}

/* The host aborts if an owner hears anything after its release. */
Test(defects, use_after_the_event)
{
	struct link *link;

	rig.datagram = true;
	link = begin_connect();
	hear(UCM_OP_REP);
	expect_log("REQ RTU established done released");
	cr_expect_eq(link->remote_qpn, rig.far.data_qpn);
	for (int i = 0; i < 3; i++) {
		pass(20 * UCM_SECOND);
		hear(UCM_OP_REP);
	}
	expect_log("RTU RTU RTU");
}
