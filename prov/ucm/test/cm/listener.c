/* SPDX-License-Identifier: BSD-2-Clause */
/* Ports, listeners and what a request may agree to. */
#include "rig.h"

TestSuite(listener, .init = rig_start, .fini = rig_stop);

static int bind_to(uint16_t port, struct ucm_cm_binding *binding, struct ucm_cm_listener **listener)
{
	int err = ucm_cm_bind(rig.cm, binding, binding, &port, listener);

	if (!err)
		ucm_cm_listen(*listener, 100);
	return err;
}

static void *taker(const char *data, const struct ucm_cm_alias *alias)
{
	struct ucm_msg req = new_req();

	req.data = (const uint8_t *)data;
	req.data_len = strlen(data);
	if (alias)
		req.alias = *alias;
	rig.link = NULL;
	deliver(&req);
	return rig.link ? rig.link->listener_owner : NULL;
}

Test(listener, the_longest_discriminator_wins)
{
	struct ucm_cm_binding abc = { .prefix = "abc", .prefix_len = 3 };
	struct ucm_cm_binding a = { .prefix = "a", .prefix_len = 1, .remote_lid = rig.far.lid };
	struct ucm_cm_listener *listener;

	cr_assert(!bind_to(SERVICE, &abc, &listener) && !bind_to(SERVICE, &a, &listener));
	rig.far.incarnation = UDAPL;
	cr_expect_eq(taker("abcd", NULL), &abc);
	cr_expect_eq(taker("ab", NULL), &a);
	cr_expect_eq(taker("b", NULL), &rig);
	ucm_cm_unbind(rig.cm, rig.listener);
	cr_expect_null(taker("", NULL));
	cr_expect_eq(rig.sent.op, UCM_OP_REJ_CM);
}

Test(listener, the_most_specific_filter_wins)
{
	struct ucm_cm_binding bindings[4] = {
		[0].remote_lid = rig.far.lid, [2].remote_lid = rig.far.lid, [3].remote_lid = 99
	};
	struct ucm_cm_listener *listeners[4];

	for (int i = 0; i < 4; i++) {
		if (i)
			memcpy(bindings[i].remote_gid, rig.far.gid, sizeof(rig.far.gid));
		cr_assert(!bind_to(SERVICE, &bindings[i], &listeners[i]));
	}
	for (int i = 2; i >= 0; i--) {
		cr_expect_eq(taker("", NULL), &bindings[i]);
		ucm_cm_unbind(rig.cm, listeners[i]);
	}
	cr_expect_eq(taker("", NULL), &rig);
}

Test(listener, a_filter_matches_the_gid_that_a_requester_goes_by)
{
	struct ucm_cm_alias alias = { .addr = { 0xfe, 0x80 }, .kind = UCM_CM_ALIAS_GID };
	struct ucm_cm_binding binding = { .remote_gid = { 0xfe, 0x80 } };
	struct ucm_cm_listener *listener;

	cr_assert(!bind_to(SERVICE, &binding, &listener));
	cr_expect_eq(taker("", &alias), &binding);
	alias.kind = UCM_CM_ALIAS_IP;
	cr_expect_eq(taker("", &alias), &rig);
}

Test(listener, an_address_is_unique)
{
	struct ucm_cm_binding binding = { .prefix = "ignored" };
	struct ucm_cm_listener *listener;
	uint16_t port = SERVICE;

	cr_expect_eq(bind_to(SERVICE, &binding, &listener), -EADDRINUSE);
	cr_expect_eq(ucm_cm_port_reserve(rig.cm, &port), -EADDRINUSE);
	ucm_cm_port_release(rig.cm, SERVICE);
	cr_expect_eq(ucm_cm_port_reserve(rig.cm, &port), -EADDRINUSE);
	ucm_cm_unbind(rig.cm, rig.listener);
	cr_expect_eq(ucm_cm_port_reserve(rig.cm, &port), 0);
	cr_expect_eq(bind_to(SERVICE, &binding, &listener), -EADDRINUSE);
	ucm_cm_port_release(rig.cm, SERVICE);
	cr_expect_eq(bind_to(SERVICE, &binding, &listener), 0);
	binding.prefix_len = UCM_CM_DATA_MAX + 1;
	cr_expect_eq(bind_to(0, &binding, &listener), -EINVAL);
}

Test(listener, takes_nothing_until_started)
{
	struct ucm_cm_binding binding = { .prefix = "a", .prefix_len = 1 };
	struct ucm_cm_listener *listener;
	uint16_t port = SERVICE;

	cr_assert(!ucm_cm_bind(rig.cm, &binding, &binding, &port, &listener));
	cr_expect_eq(taker("a", NULL), &rig);
	ucm_cm_listen(listener, 0);
	cr_expect_eq(taker("a", NULL), &binding);
}

Test(listener, a_full_backlog_delays_and_keeps_no_record)
{
	struct ucm_msg req;
	struct link *first;

	ucm_cm_listen(rig.listener, 1);
	first = get_request();
	req = new_req();
	deliver(&req);
	cr_expect_eq(rig.sent.reason, UCM_REASON_BUSY);
	req.src.incarnation = UDAPL;
	deliver(&req);
	expect_log("request MRA");
	cr_expect(rig.cm->records == 1 && counted(drop_backlog) == 2);
	link_accept(first, &near_param);
	deliver(&req);
	expect_log("qp request");
}

