/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ucm addr: one address in all its forms. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "command.h"
#include "name.h"
#include "report.h"
#include "resolver/resolver.h"
#include "util/os.h"
#include "verbs/port.h"

struct question {
	struct ucm_lookup lookup;
	struct ucm_addr *answer;
	int err;
};

static void question_done(struct ucm_lookup *lookup, int err, const struct ucm_addr *native)
{
	struct question *question = ucm_container_of(lookup, struct question, lookup);

	question->err = err;
	if (!err)
		*question->answer = *native;
}

static int resolve(const struct ucm_addr *plain, struct ucm_addr *native)
{
	struct question question = { .lookup.done = question_done, .answer = native };
	struct ucm_counters counters = { 0 };
	struct ucm_resolver *resolver;
	const int err = ucm_resolver_create(&counters, &resolver);

	if (err)
		return err;
	question.err = ucm_resolver_lookup(resolver, plain, &question.lookup, ucm_now(), native);
	while (question.lookup.entry) {
		struct pollfd fd = { .fd = ucm_resolver_fd(resolver), .events = POLLIN };

		ucm_poll(&fd, 1, ucm_resolver_next_timer(resolver));
		ucm_resolver_progress(resolver, ucm_now());
	}
	ucm_resolver_destroy(resolver);
	return question.err;
}

/* Tries the prefix of IPv4 GIDs, InfiniBand's default, and those of this machine's ports. */
static bool recover_by_guessing(struct ucm_addr *addr)
{
	static const uint8_t ipv4[8], link_local[8] = { 0xfe, 0x80 };
	struct ucm_port *ports;
	bool found = false;
	size_t count;

	if (ucm_addr_recover(ipv4, addr) || ucm_addr_recover(link_local, addr))
		return true;
	if (ucm_port_scan(&ports, &count))
		return false;
	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < ports[i].state.gid_count && !found; j++)
			found = ucm_addr_recover(ports[i].state.gids[j].raw, addr);
	}
	free(ports);
	return found;
}

static enum status recover_with(const char *prefix, struct ucm_addr *addr)
{
	char bare[INET6_ADDRSTRLEN + 1];
	uint8_t gid[16];

	(void)snprintf(bare, sizeof(bare), "%.*s", (int)strcspn(prefix, "/"), prefix);
	if (inet_pton(AF_INET6, bare, gid) != 1)
		return complain(STATUS_USAGE,
		                "the prefix \"%s\" is not like 2001:db8:0:1::", prefix);
	if (ucm_addr_is_native(addr) || !ucm_addr_recover(gid, addr))
		return complain(STATUS_FAILED, "this is no scrambled address with the prefix %s",
		                bare);
	return STATUS_OK;
}

static void report_sockaddr(const struct ucm_addr *addr)
{
	union ucm_sockaddr raw;
	const size_t len = ucm_addr_encode(addr, true, &raw);
	char hex[2 * sizeof(raw) + 1], ip[INET6_ADDRSTRLEN];

	if (raw.sa.sa_family == AF_INET)
		report_format("fi_info", "fi_sockaddr_in://%s:%u",
		              inet_ntop(AF_INET, &raw.in.sin_addr, ip, sizeof(ip)), addr->port);
	else
		report_format("fi_info", "fi_sockaddr_in6://[%s]:%u",
		              inet_ntop(AF_INET6, &raw.in6.sin6_addr, ip, sizeof(ip)), addr->port);
	for (size_t i = 0; i < len; i++)
		(void)snprintf(hex + 2 * i, 3, "%02x", ((const uint8_t *)&raw)[i]);
	report_text("bytes", hex);
}

static void report_addr(const struct ucm_addr *addr, const char *note)
{
	char text[UCM_ADDR_TEXT_MAX];

	report_begin();
	report_text("kind", ucm_addr_is_native(addr) ? "native" : "plain");
	report_text("text", ucm_addr_format(addr, text));
	report_sockaddr(addr);
	report_number("port", addr->port);
	if (ucm_addr_is_native(addr)) {
		report_text("gid", inet_ntop(AF_INET6, addr->gid, text, sizeof(text)));
		report_number("qpn", addr->qpn);
		report_number("lid", addr->lid);
		report_number("pkey", addr->pkey);
		report_number("sl", addr->sl);
	}
	if (note)
		report_text("note", note);
	report_end();
}

enum status run_addr(const struct arguments *args)
{
	static const char assumed[] = "fi_info leaves out the P_Key and SL; these are the defaults";
	const char *note = NULL;
	struct ucm_addr addr;
	enum status status = name_read(args->words[0], args->resolve, &addr);

	if (status)
		return status;
	if (args->prefix) {
		status = recover_with(args->prefix, &addr);
		note = assumed;
	} else if (name_is_printed_in6(args->words[0])) {
		note = recover_by_guessing(&addr) ? assumed
		                                  : "plain, or unbound, or scrambled with a prefix "
		                                    "that --prefix must give";
	}
	if (status)
		return status;

	if (args->resolve && !ucm_addr_is_native(&addr)) {
		const struct ucm_addr plain = addr;
		const int err = resolve(&plain, &addr);
		char text[UCM_ADDR_TEXT_MAX];

		if (err)
			return complain(STATUS_FAILED, "%s does not give its native address: %s",
			                ucm_addr_format(&plain, text), strerror(-err));
		note = NULL;
	}
	report_addr(&addr, note);
	return STATUS_OK;
}
