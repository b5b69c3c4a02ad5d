/* SPDX-License-Identifier: BSD-2-Clause */
/* Races too narrow to hit by chance: a thread loses its processor after each unlock in turn. */
#include <pthread.h>
#include <stdatomic.h>

#include "scarcity.h"
#include "support.h"

/* The other thread may need a lock that the paused one still holds. */
#define LONGEST_PAUSE_MS 500

static _Thread_local unsigned int unlocks_until_pause;
static atomic_bool paused, overtaken, returned;

static int unlock_and_pause(pthread_mutex_t *mutex)
{
	const int err = pthread_mutex_unlock(mutex);

	if (!unlocks_until_pause || --unlocks_until_pause)
		return err;
	paused = true;
	for (const uint64_t until = now_ms() + LONGEST_PAUSE_MS; !overtaken && now_ms() < until;)
		sleep_ms(1);
	return err;
}

struct rejection {
	struct fid_pep *pep;
	fid_t handle;
	unsigned int nth_unlock;
};

static void *reject_with_a_pause(void *arg)
{
	const struct rejection *rejection = arg;

	unlocks_until_pause = rejection->nth_unlock;
	OK(fi_reject(rejection->pep, rejection->handle, NULL, 0));
	unlocks_until_pause = 0;
	returned = true;
	return NULL;
}

/* Returns whether fi_reject() got as far as its @nth_unlock. */
static bool close_during_reject(struct pair *pair, unsigned int nth_unlock)
{
	struct rejection rejection = { .pep = pair->pep, .nth_unlock = nth_unlock };
	struct fi_info *request;
	pthread_t rejecter;
	struct fid_ep *ep;

	note("a pause after unlock %u", nth_unlock);
	pair->client_ep = connect_to(&pair->client, &pair->name);
	request = expect_event(pair->server.eq, FI_CONNREQ, NULL).info;
	rejection.handle = request->handle;
	ep = ep_create(&pair->server, request);
	fi_freeinfo(request);

	paused = overtaken = returned = false;
	OK(pthread_create(&rejecter, NULL, reject_with_a_pause, &rejection));
	EVENTUALLY(paused || returned);
	CLOSE(ep);
	overtaken = true;
	OK(pthread_join(rejecter, NULL));
	expect_error(pair->client.eq, FI_ECONNREFUSED, &pair->client_ep->fid);
	pair_disconnect(pair);
	return paused;
}

/* The variables spoil freed memory, so that using it crashes without a sanitizer too. */
TEST(an_endpoint_may_close_at_any_point_of_its_requests_reject, .concurrent = true,
     .env = "MALLOC_PERTURB_=165 GLIBC_TUNABLES=glibc.malloc.tcache_count=0")
{
	unsigned int nth_unlock = 1;
	struct pair pair;

	pair_listen(&pair);
	replace_import("pthread_mutex_unlock", (void (*)(void))unlock_and_pause);
	while (close_during_reject(&pair, nth_unlock))
		nth_unlock++;
	CHECK(nth_unlock > 1);
	pair_close(&pair);
}
