/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoint names in their three forms: native, text, and plain IP address with port. */
#ifndef UCM_UTIL_ADDR_H
#define UCM_UTIL_ADDR_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UCM_ADDR_TEXT_MAX 96
#define UCM_PKEY_MEMBER 0x8000U
#define UCM_PKEY_DEFAULT 0xffffU
#define UCM_QPN_MAX 0xffffffU
#define UCM_SL_MAX 15U

/*
 * A decoded name, in host order and without padding, so that it can be hashed and compared.
 * A native name has UCM_PKEY_MEMBER set; its QP number is 0 until an endpoint is bound to it.
 * A plain name has an IP address in @gid, IPv4 in mapped form, and only @port and @scope besides.
 * One that stands in for a native name keeps its @qpn, which a sockaddr_in carries in sin_zero.
 */
struct ucm_addr {
	uint8_t gid[16];
	uint32_t qpn;
	uint32_t scope; /* interface of a plain link-local address */
	uint16_t port;
	uint16_t lid;
	uint16_t pkey;
	uint16_t sl;
};

union ucm_sockaddr {
	struct sockaddr sa;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

static inline bool ucm_addr_is_native(const struct ucm_addr *addr)
{
	return addr->pkey != 0;
}

bool ucm_gid_is_zero(const uint8_t gid[16]);
bool ucm_gid_is_ipv4(const uint8_t gid[16]);
bool ucm_gid_is_link_local(const uint8_t gid[16]);
bool ucm_gid_is_loopback(const uint8_t gid[16]);
/* Maps the four bytes at @ipv4, which are in network order. */
void ucm_gid_from_ipv4(const void *ipv4, uint8_t gid[16]);
/* A plain 0.0.0.0 or ::. */
bool ucm_addr_is_any(const struct ucm_addr *addr);

/*
 * Reads a sockaddr, which need not be aligned, of at most @len bytes. Where libfabric gives no
 * length pass SIZE_MAX, and the family decides. Returns 0 or -EINVAL.
 */
int ucm_addr_decode(const void *sockaddr, size_t len, struct ucm_addr *addr);
/* Returns the length. Only a plain IPv4 name with @short_form becomes a sockaddr_in. */
size_t ucm_addr_encode(const struct ucm_addr *addr, bool short_form, union ucm_sockaddr *out);
/*
 * libfabric prints only the IP address and port of a native name. Given those as a plain *@addr
 * and a guess at the first half of the GID, this finds the LID and QP number, and assumes the
 * default P_Key and SL. A wrong guess gives false, except once in 2^24.
 */
bool ucm_addr_recover(const uint8_t prefix[8], struct ucm_addr *addr);

/* Whether @text starts with "ucm://", in any case and after any blanks. */
bool ucm_addr_is_text(const char *text);
/* Reads ucm://[GID]:PORT/QPN[/LID[/PKEY[/SL]]]. On -EINVAL, *@why is a static explanation. */
int ucm_addr_parse(const char *text, struct ucm_addr *addr, const char **why);
/* Writes the text form, or IP:PORT for a plain name, and returns @text. */
const char *ucm_addr_format(const struct ucm_addr *addr, char text[UCM_ADDR_TEXT_MAX]);

#endif
