/* SPDX-License-Identifier: BSD-2-Clause */
/* The one place where a failed verbs call becomes a log line and an error code. */
#ifndef UCM_UTIL_ERRORS_H
#define UCM_UTIL_ERRORS_H

/* @err is the call's errno, of either sign, or 0 if it set none. Returns a negative errno. */
int ucm_verbs_error(const char *call, int err) __attribute__((cold));

#endif
