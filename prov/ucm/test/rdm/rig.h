/* SPDX-License-Identifier: BSD-2-Clause */
/* Three engines on a network that loses only what a test tells it to. */
#ifndef UCM_TEST_RDM_RIG_H
#define UCM_TEST_RDM_RIG_H

#include <criterion/criterion.h>
#include <errno.h>

#include "../sim/heap.h"
#include "../sim/rdm/pipe.h"
#include "rdm/engine.h"

#define RIG_DELAY 10
#define RIG_KEY 5
#define RIG_BASE 0x10000 /* the address of a station's memory */
#define RIG_SUM 1        /* the one atomic op, on 64-bit numbers */
#define RIG_KEEPALIVE (20 * UCM_SECOND)

/* The context of a send or a receive, and how it ended. */
struct op {
	int completions;
	int err;
	uint64_t when;
	struct ucm_rdm_completion last;
};

struct station {
	union {
		struct host host;
		struct pipe_host pipes;
	};
	struct ucm_rdm_config config;
	uint64_t counters[UCM_RDM_COUNTERS];
	int route;                    /* the answer to that action */
	enum ucm_rdm_verdict verdict; /* the answer to a probe */
	struct ucm_rdm_peer *probed;
	struct task probe;
	bool deaf;
	uint32_t lose; /* bit N: the Nth packet from now that it sends */
	int ended;     /* the last session's error */
	size_t lost;
	unsigned long clock_reads;
	size_t peers_closed;
	uint8_t last[UCM_RDM_MTU_MAX]; /* the packet that it sent last */
	size_t last_len;

	alignas(uint64_t) uint8_t memory[1 << 18];
	unsigned int access;    /* that its region allows */
	unsigned int maps_left; /* until the region is closed; 0 for no limit */
	size_t applied_count;
	struct ucm_rdm_applied applied; /* the last */
};

extern struct clock rig_clock;
extern struct station a, b, c;
/* No two windows of it are alike. */
extern uint8_t pattern[1 << 20];

void rig_begin(void);
/* Checks that nothing has leaked. */
void rig_end(void);
/* Replaces the engine without a word to its peers, and applies the station's config. */
void restart(struct station *station);
void run_for(uint64_t time);
struct ucm_rdm_peer *peer_of(struct station *station, const struct station *other);

/* Tagged, from the start of the pattern. @op may be NULL. */
int send_to(struct station *from, struct ucm_rdm_peer *to, uint64_t tag, size_t len,
            enum ucm_rdm_level level, struct op *op);
void inject(struct station *from, struct station *to, uint64_t tag, size_t len);
void post(struct station *station, struct ucm_rdm_peer *from, uint64_t tag, uint64_t ignore,
          void *buffer, size_t len, struct op *op);
/* Opens a session between the two, and lets it go idle. */
void acquaint(struct station *one, struct station *other);

/* Restarts all three with this cap on connections. */
void allow_connections(uint32_t cap, uint32_t promote_after);
/* Acquaints the two, which promote at the first message. */
void connect_pair(struct station *one, struct station *other);
enum ucm_rdm_path path_of(struct station *station, const struct station *other);
/* For @len bytes at @offset in the memory of @to. */
struct ucm_rdm_rma rma_to(struct station *from, struct station *to, const struct iovec *iov,
                          size_t offset, struct op *op);
void write_to(struct station *from, struct station *to, void *buffer, size_t len, size_t offset,
              struct op *op);
void read_from(struct station *from, struct station *to, void *buffer, size_t len, size_t offset,
               struct op *op);

#define counted(station, name) ((station).counters[UCM_COUNT_rdm_##name])
#define expect_done(op, error)                                                                    \
	cr_assert((op).completions == 1 && (op).err == (error), #op ": %d completions, error %d", \
	          (op).completions, (op).err)

#endif
