/* SPDX-License-Identifier: BSD-2-Clause */
#include "coordinator.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "summary.h"
#include "util/os.h"

#define TICK (UCM_SECOND / 4)
/* Room for connections that never join, such as a port scanner's. */
#define SPARE_SEATS 64
#define SPARE_FILES 64
#define NO_RANK UINT32_MAX

/* One connection. It is free if its channel is closed. */
struct seat {
	struct channel channel;
	uint32_t rank;     /* NO_RANK until it joins */
	uint32_t position; /* in the ring */
	uint32_t distance; /* along the ring to its next peer; 0 if it has no place there */
	uint32_t orders[ORDERS_MAX]; /* the peers that it is trying */
	uint32_t order_count;
};

struct coordinator {
	struct survey survey;
	uint64_t timeout;
	int listener; /* -1 once the trials have begun */
	struct seat *seats;
	struct pollfd *fds; /* one for each seat, then the listener's */
	size_t seat_count;
	uint32_t joined;
	uint32_t *ring; /* the usable ranks, in order */
	uint32_t ring_size;
	uint64_t open_orders;
};

static void *allocate(void *old, size_t count, size_t size)
{
	void *memory = old ? reallocarray(old, count, size) : calloc(count, size);

	if (!memory)
		exit((int)complain(STATUS_FAILED, "out of memory"));
	return memory;
}

static void seat_take(struct coordinator *co, int fd)
{
	for (size_t i = 0; i < co->seat_count; i++) {
		if (co->seats[i].channel.fd >= 0)
			continue;
		co->seats[i] = (struct seat){ .rank = NO_RANK };
		channel_open(&co->seats[i].channel, fd);
		return;
	}
	co->survey.refused++;
	close(fd);
}

static void seat_leave(struct coordinator *co, struct seat *seat, const char *why)
{
	struct message message = { 0 };

	if (seat->rank == NO_RANK)
		co->survey.refused++;
	else
		co->survey.members[seat->rank].absence = why;
	(void)snprintf(message.verdict.refusal, sizeof(message.verdict.refusal), "%s", why);
	channel_send(&seat->channel, MESSAGE_VERDICT, &message);
	channel_close(&seat->channel);
	co->open_orders -= seat->order_count;
}

/* Returns NULL, or why the process cannot join. */
static const char *on_join(struct coordinator *co, struct seat *seat, const struct join *join)
{
	struct survey *survey = &co->survey;
	uint32_t rank = ntohl(join->rank);
	struct member member = { .joined = true, .join = *join };
	const char *why;

	if (join->size && ntohl(join->size) != survey->size)
		return "it belongs to a job of another size";
	if (!join->problem[0] && ucm_addr_parse(join->native, &member.native, &why))
		return "its address cannot be read";
	if (rank == RANK_ANY) {
		for (rank = 1; rank < survey->size && survey->members[rank].joined; rank++)
			;
	}
	if (rank >= survey->size || survey->members[rank].joined)
		return "its rank is taken";
	survey->members[rank] = member;
	seat->rank = rank;
	co->joined++;
	return NULL;
}

static uint32_t next_distance(const struct coordinator *co, uint32_t distance)
{
	return co->survey.all_pairs ? distance + 1 : distance * 2;
}

/* Each member starts at its own neighbour, so that no peer is everyone's first. */
static void give_orders(struct coordinator *co, struct seat *seat)
{
	for (; seat->distance && seat->distance < co->ring_size && seat->order_count < ORDERS_MAX;
	     seat->distance = next_distance(co, seat->distance)) {
		const uint32_t rank = co->ring[(seat->position + seat->distance) % co->ring_size];
		const struct member *peer = &co->survey.members[rank];
		struct message message = { .order.peer = htonl(rank) };

		if (peer->absence)
			continue;
		memcpy(message.order.native, peer->join.native, sizeof(message.order.native));
		memcpy(message.order.plain, peer->join.plain, sizeof(message.order.plain));
		channel_send(&seat->channel, MESSAGE_ORDER, &message);
		seat->orders[seat->order_count++] = rank;
		co->open_orders++;
	}
}

static const char *on_result(struct coordinator *co, struct seat *seat, const struct result *result)
{
	struct survey *survey = &co->survey;
	const uint32_t peer = ntohl(result->peer);
	const size_t count = survey->failure_count;
	uint32_t at = 0;

	while (at < seat->order_count && seat->orders[at] != peer)
		at++;
	if (at == seat->order_count || ntohl(result->stage) > STAGE_PASSED)
		return "it sent a result that answers no order";
	seat->orders[at] = seat->orders[--seat->order_count];
	co->open_orders--;
	if (ntohl(result->stage) == STAGE_PASSED) {
		survey->passed++;
		survey->members[seat->rank].has_passed = true;
		survey->members[peer].has_passed = true;
	} else {
		/* The array doubles when its count is a power of two. */
		if (!(count & (count - 1)))
			survey->failures = allocate(survey->failures, count ? 2 * count : 1,
			                            sizeof(*survey->failures));
		survey->failures[survey->failure_count++] =
		        (struct failure){ seat->rank, peer, *result };
	}
	give_orders(co, seat);
	return NULL;
}

