/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/upkeep.h"

#include "agent/progress.h"
#include "agent/state.h"
#include "agent/thread.h"
#include "base/macros.h"
#include "util/log.h"

static void recovery_job_run(struct ucm_job *job)
{
	struct ucm_agent *agent = ucm_container_of(job, struct ucm_agent, recovery_job);
	int err;

	ucm_unlock(&agent->lock);
	err = ucm_cm_qp_recover(&agent->cm_qp);
	ucm_agent_lock(agent);
	if (ucm_cm_qp_recovery_end(&agent->cm_qp, err, agent->now)) {
		/* The event of a datagram that came meanwhile may have been taken already. */
		ucm_agent_service(agent);
	} else if (!agent->dead) {
		ucm_warn("%s: the CM QP cannot be recovered; open the port again for a new one",
		         agent->dev.port.name);
		ucm_agent_device_lost(agent);
	}
}

static void unused_ah_job_run(struct ucm_job *job)
{
	struct ucm_agent *agent = ucm_container_of(job, struct ucm_agent, unused_ah_job);
	struct ucm_ah_list unused = agent->cm_qp.unused;

	SLIST_INIT(&agent->cm_qp.unused);
	ucm_unlock(&agent->lock);
	ucm_ah_list_destroy(&unused);
	ucm_agent_lock(agent);
}

void ucm_upkeep_init(struct ucm_agent *agent)
{
	agent->recovery_job.run = recovery_job_run;
	agent->unused_ah_job.run = unused_ah_job_run;
	TAILQ_INIT(&agent->renew_group.waiting);
}

void ucm_upkeep_schedule(struct ucm_agent *agent)
{
	ucm_assert_held(&agent->lock);
	if (!agent->dead && ucm_cm_qp_recovery_begin(&agent->cm_qp, agent->now))
		ucm_job_submit(&agent->jobs, &agent->recovery_job, false);
	if (!SLIST_EMPTY(&agent->cm_qp.unused))
		ucm_job_submit(&agent->jobs, &agent->unused_ah_job, false);
}
