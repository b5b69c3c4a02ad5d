/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Bare verbs: REQ, REP and RTU over a UD QP, straight on libibverbs. It makes the verbs calls
 * that any RC connection needs and nothing else, so it has no resends and needs a lossless link.
 */
#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

#include "bench.h"

#define PORT 1
#define QKEY 0x62617265
#define WINDOW 32
/* Each connection in progress can have a REQ and the RTU of an earlier one waiting. */
#define RECEIVES (4 * WINDOW)
_Static_assert(2 * MESH_MAX <= RECEIVES, "so can each peer of a mesh");
#define SIGNAL_EVERY 16
#define MAX_GIDS 64
#define WAIT_MS 1000
/* What both providers ask of a data QP by default. These set the size of its queues in memory. */
#define IOV_LIMIT 4
#define INLINE_MAX 256

enum op {
	REQ,
	REP,
	RTU
};

struct message {
	__be32 op;
	__be32 index; /* of the connection, at the receiver */
	__be32 sender_index;
	__be32 qpn;
};

struct slot {
	struct ibv_grh grh;
	struct message message;
};

struct address {
	union ibv_gid gid;
	__be32 qpn;
	__be32 lid;
};

static struct {
	struct ibv_context *context;
	struct ibv_port_attr port;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *rx_cq;
	struct ibv_cq *tx_cq;
	struct ibv_qp *ud;
	struct ibv_mr *mr;
	struct ibv_ah_attr route;
	struct ibv_ah *ah;
	uint32_t peer_qpn;
	unsigned int sent;
	bool armed;
	uint32_t max_inline;
	struct ibv_qp **qps;
	struct slot slots[RECEIVES];
} bare = { .max_inline = INLINE_MAX };

static void *need(void *object, const char *what)
{
	if (!object)
		die("%s: %s", what, strerror(errno));
	return object;
}

#define NEED(call) need(call, #call)
#define VERB(call) check(-abs(call), #call)

static void open_device(void)
{
	struct ibv_device **list = NEED(ibv_get_device_list(NULL)), **device = list;

	while (*device && opt.domain && strcmp(ibv_get_device_name(*device), opt.domain) != 0)
		device++;
	if (!*device)
		die("no adapter %s", opt.domain ? opt.domain : "found");
	bare.context = NEED(ibv_open_device(*device));
	ibv_free_device_list(list);
	VERB(ibv_query_port(bare.context, PORT, &bare.port));
}

/* The first RoCE v2 GID that is not link-local, or else the port's first. */
static uint8_t choose_gid(union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	for (int i = 0; i < bare.port.gid_tbl_len && i < MAX_GIDS; i++) {
		if (!ibv_query_gid_ex(bare.context, PORT, i, &entry, 0) &&
		    entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.raw[0] != 0xfe) {
			*gid = entry.gid;
			return i;
		}
	}
	VERB(ibv_query_gid(bare.context, PORT, 0, gid));
	return 0;
}

static void move(struct ibv_qp *qp, enum ibv_qp_state state, struct ibv_qp_attr attr, int mask)
{
	attr.qp_state = state;
	VERB(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));
}

/* Returns a QP in the INIT state. */
static struct ibv_qp *create_qp(enum ibv_qp_type type, uint32_t depth)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = type,
		.send_cq = bare.tx_cq,
		.recv_cq = bare.rx_cq,
		.cap = { depth, depth, IOV_LIMIT, IOV_LIMIT, bare.max_inline },
	};
	struct ibv_qp *qp;

	while (!(qp = ibv_create_qp(bare.pd, &attr)) && errno == EINVAL &&
	       bare.max_inline / 2 >= sizeof(struct message))
		attr.cap.max_inline_data = bare.max_inline /= 2;
	need(qp, "ibv_create_qp");
	move(qp, IBV_QPS_INIT, (struct ibv_qp_attr){ .port_num = PORT, .qkey = QKEY },
	     IBV_QP_PKEY_INDEX | IBV_QP_PORT |
	             (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
	return qp;
}

static struct ibv_qp *get_qp(unsigned int index)
{
	if (!bare.qps[index])
		bare.qps[index] = create_qp(IBV_QPT_RC, opt.queue);
	return bare.qps[index];
}

static void join(struct ibv_qp *qp, uint32_t qpn)
{
	const struct ibv_qp_attr attr = {
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qpn,
		.ah_attr = bare.route,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 6,
		.rnr_retry = 7,
	};

	move(qp, IBV_QPS_RTR, attr,
	     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move(qp, IBV_QPS_RTS, attr,
	     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	             IBV_QP_MAX_QP_RD_ATOMIC);
}

static void post_slot(uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)&bare.slots[index], sizeof(struct slot), bare.mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 }, *bad;

	VERB(ibv_post_recv(bare.ud, &wr, &bad));
}

static bool poll_one(struct ibv_cq *cq, struct ibv_wc *wc)
{
	if (!CHECK(ibv_poll_cq(cq, 1, wc)))
		return false;
	if (wc->status != IBV_WC_SUCCESS)
		die("a datagram failed: %s", ibv_wc_status_str(wc->status));
	return true;
}

static void transmit(enum op op, uint32_t index, uint32_t peer_qpn, uint32_t peer_index)
{
	struct message message = { htobe32(op), htobe32(peer_index), htobe32(index),
		                   htobe32(get_qp(index)->qp_num) };
	struct ibv_sge sge = { .addr = (uintptr_t)&message, .length = sizeof(message) };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_INLINE,
		.wr.ud = { bare.ah, peer_qpn, QKEY },
	};
	struct ibv_wc wc;

	if (++bare.sent % SIGNAL_EVERY == 0) {
		wr.send_flags |= IBV_SEND_SIGNALED;
		while (poll_one(bare.tx_cq, &wc))
			;
	}
	VERB(ibv_post_send(bare.ud, &wr, &bad));
}

