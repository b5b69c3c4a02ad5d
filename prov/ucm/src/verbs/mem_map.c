/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/mem_map.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads "START-END PERMISSIONS OFFSET DEVICE INODE ...". A mapping of no file has inode 0. */
static bool parse_line(const char *line, struct ucm_range *mapping)
{
	char permissions[5], inode[3], *rest;

	mapping->start = strtoul(line, &rest, 16);
	mapping->end = *rest ? strtoul(rest + 1, &rest, 16) : 0;
	return sscanf(rest, "%4s %*s %*s %2s", permissions, inode) == 2 &&
	       strchr(permissions, 'p') && !strcmp(inode, "0");
}

bool ucm_mem_is_private(struct ucm_range range, struct ucm_range *extent)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct ucm_range covered = { range.start, range.start };
	char *line = NULL;
	size_t size = 0;

	*extent = range;
	if (!maps)
		return false;
	while (covered.end < range.end && getline(&line, &size, maps) > 0) {
		struct ucm_range mapping;
		const bool private = parse_line(line, &mapping);

		if (mapping.end <= covered.end)
			continue;
		if (mapping.start > covered.end)
			break;
		if (!private) {
			*extent = mapping;
			break;
		}
		if (mapping.start < covered.start)
			covered.start = mapping.start;
		covered.end = mapping.end;
	}
	free(line);
	(void)fclose(maps);
	if (covered.end < range.end)
		return false;
	*extent = covered;
	return true;
}
