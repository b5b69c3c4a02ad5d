/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/uffd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

/* For headers older than the kernel that runs the code. */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFD_FEATURE_EXACT_ADDRESS
#define UFFD_FEATURE_EXACT_ADDRESS (1 << 11)
#endif
#ifndef UFFDIO_CONTINUE
struct uffdio_continue {
	struct uffdio_range range;
	__u64 mode;
	__s64 mapped;
};
#define UFFDIO_CONTINUE _IOWR(UFFDIO, 0x07, struct uffdio_continue)
#endif

#define NO_WRITE_PROTECT EOPNOTSUPP
#define TOO_OLD EPROTONOSUPPORT
#define WRONG_ANSWERS EPROTO

static struct uffdio_range to_uffdio(struct ucm_range pages)
{
	return (struct uffdio_range){ .start = pages.start, .len = pages.end - pages.start };
}

/* In write-protect mode with no page protected, events come but page faults never do. */
int ucm_uffd_watch(int uffd, struct ucm_range pages)
{
	struct uffdio_register request = { .range = to_uffdio(pages),
		                           .mode = UFFDIO_REGISTER_MODE_WP };

	return ioctl(uffd, UFFDIO_REGISTER, &request) ? -errno : 0;
}

/* Older kernels let any userfaultfd end a watch, but only its owner repeat it. */
void ucm_uffd_unwatch(int uffd, struct ucm_range pages)
{
	struct uffdio_range range = to_uffdio(pages);

	if (!ucm_uffd_watch(uffd, pages))
		(void)ioctl(uffd, UFFDIO_UNREGISTER, &range);
}

/*
 * The kernel frees an address before it announces that, so a second thread can map it and come
 * here first. Only the kernel knows: from the start of a change until its event has been read it
 * answers this empty request with EAGAIN, and otherwise with EINVAL.
 */
bool ucm_uffd_settled(int uffd)
{
	struct uffdio_writeprotect nothing = { 0 };

	return ioctl(uffd, UFFDIO_WRITEPROTECT, &nothing) && errno == EINVAL;
}

/* The kernel looks for a watch before it finds that it cannot read the source. */
int ucm_uffd_anyone_watches(int uffd, uintptr_t address, const void *unreadable)
{
	struct uffdio_copy request = { .dst = address,
		                       .src = (uintptr_t)unreadable,
		                       .len = ucm_page_size() };

	if (!ioctl(uffd, UFFDIO_COPY, &request) || errno == EFAULT || errno == EEXIST)
		return 1;
	return errno == ENOENT ? 0 : -errno;
}

/*
 * UFFDIO_CONTINUE is for shared memory. It gives ENOENT unless the range is in one watched mapping,
 * and then EINVAL if that is anonymous, without a walk over the pages. It does not ask whose the
 * watch is, but repeating the watch does.
 */
bool ucm_uffd_confirm(int uffd, struct ucm_range pages)
{
	struct uffdio_continue request = { .range = to_uffdio(pages) };

	return ioctl(uffd, UFFDIO_CONTINUE, &request) && errno == EINVAL &&
	       !ucm_uffd_watch(uffd, pages);
}

/*
 * Before Linux 5.15 the first of two changes to finish makes things look settled. Distributions
 * backport without changing the number, so a feature of 5.18 will also do.
 */
static bool counts_changes(uint64_t features)
{
	struct utsname name;

	return features & UFFD_FEATURE_EXACT_ADDRESS ||
	       (!uname(&name) && strverscmp(name.release, "5.15") >= 0);
}

/* The answers above are errors whose order no manual promises, so try them on a known page. */
static int try_on_page(int uffd, int sharing)
{
	const uintptr_t size = ucm_page_size();
	const char *page = ucm_map_unreadable_page(sharing);
	const struct ucm_range range = { (uintptr_t)page, (uintptr_t)page + size };
	struct ucm_range prefix;
	bool right;

	if (page == MAP_FAILED)
		return -errno;
	right = ucm_mapping_prefix(range, &prefix) && !ucm_uffd_confirm(uffd, range) &&
	        !ucm_uffd_anyone_watches(uffd, range.start, page);
	if (ucm_uffd_watch(uffd, range))
		right &= sharing == MAP_SHARED;
	else
		right &= ucm_uffd_anyone_watches(uffd, range.start, page) == 1 &&
		         ucm_uffd_confirm(uffd, range) == (sharing == MAP_PRIVATE);
	/* Nobody reads events yet, so unmapping a watched page would never return. */
	ucm_uffd_unwatch(uffd, range);
	munmap((void *)page, size);
	return right ? 0 : -WRONG_ANSWERS;
}

static int set_up(int uffd)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
		            UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_PAGEFAULT_FLAG_WP,
	};
	int err;

	/* Where the processor cannot write-protect, older kernels only clear the bit. */
	if (ioctl(uffd, UFFDIO_API, &api) || !(api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
		return -NO_WRITE_PROTECT;
	if (!counts_changes(api.features))
		return -TOO_OLD;
	err = try_on_page(uffd, MAP_PRIVATE);
	return err ? err : try_on_page(uffd, MAP_SHARED);
}

int ucm_uffd_open(void)
{
	/* User mode needs no privilege. Kernels before 5.11 do not know it. */
	const int uffd =
	        (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	int err;

	if (uffd < 0)
		return errno == EINVAL ? -TOO_OLD : -errno;
	err = set_up(uffd);
	if (!err)
		return uffd;
	close(uffd);
	return err;
}

const char *ucm_uffd_strerror(int err)
{
	switch (-err) {
	case NO_WRITE_PROTECT:
		return "it has no write-protect mode on this kernel or processor";
	case TOO_OLD:
		return "before Linux 5.15 it can hide a change that is under way";
	case WRONG_ANSWERS:
		return "this kernel does not tell which memory is watched";
	default:
		return strerror(-err);
	}
}
