/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Raised events travel through a pipe, and the device's own are not heard. The kernel wants a
 * context's real async_fd whenever a queue is made, so the pipe takes its place in ppoll() only.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "shim.h"

#define MAX_POLLED 8

struct source {
	LIST_ENTRY(source) link;
	const struct ibv_context *context;
	int read_fd, write_fd;
};

static struct shim_verbs next;
static LIST_HEAD(, source) sources = LIST_HEAD_INITIALIZER(sources);
static struct ibv_context *_Atomic removed;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct source *find(const struct ibv_context *context)
{
	struct source *source;

	LIST_FOREACH(source, &sources, link)
		if (source->context == context)
			break;
	return source;
}

static struct ibv_context *events_open_device(struct ibv_device *device)
{
	struct ibv_context *context = next.open_device(device);
	struct source *source;
	int fds[2];

	if (!context)
		return NULL;
	source = malloc(sizeof(*source));
	if (!source || pipe2(fds, O_CLOEXEC | O_NONBLOCK))
		shim_die("cannot make a pipe for events");
	*source = (struct source){ .context = context, .read_fd = fds[0], .write_fd = fds[1] };
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&sources, source, link);
	pthread_mutex_unlock(&lock);
	return context;
}

static int events_close_device(struct ibv_context *context)
{
	struct source *source;

	pthread_mutex_lock(&lock);
	source = find(context);
	if (source) {
		LIST_REMOVE(source, link);
		close(source->read_fd);
		if (context != removed)
			close(source->write_fd);
		free(source);
	}
	if (context == removed)
		removed = NULL;
	pthread_mutex_unlock(&lock);
	return next.close_device(context);
}

static bool is_gone(const struct ibv_context *context)
{
	if (context != removed)
		return false;
	errno = EIO;
	return true;
}

static struct ibv_qp *events_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return is_gone(pd->context) ? NULL : next.create_qp(pd, attr);
}

static struct ibv_ah *events_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return is_gone(pd->context) ? NULL : next.create_ah(pd, attr);
}

static struct ibv_mr *events_reg_mr(struct ibv_pd *pd, void *addr, size_t len, uint64_t iova,
                                    unsigned int access)
{
	return is_gone(pd->context) ? NULL : next.reg_mr_iova2(pd, addr, len, iova, access);
}

static int events_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	return is_gone(qp->context) ? EIO : next.modify_qp(qp, attr, mask);
}

static int events_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                             size_t size)
{
	return is_gone(context) ? EIO : next.query_port(context, port, attr, size);
}

static int events_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (!is_gone(qp->context))
		return next.post_send(qp, wr, bad);
	*bad = wr;
	return EIO;
}

static int events_destroy_qp(struct ibv_qp *qp)
{
	const struct ibv_context *context = qp->context;
	const int ret = next.destroy_qp(qp);

	return is_gone(context) ? EIO : ret;
}

static int events_get(struct ibv_context *context, struct ibv_async_event *event)
{
	ssize_t len;

	pthread_mutex_lock(&lock);
	len = read(find(context)->read_fd, event, sizeof(*event));
	pthread_mutex_unlock(&lock);
	if (!len)
		errno = EIO;
	return len == sizeof(*event) ? 0 : -1;
}

int ppoll(struct pollfd *fds, nfds_t nfds, const struct timespec *timeout, const sigset_t *ss)
{
	const __typeof__(&ppoll) real_ppoll = (__typeof__(&ppoll))dlsym(RTLD_NEXT, "ppoll");
	struct pollfd polled[MAX_POLLED];
	const struct source *source;
	int ret;

	if (!next.open_device || !nfds || nfds > MAX_POLLED)
		return real_ppoll(fds, nfds, timeout, ss);
	memcpy(polled, fds, nfds * sizeof(*fds));
	pthread_mutex_lock(&lock);
	LIST_FOREACH(source, &sources, link)
		for (nfds_t i = 0; i < nfds; i++)
			if (fds[i].fd == source->context->async_fd)
				polled[i].fd = source->read_fd;
	pthread_mutex_unlock(&lock);
	ret = real_ppoll(polled, nfds, timeout, ss);
	for (nfds_t i = 0; i < nfds; i++)
		fds[i].revents = polled[i].revents;
	return ret;
}

/* Destroying a QP waits until as many events are acknowledged as the kernel sent, which is none. */
static void events_ack(struct ibv_async_event *event)
{
}

void shim_events_install(void)
{
	struct shim_verbs *top = shim_top();

	next = *top;
	top->open_device = events_open_device;
	top->close_device = events_close_device;
	top->create_qp = events_create_qp;
	top->create_ah = events_create_ah;
	top->reg_mr_iova2 = events_reg_mr;
	top->modify_qp = events_modify_qp;
	top->query_port = events_query_port;
	top->post_send = events_post_send;
	top->destroy_qp = events_destroy_qp;
	top->get_async_event = events_get;
	top->ack_async_event = events_ack;
}

void shim_events_raise(struct ibv_context *context, const struct ibv_async_event *event)
{
	const struct source *source;

	pthread_mutex_lock(&lock);
	source = find(context);
	if (!source || write(source->write_fd, event, sizeof(*event)) != sizeof(*event))
		shim_die("cannot raise an event");
	pthread_mutex_unlock(&lock);
}

void shim_events_remove_device(struct ibv_context *context)
{
	removed = context;
	shim_events_raise(context,
	                  &(struct ibv_async_event){ .event_type = IBV_EVENT_DEVICE_FATAL });
	pthread_mutex_lock(&lock);
	close(find(context)->write_fd);
	pthread_mutex_unlock(&lock);
}
