/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The TCP connection between a member of a qualification and its coordinator. It does not use the
 * fabric under test. Nothing here blocks but channel_connect().
 */
#ifndef FI_UCM_CHANNEL_H
#define FI_UCM_CHANNEL_H

#include <linux/types.h>

#include "../target.h"
#include "util/addr.h"

#define RANK_ANY UINT32_MAX
#define MESSAGE_TEXT_MAX 256
/* The pairs that one member tries at once. */
#define ORDERS_MAX 8

enum message_type {
	MESSAGE_ALIVE,   /* either way, once a second */
	MESSAGE_JOIN,    /* a member's first message */
	MESSAGE_ORDER,   /* to a member: try this peer */
	MESSAGE_RESULT,  /* the answer to an order */
	MESSAGE_VERDICT, /* the coordinator's last message */
	MESSAGE_TYPES
};

/* The parts of a pair's trial, in their order. */
enum stage {
	STAGE_CONNECT,
	STAGE_SEND,
	STAGE_WRITE,
	STAGE_READ,
	STAGE_LOOKUP,
	STAGE_PASSED,
};

/* Addresses are in their text forms. Every text that is received is terminated. */
struct join {
	__be32 rank; /* RANK_ANY without a launcher */
	__be32 size; /* 0 without a launcher */
	__be32 mtu;
	__be32 tclass;
	__be32 sl;
	char host[68];
	char kernel[68];
	char domain[72];
	char kind[32];
	char native[UCM_ADDR_TEXT_MAX];
	char plain[UCM_ADDR_TEXT_MAX];
	char problem[MESSAGE_TEXT_MAX]; /* why it cannot use the provider; empty if it can */
};

struct order {
	__be32 peer;
	char native[UCM_ADDR_TEXT_MAX];
	char plain[UCM_ADDR_TEXT_MAX];
};

struct result {
	__be32 peer;
	__be32 stage; /* where it failed, or STAGE_PASSED */
	__be32 bytes; /* of the operation that failed */
	__be32 err;   /* a positive libfabric error; FI_ECRC for wrong data */
	char detail[MESSAGE_TEXT_MAX];
};

struct verdict {
	__be32 qualified;
	char refusal[MESSAGE_TEXT_MAX]; /* why the member cannot take part; empty if it did */
};

/* Only the part that belongs to the type is sent. */
struct message {
	__be32 magic;
	__be32 type;
	union {
		struct join join;
		struct order order;
		struct result result;
		struct verdict verdict;
	};
};

struct channel {
	int fd; /* -1 once closed */
	uint64_t heard_at;
	uint64_t sent_at;
	size_t filled;
	struct message message;
};

/* Returns a listening socket, or complains and returns -1. An empty host is every address. */
int channel_listen(const struct target *target);
/* Tries again until @deadline, since the coordinator may start later. Complains if it gives -1. */
int channel_connect(const struct target *target, uint64_t deadline);

void channel_open(struct channel *channel, int fd);
void channel_close(struct channel *channel);
/* A failure shows at the next channel_receive(). */
void channel_send(struct channel *channel, enum message_type type, struct message *message);
/*
 * Returns the type of a message, which stays in channel->message until the next call; -EAGAIN;
 * -ECONNRESET at the end of the stream; or -EPROTO.
 */
int channel_receive(struct channel *channel);
/* Call at least once a second. Returns false if the other side has been silent for @timeout. */
bool channel_keep_alive(struct channel *channel, uint64_t timeout);

#endif
