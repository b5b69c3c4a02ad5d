/* SPDX-License-Identifier: BSD-2-Clause */
/* Installs the layers that the environment asks for. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "shim.h"

#define MAX_DELAY_USEC 60000000

static const char *count_file;

/* 0 if the variable is not set. */
static unsigned int setting(const char *name, unsigned int max)
{
	const char *text = getenv(name);
	unsigned long value;
	char *end;

	if (!text)
		return 0;
	value = strtoul(text, &end, 0);
	if (end == text || *end || value > max) {
		fprintf(stderr, "verbs shim: %s must be a number from 0 to %u\n", name, max);
		_exit(EXIT_FAILURE);
	}
	return (unsigned int)value;
}

__attribute__((constructor)) static void install_layers(void)
{
	unsigned int ib_ports = setting("SHIM_IB", 2);
	unsigned int delay = setting("SHIM_DELAY", MAX_DELAY_USEC);

	if (ib_ports)
		shim_ib_install((uint8_t)ib_ports);
	else if (setting("SHIM_LID", 1))
		shim_lid_install();
	if (delay) {
		shim_slow_install();
		shim_slow_delay(delay);
	}
	count_file = getenv("SHIM_COUNT");
	if (count_file)
		shim_calls_install();
}

__attribute__((destructor)) static void write_counts(void)
{
	int fd;

	if (!count_file)
		return;
	fd = open(count_file, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
	if (fd < 0) {
		perror(count_file);
		return;
	}
	for (enum shim_call call = 0; call < SHIM_CALL_COUNT; call++)
		dprintf(fd, "%d %s %" PRIu64 "\n", getpid(), shim_call_name(call),
		        shim_calls_made(call));
	close(fd);
}
