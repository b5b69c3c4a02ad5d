/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A read, a write or an atomic at its target. Each gets a result, in the order of the requests. The
 * functions that take a packet return 0, -ENOMEM or -EPROTO.
 */
#ifndef UCM_RDM_TARGET_H
#define UCM_RDM_TARGET_H

#include "rdm/engine.h"

int ucm_rdm_take_request(struct ucm_rdm *rdm, struct rdm_channel *channel,
                         const struct ucm_rdm_packet *packet);
/* While the channel is serving. */
int ucm_rdm_take_more_request(struct ucm_rdm *rdm, struct rdm_channel *channel,
                              const struct ucm_rdm_packet *packet);

/* Copies part of the payload. If its region has gone, writes zeros and returns false. */
bool ucm_rdm_result_read(struct ucm_rdm *rdm, const struct rdm_result *result, uint64_t offset,
                         uint8_t *to, size_t len);
/* Fills in the local half of the transfer, or returns false if there is to be none. */
bool ucm_rdm_result_map(struct ucm_rdm *rdm, struct rdm_result *result,
                        struct ucm_rdm_transfer *transfer);
void ucm_rdm_result_transferred(struct ucm_rdm *rdm, struct rdm_channel *channel,
                                struct rdm_result *result, bool done);
void ucm_rdm_result_free(struct rdm_channel *channel, struct rdm_result *result);
/* Frees the results that are not in the channel's queue. No transfer is left. */
void ucm_rdm_results_free(struct rdm_channel *channel);

#endif
