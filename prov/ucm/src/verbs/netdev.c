/* SPDX-License-Identifier: BSD-2-Clause */
#include "verbs/netdev.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "util/host.h"
#include "util/parse.h"
#include "util/settings.h"

/* What the kernel allows for IP, UDP and InfiniBand headers when it derives a RoCE MTU. */
#define ROCE_HEADERS 96

#define GUID_SIZE 8 /* the second half of a GID */

void ucm_netdev_query(unsigned int ifindex, struct ucm_netdev *netdev)
{
	const int fd = ifindex ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
	struct ifreq request = { .ifr_ifindex = (int)ifindex };

	*netdev = (struct ucm_netdev){ .mtu = IBV_MTU_4096 };
	if (fd < 0)
		return;
	if (!ioctl(fd, SIOCGIFNAME, &request) && !ioctl(fd, SIOCGIFMTU, &request)) {
		memcpy(netdev->name, request.ifr_name, sizeof(netdev->name));
		while (netdev->mtu > IBV_MTU_256 &&
		       (128 << netdev->mtu) + ROCE_HEADERS > request.ifr_mtu)
			netdev->mtu--;
	}
	close(fd);
}

bool ucm_netdev_ipoib_is_chosen(const uint8_t gid[16], uint8_t number, uint16_t *pkey)
{
	struct ifaddrs *list;
	bool found = false;

	if (getifaddrs(&list))
		return false;
	for (const struct ifaddrs *entry = list; entry && !found; entry = entry->ifa_next) {
		uint8_t own[16];
		uint16_t key;

		found = ucm_host_ipoib(entry, own, &key) && key &&
		        !memcmp(&own[GUID_SIZE], &gid[GUID_SIZE], GUID_SIZE) &&
		        ucm_settings_allow_port(entry->ifa_name, number);
		if (found)
			*pkey = key;
	}
	freeifaddrs(list);
	return found;
}

bool ucm_netdev_default_tos(const char *device, uint8_t number, uint8_t *tos)
{
	char path[IBV_SYSFS_PATH_MAX], text[8];
	uint64_t value;
	ssize_t len;
	int fd;

	(void)snprintf(path, sizeof(path),
	               "/sys/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos", device, number);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	len = read(fd, text, sizeof(text));
	close(fd);
	if (len <= 0 || ucm_parse_span(text, (size_t)len, UINT8_MAX, &value))
		return false;
	*tos = (uint8_t)value;
	return true;
}
