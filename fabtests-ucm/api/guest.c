/* SPDX-License-Identifier: BSD-2-Clause */
/* The provider is a guest in someone's process. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/dgram.h"

#define FD_LIMIT 256

TEST(loading_and_asking_leave_no_thread_or_device)
{
	/* Other providers may have opened devices when libfabric started. */
	const size_t fds = count_fds("");

	CHECK_EQ(count_threads(), 1);
	fi_freeinfo(info_for(NULL, NULL, NULL, 0));
	CHECK_EQ(count_threads(), 1);
	CHECK_EQ(count_fds(""), fds);
}

TEST(with_no_adapter_getinfo_says_why, .fresh = true, .needs = NEED_ROOT)
{
	struct fi_info *info;

	OK(unshare(CLONE_NEWNS));
	OK(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL));
	OK(mount("none", "/dev/infiniband", "tmpfs", 0, NULL));
	CHECK_EQ(fi_getinfo(TEST_API, NULL, NULL, 0, NULL, &info), -FI_ENODATA);
	CHECK_GE(logged("adapter"), 1);
}

TEST(descriptors_are_close_on_exec)
{
	bool inherited[FD_LIMIT];
	struct station station;
	struct pair p;

	for (int fd = 0; fd < FD_LIMIT; fd++)
		inherited[fd] = fcntl(fd, F_GETFD) >= 0;
	pair_open(&p);
	pair_exchange(&p);
	station_open_info(&station, info_for(hints_for(FI_EP_DGRAM, NULL), server_adapter->ip, "0",
	                                     FI_SOURCE));
	CHECK_GE(count_fds("socket:"), 1);
	for (int fd = 0; fd < FD_LIMIT; fd++) {
		if (!inherited[fd] && fcntl(fd, F_GETFD) == 0)
			FAIL("descriptor %d would survive exec", fd);
	}
	station_close(&station);
	pair_close(&p);
}

/* A thread that left the signal open would take it, and its default action ends the process. */
TEST(threads_block_signals)
{
	const struct timespec patience = { .tv_sec = PATIENCE_MS / 1000 };
	sigset_t set, before;
	struct pair p;

	pair_open(&p);
	CHECK_GE(count_threads(), 2);
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	OK(pthread_sigmask(SIG_BLOCK, &set, &before));
	CHECK(!sigismember(&before, SIGUSR1));
	OK(kill(getpid(), SIGUSR1));
	sleep_ms(QUIET_MS);
	CHECK_EQ(sigtimedwait(&set, NULL, &patience), SIGUSR1);
	pair_close(&p);
}

static void on_alarm(int number)
{
}

TEST(a_signal_does_not_break_a_blocking_read)
{
	struct fi_cq_data_entry completion;
	struct fi_eq_cm_entry event;
	struct pair p;
	uint32_t type;
	ssize_t ret;

	pair_open(&p);
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL));
	ualarm(20000, 20000);
	ret = fi_eq_sread(p.client.eq, &type, &event, sizeof(event), 200, 0);
	CHECK(ret == -FI_EAGAIN || ret == -FI_EINTR);
	ret = fi_cq_sread(p.client.cq, &completion, 1, NULL, 200);
	CHECK(ret == -FI_EAGAIN || ret == -FI_EINTR);
	ualarm(0, 0);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(a_child_that_exits_leaves_the_connections_alone, .on = BOTH)
{
	struct pair p;
	int status;
	pid_t pid;

	pair_open(&p);
	pair_exchange(&p);
	pid = fork();
	CHECK(pid >= 0);
	if (!pid)
		exit(EXIT_SUCCESS);
	CHECK_EQ(waitpid(pid, &status, 0), pid);
	CHECK(WIFEXITED(status));

	await_cm_traffic();
	check_no_event(p.client.eq);
	check_no_event(p.server.eq);
	/* The only one is that of await_cm_traffic(), which the server's side sends. */
	CHECK_EQ(counter(&p.server, "received_dreq") - counter(&p.server, "duplicate_dreq"),
	         client_adapter == server_adapter);
	pair_exchange(&p);
	pair_disconnect(&p);
	pair_connect(&p);
	pair_exchange(&p);
	pair_close(&p);
}

TEST(a_child_can_open_objects_of_its_own)
{
	struct node own;
	struct pair p;
	int status;
	pid_t pid;

	pair_listen(&p);
	pid = fork();
	CHECK(pid >= 0);
	if (!pid) {
		node_open(&own, client_adapter);
		connect_to(&own, &p.name);
		expect_event(own.eq, FI_CONNECTED, NULL);
		_exit(EXIT_SUCCESS);
	}
	p.server_ep = accept_next(&p.server);
	CHECK_EQ(waitpid(pid, &status, 0), pid);
	OK(status);
	pair_close(&p);
}

TEST(native_names_open_no_socket, .on = BOTH)
{
	const size_t sockets = count_fds("socket:");
	struct station station;
	struct pair p;

	pair_open(&p);
	station_open(&station, client_adapter);
	deliver(&station, av_add(station.av, &station.name), &station);
	CHECK_EQ(count_fds("socket:"), sockets);
	station_close(&station);
	pair_close(&p);
}

TEST(a_good_run_writes_nothing, .on = BOTH)
{
	struct pair p;

	pair_open(&p);
	pair_exchange(&p);
	OK(fi_shutdown(p.client_ep, 0));
	expect_event(p.server.eq, FI_SHUTDOWN, NULL);
	pair_close(&p);
	CHECK_EQ(logged(""), 0);
}
