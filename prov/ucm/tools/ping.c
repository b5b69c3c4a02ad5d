/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ucm ping: connections, one at a time, and what each cost. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include <rdma/fi_errno.h>

#include "base/macros.h"
#include "command.h"
#include "name.h"
#include "report.h"
#include "session.h"
#include "target.h"
#include "util/os.h"

#define DEFAULT_COUNT 5
#define DEFAULT_INTERVAL (UCM_SECOND / 5)

struct tally {
	uint64_t attempts;
	uint64_t connected;
	uint64_t least; /* microseconds */
	uint64_t most;
	uint64_t total;
};

struct guest {
	struct fid_ep *ep;
	LIST_ENTRY(guest) link;
};

LIST_HEAD(guest_list, guest);

static uint64_t resends(const struct session *session)
{
	return session_counter(session, "resent_req") + session_counter(session, "resent_rep");
}

/* Gives -FI_EINTR if the operator would not wait. */
static int connect_once(struct session *session, uint64_t *time)
{
	const uint64_t start = ucm_now();
	struct session_event event;
	struct fid_ep *ep;
	int err = session_connect(session, session->info, session->info->dest_addr, &ep);

	if (err)
		return err;
	do {
		err = interrupted() ? -FI_EINTR : session_wait(session, SESSION_WAIT_MS, &event);
	} while (err == -FI_EAGAIN);
	*time = ucm_now() - start;
	if (!err && event.type != FI_CONNECTED)
		err = session_check(session, "fi_connect", -FI_ECONNABORTED);
	fi_close(&ep->fid);
	return err;
}

static void ping_once(struct session *session, struct tally *tally)
{
	const uint64_t resent = resends(session);
	const uint64_t asked = session_counter(session, "resolver_questions");
	const uint64_t told_to_wait = session_counter(session, "received_mra");
	uint64_t time = 0;
	const int err = connect_once(session, &time);
	const bool waited = session_counter(session, "received_mra") != told_to_wait;

	report_row();
	report_number("attempt", ++tally->attempts);
	report_decimal("connect_ms", time);
	report_number("resends", resends(session) - resent);
	report_number("lookups", session_counter(session, "resolver_questions") - asked);
	if (err)
		report_format("result", "%s%s", err == -FI_EINTR ? "interrupted" : session->failure,
		              waited ? "; the peer has the request, but its application has not "
		                       "accepted it"
		                     : "");
	else
		report_text("result", "connected");
	report_end();
	if (err)
		return;
	tally->least = tally->connected++ ? MIN(tally->least, time) : time;
	tally->most = MAX(tally->most, time);
	tally->total += time;
}

static enum status ping(struct session *session, const struct arguments *args)
{
	const uint64_t interval = args->has_interval ? args->interval : DEFAULT_INTERVAL;
	const uint64_t count = args->count ? args->count : DEFAULT_COUNT;
	struct tally tally = { 0 };
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_addr peer;

	if (ucm_addr_decode(session->info->dest_addr, session->info->dest_addrlen, &peer))
		return complain(STATUS_FAILED, "fi_getinfo gave no address for the peer");
	report_begin();
	report_text("domain", session->info->domain_attr->name);
	report_text("peer", ucm_addr_format(&peer, text));
	report_live_table("pings");
	do {
		ping_once(session, &tally);
	} while (tally.attempts < count && pause_for(interval));
	report_end();

	report_number("attempts", tally.attempts);
	report_number("connected", tally.connected);
	report_number("resends", resends(session));
	if (tally.connected) {
		report_decimal("min_ms", tally.least);
		report_decimal("mean_ms", tally.total / tally.connected);
		report_decimal("max_ms", tally.most);
	}
	report_end();
	return tally.connected == tally.attempts ? STATUS_OK : STATUS_FAILED;
}

static void welcome(struct session *session, const struct session_event *request, uint64_t number,
                    struct guest_list *guests)
{
	struct guest *guest = malloc(sizeof(*guest));
	char text[UCM_ADDR_TEXT_MAX] = "unknown";
	struct ucm_addr peer;

