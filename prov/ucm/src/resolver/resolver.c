/* SPDX-License-Identifier: BSD-2-Clause */
#include "resolver/resolver.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>
#include <uthash.h>

#include "base/macros.h"
#include "resolver/cache.h"
#include "resolver/udp.h"
#include "util/os.h"

/*
 * The wait after a send doubles from FIRST_WAIT through STAGES values. A question ends when its
 * waits add up to TIMEOUT, and not by the clock, so that a process that was stopped loses none.
 */
#define FIRST_WAIT (16 * UCM_MSEC)
#define STAGES 6U
#define TIMEOUT (30 * UCM_SECOND)
/* Refusals of one name count as a run while they are no further apart than this. */
#define REFUSAL_MEMORY (2 * UCM_SECOND)
/* Datagrams read from a socket, or resent, in one call: a flood must not hold the caller. */
#define BATCH 64
#define EVENTS 16

struct channel {
	int fd;
	struct ucm_service *service; /* NULL for a socket that asks */
};

struct ucm_service {
	struct channel channel;
	struct ucm_addr plain;
	struct ucm_addr answer;
	size_t refs;
	LIST_HEAD(, ucm_service_hook) hooks;
	uint8_t alias[16]; /* zeros if it has none */
	LIST_ENTRY(ucm_service) link;
};

/* A question. Until it has finished it is in both hashes and in the queue of its stage. */
struct ucm_resolver_entry {
	struct ucm_addr plain;
	struct ucm_addr native;
	uint64_t nonce;
	uint64_t due;
	uint64_t waited;
	unsigned int sends;
	unsigned int stage;
	int row; /* the watcher's */
	int err; /* the outcome; before that, what to report if no answer comes */
	bool finished;
	LIST_HEAD(lookup_list, ucm_lookup) waiting; /* newest first */
	TAILQ_ENTRY(ucm_resolver_entry) link;
	UT_hash_handle plain_hh;
	UT_hash_handle nonce_hh;
};

TAILQ_HEAD(entry_queue, ucm_resolver_entry);

struct ucm_resolver {
	struct ucm_counters *counters;
	int epoll_fd;
	struct channel ipv4;
	struct channel ipv6;
	LIST_HEAD(service_list, ucm_service) services;
	struct ucm_name_cache cache;
	struct ucm_name_cache refused;
	const struct ucm_resolver_watcher *watcher; /* may be NULL */
	void *watcher_arg;
	struct ucm_resolver_entry *by_plain;
	struct ucm_resolver_entry *by_nonce;
	/* Within a stage all waits are equal, so each queue is in the order of its due times. */
	struct entry_queue stages[STAGES];
	struct entry_queue finished;
	uint64_t first_wait; /* varied, so that the processes of a job do not resend together */
};

int ucm_resolver_create(struct ucm_counters *counters, struct ucm_resolver **resolver)
{
	struct ucm_resolver *created;
	uint16_t jitter;
	const int err = ucm_random(&jitter, sizeof(jitter));

	if (err)
		return err;
	created = calloc(1, sizeof(*created));
	if (!created)
		return -ENOMEM;
	created->counters = counters;
	created->epoll_fd = created->ipv4.fd = created->ipv6.fd = -1;
	created->first_wait = FIRST_WAIT - FIRST_WAIT / 8 + jitter % (FIRST_WAIT / 4);
	ucm_name_cache_init(&created->cache);
	ucm_name_cache_init(&created->refused);
	for (size_t stage = 0; stage < STAGES; stage++)
		TAILQ_INIT(&created->stages[stage]);
	TAILQ_INIT(&created->finished);
	*resolver = created;
	return 0;
}

void ucm_resolver_destroy(struct ucm_resolver *resolver)
{
	if (resolver->ipv4.fd >= 0)
		ucm_udp_close(resolver->ipv4.fd);
	if (resolver->ipv6.fd >= 0)
		ucm_udp_close(resolver->ipv6.fd);
	if (resolver->epoll_fd >= 0)
		close(resolver->epoll_fd);
	ucm_name_cache_clear(&resolver->cache);
	ucm_name_cache_clear(&resolver->refused);
	free(resolver);
}

