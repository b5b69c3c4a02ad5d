/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/info/nic.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "ofi/core/nosys.h"

#define DRIVER_MAX 32

/*
 * rxm and rxd copy a nic part by part but keep its operations. So these know only the public
 * fields, and every structure and string is a block of its own.
 */
static int nic_close(struct fid *fid)
{
	struct fid_nic *nic = ucm_container_of(fid, struct fid_nic, fid);

	if (nic->device_attr) {
		free(nic->device_attr->name);
		free(nic->device_attr->device_id);
		free(nic->device_attr->device_version);
		free(nic->device_attr->vendor_id);
		free(nic->device_attr->driver);
		free(nic->device_attr->firmware);
	}
	if (nic->link_attr) {
		free(nic->link_attr->address);
		free(nic->link_attr->network_type);
	}
	free(nic->device_attr);
	free(nic->bus_attr);
	free(nic->link_attr);
	free(nic);
	return 0;
}

static void *block_copy(const void *block, size_t size, bool *failed)
{
	void *copy = block ? malloc(size) : NULL;

	*failed |= block && !copy;
	return copy ? memcpy(copy, block, size) : NULL;
}

static void text_own(char **text, bool *failed)
{
	*text = block_copy(*text, *text ? strlen(*text) + 1 : 0, failed);
}

static struct fid_nic *nic_copy(const struct fid_nic *from)
{
	bool failed = false;
	struct fid_nic *nic = block_copy(from, sizeof(*from), &failed);

	if (!nic)
		return NULL;
	nic->device_attr = block_copy(from->device_attr, sizeof(*from->device_attr), &failed);
	nic->bus_attr = block_copy(from->bus_attr, sizeof(*from->bus_attr), &failed);
	nic->link_attr = block_copy(from->link_attr, sizeof(*from->link_attr), &failed);
	if (nic->device_attr) {
		text_own(&nic->device_attr->name, &failed);
		text_own(&nic->device_attr->device_id, &failed);
		text_own(&nic->device_attr->device_version, &failed);
		text_own(&nic->device_attr->vendor_id, &failed);
		text_own(&nic->device_attr->driver, &failed);
		text_own(&nic->device_attr->firmware, &failed);
	}
	if (nic->link_attr) {
		text_own(&nic->link_attr->address, &failed);
		text_own(&nic->link_attr->network_type, &failed);
	}
	if (!failed)
		return nic;
	nic_close(&nic->fid);
	return NULL;
}

static int nic_control(struct fid *fid, int command, void *arg)
{
	struct fid_nic **copy = arg;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	/* fi_dupinfo() frees what is here if this fails, and it starts as the original. */
	*copy = nic_copy(ucm_container_of(fid, struct fid_nic, fid));
	return *copy ? 0 : -FI_ENOMEM;
}

/* Appends to @buf, as libfabric's own objects do. */
static int nic_tostr(const struct fid *fid, char *buf, size_t len)
{
	const struct fid_nic *nic = ucm_container_of(fid, const struct fid_nic, fid);
	const struct fi_device_attr *device = nic->device_attr;
	const struct fi_link_attr *link = nic->link_attr;
	const struct fi_pci_attr *pci = &nic->bus_attr->attr.pci;
	const size_t used = strnlen(buf, len);
	char bus[32] = "unknown";

	if (nic->bus_attr->bus_type == FI_BUS_PCI)
		(void)snprintf(bus, sizeof(bus), "PCI %04x:%02x:%02x.%x", pci->domain_id,
		               pci->bus_id, pci->device_id, pci->function_id);
	(void)snprintf(buf + used, len - used,
	               "    nic:\n        name: %s\n        vendor_id: %s\n        device_id: %s\n"
	               "        firmware: %s\n        bus: %s\n        address: %s\n"
	               "        mtu: %zu\n        speed: %zu\n        network_type: %s\n",
	               device->name, device->vendor_id, device->device_id, device->firmware, bus,
	               link->address, link->mtu, link->speed, link->network_type);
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
static void bus_read(const char *device, struct fi_bus_attr *bus, char driver[DRIVER_MAX])
{
	char path[128], line[128];
	FILE *file;

	(void)snprintf(path, sizeof(path), "/sys/class/infiniband/%s/device/uevent", device);
	file = fopen(path, "re");
	while (file && fgets(line, sizeof(line), file)) {
		char *value = strchr(line, '=');
		struct fi_pci_attr *pci = &bus->attr.pci;

		if (!value)
			continue;
		*value++ = '\0';
		value[strcspn(value, "\n")] = '\0';
		if (!strcmp(line, "DRIVER")) {
			(void)snprintf(driver, DRIVER_MAX, "%s", value);
		} else if (!strcmp(line, "PCI_SLOT_NAME") &&
		           strlen(value) == strlen("0000:00:00.0")) {
			bus->bus_type = FI_BUS_PCI;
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
	char id[12], version[12], vendor[12], driver[DRIVER_MAX] = "", address[INET6_ADDRSTRLEN];
	struct fi_device_attr device = {
		.name = (char *)port->device,
		.device_id = id,
		.device_version = version,
		.vendor_id = vendor,
		.firmware = (char *)port->attr.fw_ver,
	};
	struct fi_link_attr link = {
		.address = address,
		.mtu = ucm_mtu_bytes(port->state.attr.active_mtu),
		.speed = link_speed(&port->state.attr),
		.state = FI_LINK_UP,
		.network_type = ucm_port_routes_by_lid(&port->state) ? "InfiniBand" : "Ethernet",
	};
	struct fi_bus_attr bus = { 0 };

	PRINT(id, "0x%04x", port->attr.vendor_part_id);
	PRINT(version, "%u", port->attr.hw_ver);
	PRINT(vendor, "0x%04x", port->attr.vendor_id);
	inet_ntop(AF_INET6, port->state.gids[0].raw, address, sizeof(address));
	bus_read(port->device, &bus, driver);
	device.driver = driver[0] ? driver : NULL;
	return nic_copy(
	        &(struct fid_nic){ { FI_CLASS_NIC, NULL, &nic_ops }, &device, &bus, &link, NULL });
}
