/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/eq.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/conn.h"
#include "agent/progress.h"
#include "base/macros.h"
#include "ofi/core/nosys.h"
#include "util/log.h"
#include "util/os.h"

#define WRITE_MAX 65536

struct ucm_eq_entry *ucm_eq_entry_create(void)
{
	return calloc(1, sizeof(struct ucm_eq_entry) + sizeof(struct fi_eq_cm_entry) +
	                         UCM_EVENT_DATA_MAX);
}

void ucm_eq_entry_append(struct ucm_eq_entry *entry, const void *data, size_t len)
{
	if (len)
		memcpy(&entry->bytes[entry->len], data, len);
	entry->len += len;
}

static void entry_set(struct ucm_eq_entry *entry, uint32_t type, const void *bytes, size_t len)
{
	entry->type = type;
	entry->fixed_len = len;
	ucm_eq_entry_append(entry, bytes, len);
}

void ucm_eq_entry_set_cm(struct ucm_eq_entry *entry, uint32_t type, struct fid *fid,
                         struct fi_info *info)
{
	const struct fi_eq_cm_entry head = { .fid = fid, .info = info };

	entry->info = info;
	entry_set(entry, type, &head, sizeof(head));
}

void ucm_eq_entry_set(struct ucm_eq_entry *entry, uint32_t type, struct fid *fid, uint64_t data)
{
	const struct fi_eq_entry head = { .fid = fid, .context = fid->context, .data = data };

	entry_set(entry, type, &head, sizeof(head));
}

void ucm_eq_post(struct ucm_eq *eq, struct ucm_event_source *source, struct ucm_eq_entry *entry)
{
	ucm_lock(&eq->lock);
	TAILQ_INSERT_TAIL(entry->err ? &eq->errors : &eq->events, entry, link);
	LIST_INSERT_HEAD(source, entry, sibling);
	ucm_wakeup_raise(&eq->wakeup);
	ucm_unlock(&eq->lock);
}

void ucm_eq_post_error(struct ucm_eq *eq, struct ucm_event_source *source, struct fid *fid, int err,
                       int cause, size_t data_len)
{
	struct ucm_eq_entry *entry = ucm_eq_entry_create();

	if (!entry) {
		ucm_warn("no memory to report that %s", ucm_cause_text(cause));
		return;
	}
	entry->err = err;
	entry->cause = cause;
	entry->fid = fid;
	entry->len = data_len;
	ucm_eq_post(eq, source, entry);
}

static bool eq_is_empty(const struct ucm_eq *eq)
{
	return TAILQ_EMPTY(&eq->events) && TAILQ_EMPTY(&eq->errors);
}

static void entry_remove(struct ucm_eq *eq, struct ucm_eq_entry *entry)
{
	TAILQ_REMOVE(entry->err ? &eq->errors : &eq->events, entry, link);
	LIST_REMOVE(entry, sibling);
	free(entry);
	if (eq_is_empty(eq))
		ucm_wakeup_clear(&eq->wakeup);
}

static void source_purge(struct ucm_eq *eq, struct ucm_event_source *source)
{
	ucm_lock(&eq->lock);
	for (struct ucm_eq_entry *entry = LIST_FIRST(source), *next; entry; entry = next) {
		next = LIST_NEXT(entry, sibling);
		fi_freeinfo(entry->info);
		entry_remove(eq, entry);
	}
	ucm_unlock(&eq->lock);
}

static ssize_t entry_take(struct ucm_eq *eq, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct ucm_eq_entry *entry;
	ssize_t ret;

	ucm_lock(&eq->lock);
	entry = TAILQ_FIRST(&eq->events);
	if (!TAILQ_EMPTY(&eq->errors)) {
		ret = -FI_EAVAIL;
	} else if (!entry) {
		ret = -FI_EAGAIN;
	} else if (!buf || !type || len < entry->fixed_len) {
		ret = -FI_ETOOSMALL;
	} else {
		ret = (ssize_t)MIN(len, entry->len);
		*type = entry->type;
		memcpy(buf, entry->bytes, (size_t)ret);
		if (!(flags & FI_PEEK))
			entry_remove(eq, entry);
	}
	ucm_unlock(&eq->lock);
	return ret;
}

/* Returns whether any agent is worth polling again. */
static bool agents_poll(const struct ucm_fabric *fabric)
{
	bool busy = false;

	for (size_t i = 0; i < fabric->agent_count; i++)
		busy |= ucm_agent_poll(fabric->agents[i]);
	return busy;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct ucm_eq *eq = ucm_container_of(fid, struct ucm_eq, fid);
	UCM_DEFER_CANCEL;
	const ssize_t ret = entry_take(eq, type, buf, len, flags);

	if (ret != -FI_EAGAIN)
		return ret;
	agents_poll(eq->fabric);
	return entry_take(eq, type, buf, len, flags);
}

