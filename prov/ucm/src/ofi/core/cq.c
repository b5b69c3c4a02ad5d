/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/cq.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/macros.h"
#include "ofi/core/cq_writer.h"
#include "ofi/core/nosys.h"
#include "util/log.h"
#include "util/os.h"
#include "wq/send_check.h"

static void done_remove(struct ucm_swcq *swcq)
{
	struct ucm_wr *wr = STAILQ_FIRST(&swcq->done);

	STAILQ_REMOVE_HEAD(&swcq->done, link);
	swcq->done_count--;
	ucm_wr_put(swcq, wr);
}

void ucm_cq_free_later(struct ucm_cq *cq, struct ucm_deferred_free *deferred, void *block)
{
	deferred->block = block;
	ucm_swcq_lock(&cq->swcq);
	SLIST_INSERT_HEAD(&cq->deferred_frees, deferred, link);
	ucm_swcq_unlock(&cq->swcq);
}

static void deferred_frees_run(struct ucm_cq *cq)
{
	const struct ucm_deferred_free *deferred;

	while ((deferred = SLIST_FIRST(&cq->deferred_frees))) {
		SLIST_REMOVE_HEAD(&cq->deferred_frees, link);
		free(deferred->block);
	}
}

static inline void done_fill(struct ucm_swcq *swcq, size_t wanted)
{
	while (swcq->done_count < wanted && ucm_swcq_drain(swcq))
		continue;
}

static inline ssize_t entries_take(struct ucm_cq *cq, void *buf, size_t count, fi_addr_t *sources)
{
	struct ucm_swcq *swcq = &cq->swcq;
	const struct ucm_wr *wr;
	struct ucm_cq_read read = { cq, buf, sources, count, 0 };

	ucm_assert_held(&swcq->lock);
	done_fill(swcq, MAX(count, 1));
	while ((wr = STAILQ_FIRST(&swcq->done)) && !wr->err && read.taken < count) {
		ucm_cq_read_add(&read, wr);
		done_remove(swcq);
	}
	if (read.taken || (wr && !wr->err))
		return (ssize_t)read.taken;
	if (wr)
		return -FI_EAVAIL;
	deferred_frees_run(cq);
	if (cq->overrun) {
		cq->overrun = false;
		return -FI_EOVERRUN;
	}
	if (!swcq->poll_failed)
		return -FI_EAGAIN;
	swcq->poll_failed = false;
	return ucm_fail(-FI_EIO, "%s: ibv_poll_cq failed", cq->domain->dev->port.name);
}

static inline ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid);
	ssize_t ret;

	if (count && !buf)
		return ucm_fail(-FI_EINVAL, "no place for the completions");
	ucm_swcq_lock_fast(&cq->swcq);
	ret = entries_take(cq, buf, count, sources);
	ucm_swcq_unlock_fast(&cq->swcq);
	return ret;
}

static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return cq_readfrom(fid, buf, count, NULL);
}

static __attribute__((noinline)) ssize_t written_take(struct ucm_cq *cq, void *buf, size_t count,
                                                      fi_addr_t *sources)
{
	ssize_t ret;

	ucm_swcq_lock_fast(&cq->swcq);
	ret = entries_take(cq, buf, count, sources);
	atomic_store_explicit(&cq->written, cq->swcq.done_count || cq->overrun,
	                      memory_order_relaxed);
	ucm_swcq_unlock_fast(&cq->swcq);
	return ret;
}

/* For a CQ of RDM endpoints, whose entries mostly go straight from them to the reader. */
static inline ssize_t sources_readfrom(struct fid_cq *fid, void *buf, size_t count,
                                       fi_addr_t *sources)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid);
	struct ucm_cq_read read = { cq, buf, sources, count, 0 };
	const struct ucm_source *source;

	if (count && !buf)
		return ucm_fail(-FI_EINVAL, "no place for the completions");
	ucm_lock_fast(&cq->sources.lock);
	LIST_FOREACH(source, &cq->sources.all, link)
		source->ops->read(source->ep, &read);
	ucm_unlock_fast(&cq->sources.lock);
	if (read.taken)
		return (ssize_t)read.taken;
	return cq->written ? written_take(cq, buf, count, sources) : -FI_EAGAIN;
}