/* Takes a bounded number of messages, so that no sender keeps the others waiting. */
static void seat_read(struct coordinator *co, struct seat *seat)
{
	const struct message *message = &seat->channel.message;
	const char *why = NULL;

	for (int i = 0; i < 2 * ORDERS_MAX && !why; i++) {
		const int type = channel_receive(&seat->channel);

		if (type == -EAGAIN)
			break;
		if (type == -ECONNRESET)
			why = "it ended before the report";
		else if (type == MESSAGE_JOIN && seat->rank == NO_RANK)
			why = on_join(co, seat, &message->join);
		else if (type == MESSAGE_RESULT)
			why = on_result(co, seat, &message->result);
		else if (type != MESSAGE_ALIVE)
			why = "it does not speak this version of fi_ucm qualify";
	}
	if (why)
		seat_leave(co, seat, why);
}

static void progress(struct coordinator *co)
{
	int fd;

	for (size_t i = 0; i < co->seat_count; i++)
		co->fds[i] = (struct pollfd){ .fd = co->seats[i].channel.fd, .events = POLLIN };
	co->fds[co->seat_count] = (struct pollfd){ .fd = co->listener, .events = POLLIN };
	(void)ucm_poll(co->fds, co->seat_count + 1, ucm_now() + TICK);

	for (size_t i = 0; i < co->seat_count; i++) {
		struct seat *seat = &co->seats[i];

		if (co->fds[i].revents)
			seat_read(co, seat);
		if (seat->channel.fd >= 0 && !channel_keep_alive(&seat->channel, co->timeout))
			seat_leave(co, seat, "it was silent for the timeout");
	}
	for (size_t i = 0; i < co->seat_count && co->fds[co->seat_count].revents &&
	                   (fd = accept4(co->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;
	     i++)
		seat_take(co, fd);
}

static void gather(struct coordinator *co)
{
	const uint64_t deadline = ucm_now() + co->timeout;

	while (co->joined < co->survey.size && ucm_now() < deadline && !interrupted())
		progress(co);
	close(co->listener);
	co->listener = -1;
	for (size_t i = 0; i < co->seat_count; i++) {
		if (co->seats[i].channel.fd >= 0 && co->seats[i].rank == NO_RANK)
			seat_leave(co, &co->seats[i], "the trials have begun");
	}
}

static void try_pairs(struct coordinator *co)
{
	struct survey *survey = &co->survey;
	uint32_t *positions = allocate(NULL, survey->size, sizeof(*positions));
	const uint64_t start = ucm_now();

	for (uint32_t rank = 0; rank < survey->size; rank++) {
		if (!member_is_usable(&survey->members[rank]) || survey->members[rank].absence)
			continue;
		positions[rank] = co->ring_size;
		co->ring[co->ring_size++] = rank;
	}
	survey->all_pairs |= co->ring_size <= ALL_PAIRS_DEFAULT_MAX;
	for (uint32_t distance = 1; distance < co->ring_size;
	     distance = next_distance(co, distance))
		survey->planned += co->ring_size;
	for (size_t i = 0; i < co->seat_count && !interrupted(); i++) {
		struct seat *seat = &co->seats[i];

		if (seat->channel.fd < 0 || !member_is_usable(&survey->members[seat->rank]))
			continue;
		seat->position = positions[seat->rank];
		seat->distance = 1;
		give_orders(co, seat);
	}
	free(positions);
	while (co->open_orders && !interrupted())
		progress(co);
	survey->duration = ucm_now() - start;
}

static void dismiss(struct coordinator *co, bool qualified)
{
	struct message message = { .verdict.qualified = htonl(qualified ? 1 : 0) };

	for (size_t i = 0; i < co->seat_count; i++) {
		struct channel *channel = &co->seats[i].channel;

		if (channel->fd < 0)
			continue;
		/* Closing with unread data resets the connection, which could lose the verdict. */
		for (int n = 0; n < 4 * ORDERS_MAX && channel_receive(channel) >= 0; n++)
			;
		channel_send(channel, MESSAGE_VERDICT, &message);
		channel_close(channel);
	}
}

static bool allow_files(size_t count)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_max < count)
		return false;
	limit.rlim_cur = limit.rlim_max;
	return !setrlimit(RLIMIT_NOFILE, &limit);
}

enum status coordinator_run(const struct coordinator_setup *setup)
{
	struct coordinator co = {
		.survey = { .size = setup->size, .all_pairs = setup->all_pairs },
		.timeout = setup->timeout,
		.listener = setup->listener,
		.seat_count = setup->size + SPARE_SEATS,
	};
	bool qualified;

	if (!allow_files(co.seat_count + SPARE_FILES)) {
		close(setup->listener);
		close(setup->own_fd);
		return complain(STATUS_FAILED, "%u processes need ulimit -n %zu on this host",
		                setup->size, co.seat_count + SPARE_FILES);
	}
	co.survey.members = allocate(NULL, setup->size, sizeof(*co.survey.members));
	co.ring = allocate(NULL, setup->size, sizeof(*co.ring));
	co.seats = allocate(NULL, co.seat_count, sizeof(*co.seats));
	co.fds = allocate(NULL, co.seat_count + 1, sizeof(*co.fds));
	for (size_t i = 0; i < co.seat_count; i++)
		co.seats[i].channel.fd = -1;
	seat_take(&co, setup->own_fd);

	gather(&co);
	try_pairs(&co);
	/* The report comes first: a launcher ends the whole job when one rank fails. */
	qualified = summary_report(&co.survey);
	dismiss(&co, qualified);
	free(co.survey.failures);
	free(co.survey.members);
	free(co.ring);
	free(co.seats);
	free(co.fds);
	return qualified ? STATUS_OK : STATUS_FAILED;
}
