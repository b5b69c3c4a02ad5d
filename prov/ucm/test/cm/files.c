/* SPDX-License-Identifier: BSD-2-Clause */
#include "files.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "../sim/check.h"

#ifndef UCM_SOURCE_DIR
#define UCM_SOURCE_DIR "."
#endif

const char *read_source(const char *path)
{
	static char text[1 << 16];
	char full[PATH_MAX];
	size_t len;
	FILE *file;

	snprintf(full, sizeof(full), "%s/%s", UCM_SOURCE_DIR, path);
	file = fopen(full, "re");
	check(file, "the source tree is where it was built from");
	len = fread(text, 1, sizeof(text), file);
	fclose(file);
	check(len < sizeof(text), "the file fits");
	text[len] = '\0';
	return text;
}

size_t read_vector(const char *name, uint8_t bytes[VECTOR_ROOM])
{
	const char *hex;
	char start[64];
	size_t len = 0;

	snprintf(start, sizeof(start), "\n%s ", name);
	hex = strstr(read_source(VECTORS), start);
	check(hex, "the message was captured");
	memset(bytes, 0, VECTOR_ROOM);
	for (hex += strlen(start); isxdigit((unsigned char)*hex); hex += 2)
		bytes[len++] = (uint8_t)strtoul((char[]){ hex[0], hex[1], '\0' }, NULL, 16);
	return len;
}