static ssize_t sources_read(struct fid_cq *fid, void *buf, size_t count)
{
	return sources_readfrom(fid, buf, count, NULL);
}

/* From API 1.20 the entry ends with src_addr, which older headers lack. */
static void source_write(const struct ucm_cq *cq, fi_addr_t source, struct fi_cq_err_entry *out)
{
	const size_t offset =
	        offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(out->err_data_size);

	if (FI_VERSION_GE(cq->domain->fabric->fid.api_version, FI_VERSION(1, 20)))
		memcpy((char *)out + offset, &source, sizeof(source));
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *out, uint64_t flags)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid);
	const bool has_size = FI_VERSION_GE(cq->domain->fabric->fid.api_version, FI_VERSION(1, 5));
	const struct ucm_wr *wr;
	ssize_t ret = -FI_EAGAIN;

	if (!out)
		return ucm_fail(-FI_EINVAL, "no place for the error entry");
	ucm_swcq_lock(&cq->swcq);
	done_fill(&cq->swcq, 1);
	wr = STAILQ_FIRST(&cq->swcq.done);
	if (wr && wr->err) {
		out->op_context = wr->context;
		out->flags = wr->flags;
		out->len = wr->len;
		out->buf = wr->buf;
		out->data = wr->data;
		out->tag = wr->flags & FI_TAGGED ? wr->tag : 0;
		out->olen = wr->overflow;
		out->err = wr->err;
		out->prov_errno = ucm_error_log_add(&cq->error_log, (int)wr->status, &wr->peer);
		if (!has_size || !out->err_data_size)
			out->err_data = NULL;
		if (has_size)
			out->err_data_size = 0;
		source_write(cq, wr->source, out);
		done_remove(&cq->swcq);
		ret = 1;
	}
	ucm_swcq_unlock(&cq->swcq);
	return ret;
}

/* Returns 0 if wait_fd will announce the next completion, else -FI_EAGAIN. */
static int sleep_prepare(struct ucm_cq *cq)
{
	struct ucm_swcq *swcq = &cq->swcq;
	int err;

	ucm_assert_held(&swcq->lock);
	if (swcq->done_count)
		return -FI_EAGAIN;
	err = ucm_hwcq_set_arm(&swcq->set);
	if (err)
		return err;
	done_fill(swcq, 1);
	if (swcq->done_count || swcq->poll_failed || cq->overrun)
		return -FI_EAGAIN;
	/* Other sleepers may have yet to see an fi_cq_signal(). */
	if (!swcq->wakeup.sleepers || !cq->signalled)
		ucm_wakeup_clear(&swcq->wakeup);
	return 0;
}

static void sleep_abandon(void *arg)
{
	struct ucm_swcq *swcq = arg;

	ucm_swcq_lock(swcq);
	swcq->wakeup.sleepers--;
	ucm_swcq_unlock(swcq);
}

