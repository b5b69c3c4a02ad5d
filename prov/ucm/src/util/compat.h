/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Values of libfabric 1.x whose names the headers of 2.x drop or warn about. Programs still pass
 * them, and one binary serves both versions.
 */
#ifndef UCM_UTIL_COMPAT_H
#define UCM_UTIL_COMPAT_H

#include <rdma/fabric.h>

#define UCM_PROV_SPECIFIC (1U << 31)
#define UCM_ORDER_STRICT 0x1ffULL
#define UCM_ORDER_DATA (1ULL << 16)
#define UCM_MR_BASIC (1 << 0)
#define UCM_MR_SCALABLE (1 << 1)
#define UCM_LOCAL_MR (1ULL << 55)
/* What FI_MR_BASIC stands for. */
#define UCM_MR_TARGET_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

#if FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION < 21
/* NOLINTBEGIN(misc-redundant-expression): both sides are meant to be the same */
_Static_assert(UCM_PROV_SPECIFIC == FI_PROV_SPECIFIC && UCM_ORDER_STRICT == FI_ORDER_STRICT &&
                       UCM_ORDER_DATA == FI_ORDER_DATA && UCM_MR_BASIC == FI_MR_BASIC &&
                       UCM_MR_SCALABLE == FI_MR_SCALABLE && UCM_LOCAL_MR == FI_LOCAL_MR,
               "a value differs from libfabric's");
/* NOLINTEND(misc-redundant-expression) */
#endif

#endif
