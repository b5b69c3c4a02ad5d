/* SPDX-License-Identifier: BSD-2-Clause */
#include "config.h"

#include "summary.h"

#include <stdlib.h>
#include <string.h>

#include "../report.h"
#include "diagnosis.h"
#include "transfer.h"
#include "util/os.h"

static const char *const stage_names[] = {
	[STAGE_CONNECT] = "connect", [STAGE_SEND] = "send",     [STAGE_WRITE] = "write",
	[STAGE_READ] = "read",       [STAGE_LOOKUP] = "lookup",
};

static bool are_alike(const struct member *a, const struct member *b)
{
	return member_is_usable(b) && a->native.pkey == b->native.pkey &&
	       a->join.mtu == b->join.mtu && a->join.tclass == b->join.tclass &&
	       a->join.sl == b->join.sl && !strcmp(a->join.domain, b->join.domain) &&
	       !strcmp(a->join.kind, b->join.kind) && !strcmp(a->join.kernel, b->join.kernel);
}

/* One row for each way that ports are set, so that the odd host stands out. */
static void report_ports(const struct survey *survey)
{
	report_table("ports");
	for (uint32_t rank = 0; rank < survey->size; rank++) {
		const struct member *member = &survey->members[rank];
		uint32_t first = 0, count = 0;

		if (!member_is_usable(member))
			continue;
		while (!are_alike(member, &survey->members[first]))
			first++;
		if (first != rank)
			continue;
		for (uint32_t other = rank; other < survey->size; other++)
			count += are_alike(member, &survey->members[other]);
		report_row();
		report_number("processes", count);
		report_text("first_host", member->join.host);
		report_text("domain", member->join.domain);
		report_text("kind", member->join.kind);
		report_number("mtu", ntohl(member->join.mtu));
		report_format("pkey", "0x%x", member->native.pkey);
		report_number("tclass", ntohl(member->join.tclass));
		report_number("sl", ntohl(member->join.sl));
		report_text("kernel", member->join.kernel);
		report_end();
	}
	report_end();
}

static size_t report_problems(const struct survey *survey)
{
	size_t count = 0;

	report_table("problems");
	for (uint32_t rank = 0; rank < survey->size; rank++) {
		const struct member *member = &survey->members[rank];

		if (member_is_usable(member) && !member->absence)
			continue;
		count++;
		report_row();
		report_number("rank", rank);
		if (member->joined)
			report_text("host", member->join.host);
		else
			report_none("host");
		if (!member->joined)
			report_text("problem", "it never joined");
		else if (member->join.problem[0])
			report_format("problem", "%s; run fi_ucm doctor there",
			              member->join.problem);
		else
			report_text("problem", member->absence);
		report_end();
	}
	report_end();
	return count;
}

static void report_failure(const struct survey *survey, const struct failure *failure,
                           enum cause cause)
{
	report_row();
	report_number("from", failure->from);
	report_text("from_host", survey->members[failure->from].join.host);
	report_number("to", failure->to);
	report_text("to_host", survey->members[failure->to].join.host);
	report_text("stage", stage_names[ntohl(failure->result.stage)]);
	report_number("bytes", ntohl(failure->result.bytes));
	report_text("cause", cause_texts[cause].name);
	report_text("error", failure->result.detail);
	report_end();
}

static int compare_failures(const void *left, const void *right)
{
	const struct failure *a = left, *b = right;

	return a->from != b->from ? (int)a->from - (int)b->from : (int)a->to - (int)b->to;
}

static void report_failures(struct survey *survey)
{
	uint64_t counts[CAUSE_COUNT] = { 0 };
	struct proven proven;

	diagnosis_prepare(survey, &proven);
	if (survey->failure_count)
		qsort(survey->failures, survey->failure_count, sizeof(*survey->failures),
		      compare_failures);
	report_table("failures");
	for (size_t i = 0; i < survey->failure_count; i++) {
		const enum cause cause = diagnose(survey, &proven, &survey->failures[i]);

		counts[cause]++;
		report_failure(survey, &survey->failures[i], cause);
	}
	report_end();

	report_table("remedies");
	for (size_t cause = 0; cause < CAUSE_COUNT; cause++) {
		if (!counts[cause])
			continue;
		report_row();
		report_text("cause", cause_texts[cause].name);
		report_number("pairs", counts[cause]);
		report_text("remedy", cause_texts[cause].remedy);
		report_end();
	}
	report_end();
}

bool summary_report(struct survey *survey)
{
	bool qualified;

	report_begin();
	report_text("version", PACKAGE_VERSION);
	report_format("libfabric", "%u.%u", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	report_ports(survey);
	qualified = !report_problems(survey) && survey->passed == survey->planned;
	report_failures(survey);
	report_number("processes", survey->size);
	report_flag("all_pairs", survey->all_pairs);
	report_number("max_bytes", TRANSFER_BYTES_MAX);
	report_number("passed", survey->passed);
	report_number("failed", survey->failure_count);
	report_number("untried", survey->planned - survey->passed - survey->failure_count);
	report_number("refused_callers", survey->refused);
	report_decimal("time_s", survey->duration / UCM_MSEC);
	report_flag("qualified", qualified);
	report_end();
	return qualified;
}
