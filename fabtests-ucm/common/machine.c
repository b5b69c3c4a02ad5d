/* SPDX-License-Identifier: BSD-2-Clause */
#include "machine.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

const struct adapter *client_adapter, *server_adapter;

static const char *variable(const char *prefix, const char *suffix)
{
	const char *value;
	char name[64];

	(void)snprintf(name, sizeof(name), "%s_%s", prefix, suffix);
	value = getenv(name);
	if (!value || !*value)
		FAIL("%s is not set: run this through scripts/suite or scripts/vm", name);
	return value;
}

static struct adapter adapter_from(const char *prefix)
{
	return (struct adapter){ .name = variable(prefix, "DEVICE"),
		                 .ip = variable(prefix, "ADDRESS"),
		                 .netdev = variable(prefix, "INTERFACE") };
}

void machine_place(bool two)
{
	static struct adapter client, server;

	client = adapter_from(two ? "TEST_CLIENT" : "TEST");
	client_adapter = server_adapter = &client;
	if (two) {
		server = adapter_from("TEST_SERVER");
		server_adapter = &server;
	}
}

/* A variable alone could be inherited on a real host, so the guest's directory must exist too. */
bool in_test_vm(void)
{
	return getenv("TEST_IN_VM") && access("/.vm/job", F_OK) == 0;
}

/* Soft-RoCE is the driver whose devices name a parent interface. */
bool is_soft_roce(const struct adapter *adapter)
{
	char path[128];

	(void)snprintf(path, sizeof(path), "/sys/class/infiniband/%s/parent", adapter->name);
	return access(path, F_OK) == 0;
}

static bool has_userfaultfd(void)
{
	const int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	return fd >= 0 && close(fd) == 0;
}

static const char *unmet_need(unsigned int needs)
{
	if (needs & NEED_VM && !in_test_vm())
		return "needs the VM's own adapters, or a machine to itself";
	if (needs & NEED_SOFT_ROCE &&
	    !(is_soft_roce(client_adapter) && is_soft_roce(server_adapter)))
		return "needs Soft-RoCE";
	if (needs & NEED_ROOT && geteuid())
		return "needs root";
	if (needs & NEED_RDMA_CM && access("/dev/infiniband/rdma_cm", R_OK | W_OK))
		return "needs rdma_cm";
	if (needs & NEED_USERFAULTFD && !has_userfaultfd())
		return "needs userfaultfd";
	return NULL;
}

void test_require(unsigned int needs)
{
	const char *lack = unmet_need(needs);

	if (lack)
		test_skip(lack);
}

const char *machine_lacks(const struct test *test, bool two)
{
	if ((test->destructive || test->restore) && !in_test_vm())
		return "changes the machine, so it runs only in the VM";
	if (two && !getenv("TEST_SERVER_DEVICE"))
		return "needs a second adapter";
	machine_place(two);
	return unmet_need(test->needs);
}
