/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The provider and the distribution's uDAPL, in both roles. On one adapter the provider sees
 * RoCE and only uDAPL gets LIDs; on two, both see InfiniBand, which is where uDAPL is used.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "udapl_side.h"

#define SERVICE_PORT 45248
#define UDAPL_DATAGRAM_MAX 216
#define DATA_SIZE FI_UCM_CM_DATA_SIZE

/* Seeds of the private data. */
enum {
	ASKED = 2,
	ANSWERED
};

enum ending {
	WE_DISCONNECT,
	IT_DISCONNECTS,
	IT_IS_KILLED,
	REJECTED,
	NO_LISTENER,
	CANCELLED,
	NO_CONNECTION, /* datagram endpoints have none to end */
};

#define REGISTRY_LINE "%s u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 \"%s 1\" \"\"\n"

/* Both processes follow this. */
static struct {
	enum ending ending;
	enum shim_op we_lose, it_loses;
} plan;

/*
 * Offers uDAPL's ucm provider on each adapter, under the adapter's own name. libdat reads the
 * variable when it is loaded, so setting it takes a new program image.
 */
__attribute__((constructor)) static void use_own_registry(int argc, char **argv)
{
	const char *const devices[] = { getenv("TEST_DEVICE"), getenv("TEST_CLIENT_DEVICE"),
		                        getenv("TEST_SERVER_DEVICE") };
	char path[32];
	int fd;

	if (getenv("DAT_OVERRIDE") || !devices[0])
		return;
	fd = memfd_create("dat.conf", 0);
	CHECK_GE(fd, 0);
	for (size_t i = 0; i < COUNT_OF(devices); i++) {
		if (devices[i] && (i == 0 || strcmp(devices[i], devices[0]) != 0))
			CHECK_GE(dprintf(fd, REGISTRY_LINE, devices[i], devices[i]), 1);
	}
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	OK(setenv("DAT_OVERRIDE", path, 1));
	OK(execv("/proc/self/exe", argv));
}

static bool on_infiniband(void)
{
	return client_adapter != server_adapter;
}

static void install_shim(bool for_udapl, enum shim_op lose)
{
	if (on_infiniband())
		shim_ib_install(1);
	else if (for_udapl)
		shim_lid_install();
	shim_tap_install();
	if (lose)
		shim_tap_lose(lose, 1);
}

static void server_gid(uint8_t gid[16])
{
	if (on_infiniband())
		shim_ib_gid(adapter_lid(server_adapter), gid);
	else
		adapter_gid(server_adapter, gid);
}

static struct name name_at_udapl(uint32_t qpn)
{
	uint8_t gid[16];

	server_gid(gid);
	return make_name(client_adapter, gid, SERVICE_PORT, qpn, adapter_lid(server_adapter));
}

static uint8_t *private_data(unsigned int seed)
{
	static uint8_t data[DATA_SIZE];

	fill(data, sizeof(data), seed);
	return data;
}

static void check_data(const void *data, size_t len, unsigned int seed)
{
	CHECK_EQ(len, DATA_SIZE);
	CHECK(is_filled(data, len, seed));
}

/* The uDAPL process. */

static DAT_EVENT its_event(const struct udapl *udapl, bool active)
{
	unsigned int number = DAT_CONNECTION_EVENT_ESTABLISHED;
	DAT_EVENT event;

	if (plan.ending == REJECTED)
		number = DAT_CONNECTION_EVENT_PEER_REJECTED;
	else if (plan.ending == NO_LISTENER)
		number = DAT_CONNECTION_EVENT_NON_PEER_REJECTED;
	else if (udapl->datagram)
		number = DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED;
	event = udapl_expect(udapl->connections, number);
	if (active && plan.ending != NO_LISTENER)
		check_data(event.event_data.connect_event_data.private_data,
		           (size_t)event.event_data.connect_event_data.private_data_size, ANSWERED);
	return event;
}

