/* SPDX-License-Identifier: BSD-2-Clause */
#include "forms.h"

#include "dgram.h"

struct fi_info *info_in_form(struct fi_info *hints, enum form form, const struct adapter *adapter,
                             const char *service)
{
	struct fi_info *native;
	struct station station;
	char text[128];
	size_t len = sizeof(text);

	if (form == ANY_IPV4)
		hints->addr_format = FI_SOCKADDR_IN;
	if (form == NO_ADDRESS || form == ANY_IPV4)
		return info_for(hints, NULL, NULL, 0);
	if (form != NATIVE_TEXT)
		return info_for(hints, form == PORT_ONLY ? NULL : adapter->ip, service, FI_SOURCE);
	station_open(&station, adapter);
	fi_av_straddr(station.av, station.node.info->src_addr, text, &len);
	native = info_for(hints, text, NULL, FI_SOURCE);
	station_close(&station);
	return native;
}
