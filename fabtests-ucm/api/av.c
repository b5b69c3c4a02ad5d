/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors. */
#include "../common/dgram.h"

static void open_with_av(struct station *station, enum fi_av_type type)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM, client_adapter);

	hints->domain_attr->av_type = type;
	station_open_info(station, info_for(hints, NULL, NULL, 0));
}

/* Distinct names that share the station's GID and QP. */
static struct sockaddr_in6 numbered(const struct station *station, size_t n)
{
	struct sockaddr_in6 name = station->name.in6;

	name.sin6_port = htons((uint16_t)(n + 1));
	return name;
}

static void check_lookup(struct fid_av *av, fi_addr_t addr, const struct sockaddr_in6 *want)
{
	struct sockaddr_in6 got;
	size_t len = sizeof(got);

	OK(fi_av_lookup(av, addr, &got, &len));
	CHECK_EQ(len, sizeof(got));
	CHECK_MEM(&got, want, len);
}

TEST(insert_look_up_and_remove)
{
	enum {
		COUNT = 2000
	};
	static struct sockaddr_in6 names[COUNT];
	static fi_addr_t addrs[COUNT];

	for (enum fi_av_type type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
		struct sockaddr_in6 got;
		size_t len = sizeof(got);
		struct station s;

		open_with_av(&s, type);
		for (size_t n = 0; n < COUNT; n++)
			names[n] = numbered(&s, n);
		CHECK_EQ(fi_av_insert(s.av, names, COUNT, addrs, 0, NULL), COUNT);
		for (size_t n = 0; n < COUNT; n++) {
			CHECK(type == FI_AV_MAP || addrs[n] == n);
			check_lookup(s.av, addrs[n], &names[n]);
		}
		OK(fi_av_remove(s.av, &addrs[5], 2, 0));
		CHECK_LE(fi_av_lookup(s.av, addrs[5], &got, &len), -1);
		CHECK_LE(fi_av_remove(s.av, &addrs[5], 1, 0), -1);
		CHECK_LE(fi_inject(s.ep, "x", 1, addrs[6]), -1);
		check_lookup(s.av, addrs[7], &names[7]);
		deliver(&s, av_add(s.av, &s.name), &s);
		station_close(&s);
	}
}

/* fi_av(3): an insert into a table takes the first unused index. */
TEST(a_table_fills_its_lowest_gap)
{
	fi_addr_t gaps[] = { 1, 3 };
	struct sockaddr_in6 name;
	struct station s;

	open_with_av(&s, FI_AV_TABLE);
	for (size_t n = 0; n < 5; n++) {
		name = numbered(&s, n);
		CHECK_EQ(fi_av_insert(s.av, &name, 1, NULL, 0, NULL), 1);
	}
	OK(fi_av_remove(s.av, gaps, COUNT_OF(gaps), 0));
	for (size_t n = 0; n < 3; n++) {
		name = numbered(&s, 10 + n);
		CHECK_EQ(av_add(s.av, &name), 2 * n + 1);
		check_lookup(s.av, 2 * n + 1, &name);
	}
	station_close(&s);
}

TEST(a_bad_address_fails_alone)
{
	struct sockaddr_in6 names[3];
	fi_addr_t addrs[3];
	struct station s;
	int errors[3];

	station_open(&s, client_adapter);
	for (size_t n = 0; n < COUNT_OF(names); n++)
		names[n] = numbered(&s, n);
	names[1].sin6_family = AF_UNIX;
	CHECK_EQ(fi_av_insert(s.av, names, 3, addrs, FI_SYNC_ERR, errors), 2);
	CHECK(!errors[0] && errors[1] && !errors[2] && addrs[1] == FI_ADDR_NOTAVAIL);
	check_lookup(s.av, addrs[2], &names[2]);

	CHECK_LE(fi_av_insert(s.av, NULL, 1, addrs, 0, NULL), 0);
	CHECK_LE(fi_av_insertsvc(s.av, "ucm://[", NULL, addrs, 0, NULL), 0);
	CHECK_LE(fi_inject(s.ep, "x", 1, 12345), -1);
	CHECK_LE(fi_inject(s.ep, "x", 1, FI_ADDR_NOTAVAIL), -1);
	CHECK_EQ(fi_close(&s.av->fid), -FI_EBUSY);
	station_close(&s);
}

TEST(short_buffers_are_truncated)
{
	char text[128] = { [8] = 'X' };
	struct station s;
	size_t len = 8;

	station_open(&s, client_adapter);
	OK(fi_av_lookup(s.av, av_add(s.av, &s.name), text, &len));
	CHECK(len == s.name.len && text[8] == 'X');
	CHECK_MEM(text, &s.name, 8);

	len = 8;
	CHECK(fi_av_straddr(s.av, &s.name, text, &len) == text);
	CHECK(strcmp(text, "ucm://[") == 0 && text[8] == 'X');
	fi_av_straddr(s.av, &s.name, text, &(size_t){ sizeof(text) });
	CHECK_EQ(len, strlen(text) + 1);
	station_close(&s);
}

TEST(the_text_of_a_name_can_be_inserted, .on = BOTH)
{
	struct station a, b;
	char text[128];
	fi_addr_t addr;

	station_open(&a, client_adapter);
	station_open(&b, server_adapter);
	fi_av_straddr(a.av, &b.name, text, &(size_t){ sizeof(text) });
	CHECK_HAS(text, server_adapter->ip);
	CHECK_EQ(fi_av_insertsvc(a.av, text, NULL, &addr, 0, NULL), 1);
	check_lookup(a.av, addr, &b.name.in6);
	deliver(&a, addr, &b);
	station_close(&a);
	station_close(&b);
}

TEST(peers_on_one_host_share_an_address_handle, .on = TWO)
{
	struct station a, targets[4];
	uint64_t before;

	station_open(&a, client_adapter);
	before = counter(&a.node, "ah_created");
	for (size_t i = 0; i < COUNT_OF(targets); i++) {
		station_open(&targets[i], server_adapter);
		deliver(&a, av_add(a.av, &targets[i].name), &targets[i]);
	}
	CHECK_EQ(counter(&a.node, "ah_created"), before + 1);
	for (size_t i = 0; i < COUNT_OF(targets); i++)
		station_close(&targets[i]);
	station_close(&a);
}
