/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef UCM_DEBUG_H
#define UCM_DEBUG_H

/*
 * For our own invariants, never for a packet or an argument. Only a build with --enable-debug
 * evaluates @condition; any other just compiles it.
 */
#ifdef UCM_DEBUG
#include <assert.h>
#define ucm_assert(condition) assert(condition)
#else
#define ucm_assert(condition) ((void)(0 && (condition)))
#endif

#endif
