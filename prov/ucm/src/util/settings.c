/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/macros.h"
#include "util/log.h"
#include "util/parse.h"

#define HOUR 3600000
#define BLANKS " \t\r\n"

struct setting {
	const char *name;
	size_t offset;
	uint64_t min;
	uint64_t max;
	uint64_t fallback;
	const char *help;
};

#define FIELD(field) #field, offsetof(struct ucm_settings, field)

static const struct setting numbers[] = {
	{ FIELD(gid_index), 0, 255, UCM_UNSET,
	  "Index of the one GID to use (default: RoCE v2 before v1, IPv4 before IPv6)" },
	{ FIELD(pkey), 1, 0xffff, UCM_UNSET,
	  "Partition key, by value (default: that at index 0, if the port is a full member)" },
	{ FIELD(sl), 0, 15, UCM_UNSET,
	  "Service level (default: 0, or that of the peer's address)" },
	{ FIELD(tclass), 0, 255, UCM_UNSET,
	  "Traffic class of routed packets (default: rdma_cm's default_roce_tos, or else 0)" },
	{ FIELD(mtu), 256, 4096, 4096,
	  "Largest path MTU: 256, 512, 1024, 2048 or 4096 (default: that of the port)" },
	{ FIELD(grh), 0, 1, 0,
	  "1 gives every InfiniBand packet a GRH, to reach virtual functions (default: 0)" },
	{ FIELD(retry), 1, 255, UCM_UNSET,
	  "Sends of a handshake message before giving up (default: until a deadline)" },
	{ FIELD(rep_time), 1, HOUR, UCM_UNSET,
	  "Milliseconds before a request is first resent (default: from the round trip)" },
	{ FIELD(rtu_time), 1, HOUR, UCM_UNSET,
	  "Milliseconds before an accept is first resent (default: from the round trip)" },
	{ FIELD(drep_time), 1, HOUR, UCM_UNSET,
	  "Milliseconds before a disconnect is first resent (default: from the round trip)" },
	{ FIELD(wait_time), 0, HOUR, UCM_UNSET,
	  "Milliseconds that a closed connection is remembered (default: automatic)" },
	{ FIELD(qp_size), 16, 65536, 1024,
	  "Receives posted on the connection manager's QP (default: 1024)" },
	{ FIELD(cq_size), 16, 65536, UCM_UNSET,
	  "Entries of the connection manager's CQ, which caps its receives (default: qp_size)" },
	{ FIELD(keepalive), 0, 24 * HOUR, 20000,
	  "Milliseconds in which a dead peer is noticed; 0 is off (default: 20000)" },
	{ FIELD(qp_pool), 0, 1 << 20, UCM_UNSET,
	  "QPs kept ready; 0 is off (default: up to 32, in step with demand)" },
	{ FIELD(mr_cache_count), 0, 1 << 20, 1024,
	  "Most idle memory registrations kept; 0 is off (default: 1024)" },
	{ FIELD(mr_cache_size), 0, UINT64_C(1) << 46, 1 << 30,
	  "Most bytes of idle memory registrations kept; 0 is off (default: 1 GiB)" },
	{ FIELD(mr_cache_check), 0, 2, UCM_UNSET,
	  "Proof for a cache hit: 0 no event, 1 still watched, 2 no page fault "
	  "(default: 1, or 2 if the kernel has guard pages)" },
	{ FIELD(mr_cache_remote), 0, 1, 0,
	  "1 caches keys for remote access, which then outlive their regions (default: 0)" },
	{ FIELD(rdm_unexpected), 0, UINT64_C(1) << 46, 64 << 20,
	  "Most bytes of unexpected messages that an RDM endpoint holds (default: 64 MiB)" },
	{ FIELD(rdm_connections), 0, 4096, 48,
	  "Most RC connections of an RDM endpoint; with 0 all goes over UD (default: 48)" },
	{ FIELD(rdm_promote), 1, 1024, UCM_UNSET,
	  "Recent operations after which an RDM peer gets a connection (default: automatic)" },
	{ FIELD(rdm_idle), 1, HOUR, UCM_UNSET,
	  "Milliseconds idle before an RDM connection may give way (default: automatic)" },
};

static struct ucm_settings settings;
static pthread_once_t settings_once = PTHREAD_ONCE_INIT;

void ucm_settings_define(const struct fi_provider *provider)
{
	fi_param_define(provider, "device", FI_PARAM_STRING,
	                "Ports to use, as DEVICE, DEVICE:PORT or INTERFACE with commas between "
	                "(default: every active port)");
	fi_param_define(provider, "udp_ports", FI_PARAM_STRING,
	                "UDP ports that the provider may choose, as FIRST-LAST (default: any)");
	fi_param_define(
	        provider, "rdm", FI_PARAM_STRING,
	        "FI_EP_RDM endpoints to list: native, rxm for the layered ones, or auto for "
	        "all of them (default: auto)");
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		fi_param_define(provider, numbers[i].name, FI_PARAM_SIZE_T, "%s", numbers[i].help);
}

