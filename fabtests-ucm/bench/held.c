/* SPDX-License-Identifier: BSD-2-Clause */
/* The tests of costs that could grow with what a process holds. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "bench.h"

#define FEW 10U
#define POLL_SAMPLES 51
#define POLLS_PER_SAMPLE 2000
#define OPEN_SAMPLES 200U

static double resident_mib(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char text[128], *second = NULL;

	if (!file || !fgets(text, sizeof(text), file) || !(second = strchr(text, ' ')))
		die("cannot read /proc/self/statm");
	fclose(file);
	return strtod(second, NULL) * getpagesize() / (1 << 20);
}

static unsigned int descriptor_count(void)
{
	DIR *directory = opendir("/proc/self/fd");
	unsigned int count = 0;

	if (!directory)
		die("/proc/self/fd: %s", strerror(errno));
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* The server waits meanwhile, so that the client has the machine to itself. */
static void report_empty_poll(const char *name)
{
	double samples[POLL_SAMPLES];
	struct fi_cq_msg_entry entry;

	control_barrier();
	sleep_ms(opt.pause_ms);
	for (size_t i = 0; i < POLL_SAMPLES && !opt.server; i++) {
		const double start = now_us();

		for (size_t j = 0; j < POLLS_PER_SAMPLE; j++)
			if (fi_cq_read(fab.rx_cq, &entry, 1) != -FI_EAGAIN)
				die("the CQ is not empty");
		samples[i] = (now_us() - start) / POLLS_PER_SAMPLE;
	}
	if (!opt.server)
		report(name, median(samples, POLL_SAMPLES));
	control_barrier();
}

static void connect_all(struct fid_ep **eps, unsigned int count)
{
	if (opt.server)
		fabric_accept(eps, count);
	for (unsigned int i = 0; i < count && !opt.server; i++) {
		eps[i] = fabric_connect();
		fabric_expect(FI_CONNECTED);
	}
}

/* Connections seldom end in the order of their making, and the order decides what is left. */
static void shuffle(struct fid_ep **eps, unsigned int count)
{
	unsigned int seed = 1;

	for (; count > 1; count--) {
		struct fid_ep **other = &eps[(unsigned int)rand_r(&seed) % count],
		              *last = eps[count - 1];

		eps[count - 1] = *other;
		*other = last;
	}
}

void test_poll(void)
{
	struct fid_ep **eps = zalloc(FEW + opt.count, sizeof(struct fid_ep *));
	double before;

	fabric_open();
	connect_all(eps, FEW);
	report_empty_poll("few_us");
	before = resident_mib();
	connect_all(eps + FEW, opt.count);
	report_empty_poll("many_us");
	shuffle(eps + FEW, opt.count);
	fabric_teardown(eps + FEW, opt.count);
	report_empty_poll("after_us");
	report("left_mib", resident_mib() - before);
	fabric_teardown(eps, FEW);
	fabric_close();
	free(eps);
}

static void open_with_own_cqs(void)
{
	const unsigned int part = MIN(OPEN_SAMPLES, opt.count), before = descriptor_count();
	double *samples = zalloc(opt.count, sizeof(*samples));

	for (unsigned int i = 0; i < opt.count; i++) {
		struct fi_cq_attr attr = { .size = 2 * (size_t)opt.queue,
			                   .wait_obj = FI_WAIT_NONE };
		const double start = now_us();

		CHECK(fi_cq_open(fab.domain, &attr, &fab.tx_cq, NULL));
		fab.rx_cq = fab.tx_cq;
		fabric_endpoint(fab.info, &fab.eq->fid);
		samples[i] = now_us() - start;
	}
	report("first_us", median(samples, part));
	report("last_us", median(samples + opt.count - part, part));
	report("descriptors", (double)(descriptor_count() - before) / opt.count);
	free(samples);
}

void test_own_cq(void)
{
	fabric_open();
	if (!opt.server)
		open_with_own_cqs();
	control_barrier();
	_exit(EXIT_SUCCESS);
}
