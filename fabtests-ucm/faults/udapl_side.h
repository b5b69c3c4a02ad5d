/* SPDX-License-Identifier: BSD-2-Clause */
/* The uDAPL end of a test, through the DAT API. A call that cannot do its job fails the test. */
#ifndef FAULTS_UDAPL_SIDE_H
#define FAULTS_UDAPL_SIDE_H

#include <netinet/in.h>

#define DAT_EXTENSIONS 1
#include <dat2/udat.h>

#include <dat2/dat_ib_extensions.h>

#include "support.h"

#define GRH_SIZE 40

/* What uDAPL publishes as its address, in the place of a sockaddr_in6. */
struct udapl_addr {
	uint16_t family;
	__be16 lid;
	__be32 qpn;
	uint8_t gid[16];
	__be16 port;
	uint8_t sl;
	uint8_t qp_type;
};

struct udapl {
	DAT_IA_HANDLE ia;
	DAT_EVD_HANDLE requests, connections, sends, receives;
	DAT_EP_HANDLE ep;
	DAT_LMR_CONTEXT key;
	struct udapl_addr addr;
	bool datagram;
	uint8_t in[GRH_SIZE + MESSAGE_SIZE];
	uint8_t out[MESSAGE_SIZE];
};

/* Opens the adapter and one endpoint, and posts a receive. */
void udapl_open(struct udapl *udapl, const struct adapter *adapter, bool datagram);
DAT_EVENT udapl_expect(DAT_EVD_HANDLE evd, unsigned int number);
void udapl_listen(const struct udapl *udapl, uint16_t port);
/* The next request, whose private data must be @len bytes filled from @seed. */
DAT_CR_HANDLE udapl_request(const struct udapl *udapl, size_t len, unsigned int seed);
void udapl_connect(const struct udapl *udapl, struct udapl_addr *addr, uint16_t port, void *data,
                   size_t len);
/* The other half of end_exchange(). A datagram endpoint needs the event that established it. */
void udapl_exchange(struct udapl *udapl, const DAT_EVENT *established);

#endif
