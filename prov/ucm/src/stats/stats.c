/* SPDX-License-Identifier: BSD-2-Clause */
#include "config.h"

#include "stats/stats.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef HAVE_SYS_SDT_H
#include <sys/sdt.h>
#else
#define DTRACE_PROBE6(provider, name, ...) ((void)0)
#endif

#include "base/macros.h"
#include "cm/counters.h"
#include "rdm/counters.h"
#include "stats/file.h"
#include "util/log.h"
#include "util/os.h"

/* The table of connections doubles between these steps, so that no growth takes long. */
#define LEAST_GROWTH 512U
#define MOST_GROWTH 16384U
/* Look-ups borrow free rows of that table, under a state that the engine does not use. */
#define LOOKUPS 256
#define STATE_LOOKUP (UCM_STATS_STATES - 1)
#define NO_ROW UINT32_MAX
#define STATE_FIRST_PATH 16

/* Each bucket counts the times above the limit of the one before, up to its own. */
#define BUCKET_LIST(X)                             \
	X(connect_time_upto_100us, 100)            \
	X(connect_time_upto_200us, 200)            \
	X(connect_time_upto_500us, 500)            \
	X(connect_time_upto_1ms, UCM_MSEC)         \
	X(connect_time_upto_2ms, 2 * UCM_MSEC)     \
	X(connect_time_upto_5ms, 5 * UCM_MSEC)     \
	X(connect_time_upto_10ms, 10 * UCM_MSEC)   \
	X(connect_time_upto_20ms, 20 * UCM_MSEC)   \
	X(connect_time_upto_50ms, 50 * UCM_MSEC)   \
	X(connect_time_upto_100ms, 100 * UCM_MSEC) \
	X(connect_time_upto_200ms, 200 * UCM_MSEC) \
	X(connect_time_upto_500ms, 500 * UCM_MSEC) \
	X(connect_time_upto_1s, UCM_SECOND)        \
	X(connect_time_upto_2s, 2 * UCM_SECOND)    \
	X(connect_time_upto_5s, 5 * UCM_SECOND)    \
	X(connect_time_upto_10s, 10 * UCM_SECOND)  \
	X(connect_time_over_10s, UINT64_MAX)

#define BUCKET_LIMIT(name, limit) limit,
#define COUNTER_NAME(name, help) #name,

static const uint64_t bucket_limits[] = { BUCKET_LIST(BUCKET_LIMIT) };
static const char counter_names[][UCM_STATS_NAME_MAX] = {
	UCM_CM_COUNTER_LIST(COUNTER_NAME) UCM_COUNTER_LIST(COUNTER_NAME) BUCKET_LIST(COUNTER_NAME)
	        UCM_RDM_COUNTER_LIST(COUNTER_NAME)
};
#define RDM_FIRST (ARRAY_SIZE(counter_names) - UCM_RDM_COUNTERS)

/* The start of the file. Connections follow in a mapping of their own, which may move. */
struct fixed_part {
	struct ucm_stats_header header;
	char names[ARRAY_SIZE(counter_names)][UCM_STATS_NAME_MAX];
	union {
		struct {
			uint64_t cm[UCM_CM_COUNTERS];
			struct ucm_counters port;
			uint64_t buckets[ARRAY_SIZE(bucket_limits)];
			uint64_t rdm[UCM_RDM_COUNTERS];
		};
		_Atomic uint64_t values[ARRAY_SIZE(counter_names)];
	};
};

static_assert(offsetof(struct fixed_part, rdm) ==
                      offsetof(struct fixed_part, values) + RDM_FIRST * sizeof(uint64_t),
              "every counter has a name");

struct ucm_stats {
	int fd; /* -1 where the fixed part is private memory and there are no rows */
	struct fixed_part *fixed;
	size_t fixed_size;
	struct ucm_stats_connection *rows;
	uint32_t capacity;
	bool can_grow;
	struct {
		uint32_t row; /* kept after the look-up, for the next one to try first */
		bool in_use;
	} lookups[LOOKUPS];
	LIST_HEAD(, ucm_stats) children;
	LIST_ENTRY(ucm_stats) link;
};

/*
 * Allocates now, since a page that cannot be had later raises SIGBUS. The size limit is checked
 * here because the kernel would enforce it with SIGXFSZ.
 */
