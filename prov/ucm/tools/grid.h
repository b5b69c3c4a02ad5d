/* SPDX-License-Identifier: BSD-2-Clause */
/* Text in aligned columns on standard output, one grid after another with a blank line between. */
#ifndef FI_UCM_GRID_H
#define FI_UCM_GRID_H

#include <stdbool.h>

/* @heading is a constant, or NULL in a grid without any. A column with a number aligns right. */
void grid_cell(const char *heading, const char *text, bool number);
void grid_end_row(void);
/* Shows the rows so far, and keeps the columns for more. */
void grid_show(void);
void grid_finish(void);

#endif
