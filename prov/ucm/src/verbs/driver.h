/* SPDX-License-Identifier: BSD-2-Clause */
/* What differs by driver and cannot be learnt from the adapter's attributes. */
#ifndef UCM_VERBS_DRIVER_H
#define UCM_VERBS_DRIVER_H

#include <infiniband/verbs.h>
#include <stdbool.h>

struct ucm_driver {
	/* Why its adapters cannot be used, or NULL. */
	const char *unusable;
	/* With this variable set to 1 it takes no locks, and aborts when two threads meet. */
	const char *single_threaded;
	/* Known to make UD QPs, which spares the port scan a trial. */
	bool has_ud;
	/* A QP that was reset does not work again. */
	bool no_reset;
	/* It never raises IBV_EVENT_QP_LAST_WQE_REACHED. */
	bool no_last_wqe_event;
	/* A QP that was reset still sends by the IP route of its first connection. */
	bool keeps_route;
	/* The bits of a completion's src_qp that may be wrong. */
	uint32_t src_qp_lost;
};

/* Never NULL: a driver that is not listed has no quirks. */
const struct ucm_driver *ucm_driver_find(const struct ibv_device_attr *attr);

#endif
