/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One engine, and a far end that the test plays by hand. All that the engine does goes into a
 * log: ops that it sends in capitals, actions in lower case.
 */
#ifndef UCM_TEST_RIG_H
#define UCM_TEST_RIG_H

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "../sim/cm/host.h"
#include "../sim/heap.h"
#include "cm/state.h"

#define NEAR 0
#define FAR 1
#define SERVICE 7
#define NEAR_QPN 0x111
#define FAR_PSN 0xabcdef
#define UDAPL 0 /* as an incarnation */

struct rig {
	uint64_t now;
	struct ucm_cm_config config; /* for the next rig_restart() */
	struct host *host;
	struct ucm_cm *cm;
	struct ucm_cm_listener *listener; /* on SERVICE */
	struct link *link;                /* the newest */
	bool actions_fail;
	uint64_t data_until; /* the far end sends data all the time before this */

	/* The two ends of the connection that messages are made for. */
	struct ucm_end near;
	struct ucm_end far;
	bool datagram;

	struct ucm_msg sent; /* the last */
	uint8_t sent_bytes[UCM_CM_DATAGRAM_MAX];
	char log[4096];
};

extern struct rig rig;

/* Fixtures. The second checks that nothing has leaked. */
void rig_start(void);
void rig_stop(void);
/* Replaces the engine with one made from @rig.config. */
void rig_restart(void);

/* Returns the log and empties it. */
const char *rig_log(void);
#define expect_log(text) expect_text(rig_log(), text, __FILE__, __LINE__)
void expect_text(const char *actual, const char *expected, const char *file, int line);
/* How often @word is in the log, which it leaves as it is. */
int logged(const char *word);
#define counted(name) HOST_COUNT(rig.host, name)
/* The state of the record with @link's id. */
const char *state_of(const struct link *link);

struct ucm_msg far_msg(enum ucm_cm_opcode op);
void deliver(const struct ucm_msg *msg);
void deliver_bytes(const struct ucm_cm_route *from, const void *bytes, size_t len);
void hear(enum ucm_cm_opcode op);
void hear_because(enum ucm_cm_opcode op, enum ucm_reason reason);
/* Runs timers, each at its time. */
void pass(uint64_t time);
/* Moves to the next timer and runs it. Returns how long that took. */
uint64_t tick(void);
/* Runs timers until @word is in the log, for at most ten minutes. Returns how long that took. */
uint64_t await(const char *word);

extern const struct ucm_cm_conn_param near_param;
struct ucm_cm_connect_attr far_attr(void);
/* Each of these begins a new connection. */
struct link *begin_connect_with(const struct ucm_cm_connect_attr *attr);
struct link *begin_connect(void);
struct ucm_msg new_req(void);
struct link *get_request(void);
/* Takes it to @state, on the side that @active names where both have it, and empties the log. */
struct link *reach(enum ucm_state state, bool active);

#endif