void ucm_resolver_watch(struct ucm_resolver *resolver, const struct ucm_resolver_watcher *watcher,
                        void *arg)
{
	resolver->watcher = watcher;
	resolver->watcher_arg = arg;
}

int ucm_resolver_fd(const struct ucm_resolver *resolver)
{
	return resolver->epoll_fd;
}

/* Takes over @fd, which may be the negative errno of a failure to open it. */
static int channel_open(struct ucm_resolver *resolver, struct channel *channel, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = channel };

	if (fd < 0)
		return fd;
	if (resolver->epoll_fd < 0)
		resolver->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (resolver->epoll_fd < 0 || epoll_ctl(resolver->epoll_fd, EPOLL_CTL_ADD, fd, &event)) {
		const int err = -errno;

		ucm_udp_close(fd);
		return err;
	}
	channel->fd = fd;
	return 0;
}

static struct ucm_service *service_find(const struct ucm_resolver *resolver,
                                        const struct ucm_addr *plain)
{
	for (struct ucm_service *service = LIST_FIRST(&resolver->services); service;
	     service = LIST_NEXT(service, link)) {
		if (!memcmp(&service->plain, plain, sizeof(*plain)))
			return service;
		if (service->plain.port == plain->port && ucm_addr_is_any(&service->plain) &&
		    ucm_addr_is_any(plain))
			return service;
	}
	return NULL;
}

int ucm_resolver_publish(struct ucm_resolver *resolver, struct ucm_addr *plain, bool share,
                         struct ucm_service **service)
{
	struct ucm_service *found = share ? service_find(resolver, plain) : NULL;

	if (ucm_addr_is_native(plain))
		return -EINVAL;
	if (!found) {
		int err;

		found = calloc(1, sizeof(*found));
		if (!found)
			return -ENOMEM;
		found->plain = *plain;
		found->channel.service = found;
		err = channel_open(resolver, &found->channel, ucm_udp_open_server(&found->plain));
		if (err) {
			free(found);
			return err;
		}
		LIST_INSERT_HEAD(&resolver->services, found, link);
	}
	found->refs++;
	plain->port = found->plain.port;
	*service = found;
	return 0;
}

struct ucm_addr *ucm_service_answer(struct ucm_service *service)
{
	return &service->answer;
}

void ucm_service_set_alias(struct ucm_service *service, const uint8_t ipv4[16])
{
	memcpy(service->alias, ipv4, sizeof(service->alias));
}

bool ucm_resolver_alias(const struct ucm_resolver *resolver, uint8_t ipv4[16])
{
	for (const struct ucm_service *service = LIST_FIRST(&resolver->services); service;
	     service = LIST_NEXT(service, link)) {
		if (!ucm_gid_is_zero(service->alias)) {
			memcpy(ipv4, service->alias, sizeof(service->alias));
			return true;
		}
	}
	return false;
}

void ucm_service_hook_add(struct ucm_service *service, struct ucm_service_hook *hook)
{
	LIST_INSERT_HEAD(&service->hooks, hook, link);
}

void ucm_service_hook_remove(struct ucm_service_hook *hook)
{
	LIST_REMOVE(hook, link);
}

void ucm_resolver_withdraw(struct ucm_resolver *resolver, struct ucm_service *service)
{
	if (--service->refs)
		return;
	/* Closing alone would leave the socket in the set while a forked child has it open. */
	epoll_ctl(resolver->epoll_fd, EPOLL_CTL_DEL, service->channel.fd, NULL);
	ucm_udp_close(service->channel.fd);
	LIST_REMOVE(service, link);
	free(service);
}

static bool service_answer(struct ucm_resolver *resolver, struct ucm_service *service,
                           struct ucm_udp_packet *packet)
{
	struct ucm_service_hook *hook = LIST_FIRST(&service->hooks);
	struct ucm_resolver_msg msg;
	uint8_t asked[16] = { 0 };

