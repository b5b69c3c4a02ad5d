/* SPDX-License-Identifier: BSD-2-Clause */
/* The choices of GID and the packet headers that Soft-RoCE never presents. */
#include <arpa/inet.h>
#include <criterion/criterion.h>

#include "verbs/dev.h"

static const uint8_t *gid(const char *text, uint8_t raw[16])
{
	cr_assert_eq(inet_pton(AF_INET6, text, raw), 1);
	return raw;
}

#define GID(text) gid(text, (uint8_t[16]){ 0 })

static const struct ucm_port_state *port_with(const char *const *gids, size_t count)
{
	static struct ucm_port_state state;

	state = (struct ucm_port_state){ .attr.link_layer = IBV_LINK_LAYER_ETHERNET };
	for (; state.gid_count < count; state.gid_count++) {
		gid(gids[state.gid_count], state.gids[state.gid_count].raw);
		state.gids[state.gid_count].index = (uint8_t)state.gid_count;
	}
	return &state;
}

static const char *const vlans[] = { "::ffff:192.0.2.1", "::ffff:198.51.100.1", "2001:db8::1",
	                             "fe80::1" };

Test(path, the_source_gid_is_the_nearest_of_the_peers_ip_version)
{
	const struct ucm_port_state *port = port_with(vlans, 4);

	cr_assert_eq(ucm_port_source_gid(port, GID("::ffff:198.51.100.9"), NULL)->index, 1);
	cr_assert_eq(ucm_port_source_gid(port, GID("2001:db8::9"), NULL)->index, 2);
	cr_assert_eq(ucm_port_source_gid(port, GID("fe80::9"), NULL)->index, 3);
}

Test(path, an_endpoints_own_gid_is_kept_only_where_it_can_reach)
{
	const struct ucm_port_state *port = port_with(vlans, 4);

	cr_assert_eq(ucm_port_source_gid(port, GID("::ffff:198.51.100.9"), GID(vlans[0]))->index,
	             0);
	cr_assert_eq(ucm_port_source_gid(port, GID("2001:db8::9"), GID(vlans[0]))->index, 2);
	cr_assert_eq(ucm_port_source_gid(port, GID("2001:db8::9"), GID(vlans[3]))->index, 2);
}

Test(path, a_port_without_the_peers_ip_version_has_no_source)
{
	cr_assert_null(ucm_port_source_gid(port_with(vlans, 2), GID("2001:db8::9"), NULL));
	cr_assert_null(ucm_port_source_gid(port_with(&vlans[2], 2), GID(vlans[0]), NULL));
}

static struct ucm_path path_from(const uint8_t grh[UCM_GRH_SIZE])
{
	static const struct ucm_dev roce;
	const struct ibv_wc wc = { .wc_flags = IBV_WC_GRH };
	struct ucm_path path;

	cr_assert(ucm_dev_path_from(&roce, &wc, grh, &path));
	return path;
}

Test(path, stale_bytes_before_an_ipv4_header_are_not_taken_for_ipv6)
{
	const uint8_t grh[UCM_GRH_SIZE] = {
		0x60, [20] = 0x45, 0,   0, 0xc8, 0, 0,   0x40, 0, 0x40, 0x11,
		0xb6, 0x21,        192, 0, 2,    1, 192, 0,    2, 2,
	};
	const struct ucm_path path = path_from(grh);

	cr_assert_arr_eq(path.gid, GID("::ffff:192.0.2.1"), 16);
	cr_assert_arr_eq(path.local_gid, GID("::ffff:192.0.2.2"), 16);
}

Test(path, an_ipv6_source_that_looks_like_an_ipv4_header_is_read_as_ipv6)
{
	uint8_t grh[UCM_GRH_SIZE] = { 0x60, [6] = IPPROTO_UDP };
	struct ucm_path path;

	gid("2001:db8::4500:1", &grh[8]);
	gid("2001:db8::2", &grh[24]);
	path = path_from(grh);
	cr_assert_arr_eq(path.gid, GID("2001:db8::4500:1"), 16);
	cr_assert_eq(path.encap, IBV_GID_TYPE_ROCE_V2);
	grh[6] = 0x1b;
	cr_assert_eq(path_from(grh).encap, IBV_GID_TYPE_ROCE_V1);
}