static int file_extend(int fd, size_t from, size_t to)
{
	struct rlimit limit;
	int err;

	if (!getrlimit(RLIMIT_FSIZE, &limit) && to > limit.rlim_cur)
		return -EFBIG;
	do {
		err = fallocate(fd, 0, (off_t)from, (off_t)(to - from)) ? -errno : 0;
	} while (err == -EINTR);
	return err;
}

static void *file_map(int fd, size_t offset, size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
}

static int file_open(struct ucm_stats *stats)
{
	const int fd = memfd_create(UCM_STATS_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	int err;

	if (fd < 0)
		return -errno;
	if (fchmod(fd, S_IRUSR) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL))
		err = -errno;
	else
		err = file_extend(fd, 0, stats->fixed_size);
	if (!err) {
		stats->fixed = file_map(fd, 0, stats->fixed_size);
		err = stats->fixed == MAP_FAILED ? -errno : 0;
	}
	if (err) {
		close(fd);
		return err;
	}
	stats->fd = fd;
	stats->can_grow = true;
	return 0;
}

static void describe(struct ucm_stats *stats, const char *domain_name)
{
	struct ucm_stats_header *header = &stats->fixed->header;

	memcpy(stats->fixed->names, counter_names, sizeof(counter_names));
	(void)snprintf(header->domain, sizeof(header->domain), "%s", domain_name);
	(void)snprintf(header->states[STATE_LOOKUP], UCM_STATS_NAME_MAX, "LOOKUP");
	header->version = UCM_STATS_VERSION;
	header->pid = (uint32_t)getpid();
	header->counter_count = ARRAY_SIZE(counter_names);
	header->counter_names_offset = offsetof(struct fixed_part, names);
	header->counter_values_offset = offsetof(struct fixed_part, values);
	header->connections_offset = (uint32_t)stats->fixed_size;
	header->connection_size = sizeof(*stats->rows);
	atomic_store((_Atomic uint64_t *)&header->magic, UCM_STATS_MAGIC);
}

int ucm_stats_create(const char *domain_name, struct ucm_stats **stats)
{
	struct ucm_stats *created = calloc(1, sizeof(*created));
	const size_t page = (size_t)sysconf(_SC_PAGESIZE);
	int err;

	if (!created)
		return -ENOMEM;
	created->fd = -1;
	created->fixed_size = roundup(sizeof(*created->fixed), page);
	err = file_open(created);
	if (err) {
		ucm_info("fi_ucm stat cannot show %s: no shared file: %s", domain_name,
		         strerror(-err));
		created->fixed = calloc(1, sizeof(*created->fixed));
	}
	if (!created->fixed) {
		free(created);
		return -ENOMEM;
	}
	describe(created, domain_name);
	*stats = created;
	return 0;
}

void ucm_stats_destroy(struct ucm_stats *stats)
{
	if (stats->rows)
		munmap(stats->rows, stats->capacity * sizeof(*stats->rows));
	if (stats->fd >= 0) {
		munmap(stats->fixed, stats->fixed_size);
		close(stats->fd);
	} else {
		free(stats->fixed);
	}
	free(stats);
}

void ucm_stats_set_name(struct ucm_stats *stats, const struct ucm_addr *name)
{
	stats->fixed->header.name = *name;
}

struct ucm_counters *ucm_stats_counters(struct ucm_stats *stats)
{
	return &stats->fixed->port;
}

uint64_t *ucm_stats_cm_counters(struct ucm_stats *stats)
{
	return stats->fixed->cm;
}

uint64_t *ucm_stats_rdm_counters(struct ucm_stats *stats)
{
	return stats->fixed->rdm;
}

void ucm_stats_attach(struct ucm_stats *parent, struct ucm_stats *child)
{
	LIST_INSERT_HEAD(&parent->children, child, link);
}

void ucm_stats_detach(struct ucm_stats *parent, struct ucm_stats *child)
{
	LIST_REMOVE(child, link);
	for (size_t i = 0; i < UCM_RDM_COUNTERS; i++)
		parent->fixed->rdm[i] += child->fixed->rdm[i];
}

