/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Follows and fails what the provider asks of the system: memory, descriptors and threads. It
 * rewrites the loaded provider's table of imports, so no other code's calls are touched and a
 * sanitizer still sees every one.
 */
#ifndef FAULTS_SCARCITY_H
#define FAULTS_SCARCITY_H

#include <stdbool.h>
#include <stddef.h>

/* The @nth request from now, from 1, fails. With 0, none does. */
void scarcity_start(size_t nth);
/* Returns whether that request was made; if not, it no longer fails. */
bool scarcity_stop(void);
/* Blocks of memory that the provider got since the start and that nobody has freed. */
size_t scarcity_live_blocks(void);

/* Sends the loaded provider's calls of the function @name to @replacement. */
void replace_import(const char *name, void (*replacement)(void));

#endif
