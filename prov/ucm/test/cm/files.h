/* SPDX-License-Identifier: BSD-2-Clause */
/* Files of the source tree that tests read. */
#ifndef UCM_TEST_FILES_H
#define UCM_TEST_FILES_H

#include <stddef.h>
#include <stdint.h>

#define VECTORS "prov/ucm/test/cm/udapl-messages.txt"
#define VECTOR_ROOM 512

/* Returns the text of @path, which is valid until the next call. */
const char *read_source(const char *path);
/* Returns the length of the captured datagram @name. */
size_t read_vector(const char *name, uint8_t bytes[VECTOR_ROOM]);

#endif