	if (ucm_resolver_decode(packet->data, packet->len, &msg) ||
	    msg.op != UCM_RESOLVER_QUESTION || !service->answer.qpn)
		return false;
	msg.op = UCM_RESOLVER_ANSWER;
	msg.name = service->answer;
	if (ucm_udp_destination(packet, asked) && hook)
		hook->asked(hook, asked, &msg.name);
	ucm_resolver_encode(&msg, packet->data);
	if (ucm_udp_reply(service->channel.fd, packet))
		return false;
	if (!ucm_gid_is_zero(service->alias) && ucm_gid_is_ipv4(asked) &&
	    !ucm_gid_is_loopback(asked))
		ucm_service_set_alias(service, asked);
	ucm_count(&resolver->counters->resolver_answers);
	return true;
}

static void entry_queue(struct ucm_resolver *resolver, struct ucm_resolver_entry *entry,
                        unsigned int stage, uint64_t now)
{
	entry->stage = MIN(stage, STAGES - 1);
	entry->due = now + (resolver->first_wait << entry->stage);
	TAILQ_INSERT_TAIL(&resolver->stages[entry->stage], entry, link);
}

/* Sends the question, and queues it for its next turn even if that fails. */
static int entry_send(struct ucm_resolver *resolver, struct ucm_resolver_entry *entry, uint64_t now)
{
	const struct ucm_resolver_msg msg = { .op = UCM_RESOLVER_QUESTION, .nonce = entry->nonce };
	const bool ipv4 = ucm_gid_is_ipv4(entry->plain.gid);
	struct channel *channel = ipv4 ? &resolver->ipv4 : &resolver->ipv6;
	uint8_t datagram[UCM_RESOLVER_DATAGRAM];
	int err = 0;

	entry_queue(resolver, entry, entry->sends++, now);
	entry->waited += entry->due - now;
	if (resolver->watcher && entry->sends > 1)
		resolver->watcher->resent(resolver->watcher_arg, entry->row, entry->sends - 1);

	if (channel->fd < 0)
		err = channel_open(resolver, channel, ucm_udp_open_client(ipv4));
	if (err)
		return err;
	ucm_resolver_encode(&msg, datagram);
	ucm_count(&resolver->counters->resolver_questions);
	return ucm_udp_send(channel->fd, &entry->plain, datagram);
}

static void entry_unlink(struct ucm_resolver *resolver, struct ucm_resolver_entry *entry)
{
	HASH_DELETE(plain_hh, resolver->by_plain, entry);
	HASH_DELETE(nonce_hh, resolver->by_nonce, entry);
	TAILQ_REMOVE(&resolver->stages[entry->stage], entry, link);
	if (resolver->watcher)
		resolver->watcher->ended(resolver->watcher_arg, entry->row);
}

static void entry_finish(struct ucm_resolver *resolver, struct ucm_resolver_entry *entry, int err)
{
	entry_unlink(resolver, entry);
	entry->err = err;
	entry->finished = true;
	TAILQ_INSERT_TAIL(&resolver->finished, entry, link);
}

static int entry_index(struct ucm_resolver *resolver, struct ucm_resolver_entry *entry)
{
	HASH_ADD(plain_hh, resolver->by_plain, plain, sizeof(entry->plain), entry);
	if (!entry->plain_hh.tbl)
		return -ENOMEM;
	HASH_ADD(nonce_hh, resolver->by_nonce, nonce, sizeof(entry->nonce), entry);
	if (entry->nonce_hh.tbl)
		return 0;
	HASH_DELETE(plain_hh, resolver->by_plain, entry);
	return -ENOMEM;
}

/*
 * ofi_rxm connects again as soon as it is refused. So from the second refusal in a run, the next
 * question is held back, for twice as long each time. The old refusal is never given as the answer.
 */
static bool entry_hold_back(struct ucm_resolver *resolver, struct ucm_resolver_entry *entry,
                            uint64_t now)
{
	const struct ucm_refusals run = ucm_name_cache_refusals(&resolver->refused, &entry->plain);

	if (run.count < 2 ||
	    now >= run.last + (resolver->first_wait << MIN(run.count - 2, STAGES - 1)))
		return false;
	entry_queue(resolver, entry, run.count - 2, now);
	return true;
}

