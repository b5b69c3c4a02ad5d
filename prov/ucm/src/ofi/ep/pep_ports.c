/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/pep_ports.h"

#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/info/attr.h"
#include "util/log.h"
#include "verbs/port_cache.h"

/* The answer for one IP address of another port than the first. */
struct ucm_pep_route {
	uint8_t ip[16];
	struct ucm_addr answer;
	const struct ucm_pep_port *port;
};

/*
 * libfabric fills these in only for the results of fi_getinfo(). @origin has the name under which
 * the program found the provider, which may be "verbs".
 */
static int template_sign(struct fi_info *info, const struct fi_fabric_attr *origin,
                         uint32_t version)
{
	const bool named = origin->prov_name && origin->prov_version;

	free(info->fabric_attr->prov_name);
	info->fabric_attr->prov_name = strdup(named ? origin->prov_name : "ucm");
	info->fabric_attr->prov_version =
	        named ? origin->prov_version : FI_VERSION(UCM_VERSION_MAJOR, UCM_VERSION_MINOR);
	info->fabric_attr->api_version = version;
	return info->fabric_attr->prov_name ? 0 : -FI_ENOMEM;
}

/* A request of the listener's own type gets its attributes; one of the other gets the defaults. */
static int template_create(struct ucm_pep_port *port, const struct fi_info *given,
                           enum fi_ep_type type)
{
	struct fi_info **info = &port->infos[type];
	const uint32_t version = port->ports->fabric->fid.api_version;
	const struct ucm_pep_port *first = &port->ports->first;
	const struct fi_info *origin = port == first ? given : first->infos[FI_EP_MSG];

	if (given->ep_attr->type == type) {
		*info = fi_dupinfo(given);
	} else {
		struct ucm_port described;

		ucm_dev_snapshot(ucm_agent_dev(port->agent), &described);
		(void)ucm_attr_create(&described, type, version, NULL, info);
	}
	return *info ? template_sign(*info, origin->fabric_attr, version) : -FI_ENOMEM;
}

static int port_open(struct ucm_pep_port *port, const struct fi_info *info)
{
	int err = ucm_fabric_agent(port->ports->fabric, info, &port->agent);

	if (!err && (!info->ep_attr || !info->fabric_attr))
		err = ucm_fail(-FI_EINVAL, "the fi_info lacks attributes");
	if (!err)
		err = template_create(port, info, FI_EP_MSG);
	return err ? err : template_create(port, info, FI_EP_DGRAM);
}

static void port_free(struct ucm_pep_port *port)
{
	fi_freeinfo(port->infos[FI_EP_MSG]);
	fi_freeinfo(port->infos[FI_EP_DGRAM]);
}

/*
 * A program that opens domains before its first request accepts on those, and could not take a
 * request on another port. Clients of such a port are sent to the first.
 */
static void question_heard(struct ucm_service_hook *hook, const uint8_t ip[16],
                           struct ucm_addr *answer)
{
	struct ucm_pep_ports *ports =
	        ucm_container_of(hook, struct ucm_pep_ports, first.listener.hook);
	const size_t count = ports->route_count;

	for (size_t i = 0; count && !ports->requested && i < ports->other_count; i++)
		ports->others[i].offered = ucm_fabric_may_use(
		        ports->fabric, ucm_agent_dev(ports->others[i].agent)->port.name);
	for (size_t i = 0; i < count; i++) {
		const struct ucm_pep_route *route = &ports->routes[i];

		if (route->port->offered && !memcmp(route->ip, ip, sizeof(route->ip))) {
			*answer = route->answer;
			return;
		}
	}
}

int ucm_pep_ports_open(struct ucm_pep_ports *ports, struct ucm_fabric *fabric,
                       const struct fi_info *info)
{
	int err;

	ports->fabric = fabric;
	ports->first.ports = ports;
	err = port_open(&ports->first, info);
	if (err)
		return err;
	if (ucm_info_is_for_every_port(info))
		ports->first.listener.hook.asked = question_heard;
	return ucm_name_from_info(ports->first.agent, info, &ports->first.name);
}

/* Opens @port with the attributes of the first, if its adapter has them. */
static int other_open(struct ucm_pep_port *port, const struct ucm_port *described)
{
	struct fi_info *hints = fi_dupinfo(port->ports->first.infos[FI_EP_MSG]), *info;
	int err;

	if (!hints)
		return -FI_ENOMEM;
	free(hints->fabric_attr->name);
	hints->fabric_attr->name = NULL;
	err = ucm_attr_create(described, FI_EP_MSG, port->ports->fabric->fid.api_version, hints,
	                      &info);
	fi_freeinfo(hints);
	if (err)
		return err;
	err = port_open(port, info);
	fi_freeinfo(info);
	return err;
}

