/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/port.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "util/errors.h"
#include "util/host.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/settings.h"
#include "verbs/netdev.h"

#define PKEY_BASE 0x7fffU

#define state_problem(state, ...) \
	((void)snprintf((state)->problem, sizeof((state)->problem), __VA_ARGS__))

enum pkey_merit {
	PKEY_USELESS,
	PKEY_LIMITED,
	PKEY_FULL,
	PKEY_BEST,
};

enum scope {
	SCOPE_IPV4,
	SCOPE_IPV6,
	SCOPE_LINK,
	SCOPE_ANY,
};

/* In order of preference. RoCE v2 crosses routers, and more hosts have IPv4 than IPv6. */
static const struct {
	enum ibv_gid_type type;
	enum scope scope;
	const char *text;
} gid_kinds[] = {
	{ IBV_GID_TYPE_IB, SCOPE_ANY, "InfiniBand" },
	{ IBV_GID_TYPE_ROCE_V2, SCOPE_IPV4, "RoCE v2, IPv4" },
	{ IBV_GID_TYPE_ROCE_V2, SCOPE_IPV6, "RoCE v2, IPv6" },
	{ IBV_GID_TYPE_ROCE_V1, SCOPE_IPV4, "RoCE v1, IPv4" },
	{ IBV_GID_TYPE_ROCE_V1, SCOPE_IPV6, "RoCE v1, IPv6" },
	{ IBV_GID_TYPE_ROCE_V2, SCOPE_LINK, "RoCE v2, link-local" },
	{ IBV_GID_TYPE_ROCE_V1, SCOPE_LINK, "RoCE v1, link-local" },
};

static enum scope gid_scope(const uint8_t raw[16])
{
	if (ucm_gid_is_ipv4(raw))
		return SCOPE_IPV4;
	return ucm_gid_is_link_local(raw) ? SCOPE_LINK : SCOPE_IPV6;
}

/* The row of gid_kinds, or the number of rows for a type that is not known. */
static size_t gid_rank(uint32_t type, const uint8_t raw[16])
{
	size_t rank = 0;

	while (rank < ARRAY_SIZE(gid_kinds) &&
	       (gid_kinds[rank].type != type ||
	        (gid_kinds[rank].scope != SCOPE_ANY && gid_kinds[rank].scope != gid_scope(raw))))
		rank++;
	return rank;
}

const char *ucm_gid_kind(const struct ucm_gid *gid)
{
	const size_t rank = gid_rank(gid->type, gid->raw);

	return rank < ARRAY_SIZE(gid_kinds) ? gid_kinds[rank].text : "unknown";
}

/* Unless FI_UCM_DEVICE admits the @whole port, it gets the GIDs of the interfaces named there. */
static void gids_choose(const struct ibv_gid_entry *table, size_t count, uint8_t number, bool whole,
                        struct ucm_port_state *state)
{
	const uint64_t only = ucm_settings()->gid_index;
	struct ucm_netdev netdev = { .mtu = IBV_MTU_4096 };
	unsigned int ifindex = 0;

	for (size_t rank = 0; rank < ARRAY_SIZE(gid_kinds); rank++) {
		for (size_t i = 0; i < count && state->gid_count < UCM_PORT_GIDS_MAX; i++) {
			const struct ibv_gid_entry *entry = &table[i];
			struct ucm_gid *gid = &state->gids[state->gid_count];

			/* An address handle has eight bits for the index. */
			if (entry->port_num != number || entry->gid_index > UINT8_MAX ||
			    gid_rank(entry->gid_type, entry->gid.raw) != rank)
				continue;
			if (entry->ndev_ifindex != ifindex) {
				ifindex = entry->ndev_ifindex;
				ucm_netdev_query(ifindex, &netdev);
			}
			if (!whole && entry->gid_type != IBV_GID_TYPE_IB) {
				if (!netdev.name[0] ||
				    !ucm_settings_allow_port(netdev.name, number))
					continue;
				state->excluded = false;
			}
			if (only != UCM_UNSET && entry->gid_index != only)
				continue;
			gid->mtu = (uint8_t)MIN(netdev.mtu, state->attr.active_mtu);
			memcpy(gid->raw, entry->gid.raw, sizeof(gid->raw));
			gid->index = (uint8_t)entry->gid_index;
			gid->type = (uint8_t)entry->gid_type;
			state->gid_count++;
		}
	}
	if (!state->gid_count && only != UCM_UNSET)
		state_problem(state, "FI_UCM_GID_INDEX=%u names no GID of the port",
		              (unsigned int)only);
	else if (!state->gid_count)
		state_problem(state, "the port has no GID; give its network interface an address");
}

