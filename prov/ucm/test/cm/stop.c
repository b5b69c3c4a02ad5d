/* SPDX-License-Identifier: BSD-2-Clause */
/* The time between the end of a connection and the stop of its QP. */
#include "rig.h"

static void start(void)
{
	rig_start();
	rig.host->slow_stops = true;
}

TestSuite(stop, .init = start, .fini = rig_stop);

Test(stop, the_drep_and_the_timewait_wait_for_it)
{
	struct link *link = reach(UCM_ESTABLISHED, true);

	cr_expect_eq(ucm_cm_qp_stopped(rig.cm, link->id, rig.now), -EINVAL);
	hear(UCM_OP_DREQ);
	pass(100 * UCM_SECOND);
	hear(UCM_OP_DREQ);
	hear(UCM_OP_LAP);
	expect_log("disconnected stop");
	link_stop(link);
	expect_log("DREP");
	cr_expect(rig.sent.dst.id == rig.far.id && rig.sent.src.id == link->id && !rig.sent.rtns);
	cr_expect_eq(ucm_cm_qp_stopped(rig.cm, link->id, rig.now), -ENOENT);
	cr_expect_geq(await("released"), 2 * ucm_wire_time(rig.config.packet_lifetime));
}

Test(stop, the_dreq_waits_for_it)
{
	struct link *link = reach(UCM_ESTABLISHED, true);

	link_close(link);
	pass(100 * UCM_SECOND);
	hear(UCM_OP_REP);
	expect_log("stop RTU");
	cr_expect_eq(ucm_cm_closing(rig.cm), 1);
	link_stop(link);
	expect_log("DREQ");
	cr_expect_geq(await("released"), 30 * UCM_SECOND, "the deadline counts from the stop");
}

Test(stop, a_dreq_that_crosses_a_close_gets_only_a_drep)
{
	struct link *link = reach(UCM_ESTABLISHED, false);

	link_close(link);
	hear(UCM_OP_DREQ);
	expect_log("stop");
	link_stop(link);
	pass(100 * UCM_SECOND);
	expect_log("DREP released");
}

Test(stop, a_pong_does_not_deny_the_connection_before_it)
{
	struct link *link = reach(UCM_ESTABLISHED, true);

	link_close(link);
	hear(UCM_OP_PING);
	cr_expect(rig.sent.op == UCM_OP_PONG && rig.sent.flags == UCM_FLAG_HOLDS);
	link_stop(link);
	hear(UCM_OP_PING);
	cr_expect(rig.sent.op == UCM_OP_PONG && !rig.sent.flags);
}

Test(stop, an_exit_does_not_wait_for_it)
{
	link_close(reach(UCM_ESTABLISHED, true));
	reach(UCM_ESTABLISHED, true);
	host_exit(rig.host);
	expect_log("DREQ DREQ");
}
