/* SPDX-License-Identifier: BSD-2-Clause */
/* What the commands of fi_ucm share: their arguments, their complaints and their waits. */
#ifndef FI_UCM_COMMAND_H
#define FI_UCM_COMMAND_H

#include <stdbool.h>
#include <stdint.h>

enum status {
	STATUS_OK,
	STATUS_FAILED,
	STATUS_USAGE,
};

struct arguments {
	char **words; /* what follows the command's name and is no option */
	int word_count;
	const char *domain;
	const char *prefix;
	uint64_t count;    /* 0 if not given */
	uint64_t interval; /* microseconds */
	uint64_t timeout;  /* microseconds; 0 if not given */
	bool has_interval;
	bool all;
	bool listen;
	bool resolve;
};

enum status run_addr(const struct arguments *args);
enum status run_doctor(const struct arguments *args);
enum status run_ping(const struct arguments *args);
enum status run_qualify(const struct arguments *args);
enum status run_stat(const struct arguments *args);

/* Writes one line to standard error, and returns @status. */
enum status complain(enum status status, const char *format, ...)
        __attribute__((format(printf, 2, 3)));

/* From this call on, SIGINT and SIGTERM only make interrupted() true. */
void catch_interrupts(void);
bool interrupted(void);
/* Returns false if interrupted. */
bool pause_for(uint64_t microseconds);

#endif
