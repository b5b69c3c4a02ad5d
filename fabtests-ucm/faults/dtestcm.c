/* SPDX-License-Identifier: BSD-2-Clause */
/* uDAPL's own connection test, unmodified, as our client and as our server. */
#include <limits.h>
#include <unistd.h>

#include "support.h"

#define CONNECTIONS 20
#define TEXT(number) #number
#define NUMBER_TEXT(number) TEXT(number)

/* Fixed in dtestcm: where it swaps addresses, where it listens, and its private data. */
#define ADDRESS_PORT 15828
#define ADDRESS_SIZE 128
#define SERVICE_PORT 45248
#define DATA_SIZE 48
#define FIRST_ASKED 1
#define FIRST_ANSWERED 2
/* The last four bytes of a published address, which end with the QP type, UD. */
#define ADDRESS_TAIL 4

static void exec_dtestcm(const char *host_option)
{
	char shim[PATH_MAX];

	CHECK(getenv("UCM_BUILD"));
	(void)snprintf(shim, sizeof(shim), "%s/fabtests-ucm/faults/.libs/shim.so",
	               getenv("UCM_BUILD"));
	OK(setenv("LD_PRELOAD", shim, 1));
	OK(setenv("SHIM_LID", "1", 1));
	execlp("dtestcm", "dtestcm", "-P", server_adapter->name, "-w", "-c",
	       NUMBER_TEXT(CONNECTIONS), host_option, "127.0.0.1", (char *)NULL);
	FAIL("dtestcm: %m");
}

static void dtestcm_server(struct peer *us)
{
	exec_dtestcm(NULL);
}

static void dtestcm_client(struct peer *us)
{
	exec_dtestcm("-h");
}

/* It exits with 0 even after an error. */
static void join_dtestcm(struct peer *it)
{
	peer_join(it);
	CHECK_EQ(logged("Test Complete"), 1);
	CHECK_EQ(logged("ERR") + logged("Error"), 0);
}

static const uint8_t *count_from(uint8_t first)
{
	static uint8_t data[DATA_SIZE];

	for (uint8_t i = 0; i < DATA_SIZE; i++)
		data[i] = first + i;
	return data;
}

static int address_socket(struct sockaddr_in *where)
{
	const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	CHECK(fd >= 0);
	OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	*where = (struct sockaddr_in){ .sin_family = AF_INET,
		                       .sin_port = htons(ADDRESS_PORT),
		                       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	return fd;
}

/* The text is LID:QPN:TAIL:0:PROVIDER, with network-order values printed as host integers. */
static struct name fetch_address(void)
{
	char text[ADDRESS_SIZE + 1] = "", *rest;
	struct sockaddr_in where;
	const struct peer link = { .fd = address_socket(&where) };
	uint8_t gid[16];
	uint16_t lid;

	EVENTUALLY(!connect(link.fd, (struct sockaddr *)&where, sizeof(where)));
	peer_recv(&link, text, ADDRESS_SIZE);
	close(link.fd);
	lid = ntohs((uint16_t)strtoul(text, &rest, 16));
	CHECK_EQ(*rest, ':');
	adapter_gid(server_adapter, gid);
	return make_name(client_adapter, gid, SERVICE_PORT,
	                 ntohl((uint32_t)strtoul(rest + 1, NULL, 16)), lid);
}

static struct peer start_client_of(const struct name *name)
{
	char text[ADDRESS_SIZE] = "";
	struct sockaddr_in where;
	const int listener = address_socket(&where);
	struct peer it, link = { 0 };

	OK(bind(listener, (struct sockaddr *)&where, sizeof(where)));
	OK(listen(listener, 1));
	it = peer_start(dtestcm_client);
	link.fd = accept(listener, NULL, NULL);
	(void)snprintf(text, sizeof(text), "%04x:%08x:%08x:%08x:%s",
	               htons(adapter_lid(server_adapter)), htonl(name_qpn(name)),
	               htonl(ADDRESS_TAIL), 0, server_adapter->name);
	peer_send(&link, text, sizeof(text));
	close(link.fd);
	close(listener);
	return it;
}

TEST(dtestcm_is_our_server, .on = ONE)
{
	struct peer it = peer_start(dtestcm_server);
	const struct name name = fetch_address();
	struct fid_ep *eps[CONNECTIONS];
	struct node node;

	node_open(&node, client_adapter);
	for (size_t i = 0; i < CONNECTIONS; i++) {
		struct event event;

		eps[i] = ep_open(&node, NULL);
		OK(fi_connect(eps[i], &name.sa, count_from(FIRST_ASKED), DATA_SIZE));
		event = expect_event(node.eq, FI_CONNECTED, &eps[i]->fid);
		CHECK_EQ(event.len, DATA_SIZE);
		CHECK_MEM(event.data, count_from(FIRST_ANSWERED), DATA_SIZE);
	}
	for (size_t i = 0; i < CONNECTIONS; i++)
		CLOSE(eps[i]);
	join_dtestcm(&it);
	node_close(&node);
}

TEST(dtestcm_is_our_client, .on = ONE)
{
	size_t accepted = 0, connected = 0;
	struct fid_ep *eps[CONNECTIONS];
	struct fid_pep *pep;
	struct event event;
	struct node node;
	struct name name;
	struct peer it;

	node_open(&node, server_adapter);
	pep = listen_at(&node, SERVICE_PORT, &name);
	it = start_client_of(&name);
	for (size_t ended = 0; ended < CONNECTIONS; ended += event.type == FI_SHUTDOWN) {
		CHECK(next_event(node.eq, PATIENCE_MS, &event));
		OK(event.err);
		connected += event.type == FI_CONNECTED;
		if (event.type != FI_CONNREQ)
			continue;
		CHECK(accepted < CONNECTIONS);
		CHECK_EQ(event.len, DATA_SIZE);
		CHECK_MEM(event.data, count_from(FIRST_ASKED), DATA_SIZE);
		eps[accepted] = ep_open(&node, event.info);
		fi_freeinfo(event.info);
		OK(fi_accept(eps[accepted++], count_from(FIRST_ANSWERED), DATA_SIZE));
	}
	CHECK_EQ(connected, CONNECTIONS);
	join_dtestcm(&it);
	while (accepted)
		CLOSE(eps[--accepted]);
	CLOSE(pep);
	node_close(&node);
}
