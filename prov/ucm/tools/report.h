/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writes a report to standard output, as aligned text or as one line of JSON. A report holds
 * fields, tables of rows of fields, and lists of further reports. Keys are constants.
 * In a value, any byte but printable ASCII is written as \xNN.
 */
#ifndef FI_UCM_REPORT_H
#define FI_UCM_REPORT_H

#include <stdbool.h>
#include <stdint.h>

void report_use_json(bool json);

/* Each of these is closed by report_end(). Every row of a table has the same keys. */
void report_begin(void);
void report_list(const char *key);
void report_table(const char *key);
/* A table whose rows are shown as they come, so only its last column may be wide. */
void report_live_table(const char *key);
void report_row(void);
void report_end(void);

void report_text(const char *key, const char *text);
void report_format(const char *key, const char *format, ...) __attribute__((format(printf, 2, 3)));
void report_number(const char *key, uint64_t number);
/* @thousandths, shown with three decimal places. */
void report_decimal(const char *key, uint64_t thousandths);
void report_flag(const char *key, bool flag);
/* A field that has no value here. */
void report_none(const char *key);

#endif