/* A thread in fi_eq_sread(). It sleeps on the channel of each agent, and then on the wake-up. */
struct sleeper {
	struct ucm_eq *eq;
	size_t agent_count;
	struct pollfd fds[UCM_FABRIC_PORTS_MAX + 1];
	bool ended[UCM_FABRIC_PORTS_MAX]; /* its wait on that agent */
};

/* Returns whether the EQ is empty. */
static bool sleepers_add(struct ucm_eq *eq, int change)
{
	bool empty;

	ucm_lock(&eq->lock);
	empty = eq_is_empty(eq);
	eq->wakeup.sleepers += (unsigned int)change;
	ucm_unlock(&eq->lock);
	return empty;
}

static void waits_end(const struct sleeper *sleeper)
{
	for (size_t i = 0; i < sleeper->agent_count; i++)
		if (!sleeper->ended[i])
			ucm_agent_wait_end(sleeper->eq->fabric->agents[i]);
}

static void sleep_abandon(void *arg)
{
	const struct sleeper *sleeper = arg;

	sleepers_add(sleeper->eq, -1);
	waits_end(sleeper);
}

/* Serves the agents that woke the thread. Returns true if it was for their keepalives alone. */
static bool waits_serve(struct sleeper *sleeper)
{
	bool again = !sleeper->fds[sleeper->agent_count].revents;

	for (size_t i = 0; i < sleeper->agent_count; i++) {
		if (sleeper->fds[i].revents)
			sleeper->ended[i] = !ucm_agent_wait_serve(sleeper->eq->fabric->agents[i]);
		again &= !sleeper->ended[i] && !(sleeper->fds[i].revents & ~POLLIN);
	}
	return again;
}

/* Sleeps until there may be an event. Returns false if the wait is over for another reason. */
static bool eq_sleep(struct ucm_eq *eq, uint64_t deadline, int cancel_state)
{
	const size_t count = eq->fabric->agent_count;
	struct sleeper sleeper;
	bool empty;
	int ready;

	sleeper.eq = eq;
	sleeper.agent_count = count;
	for (size_t i = 0; i < count; i++) {
		sleeper.fds[i] = (struct pollfd){ .fd = ucm_agent_wait_begin(eq->fabric->agents[i]),
			                          .events = POLLIN };
		sleeper.ended[i] = false;
	}
	sleeper.fds[count] = (struct pollfd){ .fd = eq->wakeup.fd, .events = POLLIN };
	do {
		empty = sleepers_add(eq, 1);
		ready = empty ? ucm_poll_cancellable(sleeper.fds, count + 1, deadline, cancel_state,
		                                     sleep_abandon, &sleeper)
		              : 1;
		sleepers_add(eq, -1);
	} while (empty && ready > 0 && waits_serve(&sleeper) && ucm_now() < deadline);
	waits_end(&sleeper);
	return ready > 0;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
                        uint64_t flags)
{
	struct ucm_eq *eq = ucm_container_of(fid, struct ucm_eq, fid);
	UCM_DEFER_CANCEL;
	ssize_t ret = entry_take(eq, type, buf, len, flags);
	uint64_t deadline;
	bool more = true;

	if (ret != -FI_EAGAIN)
		return ret;
	deadline = ucm_deadline(timeout);
	do {
		const bool busy = agents_poll(eq->fabric);

		ret = entry_take(eq, type, buf, len, flags);
		if (ret != -FI_EAGAIN || ucm_now() >= deadline)
			break;
		if (busy) {
			for (size_t i = 0; i < eq->fabric->agent_count; i++)
				ucm_agent_spin(eq->fabric->agents[i]);
		} else {
			more = eq_sleep(eq, deadline, cancel_state);
			ret = entry_take(eq, type, buf, len, flags);
		}
	} while (ret == -FI_EAGAIN && more);
	return ret;
}

static void error_copy(struct ucm_eq *eq, const struct ucm_eq_entry *entry,
                       struct fi_eq_err_entry *out)
{
	const bool has_size = FI_VERSION_GE(eq->fabric->fid.api_version, FI_VERSION(1, 5));
	size_t len = entry->len;

