/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/core/error_log.h"

#include <stdio.h>

#define SERIAL_MAX 0x7fffff

int ucm_error_log_add(struct ucm_error_log *log, int cause, const struct ucm_addr *peer)
{
	if (!peer->port)
		return cause;
	log->last = log->last % SERIAL_MAX + 1;
	log->entries[log->last % UCM_ERROR_LOG_SIZE].serial = log->last;
	log->entries[log->last % UCM_ERROR_LOG_SIZE].peer = *peer;
	return (int)(log->last << 8) | cause;
}

const char *ucm_error_log_text(struct ucm_error_log *log, int prov_errno, const char *cause,
                               char *buf, size_t len)
{
	const uint32_t serial = (uint32_t)prov_errno >> 8;
	char peer[UCM_ADDR_TEXT_MAX];

	if (!buf || !len) {
		buf = log->text;
		len = sizeof(log->text);
	}
	if (serial && log->entries[serial % UCM_ERROR_LOG_SIZE].serial == serial)
		(void)snprintf(
		        buf, len, "%s: %s",
		        ucm_addr_format(&log->entries[serial % UCM_ERROR_LOG_SIZE].peer, peer),
		        cause);
	else
		(void)snprintf(buf, len, "%s", cause);
	return buf;
}
