/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Turns a host and port into a native name, and answers that question for local endpoints, over
 * UDP. Nothing blocks. The caller serialises all calls. Functions return 0 or a negative errno.
 */
#ifndef UCM_RESOLVER_RESOLVER_H
#define UCM_RESOLVER_RESOLVER_H

#include <sys/queue.h>

#include "util/addr.h"
#include "util/counters.h"

struct ucm_resolver;
struct ucm_resolver_entry;
struct ucm_service;

/* One caller's wait for an answer. Callers that ask about the same name share one question. */
struct ucm_lookup {
	/*
	 * Runs once, from ucm_resolver_progress(), and may start or cancel any look-up. @err is 0,
	 * -ECONNREFUSED if nothing has the port, -ETIMEDOUT, or why the host cannot be reached.
	 */
	void (*done)(struct ucm_lookup *lookup, int err, const struct ucm_addr *native);
	struct ucm_resolver_entry *entry; /* non-NULL while waiting; zero it before first use */
	LIST_ENTRY(ucm_lookup) link;
};

/* Lets the owner of a service hear which address was asked, and answer with another name. */
struct ucm_service_hook {
	void (*asked)(struct ucm_service_hook *hook, const uint8_t ip[16], struct ucm_addr *answer);
	LIST_ENTRY(ucm_service_hook) link;
};

/* Follows the questions that are out. What started() returns is passed to the other two. */
struct ucm_resolver_watcher {
	int (*started)(void *arg, const struct ucm_addr *plain, uint64_t now);
	void (*resent)(void *arg, int row, unsigned int resends);
	void (*ended)(void *arg, int row);
};

/* Opens no descriptor until something is published or asked. */
int ucm_resolver_create(struct ucm_counters *counters, struct ucm_resolver **resolver);
/* Services must be withdrawn, and look-ups done or cancelled. */
void ucm_resolver_destroy(struct ucm_resolver *resolver);
/* Only before the first look-up. */
void ucm_resolver_watch(struct ucm_resolver *resolver, const struct ucm_resolver_watcher *watcher,
                        void *arg);

/* Readable when ucm_resolver_progress() has work. -1 at first; once open it never changes. */
int ucm_resolver_fd(const struct ucm_resolver *resolver);
uint64_t ucm_resolver_next_timer(const struct ucm_resolver *resolver);
void ucm_resolver_progress(struct ucm_resolver *resolver, uint64_t now);

/*
 * Binds the UDP port of *@plain, or a free one if that is 0, and stores the port there. Either
 * wildcard address serves IPv4 and IPv6. With @share, a service of this resolver that has the
 * same address and port gains a reference instead of giving -EADDRINUSE.
 */
int ucm_resolver_publish(struct ucm_resolver *resolver, struct ucm_addr *plain, bool share,
                         struct ucm_service **service);
/* The name to answer with, all zeros at first. The caller fills it in before progress runs. */
struct ucm_addr *ucm_service_answer(struct ucm_service *service);
/*
 * A service whose owner shows a native name has an alias: the IPv4 address that clients know it by.
 * It starts as a guess, and then follows the address that they ask.
 */
void ucm_service_set_alias(struct ucm_service *service, const uint8_t ipv4[16]);
/* Gives the alias of the newest service that has one, if any has. */
bool ucm_resolver_alias(const struct ucm_resolver *resolver, uint8_t ipv4[16]);
/* Of the hooks of a shared service, the one added last is called. Remove it before withdrawing. */
void ucm_service_hook_add(struct ucm_service *service, struct ucm_service_hook *hook);
void ucm_service_hook_remove(struct ucm_service_hook *hook);
void ucm_resolver_withdraw(struct ucm_resolver *resolver, struct ucm_service *service);

/* Returns 0 with a cached *@native, -EINPROGRESS if @lookup now waits, or another error. */
int ucm_resolver_lookup(struct ucm_resolver *resolver, const struct ucm_addr *plain,
                        struct ucm_lookup *lookup, uint64_t now, struct ucm_addr *native);
/* Does nothing to a look-up that is not waiting. */
void ucm_resolver_cancel(struct ucm_resolver *resolver, struct ucm_lookup *lookup);
/* Drops the cached answer for @plain, so that the next look-up asks again. */
void ucm_resolver_forget(struct ucm_resolver *resolver, const struct ucm_addr *plain);

#endif
