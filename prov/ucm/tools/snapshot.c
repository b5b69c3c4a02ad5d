/* SPDX-License-Identifier: BSD-2-Clause */
#include "snapshot.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

#define CONNECTION_SIZE_MAX 1024

/* Reading, unlike mapping, cannot end in SIGBUS whatever the writer does. */
static bool read_at(int fd, void *buf, size_t len, uint64_t offset)
{
	return pread(fd, buf, len, (off_t)offset) == (ssize_t)len;
}

static void terminate(char (*names)[UCM_STATS_NAME_MAX], size_t count)
{
	for (size_t i = 0; i < count; i++)
		names[i][UCM_STATS_NAME_MAX - 1] = '\0';
}

int snapshot_take(int fd, struct snapshot *snapshot)
{
	struct ucm_stats_header *header = &snapshot->header;
	const ssize_t len = pread(fd, header, sizeof(*header), 0);

	if (len < (ssize_t)offsetof(struct ucm_stats_header, pid) || !header->magic)
		return -EAGAIN;
	if (header->magic != UCM_STATS_MAGIC)
		return -EBADMSG;
	if (header->version != UCM_STATS_VERSION)
		return -EPROTONOSUPPORT;
	if (len != sizeof(*header) || header->counter_count > SNAPSHOT_COUNTERS ||
	    header->connection_count > UCM_STATS_CONNECTIONS ||
	    header->connection_size < sizeof(struct ucm_stats_connection) ||
	    header->connection_size > CONNECTION_SIZE_MAX)
		return -EBADMSG;
	if (!read_at(fd, snapshot->counter_names,
	             (size_t)header->counter_count * UCM_STATS_NAME_MAX,
	             header->counter_names_offset) ||
	    !read_at(fd, snapshot->counter_values, header->counter_count * sizeof(uint64_t),
	             header->counter_values_offset))
		return -EBADMSG;

	header->domain[sizeof(header->domain) - 1] = '\0';
	terminate(header->states, UCM_STATS_STATES);
	terminate(snapshot->counter_names, header->counter_count);
	snapshot->fd = fd;
	return 0;
}

void snapshot_connections(const struct snapshot *snapshot,
                          void (*visit)(const struct snapshot *snapshot,
                                        const struct ucm_stats_connection *connection, void *arg),
                          void *arg)
{
	const struct ucm_stats_header *header = &snapshot->header;
	const size_t size = header->connection_size;
	uint8_t rows[64 * CONNECTION_SIZE_MAX];

	for (size_t first = 0, count; first < header->connection_count; first += count) {
		count = MIN(header->connection_count - first, sizeof(rows) / size);
		if (!read_at(snapshot->fd, rows, count * size,
		             header->connections_offset + (uint64_t)first * size))
			return;
		for (size_t i = 0; i < count; i++) {
			struct ucm_stats_connection connection;

			memcpy(&connection, rows + i * size, sizeof(connection));
			if (connection.state)
				visit(snapshot, &connection, arg);
		}
	}
}