static int other_bind(struct ucm_pep_port *port, const struct ucm_cm_binding *binding)
{
	const struct ucm_name *first = &port->ports->first.name;
	struct ucm_name *name = &port->name;
	int err;

	*name = *first;
	err = ucm_agent_plain_name(port->agent, ucm_gid_is_ipv4(first->shown.gid), &name->shown);
	if (err)
		return err;
	ucm_agent_name(port->agent, name->shown.gid, &name->native);
	/* Listeners that share the UDP port must share a number on every port. */
	name->native.port = first->native.port;
	err = ucm_listener_bind(port->agent, &port->listener, binding, &name->native, NULL);
	if (err != -FI_EADDRINUSE || binding->prefix_len || binding->remote_lid ||
	    !ucm_gid_is_zero(binding->remote_gid))
		return err;
	name->native.port = 0;
	return ucm_listener_bind(port->agent, &port->listener, binding, &name->native, NULL);
}

static bool port_has_ip(const struct ucm_port *described, const struct ucm_host_ips *host)
{
	for (size_t i = 0; i < host->count; i++) {
		if (!ucm_gid_is_link_local(host->ips[i].ip) &&
		    ucm_port_owns_ip(&described->state, &host->ips[i]))
			return true;
	}
	return false;
}

/* Returns the new count. An address that two ports have stays with the earlier one. */
static size_t routes_add(const struct ucm_pep_port *port, const struct ucm_port *described,
                         struct ucm_host_ips *host, size_t count)
{
	for (size_t i = 0; i < host->count; i++) {
		struct ucm_host_ip *ip = &host->ips[i];
		struct ucm_pep_route *route = &port->ports->routes[count];

		if (!ucm_port_owns_ip(&described->state, ip))
			continue;
		if (port != &port->ports->first) {
			*route = (struct ucm_pep_route){ .port = port };
			memcpy(route->ip, ip->ip, sizeof(route->ip));
			ucm_agent_name(port->agent, ip->gid, &route->answer);
			route->answer.port = port->name.native.port;
			count++;
		}
		memset(ip->gid, 0, sizeof(ip->gid));
	}
	return count;
}

static void others_add(struct ucm_pep_ports *ports, const struct ucm_cm_binding *binding,
                       const struct ucm_port *usable, size_t usable_count,
                       struct ucm_host_ips *host)
{
	struct ucm_port first;
	size_t routes = 0;

	ucm_dev_snapshot(ucm_agent_dev(ports->first.agent), &first);
	routes_add(&ports->first, &first, host, 0);
	for (size_t i = 0; i < usable_count; i++) {
		struct ucm_pep_port *port = &ports->others[ports->other_count];
		int err;

		/* No client can be sent to a port that has no address of its own. */
		if (!port_has_ip(&usable[i], host) ||
		    !ucm_fabric_may_use(ports->fabric, usable[i].name))
			continue;
		*port = (struct ucm_pep_port){ .ports = ports,
			                       .listener.request = ports->first.listener.request,
			                       .offered = true };
		err = other_open(port, &usable[i]);
		if (!err)
			err = other_bind(port, binding);
		if (err) {
			ucm_warn("the wildcard listener leaves %s out: %s", usable[i].name,
			         fi_strerror(-err));
			port_free(port);
			continue;
		}
		ports->other_count++;
		routes = routes_add(port, &usable[i], host, routes);
	}
	ports->route_count = routes;
}

int ucm_pep_ports_spread(struct ucm_pep_ports *ports, const struct ucm_cm_binding *binding)
{
	struct ucm_host_ips host;
	struct ucm_port *usable;
	size_t count;
	int err;

	if (!ports->first.listener.hook.asked || !ports->first.name.wildcard)
		return 0;
	err = ucm_host_list(&host);
	if (err)
		return err;
	err = ucm_port_cache_get(false, &usable, &count);
	if (err)
		goto free_host;
	ports->others = calloc(count, sizeof(*ports->others));
	ports->routes = calloc(host.count + 1, sizeof(*ports->routes));
	if (ports->others && ports->routes) {
		others_add(ports, binding, usable, count, &host);
	} else {
		free(ports->others);
		free(ports->routes);
		ports->others = NULL;
		ports->routes = NULL;
		err = -FI_ENOMEM;
	}
	free(usable);
free_host:
	free(host.ips);
	return err;
}

void ucm_pep_ports_start(struct ucm_pep_ports *ports, uint32_t backlog)
{
	for (size_t i = 0; i < ports->other_count; i++)
		ucm_listener_start(ports->others[i].agent, &ports->others[i].listener, backlog);
	ucm_listener_start(ports->first.agent, &ports->first.listener, backlog);
}

void ucm_pep_ports_unbind(struct ucm_pep_ports *ports)
{
	ucm_listener_unbind(ports->first.agent, &ports->first.listener);
	for (size_t i = 0; i < ports->other_count; i++)
		ucm_listener_unbind(ports->others[i].agent, &ports->others[i].listener);
}

void ucm_pep_ports_free(struct ucm_pep_ports *ports)
{
	port_free(&ports->first);
	for (size_t i = 0; i < ports->other_count; i++)
		port_free(&ports->others[i]);
	free(ports->others);
	free(ports->routes);
}