static void refusal_note(struct ucm_resolver *resolver, const struct ucm_addr *plain, uint64_t now)
{
	struct ucm_refusals run = ucm_name_cache_refusals(&resolver->refused, plain);

	run.count = now < run.last + REFUSAL_MEMORY ? MIN(run.count, STAGES) + 1 : 1;
	run.last = now;
	ucm_name_cache_set_refusals(&resolver->refused, plain, run);
}

static int entry_start(struct ucm_resolver *resolver, const struct ucm_addr *plain, uint64_t now,
                       struct ucm_resolver_entry **started)
{
	struct ucm_resolver_entry *entry = calloc(1, sizeof(*entry));
	int err;

	if (!entry)
		return -ENOMEM;
	entry->plain = *plain;
	entry->err = -ETIMEDOUT;
	err = ucm_random(&entry->nonce, sizeof(entry->nonce));
	if (err)
		goto free_entry;
	err = entry_index(resolver, entry);
	if (err)
		goto free_entry;
	if (resolver->watcher)
		entry->row = resolver->watcher->started(resolver->watcher_arg, plain, now);
	if (!entry_hold_back(resolver, entry, now))
		err = entry_send(resolver, entry, now);
	if (err)
		goto unlink_entry;
	*started = entry;
	return 0;

unlink_entry:
	entry_unlink(resolver, entry);
free_entry:
	free(entry);
	return err;
}

int ucm_resolver_lookup(struct ucm_resolver *resolver, const struct ucm_addr *plain,
                        struct ucm_lookup *lookup, uint64_t now, struct ucm_addr *native)
{
	struct ucm_resolver_entry *entry;

	if (ucm_addr_is_native(plain) || !plain->port)
		return -EINVAL;
	if (ucm_name_cache_get(&resolver->cache, plain, native)) {
		ucm_count(&resolver->counters->resolver_cache_hits);
		return 0;
	}
	HASH_FIND(plain_hh, resolver->by_plain, plain, sizeof(*plain), entry);
	if (!entry) {
		const int err = entry_start(resolver, plain, now, &entry);

		if (err)
			return err;
	}
	lookup->entry = entry;
	LIST_INSERT_HEAD(&entry->waiting, lookup, link);
	return -EINPROGRESS;
}

void ucm_resolver_cancel(struct ucm_resolver *resolver, struct ucm_lookup *lookup)
{
	struct ucm_resolver_entry *entry = lookup->entry;

	if (!entry)
		return;
	LIST_REMOVE(lookup, link);
	lookup->entry = NULL;
	if (!entry->finished && LIST_EMPTY(&entry->waiting)) {
		entry_unlink(resolver, entry);
		free(entry);
	}
}

void ucm_resolver_forget(struct ucm_resolver *resolver, const struct ucm_addr *plain)
{
	ucm_name_cache_drop(&resolver->cache, plain);
}

/*
 * The nonce alone ties a datagram to its question. The source cannot: a wildcard, a link-local
 * address or a translated one is answered from another, and whoever sees the nonce can forge it.
 */
static struct ucm_resolver_entry *entry_match(const struct ucm_resolver *resolver,
                                              const struct ucm_udp_packet *packet,
                                              enum ucm_resolver_op op, struct ucm_resolver_msg *msg)
{
	struct ucm_resolver_entry *entry;

	if (ucm_resolver_decode(packet->data, packet->len, msg) || msg->op != op)
		return NULL;
	HASH_FIND(nonce_hh, resolver->by_nonce, &msg->nonce, sizeof(msg->nonce), entry);
	return entry;
}

static bool take_answer(struct ucm_resolver *resolver, const struct ucm_udp_packet *packet)
{
	struct ucm_resolver_msg msg;
	struct ucm_resolver_entry *entry = entry_match(resolver, packet, UCM_RESOLVER_ANSWER, &msg);

	if (!entry)
		return false;
	entry->native = msg.name;
	ucm_name_cache_drop(&resolver->refused, &entry->plain);
	ucm_name_cache_put(&resolver->cache, &entry->plain, &entry->native);
	entry_finish(resolver, entry, 0);
	return true;
}

