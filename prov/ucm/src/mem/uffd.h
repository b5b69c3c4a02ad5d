/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A userfaultfd that only watches: it is told when memory is unmapped, moved or discarded, and
 * never of a page fault. Ranges are whole pages. No call takes a lock or allocates.
 */
#ifndef UCM_MEM_UFFD_H
#define UCM_MEM_UFFD_H

#include "mem/map.h"

/* Returns the descriptor, or a negative errno if this kernel's cannot be relied on. */
int ucm_uffd_open(void);
/* Why the registration cache is off, given that error. */
const char *ucm_uffd_strerror(int err);

/* Whether no change is under way whose event has yet to be read. */
bool ucm_uffd_settled(int uffd);

/*
 * Whether some userfaultfd watches the page at @address: 1, 0, or a negative errno, which is
 * -EAGAIN until things settle. @unreadable is a page with PROT_NONE.
 */
int ucm_uffd_anyone_watches(int uffd, uintptr_t address, const void *unreadable);
/*
 * Whether @pages are private anonymous memory in one mapping, @uffd watches them, and things have
 * settled. Ask only about what @uffd has watched: it may map pages in another's shared memory.
 */
bool ucm_uffd_confirm(int uffd, struct ucm_range pages);

/* Returns 0 or a negative errno, which is -EBUSY if another userfaultfd watches there. */
int ucm_uffd_watch(int uffd, struct ucm_range pages);
/* Ends the watch, unless it is another userfaultfd's. */
void ucm_uffd_unwatch(int uffd, struct ucm_range pages);

#endif
