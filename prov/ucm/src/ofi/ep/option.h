/* SPDX-License-Identifier: BSD-2-Clause */
/* Passing the values of fi_getopt() and fi_setopt(). */
#ifndef UCM_OFI_EP_OPTION_H
#define UCM_OFI_EP_OPTION_H

#include <stddef.h>

/* Copies @value out, or sets *@len to its size and returns -FI_ETOOSMALL. */
int ucm_option_get(const void *value, size_t size, void *buf, size_t *len);
/* Copies @buf in, unless it has another size than @value. */
int ucm_option_set(void *value, size_t size, const void *buf, size_t len);
/* Answers the options that all endpoints have, and -FI_ENOPROTOOPT for any other. */
int ucm_option_get_common(int name, void *buf, size_t *len);

#endif