static int gids_query(struct ibv_context *context, uint8_t number, struct ucm_port_state *state)
{
	/* The table is of all ports, and the call fails unless all of it fits. */
	for (size_t room = 128; room <= 65536; room *= 8) {
		struct ibv_gid_entry *table = calloc(room, sizeof(*table));
		ssize_t count;

		if (!table)
			return -ENOMEM;
		count = ibv_query_gid_table(context, table, room, 0);
		if (count >= 0)
			gids_choose(table, (size_t)count, number, !state->excluded, state);
		free(table);
		if (count != -EINVAL)
			return count < 0 ? ucm_verbs_error("ibv_query_gid_table", (int)count) : 0;
	}
	return ucm_verbs_error("ibv_query_gid_table", EINVAL);
}

/*
 * A RoCE port also lists the addresses of other network namespaces. Among the GIDs of the best
 * kind, this puts first one that this namespace has.
 */
static int gids_prefer_own(struct ucm_port_state *state)
{
	struct ucm_gid *gids = state->gids;
	struct ucm_host_ips host;
	size_t best = 0, own = 0;
	int err;

	while (best < state->gid_count &&
	       gid_rank(gids[best].type, gids[best].raw) == gid_rank(gids->type, gids->raw))
		best++;
	if (best < 2 || ucm_port_routes_by_lid(state))
		return 0;
	err = ucm_host_list(&host);
	if (err)
		return err;
	while (own < best && !ucm_host_find(&host, gids[own].raw))
		own++;
	free(host.ips);
	if (own < best) {
		const struct ucm_gid first = gids[own];

		memmove(gids + 1, gids, own * sizeof(*gids));
		gids[0] = first;
	}
	return 0;
}

/*
 * Two limited members of a partition cannot talk to each other.
 * Index 0 is the partition that the subnet manager means the port to use; IPoIB takes it too.
 */
static enum pkey_merit pkey_merit(uint16_t pkey, uint16_t index, uint64_t wanted)
{
	if (!(pkey & PKEY_BASE) || (wanted != UCM_UNSET && ((pkey ^ wanted) & PKEY_BASE)))
		return PKEY_USELESS;
	if (!(pkey & UCM_PKEY_MEMBER))
		return PKEY_LIMITED;
	return !index || pkey == UCM_PKEY_DEFAULT || wanted != UCM_UNSET ? PKEY_BEST : PKEY_FULL;
}

static int pkey_query(struct ibv_context *context, uint8_t number, uint64_t wanted,
                      struct ucm_port_state *state)
{
	enum pkey_merit best = PKEY_USELESS;

	for (uint16_t i = 0; i < state->attr.pkey_tbl_len && best != PKEY_BEST; i++) {
		enum pkey_merit merit;
		__be16 pkey;

		if (ibv_query_pkey(context, number, i, &pkey))
			return ucm_verbs_error("ibv_query_pkey", errno);
		merit = pkey_merit(be16toh(pkey), i, wanted);
		if (merit > best) {
			best = merit;
			state->pkey = be16toh(pkey);
			state->pkey_index = i;
		}
	}
	state->pkey |= UCM_PKEY_MEMBER;
	if (best || state->problem[0])
		return 0;
	if (ucm_settings()->pkey != UCM_UNSET)
		state_problem(state, "FI_UCM_PKEY=%#x is not in the port's table",
		              (unsigned int)wanted);
	else if (wanted != UCM_UNSET)
		state_problem(state, "the port is not in partition %#x, which its interface uses",
		              (unsigned int)wanted);
	else
		state_problem(state, "the port is in no partition");
	return 0;
}

static void port_exclude(struct ucm_port_state *state)
{
	state->excluded = true;
	state_problem(state, "FI_UCM_DEVICE=%.64s leaves it out", ucm_settings()->device);
}

static void settings_apply(const char *device, uint8_t number, struct ucm_port_state *state)
{
	const struct ucm_settings *settings = ucm_settings();

	while (ucm_mtu_bytes(state->attr.active_mtu) > settings->mtu)
		state->attr.active_mtu--;
	if (settings->grh)
		state->attr.flags |= IBV_QPF_GRH_REQUIRED;
	if (settings->tclass != UCM_UNSET) {
		state->tclass = (uint8_t)settings->tclass;
		state->tclass_source = UCM_TCLASS_SETTING;
	} else if (!ucm_port_routes_by_lid(state) &&
	           ucm_netdev_default_tos(device, number, &state->tclass)) {
		state->tclass_source = UCM_TCLASS_CONFIGFS;
	}
}

