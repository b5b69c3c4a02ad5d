/* SPDX-License-Identifier: BSD-2-Clause */
/* What an endpoint is called, and names as libfabric passes them. */
#ifndef UCM_OFI_CORE_NAME_H
#define UCM_OFI_CORE_NAME_H

#include <rdma/fabric.h>
#include <string.h>

#include "agent/agent.h"
#include "util/host.h"
#include "verbs/dev.h"

/* A datagram endpoint is found by its QP number; its port only has to be other than 0. */
#define UCM_DGRAM_PORT 1

struct ucm_name {
	struct ucm_addr native;
	struct ucm_addr shown; /* what fi_getname() gives: a plain name, or the same as native */
	bool short_form;       /* plain IPv4 names are sockaddr_in */
	bool wildcard;         /* shown stands for every address of the host */
};

static inline bool ucm_name_is_plain(const struct ucm_name *name)
{
	return !ucm_addr_is_native(&name->shown);
}

/* What tells one remote QP from another. It has no padding, so it can be hashed. */
struct ucm_qp_key {
	uint8_t gid[16];
	uint32_t qpn;
	uint32_t lid;
};

/* An InfiniBand packet need not show a GID, and a RoCE port has no LID, so only one is kept. */
static inline struct ucm_qp_key ucm_qp_key_of(const struct ucm_dev *dev, const uint8_t gid[16],
                                              uint16_t lid, uint32_t qpn)
{
	struct ucm_qp_key key = { .qpn = qpn };

	if (dev->lid_routed)
		key.lid = lid;
	else
		memcpy(key.gid, gid, sizeof(key.gid));
	return key;
}

/* The unbound name that @info asks for on the port of @agent. */
int ucm_name_from_info(struct ucm_agent *agent, const struct fi_info *info, struct ucm_name *name);
/* The same for the address of fi_setname(). */
int ucm_name_from_sockaddr(struct ucm_agent *agent, const void *addr, size_t len,
                           struct ucm_name *name);
void ucm_name_set_port(struct ucm_name *name, uint16_t port);
/* The plain address to bind for @name. */
struct ucm_addr ucm_name_socket(const struct ucm_name *name);

/* An IP address by which the host of a port can be known: the port's own if it has one. */
int ucm_port_plain_name(const struct ucm_port_state *state, bool ipv4, struct ucm_addr *plain);
int ucm_agent_plain_name(struct ucm_agent *agent, bool ipv4, struct ucm_addr *plain);
/* Whether @ip is the port's: one of its GIDs, or on an IPoIB interface in its partition. */
bool ucm_port_owns_ip(const struct ucm_port_state *state, const struct ucm_host_ip *ip);

/*
 * An fi_info always names a domain, so its wildcard src_addr is marked where the program has not
 * chosen that domain. A listener opened from it then serves every port.
 */
void ucm_info_mark_every_port(struct fi_info *info);
bool ucm_info_is_for_every_port(const struct fi_info *info);

/* Reads a peer's name, whose family tells its length. It must lead somewhere. */
int ucm_peer_decode(const void *addr, struct ucm_addr *peer);
/* Answers fi_getname() and its kin: truncates, sets *@len, and may return -FI_ETOOSMALL. */
int ucm_addr_copy_out(const struct ucm_addr *addr, bool short_form, void *buf, size_t *len);
/* Replaces an address of an fi_info. */
int ucm_addr_store(const struct ucm_addr *addr, bool short_form, void **buf, size_t *len);

/* Whether @addr, which need not be aligned, is a sockaddr_in. */
bool ucm_sockaddr_is_short(const void *addr);

#endif
