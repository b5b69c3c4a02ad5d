/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion levels, selective completion, counters, wait objects and threads. */
#include <glob.h>
#include <poll.h>
#include <pthread.h>

#include "side.h"

#define THREADS 4
#define THREAD_MESSAGES 100

static void tagged_send(const struct side *side, uintptr_t context, uint64_t flags)
{
	const struct iovec iov = { side->node.buf, 8 };

	OK(fi_tsendmsg(side->ep,
	               &(struct fi_msg_tagged){ .msg_iov = &iov,
	                                        .iov_count = 1,
	                                        .addr = side->peer,
	                                        .tag = context,
	                                        .context = CTX(context) },
	               flags));
}

static struct fid_cntr *cntr_bind(const struct side *side, enum fi_wait_obj wait_obj,
                                  uint64_t flags)
{
	struct fid_cntr *cntr;

	OK(fi_cntr_open(side->node.domain, &(struct fi_cntr_attr){ .wait_obj = wait_obj }, &cntr,
	                NULL));
	OK(fi_ep_bind(side->ep, &cntr->fid, flags));
	return cntr;
}

ON_BOTH_PATHS(only_match_completion_waits_for_a_receive, .on = ONE)
{
	struct duo duo;

	duo_open(&duo);
	tagged_send(&duo.a, 4, FI_MATCH_COMPLETE);
	tagged_send(&duo.a, 1, FI_INJECT_COMPLETE);
	tagged_send(&duo.a, 2, FI_TRANSMIT_COMPLETE);
	tagged_send(&duo.a, 3, FI_DELIVERY_COMPLETE);
	expect_each_once(duo.a.node.cq, 0, 1, 3);
	check_no_completion(duo.a.node.cq);
	OK(fi_trecv(duo.b.ep, duo.b.node.buf, 8, NULL, FI_ADDR_UNSPEC, 4, 0, CTX(5)));
	expect_entry(&duo.a, CTX(4), 0);
	duo_close(&duo);
}

TEST(transmit_completion_waits_for_the_peer_and_inject_completion_does_not, .on = TWO,
     .restore = heal)
{
	struct duo duo;

	duo_open(&duo);
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	impair("loss 100%");
	tagged_send(&duo.a, 1, 0);
	tagged_send(&duo.a, 2, FI_INJECT_COMPLETE);
	expect_entry(&duo.a, CTX(2), 0);
	EVENTUALLY(counter(&duo.a.node, "rdm_timeouts"));
	check_no_completion(duo.a.node.cq);
	heal();
	expect_entry(&duo.a, CTX(1), 0);
	duo_close(&duo);
}

