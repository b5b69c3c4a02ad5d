/* SPDX-License-Identifier: BSD-2-Clause */
/* What the fault suites need beyond the harness. */
#ifndef FAULTS_SUPPORT_H
#define FAULTS_SUPPORT_H

#include "../common/dgram.h"
#include "shim/shim.h"

#define MESSAGE_SIZE 200
/*
 * The adapter gives a connection up after a quarter of the keepalive, and Soft-RoCE stalls with its
 * machine. So this is the least that suits a test in which a connection must survive.
 */
#define SHORT_KEEPALIVE "FI_UCM_KEEPALIVE=8000"
#define SHORT_KEEPALIVE_MS 8000U
#define NO_KEEPALIVE "FI_UCM_KEEPALIVE=0"

/* Puts the test's two sides on new adapters; remove_spares() must be its restore function. */
void use_spares(const char *address_kind);
void reroute_spares(void);
void remove_spares(void);

/* Gives both directions between rxeA and rxeB these netem options. */
void impair(const char *options);
void heal(void);

void adapter_gid(const struct adapter *adapter, uint8_t gid[16]);
/* The LID that the shim gives port 1. */
uint16_t adapter_lid(const struct adapter *adapter);

/* Fields of a native name. */
uint32_t name_qpn(const struct name *name);
uint16_t name_lid(const struct name *name);
struct name make_name(const struct adapter *via, const uint8_t gid[16], uint16_t port, uint32_t qpn,
                      uint16_t lid);
struct fid_pep *listen_at(const struct node *node, uint16_t port, struct name *name);

/* ep_open() that returns the error of whichever call fails, and then leaves *@ep alone. */
int try_ep_open(const struct node *node, struct fi_info *info, struct fid_ep **ep);

/* One end of a connection whose other end is in another process. */
struct end {
	struct node node;
	struct fid_pep *pep;
	struct fid_ep *ep;
};

/* Listens on the server's adapter, tells @client where, and accepts one connection. */
void end_serve(struct end *end, const struct peer *client);
void end_connect(struct end *end, const struct peer *server);
/* Both ends call this; each sends a message and checks the other's. */
void end_exchange(const struct end *end);
void end_close(struct end *end);

/* Reads FI_CONNECTED, and inserts the datagram endpoint that it names. */
fi_addr_t station_connected(const struct station *station, struct event *event);

/* Exactly one FI_SHUTDOWN for @ep, and nothing after it. */
void expect_one_shutdown(const struct node *node, const struct fid_ep *ep);
/* Connects the pair, moves data, and disconnects. */
void pair_cycle(struct pair *pair);
/* The tap's record of the data QP that was connected last on @adapter. */
struct shim_qp data_qp(const struct adapter *adapter);
/* Both QPs of the connected pair have @mtu, and a message of many packets arrives whole. */
void check_path_mtu(struct pair *pair, enum ibv_mtu mtu);
void force_qp_error(struct ibv_qp *qp);

#endif