/* Arming returns without sleeping, so that the caller polls once more first. */
static void wait_for_datagram(void)
{
	struct pollfd fd = { .fd = bare.channel->fd, .events = POLLIN };
	struct ibv_cq *cq;
	void *context;

	if (opt.poll) {
		control_spin();
	} else if (!bare.armed) {
		VERB(ibv_req_notify_cq(bare.rx_cq, 0));
		bare.armed = true;
	} else if (poll(&fd, 1, WAIT_MS) > 0) {
		VERB(ibv_get_cq_event(bare.channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		bare.armed = false;
	} else {
		control_check_peer();
	}
}

/* Handles one datagram and returns whether it completed a connection. */
static bool step(void)
{
	struct message message;
	struct ibv_wc wc;
	uint32_t index, op;

	while (!poll_one(bare.rx_cq, &wc))
		wait_for_datagram();
	message = bare.slots[wc.wr_id].message;
	post_slot(wc.wr_id);
	index = be32toh(message.index);
	op = be32toh(message.op);
	if (index >= opt.count || op > RTU)
		die("a stray datagram arrived");
	if (op != RTU) {
		join(get_qp(index), be32toh(message.qpn));
		transmit(op == REQ ? REP : RTU, index, wc.src_qp, be32toh(message.sender_index));
	}
	return op != REQ;
}

static void route_to(struct address address)
{
	union ibv_gid own;
	const uint8_t gid_index = choose_gid(&own);
	bare.peer_qpn = be32toh(address.qpn);
	bare.route = (struct ibv_ah_attr){
		.grh = { .dgid = address.gid, .sgid_index = gid_index, .hop_limit = 64 },
		.dlid = be32toh(address.lid),
		.is_global = bare.port.link_layer == IBV_LINK_LAYER_ETHERNET,
		.port_num = PORT,
	};
	bare.ah = NEED(ibv_create_ah(bare.pd, &bare.route));
}

/* Returns the address of the UD QP. */
static struct address open_objects(void)
{
	struct address address;
	const struct ibv_qp_attr none = { 0 };

	open_device();
	bare.qps = zalloc(opt.count, sizeof(struct ibv_qp *));
	bare.pd = NEED(ibv_alloc_pd(bare.context));
	bare.mr = NEED(ibv_reg_mr(bare.pd, bare.slots, sizeof(bare.slots), IBV_ACCESS_LOCAL_WRITE));
	bare.channel = NEED(ibv_create_comp_channel(bare.context));
	bare.rx_cq = NEED(ibv_create_cq(bare.context, RECEIVES, NULL, bare.channel, 0));
	bare.tx_cq = NEED(ibv_create_cq(bare.context, RECEIVES, NULL, NULL, 0));
	bare.ud = create_qp(IBV_QPT_UD, RECEIVES);
	move(bare.ud, IBV_QPS_RTR, none, 0);
	move(bare.ud, IBV_QPS_RTS, none, IBV_QP_SQ_PSN);
	for (size_t i = 0; i < ARRAY_SIZE(bare.slots); i++)
		post_slot(i);
	address =
	        (struct address){ .qpn = htobe32(bare.ud->qp_num), .lid = htobe32(bare.port.lid) };
	choose_gid(&address.gid);
	return address;
}

static void bare_open(void)
{
	struct address address = open_objects();

	control_swap(&address, sizeof(address));
	route_to(address);
}

/* A mesh is on one port, so one address handle serves it. */
static void bare_listen(struct name *own)
{
	const struct address address = open_objects();

	memcpy(own, &address, sizeof(address));
	route_to(address);
}

static void bare_prepare(unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		get_qp(i);
}

static void bare_start(unsigned int index)
{
	transmit(REQ, index, bare.peer_qpn, index);
}

static void bare_prepare_mesh(void)
{
	bare_prepare(opt.count);
}

/* In a mesh, a connection's index is the rank of its peer. */
static void bare_start_to(unsigned int rank, unsigned int peer, const struct name *name)
{
	struct address address;

	memcpy(&address, name, sizeof(address));
	transmit(REQ, peer, be32toh(address.qpn), rank);
}

static void bare_finish(void)
{
	while (!step())
		;
}

static void bare_accept(unsigned int count)
{
	while (count--)
		bare_finish();
}

static void bare_teardown(unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		VERB(ibv_destroy_qp(bare.qps[i]));
		bare.qps[i] = NULL;
	}
}

static void bare_close(void)
{
	VERB(ibv_destroy_qp(bare.ud));
	VERB(ibv_destroy_ah(bare.ah));
	VERB(ibv_destroy_cq(bare.tx_cq));
	VERB(ibv_destroy_cq(bare.rx_cq));
	VERB(ibv_destroy_comp_channel(bare.channel));
	VERB(ibv_dereg_mr(bare.mr));
	VERB(ibv_dealloc_pd(bare.pd));
	VERB(ibv_close_device(bare.context));
	free(bare.qps);
}

const struct connector bare_connector = {
	.open = bare_open,
	.prepare = bare_prepare,
	.start = bare_start,
	.finish = bare_finish,
	.accept = bare_accept,
	.teardown = bare_teardown,
	.close = bare_close,
	.listen = bare_listen,
	.prepare_mesh = bare_prepare_mesh,
	.start_to = bare_start_to,
	.window = WINDOW,
};