/* Only a refusal is final. "Unreachable" also comes of a few lost ARP packets. */
static void take_bounce(struct ucm_resolver *resolver, const struct ucm_udp_packet *packet, int err)
{
	struct ucm_resolver_msg msg;
	struct ucm_resolver_entry *entry =
	        entry_match(resolver, packet, UCM_RESOLVER_QUESTION, &msg);

	if (entry && err == -ECONNREFUSED)
		entry_finish(resolver, entry, err);
	else if (entry)
		entry->err = err;
}

static void channel_read(struct ucm_resolver *resolver, const struct channel *channel,
                         bool has_bounces)
{
	struct ucm_udp_packet packet;
	int err;

	for (int i = 0; has_bounces && i < BATCH; i++) {
		if (!ucm_udp_receive_bounce(channel->fd, &packet, &err))
			break;
		take_bounce(resolver, &packet, err);
	}
	for (int i = 0; i < BATCH && ucm_udp_receive(channel->fd, &packet); i++) {
		const bool taken = channel->service
		                           ? service_answer(resolver, channel->service, &packet)
		                           : take_answer(resolver, &packet);

		if (!taken)
			ucm_count(&resolver->counters->drop_resolver);
	}
}

static struct ucm_resolver_entry *earliest(const struct ucm_resolver *resolver)
{
	struct ucm_resolver_entry *first = NULL;

	for (size_t stage = 0; stage < STAGES; stage++) {
		struct ucm_resolver_entry *head = TAILQ_FIRST(&resolver->stages[stage]);

		if (head && (!first || head->due < first->due))
			first = head;
	}
	return first;
}

uint64_t ucm_resolver_next_timer(const struct ucm_resolver *resolver)
{
	const struct ucm_resolver_entry *entry = earliest(resolver);

	return entry ? entry->due : UCM_NEVER;
}

static void expire(struct ucm_resolver *resolver, uint64_t now)
{
	for (int i = 0; i < BATCH; i++) {
		struct ucm_resolver_entry *entry = earliest(resolver);
		int err;

		if (!entry || entry->due > now)
			return;
		if (entry->waited >= TIMEOUT) {
			entry_finish(resolver, entry, entry->err);
			continue;
		}
		TAILQ_REMOVE(&resolver->stages[entry->stage], entry, link);
		err = entry_send(resolver, entry, now);
		if (err)
			entry->err = err;
	}
}

/* Tells the callers in the order that they asked. Each may cancel those still to be told. */
static void entry_report(struct ucm_resolver_entry *entry)
{
	struct lookup_list in_order = LIST_HEAD_INITIALIZER(in_order);
	struct ucm_lookup *lookup;

	while ((lookup = LIST_FIRST(&entry->waiting))) {
		LIST_REMOVE(lookup, link);
		LIST_INSERT_HEAD(&in_order, lookup, link);
	}
	while ((lookup = LIST_FIRST(&in_order))) {
		LIST_REMOVE(lookup, link);
		lookup->entry = NULL;
		lookup->done(lookup, entry->err, &entry->native);
	}
}

void ucm_resolver_progress(struct ucm_resolver *resolver, uint64_t now)
{
	struct epoll_event events[EVENTS];
	struct ucm_resolver_entry *next;
	int ready;

	if (resolver->epoll_fd < 0)
		return;
	ready = epoll_wait(resolver->epoll_fd, events, EVENTS, 0);
	for (int i = 0; i < ready; i++)
		channel_read(resolver, events[i].data.ptr, events[i].events & EPOLLERR);
	expire(resolver, now);

	/* Callers run last, when nothing that they may free is in use. They finish no question. */
	for (struct ucm_resolver_entry *entry = TAILQ_FIRST(&resolver->finished); entry;
	     entry = next) {
		next = TAILQ_NEXT(entry, link);
		if (entry->err == -ECONNREFUSED)
			refusal_note(resolver, &entry->plain, now);
		entry_report(entry);
		free(entry);
	}
	TAILQ_INIT(&resolver->finished);
}