	if (!guest)
		exit((int)complain(STATUS_FAILED, "out of memory"));
	if (!ucm_addr_decode(request->info->dest_addr, request->info->dest_addrlen, &peer))
		ucm_addr_format(&peer, text);
	if (session_accept(session, request, NULL, 0, &guest->ep)) {
		complain(STATUS_FAILED, "cannot accept %s: %s", text, session->failure);
		free(guest);
	} else {
		LIST_INSERT_HEAD(guests, guest, link);
	}
	report_row();
	report_number("request", number);
	report_text("peer", text);
	report_end();
}

/* Closes the endpoint @fid, or all of them if that is NULL. */
static void dismiss(struct guest_list *guests, const struct fid *fid)
{
	struct guest *next;

	for (struct guest *guest = LIST_FIRST(guests); guest; guest = next) {
		next = LIST_NEXT(guest, link);
		if (fid && fid != &guest->ep->fid)
			continue;
		LIST_REMOVE(guest, link);
		fi_close(&guest->ep->fid);
		free(guest);
	}
}

/* With a @count, returns once that many requests have come and their connections have gone. */
static enum status serve(struct session *session, uint64_t count)
{
	struct guest_list guests = LIST_HEAD_INITIALIZER(guests);
	uint64_t requests = 0, connected = 0;
	bool broken = false;

	report_begin();
	report_live_table("clients");
	while (!interrupted() && !broken && (!count || requests < count || !LIST_EMPTY(&guests))) {
		struct session_event event;
		const int err = session_wait(session, SESSION_WAIT_MS, &event);

		if (err == -FI_EAGAIN)
			continue;
		if (err)
			complain(STATUS_FAILED, "%s", session->failure);
		broken = err && !event.fid;
		if (err || event.type == FI_SHUTDOWN)
			dismiss(&guests, event.fid);
		else if (event.type == FI_CONNREQ)
			welcome(session, &event, ++requests, &guests);
		else if (event.type == FI_CONNECTED)
			connected++;
	}
	dismiss(&guests, NULL);
	report_end();
	report_number("requests", requests);
	report_number("connected", connected);
	report_number("resends", resends(session));
	report_end();
	return broken ? STATUS_FAILED : STATUS_OK;
}

static enum status listen_and_serve(struct session *session, uint64_t count)
{
	char text[UCM_ADDR_TEXT_MAX];
	struct ucm_addr plain, native;
	struct fi_info *info = NULL;
	int err = session_listen(session, session->info, &plain);

	if (!err)
		err = session_find_info(session, session->info->domain_attr->name, NULL, NULL, 0,
		                        &info);
	if (!err)
		err = session_listen(session, info, &native);
	fi_freeinfo(info);
	if (err)
		return complain(STATUS_FAILED, "cannot listen: %s", session->failure);
	report_begin();
	report_text("domain", session->info->domain_attr->name);
	report_text("listening", ucm_addr_format(&plain, text));
	report_text("native", ucm_addr_format(&native, text));
	report_end();
	return serve(session, count);
}

static enum status read_text_target(const struct arguments *args, struct target *target)
{
	struct ucm_addr addr;

	if (args->listen || args->word_count > 1)
		return complain(STATUS_USAGE,
		                "a ucm:// address goes with neither --listen nor a port");
	if (name_read(args->words[0], false, &addr))
		return STATUS_USAGE;
	ucm_addr_format(&addr, target->host);
	return STATUS_OK;
}

enum status run_ping(const struct arguments *args)
{
	const bool text = args->word_count && ucm_addr_is_text(args->words[0]);
	struct target target = { 0 };
	struct session session;
	enum status status = text ? read_text_target(args, &target) : target_read(args, &target);

	if (status)
		return status;
	if (!target.host[0] && !args->listen)
		return complain(STATUS_USAGE, "ping needs a host, or --listen");
	if (args->listen && args->has_interval)
		return complain(STATUS_USAGE, "a server has no --interval");

	session_init();
	if (session_open(&session, args->domain, target.host[0] ? target.host : NULL,
	                 text ? NULL : target.port, args->listen ? FI_SOURCE : 0)) {
		status =
		        complain(STATUS_FAILED, "%s (fi_ucm doctor may say more)", session.failure);
	} else {
		catch_interrupts();
		status = args->listen ? listen_and_serve(&session, args->count)
		                      : ping(&session, args);
	}
	session_close(&session);
	return status;
}
