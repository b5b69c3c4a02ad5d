/* SPDX-License-Identifier: BSD-2-Clause */
/* The entries of an address vector, by index and by name. */
#ifndef UCM_OFI_CORE_AV_TABLE_H
#define UCM_OFI_CORE_AV_TABLE_H

#include "ofi/core/av.h"

#define UCM_AV_ENTRIES_MAX (1 << 24)

/* The caller of these two holds the lock of the AV's sources, or is closing the AV. */
int ucm_av_add(struct ucm_av *av, const struct ucm_addr *name, fi_addr_t *index);
/* Undoes one insertion, or with @all_repeats every one. Returns 0 or -FI_EINVAL. */
int ucm_av_remove(struct ucm_av *av, fi_addr_t addr, bool all_repeats);

#endif
