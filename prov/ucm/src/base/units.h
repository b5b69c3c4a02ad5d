/* SPDX-License-Identifier: BSD-2-Clause */
/* Times are microseconds on a monotonic clock. */
#ifndef UCM_UNITS_H
#define UCM_UNITS_H

#include <stdint.h>

#define UCM_MSEC UINT64_C(1000)
#define UCM_SECOND UINT64_C(1000000)
#define UCM_NEVER UINT64_MAX

#endif
