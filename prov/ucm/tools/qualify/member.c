/* SPDX-License-Identifier: BSD-2-Clause */
#include "member.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "transfer.h"
#include "util/os.h"
#include "util/settings.h"
#include "verbs/port.h"

#define TICK (UCM_SECOND / 4)
#define SET_TEXT(field, text) \
	(void)snprintf(field, sizeof(field), "%.*s", (int)sizeof(field) - 1, text)

static void describe_port(const char *name, struct join *join)
{
	struct ucm_port *ports = NULL;
	size_t count = 0;

	SET_TEXT(join->domain, name);
	(void)ucm_port_scan(&ports, &count);
	for (size_t i = 0; i < count; i++) {
		const struct ucm_port_state *state = &ports[i].state;

		if (strcmp(ports[i].name, name) != 0 || state->problem[0])
			continue;
		SET_TEXT(join->kind, ucm_gid_kind(&state->gids[0]));
		join->mtu = htonl(ucm_mtu_bytes(state->gids[0].mtu));
		join->tclass = htonl(state->tclass);
	}
	free(ports);
}

/* A member that cannot use the provider joins all the same, so that the report names it. */
static bool prepare(const struct member_setup *setup, struct transfers *all, struct join *join)
{
	struct ucm_addr native, plain;
	struct utsname system = { 0 };

	(void)uname(&system);
	SET_TEXT(join->host, system.nodename);
	SET_TEXT(join->kernel, system.release);
	join->rank = htonl(setup->job.size || !setup->coordinator ? setup->job.rank : RANK_ANY);
	join->size = htonl(setup->job.size);
	if (transfers_open(all, setup->domain, &native, &plain)) {
		SET_TEXT(join->problem, all->session.failure);
		return false;
	}
	describe_port(all->session.info->domain_attr->name, join);
	join->sl =
	        htonl(ucm_settings()->sl == UCM_UNSET ? native.sl : (uint32_t)ucm_settings()->sl);
	ucm_addr_format(&native, join->native);
	ucm_addr_format(&plain, join->plain);
	return true;
}

static enum status conclude(const struct member_setup *setup, const struct verdict *verdict)
{
	if (verdict->refusal[0])
		return complain(STATUS_FAILED, "the coordinator refused this process: %s",
		                verdict->refusal);
	/* A launcher shows the coordinator's report, and N copies of this line would bury it. */
	if (setup->coordinator && !setup->job.size)
		complain(STATUS_OK, "%s; the report is on %.100s",
		         verdict->qualified ? "qualified" : "not qualified",
		         setup->coordinator->host);
	return verdict->qualified ? STATUS_OK : STATUS_FAILED;
}

static enum status serve(const struct member_setup *setup, struct transfers *all, bool usable)
{
	struct channel *channel = all->channel;

	for (;;) {
		struct pollfd wait = { .fd = channel->fd, .events = POLLIN };
		const int type = channel_receive(channel);

		if (type == MESSAGE_VERDICT)
			return conclude(setup, &channel->message.verdict);
		if (type == -ECONNRESET)
			return complain(STATUS_FAILED, "the coordinator closed the connection");
		if (type == MESSAGE_ORDER && usable)
			transfers_start(all, &channel->message.order);
		else if (type != MESSAGE_ALIVE && type != -EAGAIN)
			return complain(STATUS_FAILED, "that port belongs to another program, or "
			                               "another version of fi_ucm qualify");
		if (type != -EAGAIN)
			continue;
		if (!channel_keep_alive(channel, setup->timeout))
			return complain(STATUS_FAILED,
			                "the coordinator has been silent for the timeout");
		if (usable) {
			transfers_progress(all);
			transfers_wait(all, ucm_now() + TICK);
		} else {
			(void)ucm_poll(&wait, 1, ucm_now() + TICK);
		}
	}
}

enum status member_run(const struct member_setup *setup)
{
	struct channel channel;
	struct transfers all = { .channel = &channel, .timeout = setup->timeout };
	struct message message = { 0 };
	const bool usable = prepare(setup, &all, &message.join);
	const int fd = setup->coordinator
	                       ? channel_connect(setup->coordinator, ucm_now() + setup->timeout)
	                       : setup->fd;
	enum status status = STATUS_FAILED;

	if (fd >= 0) {
		channel_open(&channel, fd);
		channel_send(&channel, MESSAGE_JOIN, &message);
		status = serve(setup, &all, usable);
		channel_close(&channel);
	}
	transfers_close(&all);
	return status;
}
