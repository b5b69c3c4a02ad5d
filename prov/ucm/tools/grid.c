/* SPDX-License-Identifier: BSD-2-Clause */
#include "grid.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "command.h"

#define COLUMNS 12
#define HEADING_MAX 32

static struct {
	struct column {
		char heading[HEADING_MAX];
		size_t width;
		bool right;
	} columns[COLUMNS];
	size_t column_count;
	size_t next_column;
	bool started;
	/* The cells not yet shown, each with its terminating zero. */
	char *cells;
	size_t used;
	size_t room;
} grid;
static bool any_shown;

static void keep(const char *text, size_t size)
{
	if (grid.room - grid.used < size) {
		grid.room = 2 * grid.room + size;
		grid.cells = realloc(grid.cells, grid.room);
		if (!grid.cells)
			exit((int)complain(STATUS_FAILED, "out of memory"));
	}
	memcpy(grid.cells + grid.used, text, size);
	grid.used += size;
}

void grid_cell(const char *heading, const char *text, bool number)
{
	struct column *column = &grid.columns[grid.next_column++];
	const size_t len = strlen(text);

	assert(grid.next_column <= COLUMNS);
	if (grid.next_column > grid.column_count) {
		grid.column_count++;
		for (; heading && *heading && column->width < HEADING_MAX - 1; heading++)
			column->heading[column->width++] = (char)toupper((unsigned char)*heading);
	}
	column->width = MAX(column->width, len);
	column->right |= number;
	keep(text, len + 1);
}

void grid_end_row(void)
{
	grid.next_column = 0;
}

static void show_cell(size_t index, const char *text)
{
	const struct column *column = &grid.columns[index];
	const bool last = index == grid.column_count - 1;

	if (column->right)
		printf("%*s", (int)column->width, text);
	else
		printf("%-*s", last ? 0 : (int)column->width, text);
	(void)fputs(last ? "\n" : "  ", stdout);
}

void grid_show(void)
{
	size_t index = 0;

	if (!grid.used)
		return;
	if (!grid.started && any_shown)
		putchar('\n');
	for (size_t i = 0; !grid.started && *grid.columns[0].heading && i < grid.column_count; i++)
		show_cell(i, grid.columns[i].heading);
	grid.started = any_shown = true;

	for (size_t at = 0; at < grid.used; at += strlen(grid.cells + at) + 1) {
		show_cell(index++, grid.cells + at);
		if (index == grid.column_count)
			index = 0;
	}
	grid.used = 0;
	(void)fflush(stdout);
}

void grid_finish(void)
{
	grid_show();
	free(grid.cells);
	memset(&grid, 0, sizeof(grid));
}
