/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/name.h"

#include <stdlib.h>
#include <string.h>

#include "util/host.h"
#include "util/log.h"
#include "util/macros.h"

void ucm_port_plain_name(const struct ucm_port_state *state, bool ipv4, struct ucm_addr *plain)
{
	for (size_t i = 0; i < state->gid_count && !ucm_port_routes_by_lid(state); i++) {
		const uint8_t *gid = state->gids[i].raw;

		if (ucm_gid_is_ipv4(gid) == ipv4 && !ucm_gid_is_link_local(gid)) {
			memcpy(plain->gid, gid, sizeof(plain->gid));
			return;
		}
	}
	ucm_host_address(ipv4, plain);
}

/* Peers need an address that they can use, and rxm one that is not zero. */
static void wildcard_fill(struct ucm_dev *dev, struct ucm_name *name)
{
	struct ucm_port port;

	ucm_dev_snapshot(dev, &port);
	name->wildcard = true;
	ucm_port_plain_name(&port.state, ucm_gid_is_ipv4(name->shown.gid), &name->shown);
}

bool ucm_sockaddr_is_short(const void *addr)
{
	sa_family_t family;

	memcpy(&family, addr, sizeof(family));
	return family == AF_INET;
}

int ucm_name_from_sockaddr(struct ucm_agent *agent, const void *addr, size_t len,
                           struct ucm_name *name)
{
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_name made = { 0 };

	if (!addr || ucm_addr_decode(addr, len, &made.shown))
		return ucm_fail(-FI_EINVAL, "the local address is not an IPv4 or IPv6 sockaddr");
	made.short_form = ucm_sockaddr_is_short(addr);
	if (ucm_addr_is_any(&made.shown))
		wildcard_fill(ucm_agent_dev(agent), &made);
	ucm_agent_name(agent, made.shown.gid, &made.native);
	made.native.port = made.shown.port;

	if (!ucm_name_is_plain(&made)) {
		if (!ucm_gid_is_zero(made.shown.gid) &&
		    memcmp(made.shown.gid, made.native.gid, sizeof(made.native.gid)) != 0)
			return ucm_fail(-FI_EADDRNOTAVAIL, "%s is not a name of %s",
			                ucm_addr_format(&made.shown, text),
			                ucm_agent_dev(agent)->port.name);
		made.shown = made.native;
	}
	*name = made;
	return 0;
}

int ucm_name_from_info(struct ucm_agent *agent, const struct fi_info *info, struct ucm_name *name)
{
	const struct sockaddr_in any = { .sin_family = AF_INET };

	if (info->src_addr)
		return ucm_name_from_sockaddr(agent, info->src_addr, info->src_addrlen, name);
	if (info->addr_format == FI_SOCKADDR_IN)
		return ucm_name_from_sockaddr(agent, &any, sizeof(any), name);
	*name = (struct ucm_name){ 0 };
	ucm_agent_name(agent, NULL, &name->native);
	name->shown = name->native;
	return 0;
}

void ucm_name_set_port(struct ucm_name *name, uint16_t port)
{
	name->native.port = port;
	name->shown.port = port;
}

struct ucm_addr ucm_name_socket(const struct ucm_name *name)
{
	const struct ucm_addr any = { .port = name->shown.port };

	return name->wildcard ? any : name->shown;
}

int ucm_peer_decode(const void *addr, struct ucm_addr *peer)
{
	char text[UCM_ADDR_TEXT_MAX];

	if (!addr || ucm_addr_decode(addr, SIZE_MAX, peer))
		return ucm_fail(-FI_EINVAL, "the peer's address is not an IPv4 or IPv6 sockaddr");
	if (!peer->port || (ucm_addr_is_native(peer) ? !peer->qpn : ucm_addr_is_any(peer)))
		return ucm_fail(-FI_EINVAL, "%s names no endpoint: it lacks a port, QP or host",
		                ucm_addr_format(peer, text));
	return 0;
}

int ucm_addr_copy_out(const struct ucm_addr *addr, bool short_form, void *buf, size_t *len)
{
	union ucm_sockaddr name;
	const size_t size = ucm_addr_encode(addr, short_form, &name);
	size_t room;

	if (!len)
		return ucm_fail(-FI_EINVAL, "no place for the address's length");
	room = buf ? *len : 0;
	if (room)
		memcpy(buf, &name, MIN(room, size));
	*len = size;
	return room < size ? -FI_ETOOSMALL : 0;
}

int ucm_addr_store(const struct ucm_addr *addr, bool short_form, void **buf, size_t *len)
{
	union ucm_sockaddr *name = calloc(1, sizeof(*name));

	if (!name)
		return -FI_ENOMEM;
	free(*buf);
	*buf = name;
	*len = ucm_addr_encode(addr, short_form, name);
	return 0;
}
