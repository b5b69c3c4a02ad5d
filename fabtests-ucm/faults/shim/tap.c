/* SPDX-License-Identifier: BSD-2-Clause */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "shim.h"

#define OP_OFFSET 2

struct watched {
	LIST_ENTRY(watched) link;
	struct shim_qp seen;
	bool is_cm;
};

struct op_record {
	uint32_t sent;
	uint32_t to_lose;
	struct shim_datagram last;
};

static struct shim_verbs next;
/* Guards all that follows. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The QP that was made or reached RTS last comes first. */
static LIST_HEAD(, watched) qps = LIST_HEAD_INITIALIZER(qps);
static struct op_record ops[SHIM_OP_COUNT];
static size_t longest;
static struct ibv_ah_attr last_ah;

static struct watched *find(const struct ibv_qp *qp)
{
	struct watched *watched;

	LIST_FOREACH(watched, &qps, link)
		if (watched->seen.qp == qp)
			break;
	return watched;
}

static bool has_cm_qp(const struct ibv_context *context)
{
	const struct watched *watched;

	LIST_FOREACH(watched, &qps, link)
		if (watched->is_cm && watched->seen.qp->context == context)
			return true;
	return false;
}

static struct ibv_qp *tap_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	const bool receives = attr->cap.max_recv_wr > 0;
	struct ibv_qp *qp = next.create_qp(pd, attr);
	struct watched *watched;

	if (!qp)
		return NULL;
	watched = calloc(1, sizeof(*watched));
	if (!watched)
		shim_die("out of memory");
	watched->seen.qp = qp;
	pthread_mutex_lock(&lock);
	watched->is_cm = qp->qp_type == IBV_QPT_UD && receives && !has_cm_qp(qp->context);
	LIST_INSERT_HEAD(&qps, watched, link);
	pthread_mutex_unlock(&lock);
	return qp;
}

static int tap_destroy_qp(struct ibv_qp *qp)
{
	struct watched *watched;

	pthread_mutex_lock(&lock);
	watched = find(qp);
	if (watched)
		LIST_REMOVE(watched, link);
	pthread_mutex_unlock(&lock);
	free(watched);
	return next.destroy_qp(qp);
}

static void merge(struct shim_qp *seen, const struct ibv_qp_attr *attr, int mask)
{
#define FIELD(bit, name)                                                             \
	{                                                                            \
		IBV_QP_##bit, offsetof(struct ibv_qp_attr, name), sizeof(attr->name) \
	}
	static const struct {
		int bit;
		size_t offset;
		size_t size;
	} fields[] = {
		FIELD(STATE, qp_state),          FIELD(PKEY_INDEX, pkey_index),
		FIELD(PORT, port_num),           FIELD(AV, ah_attr),
		FIELD(PATH_MTU, path_mtu),       FIELD(TIMEOUT, timeout),
		FIELD(RQ_PSN, rq_psn),           FIELD(SQ_PSN, sq_psn),
		FIELD(DEST_QPN, dest_qp_num),    FIELD(ALT_PATH, alt_ah_attr),
		FIELD(ALT_PATH, alt_pkey_index), FIELD(ALT_PATH, alt_port_num),
		FIELD(ALT_PATH, alt_timeout),    FIELD(PATH_MIG_STATE, path_mig_state),
		FIELD(RETRY_CNT, retry_cnt),
	};
#undef FIELD

	if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET)
		*seen = (struct shim_qp){ .qp = seen->qp };
	seen->mask |= mask;
	for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++)
		if (mask & fields[i].bit)
			memcpy((char *)&seen->attr + fields[i].offset,
			       (const char *)attr + fields[i].offset, fields[i].size);
}

static int tap_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int ret = next.modify_qp(qp, attr, mask);
	struct watched *watched;

	pthread_mutex_lock(&lock);
	watched = ret ? NULL : find(qp);
	if (watched) {
		merge(&watched->seen, attr, mask);
		if (mask & IBV_QP_SQ_PSN) {
			LIST_REMOVE(watched, link);
			LIST_INSERT_HEAD(&qps, watched, link);
		}
	}
	pthread_mutex_unlock(&lock);
	return ret;
}

