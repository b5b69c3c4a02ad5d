/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Many engines under load. Each host has a CM QP with a fixed number of receives, a progress
 * thread that pays for every datagram, and an application that pays for every QP.
 */
#ifndef UCM_TEST_CLUSTER_H
#define UCM_TEST_CLUSTER_H

#include <stdbool.h>
#include <stdint.h>

/* Times are microseconds. */
struct cluster_plan {
	uint32_t hosts;
	bool all_to_all;   /* one connection a pair; otherwise all the others connect to host 0 */
	uint32_t connects; /* by each client, unless all to all */
	bool one_at_a_time;
	uint32_t hold;          /* host 0 decides nothing until it has this many requests */
	uint32_t backlog;       /* 0 for the default */
	uint32_t loss;          /* per cent */
	uint32_t datagram_cost; /* to send or receive one */
	uint32_t qp_cost;       /* to make and connect one */
	uint32_t accept_spread; /* an accept takes up to this much longer */
	uint32_t idle;          /* seconds to run on for, from 10 s after the last connect */
	uint32_t old;           /* per cent of the hosts, which take no turn at a full backlog */
	bool busy;              /* data flows on every connection */
	uint32_t hiccup;        /* one step in 200 stalls its thread for up to this long */
};

struct cluster_result {
	uint64_t wanted;
	uint64_t connected;  /* at both ends */
	uint64_t datagrams;  /* other than pings and their answers */
	uint64_t pings;      /* PINGs and PONGs, until the last connect */
	uint64_t idle_pings; /* and in the idle time */
	uint64_t idle_probes;
	uint64_t lost; /* connections that ended */
	uint64_t resends;
	uint64_t overruns; /* datagrams that found no receive */
	uint64_t time;
	uint64_t p99; /* from a connect to the later of its two events */
};

struct cluster_result cluster_run(const struct cluster_plan *plan);

#endif
