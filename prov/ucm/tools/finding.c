/* SPDX-License-Identifier: BSD-2-Clause */
#include "finding.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "command.h"
#include "report.h"

static struct finding {
	const char *check;
	const char *remedy;
	enum verdict verdict;
	char detail[640];
} * findings;
static size_t count;

void finding_add(const char *check, enum verdict verdict, const char *remedy, const char *format,
                 ...)
{
	struct finding *finding;
	va_list args;

	findings = reallocarray(findings, count + 1, sizeof(*findings));
	if (!findings)
		exit((int)complain(STATUS_FAILED, "out of memory"));
	finding = &findings[count++];
	*finding = (struct finding){ .check = check, .remedy = remedy, .verdict = verdict };
	va_start(args, format);
	(void)vsnprintf(finding->detail, sizeof(finding->detail), format, args);
	va_end(args);
}

/* Several ports often fail in the same way. */
static bool has_new_remedy(size_t index)
{
	for (size_t i = 0; i < index; i++) {
		if (findings[i].remedy == findings[index].remedy)
			return false;
	}
	return findings[index].remedy;
}

bool findings_report(void)
{
	static const char *const verdicts[] = { "ok", "warning", "failed" };
	bool passed = true;

	report_table("checks");
	for (size_t i = 0; i < count; i++) {
		passed &= findings[i].verdict != VERDICT_FAILED;
		report_row();
		report_text("check", findings[i].check);
		report_text("result", verdicts[findings[i].verdict]);
		report_text("detail", findings[i].detail);
		report_end();
	}
	report_end();

	report_table("remedies");
	for (size_t i = 0; i < count; i++) {
		if (!has_new_remedy(i))
			continue;
		report_row();
		report_text("check", findings[i].check);
		report_text("remedy", findings[i].remedy);
		report_end();
	}
	report_end();
	free(findings);
	findings = NULL;
	count = 0;
	return passed;
}
