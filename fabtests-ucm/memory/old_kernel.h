/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes uname() and userfaultfd answer as an older kernel would. */
#ifndef MEMORY_OLD_KERNEL_H
#define MEMORY_OLD_KERNEL_H

#include <stdint.h>

#define FEATURES_OF_5_10 0x1ff

extern const char *pretended_release;
extern uint64_t pretended_features;

#endif
