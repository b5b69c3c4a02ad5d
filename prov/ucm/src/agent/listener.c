/* SPDX-License-Identifier: BSD-2-Clause */
#include "agent/listener.h"

#include <errno.h>
#include <string.h>

#include "agent/progress.h"
#include "agent/state.h"
#include "util/log.h"
#include "util/os.h"
#include "util/settings.h"
#include "util/socket.h"

/* Drops the lock to wait, if a child that was just forked may still hold the port. */
static int publish(struct ucm_agent *agent, struct ucm_addr *plain, bool share,
                   struct ucm_service **service)
{
	const uint64_t deadline = agent->now + 2 * UCM_SECOND;
	char text[UCM_ADDR_TEXT_MAX];
	int err;

	while ((err = ucm_resolver_publish(agent->resolver, plain, share, service)) ==
	               -EADDRINUSE &&
	       ucm_socket_fork_is_recent() && agent->now < deadline) {
		ucm_agent_unlock(agent);
		ucm_sleep(UCM_MSEC);
		ucm_agent_lock(agent);
	}
	if (err == -EADDRINUSE && !plain->port && ucm_settings()->udp_ports.first)
		return ucm_fail(err, "every port of FI_UCM_UDP_PORTS is in use");
	if (err)
		return ucm_fail(err, "cannot bind UDP port %s: %s", ucm_addr_format(plain, text),
		                strerror(-err));
	return 0;
}

static int engine_bind(struct ucm_agent *agent, struct ucm_listener *listener,
                       const struct ucm_cm_binding *binding, struct ucm_addr *native,
                       struct ucm_cm_listener **bound)
{
	const int err = ucm_cm_bind(agent->cm, binding, listener, &native->port, bound);

	if (err)
		return ucm_fail(err, "%s: cannot listen on port %u: %s", agent->dev.port.name,
		                native->port, strerror(-err));
	return 0;
}

/* Binds to the uCM port behind a UDP port, which the first listener there chooses. */
static int service_bind(struct ucm_agent *agent, struct ucm_listener *listener,
                        const struct ucm_cm_binding *binding, struct ucm_addr *answer,
                        struct ucm_addr *native, struct ucm_cm_listener **bound)
{
	int err;

	if (answer->qpn && answer->qpn != native->qpn)
		return ucm_fail(-EADDRINUSE, "a datagram endpoint has that UDP port");
	if (answer->qpn) {
		native->port = answer->port;
		return engine_bind(agent, listener, binding, native, bound);
	}
	/* The same number for both is only a convenience. */
	err = ucm_cm_bind(agent->cm, binding, listener, &native->port, bound);
	if (err) {
		native->port = 0;
		err = engine_bind(agent, listener, binding, native, bound);
	}
	if (!err)
		*answer = *native;
	return err;
}

static void unbind(struct ucm_agent *agent, struct ucm_listener *listener)
{
	struct ucm_agent_conn *conn;

	if (!listener->bound)
		return;
	LIST_FOREACH(conn, &listener->pending, pending)
		conn->listener = NULL;
	LIST_INIT(&listener->pending);
	listener->pending_count = 0;
	ucm_cm_unbind(agent->cm, listener->bound);
	if (listener->service && listener->hook.asked)
		ucm_service_hook_remove(&listener->hook);
	if (listener->service)
		ucm_resolver_withdraw(agent->resolver, listener->service);
	ucm_stats_listener_remove(agent->stats, listener->stats_row);
	listener->bound = NULL;
	listener->service = NULL;
}

int ucm_listener_bind(struct ucm_agent *agent, struct ucm_listener *listener,
                      const struct ucm_cm_binding *binding, struct ucm_addr *native,
                      struct ucm_addr *plain)
{
	struct ucm_service *service = NULL;
	struct ucm_cm_listener *bound = NULL;
	int err;

