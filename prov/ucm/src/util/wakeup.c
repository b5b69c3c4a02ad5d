/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/wakeup.h"

#include <unistd.h>

#include "util/log.h"
#include "util/os.h"

int ucm_wakeup_open(struct ucm_wakeup *wakeup, enum fi_wait_obj wait_obj)
{
	if (wait_obj != FI_WAIT_NONE && wait_obj != FI_WAIT_UNSPEC && wait_obj != FI_WAIT_FD &&
	    wait_obj != FI_WAIT_POLLFD)
		return ucm_fail(-FI_ENOSYS, "wait object %d is not supported", wait_obj);
	*wakeup = (struct ucm_wakeup){ .fd = ucm_signal_open() };
	if (wakeup->fd < 0)
		return ucm_fail(wakeup->fd, "eventfd: %s", fi_strerror(-wakeup->fd));
	return 0;
}

void ucm_wakeup_close(struct ucm_wakeup *wakeup)
{
	if (wakeup->fd >= 0)
		close(wakeup->fd);
}

void ucm_wakeup_raise(struct ucm_wakeup *wakeup)
{
	if ((wakeup->sleepers || wakeup->wanted) && !wakeup->raised) {
		ucm_signal_raise(wakeup->fd);
		wakeup->raised = true;
	}
}

void ucm_wakeup_clear(struct ucm_wakeup *wakeup)
{
	if (wakeup->raised) {
		ucm_signal_clear(wakeup->fd);
		wakeup->raised = false;
	}
}

static int pollfd_get(int fd, struct fi_wait_pollfd *set)
{
	const bool fits = set->nfds && set->fd;

	set->change_index = 1;
	set->nfds = 1;
	if (!fits)
		return -FI_ETOOSMALL;
	set->fd[0] = (struct pollfd){ .fd = fd, .events = POLLIN };
	return 0;
}

int ucm_wait_control(enum fi_wait_obj wait_obj, int fd, int command, void *arg)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!arg)
		return ucm_fail(-FI_EINVAL, "no place for the wait object");
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)arg = wait_obj == FI_WAIT_UNSPEC ? FI_WAIT_FD : wait_obj;
		return 0;
	}
	if (wait_obj == FI_WAIT_NONE)
		return ucm_fail(-FI_ENODATA, "the queue was opened with FI_WAIT_NONE");
	if (wait_obj == FI_WAIT_POLLFD)
		return pollfd_get(fd, arg);
	*(int *)arg = fd;
	return 0;
}
