/* SPDX-License-Identifier: BSD-2-Clause */
/* Logging through fi_log(). Bytes that are not printable are escaped, so a message is one line. */
#ifndef UCM_UTIL_LOG_H
#define UCM_UTIL_LOG_H

#include <stdint.h>

#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

/* Names the provider to log as. Until then nothing is logged. */
void ucm_log_init(const struct fi_provider *provider);

/* Turns all but printable ASCII into \xNN. @out has room for four bytes for each of @in. */
void ucm_escape(const char *in, char *out);

/* Each place that logs has its own allowance, so that a flood of one message hides no other. */
void ucm_log_write(enum fi_log_level level, const char *func, int line, const char *format, ...)
        __attribute__((cold, format(printf, 4, 5)));

#define ucm_log(level, ...) ucm_log_write(level, __func__, __LINE__, __VA_ARGS__)
#define ucm_warn(...) ucm_log(FI_LOG_WARN, __VA_ARGS__)
#define ucm_info(...) ucm_log(FI_LOG_INFO, __VA_ARGS__)

/* Logs why a call fails and yields @err, for use in a return statement. */
#define ucm_fail(err, ...) (ucm_warn(__VA_ARGS__), (err))

#endif
