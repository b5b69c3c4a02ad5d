/* SPDX-License-Identifier: BSD-2-Clause */
/* Changes of pages that userfaultfd does not report, and what watching costs the program. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "buffer.h"
#include "old_kernel.h"

static int providers_uffd(void)
{
	for (int fd = 0; fd < 1024; fd++) {
		char path[32], target[64] = "";

		(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "userfaultfd"))
			return fd;
	}
	FAIL("the provider has no userfaultfd");
}

static int open_uffd(void)
{
	const int uffd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	CHECK_GE(uffd, 0);
	OK(ioctl(uffd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	return uffd;
}

static int watch(int uffd, const void *buf)
{
	struct uffdio_register request = { .range = { (uintptr_t)buf, SIZE },
		                           .mode = UFFDIO_REGISTER_MODE_WP };

	return ioctl(uffd, UFFDIO_REGISTER, &request);
}

/*
 * As libfabric's own monitor does. Newer kernels refuse that, so there the provider's descriptor
 * stands in, with the same effect.
 */
static void end_watch(const void *buf)
{
	struct uffdio_range range = { (uintptr_t)buf, SIZE };
	const int own = providers_uffd(), other = open_uffd();

	if (ioctl(other, UFFDIO_UNREGISTER, &range))
		OK(ioctl(own, UFFDIO_UNREGISTER, &range));
	OK(close(other));
}

static void attach_over(void *buf, size_t len)
{
	const int id = shmget(IPC_PRIVATE, len, 0600);
	const void *attached = shmat(id, buf, SHM_REMAP);

	OK(shmctl(id, IPC_RMID, NULL));
	CHECK(attached == buf);
}

TEST(shmat_over_a_buffer_is_noticed, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = open_with_cached_buffer();

	attach_over(buf, SIZE);
	CHECK(!send_fresh(buf) && !send_fresh(buf));
	pair_close(&p);
}

TEST(shmat_over_one_page_is_noticed_after_it_has_gone, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = open_with_cached_buffer();

	attach_over(buf + PAGE, PAGE);
	OK(shmdt(buf + PAGE));
	map(buf + PAGE, PAGE, PRIVATE);
	expect_invalidated(buf);
	pair_close(&p);
}

TEST(a_watch_that_another_library_ended_is_noticed, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = open_with_cached_buffer();

	end_watch(buf);
	expect_invalidated(map(buf, SIZE, PRIVATE));
	pair_close(&p);
}

TEST(another_librarys_watch_is_not_taken_for_ours, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = open_with_cached_buffer();

	end_watch(buf);
	OK(watch(open_uffd(), map(buf, SIZE, PRIVATE)));
	CHECK(!send_fresh(buf) && !send_fresh(buf));
	pair_close(&p);
}

TEST(a_later_watch_does_not_vouch_for_an_older_registration, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = open_with_cached_buffer(), *elsewhere;
	struct fid_mr *mr;

	note("another domain watches the new pages");
	end_watch(buf);
	map(buf, SIZE, PRIVATE);
	OK(fi_mr_reg(p.server.domain, buf, SIZE, FI_SEND, 0, 0, 0, &mr, NULL));
	CLOSE(mr);
	expect_invalidated(buf);

	note("a watched mapping moves there");
	elsewhere = map(NULL, SIZE, PRIVATE);
	expect_invalidated(elsewhere);
	end_watch(buf);
	CHECK(mremap(elsewhere, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, buf) == buf);
	expect_invalidated(buf);
	pair_close(&p);
}

TEST(before_linux_5_15_there_is_no_cache, .env = "FI_LOG_LEVEL=info", .needs = NEED_USERFAULTFD)
{
	pretended_release = "5.10.0-30-amd64";
	pretended_features = FEATURES_OF_5_10;
	expect_no_cache();
	CHECK_EQ(logged("before Linux 5.15"), 1);
}

TEST(an_old_number_will_do_with_later_features, .needs = NEED_USERFAULTFD)
{
	pretended_release = "5.14.0-427.el9.x86_64";
	open_with_cached_buffer();
	pair_close(&p);
}

