/* SPDX-License-Identifier: BSD-2-Clause */
/* An entry of an address vector. Only av_table.c and av_route.c look inside. */
#ifndef UCM_OFI_CORE_AV_ENTRY_H
#define UCM_OFI_CORE_AV_ENTRY_H

#include <uthash.h>

#include "agent/listener.h"
#include "ofi/core/av.h"

struct ucm_av_entry {
	struct ucm_av *av;
	fi_addr_t index;
	struct ucm_addr name;   /* as inserted */
	struct ucm_addr target; /* native; its QP number is 0 until known */
	struct ucm_ah_slot *slot;
	struct ucm_qp_key key;
	UT_hash_handle hh;    /* in by_source or by_name if hh.tbl is set */
	unsigned int repeats; /* insertions of the same name after the first, in by_name */
	unsigned int refs; /* the table's, and one for each thread that is about to ask its host */
	bool removed;

	/* Of a plain name. */
	struct ucm_lookup lookup; /* under the agent's lock */
	struct ucm_av_queue *queue;
	TAILQ_ENTRY(ucm_av_entry) link;
	uint64_t ask_at;      /* UCM_NEVER while the question is out */
	uint64_t seek_until;  /* until when a refusal is followed by the next question */
	uint64_t doubt_until; /* when refusals start to count; 0 before the first */
	bool wanted;          /* a send is waiting for the outcome of the question */
	int err;              /* that outcome, until a send has reported it */
};

static inline bool ucm_av_serves_rdm(const struct ucm_av *av)
{
	return av->domain->ep_type == FI_EP_RDM;
}

static inline struct ucm_av_entry *ucm_av_entry_find(const struct ucm_av *av, fi_addr_t addr)
{
	ucm_assert_held(&av->lock);
	return addr < av->capacity ? av->entries[addr] : NULL;
}

#endif