TEST(counters_count_what_selective_completion_leaves_out)
{
	struct fid_cntr *sent, *received, *moved;
	struct duo duo;
	uint64_t key, addr;

	side_create(&duo.a, info_for(rdm_hints(client_adapter), NULL, NULL, 0));
	side_create(&duo.b, info_for(rdm_hints(server_adapter), NULL, NULL, 0));
	sent = cntr_bind(&duo.a, FI_WAIT_UNSPEC, FI_SEND);
	moved = cntr_bind(&duo.a, FI_WAIT_YIELD, FI_READ | FI_WRITE);
	received = cntr_bind(&duo.b, FI_WAIT_NONE, FI_RECV);
	CHECK_EQ(fi_ep_bind(duo.a.ep, &sent->fid, FI_SEND), -FI_EINVAL);
	CHECK_EQ(fi_ep_bind(duo.a.ep, &sent->fid, FI_REMOTE_WRITE), -FI_EBADFLAGS);
	side_enable(&duo.a, FI_SELECTIVE_COMPLETION);
	side_enable(&duo.b, FI_SELECTIVE_COMPLETION);
	duo_join(&duo);

	for (size_t i = 0; i < 3; i++)
		OK(fi_trecv(duo.b.ep, duo.b.node.buf + 8 * i, 8, NULL, FI_ADDR_UNSPEC, 0, 0xf,
		            CTX(i)));
	OK(fi_tinject(duo.a.ep, "inject!", 8, duo.a.peer, 0));
	tagged_send(&duo.a, 1, 0);
	tagged_send(&duo.a, 2, FI_COMPLETION);
	OK(fi_cntr_wait(sent, 3, PATIENCE_MS));
	EVENTUALLY(fi_cntr_read(received) == 3);
	expect_entry(&duo.a, CTX(2), 0);
	CHECK_EQ(fi_cntr_wait(sent, 4, 0), -FI_ETIMEDOUT);
	CHECK_EQ(fi_cntr_wait(sent, 4, 10), -FI_ETIMEDOUT);

	key = fi_mr_key(duo.b.node.mr);
	addr = (uintptr_t)duo.b.node.buf;
	OK(fi_inject_write(duo.a.ep, "landed!", 8, duo.a.peer, addr + 64, key));
	OK(fi_cntr_wait(moved, 1, PATIENCE_MS));
	check_no_completion(duo.a.node.cq);
	check_no_completion(duo.b.node.cq);
	CHECK_MEM(duo.b.node.buf + 64, "landed!", 8);
	OK(fi_read(duo.a.ep, duo.a.node.buf, 8, NULL, duo.a.peer, addr, key + 1, CTX(7)));
	expect_entry(&duo.a, CTX(7), FI_EACCES);
	CHECK_EQ(fi_cntr_readerr(moved), 1);
	CHECK_EQ(fi_cntr_read(moved), 1);

	CHECK_EQ(fi_close(&sent->fid), -FI_EBUSY);
	CLOSE(duo.a.ep);
	CLOSE(duo.b.ep);
	duo.a.ep = duo.b.ep = NULL;
	CLOSE(sent);
	CLOSE(moved);
	CLOSE(received);
	duo_close(&duo);
}

/* Sleeps on the descriptor of a CQ or a counter, which is quiet until @from sends. */
static void sleep_for_message(const struct side *from, const struct side *to, struct fid *fid)
{
	struct pollfd ready = { .events = POLLIN };

	OK(fi_control(fid, FI_GETWAIT, &ready.fd));
	OK(fi_recv(to->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CTX(1)));
	EVENTUALLY(!fi_trywait(to->node.fabric, &fid, 1));
	CHECK_EQ(poll(&ready, 1, 0), 0);
	OK(fi_inject(from->ep, NULL, 0, from->peer));
	CHECK_EQ(poll(&ready, 1, PATIENCE_MS), 1);
	CHECK_EQ(fi_trywait(to->node.fabric, &fid, 1), -FI_EAGAIN);
	expect_entry(to, CTX(1), 0);
}

ON_BOTH_PATHS(descriptors_announce_completions, .on = ONE)
{
	struct fid_cntr *received;
	struct duo duo;

	side_open(&duo.a, client_adapter);
	side_create(&duo.b, info_for(rdm_hints(server_adapter), NULL, NULL, 0));
	received = cntr_bind(&duo.b, FI_WAIT_FD, FI_RECV);
	side_enable(&duo.b, 0);
	duo_join(&duo);
	for (int i = 0; i < 3; i++) {
		sleep_for_message(&duo.a, &duo.b, &duo.b.node.cq->fid);
		sleep_for_message(&duo.a, &duo.b, &received->fid);
	}
	CLOSE(duo.b.ep);
	duo.b.ep = NULL;
	CLOSE(received);
	duo_close(&duo);
}

/* How often the thread of the process's only RDM endpoint has gone to sleep. */
static unsigned long thread_sleeps(void)
{
	static const char field[] = "\nvoluntary_ctxt_switches:";
	unsigned long sleeps = 0;
	glob_t names;

	OK(glob("/proc/self/task/*/status", 0, NULL, &names));
	for (size_t i = 0; i < names.gl_pathc; i++) {
		FILE *file = fopen(names.gl_pathv[i], "re");
		char status[4096] = "";

		if (!file)
			continue;
		if (fread(status, 1, sizeof(status) - 1, file) && strstr(status, "\tucm-rdm\n"))
			sleeps = strtoul(strstr(status, field) + strlen(field), NULL, 10);
		OK(fclose(file));
	}
	globfree(&names);
	return sleeps;
}