/* Drops the lock while it sleeps. Returns 0 if there may be a completion now. */
static int cq_sleep(struct ucm_cq *cq, uint64_t deadline, int cancel_state)
{
	struct ucm_swcq *swcq = &cq->swcq;
	struct pollfd fds[] = {
		{ .fd = swcq->set.channel->fd, .events = POLLIN },
		{ .fd = swcq->wakeup.fd, .events = POLLIN },
	};
	int ret = sleep_prepare(cq);

	if (ret)
		return ret == -FI_EAGAIN ? 0 : ret;
	swcq->wakeup.sleepers++;
	ucm_swcq_unlock(swcq);
	ucm_sources_yield(&cq->sources);
	ret = ucm_poll_cancellable(fds, ARRAY_SIZE(fds), deadline, cancel_state, sleep_abandon,
	                           swcq);
	ucm_swcq_lock(swcq);
	swcq->wakeup.sleepers--;
	if (fds[0].revents & (POLLERR | POLLHUP))
		return -FI_ENODEV;
	return ret > 0 ? 0 : -FI_EAGAIN;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
                            const void *cond, int timeout)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid);
	const uint64_t deadline = ucm_deadline(timeout);
	ssize_t ret;
	UCM_DEFER_CANCEL;

	if (cq->wait_obj == FI_WAIT_NONE)
		return ucm_fail(-FI_ENOSYS, "the CQ was opened with FI_WAIT_NONE");
	if (count && !buf)
		return ucm_fail(-FI_EINVAL, "no place for the completions");
	ucm_sources_progress(&cq->sources);
	ucm_swcq_lock(&cq->swcq);
	while ((ret = entries_take(cq, buf, count, sources)) == -FI_EAGAIN) {
		if (cq->signalled) {
			cq->signalled = cq->swcq.wakeup.sleepers;
			break;
		}
		if (ucm_now() >= deadline)
			break;
		ret = cq_sleep(cq, deadline, cancel_state);
		if (ret)
			break;
	}
	ucm_swcq_unlock(&cq->swcq);
	return ret;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *cond, int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, cond, timeout);
}

static int cq_signal(struct fid_cq *fid)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid);

	if (cq->wait_obj == FI_WAIT_NONE)
		return ucm_fail(-FI_ENOSYS, "the CQ was opened with FI_WAIT_NONE");
	ucm_swcq_lock(&cq->swcq);
	cq->signalled = true;
	ucm_wakeup_raise(&cq->swcq.wakeup);
	ucm_swcq_unlock(&cq->swcq);
	return 0;
}

int ucm_cq_trywait(struct fid *fid)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid.fid);
	int ret;

	if (cq->wait_obj == FI_WAIT_NONE)
		return ucm_fail(-FI_EINVAL, "the CQ was opened with FI_WAIT_NONE");
	ucm_sources_yield(&cq->sources);
	ucm_swcq_lock(&cq->swcq);
	ret = sleep_prepare(cq);
	cq->swcq.wakeup.wanted |= !ret;
	ucm_swcq_unlock(&cq->swcq);
	return ret;
}

static const char *status_text(int status)
{
	if (ucm_soft_status_text(status))
		return ucm_soft_status_text(status);
	switch (status) {
	case IBV_WC_WR_FLUSH_ERR:
		return "cancelled because the connection ended";
	case IBV_WC_RETRY_EXC_ERR:
		return "the peer's adapter does not answer (transport retries exceeded)";
	default:
		return ibv_wc_status_str((enum ibv_wc_status)status);
	}
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data, char *buf,
                               size_t len)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid);
	const char *text;

	ucm_swcq_lock(&cq->swcq);
	text = ucm_error_log_text(&cq->error_log, prov_errno, status_text(FI_UCM_CAUSE(prov_errno)),
	                          buf, len);
	ucm_swcq_unlock(&cq->swcq);
	return text;
}

/* Made on demand, since being in an epoll set adds to the cost of every event. */
static int wait_fd_open(struct ucm_cq *cq)
{
	struct epoll_event event = { .events = EPOLLIN };
	const int fd = epoll_create1(EPOLL_CLOEXEC);
	int err;

	if (fd >= 0 && !epoll_ctl(fd, EPOLL_CTL_ADD, cq->swcq.set.channel->fd, &event) &&
	    !epoll_ctl(fd, EPOLL_CTL_ADD, cq->swcq.wakeup.fd, &event)) {
		cq->wait_fd = fd;
		return 0;
	}
	err = errno;
	if (fd >= 0)
		close(fd);
	return ucm_fail(-err, "epoll: %s", strerror(err));
}

