/* SPDX-License-Identifier: BSD-2-Clause */
/* Extensions of the ucm provider. fi_ucm(7) describes each, with an example. */
#ifndef FI_EXT_UCM_H
#define FI_EXT_UCM_H

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_PROV_SPECIFIC_UCM (0x0c3 << 16)

/* Most bytes of private data in a connect, accept or reject. */
#define FI_UCM_CM_DATA_SIZE 68

/* Options of fi_setopt() and fi_getopt() at level FI_OPT_ENDPOINT. */
enum {
	/* 0 to FI_UCM_CM_DATA_SIZE bytes; passive endpoint, before fi_setname() or fi_listen(). */
	FI_OPT_UCM_DISCRIMINATOR = -FI_PROV_SPECIFIC_UCM,
	/* struct fi_ucm_remote_filter; passive endpoint, before fi_setname() or fi_listen(). */
	FI_OPT_UCM_REMOTE_FILTER,
	/* bool; active endpoint, before fi_enable(). */
	FI_OPT_UCM_PEER_CONNECT,
	/* struct fi_ucm_read_depth; active endpoint, before fi_connect() or fi_accept(). */
	FI_OPT_UCM_READ_DEPTH,
	/* struct fi_ucm_alt_path; connected endpoint. */
	FI_OPT_UCM_ALT_PATH,
	/* bool; active endpoint, before fi_enable(). */
	FI_OPT_UCM_SINGLE_PATH,
};

/* The requesters that a listener takes. A field of zeros matches any. */
struct fi_ucm_remote_filter {
	uint8_t gid[16];
	uint16_t lid; /* host order */
};

/* RDMA reads and atomics in flight on a connection. */
struct fi_ucm_read_depth {
	uint8_t responder_resources; /* those of the peer that this side serves */
	uint8_t initiator_depth;     /* those that this side issues */
};

/* A second path for a connection, between other ports of the same two adapters. */
struct fi_ucm_alt_path {
	uint8_t remote_gid[16];
	uint16_t remote_lid; /* host order */
	uint8_t local_port;  /* port number on this endpoint's adapter, from 1 */
	uint8_t sl;
};

/* EQ events. Each is a struct fi_eq_entry that names the endpoint and its context. */
/* An alternate path was loaded (data is 0) or not (data is a positive libfabric error). */
#define FI_UCM_ALT_PATH_DONE ((uint32_t)-FI_PROV_SPECIFIC_UCM)
/* The connection moved to its alternate path. */
#define FI_UCM_PATH_MIGRATED (FI_UCM_ALT_PATH_DONE + 1)

/*
 * The cause in the prov_errno of an error entry: an enum fi_ucm_cause on an EQ, and an enum
 * ibv_wc_status on a CQ. The other bits let fi_eq_strerror() and fi_cq_strerror() name the peer.
 */
#define FI_UCM_CAUSE(prov_errno) ((prov_errno)&0xff)

/* Why a connection was not made, or a listener or datagram endpoint failed. More may be added. */
enum fi_ucm_cause {
	FI_UCM_CAUSE_DISCONNECTED = 1,   /* the peer connected, and closed at once */
	FI_UCM_CAUSE_REJECTED = 2,       /* by the peer's application */
	FI_UCM_CAUSE_NO_LISTENER = 3,    /* the peer's process has no listener for this request */
	FI_UCM_CAUSE_CANCELLED = 4,      /* the peer gave up during the handshake */
	FI_UCM_CAUSE_PEER_FAILED = 5,    /* the peer could not set up its side */
	FI_UCM_CAUSE_INCOMPATIBLE = 6,   /* endpoint type or read depth cannot be agreed */
	FI_UCM_CAUSE_TIMED_OUT = 7,      /* no answer by the deadline */
	FI_UCM_CAUSE_PEER_DEAD = 8,      /* the peer stopped answering */
	FI_UCM_CAUSE_PEER_RESTARTED = 9, /* another process has the peer's address */
	FI_UCM_CAUSE_QP_FAILED = 10,     /* the local QP failed */
	FI_UCM_CAUSE_SHUTDOWN = 64,      /* by this side */
	FI_UCM_CAUSE_NO_SERVICE = 65,    /* the host has no listener on that port */
	FI_UCM_CAUSE_NO_HOST = 66,       /* the host does not answer the look-up */
	FI_UCM_CAUSE_LOCAL = 67,         /* this side could not start the handshake */
	FI_UCM_CAUSE_DEVICE_GONE = 68,   /* the adapter was removed or has failed */
};

/*
 * A datagram endpoint shakes hands with many peers, so its events say which one they are about.
 * This structure starts the data of its FI_CONNECTED events and the err_data of its error
 * events. The peer's private data follows it. Copy it out: event data need not be aligned.
 */
struct fi_ucm_dgram_peer {
	/* What fi_connect() was given, or dest_addr of the request, padded with zeros. */
	struct sockaddr_in6 name;
	/* The peer's datagram endpoint as a native name, for fi_av_insert(); zero in an error. */
	struct sockaddr_in6 data_addr;
};

/* Name for fi_open_ops() on a domain. It yields a struct fi_ucm_ops_counters. */
#define FI_UCM_COUNTER_OPS "ucm_counters_v1"

/* Counters of the domain's port, summed over this process. Names are stable; indexes are not. */
struct fi_ucm_ops_counters {
	size_t size;
	/* The name of counter @index, from 0, or NULL past the last. */
	const char *(*name)(size_t index);
	/* Returns 0, or -FI_ENOENT for an unknown name. */
	int (*read)(struct fid_domain *domain, const char *name, uint64_t *value);
};

#ifdef __cplusplus
}
#endif

#endif
