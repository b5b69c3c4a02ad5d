/* SPDX-License-Identifier: BSD-2-Clause */
/* The bottom of the stack, which is libibverbs, and the symbols that lead into its top. */
#include "layer.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#undef ibv_reg_mr

#define MAX_DEVICES 64

/* A driver's own entry points, which its contexts hold. */
struct driver {
	const struct ibv_device *device;
	struct ibv_context_ops ops;
	int (*query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);
};

static struct shim_verbs top;
static pthread_once_t top_once = PTHREAD_ONCE_INIT;
static __typeof__(&ibv_open_device) real_open_device;
static __typeof__(&_ibv_query_gid_table) real_query_gid_table;

/* Entries are only added, under the lock, so that the data path reads them without it. */
static pthread_mutex_t drivers_lock = PTHREAD_MUTEX_INITIALIZER;
static struct driver drivers[MAX_DEVICES];
static atomic_size_t driver_count;

void shim_die(const char *why)
{
	fprintf(stderr, "verbs shim: %s\n", why);
	abort();
}

static const struct driver *driver_of(const struct ibv_context *context)
{
	size_t count = driver_count;

	for (size_t i = 0; i < count; i++)
		if (drivers[i].device == context->device)
			return &drivers[i];
	return NULL;
}

static int driver_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                             size_t size)
{
	return driver_of(context)->query_port(context, port, attr, size);
}

static int driver_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return driver_of(qp->context)->ops.post_send(qp, wr, bad);
}

static int driver_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return driver_of(qp->context)->ops.post_recv(qp, wr, bad);
}

static int driver_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
                                struct ibv_recv_wr **bad)
{
	return driver_of(srq->context)->ops.post_srq_recv(srq, wr, bad);
}

static int driver_req_notify_cq(struct ibv_cq *cq, int solicited)
{
	return driver_of(cq->context)->ops.req_notify_cq(cq, solicited);
}

static int driver_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return driver_of(cq->context)->ops.poll_cq(cq, count, wc);
}

static ssize_t driver_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                                      size_t max_entries)
{
	return real_query_gid_table(context, entries, max_entries, 0, sizeof(*entries));
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarators */
#define EXPORT(name, type, failure, params, args) \
	type ibv_##name params                    \
	{                                         \
		return shim_top()->name args;     \
	}
#define ENTER(name, type, failure, params, args) \
	static type enter_##name params          \
	{                                        \
		return shim_top()->name args;    \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

SHIM_MAKERS(EXPORT)
SHIM_RELEASERS(EXPORT)
SHIM_PLAIN(EXPORT)
SHIM_INLINE(ENTER)

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return shim_top()->reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned int)access);
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
	if (flags || entry_size != sizeof(*entries))
		return -EINVAL;
	return enter_query_gid_table(context, entries, max_entries);
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	shim_top()->ack_async_event(event);
}

static void remember_driver(struct ibv_context *context)
{
	pthread_mutex_lock(&drivers_lock);
	if (!driver_of(context)) {
		if (driver_count == MAX_DEVICES)
			shim_die("too many devices");
		drivers[driver_count] = (struct driver){ context->device, context->ops,
			                                 verbs_get_ctx(context)->query_port };
		driver_count++;
	}
	pthread_mutex_unlock(&drivers_lock);
}

static struct ibv_context *driver_open_device(struct ibv_device *device)
{
	struct ibv_context *context = real_open_device(device);

	if (!context)
		return NULL;
	remember_driver(context);
	verbs_get_ctx(context)->query_port = enter_query_port;
	context->ops.post_send = enter_post_send;
	context->ops.post_recv = enter_post_recv;
	context->ops.post_srq_recv = enter_post_srq_recv;
	context->ops.req_notify_cq = enter_req_notify_cq;
	context->ops.poll_cq = enter_poll_cq;
	return context;
}

/* A handle gives each symbol's default version, which RTLD_NEXT does not on every glibc. */
static void *real_symbol(const char *name)
{
	static void *library;
	void *symbol;

	if (!library)
		library = dlopen("libibverbs.so.1", RTLD_NOW);
	symbol = library ? dlsym(library, name) : NULL;
	if (!symbol)
		shim_die(dlerror());
	return symbol;
}

#define FROM_LIBRARY(name, ...) top.name = (__typeof__(top.name))real_symbol("ibv_" #name);
#define FROM_DRIVER(name, ...) top.name = driver_##name;

static void fill_top(void)
{
	SHIM_MAKERS(FROM_LIBRARY)
	SHIM_RELEASERS(FROM_LIBRARY)
	SHIM_PLAIN(FROM_LIBRARY)
	SHIM_INLINE(FROM_DRIVER)
	FROM_LIBRARY(ack_async_event, void)
	real_query_gid_table =
	        (__typeof__(real_query_gid_table))real_symbol("_ibv_query_gid_table");
	real_open_device = top.open_device;
	top.open_device = driver_open_device;
}

struct shim_verbs *shim_top(void)
{
	pthread_once(&top_once, fill_top);
	return &top;
}
