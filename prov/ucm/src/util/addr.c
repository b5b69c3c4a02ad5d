/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/addr.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "util/parse.h"

#define SCHEME "ucm://"
#define IPV4_OFFSET 12

enum field {
	FIELD_PORT,
	FIELD_QPN,
	FIELD_LID,
	FIELD_PKEY,
	FIELD_SL,
	FIELDS,
};

static const struct {
	uint32_t max;
	const char *complaint;
} field_rules[FIELDS] = {
	[FIELD_PORT] = { UINT16_MAX, "the port must be a number from 0 to 65535" },
	[FIELD_QPN] = { UCM_QPN_MAX, "the QP number must be a number from 0 to 0xffffff" },
	[FIELD_LID] = { UINT16_MAX, "the LID must be a number from 0 to 0xffff" },
	[FIELD_PKEY] = { UINT16_MAX,
	                 "the P_Key must be a number from 1 to 0xffff, and not 0x8000" },
	[FIELD_SL] = { UCM_SL_MAX, "the SL must be a number from 0 to 15" },
};

static const uint8_t zeros[16];
static const uint8_t ipv4_prefix[IPV4_OFFSET] = { [10] = 0xff, [11] = 0xff };

bool ucm_gid_is_zero(const uint8_t gid[16])
{
	return !memcmp(gid, zeros, sizeof(zeros));
}

bool ucm_gid_is_ipv4(const uint8_t gid[16])
{
	return !memcmp(gid, ipv4_prefix, sizeof(ipv4_prefix));
}