static void its_conversation(struct udapl *udapl, const struct peer *us, bool active)
{
	const DAT_EVENT established = its_event(udapl, active);

	if (plan.ending == REJECTED || plan.ending == NO_LISTENER)
		return;
	if (plan.ending != CANCELLED) {
		peer_sync(us);
		udapl_exchange(udapl, &established);
		peer_sync(us);
	}
	if (plan.it_loses)
		CHECK_GE(shim_tap_sent(plan.it_loses), 2);
	if (plan.ending == IT_IS_KILLED)
		pause();
	if (plan.ending == IT_DISCONNECTS)
		OK(dat_ep_disconnect(udapl->ep, DAT_CLOSE_DEFAULT));
	if (!udapl->datagram)
		udapl_expect(udapl->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
}

/* uDAPL's threads can crash while the library is being unloaded. */
static _Noreturn void its_exit(const struct peer *us)
{
	peer_sync(us);
	_exit(EXIT_SUCCESS);
}

static void udapl_server(struct peer *us)
{
	static struct udapl udapl;
	DAT_CR_HANDLE request;

	install_shim(true, plan.it_loses);
	udapl_open(&udapl, server_adapter, plan.ending == NO_CONNECTION);
	udapl_listen(&udapl, plan.ending == NO_LISTENER ? SERVICE_PORT + 1 : SERVICE_PORT);
	peer_send(us, &udapl.addr, sizeof(udapl.addr));
	if (plan.ending == NO_LISTENER)
		its_exit(us);

	request = udapl_request(&udapl, DATA_SIZE, ASKED);
	if (plan.ending == CANCELLED) {
		peer_sync(us);
		peer_sync(us);
	}
	if (plan.ending == REJECTED) {
		OK(dat_cr_reject(request, DATA_SIZE, private_data(ANSWERED)));
	} else {
		OK(dat_cr_accept(request, udapl.ep, DATA_SIZE, private_data(ANSWERED)));
		its_conversation(&udapl, us, false);
	}
	its_exit(us);
}

static void udapl_client(struct peer *us)
{
	static struct udapl udapl;
	struct udapl_addr addr;
	struct name name;

	install_shim(true, plan.it_loses);
	udapl_open(&udapl, client_adapter, plan.ending == NO_CONNECTION);
	peer_recv(us, &name, sizeof(name));
	addr = udapl.addr;
	addr.lid = htons(adapter_lid(server_adapter));
	addr.qpn = htonl(name_qpn(&name));
	server_gid(addr.gid);
	udapl_connect(&udapl, &addr, ntohs(name.in6.sin6_port), private_data(ASKED), DATA_SIZE);
	its_conversation(&udapl, us, true);
	its_exit(us);
}

/* Our process. */

static struct peer start(void (*role)(struct peer *us), enum ending ending)
{
	struct peer it;

	plan.ending = ending;
	it = peer_start(role);
	install_shim(false, plan.we_lose);
	return it;
}

/* One longer datagram leaves uDAPL deaf, and an unknown op fails its handshake. */
static void check_manners(void)
{
	CHECK_GE(shim_tap_longest(), 1);
	CHECK_LE(shim_tap_longest(), UDAPL_DATAGRAM_MAX);
	CHECK_EQ(shim_tap_sent(SHIM_EXTENSION), 0);
	if (plan.we_lose)
		CHECK_GE(shim_tap_sent(plan.we_lose), 2);
}

static void finish(struct peer *it)
{
	if (plan.ending != IT_IS_KILLED) {
		peer_sync(it);
		peer_join(it);
	}
	check_manners();
}

static void converse(struct end *end, struct peer *it)
{
	peer_sync(it);
	end_exchange(end);
	peer_sync(it);
	if (plan.ending == WE_DISCONNECT)
		OK(fi_shutdown(end->ep, 0));
	if (plan.ending == IT_IS_KILLED)
		peer_kill(it);
	if (plan.ending != NO_CONNECTION)
		expect_one_shutdown(&end->node, end->ep);
	finish(it);
}

static void connect_to_udapl(struct end *end, const struct peer *it)
{
	struct udapl_addr addr;
	struct name name;

	peer_recv(it, &addr, sizeof(addr));
	name = name_at_udapl(ntohl(addr.qpn));
	OK(fi_connect(end->ep, &name.sa, private_data(ASKED), DATA_SIZE));
}

static struct peer start_connecting(struct end *end, enum ending ending)
{
	const struct peer it = start(udapl_server, ending);

	node_open(&end->node, client_adapter);
	end->pep = NULL;
	end->ep = ep_open(&end->node, NULL);
	connect_to_udapl(end, &it);
	return it;
}

static struct fi_info *next_request(const struct end *end, const struct peer *it)
{
	const struct name name = name_of(&end->pep->fid);
	struct event event;

	peer_send(it, &name, sizeof(name));
	event = expect_event(end->node.eq, FI_CONNREQ, &end->pep->fid);
	check_data(event.data, event.len, ASKED);
	return event.info;
}

static struct peer start_listening(struct end *end, enum ending ending)
{
	const struct peer it = start(udapl_client, ending);
	struct name name;

	node_open(&end->node, server_adapter);
	end->pep = listen_on(&end->node, &name);
	end->ep = NULL;
	return it;
}

static void accept_request(struct end *end, struct fi_info *request)
{
	end->ep = ep_open(&end->node, request);
	fi_freeinfo(request);
	OK(fi_accept(end->ep, private_data(ANSWERED), DATA_SIZE));
	expect_event(end->node.eq, FI_CONNECTED, &end->ep->fid);
}

static void as_client(enum ending ending)
{
	struct end end;
	struct peer it = start_connecting(&end, ending);
	const struct event event = expect_event(end.node.eq, FI_CONNECTED, &end.ep->fid);

	check_data(event.data, event.len, ANSWERED);
	converse(&end, &it);
	end_close(&end);
}

static void as_server(enum ending ending)
{
	struct end end;
	struct peer it = start_listening(&end, ending);

	accept_request(&end, next_request(&end, &it));
	converse(&end, &it);
	end_close(&end);
}

TEST(we_connect_and_disconnect, .on = BOTH)
{
	as_client(WE_DISCONNECT);
}

TEST(we_connect_and_udapl_disconnects, .on = BOTH)
{
	as_client(IT_DISCONNECTS);
}

TEST(udapl_connects_and_disconnects, .on = BOTH)
{
	as_server(IT_DISCONNECTS);
}

TEST(udapl_connects_and_we_disconnect, .on = BOTH)
{
	as_server(WE_DISCONNECT);
}

TEST(our_rep_is_lost, .on = ONE)
{
	plan.we_lose = SHIM_REP;
	as_server(IT_DISCONNECTS);
}

TEST(udapl_rep_is_lost, .on = TWO)
{
	plan.it_loses = SHIM_REP;
	as_client(WE_DISCONNECT);
}

TEST(our_rtu_is_lost, .on = ONE)
{
	plan.we_lose = SHIM_RTU;
	as_client(WE_DISCONNECT);
}

TEST(udapl_rtu_is_lost, .on = TWO)
{
	plan.it_loses = SHIM_RTU;
	as_server(IT_DISCONNECTS);
}

static struct event be_refused(enum ending ending)
{
	struct end end;
	struct peer it = start_connecting(&end, ending);
	const struct event event = expect_error(end.node.eq, FI_ECONNREFUSED, &end.ep->fid);

	expect_no_event(end.node.eq);
	finish(&it);
	end_close(&end);
	return event;
}

TEST(udapl_rejects_with_data, .on = BOTH)
{
	const struct event event = be_refused(REJECTED);

	check_data(event.data, event.len, ANSWERED);
}

TEST(udapl_has_no_listener, .on = BOTH)
{
	CHECK_EQ(be_refused(NO_LISTENER).len, 0);
}

TEST(we_reject_with_data, .on = BOTH)
{
	struct end end;
	struct peer it = start_listening(&end, REJECTED);
	struct fi_info *request = next_request(&end, &it);

	reject(end.pep, request, private_data(ANSWERED), DATA_SIZE);
	finish(&it);
	end_close(&end);
}

TEST(we_have_no_listener, .on = BOTH)
{
	struct end end;
	struct peer it = start_listening(&end, NO_LISTENER);
	const struct name name = vacant_name(name_of(&end.pep->fid));

	peer_send(&it, &name, sizeof(name));
	finish(&it);
	expect_no_event(end.node.eq);
	end_close(&end);
}

/* uDAPL ignores a reject at this point, so it must be connected and then disconnected. */
TEST(we_cancel_before_udapl_accepts, .on = ONE)
{
	struct end end;
	struct peer it = start_connecting(&end, CANCELLED);

	peer_sync(&it);
	CLOSE(end.ep);
	end.ep = NULL;
	peer_sync(&it);
	finish(&it);
	end_close(&end);
}

/* end_exchange() sends to address 0, which is the first in the table. */
static void converse_by_datagram(struct station *station, struct peer *it, struct event *event)
{
	CHECK_EQ(station_connected(station, event), 0);
	converse(&(struct end){ .node = station->node, .ep = station->ep }, it);
}

TEST(we_start_the_ud_handshake, .on = BOTH)
{
	struct peer it = start(udapl_server, NO_CONNECTION);
	const size_t head = sizeof(struct fi_ucm_dgram_peer);
	struct event event;
	struct station station;

	station_open(&station, client_adapter);
	connect_to_udapl(&(struct end){ .ep = station.ep }, &it);
	converse_by_datagram(&station, &it, &event);
	check_data(event.data + head, event.len - head, ANSWERED);
	station_close(&station);
}

TEST(udapl_starts_the_ud_handshake, .on = BOTH)
{
	struct end end;
	struct peer it = start_listening(&end, NO_CONNECTION);
	struct fi_info *request = next_request(&end, &it);
	struct event event;
	struct station station;

	CHECK_EQ(request->ep_attr->type, FI_EP_DGRAM);
	station_open(&station, server_adapter);
	OK(fi_ep_bind(station.ep, request->handle, 0));
	fi_freeinfo(request);
	OK(fi_accept(station.ep, private_data(ANSWERED), DATA_SIZE));
	converse_by_datagram(&station, &it, &event);
	station_close(&station);
	end_close(&end);
}

static struct fid_pep *listen_for(const struct node *node, struct name *name, unsigned int seed,
                                  size_t len)
{
	struct fid_pep *pep = pep_create(node);

	OK(fi_setopt(&pep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_DISCRIMINATOR, private_data(seed),
	             len));
	OK(fi_setname(&pep->fid, &name->sa, name->len));
	OK(fi_listen(pep));
	return pep;
}

TEST(udapl_client_reaches_the_longest_discriminator, .on = ONE)
{
	struct end end;
	struct peer it = start_listening(&end, IT_DISCONNECTS);
	struct name name = name_of(&end.pep->fid);
	struct fid_pep *others[] = {
		end.pep,
		listen_for(&end.node, &name, ASKED, 2),
		listen_for(&end.node, &name, ANSWERED, 16),
	};

	end.pep = listen_for(&end.node, &name, ASKED, 8);
	accept_request(&end, next_request(&end, &it));
	converse(&end, &it);
	for (size_t i = 0; i < COUNT_OF(others); i++)
		CLOSE(others[i]);
	end_close(&end);
}

/* A slow accept, a silence and an alternate path each make us send a new op to our own kind. */
TEST(udapl_is_never_sent_an_unknown_op, .on = TWO, .env = SHORT_KEEPALIVE, .restore = heal)
{
	struct fi_ucm_alt_path path = { .local_port = 1 };
	struct end end;
	struct peer it = start_listening(&end, IT_IS_KILLED);
	struct fi_info *request;

	/* uDAPL sometimes never repeats its request, so the link does. */
	impair("duplicate 100%");
	request = next_request(&end, &it);
	EVENTUALLY(counter(&end.node, "received_req") > 1);
	heal();
	accept_request(&end, request);
	EVENTUALLY(counter(&end.node, "probes") > 2);
	path.remote_lid = adapter_lid(client_adapter);
	shim_ib_gid(path.remote_lid, path.remote_gid);
	CHECK_EQ(fi_setopt(&end.ep->fid, FI_OPT_ENDPOINT, FI_OPT_UCM_ALT_PATH, &path, sizeof(path)),
	         -FI_EOPNOTSUPP);
	check_no_event(end.node.eq);
	converse(&end, &it);
	end_close(&end);
}
