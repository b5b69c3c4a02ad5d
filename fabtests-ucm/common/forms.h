/* SPDX-License-Identifier: BSD-2-Clause */
/* What a program tells fi_getinfo() about its own address. */
#ifndef UCM_COMMON_FORMS_H
#define UCM_COMMON_FORMS_H

#include "harness.h"

enum form {
	NO_ADDRESS,
	ANY_IPV4,
	PORT_ONLY,
	HOST_AND_PORT,
	NATIVE_TEXT,
	FORMS,
};

/* info_for() with a source address in that form. */
struct fi_info *info_in_form(struct fi_info *hints, enum form form, const struct adapter *adapter,
                             const char *service);

#endif