/* A blank value counts as none. */
static const char *variable_value(const char *variable)
{
	const char *text = getenv(variable);

	return text && text[strspn(text, BLANKS)] ? text : NULL;
}

/* fi_param_get() is not used: it reads "12abc" as 12 and "abc" as 0. */
static void number_load(const struct setting *setting)
{
	uint64_t *value = (uint64_t *)(void *)((char *)&settings + setting->offset);
	char variable[32];
	const char *text;

	(void)snprintf(variable, sizeof(variable), "FI_UCM_%s", setting->name);
	for (char *c = variable; *c; c++)
		*c = (char)toupper((unsigned char)*c);

	text = variable_value(variable);
	if (text && !ucm_parse_number(text, setting->max, value) && *value >= setting->min)
		return;
	*value = setting->fallback;
	if (text && !settings.error[0])
		(void)snprintf(settings.error, sizeof(settings.error),
		               "%s=\"%.64s\" is not a number from %" PRIu64 " to %" PRIu64,
		               variable, text, setting->min, setting->max);
}

/*
 * Whether an item of FI_UCM_DEVICE is @device with port @port or with none.
 * Sets *@bad if an item's port is no number.
 */
static bool devices_match(const char *device, unsigned int port, bool *bad)
{
	char list[sizeof(settings.device)], *rest;
	bool found = false;

	memcpy(list, settings.device, sizeof(list));
	for (char *item = strtok_r(list, ",", &rest); item; item = strtok_r(NULL, ",", &rest)) {
		char *colon = strchr(item, ':');
		uint64_t number = port;

		if (colon) {
			*colon = '\0';
			*bad |= ucm_parse_number(colon + 1, UINT8_MAX, &number) || !number;
		}
		found |= number == port && !strcasecmp(item, device);
	}
	return found;
}

static void device_load(void)
{
	const char *text = variable_value("FI_UCM_DEVICE");
	size_t len = 0;
	bool bad = false;

	for (; text && *text; text++) {
		if (len == sizeof(settings.device) - 1) {
			(void)snprintf(settings.error, sizeof(settings.error),
			               "FI_UCM_DEVICE is longer than %zu characters", len);
			return;
		}
		if (!strchr(BLANKS, *text))
			settings.device[len++] = *text;
	}
	(void)devices_match("", 0, &bad);
	if (bad)
		(void)snprintf(
		        settings.error, sizeof(settings.error),
		        "FI_UCM_DEVICE=\"%.64s\" has a port that is not a number from 1 to 255",
		        settings.device);
}

static void udp_ports_load(void)
{
	const char *text = variable_value("FI_UCM_UDP_PORTS");
	uint64_t first, last;
	size_t len;

	if (!text)
		return;
	/* iptables writes a range with a colon. */
	len = strcspn(text, "-:");
	if (!ucm_parse_span(text, len, UINT16_MAX, &first) && first &&
	    !ucm_parse_number(text[len] ? &text[len + 1] : text, UINT16_MAX, &last) &&
	    first <= last)
		settings.udp_ports = (struct ucm_port_range){ (uint16_t)first, (uint16_t)last };
	else if (!settings.error[0])
		(void)snprintf(
		        settings.error, sizeof(settings.error),
		        "FI_UCM_UDP_PORTS=\"%.64s\" is not a range FIRST-LAST within 1 to 65535",
		        text);
}

static void rdm_load(void)
{
	static const char *const words[] = {
		[UCM_RDM_AUTO] = "auto", [UCM_RDM_NATIVE] = "native", [UCM_RDM_LAYERED] = "rxm"
	};
	const char *text = variable_value("FI_UCM_RDM");
	const char *word = text ? text + strspn(text, BLANKS) : words[UCM_RDM_AUTO];

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		const size_t len = strlen(words[i]);

		if (!strncasecmp(word, words[i], len) && !word[len + strspn(word + len, BLANKS)]) {
			settings.rdm = (enum ucm_rdm_choice)i;
			return;
		}
	}
	if (!settings.error[0])
		(void)snprintf(settings.error, sizeof(settings.error),
		               "FI_UCM_RDM=\"%.64s\" is not auto, native or rxm", text);
}

static void settings_load(void)
{
	device_load();
	udp_ports_load();
	rdm_load();
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		number_load(&numbers[i]);
	if ((settings.mtu & (settings.mtu - 1)) && !settings.error[0])
		(void)snprintf(settings.error, sizeof(settings.error),
		               "FI_UCM_MTU=%" PRIu64 " is not 256, 512, 1024, 2048 or 4096",
		               settings.mtu);
	if (settings.error[0])
		ucm_warn("%s", settings.error);
}

const struct ucm_settings *ucm_settings(void)
{
	pthread_once(&settings_once, settings_load);
	return &settings;
}

bool ucm_settings_allow_port(const char *device, unsigned int port)
{
	bool bad = false;

	return !ucm_settings()->device[0] || devices_match(device, port, &bad);
}
