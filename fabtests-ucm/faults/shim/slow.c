/* SPDX-License-Identifier: BSD-2-Clause */
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "shim.h"

static struct shim_verbs next;
static atomic_uint delay_usec;
static atomic_uint stalled;
static atomic_long qp_room = LONG_MAX / 2;

/* Guards all that follows. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static enum shim_call stall_call = SHIM_CALL_COUNT;
static uint8_t stall_gid[16];

static void wait_for_firmware(enum shim_call call, const struct ibv_ah_attr *path)
{
	pthread_mutex_lock(&lock);
	while (path && call == stall_call &&
	       !memcmp(path->grh.dgid.raw, stall_gid, sizeof(stall_gid))) {
		stalled++;
		pthread_cond_wait(&released, &lock);
		stalled--;
	}
	pthread_mutex_unlock(&lock);

	if (delay_usec)
		usleep(delay_usec);
}

static struct ibv_qp *slow_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp *qp = NULL;

	wait_for_firmware(SHIM_create_qp, NULL);
	if (--qp_room >= 0)
		qp = next.create_qp(pd, attr);
	else
		errno = ENOMEM;
	if (!qp)
		qp_room++;
	return qp;
}

static int slow_destroy_qp(struct ibv_qp *qp)
{
	int ret = next.destroy_qp(qp);

	if (!ret)
		qp_room++;
	return ret;
}

static struct ibv_ah *slow_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	wait_for_firmware(SHIM_create_ah, attr);
	return next.create_ah(pd, attr);
}

static int slow_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_AV)
		wait_for_firmware(SHIM_modify_qp, &attr->ah_attr);
	return next.modify_qp(qp, attr, mask);
}

void shim_slow_install(void)
{
	struct shim_verbs *top = shim_top();

	next = *top;
	top->create_qp = slow_create_qp;
	top->destroy_qp = slow_destroy_qp;
	top->create_ah = slow_create_ah;
	top->modify_qp = slow_modify_qp;
}

void shim_slow_delay(unsigned int usec)
{
	delay_usec = usec;
}

void shim_slow_stall(enum shim_call call, const uint8_t gid[16])
{
	pthread_mutex_lock(&lock);
	stall_call = call;
	memcpy(stall_gid, gid, sizeof(stall_gid));
	pthread_mutex_unlock(&lock);
}

void shim_slow_release(void)
{
	pthread_mutex_lock(&lock);
	stall_call = SHIM_CALL_COUNT;
	pthread_cond_broadcast(&released);
	pthread_mutex_unlock(&lock);
}

unsigned int shim_slow_stalled(void)
{
	return stalled;
}

void shim_slow_limit_qps(unsigned int more)
{
	qp_room = more;
}