static bool rows_grow(struct ucm_stats *stats, uint32_t slot)
{
	const uint32_t capacity = slot + MIN(MAX(slot, LEAST_GROWTH), MOST_GROWTH);
	const size_t old_size = stats->capacity * sizeof(*stats->rows);
	const size_t size = capacity * sizeof(*stats->rows);
	void *rows;

	if (file_extend(stats->fd, stats->fixed_size + old_size, stats->fixed_size + size))
		return false;
	if (stats->rows)
		rows = mremap(stats->rows, old_size, size, MREMAP_MAYMOVE);
	else
		rows = file_map(stats->fd, stats->fixed_size, size);
	if (rows == MAP_FAILED)
		return false;
	stats->rows = rows;
	stats->capacity = capacity;
	return true;
}

static struct ucm_stats_connection *row_for(struct ucm_stats *stats, uint32_t slot)
{
	struct ucm_stats_header *header = &stats->fixed->header;

	/* One failure ends growth, or every later update would cost system calls. */
	if (slot >= stats->capacity && slot < UCM_STATS_CONNECTIONS && stats->can_grow)
		stats->can_grow = rows_grow(stats, slot);
	if (slot >= MIN(stats->capacity, UCM_STATS_CONNECTIONS)) {
		header->omissions++;
		return NULL;
	}
	header->connection_count = MAX(header->connection_count, slot + 1);
	return &stats->rows[slot];
}

/* The engine chooses its own rows, so a look-up that has borrowed @slot moves to a new one. */
static void lookup_evict(struct ucm_stats *stats, uint32_t slot)
{
	const uint32_t to = stats->fixed->header.connection_count;
	const struct ucm_stats_connection moved = stats->rows[slot];
	struct ucm_stats_connection *row;

	stats->rows[slot].state = 0;
	row = row_for(stats, to);
	if (row)
		*row = moved;
	for (size_t i = 0; i < LOOKUPS; i++) {
		if (stats->lookups[i].row == slot)
			stats->lookups[i].row = row ? to : NO_ROW;
	}
}

static int lookup_started(void *arg, const struct ucm_addr *plain, uint64_t now)
{
	struct ucm_stats *stats = arg;
	struct ucm_stats_header *header = &stats->fixed->header;
	struct ucm_stats_connection *row;
	uint32_t slot;
	int lookup = 0;

	while (lookup < LOOKUPS && stats->lookups[lookup].in_use)
		lookup++;
	if (lookup == LOOKUPS) {
		header->omissions++;
		return -1;
	}
	slot = stats->lookups[lookup].row;
	if (slot >= header->connection_count || stats->rows[slot].state)
		slot = header->connection_count;
	row = row_for(stats, slot);
	if (!row)
		return -1;
	stats->lookups[lookup].row = slot;
	stats->lookups[lookup].in_use = true;
	*row = (struct ucm_stats_connection){
		.created = now, .changed = now, .remote_port = plain->port, .active = true
	};
	memcpy(row->gid, plain->gid, sizeof(row->gid));
	row->state = STATE_LOOKUP;
	return lookup;
}

static void lookup_resent(void *arg, int lookup, unsigned int resends)
{
	struct ucm_stats *stats = arg;

	if (lookup >= 0 && stats->lookups[lookup].row != NO_ROW)
		stats->rows[stats->lookups[lookup].row].retries = (uint8_t)MIN(resends, UINT8_MAX);
}

static void lookup_ended(void *arg, int lookup)
{
	struct ucm_stats *stats = arg;

	if (lookup < 0)
		return;
	if (stats->lookups[lookup].row != NO_ROW)
		stats->rows[stats->lookups[lookup].row].state = 0;
	stats->lookups[lookup].in_use = false;
}

const struct ucm_resolver_watcher ucm_stats_lookups = {
	.started = lookup_started,
	.resent = lookup_resent,
	.ended = lookup_ended,
};

