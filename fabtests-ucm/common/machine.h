/* SPDX-License-Identifier: BSD-2-Clause */
/* The adapters that the tests were given, and what the machine lets a test do. */
#ifndef TEST_MACHINE_H
#define TEST_MACHINE_H

#include "runner.h"

/* Points client_adapter and server_adapter at the one adapter, or at the two. */
void machine_place(bool two);
/* Returns why @test cannot run here, or NULL if it can. */
const char *machine_lacks(const struct test *test, bool two);

#endif
