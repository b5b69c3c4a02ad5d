/* SPDX-License-Identifier: BSD-2-Clause */
/* The host and port on a command line. */
#ifndef FI_UCM_TARGET_H
#define FI_UCM_TARGET_H

#include "command.h"

struct target {
	char host[320]; /* empty for none */
	char port[8];   /* empty with a text address */
};

/* Takes HOST PORT, HOST:PORT, [HOST]:PORT, HOST or nothing, and from a server also PORT. */
enum status target_read(const struct arguments *args, struct target *target);

#endif
