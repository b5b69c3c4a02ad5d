/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The provider's mutex. It has a rank, and holding it defers pthread_cancel(), since a thread that
 * was cancelled would never release it. Locks are released in the reverse order of taking.
 *
 * A build with --enable-debug aborts on a breach of these rules. No other build checks or aborts.
 */
#ifndef UCM_UTIL_LOCK_H
#define UCM_UTIL_LOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* A thread may take only a lock of a higher rank than all that it holds. */
enum ucm_lock_rank {
	UCM_RANK_PEP = 1, /* a wildcard listener opens further ports of its fabric */
	UCM_RANK_FABRIC,
	UCM_RANK_LIST,  /* of agents, of RDM threads, or of an object's sources */
	UCM_RANK_EP,    /* active endpoints */
	UCM_RANK_CQ,    /* the lock of the data path */
	UCM_RANK_AGENT, /* the lock of connection management */
	UCM_RANK_TABLE, /* address vector, registration cache */
	UCM_RANK_LEAF,
};

struct ucm_lock {
	pthread_mutex_t mutex;
	enum ucm_lock_rank rank;
	int cancel_state; /* of the holder, before it took the lock */
};

#define UCM_LOCK_INITIALIZER(lock_rank)                                 \
	{                                                               \
		.mutex = PTHREAD_MUTEX_INITIALIZER, .rank = (lock_rank) \
	}

#ifdef UCM_DEBUG
void ucm_lock_note_taken(const struct ucm_lock *lock, bool may_wait);
void ucm_lock_note_released(const struct ucm_lock *lock);
void ucm_assert_held(const struct ucm_lock *lock);
/* Precedes a sleep or a slow verbs call. Fails under the lock of a CQ or of an agent. */
void ucm_assert_may_block(void);
#else
#define ucm_lock_note_taken(lock, may_wait) ((void)0)
#define ucm_lock_note_released(lock) ((void)0)
#define ucm_assert_held(lock) ((void)(lock))
#define ucm_assert_may_block() ((void)0)
#endif

/* Defers cancellation of this thread until ucm_cancel_restore() is given the result. */
static inline int ucm_cancel_defer(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	return state;
}

static inline void ucm_cancel_restore(int state)
{
	pthread_setcancelstate(state, &state);
}

static inline void ucm_cancel_scope_end(const int *state)
{
	ucm_cancel_restore(*state);
}

/* A declaration that defers cancellation to the end of its block, for work outside any lock. */
#define UCM_DEFER_CANCEL                                                                \
	const int cancel_state __attribute__((cleanup(ucm_cancel_scope_end), unused)) = \
	        ucm_cancel_defer()

void ucm_lock_init(struct ucm_lock *lock, enum ucm_lock_rank rank);
void ucm_lock_destroy(struct ucm_lock *lock);
void ucm_lock(struct ucm_lock *lock);
/* Returns whether it took the lock. It cannot deadlock, so the rank does not matter. */
bool ucm_trylock(struct ucm_lock *lock);
/* The same, but goes on trying until @deadline. For exit(), whose thread may hold the lock. */
bool ucm_lock_by(struct ucm_lock *lock, uint64_t deadline);
void ucm_unlock(struct ucm_lock *lock);
void ucm_cond_wait(pthread_cond_t *cond, struct ucm_lock *lock);
/* Returns false if @deadline, a time as ucm_now() gives, came first. */
bool ucm_cond_wait_until(pthread_cond_t *cond, struct ucm_lock *lock, uint64_t deadline);

/* For the data path, which has no cancellation point: this pair does not defer cancellation. */
static inline void ucm_lock_fast(struct ucm_lock *lock)
{
	ucm_lock_note_taken(lock, true);
	pthread_mutex_lock(&lock->mutex);
}

static inline void ucm_unlock_fast(struct ucm_lock *lock)
{
	ucm_lock_note_released(lock);
	pthread_mutex_unlock(&lock->mutex);
}

#endif