	out->fid = entry->fid;
	out->context = entry->fid->context;
	out->data = 0;
	out->err = entry->err;
	out->prov_errno = ucm_error_log_add(&eq->error_log, entry->cause, &entry->peer);
	if (has_size && out->err_data_size && out->err_data)
		len = MIN(len, out->err_data_size);
	else
		out->err_data = len ? eq->lent : NULL;
	if (len)
		memcpy(out->err_data, entry->bytes, len);
	if (has_size)
		out->err_data_size = len;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *out, uint64_t flags)
{
	struct ucm_eq *eq = ucm_container_of(fid, struct ucm_eq, fid);
	struct ucm_eq_entry *entry;
	ssize_t ret = -FI_EAGAIN;

	if (!out)
		return ucm_fail(-FI_EINVAL, "no place for the error entry");
	ucm_lock(&eq->lock);
	entry = TAILQ_FIRST(&eq->errors);
	if (entry) {
		error_copy(eq, entry, out);
		if (!(flags & FI_PEEK))
			entry_remove(eq, entry);
		ret = sizeof(*out);
	}
	ucm_unlock(&eq->lock);
	return ret;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
                        uint64_t flags)
{
	struct ucm_eq *eq = ucm_container_of(fid, struct ucm_eq, fid);
	struct ucm_eq_entry *entry;

	if (!eq->writable)
		return ucm_fail(-FI_EINVAL, "the EQ was opened without FI_WRITE");
	if (len > WRITE_MAX || (len && !buf))
		return ucm_fail(-FI_EINVAL, "an event needs a buffer of at most %d bytes",
		                WRITE_MAX);
	entry = calloc(1, sizeof(*entry) + len);
	if (!entry)
		return -FI_ENOMEM;
	entry_set(entry, type, buf, len);
	ucm_eq_post(eq, &eq->written, entry);
	return (ssize_t)len;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data, char *buf,
                               size_t len)
{
	struct ucm_eq *eq = ucm_container_of(fid, struct ucm_eq, fid);
	const char *text;

	ucm_lock(&eq->lock);
	text = ucm_error_log_text(&eq->error_log, prov_errno,
	                          ucm_cause_text(FI_UCM_CAUSE(prov_errno)), buf, len);
	ucm_unlock(&eq->lock);
	return text;
}

int ucm_eq_trywait(struct fid *fid)
{
	struct ucm_eq *eq = ucm_container_of(fid, struct ucm_eq, fid.fid);
	bool empty;
	UCM_DEFER_CANCEL;

	if (eq->wait_obj == FI_WAIT_NONE)
		return ucm_fail(-FI_EINVAL, "the EQ was opened with FI_WAIT_NONE");
	for (size_t i = 0; i < eq->fabric->agent_count; i++)
		ucm_agent_yield(eq->fabric->agents[i]);
	ucm_lock(&eq->lock);
	empty = eq_is_empty(eq);
	ucm_unlock(&eq->lock);
	return empty ? 0 : -FI_EAGAIN;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	struct ucm_eq *eq = ucm_container_of(fid, struct ucm_eq, fid.fid);
	const int err = ucm_wait_control(eq->wait_obj, eq->wakeup.fd, command, arg);

	/* From now on the descriptor is readable exactly while the queue has events. */
	if (!err && command == FI_GETWAIT) {
		ucm_lock(&eq->lock);
		eq->wakeup.wanted = true;
		if (!eq_is_empty(eq))
			ucm_wakeup_raise(&eq->wakeup);
		ucm_unlock(&eq->lock);
	}
	return err;
}

static int eq_close(struct fid *fid)
{
	struct ucm_eq *eq = ucm_container_of(fid, struct ucm_eq, fid.fid);
	UCM_DEFER_CANCEL;

	if (eq->refs)
		return ucm_fail(-FI_EBUSY, "endpoints or domains are still bound to the EQ");
	source_purge(eq, &eq->written);
	ucm_wakeup_close(&eq->wakeup);
	ucm_lock_destroy(&eq->lock);
	eq->fabric->refs--;
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = eq_close,
	.bind = ucm_no_bind,
	.control = eq_control,
	.ops_open = ucm_no_ops_open,
};

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int ucm_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
                void *context)
{
	struct ucm_eq *eq;
	int err;

	if (!attr || !fid)
		return ucm_fail(-FI_EINVAL, "an EQ needs attributes and a place for its fid");
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return ucm_fail(-FI_EBADFLAGS, "the EQ has flags that are not supported");
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	err = ucm_wakeup_open(&eq->wakeup, attr->wait_obj);
	if (err) {
		free(eq);
		return err;
	}
	eq->fid = (struct fid_eq){ { FI_CLASS_EQ, context, &eq_fid_ops }, &eq_ops };
	eq->fabric = ucm_container_of(fabric, struct ucm_fabric, fid);
	eq->fabric->refs++;
	eq->wait_obj = attr->wait_obj;
	eq->writable = attr->flags & FI_WRITE;
	ucm_lock_init(&eq->lock, UCM_RANK_LEAF);
	TAILQ_INIT(&eq->events);
	TAILQ_INIT(&eq->errors);
	*fid = &eq->fid;
	return 0;
}

int ucm_eq_hold(struct fid *fid, struct ucm_eq **eq)
{
	if (*eq)
		return ucm_fail(-FI_EINVAL, "an EQ is already bound");
	if (!fid || fid->ops != &eq_fid_ops)
		return ucm_fail(-FI_EINVAL, "that is not an EQ of this provider");
	*eq = ucm_container_of(fid, struct ucm_eq, fid.fid);
	(*eq)->refs++;
	return 0;
}

void ucm_eq_release(struct ucm_eq *eq, struct ucm_event_source *source)
{
	source_purge(eq, source);
	eq->refs--;
}
