/* SPDX-License-Identifier: BSD-2-Clause */
#include "report.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "grid.h"
#include "util/log.h"

#define DEPTH 8
#define TEXT_MAX 1024

enum kind {
	KIND_OBJECT,
	KIND_LIST,
	KIND_TABLE,
	KIND_LIVE_TABLE,
	KIND_ROW,
};

static struct level {
	enum kind kind;
	const char *key;
	size_t members;
} levels[DEPTH];
static size_t depth;
static bool use_json;

void report_use_json(bool json)
{
	use_json = json;
}

/* @text is printable ASCII. */
static void json_string(const char *text)
{
	putchar('"');
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			putchar('\\');
		putchar(*text);
	}
	putchar('"');
}

static void start_member(const char *key)
{
	if (depth && levels[depth - 1].members++ && use_json)
		putchar(',');
	if (key && use_json) {
		json_string(key);
		putchar(':');
	}
}

static bool is_array(enum kind kind)
{
	return kind != KIND_OBJECT && kind != KIND_ROW;
}

static void enter(enum kind kind, const char *key)
{
	assert(depth < DEPTH);
	start_member(key);
	if (use_json)
		putchar(is_array(kind) ? '[' : '{');
	else if (kind != KIND_ROW)
		grid_finish();
	levels[depth++] = (struct level){ .kind = kind, .key = key };
}

void report_begin(void)
{
	enter(KIND_OBJECT, NULL);
}

void report_list(const char *key)
{
	enter(KIND_LIST, key);
}

void report_table(const char *key)
{
	enter(KIND_TABLE, key);
}

void report_live_table(const char *key)
{
	enter(KIND_LIVE_TABLE, key);
}

void report_row(void)
{
	enter(KIND_ROW, NULL);
}

static void text_end(const struct level *level)
{
	if (level->kind == KIND_ROW) {
		grid_end_row();
		if (level[-1].kind == KIND_LIVE_TABLE)
			grid_show();
		return;
	}
	if (level->kind == KIND_TABLE && !level->members) {
		char none[TEXT_MAX];

		(void)snprintf(none, sizeof(none), "no %s", level->key);
		grid_cell(NULL, none, false);
		grid_end_row();
	}
	grid_finish();
}

void report_end(void)
{
	const struct level *level = &levels[--depth];

	if (!use_json)
		text_end(level);
	else
		printf("%c%s", is_array(level->kind) ? ']' : '}', depth ? "" : "\n");
	if (!depth)
		(void)fflush(stdout);
}

/* @literal is the value in JSON, or NULL if that is the string @text. */
static void field(const char *key, const char *text, const char *literal)
{
	start_member(key);
	if (use_json && literal) {
		(void)fputs(literal, stdout);
	} else if (use_json) {
		json_string(text);
	} else if (levels[depth - 1].kind == KIND_ROW) {
		grid_cell(key, text, literal == text);
	} else {
		grid_cell(NULL, key, false);
		grid_cell(NULL, text, false);
		grid_end_row();
	}
}

void report_format(const char *key, const char *format, ...)
{
	char raw[TEXT_MAX], text[4 * TEXT_MAX];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);
	ucm_escape(raw, text);
	field(key, text, NULL);
}

void report_text(const char *key, const char *text)
{
	report_format(key, "%s", text);
}

void report_number(const char *key, uint64_t number)
{
	char text[24];

	(void)snprintf(text, sizeof(text), "%" PRIu64, number);
	field(key, text, text);
}

void report_decimal(const char *key, uint64_t thousandths)
{
	char text[24];

	(void)snprintf(text, sizeof(text), "%" PRIu64 ".%03" PRIu64, thousandths / 1000,
	               thousandths % 1000);
	field(key, text, text);
}

void report_flag(const char *key, bool flag)
{
	field(key, flag ? "yes" : "no", flag ? "true" : "false");
}

void report_none(const char *key)
{
	field(key, "-", "null");
}