static void conn_check(struct ucm_port_state *state)
{
	const struct ibv_port_attr *attr = &state->attr;

	if (attr->state == IBV_PORT_DOWN)
		state_problem(state, "the port is down");
	else if (attr->state != IBV_PORT_ACTIVE)
		state_problem(state, "the port is not active; is a subnet manager running?");
	else if (ucm_port_routes_by_lid(state) && (!attr->lid || attr->lid >= UCM_LID_MULTICAST))
		state_problem(state, "the port has no unicast LID of 16 bits");
}

int ucm_port_query(struct ibv_context *context, uint8_t number, struct ucm_port_state *state)
{
	const char *device = ibv_get_device_name(context->device);
	uint64_t pkey = ucm_settings()->pkey;
	uint16_t ipoib_pkey;
	int err;

	memset(state, 0, sizeof(*state));
	state->excluded = !ucm_settings_allow_port(device, number);
	err = ibv_query_port(context, number, &state->attr);
	if (err)
		return ucm_verbs_error("ibv_query_port", err);
	settings_apply(device, number, state);
	err = gids_query(context, number, state);
	if (!err)
		err = gids_prefer_own(state);
	if (err)
		return err;
	if (state->excluded && state->gid_count &&
	    ucm_netdev_ipoib_is_chosen(state->gids[0].raw, number, &ipoib_pkey)) {
		state->excluded = false;
		pkey = pkey == UCM_UNSET ? ipoib_pkey : pkey;
	}
	/* Even for an excluded port: an open one may have lost its interface only for now. */
	err = pkey_query(context, number, pkey, state);
	conn_check(state);
	if (state->excluded)
		port_exclude(state);
	return err;
}

bool ucm_port_is_link_local(const struct ucm_port_state *state)
{
	for (size_t i = 0; i < state->gid_count; i++) {
		const uint8_t *raw = state->gids[i].raw;

		if (ucm_gid_is_ipv4(raw) ? raw[12] != 169 || raw[13] != 254
		                         : !ucm_gid_is_link_local(raw))
			return false;
	}
	return state->gid_count && !ucm_port_routes_by_lid(state);
}

/* Finds whether the adapter can do what the provider needs. Its ports share one @trial. */
static void adapter_check(struct ibv_context *context, struct ucm_trial *trial,
                          struct ucm_port *port)
{
	const struct ucm_driver *driver = port->driver;
	const char *unlocked = driver->single_threaded ? getenv(driver->single_threaded) : NULL;

	if (driver->unusable) {
		state_problem(&port->state, "%s", driver->unusable);
	} else if (unlocked && !strcmp(unlocked, "1")) {
		state_problem(&port->state,
		              "%s=1 turns off the driver's locks, and the provider has threads; "
		              "unset it",
		              driver->single_threaded);
	} else {
		if (!trial->done)
			*trial = ucm_trial_run(context, !driver->has_ud);
		port->max_inline = trial->max_inline;
		if (trial->err)
			state_problem(&port->state, "the adapter cannot be used: making %s: %s",
			              trial->failed, strerror(-trial->err));
	}
}

/* Completes a port that has its device's fields. @err is what went wrong with the device. */
static void port_describe(const struct ibv_device *device, struct ibv_context *context, int err,
                          struct ucm_trial *trial, struct ucm_port *port)
{
	const bool has_ud = device->transport_type == IBV_TRANSPORT_IB;

	if (port->number == 1)
		(void)snprintf(port->name, sizeof(port->name), "%s", port->device);
	else
		(void)snprintf(port->name, sizeof(port->name), "%s:%u", port->device, port->number);
	port->driver = ucm_driver_find(&port->attr);

	port->state.excluded = !ucm_settings_allow_port(port->device, port->number);
	if (context && !err && has_ud)
		err = ucm_port_query(context, port->number, &port->state);
	if (port->state.excluded)
		port_exclude(&port->state);
	else if (!has_ud)
		state_problem(&port->state,
		              "it is neither InfiniBand nor RoCE, so lacks either UD or RC QPs");
	else if (err)
		state_problem(&port->state, "the adapter cannot be used: %s", strerror(-err));
	else if (context && !port->state.problem[0])
		adapter_check(context, trial, port);
}

