/* SPDX-License-Identifier: BSD-2-Clause */
/* Doctor's checks of what lies below the provider. Each adds findings. */
#ifndef FI_UCM_MACHINE_H
#define FI_UCM_MACHINE_H

#include <stdbool.h>
#include <stddef.h>

#include "finding.h"

extern const char memlock_remedy[];

/* @adapters is how many libibverbs lists. An adapter that is out of reach gets @trouble. */
void check_adapters(size_t adapters, enum verdict trouble);
/* @exhausted: something failed for want of memory. */
void check_memlock(bool exhausted);
/* Whether this process may lock only so much memory. */
bool memlock_is_limited(void);
void check_userfaultfd(void);

#endif
