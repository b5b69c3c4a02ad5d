/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shim stands between a program and libibverbs. Every call goes through one table. A layer
 * keeps a copy of that table and replaces the entries that it cares about, so layers stack.
 */
#ifndef SHIM_LAYER_H
#define SHIM_LAYER_H

#include <errno.h>
#include <infiniband/verbs.h>

/* Each row is X(name, return type, what a failure returns, parameters, arguments). */
/* clang-format off */
#define SHIM_MAKERS(X) \
	X(open_device, struct ibv_context *, NULL, (struct ibv_device *device), (device)) \
	X(alloc_pd, struct ibv_pd *, NULL, (struct ibv_context *context), (context)) \
	X(create_comp_channel, struct ibv_comp_channel *, NULL, (struct ibv_context *context), \
	  (context)) \
	X(create_cq, struct ibv_cq *, NULL, (struct ibv_context *context, int cqe, \
	  void *cq_context, struct ibv_comp_channel *channel, int comp_vector), \
	  (context, cqe, cq_context, channel, comp_vector)) \
	X(create_srq, struct ibv_srq *, NULL, \
	  (struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr), (pd, srq_init_attr)) \
	X(create_qp, struct ibv_qp *, NULL, \
	  (struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr), (pd, qp_init_attr)) \
	X(create_ah, struct ibv_ah *, NULL, (struct ibv_pd *pd, struct ibv_ah_attr *attr), \
	  (pd, attr)) \
	X(reg_mr_iova2, struct ibv_mr *, NULL, (struct ibv_pd *pd, void *addr, size_t length, \
	  uint64_t iova, unsigned int access), (pd, addr, length, iova, access))

#define SHIM_RELEASERS(X) \
	X(close_device, int, -1, (struct ibv_context *context), (context)) \
	X(dealloc_pd, int, EBUSY, (struct ibv_pd *pd), (pd)) \
	X(destroy_comp_channel, int, EBUSY, (struct ibv_comp_channel *channel), (channel)) \
	X(destroy_cq, int, EBUSY, (struct ibv_cq *cq), (cq)) \
	X(destroy_srq, int, EBUSY, (struct ibv_srq *srq), (srq)) \
	X(destroy_qp, int, EBUSY, (struct ibv_qp *qp), (qp)) \
	X(destroy_ah, int, EBUSY, (struct ibv_ah *ah), (ah)) \
	X(dereg_mr, int, EBUSY, (struct ibv_mr *mr), (mr))

#define SHIM_PLAIN(X) \
	X(get_device_list, struct ibv_device **, NULL, (int *num_devices), (num_devices)) \
	X(query_device, int, ENOMEM, \
	  (struct ibv_context *context, struct ibv_device_attr *device_attr), \
	  (context, device_attr)) \
	X(query_gid, int, -1, \
	  (struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid), \
	  (context, port_num, index, gid)) \
	X(query_pkey, int, -1, \
	  (struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey), \
	  (context, port_num, index, pkey)) \
	X(query_qp, int, ENOMEM, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask, \
	  struct ibv_qp_init_attr *init_attr), (qp, attr, attr_mask, init_attr)) \
	X(modify_qp, int, ENOMEM, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask), \
	  (qp, attr, attr_mask)) \
	X(get_cq_event, int, -1, \
	  (struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context), \
	  (channel, cq, cq_context)) \
	X(get_async_event, int, -1, (struct ibv_context *context, struct ibv_async_event *event), \
	  (context, event))

/* These are inline in verbs.h, and reach the driver by other names. */
#define SHIM_INLINE(X) \
	X(query_gid_table, ssize_t, -ENOMEM, (struct ibv_context *context, \
	  struct ibv_gid_entry *entries, size_t max_entries), (context, entries, max_entries)) \
	X(query_port, int, ENOMEM, \
	  (struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size), \
	  (context, port, attr, size)) \
	X(post_send, int, (*bad = wr, ENOMEM), \
	  (struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad), (qp, wr, bad)) \
	X(post_recv, int, (*bad = wr, ENOMEM), \
	  (struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad), (qp, wr, bad)) \
	X(post_srq_recv, int, (*bad = wr, ENOMEM), \
	  (struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad), (srq, wr, bad)) \
	X(req_notify_cq, int, ENOMEM, (struct ibv_cq *cq, int solicited), (cq, solicited)) \
	X(poll_cq, int, -1, (struct ibv_cq *cq, int count, struct ibv_wc *wc), (cq, count, wc))
/* clang-format on */

#define SHIM_CALLS(X) SHIM_MAKERS(X) SHIM_RELEASERS(X) SHIM_PLAIN(X) SHIM_INLINE(X)

#define SHIM_ENUM(name, type, failure, params, args) SHIM_##name,
enum shim_call {
	SHIM_CALLS(SHIM_ENUM) SHIM_CALL_COUNT
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are declarators */
#define SHIM_FIELD(name, type, failure, params, args) type(*name) params;
struct shim_verbs {
	SHIM_CALLS(SHIM_FIELD)
	void (*ack_async_event)(struct ibv_async_event *event);
};

/* The table that calls enter. Change it only while no other thread makes verbs calls. */
struct shim_verbs *shim_top(void);

/* Starts a layer: saves the present table in @next, and returns the one to change. */
static inline struct shim_verbs *shim_layer_add(struct shim_verbs *next)
{
	*next = *shim_top();
	return shim_top();
}

/* Ends the process: a test must not go on with a shim that does half its job. */
_Noreturn void shim_die(const char *why);

#endif
