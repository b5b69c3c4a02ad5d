/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lets fi_eq_strerror() and fi_cq_strerror() name the peer. err_data carries a reject's private
 * data, so prov_errno holds the cause and a serial number, which finds the peer among the errors
 * last read. Guarded by its queue's lock.
 */
#ifndef UCM_OFI_CORE_ERROR_LOG_H
#define UCM_OFI_CORE_ERROR_LOG_H

#include <rdma/fi_ext_ucm.h>

#include "util/addr.h"

#define UCM_ERROR_LOG_SIZE 32

struct ucm_error_log {
	uint32_t last;
	struct {
		uint32_t serial;
		struct ucm_addr peer;
	} entries[UCM_ERROR_LOG_SIZE];
	char text[256];
};

/* Returns the prov_errno for @cause, which is below 256. A @peer of zeros is unknown. */
int ucm_error_log_add(struct ucm_error_log *log, int cause, const struct ucm_addr *peer);

/* The result of a strerror call whose cause reads @cause. Without @buf, valid until the next. */
const char *ucm_error_log_text(struct ucm_error_log *log, int prov_errno, const char *cause,
                               char *buf, size_t len);

#endif
