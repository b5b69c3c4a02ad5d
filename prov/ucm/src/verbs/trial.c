/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/trial.h"

#include <errno.h>

#include "base/macros.h"
#include "util/errors.h"
#include "util/lock.h"

#define INLINE_STEP 32

/* Returns 0 or a positive errno, and leaves in @cap what was granted. */
static int qp_try(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type,
                  struct ibv_qp_cap *cap)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = *cap, .qp_type = type
	};
	struct ibv_qp *qp;

	/* bnxt_re refuses without setting errno. */
	errno = EINVAL;
	qp = ibv_create_qp(pd, &attr);
	if (!qp)
		return errno ? errno : EINVAL;
	ibv_destroy_qp(qp);
	*cap = attr.cap;
	return 0;
}

/* Asked for more inline data than they can send, most drivers refuse; hns and hfi1 grant less. */
static int rc_try(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t *max_inline)
{
	for (uint32_t size = UCM_INLINE_MAX;; size -= INLINE_STEP) {
		struct ibv_qp_cap cap = { 1, 1, 1, 1, size };
		const int err = qp_try(pd, cq, IBV_QPT_RC, &cap);

		*max_inline = MIN(size, cap.max_inline_data);
		if (err != EINVAL || !size)
			return err;
	}
}

struct ucm_trial ucm_trial_run(struct ibv_context *context, bool try_ud)
{
	struct ucm_trial trial = { .done = true, .failed = "an RC QP" };
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	int err;

	ucm_assert_may_block();
	pd = ibv_alloc_pd(context);
	cq = pd ? ibv_create_cq(context, 2, NULL, NULL, 0) : NULL;
	err = cq ? rc_try(pd, cq, &trial.max_inline) : errno;
	if (cq && !err && try_ud) {
		trial.failed = "a UD QP";
		err = qp_try(pd, cq, IBV_QPT_UD, &(struct ibv_qp_cap){ 1, 1, 1, 2, 0 });
	}
	if (err || !cq)
		trial.err = ucm_verbs_error("making a trial QP", err);
	if (cq)
		ibv_destroy_cq(cq);
	if (pd)
		ibv_dealloc_pd(pd);
	return trial;
}
