/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef UCM_TEST_FUZZ_H
#define UCM_TEST_FUZZ_H

#include <stddef.h>
#include <stdint.h>

/* libFuzzer's entry point. A target reports a failure with abort(). */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
