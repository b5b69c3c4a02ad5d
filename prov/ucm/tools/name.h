/* SPDX-License-Identifier: BSD-2-Clause */
/* Addresses as an operator meets them. */
#ifndef FI_UCM_NAME_H
#define FI_UCM_NAME_H

#include "command.h"
#include "util/addr.h"

/*
 * Reads the text form, IP:PORT, what fi_info prints, or a sockaddr's bytes in hex; with
 * @host_names, HOST:PORT too. Complains if it fails.
 */
enum status name_read(const char *text, bool host_names, struct ucm_addr *addr);
/* Whether @text is how libfabric prints a sockaddr_in6, and so may be a scrambled native name. */
bool name_is_printed_in6(const char *text);

#endif