TEST(linux_5_15_needs_no_later_feature, .needs = NEED_USERFAULTFD)
{
	pretended_release = "5.15.0-91-generic";
	pretended_features = FEATURES_OF_5_10;
	open_with_cached_buffer();
	pair_close(&p);
}

/* What a guard page does, on any kernel. prov/ucm/test/unit/guard_pages has real ones. */
static void drop_page_under_the_watch(uint8_t *buf)
{
	end_watch(buf);
	OK(madvise(buf + PAGE, PAGE, MADV_DONTNEED));
	OK(watch(providers_uffd(), buf));
}

TEST(a_page_dropped_with_no_event_is_noticed_by_its_fault, .env = "FI_UCM_MR_CACHE_CHECK=2",
     .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = map(NULL, SIZE, PRIVATE);

	pair_open(&p);
	EVENTUALLY(is_hit(buf, SIZE));
	drop_page_under_the_watch(buf);
	CHECK(!send_fresh(buf));
	EVENTUALLY(is_hit(buf, SIZE));
	drop_page_under_the_watch(buf);
	CHECK(!is_hit(buf, SIZE));
	pair_close(&p);
}

/* Whether the kernel lets another userfaultfd have @buf, so that nobody waits for the provider. */
static bool is_unwatched(const void *buf)
{
	const int uffd = open_uffd();
	const bool unwatched = !watch(uffd, buf);

	OK(close(uffd));
	return unwatched;
}

TEST(discards_elsewhere_in_the_mapping_stop_waiting_for_the_cache, .needs = NEED_USERFAULTFD)
{
	uint8_t *buf = map(NULL, 4 * SIZE, PRIVATE), *elsewhere = buf + 2 * SIZE;

	pair_open(&p);
	expect_invalidated(buf);
	CHECK(!is_unwatched(elsewhere));
	for (int i = 0; i < 20; i++)
		OK(madvise(elsewhere, PAGE, MADV_DONTNEED));
	EVENTUALLY(is_unwatched(elsewhere));

	OK(madvise(buf, SIZE, MADV_DONTNEED));
	CHECK(!send_fresh(buf));
	EVENTUALLY(send_fresh(buf));
	CHECK(mremap(buf, 4 * SIZE, 64 * SIZE, MREMAP_MAYMOVE) != MAP_FAILED);
	pair_close(&p);
}

/* With no descriptor to spare, the process's map cannot be read. */
TEST(a_new_buffer_is_cached_without_reading_the_map, .needs = NEED_USERFAULTFD)
{
	struct rlimit files;
	uint8_t *buf = open_with_cached_buffer();
	bool cached;

	OK(getrlimit(RLIMIT_NOFILE, &files));
	map(buf, SIZE, PRIVATE);
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, files.rlim_max }));
	cached = !is_hit(buf, SIZE) && is_hit(buf, SIZE);
	OK(setrlimit(RLIMIT_NOFILE, &files));
	CHECK(cached);
	pair_close(&p);
}

/* ThreadSanitizer holds its own locks across fork, and forbids exit() in a handler. */
#ifndef __SANITIZE_THREAD__
static void exit_now(int signal)
{
	exit(EXIT_SUCCESS); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
}

static void raise_sigterm(void)
{
	(void)raise(SIGTERM);
}

/* The monitor holds its lock across fork, and a handler installed earlier runs inside that. */
static void exit_under_the_monitors_lock(struct peer *parent)
{
	(void)signal(SIGTERM, exit_now);
	OK(pthread_atfork(raise_sigterm, NULL, NULL));
	node_open(&p.client, client_adapter);
	CHECK(!is_hit(p.client.buf, 1));
	CHECK_EQ(count_fds("userfaultfd"), 1);
	(void)fork();
	FAIL("the signal did not end the process");
}

TEST(exit_from_a_signal_handler_does_not_wait_for_the_monitor, .needs = NEED_USERFAULTFD,
     .deadline = 60)
{
	struct peer child = peer_start(exit_under_the_monitors_lock);

	peer_join(&child);
}
#endif
