/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef UCM_MACROS_H
#define UCM_MACROS_H

#include <stddef.h>
#include <sys/param.h> /* MIN and MAX */

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define ucm_container_of(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))

#endif
