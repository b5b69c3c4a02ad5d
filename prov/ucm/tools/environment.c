/* SPDX-License-Identifier: BSD-2-Clause */
#include "environment.h"

#include <glob.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../as-verbs/as_verbs.h"
#include "base/macros.h"
#include "finding.h"
#include "session.h"
#include "spelling.h"
#include "util/parse.h"
#include "util/settings.h"

#define UCM_PREFIX "FI_UCM_"
#define UTILITY_PREFIX "ofi_"

static const char setting_remedy[] = "correct or unset the variable; fi_ucm(7) lists them";

/* By the start of the name. The first that matches counts. */
static const struct {
	const char *variable;
	const char *instead;
} verbs_settings[] = {
	{ "FI_VERBS_DEVICE_NAME", "; use FI_UCM_DEVICE" },
	{ "FI_VERBS_IFACE", "; use FI_UCM_DEVICE" },
	{ "FI_VERBS_GID_IDX", "; use FI_UCM_GID_INDEX" },
	{ "FI_VERBS_TOS", "; use FI_UCM_TCLASS" },
	{ "FI_VERBS_TX_SIZE", "; under rxm, use FI_OFI_RXM_MSG_TX_SIZE" },
	{ "FI_VERBS_RX_SIZE", "; under rxm, use FI_OFI_RXM_MSG_RX_SIZE" },
	{ "FI_VERBS_", "" },
};

static bool starts_with(const char *text, const char *start)
{
	return !strncasecmp(text, start, strlen(start));
}

static void check_verbs_name(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(verbs_settings); i++) {
		if (!starts_with(name, verbs_settings[i].variable))
			continue;
		finding_add("settings", VERDICT_WARNING, "unset FI_VERBS_* where only ucm is used",
		            "%s has no effect on ucm%s", name, verbs_settings[i].instead);
		return;
	}
}

/* A name that is near none may be a later version's, so it is no failure. */
static bool check_ucm_name(const char *name, const struct fi_param *params, int count)
{
	struct spelling spelling;
	bool listed = false;

	spelling_start(&spelling, name);
	for (int i = 0; i < count; i++) {
		if (!strcmp(params[i].name, name))
			return true;
		if (!starts_with(params[i].name, UCM_PREFIX))
			continue;
		spelling_offer(&spelling, params[i].name);
		listed = true;
	}
	/* libfabric knows the names only if it has loaded the provider. */
	if (listed)
		finding_add("settings", spelling.hint[0] ? VERDICT_FAILED : VERDICT_WARNING,
		            setting_remedy, "%s is not a setting%s", name, spelling.hint);
	return !listed;
}

static bool check_names(void)
{
	struct fi_param *params = NULL;
	bool right = true;
	int count = 0;

	(void)fi_getparams(&params, &count);
	for (char **variable = environ; *variable; variable++) {
		char name[128];

		(void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(*variable, "="), *variable);
		if (starts_with(name, UCM_PREFIX) || starts_with(name, "FI_UMC_"))
			right &= check_ucm_name(name, params, count);
		else
			check_verbs_name(name);
	}
	if (params)
		fi_freeparams(params);
	return right;
}

static bool read_word(const char *path, char word[32])
{
	FILE *file = fopen(path, "re");
	const bool read = file && fscanf(file, "%31s", word) == 1;

	if (file)
		(void)fclose(file);
	return read;
}

/* The interfaces of RoCE ports' GIDs, and those of IPoIB. */
static void offer_interfaces(struct spelling *spelling)
{
	glob_t roce = { 0 }, types = { 0 };
	char word[32];
	uint64_t type;

	(void)glob("/sys/class/infiniband/*/ports/*/gid_attrs/ndevs/*", 0, NULL, &roce);
	for (size_t i = 0; i < roce.gl_pathc; i++) {
		if (read_word(roce.gl_pathv[i], word))
			spelling_offer(spelling, word);
	}
	(void)glob("/sys/class/net/*/type", 0, NULL, &types);
	for (size_t i = 0; i < types.gl_pathc; i++) {
		if (read_word(types.gl_pathv[i], word) &&
		    !ucm_parse_number(word, UINT16_MAX, &type) && type == ARPHRD_INFINIBAND &&
		    sscanf(types.gl_pathv[i], "/sys/class/net/%31[^/]", word) == 1)
			spelling_offer(spelling, word);
	}
	globfree(&roce);
	globfree(&types);
}

