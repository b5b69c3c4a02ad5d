/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/os.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <time.h>

#include "util/lock.h"

/* The default of 8 MiB gets a huge page at its first use, which takes long to clear. */
#define STACK_SIZE ((size_t)1 << 20)

static struct timespec to_timespec(uint64_t time)
{
	return (struct timespec){ .tv_sec = (time_t)(time / UCM_SECOND),
		                  .tv_nsec = (long)(time % UCM_SECOND) * 1000 };
}

uint64_t ucm_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * UCM_SECOND + (uint64_t)now.tv_nsec / 1000;
}

uint64_t ucm_deadline(int timeout)
{
	return timeout < 0 ? UCM_NEVER : ucm_now() + (uint64_t)timeout * UCM_MSEC;
}

void ucm_sleep(uint64_t duration)
{
	const struct timespec span = to_timespec(duration);

	ucm_assert_may_block();
	nanosleep(&span, NULL);
}

int ucm_poll(struct pollfd *fds, size_t count, uint64_t deadline)
{
	struct timespec left;
	int ready;

	if (deadline != UCM_NEVER) {
		const uint64_t now = ucm_now();

		left = to_timespec(deadline > now ? deadline - now : 0);
	}
	ready = ppoll(fds, count, deadline == UCM_NEVER ? NULL : &left, NULL);
	return ready < 0 ? -errno : ready;
}

int ucm_poll_cancellable(struct pollfd *fds, size_t count, uint64_t deadline, int cancel_state,
                         void (*abandon)(void *arg), void *arg)
{
	volatile int ready;

	ucm_assert_may_block();
	pthread_cleanup_push(abandon, arg);
	ucm_cancel_restore(cancel_state);
	ready = ucm_poll(fds, count, deadline);
	ucm_cancel_defer();
	pthread_cleanup_pop(false);
	return ready;
}

uint64_t ucm_preemptions(void)
{
	struct rusage usage;

	return getrusage(RUSAGE_SELF, &usage) ? 0 : (uint64_t)usage.ru_nivcsw;
}

/* The C library takes the program's thread-local variables out of each stack. */
static int add_tls_size(struct dl_phdr_info *object, size_t size, void *total)
{
	for (size_t i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == PT_TLS)
			*(size_t *)total +=
			        object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align;
	return 0;
}

/* Computed once, since the walk takes the loader's lock and a worker starts under the agent's. */
static size_t stack_size = STACK_SIZE;

__attribute__((constructor)) static void stack_size_init(void)
{
	dl_iterate_phdr(add_tls_size, &stack_size);
}

static int thread_create(pthread_t *thread, void *(*run)(void *), void *arg)
{
	pthread_attr_t attr;
	int err = pthread_attr_init(&attr);

	if (err)
		return err;
	(void)pthread_attr_setstacksize(&attr, stack_size);
	err = pthread_create(thread, &attr, run, arg);
	pthread_attr_destroy(&attr);
	/* A tunable can reserve more still. */
	return err == EINVAL ? pthread_create(thread, NULL, run, arg) : err;
}

int ucm_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
	sigset_t all, saved;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	err = thread_create(thread, run, arg);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (!err)
		pthread_setname_np(*thread, name);
	return -err;
}

bool ucm_thread_join_by(pthread_t thread, uint64_t deadline)
{
	const uint64_t now = ucm_now();
	struct timespec until;

	clock_gettime(CLOCK_REALTIME, &until);
	until = to_timespec((uint64_t)until.tv_sec * UCM_SECOND + (uint64_t)until.tv_nsec / 1000 +
	                    (deadline > now ? deadline - now : 0));
	return !pthread_timedjoin_np(thread, NULL, &until);
}

int ucm_signal_open(void)
{
	const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	return fd < 0 ? -errno : fd;
}

void ucm_signal_raise(int fd)
{
	UCM_DEFER_CANCEL;

	eventfd_write(fd, 1);
}

void ucm_signal_clear(int fd)
{
	eventfd_t count;

	eventfd_read(fd, &count);
}

int ucm_alarm_open(void)
{
	const int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);

	return fd < 0 ? -errno : fd;
}

void ucm_alarm_set(int fd, uint64_t time)
{
	const struct itimerspec once = { .it_value = to_timespec(time) };

	timerfd_settime(fd, TFD_TIMER_ABSTIME, &once, NULL);
}

int ucm_set_nonblocking(int fd)
{
	const int flags = fcntl(fd, F_GETFL);

	return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) ? -errno : 0;
}

int ucm_random(void *buf, size_t len)
{
	ssize_t got;

	do {
		got = getrandom(buf, len, 0);
	} while (got < 0 && errno == EINTR);
	if (got < 0)
		return -errno;
	return (size_t)got == len ? 0 : -EIO;
}
