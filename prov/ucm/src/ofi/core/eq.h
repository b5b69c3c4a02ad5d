/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues. They have no size limit, and reading one runs the fabric's agents. */
#ifndef UCM_OFI_CORE_EQ_H
#define UCM_OFI_CORE_EQ_H

#include "ofi/core/error_log.h"
#include "ofi/core/fabric.h"
#include "util/lock.h"
#include "util/wakeup.h"
#include <rdma/fi_ext_ucm.h>

#define UCM_EVENT_DATA_MAX (sizeof(struct fi_ucm_dgram_peer) + FI_UCM_CM_DATA_SIZE)

/* An event or error. One that must not be lost for lack of memory is allocated in advance. */
struct ucm_eq_entry {
	TAILQ_ENTRY(ucm_eq_entry) link;
	LIST_ENTRY(ucm_eq_entry) sibling;
	uint32_t type;
	struct fi_info *info; /* owned by the entry until it is read */
	size_t fixed_len;     /* what a reader must have room for */
	size_t len;

	int err; /* non-zero for an error entry, whose bytes are its err_data */
	int cause;
	struct fid *fid;
	struct ucm_addr peer;

	uint8_t bytes[];
};

/* The unread entries of one fid, so that closing it need not search the whole queue. */
LIST_HEAD(ucm_event_source, ucm_eq_entry);
TAILQ_HEAD(ucm_eq_entry_list, ucm_eq_entry);

struct ucm_eq {
	struct fid_eq fid;
	struct ucm_fabric *fabric;
	enum fi_wait_obj wait_obj;
	bool writable;
	atomic_size_t refs;

	struct ucm_lock lock; /* guards the rest, and the sources of its events */
	struct ucm_eq_entry_list events;
	struct ucm_eq_entry_list errors;
	struct ucm_event_source written;
	struct ucm_wakeup wakeup;
	struct ucm_error_log error_log;
	uint8_t lent[UCM_EVENT_DATA_MAX];
};

int ucm_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
                void *context);
/* Takes a reference to the EQ behind @fid, unless it is no EQ of this provider. */
int ucm_eq_hold(struct fid *fid, struct ucm_eq **eq);
/* Drops the reference, and the unread events of @source with it. */
void ucm_eq_release(struct ucm_eq *eq, struct ucm_event_source *source);
int ucm_eq_trywait(struct fid *fid);

/* An entry with room for any connection data, or NULL. free() it if it is never posted. */
struct ucm_eq_entry *ucm_eq_entry_create(void);
/* Makes @entry a struct fi_eq_cm_entry. */
void ucm_eq_entry_set_cm(struct ucm_eq_entry *entry, uint32_t type, struct fid *fid,
                         struct fi_info *info);
/* Makes @entry a struct fi_eq_entry. */
void ucm_eq_entry_set(struct ucm_eq_entry *entry, uint32_t type, struct fid *fid, uint64_t data);
void ucm_eq_entry_append(struct ucm_eq_entry *entry, const void *data, size_t len);
void ucm_eq_post(struct ucm_eq *eq, struct ucm_event_source *source, struct ucm_eq_entry *entry);

/* Posts an error about @fid itself, with @data_len zeros as err_data. Without memory, only logs. */
void ucm_eq_post_error(struct ucm_eq *eq, struct ucm_event_source *source, struct fid *fid, int err,
                       int cause, size_t data_len);

#endif
