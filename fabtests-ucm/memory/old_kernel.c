/* SPDX-License-Identifier: BSD-2-Clause */
#include "old_kernel.h"

#include <linux/userfaultfd.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

const char *pretended_release;
uint64_t pretended_features = UINT64_MAX;

/* The program or preload exports these two, so the provider calls them. */
int uname(struct utsname *name)
{
	const int err = (int)syscall(SYS_uname, name);

	if (pretended_release)
		(void)snprintf(name->release, sizeof(name->release), "%s", pretended_release);
	return err;
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list args;
	void *arg;
	int result;

	va_start(args, request);
	arg = va_arg(args, void *);
	va_end(args);
	result = (int)syscall(SYS_ioctl, fd, request, arg);
	if (!result && request == UFFDIO_API)
		((struct uffdio_api *)arg)->features &= pretended_features;
	return result;
}
