/* SPDX-License-Identifier: BSD-2-Clause */
#include "parity.h"

bool on_verbs(void)
{
	const char *provider = getenv("FI_PROVIDER");

	return provider && !strcmp(provider, "verbs");
}

struct fi_info *layered_hints(const char *layer, const struct adapter *adapter)
{
	const bool dgram = !strcmp(layer, "ofi_rxd");
	struct fi_info *hints = hints_for(FI_EP_RDM, NULL);

	hints->caps = FI_MSG;
	CHECK(asprintf(&hints->domain_attr->name, "%s%s", adapter->name,
	               dgram && on_verbs() ? "-dgram" : "") > 0);
	CHECK(asprintf(&hints->fabric_attr->prov_name, "%s;%s", on_verbs() ? "verbs" : "ucm",
	               layer) > 0);
	return hints;
}

struct fid_ep *parity_connect_to(const struct node *node, const struct name *name)
{
	struct fi_info *info = fi_dupinfo(node->info);
	struct fid_ep *ep;

	CHECK(info && (info->dest_addr = malloc(name->len)));
	memcpy(info->dest_addr, &name->sa, name->len);
	info->dest_addrlen = name->len;
	ep = ep_open(node, info);
	fi_freeinfo(info);
	OK(fi_connect(ep, &name->sa, NULL, 0));
	return ep;
}

void parity_connect(struct pair *pair)
{
	struct event event = { 0 }, none;

	/* verbs resolves the route inside the client's reads. */
	pair->client_ep = parity_connect_to(&pair->client, &pair->name);
	EVENTUALLY(!next_event(pair->client.eq, 0, &none) &&
	           next_event(pair->server.eq, 0, &event));
	CHECK_EQ(event.type, FI_CONNREQ);
	pair->server_ep = ep_open(&pair->server, event.info);
	fi_freeinfo(event.info);
	OK(fi_accept(pair->server_ep, NULL, 0));
	pair_await(pair);
}
