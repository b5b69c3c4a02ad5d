/* SPDX-License-Identifier: BSD-2-Clause */
/* What every type of active endpoint has: its bindings, name, state and lock. */
#ifndef UCM_OFI_EP_EP_H
#define UCM_OFI_EP_EP_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_endpoint.h>

#include "base/macros.h"
#include "ofi/core/cq.h"
#include "ofi/core/eq.h"
#include "util/lock.h"

struct ucm_ep;
struct ucm_buffers;
struct ucm_operands;
struct ucm_transmit;

enum ucm_ep_state {
	UCM_EP_IDLE,
	UCM_EP_ENABLED, /* takes receives */
	UCM_EP_CONNECTING,
	UCM_EP_READY, /* takes sends too; a connectionless endpoint is ready once enabled */
	UCM_EP_ENDED, /* takes operations only to cancel them */
};

/* One direction of an endpoint. */
struct ucm_ep_side {
	struct ucm_cq *cq;
	_Atomic uint64_t op_flags;
	uint64_t op_flags_allowed;
	size_t iov_limit;
	uint32_t size;
	bool selective;
};

/* What differs by type of endpoint. */
struct ucm_ep_ops {
	/* These three run under the endpoint's lock. bind gets what the others do not. */
	int (*bind_cntr)(struct ucm_ep *ep, struct fid *fid, uint64_t flags); /* optional */
	int (*bind)(struct ucm_ep *ep, struct fid *fid);
	int (*enable)(struct ucm_ep *ep);
	/* Calls ucm_ep_destroy(), and frees the endpoint. */
	void (*close)(struct ucm_ep *ep);
	/* For a type that uses the shared tables of calls. They hold no lock. */
	ssize_t (*send)(struct ucm_ep *ep, const struct ucm_transmit *op);
	ssize_t (*recv)(struct ucm_ep *ep, const struct ucm_buffers *buffers, void *context,
	                uint64_t flags);
	ssize_t (*rma)(struct ucm_ep *ep, const struct ucm_transmit *op, uint64_t addr,
	               uint64_t key);
	ssize_t (*atomic)(struct ucm_ep *ep, uint64_t family, const struct fi_msg_atomic *msg,
	                  const struct ucm_operands *operands, uint64_t flags);
};

/* Embedded in the endpoint of each type. */
struct ucm_ep {
	struct fid_ep fid;
	const struct ucm_ep_ops *ops;

	/* Fixed once the endpoint is enabled; until then under the lock. */
	struct ucm_domain *domain;
	uint64_t caps;
	size_t inject_size;
	size_t max_msg_size;
	struct ucm_ep_side tx;
	struct ucm_ep_side rx;

	_Atomic enum ucm_ep_state state;
	struct ucm_event_source events; /* under the EQ's lock */

	struct ucm_lock lock; /* guards the rest */
	struct ucm_eq *eq;    /* fixed once bound */
	struct ucm_name name;
	struct ucm_service *service;  /* the UDP port of a plain name */
	struct ucm_addr default_peer; /* dest_addr of its fi_info; zeros if none */
};

static inline struct ucm_ep *ucm_ep_of(struct fid *fid)
{
	return ucm_container_of(fid, struct ucm_ep, fid.fid);
}

/* Whether an operation with @flags is reported when it succeeds: FI_COMPLETION or 0. */
static inline uint64_t ucm_ep_reports(const struct ucm_ep_side *side, uint64_t flags)
{
	return side->selective ? flags & FI_COMPLETION : FI_COMPLETION;
}

/*
 * Fills in a zeroed @ep from @info, with the domain's name and no port. Every table of the fid but
 * its own and msg refuses all calls, until the caller replaces it. On failure there is nothing to
 * destroy.
 */
int ucm_ep_init(struct ucm_ep *ep, struct ucm_domain *domain, const struct fi_info *info,
                const struct ucm_ep_ops *ops, void *context);
/* Releases the name, the EQ and the CQs. */
void ucm_ep_destroy(struct ucm_ep *ep);
/* Takes the name of @info's src_addr, or that of the passive endpoint that is its handle. */
int ucm_ep_take_name(struct ucm_ep *ep, const struct fi_info *info);

/* fi_setname() and fi_getname() of an endpoint whose name is complete once it is enabled. */
int ucm_ep_setname(fid_t fid, void *addr, size_t len);
int ucm_ep_getname(fid_t fid, void *addr, size_t *len);

/* Fails unless the endpoint has yet to be enabled, as binding requires. */
int ucm_ep_check_idle(const struct ucm_ep *ep);
/* The opposite, for fi_getname(). */
int ucm_ep_check_named(const struct ucm_ep *ep);
int ucm_ep_check_cqs(const struct ucm_ep *ep);
/* Binds the domain's EQ to an endpoint that has none. False if there is none to be had. */
bool ucm_ep_find_eq(struct ucm_ep *ep);
/* Makes the name that fi_getname() gives lead to the native one, which must be complete. */
int ucm_ep_publish(struct ucm_ep *ep);

#endif
