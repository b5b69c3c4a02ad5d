/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/option.h"

#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_ucm.h>
#include <string.h>

#include "util/log.h"

int ucm_option_get(const void *value, size_t size, void *buf, size_t *len)
{
	size_t room;

	if (!len)
		return ucm_fail(-FI_EINVAL, "no place for the option's length");
	room = buf ? *len : 0;
	*len = size;
	if (room < size)
		return -FI_ETOOSMALL;
	if (size)
		memcpy(buf, value, size);
	return 0;
}

int ucm_option_set(void *value, size_t size, const void *buf, size_t len)
{
	if (!buf || len != size)
		return ucm_fail(-FI_EINVAL, "the option takes a value of %zu bytes", size);
	memcpy(value, buf, size);
	return 0;
}

int ucm_option_get_common(int name, void *buf, size_t *len)
{
	const size_t size = FI_UCM_CM_DATA_SIZE;

	return name == FI_OPT_CM_DATA_SIZE ? ucm_option_get(&size, sizeof(size), buf, len)
	                                   : -FI_ENOPROTOOPT;
}
