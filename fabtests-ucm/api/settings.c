/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_UCM_* variables. Each is read once, so each value gets a process. */
#include "../common/harness.h"

static void expect_nothing_offered(struct peer *parent)
{
	struct fi_info *info;

	CHECK_LE(fi_getinfo(TEST_API, NULL, NULL, 0, NULL, &info), -1);
}

static void connect_once(struct peer *parent)
{
	struct pair p;

	pair_open(&p);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(every_numeric_setting_refuses_junk)
{
	struct fi_param *params;
	int count, tried = 0;

	OK(fi_getparams(&params, &count));
	for (int i = 0; i < count; i++) {
		const char *name = params[i].name;

		if (strncmp(name, "FI_UCM_", strlen("FI_UCM_")) != 0 ||
		    params[i].type == FI_PARAM_STRING)
			continue;
		run_with(name, "12abc", expect_nothing_offered);
		CHECK_GE(logged(name), 1);
		tried++;
	}
	fi_freeparams(params);
	CHECK_GE(tried, 13);
}

TEST(a_bad_value_is_named_in_one_line)
{
	const char *const bad[][2] = {
		{ "FI_UCM_SL", "16" },         { "FI_UCM_TCLASS", "-1" },
		{ "FI_UCM_RETRY", "0" },       { "FI_UCM_QP_POOL", "18446744073709551617" },
		{ "FI_UCM_KEEPALIVE", "1.5" }, { "FI_UCM_REP_TIME", "%s%n" },
	};

	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		char quoted[64];

		run_with(bad[i][0], bad[i][1], expect_nothing_offered);
		(void)snprintf(quoted, sizeof(quoted), "%s=\"%s\"", bad[i][0], bad[i][1]);
		CHECK_EQ(logged(quoted), 1);
	}
}

TEST(a_value_that_fits_no_port_is_named, .needs = NEED_VM)
{
	const char *const bad[][2] = {
		{ "FI_UCM_DEVICE", "mlx5_9" },
		{ "FI_UCM_DEVICE", "rxe0:2" },
		{ "FI_UCM_GID_INDEX", "200" },
		{ "FI_UCM_PKEY", "0x8123" },
	};

	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		char setting[64];

		run_with(bad[i][0], bad[i][1], expect_nothing_offered);
		(void)snprintf(setting, sizeof(setting), "%s=%s", bad[i][0], bad[i][1]);
		CHECK_GE(logged(setting), 1);
	}
}

TEST(values_are_taken_as_people_type_them, .needs = NEED_VM)
{
	const char *const good[][2] = {
		{ "FI_UCM_DEVICE", " RXE0:1 , rxeA" },
		{ "FI_UCM_GID_INDEX", " 1 " },
		{ "FI_UCM_PKEY", "0XFFFF" },
		{ "FI_UCM_TCLASS", "0x20" },
		{ "FI_UCM_QP_POOL", "" },
	};

	for (size_t i = 0; i < COUNT_OF(good); i++)
		run_with(good[i][0], good[i][1], connect_once);
}

TEST(the_limits_of_each_range_work, .needs = NEED_SOFT_ROCE)
{
	const char *const edges[][2] = {
		{ "FI_UCM_QP_SIZE", "16" },  { "FI_UCM_QP_SIZE", "32767" },
		{ "FI_UCM_CQ_SIZE", "16" },  { "FI_UCM_WAIT_TIME", "0" },
		{ "FI_UCM_KEEPALIVE", "0" }, { "FI_UCM_RETRY", "255" },
		{ "FI_UCM_SL", "15" },
	};

	for (size_t i = 0; i < COUNT_OF(edges); i++)
		run_with(edges[i][0], edges[i][1], connect_once);
}

TEST(the_device_setting_hides_other_ports, .env = "FI_UCM_DEVICE=rxeB", .needs = NEED_VM)
{
	struct fi_info *info = info_for(hints_for(FI_EP_MSG, NULL), NULL, NULL, 0);

	CHECK(!info->next);
	OK(strcmp(info->domain_attr->name, "rxeB"));
	fi_freeinfo(info);
}

TEST(the_service_level_is_in_the_name, .env = "FI_UCM_SL=3")
{
	struct pair p;

	pair_listen(&p);
	CHECK_EQ(ntohl(p.name.in6.sin6_flowinfo) >> 24, 3);
	pair_close(&p);
}
