/* SPDX-License-Identifier: BSD-2-Clause */
/* What the host's network configuration says about a port, beyond what verbs reports. */
#ifndef UCM_VERBS_NETDEV_H
#define UCM_VERBS_NETDEV_H

#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdbool.h>

/* The interface of a RoCE GID. */
struct ucm_netdev {
	char name[IF_NAMESIZE]; /* empty if this network namespace has none with that index */
	enum ibv_mtu mtu;       /* the largest whose packets fit it */
};

void ucm_netdev_query(unsigned int ifindex, struct ucm_netdev *netdev);

/* Whether FI_UCM_DEVICE names an IPoIB interface of port @number with @gid; sets its P_Key. */
bool ucm_netdev_ipoib_is_chosen(const uint8_t gid[16], uint8_t number, uint16_t *pkey);

/* Reads the traffic class that the administrator gave rdma_cm. False if configfs lacks it. */
bool ucm_netdev_default_tos(const char *device, uint8_t number, uint8_t *tos);

#endif
