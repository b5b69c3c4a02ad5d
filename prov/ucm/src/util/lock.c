/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/lock.h"

#include <time.h>

#include "base/units.h"

#include "util/os.h"

#ifdef UCM_DEBUG
#include <assert.h>
#include <stddef.h>

#define HELD_MAX 16

/* The locks that this thread holds, in the order of taking. */
static _Thread_local const struct ucm_lock *held[HELD_MAX];
static _Thread_local size_t held_count;

void ucm_lock_note_taken(const struct ucm_lock *lock, bool may_wait)
{
	assert(lock->rank && held_count < HELD_MAX);
	for (size_t i = 0; may_wait && i < held_count; i++)
		assert(held[i]->rank < lock->rank);
	held[held_count++] = lock;
}

void ucm_lock_note_released(const struct ucm_lock *lock)
{
	assert(held_count && held[held_count - 1] == lock);
	held_count--;
}

void ucm_assert_held(const struct ucm_lock *lock)
{
	size_t i = 0;

	while (i < held_count && held[i] != lock)
		i++;
	assert(i < held_count);
}

/* A condition wait releases @released, so that one may be held. */
static void assert_may_wait(const struct ucm_lock *released)
{
	for (size_t i = 0; i < held_count; i++)
		assert(held[i] == released ||
		       (held[i]->rank != UCM_RANK_CQ && held[i]->rank != UCM_RANK_AGENT));
}

void ucm_assert_may_block(void)
{
	assert_may_wait(NULL);
}
#else
#define assert_may_wait(released) ((void)0)
#endif

void ucm_lock_init(struct ucm_lock *lock, enum ucm_lock_rank rank)
{
	pthread_mutex_init(&lock->mutex, NULL);
	lock->rank = rank;
}

void ucm_lock_destroy(struct ucm_lock *lock)
{
	pthread_mutex_destroy(&lock->mutex);
}

void ucm_lock(struct ucm_lock *lock)
{
	const int state = ucm_cancel_defer();

	ucm_lock_fast(lock);
	lock->cancel_state = state;
}

bool ucm_trylock(struct ucm_lock *lock)
{
	if (pthread_mutex_trylock(&lock->mutex))
		return false;
	ucm_lock_note_taken(lock, false);
	lock->cancel_state = ucm_cancel_defer();
	return true;
}

bool ucm_lock_by(struct ucm_lock *lock, uint64_t deadline)
{
	while (!ucm_trylock(lock)) {
		if (ucm_now() >= deadline)
			return false;
		ucm_poll(NULL, 0, ucm_now() + UCM_MSEC);
	}
	return true;
}

void ucm_unlock(struct ucm_lock *lock)
{
	const int state = lock->cancel_state;

	ucm_unlock_fast(lock);
	ucm_cancel_restore(state);
}

void ucm_cond_wait(pthread_cond_t *cond, struct ucm_lock *lock)
{
	const int state = lock->cancel_state;

	ucm_assert_held(lock);
	assert_may_wait(lock);
	pthread_cond_wait(cond, &lock->mutex);
	lock->cancel_state = state;
}

bool ucm_cond_wait_until(pthread_cond_t *cond, struct ucm_lock *lock, uint64_t deadline)
{
	const struct timespec until = { .tv_sec = (time_t)(deadline / UCM_SECOND),
		                        .tv_nsec = (long)(deadline % UCM_SECOND * 1000) };
	const int state = lock->cancel_state;
	int err;

	ucm_assert_held(lock);
	assert_may_wait(lock);
	err = pthread_cond_clockwait(cond, &lock->mutex, CLOCK_MONOTONIC, &until);
	lock->cancel_state = state;
	return !err;
}
