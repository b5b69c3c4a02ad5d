/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/port_cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/lock.h"
#include "util/log.h"
#include "util/os.h"

#define LIFETIME (2 * UCM_SECOND)

/* The lock guards the rest. */
static struct ucm_lock lock = UCM_LOCK_INITIALIZER(UCM_RANK_LEAF);
static struct ucm_port *known;
static size_t known_count;
static uint64_t expires_at;

static bool name_matches(const char *name, const char *domain)
{
	const size_t len = strlen(name);

	return !strncasecmp(domain, name, len) &&
	       (!domain[len] || !strcasecmp(&domain[len], "-dgram"));
}

bool ucm_port_is_named(const struct ucm_port *port, const char *domain)
{
	char full[UCM_PORT_NAME_MAX];

	(void)snprintf(full, sizeof(full), "%s:%u", port->device, port->number);
	return name_matches(port->name, domain) || name_matches(full, domain);
}

/* Says why a port is left out: as a warning only if that leaves none. */
static int scan(void)
{
	struct ucm_port *ports;
	size_t count, usable = 0;
	const int err = ucm_port_scan(&ports, &count);

	if (err)
		return err;
	for (size_t i = 0; i < count; i++)
		usable += !ports[i].state.problem[0];
	if (!count)
		ucm_warn("no RDMA adapter was found; `fi_ucm doctor` can tell more");
	free(known);
	known = ports;
	known_count = 0;
	for (size_t i = 0; i < count; i++) {
		if (!ports[i].state.problem[0])
			known[known_count++] = ports[i];
		else
			ucm_log(usable ? FI_LOG_INFO : FI_LOG_WARN, "%s is not used: %s",
			        ports[i].name, ports[i].state.problem);
	}
	expires_at = ucm_now() + LIFETIME;
	return 0;
}

int ucm_port_cache_get(bool rescan, struct ucm_port **ports, size_t *count)
{
	int err = 0;

	ucm_lock(&lock);
	if (rescan || ucm_now() >= expires_at)
		err = scan();
	if (!err && !known_count)
		err = -FI_ENODATA;
	if (!err) {
		*count = known_count;
		*ports = calloc(known_count, sizeof(*known));
		if (*ports)
			memcpy(*ports, known, known_count * sizeof(*known));
		else
			err = -FI_ENOMEM;
	}
	ucm_unlock(&lock);
	return err;
}

static bool known_find(const char *domain, struct ucm_port *port)
{
	for (size_t i = 0; i < known_count; i++) {
		if (ucm_port_is_named(&known[i], domain)) {
			*port = known[i];
			return true;
		}
	}
	return false;
}

int ucm_port_cache_find(const char *domain, struct ucm_port *port)
{
	int err = 0;

	ucm_lock(&lock);
	if (!known_find(domain, port)) {
		err = scan();
		if (!err && !known_find(domain, port))
			err = ucm_fail(-FI_ENODEV, "no usable port is named \"%s\"", domain);
	}
	ucm_unlock(&lock);
	return err;
}

void ucm_port_cache_unload(void)
{
	/* A forked child may have inherited the lock from a thread that it does not have. */
	if (!ucm_trylock(&lock))
		return;
	free(known);
	known = NULL;
	known_count = 0;
	expires_at = 0;
	ucm_unlock(&lock);
}
