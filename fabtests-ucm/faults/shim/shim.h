/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The layers of the verbs shim. A test links the shim and installs layers before it opens a
 * device; the one installed last is nearest to the provider. Other programs preload it:
 *
 *   SHIM_LID=1        shim_lid_install()
 *   SHIM_IB=PORTS     shim_ib_install(PORTS)
 *   SHIM_DELAY=USEC   shim_slow_install() and shim_slow_delay(USEC)
 *   SHIM_COUNT=FILE   shim_calls_install(); at exit, appends lines of "PID CALL COUNT"
 */
#ifndef SHIM_H
#define SHIM_H

#include <stdbool.h>

#include "layer.h"

/* calls.c: counts calls and fails a chosen one. */

void shim_calls_install(void);
const char *shim_call_name(enum shim_call call);
uint64_t shim_calls_made(enum shim_call call);
/* Verbs objects made less those released. */
long shim_calls_live_objects(void);
/* The @nth such call from now, from 1, fails without reaching the device. With 0, none does. */
void shim_calls_fail(enum shim_call call, uint64_t nth);

/*
 * subnet.c: LIDs on Soft-RoCE. The low byte of a LID is a host of the port's own IPv4 /24, the
 * next bit is the port number less one, and LID 0 is this host.
 */

/* Gives a RoCE port a LID and routes by it, for uDAPL, which knows no other way. */
void shim_lid_install(void);
/*
 * Presents each device as an InfiniBand adapter with 1 or 2 @ports: a LID, one GID with no
 * network device, and completions with SLID and SL but no GRH. It refuses a path that has a GRH
 * or lacks a LID. Alternate paths are accepted and go no further.
 */
void shim_ib_install(uint8_t ports);
/* Sets the top bits of every LID, as a subnet manager that renumbers would. */
void shim_ib_renumber(uint16_t base);
/*
 * Makes the port with @lid a virtual function: it needs a GRH on its paths, and a datagram that
 * reaches it without one arrives empty. Every port then takes a GRH that has the right GID.
 */
void shim_ib_require_grh(uint16_t lid);
void shim_ib_gid(uint16_t lid, uint8_t gid[16]);

/* tables.c: tables that Soft-RoCE cannot have. */

/* Presents these P_Keys. A QP may use any index, and really uses the device's only one. */
void shim_pkeys_install(const uint16_t *pkeys, uint16_t count);
/*
 * Lists each GID as RoCE v1 at index 2n and, if @with_v2, as v2 at 2n + 1, as Mellanox adapters
 * do. Without v2, datagrams arrive with the GRH of RoCE v1.
 */
void shim_roce_v1_install(bool with_v2);

/* tap.c: watches QPs and the datagrams of the CM QP: a context's first UD QP that receives. */

enum shim_op {
	SHIM_REQ = 1,
	SHIM_REP,
	SHIM_REJ_USER,
	SHIM_REJ_CM,
	SHIM_RTU,
	SHIM_DREQ,
	SHIM_DREP,
	SHIM_EXTENSION, /* any op that uDAPL does not know */
	SHIM_OP_COUNT
};

#define SHIM_ALWAYS UINT32_MAX

struct shim_datagram {
	size_t len;
	uint8_t bytes[256];
};

struct shim_qp {
	struct ibv_qp *qp;
	int mask; /* the attributes set since the last reset */
	struct ibv_qp_attr attr;
};

void shim_tap_install(void);
/* Loses the next @count datagrams with @op that this process sends. */
void shim_tap_lose(enum shim_op op, uint32_t count);
/* Lost ones included. */
uint32_t shim_tap_sent(enum shim_op op);
struct shim_datagram shim_tap_last(enum shim_op op);
size_t shim_tap_longest(void);
struct ibv_ah_attr shim_tap_last_ah(void);
/* Each returns a record whose qp is NULL if @device has no such QP. */
struct shim_qp shim_tap_cm_qp(const char *device);
/* The RC QP that reached RTS last. */
struct shim_qp shim_tap_connected_qp(const char *device);

/* events.c: asynchronous events that Soft-RoCE never raises. Not in the preloaded library. */

void shim_events_install(void);
void shim_events_raise(struct ibv_context *context, const struct ibv_async_event *event);
/*
 * Does what the kernel does to a context whose device goes away: raises IBV_EVENT_DEVICE_FATAL,
 * hangs up the descriptor, and fails every later command with EIO. Destroying a QP still frees it.
 */
void shim_events_remove_device(struct ibv_context *context);

/* slow.c: the firmware commands of a real adapter: create_qp, create_ah and modify_qp to RTR. */

void shim_slow_install(void);
void shim_slow_delay(unsigned int usec);
/* Holds each @call towards @gid until shim_slow_release(). */
void shim_slow_stall(enum shim_call call, const uint8_t gid[16]);
void shim_slow_release(void);
/* How many calls are being held. */
unsigned int shim_slow_stalled(void);
/* The device has room for only this many more QPs than it holds now. */
void shim_slow_limit_qps(unsigned int more);

#endif