/* A stall of the guest looks like a program that has turned away, so the caller tries again. */
static bool polls_undisturbed(const struct side *side)
{
	const unsigned long before = thread_sleeps();
	const uint64_t until = now_ms() + 500;

	while (now_ms() < until) {
		POST(fi_inject(side->ep, NULL, 0, side->peer));
		for (const uint64_t next = now_ms() + 10; now_ms() < next;)
			CHECK_EQ(fi_cq_read(side->node.cq, NULL, 0), -FI_EAGAIN);
	}
	return before && thread_sleeps() - before <= 5;
}

TEST(the_thread_sleeps_while_the_program_polls_and_takes_over_after, .on = ONE)
{
	struct side side;

	side_open(&side, client_adapter);
	side.peer = av_add(side.av, &side.name);
	EVENTUALLY(polls_undisturbed(&side));
	OK(fi_inject(side.ep, NULL, 0, side.peer));
	EVENTUALLY(counter(&side.node, "rdm_messages_received") ==
	           counter(&side.node, "rdm_messages_sent"));
	side_close(&side);
}

static void *stream_send(void *arg)
{
	static _Atomic uint64_t threads;
	const struct side *side = arg;
	const uint64_t tag = threads++;

	for (uint64_t i = 0; i < THREAD_MESSAGES; i++) {
		POST(fi_tinjectdata(side->ep, NULL, 0, i, side->peer, tag));
		CHECK_EQ(fi_cq_read(side->node.cq, NULL, 0), -FI_EAGAIN);
	}
	return NULL;
}

ON_BOTH_PATHS(threads_share_an_endpoint, .on = ONE)
{
	uint64_t next[THREADS] = { 0 };
	pthread_t threads[THREADS];
	struct duo duo;

	duo_open(&duo);
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, stream_send, &duo.a));
	for (int i = 0; i < THREADS * THREAD_MESSAGES; i++) {
		struct entry entry;

		OK(fi_trecv(duo.b.ep, NULL, 0, NULL, duo.b.peer, 0, THREADS - 1, CTX(1)));
		entry = expect_entry(&duo.b, CTX(1), 0);
		CHECK_EQ(entry.cq.data, next[entry.cq.tag]++);
	}
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	duo_close(&duo);
}

static void *wait_for_ever(void *cntr)
{
	FAIL("the wait ended with %d", fi_cntr_wait(cntr, 1, -1));
}

TEST(a_thread_can_be_cancelled_in_a_wait)
{
	struct fid_cntr *read;
	pthread_t thread;
	struct duo duo;

	side_create(&duo.a, info_for(rdm_hints(client_adapter), NULL, NULL, 0));
	read = cntr_bind(&duo.a, FI_WAIT_UNSPEC, FI_READ);
	side_enable(&duo.a, 0);
	side_open(&duo.b, server_adapter);
	duo_join(&duo);
	OK(pthread_create(&thread, NULL, wait_for_ever, read));
	OK(pthread_cancel(thread));
	OK(pthread_join(thread, NULL));
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	CLOSE(duo.a.ep);
	duo.a.ep = NULL;
	CLOSE(read);
	duo_close(&duo);
}

TEST(closing_drops_posted_receives_silently_and_frees_everything)
{
	size_t fds, threads;
	struct duo duo;
	struct side side;

	side_open(&side, client_adapter);
	fds = count_fds("");
	threads = count_threads();
	duo_open(&duo);
	transfer(&duo.a, duo.a.peer, &duo.b, 8);
	OK(fi_recv(duo.b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CTX(1)));
	CLOSE(duo.b.ep);
	duo.b.ep = NULL;
	check_no_completion(duo.b.node.cq);
	duo_close(&duo);
	CHECK_EQ(count_fds(""), fds);
	EVENTUALLY(count_threads() == threads);
	side_close(&side);
}
