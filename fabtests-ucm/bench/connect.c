/* SPDX-License-Identifier: BSD-2-Clause */
/* The tests that make and end connections. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <rdma/fi_cm.h>

#include "bench.h"

#define BURST 8

static const struct connector *connector;

const struct connector *connector_chosen(void)
{
	return strcmp(opt.provider, "bare") ? &fabric_connector : &bare_connector;
}

static void connect_in_turn(unsigned int count, double *samples)
{
	for (unsigned int i = 0; i < count; i++) {
		double start = now_us();

		connector->start(i);
		connector->finish();
		samples[i] = now_us() - start;
	}
}

static void connect_at_once(unsigned int count)
{
	unsigned int started = 0;

	for (unsigned int finished = 0; finished < count; finished++) {
		while (started < count && started - finished < connector->window)
			connector->start(started++);
		connector->finish();
	}
}

/*
 * Connects one at a time if given @samples to fill, and otherwise all at once. Returns the time
 * per connection until both sides have them all.
 */
static double establish(unsigned int count, double *samples)
{
	double start;

	control_barrier();
	start = now_us();
	if (opt.server)
		connector->accept(count);
	else if (samples)
		connect_in_turn(count, samples);
	else
		connect_at_once(count);
	control_barrier();
	return (now_us() - start) / count;
}

/* Returns the time per connection until the server has heard of all and both have closed all. */
static double teardown(unsigned int count)
{
	double start = now_us();

	connector->teardown(count);
	control_barrier();
	return (now_us() - start) / count;
}

/* Even a cold run makes one connection first, to keep page faults in the libraries out of it. */
static void begin(void)
{
	unsigned int count = opt.warm ? opt.count : 1;

	connector = connector_chosen();
	if (opt.syscalls)
		syscalls_open();
	connector->open();
	establish(count, NULL);
	teardown(count);
	if (opt.warm && connector->prepare)
		connector->prepare(count);
	if (opt.warm)
		sleep_ms(opt.pause_ms);
	if (opt.syscalls) {
		control_barrier();
		syscalls_count(true);
	}
}

static void end(void)
{
	if (opt.keep)
		_exit(EXIT_SUCCESS);
	report("teardown_us", teardown(opt.count));
	if (opt.syscalls) {
		/* Work that a provider puts off, such as destroying QPs, is still its work. */
		sleep_ms(opt.pause_ms);
		syscalls_count(false);
		syscalls_report(opt.count);
	}
	connector->close();
}

void test_connect(void)
{
	double *samples = zalloc(opt.count, sizeof(*samples));

	begin();
	establish(opt.count, samples);
	report_spread(samples, opt.count);
	free(samples);
	end();
}

void test_storm(void)
{
	begin();
	report("connect_us", establish(opt.count, NULL));
	end();
}

void test_start(void)
{
	const double start = now_us();

	connector = connector_chosen();
	connector->open();
	report("open_us", now_us() - start);
	report("connect_us", establish(1, NULL));
	report("total_us", now_us() - start);
	teardown(1);
	connector->close();
}

static void burst_connect(void)
{
	struct fid_ep *eps[BURST];

	for (size_t i = 0; i < BURST; i++)
		eps[i] = fabric_endpoint(fab.info, &fab.eq->fid);
	for (size_t i = 0; i < BURST; i++)
		CHECK(fi_connect(eps[i], fab.info->dest_addr, NULL, 0));
}

/* Returns how long after its last call the client hears that the server has every request. */
static double burst(void)
{
	double start;

	if (opt.server) {
		for (size_t i = 0; i < BURST; i++)
			fabric_expect(FI_CONNREQ);
	} else {
		burst_connect();
	}
	start = now_us();
	control_barrier();
	return now_us() - start;
}

/* No request is answered, so the client never has a reason to read its event queue. */
void test_burst(void)
{
	double *samples = zalloc(opt.count, sizeof(*samples));

	begin();
	for (unsigned int i = 0; i < opt.count; i++)
		samples[i] = burst();
	report_spread(samples, opt.count);
	_exit(EXIT_SUCCESS);
}

/* How often threads other than the caller have gone to sleep, and so how often they woke. */
static long background_sleeps(void)
{
	struct rusage process, thread;

	getrusage(RUSAGE_SELF, &process);
	getrusage(RUSAGE_THREAD, &thread);
	return process.ru_nvcsw - thread.ru_nvcsw;
}

void test_idle(void)
{
	uint64_t own, peer;
	double start;

	begin();
	report("connect_us", establish(opt.count, NULL));
	sleep_ms(opt.pause_ms);

	start = now_us();
	own = background_sleeps();
	sleep_ms(IDLE_PAUSES * opt.pause_ms);
	own = background_sleeps() - own;
	peer = control_swap_number(own);
	report("wakeups_per_s", (double)(own > peer ? own : peer) * 1e6 / (now_us() - start));
	end();
}