static struct ibv_ah *tap_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	pthread_mutex_lock(&lock);
	last_ah = *attr;
	pthread_mutex_unlock(&lock);
	return next.create_ah(pd, attr);
}

/* Returns whether the datagram is to be lost. */
static bool record(const struct ibv_sge *sge)
{
	const uint8_t *bytes = (const uint8_t *)(uintptr_t)sge->addr;
	unsigned int op = (unsigned int)bytes[OP_OFFSET] << 8 | bytes[OP_OFFSET + 1];
	struct op_record *record = &ops[op && op < SHIM_EXTENSION ? op : SHIM_EXTENSION];
	bool lose;

	if (sge->length > sizeof(record->last.bytes))
		shim_die("a CM datagram is too long to record");
	pthread_mutex_lock(&lock);
	record->sent++;
	record->last.len = sge->length;
	memcpy(record->last.bytes, bytes, sge->length);
	if (sge->length > longest)
		longest = sge->length;
	lose = record->to_lose > 0;
	if (lose && record->to_lose != SHIM_ALWAYS)
		record->to_lose--;
	pthread_mutex_unlock(&lock);
	return lose;
}

static bool is_cm_qp(const struct ibv_qp *qp)
{
	const struct watched *watched;
	bool is_cm;

	if (qp->qp_type != IBV_QPT_UD)
		return false;
	pthread_mutex_lock(&lock);
	watched = find(qp);
	is_cm = watched && watched->is_cm;
	pthread_mutex_unlock(&lock);
	return is_cm;
}

static int tap_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (!is_cm_qp(qp))
		return next.post_send(qp, wr, bad);
	for (; wr; wr = wr->next) {
		struct ibv_send_wr one = *wr;
		int ret;

		one.next = NULL;
		/* The receiver drops a wrong Q_Key, and the sender still gets its completion. */
		if (record(wr->sg_list))
			one.wr.ud.remote_qkey ^= 1;
		ret = next.post_send(qp, &one, bad);
		if (ret) {
			*bad = wr;
			return ret;
		}
	}
	return 0;
}

void shim_tap_install(void)
{
	struct shim_verbs *top = shim_top();

	next = *top;
	top->create_qp = tap_create_qp;
	top->destroy_qp = tap_destroy_qp;
	top->modify_qp = tap_modify_qp;
	top->create_ah = tap_create_ah;
	top->post_send = tap_post_send;
}

static void copy_locked(void *to, const void *from, size_t size)
{
	pthread_mutex_lock(&lock);
	memcpy(to, from, size);
	pthread_mutex_unlock(&lock);
}

void shim_tap_lose(enum shim_op op, uint32_t count)
{
	copy_locked(&ops[op].to_lose, &count, sizeof(count));
}

uint32_t shim_tap_sent(enum shim_op op)
{
	uint32_t sent;

	copy_locked(&sent, &ops[op].sent, sizeof(sent));
	return sent;
}

struct shim_datagram shim_tap_last(enum shim_op op)
{
	struct shim_datagram last;

	copy_locked(&last, &ops[op].last, sizeof(last));
	return last;
}

size_t shim_tap_longest(void)
{
	size_t len;

	copy_locked(&len, &longest, sizeof(len));
	return len;
}

struct ibv_ah_attr shim_tap_last_ah(void)
{
	struct ibv_ah_attr attr;

	copy_locked(&attr, &last_ah, sizeof(attr));
	return attr;
}

static struct shim_qp first_qp(const char *device, bool cm)
{
	struct shim_qp seen = { 0 };
	const struct watched *watched;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(watched, &qps, link) {
		const struct ibv_qp *qp = watched->seen.qp;
		bool connected = qp->qp_type == IBV_QPT_RC && (watched->seen.mask & IBV_QP_SQ_PSN);

		if ((cm ? watched->is_cm : connected) &&
		    !strcmp(qp->context->device->name, device)) {
			seen = watched->seen;
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	return seen;
}

struct shim_qp shim_tap_cm_qp(const char *device)
{
	return first_qp(device, true);
}

struct shim_qp shim_tap_connected_qp(const char *device)
{
	return first_qp(device, false);
}
