/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A plug-in that registers the ucm provider under the name "verbs", for programs that choose
 * providers by name. It holds no provider code: it loads libucm-fi.so from the directory above its
 * own, so a process that uses both names still has one agent for each port.
 */
#include "as_verbs.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

static struct fi_provider *ucm;

static int alias_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	static atomic_flag logged = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&logged))
		FI_WARN(ucm, FI_LOG_CORE,
		        "ucm answers as verbs, as FI_PROVIDER_PATH asks; its peers must use ucm "
		        "too\n");
	return ucm->fabric(attr, fabric, context);
}

static struct fi_provider alias = { .name = UCM_AS_VERBS_NAME, .fabric = alias_fabric };

/* The handle is never closed, since the provider's library is never unmapped. */
static struct fi_provider *provider_load(void)
{
	struct fi_provider *(*init)(void) = NULL;
	char path[PATH_MAX];
	const char *slash;
	void *library;
	Dl_info self;

	if (!dladdr(&alias, &self))
		return NULL;
	slash = strrchr(self.dli_fname, '/');
	(void)snprintf(path, sizeof(path), "%.*s../libucm-fi.so",
	               slash ? (int)(slash + 1 - self.dli_fname) : 0, self.dli_fname);
	library = dlopen(path, RTLD_NOW);
	if (library)
		*(void **)&init = dlsym(library, "fi_prov_ini");
	if (init)
		return init();
	FI_WARN(&alias, FI_LOG_CORE, "ucm cannot answer as verbs: %s\n", dlerror());
	return NULL;
}

FI_EXT_INI;

FI_EXT_INI
{
	const uint32_t library = fi_version();

	ucm = provider_load();
	if (!ucm)
		return NULL;
	alias.version = FI_VERSION(FI_MAJOR(library) * 100 + FI_MINOR(library), UCM_AS_VERBS_MINOR);
	alias.fi_version = ucm->fi_version;
	alias.getinfo = ucm->getinfo;
	alias.cleanup = ucm->cleanup;
	return &alias;
}
