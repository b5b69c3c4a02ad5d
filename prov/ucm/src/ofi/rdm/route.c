/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/rdm/route.h"

#include <errno.h>
#include <stdlib.h>

#include "ofi/rdm/notice.h"
#include "util/os.h"
#include "util/settings.h"

#define RETRY_PAUSE (250 * UCM_MSEC)
#define SEEK_TIME_DEFAULT (15 * UCM_SECOND)
/* A RoCE handle holds a MAC address, which a failover changes without any event here. */
#define RENEW_TIMEOUTS 4
#define RENEW_PAUSE (2 * UCM_SECOND)

uint64_t ucm_rdm_seek_time(void)
{
	const uint64_t keepalive = ucm_settings()->keepalive * UCM_MSEC;

	return keepalive ? keepalive * 3 / 4 : SEEK_TIME_DEFAULT;
}

static int handle_make(const struct ucm_rdm_route *route, struct ucm_ah **ah)
{
	const struct ucm_domain *domain = route->ep->base.domain;

	return ucm_ah_create(domain->dev, domain->pd, &route->path, ah);
}

static void task_run(struct ucm_task *task)
{
	struct ucm_rdm_route *route = ucm_container_of(task, struct ucm_rdm_route, task);

	route->err = handle_make(route, &route->made);
	ucm_rdm_notice_post(route->ep, &route->notice);
}

static void task_start(struct ucm_rdm_route *route)
{
	if (route->making)
		return;
	route->making = true;
	route->refs++;
	ucm_task_schedule(&route->task, 0);
}

static void task_done(struct ucm_rdm_ep *ep, struct ucm_rdm_notice *notice)
{
	struct ucm_rdm_route *route = ucm_container_of(notice, struct ucm_rdm_route, notice);
	struct ucm_rdm_peer **waiting = route->waiting;
	const size_t count = route->waiting_count;
	const int err = route->err;

	if (err && count && ucm_now() < route->give_up_at) {
		ucm_task_schedule(&route->task, ucm_now() + RETRY_PAUSE);
		return;
	}
	if (!err) {
		ucm_packet_qp_retire(&ep->qp, route->ah);
		route->ah = route->made;
		route->made = NULL;
	}
	route->making = false;
	route->waiting = NULL;
	route->waiting_count = 0;
	for (size_t i = 0; i < count; i++)
		ucm_rdm_route_ready(ep->engine, waiting[i], err);
	free(waiting);
	ucm_rdm_route_put(route);
}

struct ucm_rdm_route *ucm_rdm_route_get(struct ucm_rdm_ep *ep, const struct ucm_path *path)
{
	struct ucm_rdm_route *route;

	HASH_FIND(hh, ep->routes, path, sizeof(*path), route);
	if (route) {
		route->refs++;
		return route;
	}
	route = malloc(sizeof(*route));
	if (!route)
		return NULL;
	*route = (struct ucm_rdm_route){
		.path = *path, .ep = ep, .refs = 1, .notice.run = task_done
	};
	ucm_task_init(&route->task, ep->base.domain->agent, task_run);
	HASH_ADD(hh, ep->routes, path, sizeof(route->path), route);
	if (route->hh.tbl)
		return route;
	free(route);
	return NULL;
}

static void route_free(struct ucm_rdm_route *route)
{
	struct ucm_rdm_ep *ep = route->ep;

	ucm_task_cancel(&route->task);
	ucm_rdm_notice_cancel(ep, &route->notice);
	ucm_packet_qp_retire(&ep->qp, route->ah);
	ucm_packet_qp_retire(&ep->qp, route->made);
	HASH_DEL(ep->routes, route);
	free(route->waiting);
	free(route);
}

void ucm_rdm_route_put(struct ucm_rdm_route *route)
{
	if (!--route->refs)
		route_free(route);
}

void ucm_rdm_routes_clear(struct ucm_rdm_ep *ep)
{
	struct ucm_rdm_route *route, *next;

	HASH_ITER(hh, ep->routes, route, next) {
		/* cppcheck-suppress uninitvar ; it does not see uthash's macros */
		route_free(route);
	}
}

static bool is_quick(const struct ucm_rdm_route *route)
{
	return !ucm_dev_path_needs_neighbour(route->ep->base.domain->dev, &route->path);
}

int ucm_rdm_route_prepare(struct ucm_rdm_route *route, struct ucm_rdm_peer *peer)
{
	struct ucm_rdm_peer **waiting;

	if (route->ah)
		return 0;
	if (!route->making && is_quick(route) && !handle_make(route, &route->ah))
		return 0;
	waiting = reallocarray(route->waiting, route->waiting_count + 1,
	                       sizeof(struct ucm_rdm_peer *));
	if (!waiting)
		return -ENOMEM;
	if (!route->waiting_count)
		route->give_up_at = ucm_now() + ucm_rdm_seek_time();
	route->waiting = waiting;
	waiting[route->waiting_count++] = peer;
	task_start(route);
	return -EINPROGRESS;
}

void ucm_rdm_route_doubt(struct ucm_rdm_route *route, unsigned int timeouts)
{
	const struct ucm_dev *dev = route->ep->base.domain->dev;

	if (!route->ah || ucm_now() < route->renew_at)
		return;
	if (ucm_ah_is_current(route->ah, dev) && (timeouts < RENEW_TIMEOUTS || is_quick(route)))
		return;
	route->renew_at = ucm_now() + RENEW_PAUSE;
	task_start(route);
}
