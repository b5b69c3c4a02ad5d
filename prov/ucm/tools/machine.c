/* SPDX-License-Identifier: BSD-2-Clause */
#include "machine.h"

#include <errno.h>
#include <glob.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mem/monitor.h"
#include "mem/mr_cache.h"
#include "util/settings.h"

/* Less than this holds the buffers of only some dozens of rxm connections. */
#define AMPLE_MEMLOCK (256UL << 20)

const char memlock_remedy[] =
        "raise it: ulimit -l unlimited, memlock in /etc/security/limits.conf, "
        "LimitMEMLOCK= for a service, or --ulimit memlock=-1 for a container";

static size_t count_matches(const char *pattern)
{
	glob_t found = { 0 };
	const size_t count = glob(pattern, GLOB_NOSORT, NULL, &found) ? 0 : found.gl_pathc;

	globfree(&found);
	return count;
}

/* Returns how many device files are missing. */
static size_t check_device_files(enum verdict trouble)
{
	glob_t found = { 0 };
	size_t missing = 0, refused = 0;

	(void)glob("/sys/class/infiniband_verbs/uverbs*", 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		char path[64];

		(void)snprintf(path, sizeof(path), "/dev/infiniband%s",
		               strrchr(found.gl_pathv[i], '/'));
		if (!access(path, R_OK | W_OK))
			continue;
		if (errno == ENOENT) {
			missing++;
			finding_add(
			        "devices", trouble,
			        "let udev create /dev/infiniband, or pass it into the container",
			        "%s does not exist", path);
		} else {
			refused++;
			finding_add(
			        "devices", trouble,
			        "give this user read and write access to /dev/infiniband/uverbs*; "
			        "the udev rules of rdma-core do",
			        "%s: %s", path, strerror(errno));
		}
	}
	if (!missing && !refused)
		finding_add("devices", VERDICT_OK, NULL,
		            "this user may open /dev/infiniband/uverbs*");
	globfree(&found);
	return missing;
}

void check_adapters(size_t adapters, enum verdict trouble)
{
	const size_t in_kernel = count_matches("/sys/class/infiniband/*");
	const size_t for_users = count_matches("/sys/class/infiniband_verbs/uverbs*");

	if (!adapters && !in_kernel) {
		finding_add("adapters", VERDICT_FAILED,
		            "load the adapter's driver, or add Soft-RoCE to an Ethernet interface: "
		            "rdma link add rxe0 type rxe netdev eth0",
		            "no adapter: the kernel knows no InfiniBand or RoCE device");
		return;
	}
	if (!adapters && !for_users) {
		finding_add("adapters", VERDICT_FAILED, "modprobe ib_uverbs",
		            "the kernel has %zu, but offers none to programs", in_kernel);
		return;
	}
	if (adapters + check_device_files(trouble) < for_users)
		finding_add(
		        "adapters", trouble,
		        "install the adapter's library: ibverbs-providers, or libibverbs with dnf",
		        "libibverbs can drive %zu of the kernel's %zu", adapters, for_users);
	else if (adapters)
		finding_add("adapters", VERDICT_OK, NULL, "%zu found", adapters);
}

static bool may_lock_without_limit(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capget, &header, sets) &&
	       sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK);
}

static rlim_t memlock_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_MEMLOCK, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

bool memlock_is_limited(void)
{
	return memlock_limit() != RLIM_INFINITY;
}

void check_memlock(bool exhausted)
{
	const unsigned long long kib = memlock_limit() / 1024;

	/* The capability comes after the evidence: in a user namespace it is worth nothing. */
	if (!memlock_is_limited())
		finding_add("memlock", VERDICT_OK, NULL, "unlimited");
	else if (exhausted)
		finding_add("memlock", VERDICT_FAILED, memlock_remedy,
		            "the memlock limit of %llu KiB is too low for one connection", kib);
	else if (memlock_limit() >= AMPLE_MEMLOCK)
		finding_add("memlock", VERDICT_OK, NULL, "%llu KiB", kib);
	else if (may_lock_without_limit())
		finding_add("memlock", VERDICT_OK, NULL, "%llu KiB, which CAP_IPC_LOCK lifts", kib);
	else
		finding_add("memlock", VERDICT_WARNING, memlock_remedy,
		            "the memlock limit of %llu KiB is too low for most MPI jobs", kib);
}

void check_userfaultfd(void)
{
	struct ucm_monitor_reader reader;
	int err;

	if (!ucm_settings()->mr_cache_count || !ucm_settings()->mr_cache_size) {
		finding_add("mr_cache", VERDICT_OK, NULL, "turned off by a setting");
		return;
	}
	err = ucm_monitor_open(&reader);
	if (err) {
		finding_add("mr_cache", VERDICT_WARNING,
		            "for faster large messages, use Linux 5.15 or later and allow the "
		            "userfaultfd system call",
		            "registrations are not cached: userfaultfd: %s",
		            ucm_uffd_strerror(err));
		return;
	}
	ucm_monitor_close(&reader);
	finding_add("mr_cache", VERDICT_OK, NULL,
	            "userfaultfd works, so registrations are cached%s",
	            ucm_mr_cache_check() == UCM_MR_CHECK_FAULTS
	                    ? " until the next page fault; see FI_UCM_MR_CACHE_CHECK"
	                    : "");
}