/* One list may serve hosts with different adapters, so a name that is absent here is no failure. */
static bool check_device(char *item, const struct ucm_port *ports, size_t count)
{
	const char *name = strsep(&item, ":");
	bool has_port = false;
	struct spelling spelling;
	uint64_t number = 1;

	if (item)
		(void)ucm_parse_number(item, UINT8_MAX, &number);
	spelling_start(&spelling, name);
	for (size_t i = 0; i < count; i++) {
		spelling_offer(&spelling, ports[i].device);
		has_port |= !strcasecmp(name, ports[i].device) && number == ports[i].number;
	}
	if (spelling.known && !has_port) {
		finding_add("settings", VERDICT_WARNING, setting_remedy,
		            "FI_UCM_DEVICE: %s has no port %u", name, (unsigned int)number);
		return false;
	}
	offer_interfaces(&spelling);
	if (!spelling.known)
		finding_add(
		        "settings", VERDICT_WARNING, setting_remedy,
		        "FI_UCM_DEVICE: %s is neither an adapter here nor the interface of one%s",
		        name, spelling.hint);
	return spelling.known;
}

bool check_settings(const struct ucm_port *ports, size_t count)
{
	const struct ucm_settings *settings = ucm_settings();
	char devices[sizeof(settings->device)], *rest;
	bool right = check_names();

	if (settings->error[0]) {
		finding_add("settings", VERDICT_FAILED, setting_remedy, "%s", settings->error);
		return false;
	}
	memcpy(devices, settings->device, sizeof(devices));
	for (char *item = strtok_r(devices, ",", &rest); item; item = strtok_r(NULL, ",", &rest))
		right &= check_device(item, ports, count);
	if (right)
		finding_add("settings", VERDICT_OK, NULL, "the FI_UCM_* values are valid");
	return true;
}

/* A utility provider goes by its name without the prefix too. */
static void spell_provider(struct spelling *spelling, const char *name,
                           const struct fi_info *providers)
{
	spelling_start(spelling, name);
	spelling_offer(spelling, SESSION_PROVIDER);
	for (const struct fi_info *info = providers; info; info = info->next) {
		const char *known = info->fabric_attr->prov_name;

		spelling_offer(spelling, known);
		if (starts_with(known, UTILITY_PREFIX))
			spelling_offer(spelling, known + strlen(UTILITY_PREFIX));
	}
}

/* FI_PROVIDER is a list of names, or with a leading ^ a list of names to leave out. */
static void check_filter(const char *filter, bool as_ucm, bool as_verbs)
{
	const bool negated = *filter == '^';
	char *names = strdupa(filter + negated), *rest;
	bool ucm = false, verbs = false, admits;
	struct fi_info *providers = NULL;
	struct spelling wrong = { 0 }, spelling;

	(void)fi_getinfo(SESSION_API, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &providers);
	for (char *name = strtok_r(names, ",;", &rest); name; name = strtok_r(NULL, ",;", &rest)) {
		ucm |= !strcasecmp(name, SESSION_PROVIDER);
		verbs |= !strcasecmp(name, UCM_AS_VERBS_NAME);
		spell_provider(&spelling, name + (*name == '^'), providers);
		if (!spelling.known && !negated && !wrong.hint[0])
			wrong = spelling;
	}
	fi_freeinfo(providers);
	admits = (as_ucm && ucm != negated) || (as_verbs && verbs != negated);
	if (wrong.typed)
		finding_add("provider", admits ? VERDICT_WARNING : VERDICT_FAILED,
		            "correct FI_PROVIDER; fi_info -l lists the names",
		            "FI_PROVIDER names \"%s\", which is no provider here%s", wrong.typed,
		            wrong.hint);
	else if (!admits)
		finding_add("provider", VERDICT_WARNING,
		            as_ucm ? "set FI_PROVIDER=ucm" : "set FI_PROVIDER=verbs",
		            "FI_PROVIDER=%s keeps programs from using ucm", filter);
}

bool check_provider(const char *filter)
{
	const unsigned int major = FI_MAJOR(fi_version()), minor = FI_MINOR(fi_version());
	const uint32_t version = session_provider_version(false);
	const bool as_verbs = session_provider_version(true);
	const char *path = getenv("FI_PROVIDER_PATH");

	if (version)
		finding_add("provider", VERDICT_OK, NULL, "libfabric %u.%u loads ucm %u.%u", major,
		            minor, FI_MAJOR(version), FI_MINOR(version));
	else if (!as_verbs)
		finding_add("provider", VERDICT_FAILED,
		            "set FI_PROVIDER_PATH to the directory of libucm-fi.so",
		            "libfabric %u.%u does not find ucm in %s", major, minor,
		            path ? path : "its own directory");
	if (as_verbs)
		finding_add("provider", VERDICT_WARNING,
		            "to reach hosts that run the real verbs provider, take ucm-as-verbs "
		            "out of FI_PROVIDER_PATH",
		            "ucm answers as verbs, and hides libfabric's own");
	if (filter && *filter)
		check_filter(filter, version || !as_verbs, as_verbs);
	return version || as_verbs;
}
