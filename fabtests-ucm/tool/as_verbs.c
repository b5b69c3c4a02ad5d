/* SPDX-License-Identifier: BSD-2-Clause */
/* The plug-in that answers as verbs, laid out as it is installed. */
#include <limits.h>

#include "../common/harness.h"

static void install_both(void)
{
	char dir[] = "/tmp/fi_ucm-as-verbs-XXXXXX", path[PATH_MAX];

	CHECK(mkdtemp(dir));
	shell("cd %s && mkdir as && ln -s \"$UCM_BUILD/.libs/libucm-fi.so\" . && "
	      "ln -s \"$UCM_BUILD/prov/ucm/as-verbs/.libs/libucm-verbs-fi.so\" as",
	      dir);
	(void)snprintf(path, sizeof(path), "%s/as:%s", dir, dir);
	OK(setenv("FI_PROVIDER_PATH", path, 1));
	OK(unsetenv("FI_PROVIDER"));
}

static void node_open_as(struct node *node, const char *provider)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, client_adapter);

	hints->fabric_attr->prov_name = strdup(provider);
	node_open_info(node, info_for(hints, NULL, NULL, 0));
	CHECK(!strcmp(node->info->fabric_attr->prov_name, provider));
}

TEST(both_names_share_one_provider, .fresh = true, .needs = NEED_VM)
{
	struct pair p = { 0 };
	struct event request;

	install_both();
	node_open_as(&p.client, "ucm");
	CHECK_EQ(logged("ucm answers as verbs"), 0);
	node_open_as(&p.server, "verbs");
	CHECK_EQ(logged("ucm answers as verbs"), 1);

	p.pep = listen_on(&p.server, &p.name);
	p.client_ep = connect_to(&p.client, &p.name);
	request = expect_event(p.server.eq, FI_CONNREQ, &p.pep->fid);
	CHECK_HAS(request.info->fabric_attr->prov_name, "verbs");
	CHECK_EQ(request.info->fabric_attr->prov_version, p.server.info->fabric_attr->prov_version);
	p.server_ep = ep_open(&p.server, request.info);
	fi_freeinfo(request.info);
	OK(fi_accept(p.server_ep, NULL, 0));
	pair_await(&p);
	pair_exchange(&p);
	/* Counters are those of the process's one agent on the port. */
	CHECK_EQ(counter(&p.server, "established_active"), 1);
	CHECK_EQ(counter(&p.client, "established_passive"), 1);
	pair_close(&p);
}

TEST(doctor_says_when_ucm_answers_as_verbs, .needs = NEED_VM)
{
	shell("! \"$UCM_BUILD/fi_ucm\" doctor | grep 'answers as verbs'");
	install_both();
	shell("out=$(FI_PROVIDER=verbs FI_PROVIDER_PATH=${FI_PROVIDER_PATH%%%%:*} "
	      "FI_UCM_DEVICE=rxe0 "
	      "\"$UCM_BUILD/fi_ucm\" doctor) && echo \"$out\" && "
	      "echo \"$out\" | grep -q 'warning  ucm answers as verbs' && "
	      "echo \"$out\" | grep -q 'rxe0 connected to itself' && "
	      "! echo \"$out\" | grep 'keeps programs'");
}
