/* SPDX-License-Identifier: BSD-2-Clause */
/* The checks of a build with --enable-debug, which this program is always compiled as. */
#include <criterion/criterion.h>
#include <signal.h>

#include "util/lock.h"
#include "util/os.h"

static struct ucm_lock ep = UCM_LOCK_INITIALIZER(UCM_RANK_EP);
static struct ucm_lock cq = UCM_LOCK_INITIALIZER(UCM_RANK_CQ);
static struct ucm_lock other_cq = UCM_LOCK_INITIALIZER(UCM_RANK_CQ);
static struct ucm_lock agent = UCM_LOCK_INITIALIZER(UCM_RANK_AGENT);
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;

Test(lock, what_the_rules_allow_passes)
{
	ucm_lock(&ep);
	ucm_sleep(1);
	ucm_lock(&agent);
	ucm_assert_held(&ep);
	cr_assert_not(ucm_cond_wait_until(&never, &agent, 0));
	cr_assert(ucm_trylock(&cq));
	ucm_unlock(&cq);
	ucm_unlock(&agent);
	ucm_unlock(&ep);
}

Test(lock, a_lower_rank_aborts, .signal = SIGABRT)
{
	ucm_lock(&agent);
	ucm_lock_fast(&cq);
}

Test(lock, an_equal_rank_aborts, .signal = SIGABRT)
{
	ucm_lock(&cq);
	ucm_lock(&other_cq);
}

Test(lock, a_lock_that_is_not_held_aborts, .signal = SIGABRT)
{
	ucm_lock(&cq);
	ucm_assert_held(&other_cq);
}

Test(lock, sleeping_under_the_agent_aborts, .signal = SIGABRT)
{
	ucm_lock(&agent);
	ucm_sleep(1);
}

Test(lock, waiting_under_a_cq_aborts, .signal = SIGABRT)
{
	ucm_lock(&cq);
	ucm_lock(&agent);
	ucm_cond_wait_until(&never, &agent, 0);
}
