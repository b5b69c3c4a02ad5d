/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/probe.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ofi/rdm/alias.h"
#include "ofi/rdm/notice.h"
#include "ofi/rdm/peer.h"
#include "ofi/rdm/route.h"
#include "util/log.h"
#include "util/os.h"
#include "util/settings.h"
#include "util/socket.h"

/* A host that goes down under a stopped peer is noticed within 3/8 of the keepalive. */
#define TCP_KEEPALIVES 2
#define TCP_KEEPALIVE_SHARE 8
#define ACCEPT_PAUSE (10 * UCM_MSEC)

struct ucm_rdm_probe {
	struct ucm_rdm_notice notice;
	struct ucm_rdm_peer *peer;
	int fd; /* -1 between attempts */
};

static int open_tcp(bool ipv4)
{
	return ucm_socket_open(ipv4, SOCK_STREAM);
}

/* A port of FI_UCM_UDP_PORTS can be taken again while probes of an earlier owner linger. */
static int open_listener(bool ipv4)
{
	const int fd = open_tcp(ipv4);

	if (fd >= 0 && ucm_settings()->udp_ports.first)
		(void)ucm_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	return fd;
}

static int listen_anywhere(uint16_t *port)
{
	struct ucm_addr any = { 0 };
	const int fd = ucm_socket_open_bound(open_listener, &any);
	int err;

	if (fd < 0)
		return fd;
	*port = any.port;
	if (!listen(fd, SOMAXCONN))
		return fd;
	err = -errno;
	ucm_socket_close(fd);
	return err;
}

int ucm_rdm_probe_listen(struct ucm_rdm_ep *ep, uint16_t taken, uint16_t *port)
{
	int fd = listen_anywhere(port);

	if (fd >= 0 && *port == taken) {
		const int first = fd;

		fd = listen_anywhere(port);
		ucm_socket_close(first);
	}
	if (fd < 0)
		return ucm_fail(fd, "an RDM endpoint needs a TCP port%s: %s",
		                ucm_settings()->udp_ports.first ? " within FI_UCM_UDP_PORTS" : "",
		                strerror(-fd));
	ep->probe_fd = fd;
	return 0;
}

void ucm_rdm_probe_serve(const struct ucm_rdm_ep *ep)
{
	/* A reset leaves no TIME_WAIT behind on the listener's port. */
	static const struct linger reset = { .l_onoff = 1 };
	const int fd = accept4(ep->probe_fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd >= 0) {
		(void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
		close(fd);
	} else if (errno != EAGAIN) {
		/* With no descriptor to spare, the listener stays readable. */
		ucm_sleep(ACCEPT_PAUSE);
	}
}

/* False if no IP address is known to be that of the peer's host. */
static bool target_of(const struct ucm_rdm_peer *peer, struct ucm_addr *target)
{
	const struct ucm_rdm_remote *remote = peer->user;
	const struct ucm_path *path = &remote->route->path;
	const struct ucm_addr *alias = ucm_rdm_alias_of(peer);
	const bool here = !memcmp(path->gid, path->local_gid, sizeof(path->gid));

	*target = alias ? *alias : (struct ucm_addr){ 0 };
	target->port = remote->port;
	target->qpn = 0;
	if (!alias)
		memcpy(target->gid, remote->route->ip, sizeof(target->gid));
	if (ucm_gid_is_zero(target->gid) && path->encap == IBV_GID_TYPE_ROCE_V2)
		memcpy(target->gid, path->gid, sizeof(target->gid));
	return target->port && !ucm_gid_is_zero(target->gid) &&
	       (here || !ucm_gid_is_loopback(target->gid));
}

/* Returns 0 while the attempt is under way or has succeeded, or a positive errno. */
static int attempt_start(struct ucm_rdm_probe *probe)
{
	const int interval = (int)MAX(ucm_settings()->keepalive / 1000 / TCP_KEEPALIVE_SHARE, 1);
	union ucm_sockaddr name;
	struct ucm_addr target;
	int fd;

	if (!target_of(probe->peer, &target))
		return EDESTADDRREQ;
	fd = open_tcp(ucm_gid_is_ipv4(target.gid));
	if (fd < 0)
		return ucm_fail(-fd, "cannot probe a silent peer: %s", strerror(-fd));
	probe->fd = fd;
	if (ucm_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1) ||
	    ucm_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, interval) ||
	    ucm_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval) ||
	    ucm_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, TCP_KEEPALIVES))
		return errno;
	if (connect(fd, &name.sa, (socklen_t)ucm_addr_encode(&target, true, &name)) &&
	    errno != EINPROGRESS)
		return errno;
	return 0;
}

static void attempt_end(struct ucm_rdm_probe *probe)
{
	if (probe->fd >= 0)
		ucm_socket_close(probe->fd);
	probe->fd = -1;
}

static enum ucm_rdm_verdict attempt_judge(struct ucm_rdm_probe *probe)
{
	const bool fresh = probe->fd < 0;
	int err = fresh ? attempt_start(probe) : 0;
	struct pollfd state = { probe->fd, POLLIN | POLLOUT, 0 };
	socklen_t len = sizeof(err);

	if (!err && poll(&state, 1, 0) <= 0)
		return UCM_RDM_UNKNOWN;
	/* A process that runs has not had time to close a fresh connection. */
	if (!err && state.revents == POLLOUT)
		return fresh ? UCM_RDM_UNKNOWN : UCM_RDM_ALIVE;
	if (!err)
		(void)getsockopt(probe->fd, SOL_SOCKET, SO_ERROR, &err, &len);
	attempt_end(probe);
	return err == ECONNREFUSED ? UCM_RDM_DEAD : UCM_RDM_UNKNOWN;
}

static void probe_run(struct ucm_rdm_ep *ep, struct ucm_rdm_notice *notice)
{
	struct ucm_rdm_probe *probe = ucm_container_of(notice, struct ucm_rdm_probe, notice);
	const enum ucm_rdm_verdict verdict = attempt_judge(probe);

	if (verdict != UCM_RDM_UNKNOWN)
		ucm_rdm_probed(ep->engine, probe->peer, verdict);
}

/* The engine asks often enough that no thread has to watch the socket. */
void ucm_rdm_on_probe(void *host, struct ucm_rdm_peer *peer, bool start)
{
	struct ucm_rdm_remote *remote = peer->user;
	struct ucm_rdm_probe *probe = remote ? remote->probe : NULL;
	UCM_DEFER_CANCEL;

	if (start && remote && !probe) {
		probe = remote->probe = malloc(sizeof(*probe));
		if (probe)
			*probe = (struct ucm_rdm_probe){ .notice.run = probe_run,
				                         .peer = peer,
				                         .fd = -1 };
	}
	if (!probe)
		return;
	if (start) {
		ucm_rdm_notice_post(host, &probe->notice);
		return;
	}
	ucm_rdm_notice_cancel(host, &probe->notice);
	attempt_end(probe);
	free(probe);
	remote->probe = NULL;
}
