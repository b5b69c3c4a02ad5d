/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A preload that gives fi_ucm the faults that no network setting can:
 *
 *   STAGE_PKEY=KEY       the port is in this partition alone
 *   STAGE_CORRUPT=BYTES  an RC send or write of this length has its last byte changed
 *   STAGE_RELEASE=NAME   the kernel has this release, and the userfaultfd of Linux 5.10
 */
#include <stdlib.h>

#include "../faults/shim/shim.h"
#include "../memory/old_kernel.h"

static struct shim_verbs below;
static unsigned long corrupt_length;

static int corrupt_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (qp->qp_type == IBV_QPT_RC && wr->num_sge == 1 &&
	    wr->sg_list->length == corrupt_length) {
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		uint8_t *data = (uint8_t *)(uintptr_t)wr->sg_list->addr;

		data[corrupt_length - 1]++;
	}
	return below.post_send(qp, wr, bad);
}

__attribute__((constructor)) static void install_faults(void)
{
	const char *pkey = getenv("STAGE_PKEY"), *corrupt = getenv("STAGE_CORRUPT");
	static uint16_t pkeys[1];

	pretended_release = getenv("STAGE_RELEASE");
	if (pretended_release)
		pretended_features = FEATURES_OF_5_10;
	if (pkey) {
		pkeys[0] = (uint16_t)strtoul(pkey, NULL, 0);
		shim_pkeys_install(pkeys, 1);
	}
	if (corrupt) {
		corrupt_length = strtoul(corrupt, NULL, 0);
		below = *shim_top();
		shim_top()->post_send = corrupt_post_send;
	}
}
