/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes uname() and userfaultfd answer as an older kernel would. */
#ifndef MEMORY_OLD_KERNEL_H
#define MEMORY_OLD_KERNEL_H

#include <stdint.h>

#define FEATURES_OF_5_10 0x1ff

/* What uname() gives as the release, unless it is NULL. */
extern const char *pretended_release;
/* UFFDIO_API reports only the features that are also set here. */
extern uint64_t pretended_features;

#endif