static int cq_control(struct fid *fid, int command, void *arg)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid.fid);
	int err = 0;

	ucm_swcq_lock(&cq->swcq);
	if (command == FI_GETWAIT && cq->wait_obj != FI_WAIT_NONE && cq->wait_fd < 0)
		err = wait_fd_open(cq);
	if (!err)
		err = ucm_wait_control(cq->wait_obj, cq->wait_fd, command, arg);
	ucm_swcq_unlock(&cq->swcq);
	return err;
}

static int cq_close(struct fid *fid)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid.fid);
	UCM_DEFER_CANCEL;

	if (cq->refs)
		return ucm_fail(-FI_EBUSY, "endpoints are still bound to the CQ");
	ucm_task_cancel(&cq->send_check);
	ucm_pool_evict(ucm_agent_pool(cq->domain->agent), &cq->swcq.set);
	if (cq->wait_fd >= 0)
		close(cq->wait_fd);
	deferred_frees_run(cq);
	ucm_swcq_close(&cq->swcq);
	ucm_sources_destroy(&cq->sources);
	cq->domain->refs--;
	free(cq);
	return 0;
}

static struct fi_ops cq_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = cq_close,
	.bind = ucm_no_bind,
	.control = cq_control,
	.ops_open = ucm_no_ops_open,
};

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

static struct fi_ops_cq sources_cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = sources_read,
	.readfrom = sources_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

static void send_check_run(struct ucm_task *task)
{
	ucm_send_check(&ucm_container_of(task, struct ucm_cq, send_check)->swcq);
}

static void send_check_schedule(struct ucm_swcq *swcq)
{
	struct ucm_cq *cq = ucm_container_of(swcq, struct ucm_cq, swcq);

	ucm_task_schedule(&cq->send_check, ucm_send_check_due(cq->domain->dev, ucm_now()));
}

static int comp_vector_choose(const struct ucm_dev *dev, const struct fi_cq_attr *attr)
{
	const int count = dev->context->num_comp_vectors;

	if (!(attr->flags & FI_AFFINITY))
		return 0;
	if (attr->signaling_vector < 0 || attr->signaling_vector >= count)
		return ucm_fail(-FI_EINVAL, "signaling_vector is %d, but %s has vectors 0 to %d",
		                attr->signaling_vector, dev->port.device, count - 1);
	return attr->signaling_vector;
}

int ucm_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
                void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct ucm_cq *cq;
	int comp_vector, err;
	UCM_DEFER_CANCEL;

	if (!attr || !fid || (size_t)attr->format >= ARRAY_SIZE(entry_sizes))
		return ucm_fail(-FI_EINVAL, "a CQ needs a known format and a place for its fid");
	if (attr->flags & ~FI_AFFINITY)
		return ucm_fail(-FI_EBADFLAGS, "the CQ has flags that are not supported");
	comp_vector = comp_vector_choose(ucm_domain_of(domain)->dev, attr);
	if (comp_vector < 0)
		return comp_vector;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->domain = ucm_domain_of(domain);
	err = ucm_swcq_open(&cq->swcq, cq->domain->dev, attr->wait_obj,
	                    MIN(attr->size, UINT32_MAX));
	if (err) {
		free(cq);
		return err;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &cq_fid_ops },
		                   cq->domain->ep_type == FI_EP_RDM ? &sources_cq_ops : &cq_ops };
	cq->wait_obj = attr->wait_obj;
	cq->entry_size = entry_sizes[attr->format];
	cq->wait_fd = -1;
	cq->swcq.set.comp_vector = comp_vector;
	cq->swcq.needs_context = cq->domain->under_rxm;
	cq->swcq.schedule_check = send_check_schedule;
	ucm_task_init(&cq->send_check, cq->domain->agent, send_check_run);
	ucm_sources_init(&cq->sources);
	cq->domain->refs++;
	*fid = &cq->fid;
	return 0;
}

struct ucm_cq *ucm_cq_of(struct fid *fid, const struct ucm_domain *domain)
{
	struct ucm_cq *cq = ucm_container_of(fid, struct ucm_cq, fid.fid);

	return fid->ops == &cq_fid_ops && cq->domain == domain ? cq : NULL;
}