bool ucm_gid_is_link_local(const uint8_t gid[16])
{
	return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

bool ucm_gid_is_loopback(const uint8_t gid[16])
{
	return ucm_gid_is_ipv4(gid) ? gid[IPV4_OFFSET] == IN_LOOPBACKNET
	                            : !memcmp(gid, &in6addr_loopback, sizeof(in6addr_loopback));
}

void ucm_gid_from_ipv4(const void *ipv4, uint8_t gid[16])
{
	memcpy(gid, ipv4_prefix, sizeof(ipv4_prefix));
	memcpy(gid + IPV4_OFFSET, ipv4, sizeof(struct in_addr));
}

bool ucm_addr_is_any(const struct ucm_addr *addr)
{
	if (ucm_addr_is_native(addr))
		return false;
	if (ucm_gid_is_ipv4(addr->gid))
		return !memcmp(addr->gid + IPV4_OFFSET, zeros, sizeof(struct in_addr));
	return ucm_gid_is_zero(addr->gid);
}

/*
 * rxm tells peers apart by IP address and port alone, so the LID and QP number are folded into the
 * GID's prefix, through splitmix64's finaliser. Doing it again undoes it.
 */
static void fold(const struct ucm_addr *addr, uint8_t gid[16])
{
	uint64_t mix = (uint64_t)addr->lid << 24 | addr->qpn;

	if (!addr->qpn)
		return;
	mix = (mix ^ mix >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	mix = (mix ^ mix >> 27) * UINT64_C(0x94d049bb133111eb);
	mix ^= mix >> 31;
	for (unsigned int i = 0; i < 8; i++)
		gid[i] ^= (uint8_t)(mix >> (56 - 8 * i));
}

static uint64_t undo_xorshift(uint64_t value, unsigned int shift)
{
	return value ^ value >> shift ^ value >> 2 * shift;
}

bool ucm_addr_recover(const uint8_t prefix[8], struct ucm_addr *addr)
{
	uint64_t mix = 0;

	for (unsigned int i = 0; i < 8; i++)
		mix = mix << 8 | (uint8_t)(addr->gid[i] ^ prefix[i]);
	/* The steps of fold() backwards, with the inverses of its factors. */
	mix = undo_xorshift(mix, 31) * UINT64_C(0x319642b2d24d8ec3);
	mix = undo_xorshift(mix, 27) * UINT64_C(0x96de1b173f119089);
	mix = undo_xorshift(mix, 30);
	if (mix >> 40 || !(mix & UCM_QPN_MAX))
		return false;

	memcpy(addr->gid, prefix, 8);
	addr->scope = 0;
	addr->qpn = mix & UCM_QPN_MAX;
	addr->lid = (uint16_t)(mix >> 24);
	addr->pkey = UCM_PKEY_DEFAULT;
	return true;
}

/*
 * The membership bit of the P_Key marks a native name. On a little-endian host it is also bit 7 of
 * a plain link-local address's interface index. Such an address has no flow label, and its index
 * is less than any scope id that holds a LID or the default P_Key, the only one that RoCE has.
 */
static bool in6_is_native(const struct sockaddr_in6 *in6)
{
	if (!in6->sin6_flowinfo && ucm_gid_is_link_local(in6->sin6_addr.s6_addr) &&
	    in6->sin6_scope_id < UCM_PKEY_DEFAULT)
		return false;
	return ntohl(in6->sin6_scope_id) >> 16 & UCM_PKEY_MEMBER;
}

static int decode_in6(const struct sockaddr_in6 *in6, struct ucm_addr *addr)
{
	const uint32_t scope = ntohl(in6->sin6_scope_id);
	const uint32_t flow = ntohl(in6->sin6_flowinfo);
	struct ucm_addr name = { .port = ntohs(in6->sin6_port) };

	memcpy(name.gid, &in6->sin6_addr, sizeof(name.gid));
	if (in6_is_native(in6)) {
		if (flow >> 24 > UCM_SL_MAX)
			return -EINVAL;
		name.qpn = flow & UCM_QPN_MAX;
		name.sl = (uint16_t)(flow >> 24);
		name.pkey = (uint16_t)(scope >> 16);
		name.lid = (uint16_t)scope;
		fold(&name, name.gid);
	} else if (ucm_gid_is_link_local(name.gid)) {
		name.scope = in6->sin6_scope_id;
	}
	*addr = name;
	return 0;
}

int ucm_addr_decode(const void *sockaddr, size_t len, struct ucm_addr *addr)
{
	union ucm_sockaddr raw;

	if (!sockaddr || len < sizeof(raw.in))
		return -EINVAL;
	memcpy(&raw.in.sin_family, sockaddr, sizeof(raw.in.sin_family));

	if (raw.in.sin_family == AF_INET) {
		memcpy(&raw.in, sockaddr, sizeof(raw.in));
		*addr = (struct ucm_addr){ .port = ntohs(raw.in.sin_port) };
		ucm_gid_from_ipv4(&raw.in.sin_addr, addr->gid);
		return 0;
	}
	if (raw.in.sin_family != AF_INET6 || len < sizeof(raw.in6))
		return -EINVAL;
	memcpy(&raw.in6, sockaddr, sizeof(raw.in6));
	return decode_in6(&raw.in6, addr);
}

size_t ucm_addr_encode(const struct ucm_addr *addr, bool short_form, union ucm_sockaddr *out)
{
	memset(out, 0, sizeof(*out));
	if (short_form && !ucm_addr_is_native(addr) && ucm_gid_is_ipv4(addr->gid)) {
		out->in.sin_family = AF_INET;
		out->in.sin_port = htons(addr->port);
		memcpy(&out->in.sin_addr, addr->gid + IPV4_OFFSET, sizeof(out->in.sin_addr));
		memcpy(out->in.sin_zero, &addr->qpn, sizeof(addr->qpn));
		return sizeof(out->in);
	}

	out->in6.sin6_family = AF_INET6;
	out->in6.sin6_port = htons(addr->port);
	memcpy(&out->in6.sin6_addr, addr->gid, sizeof(addr->gid));
	if (ucm_addr_is_native(addr)) {
		out->in6.sin6_flowinfo = htonl((uint32_t)addr->sl << 24 | addr->qpn);
		out->in6.sin6_scope_id = htonl((uint32_t)addr->pkey << 16 | addr->lid);
		fold(addr, out->in6.sin6_addr.s6_addr);
	} else {
		out->in6.sin6_scope_id = addr->scope;
	}
	return sizeof(out->in6);
}

bool ucm_addr_is_text(const char *text)
{
	return !strncasecmp(ucm_skip_blanks(text), SCHEME, strlen(SCHEME));
}

/* Reads "[GID]" and steps *@text past it. Returns what is wrong, or NULL. */
static const char *parse_gid(const char **text, uint8_t gid[16])
{
	const char *close = strchr(*text, ']');
	char inner[INET6_ADDRSTRLEN] = "";
	struct in_addr ipv4;
	size_t len;

	if (**text != '[' || !close)
		return "the GID must be in square brackets";
	len = (size_t)(close - *text) - 1;
	if (len < sizeof(inner))
		memcpy(inner, *text + 1, len);

	if (inet_pton(AF_INET, inner, &ipv4) == 1)
		ucm_gid_from_ipv4(&ipv4, gid);
	else if (inet_pton(AF_INET6, inner, gid) != 1)
		return "the GID must be written like an IPv6 or IPv4 address";
	*text = close + 1;
	return NULL;
}

/* Reads ":PORT/QPN..." and leaves omitted fields as they are. Returns what is wrong, or NULL. */
static const char *parse_fields(const char *text, uint64_t fields[FIELDS])
{
	size_t count;

	if (*text != ':')
		return "a colon and the port must follow the GID";
	for (count = 0; *text; count++) {
		const size_t len = strcspn(++text, "/");

		if (count == FIELDS)
			return "nothing may follow the SL";
		if (ucm_parse_span(text, len, field_rules[count].max, &fields[count]))
			return field_rules[count].complaint;
		text += len;
	}
	if (count <= FIELD_QPN)
		return "a slash and the QP number must follow the port";
	if (!(fields[FIELD_PKEY] & ~UCM_PKEY_MEMBER))
		return field_rules[FIELD_PKEY].complaint;
	return NULL;
}

int ucm_addr_parse(const char *text, struct ucm_addr *addr, const char **why)
{
	uint64_t fields[FIELDS] = { [FIELD_PKEY] = UCM_PKEY_DEFAULT };
	struct ucm_addr name = { 0 };
	const char *complaint = "it must start with " SCHEME;

	if (ucm_addr_is_text(text)) {
		text = ucm_skip_blanks(text) + strlen(SCHEME);
		complaint = parse_gid(&text, name.gid);
	}
	if (!complaint)
		complaint = parse_fields(text, fields);
	if (complaint) {
		*why = complaint;
		return -EINVAL;
	}

	name.port = (uint16_t)fields[FIELD_PORT];
	name.qpn = (uint32_t)fields[FIELD_QPN];
	name.lid = (uint16_t)fields[FIELD_LID];
	name.pkey = (uint16_t)(fields[FIELD_PKEY] | UCM_PKEY_MEMBER);
	name.sl = (uint16_t)fields[FIELD_SL];
	*addr = name;
	return 0;
}

static void format_plain(const struct ucm_addr *addr, char text[UCM_ADDR_TEXT_MAX])
{
	char ip[INET6_ADDRSTRLEN];

	if (ucm_gid_is_ipv4(addr->gid)) {
		inet_ntop(AF_INET, addr->gid + IPV4_OFFSET, ip, sizeof(ip));
		(void)snprintf(text, UCM_ADDR_TEXT_MAX, "%s:%u", ip, addr->port);
		return;
	}
	inet_ntop(AF_INET6, addr->gid, ip, sizeof(ip));
	if (addr->scope)
		(void)snprintf(text, UCM_ADDR_TEXT_MAX, "[%s%%%u]:%u", ip, addr->scope, addr->port);
	else
		(void)snprintf(text, UCM_ADDR_TEXT_MAX, "[%s]:%u", ip, addr->port);
}

/* Leaves out the trailing fields that have their default values. */
static void format_native(const struct ucm_addr *addr, char text[UCM_ADDR_TEXT_MAX])
{
	char gid[INET6_ADDRSTRLEN], tail[sizeof("/65535/0xffff/65535")] = "";

	if (addr->sl)
		(void)snprintf(tail, sizeof(tail), "/%u/0x%x/%u", addr->lid, addr->pkey, addr->sl);
	else if (addr->pkey != UCM_PKEY_DEFAULT)
		(void)snprintf(tail, sizeof(tail), "/%u/0x%x", addr->lid, addr->pkey);
	else if (addr->lid)
		(void)snprintf(tail, sizeof(tail), "/%u", addr->lid);
	inet_ntop(AF_INET6, addr->gid, gid, sizeof(gid));
	(void)snprintf(text, UCM_ADDR_TEXT_MAX, SCHEME "[%s]:%u/0x%x%s", gid, addr->port, addr->qpn,
	               tail);
}

const char *ucm_addr_format(const struct ucm_addr *addr, char text[UCM_ADDR_TEXT_MAX])
{
	if (ucm_addr_is_native(addr))
		format_native(addr, text);
	else
		format_plain(addr, text);
	return text;
}
