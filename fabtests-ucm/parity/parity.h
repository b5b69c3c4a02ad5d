/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Scenarios that run on ucm and on the verbs provider, and must hold on both. The run on verbs
 * shows that the scenario asks no more than users already get.
 *
 *	PARITY(name, "FI_UCM_KEEPALIVE=4000", .on = TWO) { CHECK(...); }
 *
 * This declares the tests name_ucm and name_verbs. The second argument is their environment.
 */
#ifndef PARITY_H
#define PARITY_H

#include "../faults/support.h"

/* Without FI_UNIVERSE_SIZE, rxm asks verbs for a larger CQ than Soft-RoCE has. */
#define VERBS_ENV " FI_PROVIDER=verbs FI_UNIVERSE_SIZE=16"

#define PARITY(id, environment, ...)                                                       \
	static void scenario_##id(void);                                                   \
	TEST(id##_ucm, .env = environment, __VA_ARGS__)                                    \
	{                                                                                  \
		scenario_##id();                                                           \
	}                                                                                  \
	TEST(id##_verbs, .env = environment VERBS_ENV, .needs = NEED_RDMA_CM, __VA_ARGS__) \
	{                                                                                  \
		scenario_##id();                                                           \
	}                                                                                  \
	static void scenario_##id(void)

bool on_verbs(void);
/* Hints for FI_EP_RDM from @layer, "ofi_rxm" or "ofi_rxd", over the provider under test. */
struct fi_info *layered_hints(const char *layer, const struct adapter *adapter);
/* connect_to() for either provider: verbs needs the peer's name to open the endpoint. */
struct fid_ep *parity_connect_to(const struct node *node, const struct name *name);
/* pair_connect() for either provider. It replaces the pair's endpoints without closing them. */
void parity_connect(struct pair *pair);

#endif