void ucm_stats_connection(struct ucm_stats *stats, const struct ucm_cm_status *status, uint64_t now)
{
	struct ucm_stats_header *header = &stats->fixed->header;
	struct ucm_stats_connection *row = row_for(stats, status->slot);
	const char *state = ucm_cm_state_name(status->state);

	DTRACE_PROBE6(fi_ucm, state, status->slot, state, status->retries, status->local_port,
	              status->remote_port, status->state ? status->route->qpn : 0);
	if (!row)
		return;
	if (row->state == STATE_LOOKUP) {
		lookup_evict(stats, status->slot);
		row = &stats->rows[status->slot];
	}
	if (!status->state) {
		row->state = 0;
		return;
	}
	if (status->state < UCM_STATS_STATES && !header->states[status->state][0])
		(void)snprintf(header->states[status->state], UCM_STATS_NAME_MAX, "%s", state);

	if (!row->state)
		row->created = now;
	if (row->state != status->state)
		row->changed = now;
	memcpy(row->gid, status->route->gid, sizeof(row->gid));
	row->qpn = status->route->qpn;
	row->lid = status->route->lid;
	row->sl = status->route->sl;
	row->local_port = status->local_port;
	row->remote_port = status->remote_port;
	row->retries = status->retries;
	row->active = status->active;
	row->state = status->state;
}

/* An open peer shows its path in place of its state. */
void ucm_stats_rdm_peer(struct ucm_stats *stats, const struct ucm_rdm_peer_status *status,
                        const struct ucm_addr *name, uint64_t now)
{
	const bool open = status->state == UCM_RDM_OPEN;
	const uint8_t state = (uint8_t)(open ? STATE_FIRST_PATH + status->path : status->state);
	struct ucm_stats_connection *row = row_for(stats, status->slot);
	char *text = stats->fixed->header.states[state];

	if (!row)
		return;
	if (state && !text[0])
		(void)snprintf(text, UCM_STATS_NAME_MAX, "%s",
		               open ? ucm_rdm_path_name(status->path)
		                    : ucm_rdm_state_name(status->state));
	if (!row->state) {
		row->created = now;
		row->active = !open;
	}
	if (row->state != state)
		row->changed = now;
	memcpy(row->gid, name->gid, sizeof(row->gid));
	row->qpn = name->qpn;
	row->lid = name->lid;
	row->local_port = stats->fixed->header.name.port;
	row->remote_port = name->port;
	row->retries = (uint8_t)MIN(status->timeouts, UINT8_MAX);
	row->state = state;
}

void ucm_stats_connect_time(struct ucm_stats *stats, uint64_t microseconds)
{
	size_t bucket = 0;

	while (microseconds > bucket_limits[bucket])
		bucket++;
	stats->fixed->buckets[bucket]++;
}

int ucm_stats_listener_add(struct ucm_stats *stats, const struct ucm_addr *name, uint64_t now)
{
	struct ucm_stats_header *header = &stats->fixed->header;

	for (int row = 0; row < UCM_STATS_LISTENERS; row++) {
		if (header->listeners[row].in_use)
			continue;
		header->listeners[row] =
		        (struct ucm_stats_listener){ .name = *name, .created = now, .in_use = 1 };
		return row;
	}
	header->omissions++;
	return -1;
}

void ucm_stats_listener_update(struct ucm_stats *stats, int row, uint32_t backlog, uint32_t pending)
{
	if (row < 0)
		return;
	stats->fixed->header.listeners[row].backlog = backlog;
	stats->fixed->header.listeners[row].pending = pending;
}

void ucm_stats_listener_remove(struct ucm_stats *stats, int row)
{
	if (row >= 0)
		stats->fixed->header.listeners[row].in_use = 0;
}

const char *ucm_stats_counter_name(size_t index)
{
	return index < ARRAY_SIZE(counter_names) ? counter_names[index] : NULL;
}

/* The endpoint counts under its own lock, so this reads as `fi_ucm stat` does: with none. */
__attribute__((no_sanitize("thread"), noinline)) static uint64_t
child_value(const struct ucm_stats *child, size_t index)
{
	return *(const volatile uint64_t *)&child->fixed->rdm[index - RDM_FIRST];
}

uint64_t ucm_stats_counter_value(const struct ucm_stats *stats, size_t index)
{
	const struct ucm_stats *child;
	uint64_t value;

	if (index >= ARRAY_SIZE(counter_names))
		return 0;
	value = atomic_load_explicit(&stats->fixed->values[index], memory_order_relaxed);
	LIST_FOREACH(child, &stats->children, link)
		value += index < RDM_FIRST ? 0 : child_value(child, index);
	return value;
}