static int device_scan(struct ibv_device *device, struct ucm_port **ports, size_t *count)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_device_attr attr = { 0 };
	struct ucm_trial trial = { 0 };
	struct ucm_port *grown;
	size_t added;
	int err = context ? ibv_query_device(context, &attr) : errno;

	if (err || !context)
		err = ucm_verbs_error(context ? "ibv_query_device" : "ibv_open_device", err);
	added = err ? 1 : MAX(attr.phys_port_cnt, 1);
	grown = reallocarray(*ports, *count + added, sizeof(*grown));
	if (grown)
		*ports = grown;
	for (size_t i = 0; grown && i < added; i++) {
		struct ucm_port *port = &grown[(*count)++];

		*port = (struct ucm_port){ .number = (uint8_t)(i + 1), .attr = attr };
		(void)snprintf(port->device, sizeof(port->device), "%s",
		               ibv_get_device_name(device));
		port_describe(device, context, err, &trial, port);
	}
	if (context)
		ibv_close_device(context);
	return grown ? 0 : -ENOMEM;
}

static int port_compare(const void *a, const void *b)
{
	const struct ucm_port *first = a, *second = b;
	const int order =
	        ucm_port_is_link_local(&first->state) - ucm_port_is_link_local(&second->state);

	return order ? order : strverscmp(first->name, second->name);
}

int ucm_port_scan(struct ucm_port **ports, size_t *count)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ucm_port *found = NULL;
	size_t total = 0;
	int err = 0;

	/* ENOSYS means that the kernel has no RDMA support, which counts as having no adapter. */
	if (!devices && errno != ENOSYS)
		return ucm_verbs_error("ibv_get_device_list", errno);
	ucm_assert_may_block();
	for (size_t i = 0; devices && devices[i] && !err; i++)
		err = device_scan(devices[i], &found, &total);
	if (devices)
		ibv_free_device_list(devices);
	if (err) {
		free(found);
		return err;
	}
	/* Sorted, so that all processes of a job have the same first port. */
	if (total)
		qsort(found, total, sizeof(*found), port_compare);
	*ports = found;
	*count = total;
	return 0;
}

const struct ucm_gid *ucm_port_find_gid(const struct ucm_port_state *state, const uint8_t raw[16],
                                        int type)
{
	for (size_t i = 0; i < state->gid_count; i++) {
		const struct ucm_gid *gid = &state->gids[i];

		if (!memcmp(gid->raw, raw, sizeof(gid->raw)) && (type < 0 || gid->type == type))
			return gid;
	}
	return NULL;
}

unsigned int ucm_gid_affinity(const uint8_t a[16], const uint8_t b[16])
{
	unsigned int bits = 0;

	while (bits < 128 && !((a[bits / 8] ^ b[bits / 8]) & (0x80U >> bits % 8)))
		bits++;
	return bits;
}

const struct ucm_gid *ucm_port_source_gid(const struct ucm_port_state *state,
                                          const uint8_t remote[16], const uint8_t *wanted)
{
	const struct ucm_gid *best = wanted ? ucm_port_find_gid(state, wanted, -1) : NULL;

	if (ucm_port_routes_by_lid(state))
		return best || !state->gid_count ? best : &state->gids[0];
	if (best && gid_scope(best->raw) == gid_scope(remote))
		return best;
	best = NULL;
	for (size_t i = 0; i < state->gid_count; i++) {
		const struct ucm_gid *gid = &state->gids[i];

		if (ucm_gid_is_ipv4(gid->raw) == ucm_gid_is_ipv4(remote) &&
		    (!best ||
		     ucm_gid_affinity(gid->raw, remote) > ucm_gid_affinity(best->raw, remote)))
			best = gid;
	}
	return best;
}

void ucm_port_name(const struct ucm_port_state *state, const uint8_t *gid, struct ucm_addr *name)
{
	const struct ucm_gid *own = gid ? ucm_port_find_gid(state, gid, -1) : NULL;

	*name = (struct ucm_addr){
		.lid = ucm_port_routes_by_lid(state) ? state->attr.lid : 0,
		.pkey = state->pkey,
		.sl = ucm_settings()->sl == UCM_UNSET ? 0 : (uint16_t)ucm_settings()->sl,
	};
	memcpy(name->gid, (own ? own : &state->gids[0])->raw, sizeof(name->gid));
}