static uint32_t turn_given(uint8_t flags)
{
	struct ucm_msg req = new_req();

	req.flags = flags;
	deliver(&req);
	cr_assert(rig.sent.op == UCM_OP_MRA && rig.sent.reason == UCM_REASON_BUSY);
	rig_log();
	return rig.sent.token;
}

Test(listener, a_full_backlog_gives_turns_only_to_those_that_take_them)
{
	uint32_t first, step;

	ucm_cm_listen(rig.listener, 1);
	get_request();
	first = turn_given(UCM_FLAG_TAKES_TURN);
	step = turn_given(UCM_FLAG_TAKES_TURN) - first;
	cr_expect(first && step);
	cr_expect_eq(turn_given(0), 0);
	cr_expect_eq(turn_given(UCM_FLAG_TAKES_TURN), first + 2 * step);

	for (uint64_t turn = first + 3 * step; turn <= UCM_WIRE_TURN_MAX; turn += step)
		cr_assert_eq(turn_given(UCM_FLAG_TAKES_TURN), turn);
	cr_expect_eq(turn_given(UCM_FLAG_TAKES_TURN), 0);
}

Test(listener, one_that_has_stalled_gives_no_turns)
{
	ucm_cm_listen(rig.listener, 1);
	get_request();
	pass(UCM_SECOND);
	cr_expect_eq(turn_given(UCM_FLAG_TAKES_TURN), 0);
}

Test(listener, a_requester_comes_back_at_its_turn_or_the_limit)
{
	static const uint32_t turns[] = { 20 * UCM_SECOND, UINT32_MAX };

	begin_connect();
	cr_expect_eq(rig.sent.flags, UCM_FLAG_TAKES_TURN);
	for (size_t i = 0; i < ARRAY_SIZE(turns); i++) {
		struct ucm_msg mra = far_msg(UCM_OP_MRA);

		mra.reason = UCM_REASON_BUSY;
		mra.token = turns[i];
		deliver(&mra);
		rig_log();
		cr_expect_lt(await("REQ") - MIN(turns[i], UCM_WIRE_TURN_MAX), 2 * UCM_MSEC);
	}
}

Test(listener, requests_outlive_it)
{
	struct link *a = get_request(), *b = get_request();

	ucm_cm_unbind(rig.cm, rig.listener);
	cr_expect(!link_accept(a, &near_param) && !link_close(b));
	cr_expect_eq(rig.sent.reason, UCM_REASON_NO_LISTENER);
}

Test(listener, an_accept_only_lowers_the_read_depth)
{
	struct ucm_cm_conn_param param = { .data_qpn = 1, .depth = { 200, 1 } };
	struct ucm_msg req = new_req();

	req.depth = (struct ucm_cm_depth){ .responder = 100, .initiator = 3 };
	req.mtu = 2;
	deliver(&req);
	cr_expect(rig.link->offered.responder == 3 && rig.link->offered.initiator == 16);
	link_accept(rig.link, &param);
	link_qp_ready(rig.link, 0);
	cr_expect(rig.link->qp.depth.responder == 3 && rig.link->qp.depth.initiator == 1);
	cr_expect(rig.sent.depth.responder == 3 && rig.sent.depth.initiator == 1 &&
	          rig.sent.mtu == 2);
}

Test(listener, udapl_gets_the_reads_that_it_will_issue_or_a_reject)
{
	struct ucm_cm_conn_param param = { .data_qpn = 1, .depth = { 3, 3 } };
	struct ucm_msg req;

	rig.far.incarnation = UDAPL;
	cr_expect_eq(link_accept(get_request(), &param), -EINVAL);
	param.depth.responder = 4;
	cr_expect_eq(link_accept(rig.link, &param), 0);
	req = new_req();
	req.depth.responder = 17;
	deliver(&req);
	expect_log("request qp REJ_CM");
}

Test(listener, ports_go_beyond_16_bits_only_for_peers_that_may_take_them)
{
	struct ucm_cm_connect_attr to = far_attr();
	struct link *link;
	uint16_t port;
	int err;

	reach(UCM_ESTABLISHED, true);
	cr_expect_lt(rig.near.port, 65536);
	for (int i = 0; i < 40000; i++) {
		port = 0;
		ucm_cm_port_reserve(rig.cm, &port);
	}
	reach(UCM_ESTABLISHED, true);
	cr_expect_gt(rig.near.port, 65536);

	rig.far.incarnation = UDAPL;
	reach(UCM_ESTABLISHED, false);
	reach(UCM_ESTABLISHED, true);
	cr_expect_lt(rig.near.port, 65536);
	do {
		port = 0;
		err = ucm_cm_port_reserve(rig.cm, &port);
	} while (!err);
	cr_expect_eq(err, -EADDRNOTAVAIL);
	cr_expect_eq(host_connect(rig.host, &to, &near_param, &link), -EADDRNOTAVAIL);

	/* A first contact cannot be refused, and uDAPL's answer may lack the high bits. */
	rig.far.cm_qpn++;
	begin_connect();
	cr_expect_gt(rig.near.port, 65536);
	rig.near.port &= 0xffff;
	hear(UCM_OP_REP);
	expect_log("REQ qp");
}
