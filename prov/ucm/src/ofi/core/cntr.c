/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/cntr.h"

#include <sched.h>
#include <stdlib.h>

#include "ofi/core/nosys.h"
#include "util/log.h"
#include "util/os.h"

/* A wait is cut into steps of this length, between which the thread can be cancelled. */
#define WAIT_STEP (100 * UCM_MSEC)

static struct ucm_cntr *cntr_of(struct fid_cntr *fid)
{
	return ucm_container_of(fid, struct ucm_cntr, fid);
}

static bool has_descriptor(const struct ucm_cntr *cntr)
{
	return cntr->wait_obj == FI_WAIT_FD || cntr->wait_obj == FI_WAIT_POLLFD;
}

void ucm_cntr_wake(struct ucm_cntr *cntr)
{
	ucm_lock(&cntr->lock);
	pthread_cond_broadcast(&cntr->changed);
	ucm_wakeup_raise(&cntr->wakeup);
	ucm_unlock(&cntr->lock);
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	ucm_sources_progress(&cntr_of(fid)->sources);
	return cntr_of(fid)->value;
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	ucm_sources_progress(&cntr_of(fid)->sources);
	return cntr_of(fid)->errors;
}

static int changed(struct fid_cntr *fid)
{
	if (cntr_of(fid)->watchers)
		ucm_cntr_wake(cntr_of(fid));
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	cntr_of(fid)->value += value;
	return changed(fid);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	cntr_of(fid)->value = value;
	return changed(fid);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	cntr_of(fid)->errors += value;
	return changed(fid);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	cntr_of(fid)->errors = value;
	return changed(fid);
}

/* -FI_EAGAIN while a wait that began with @errors errors has to go on. */
static int wait_result(const struct ucm_cntr *cntr, uint64_t threshold, uint64_t errors)
{
	if (cntr->value >= threshold)
		return 0;
	return cntr->errors != errors ? -FI_EAVAIL : -FI_EAGAIN;
}

static void sleep_until(struct ucm_cntr *cntr, uint64_t threshold, uint64_t errors, uint64_t until)
{
	ucm_sources_yield(&cntr->sources);
	ucm_lock(&cntr->lock);
	cntr->watchers++;
	while (wait_result(cntr, threshold, errors) == -FI_EAGAIN &&
	       ucm_cond_wait_until(&cntr->changed, &cntr->lock, until))
		continue;
	cntr->watchers--;
	ucm_unlock(&cntr->lock);
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct ucm_cntr *cntr = cntr_of(fid);
	const uint64_t errors = cntr->errors;
	const uint64_t deadline = timeout ? ucm_deadline(timeout) : 0;

	for (;; pthread_testcancel()) {
		int ret;

		ucm_sources_progress(&cntr->sources);
		ret = wait_result(cntr, threshold, errors);
		if (ret != -FI_EAGAIN)
			return ret;
		if (!timeout || ucm_now() >= deadline)
			return -FI_ETIMEDOUT;
		if (cntr->wait_obj == FI_WAIT_YIELD)
			sched_yield();
		else
			sleep_until(cntr, threshold, errors, MIN(deadline, ucm_now() + WAIT_STEP));
	}
}

int ucm_cntr_trywait(struct fid *fid)
{
	struct ucm_cntr *cntr = ucm_container_of(fid, struct ucm_cntr, fid.fid);
	uint64_t value, errors;
	bool moved;

	if (!has_descriptor(cntr))
		return ucm_fail(-FI_EINVAL, "the counter's wait object is no descriptor");
	ucm_sources_yield(&cntr->sources);
	ucm_lock(&cntr->lock);
	cntr->watchers += !cntr->wakeup.wanted;
	cntr->wakeup.wanted = true;
	ucm_wakeup_clear(&cntr->wakeup);
	value = cntr->value;
	errors = cntr->errors;
	moved = value != cntr->seen_value || errors != cntr->seen_errors;
	cntr->seen_value = value;
	cntr->seen_errors = errors;
	ucm_unlock(&cntr->lock);
	return moved ? -FI_EAGAIN : 0;
}

static int cntr_control(struct fid *fid, int command, void *arg)
{
	const struct ucm_cntr *cntr = ucm_container_of(fid, struct ucm_cntr, fid.fid);

	if (!has_descriptor(cntr) && command == FI_GETWAIT)
		return ucm_fail(-FI_ENODATA, "the counter's wait object is no descriptor");
	if (!has_descriptor(cntr) && command == FI_GETWAITOBJ && arg) {
		*(enum fi_wait_obj *)arg = cntr->wait_obj;
		return 0;
	}
	return ucm_wait_control(cntr->wait_obj, cntr->wakeup.fd, command, arg);
}

static int cntr_close(struct fid *fid)
{
	struct ucm_cntr *cntr = ucm_container_of(fid, struct ucm_cntr, fid.fid);
	UCM_DEFER_CANCEL;

	if (cntr->refs)
		return ucm_fail(-FI_EBUSY, "endpoints are still bound to the counter");
	if (has_descriptor(cntr))
		ucm_wakeup_close(&cntr->wakeup);
	pthread_cond_destroy(&cntr->changed);
	ucm_lock_destroy(&cntr->lock);
	ucm_sources_destroy(&cntr->sources);
	cntr->domain->refs--;
	free(cntr);
	return 0;
}

static struct fi_ops cntr_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = cntr_close,
	.bind = ucm_no_bind,
	.control = cntr_control,
	.ops_open = ucm_no_ops_open,
};

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int ucm_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
                  void *context)
{
	const enum fi_wait_obj wait_obj = attr ? attr->wait_obj : FI_WAIT_NONE;
	struct ucm_cntr *cntr;
	int err = 0;
	UCM_DEFER_CANCEL;

	if (ucm_domain_of(domain)->ep_type != FI_EP_RDM)
		return ucm_fail(-FI_ENOSYS, "only a domain for FI_EP_RDM has counters");
	if (!fid || (attr && (attr->flags || attr->events != FI_CNTR_EVENTS_COMP)))
		return ucm_fail(
		        -FI_EINVAL,
		        "a counter needs FI_CNTR_EVENTS_COMP, no flags and a place for its fid");
	if (wait_obj == FI_WAIT_SET || wait_obj == FI_WAIT_MUTEX_COND || wait_obj > FI_WAIT_POLLFD)
		return ucm_fail(-FI_ENOSYS, "wait object %d is not supported", wait_obj);
	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->wait_obj = wait_obj;
	if (has_descriptor(cntr))
		err = ucm_wakeup_open(&cntr->wakeup, wait_obj);
	if (err) {
		free(cntr);
		return err;
	}
	cntr->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &cntr_fid_ops }, &cntr_ops };
	cntr->domain = ucm_domain_of(domain);
	cntr->domain->refs++;
	ucm_sources_init(&cntr->sources);
	ucm_lock_init(&cntr->lock, UCM_RANK_LEAF);
	pthread_cond_init(&cntr->changed, NULL);
	*fid = &cntr->fid;
	return 0;
}

struct ucm_cntr *ucm_cntr_of(struct fid *fid, const struct ucm_domain *domain)
{
	struct ucm_cntr *cntr = ucm_container_of(fid, struct ucm_cntr, fid.fid);

	return fid->ops == &cntr_fid_ops && cntr->domain == domain ? cntr : NULL;
}
