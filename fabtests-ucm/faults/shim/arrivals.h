/* SPDX-License-Identifier: BSD-2-Clause */
/* A layer for other layers: it lets them rewrite how a datagram seems to have arrived. */
#ifndef SHIM_ARRIVALS_H
#define SHIM_ARRIVALS_H

#include <netinet/ip.h>

#include "layer.h"

/* @grh is the 40 bytes that precede the datagram; @ip is a copy of its IPv4 header. */
typedef void shim_arrival_fn(struct ibv_wc *wc, struct ibv_grh *grh, const struct iphdr *ip);

/* One user per process. Only datagrams that came over IPv4 are passed on. */
void shim_arrivals_install(shim_arrival_fn *rewrite);

#endif