	ucm_agent_lock(agent);
	if (!plain) {
		err = engine_bind(agent, listener, binding, native, &bound);
	} else {
		err = publish(agent, plain, true, &service);
		native->port = plain->port;
		if (!err)
			err = service_bind(agent, listener, binding, ucm_service_answer(service),
			                   native, &bound);
	}
	if (!err) {
		unbind(agent, listener);
		listener->bound = bound;
		listener->service = service;
		if (service && listener->hook.asked)
			ucm_service_hook_add(service, &listener->hook);
		listener->stats_row =
		        ucm_stats_listener_add(agent->stats, plain ? plain : native, agent->now);
	} else if (service) {
		ucm_resolver_withdraw(agent->resolver, service);
	}
	ucm_agent_unlock(agent);
	return err;
}

void ucm_listener_set_alias(struct ucm_agent *agent, struct ucm_listener *listener,
                            const uint8_t ipv4[16])
{
	ucm_agent_lock(agent);
	ucm_service_set_alias(listener->service, ipv4);
	ucm_agent_unlock(agent);
}

bool ucm_agent_alias(struct ucm_agent *agent, uint8_t ipv4[16])
{
	bool found;

	ucm_agent_lock(agent);
	found = ucm_resolver_alias(agent->resolver, ipv4);
	ucm_agent_unlock(agent);
	return found;
}

void ucm_listener_start(struct ucm_agent *agent, struct ucm_listener *listener, uint32_t backlog)
{
	ucm_agent_lock(agent);
	listener->backlog = backlog;
	ucm_cm_listen(listener->bound, backlog);
	ucm_stats_listener_update(agent->stats, listener->stats_row, backlog,
	                          listener->pending_count);
	ucm_agent_unlock(agent);
}

void ucm_listener_unbind(struct ucm_agent *agent, struct ucm_listener *listener)
{
	ucm_agent_lock(agent);
	unbind(agent, listener);
	ucm_agent_unlock(agent);
}

int ucm_agent_reserve_port(struct ucm_agent *agent, uint16_t *port)
{
	int err;

	ucm_agent_lock(agent);
	err = ucm_cm_port_reserve(agent->cm, port);
	ucm_agent_unlock(agent);
	if (err)
		return ucm_fail(err, "%s: cannot take port %u: %s", agent->dev.port.name, *port,
		                strerror(-err));
	return 0;
}

void ucm_agent_release_port(struct ucm_agent *agent, uint16_t port)
{
	ucm_agent_lock(agent);
	ucm_cm_port_release(agent->cm, port);
	ucm_agent_unlock(agent);
}

int ucm_agent_publish(struct ucm_agent *agent, struct ucm_addr *plain,
                      const struct ucm_addr *native, struct ucm_service **service)
{
	int err;

	ucm_agent_lock(agent);
	err = publish(agent, plain, false, service);
	if (!err)
		*ucm_service_answer(*service) = *native;
	ucm_agent_unlock(agent);
	return err;
}

void ucm_agent_withdraw(struct ucm_agent *agent, struct ucm_service *service)
{
	ucm_agent_lock(agent);
	ucm_resolver_withdraw(agent->resolver, service);
	ucm_agent_unlock(agent);
}

int ucm_agent_resolve_again(struct ucm_agent *agent, const struct ucm_addr *plain,
                            struct ucm_lookup *lookup)
{
	struct ucm_addr native;
	int err;

	ucm_assert_held(&agent->lock);
	if (lookup->entry)
		return 0;
	ucm_resolver_forget(agent->resolver, plain);
	err = ucm_resolver_lookup(agent->resolver, plain, lookup, agent->now, &native);
	return err == -EINPROGRESS ? 0 : err;
}

int ucm_agent_resolve(struct ucm_agent *agent, const struct ucm_addr *plain,
                      struct ucm_lookup *lookup)
{
	int err;

	ucm_agent_lock(agent);
	err = ucm_agent_resolve_again(agent, plain, lookup);
	ucm_agent_unlock(agent);
	return err;
}

void ucm_agent_resolve_cancel(struct ucm_agent *agent, struct ucm_lookup *lookup)
{
	ucm_agent_lock(agent);
	ucm_resolver_cancel(agent->resolver, lookup);
	ucm_agent_unlock(agent);
}
