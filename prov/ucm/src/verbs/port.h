/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the adapters' ports, and chooses the GIDs and P_Key of each. */
#ifndef UCM_VERBS_PORT_H
#define UCM_VERBS_PORT_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "util/addr.h"
#include "verbs/driver.h"
#include "verbs/trial.h"

#define UCM_PORT_GIDS_MAX 64
#define UCM_PORT_NAME_MAX (IBV_SYSFS_NAME_MAX + 4)
#define UCM_IOV_MAX 4
#define UCM_LID_MULTICAST 0xc000

struct ucm_gid {
	uint8_t raw[16];
	uint8_t index;
	uint8_t type; /* enum ibv_gid_type */
	uint8_t mtu;  /* enum ibv_mtu: the port's, or less if the GID's interface needs that */
};

enum ucm_tclass_source {
	UCM_TCLASS_DEFAULT,  /* 0. On RoCE, rdma_cm may have another that cannot be read. */
	UCM_TCLASS_SETTING,  /* FI_UCM_TCLASS */
	UCM_TCLASS_CONFIGFS, /* default_roce_tos of rdma_cm */
};

/* What can change while a port is open. */
struct ucm_port_state {
	struct ibv_port_attr attr; /* with FI_UCM_MTU and FI_UCM_GRH applied */
	bool excluded;             /* by FI_UCM_DEVICE, which is then the problem */
	uint8_t tclass;
	enum ucm_tclass_source tclass_source;
	uint16_t pkey; /* with UCM_PKEY_MEMBER set, as in names */
	uint16_t pkey_index;
	size_t gid_count;
	struct ucm_gid gids[UCM_PORT_GIDS_MAX]; /* best first */
	char problem[128];                      /* why the port cannot be used; empty if it can */
};

struct ucm_port {
	char name[UCM_PORT_NAME_MAX]; /* of its domain: DEVICE for port 1, else DEVICE:PORT */
	char device[IBV_SYSFS_NAME_MAX];
	uint8_t number;
	uint32_t max_inline;
	struct ibv_device_attr attr;
	const struct ucm_driver *driver;
	struct ucm_port_state state;
};

/*
 * Lists every port, usable or not, for the caller to free(): by name, but with those that are
 * only link-local last. Returns 0 or a negative errno.
 */
int ucm_port_scan(struct ucm_port **ports, size_t *count);

/* Reads the state of an open port. Returns 0 or a negative errno; see also state->problem. */
int ucm_port_query(struct ibv_context *context, uint8_t number, struct ucm_port_state *state);

static inline bool ucm_port_routes_by_lid(const struct ucm_port_state *state)
{
	return state->attr.link_layer != IBV_LINK_LAYER_ETHERNET;
}

/* Whether a RoCE port has GIDs, but none that crosses a router: nobody has configured it. */
bool ucm_port_is_link_local(const struct ucm_port_state *state);

static inline uint32_t ucm_mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* The port's best entry for @raw, of @type unless that is negative; or NULL. */
const struct ucm_gid *ucm_port_find_gid(const struct ucm_port_state *state, const uint8_t raw[16],
                                        int type);

/*
 * The GID from which @remote can be reached: @wanted if it will do and is not NULL, or else the
 * one that shares most of its prefix. NULL if the port has none of that IP version.
 */
const struct ucm_gid *ucm_port_source_gid(const struct ucm_port_state *state,
                                          const uint8_t remote[16], const uint8_t *wanted);

/* How many leading bits two GIDs share. */
unsigned int ucm_gid_affinity(const uint8_t a[16], const uint8_t b[16]);

/* The native name of the port, unbound: with @gid if the port has that, or else its best. */
void ucm_port_name(const struct ucm_port_state *state, const uint8_t *gid, struct ucm_addr *name);

/* The kind of a GID, such as "RoCE v2, IPv4", which is what ranks it. */
const char *ucm_gid_kind(const struct ucm_gid *gid);

#endif
