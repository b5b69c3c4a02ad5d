/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/nic.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ofi/nosys.h"
#include "util/macros.h"

/* One block, so that the fi_info of each connection request is cheap to copy. */
struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	char name[IBV_SYSFS_NAME_MAX];
	char device_id[12];
	char device_version[12];
	char vendor_id[12];
	char driver[32];
	char firmware[64];
	char address[INET6_ADDRSTRLEN];
	char network_type[12];
};

static void nic_point(struct nic *nic)
{
	nic->fid.device_attr = &nic->device;
	nic->fid.bus_attr = &nic->bus;
	nic->fid.link_attr = &nic->link;
	nic->device = (struct fi_device_attr){
		.name = nic->name,
		.device_id = nic->device_id,
		.device_version = nic->device_version,
		.vendor_id = nic->vendor_id,
		.driver = nic->driver[0] ? nic->driver : NULL,
		.firmware = nic->firmware,
	};
	nic->link.address = nic->address;
	nic->link.network_type = nic->network_type;
}

static int nic_close(struct fid *fid)
{
	free(ucm_container_of(fid, struct nic, fid.fid));
	return 0;
}

static int nic_control(struct fid *fid, int command, void *arg)
{
	struct nic *copy;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	/* fi_dupinfo() frees what is here if this fails, and it starts as the original. */
	*(struct fid_nic **)arg = NULL;
	copy = malloc(sizeof(*copy));
	if (!copy)
		return -FI_ENOMEM;
	*copy = *ucm_container_of(fid, struct nic, fid.fid);
	nic_point(copy);
	*(struct fid_nic **)arg = &copy->fid;
	return 0;
}

/* Appends to @buf, as libfabric's own objects do. */
static int nic_tostr(const struct fid *fid, char *buf, size_t len)
{
	const struct nic *nic = ucm_container_of(fid, const struct nic, fid.fid);
	const struct fi_pci_attr *pci = &nic->bus.attr.pci;
	const size_t used = strnlen(buf, len);
	char bus[32] = "unknown";

	if (nic->bus.bus_type == FI_BUS_PCI)
		(void)snprintf(bus, sizeof(bus), "PCI %04x:%02x:%02x.%x", pci->domain_id,
		               pci->bus_id, pci->device_id, pci->function_id);
	(void)snprintf(buf + used, len - used,
	               "    nic:\n        name: %s\n        vendor_id: %s\n        device_id: %s\n"
	               "        firmware: %s\n        bus: %s\n        address: %s\n"
	               "        mtu: %zu\n        speed: %zu\n        network_type: %s\n",
	               nic->name, nic->vendor_id, nic->device_id, nic->firmware, bus, nic->address,
	               nic->link.mtu, nic->link.speed, nic->network_type);
	return 0;
}

static struct fi_ops nic_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	.bind = ucm_no_bind,
	.control = nic_control,
	.ops_open = ucm_no_ops_open,
	.tostr = nic_tostr,
};

/* Both fields are a single bit, in the order in which the standard added the values. */
static size_t link_speed(const struct ibv_port_attr *attr)
{
	static const uint8_t lanes[] = { 1, 4, 8, 12, 2 };
	static const uint32_t mbits[] = { 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000 };
	const size_t width = (size_t)ffs(attr->active_width),
	             speed = (size_t)ffs(attr->active_speed);

	if (!width || width > ARRAY_SIZE(lanes) || !speed)
		return 0;
	return (size_t)lanes[width - 1] * mbits[speed - 1] * 1000000;
}

/* MPI libraries pick the adapter nearest a rank by its PCI address. */
static void bus_read(const char *device, struct nic *nic)
{
	char path[128], line[128];
	FILE *file;

	(void)snprintf(path, sizeof(path), "/sys/class/infiniband/%s/device/uevent", device);
	file = fopen(path, "re");
	while (file && fgets(line, sizeof(line), file)) {
		char *value = strchr(line, '=');
		struct fi_pci_attr *pci = &nic->bus.attr.pci;

		if (!value)
			continue;
		*value++ = '\0';
		value[strcspn(value, "\n")] = '\0';
		if (!strcmp(line, "DRIVER")) {
			(void)snprintf(nic->driver, sizeof(nic->driver), "%s", value);
		} else if (!strcmp(line, "PCI_SLOT_NAME") &&
		           strlen(value) == strlen("0000:00:00.0")) {
			nic->bus.bus_type = FI_BUS_PCI;
			pci->domain_id = (uint16_t)strtoul(&value[0], NULL, 16);
			pci->bus_id = (uint8_t)strtoul(&value[5], NULL, 16);
			pci->device_id = (uint8_t)strtoul(&value[8], NULL, 16);
			pci->function_id = (uint8_t)strtoul(&value[11], NULL, 16);
		}
	}
	if (file)
		(void)fclose(file);
}

#define PRINT(field, ...) ((void)snprintf(field, sizeof(field), __VA_ARGS__))

struct fid_nic *ucm_nic_create(const struct ucm_port *port)
{
	struct nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->fid.fid = (struct fid){ FI_CLASS_NIC, NULL, &nic_ops };
	PRINT(nic->name, "%s", port->device);
	PRINT(nic->device_id, "0x%04x", port->attr.vendor_part_id);
	PRINT(nic->device_version, "%u", port->attr.hw_ver);
	PRINT(nic->vendor_id, "0x%04x", port->attr.vendor_id);
	PRINT(nic->firmware, "%s", port->attr.fw_ver);
	PRINT(nic->network_type, "%s",
	      ucm_port_routes_by_lid(&port->state) ? "InfiniBand" : "Ethernet");
	inet_ntop(AF_INET6, port->state.gids[0].raw, nic->address, sizeof(nic->address));
	nic->link.mtu = ucm_mtu_bytes(port->state.attr.active_mtu);
	nic->link.speed = link_speed(&port->state.attr);
	nic->link.state = FI_LINK_UP;
	bus_read(port->device, nic);
	nic_point(nic);
	return &nic->fid;
}
