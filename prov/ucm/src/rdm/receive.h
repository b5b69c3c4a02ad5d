/* SPDX-License-Identifier: BSD-2-Clause */
/* The receiving half of the sequence. Only the next packet is taken, so none is ever held. */
#ifndef UCM_RDM_RECEIVE_H
#define UCM_RDM_RECEIVE_H

#include "rdm/channel.h"

#define RDM_ACK_EVERY 16 /* datagrams */

/* ucm_rdm_receive() and ucm_rdm_conn_receive() in every case. */
void ucm_rdm_receive_any(struct ucm_rdm *rdm, const void *from, const void *datagram, size_t len);
void ucm_rdm_conn_receive_any(struct ucm_rdm *rdm, const void *bytes, size_t len);

/* A sender on RC asks when it needs an answer, and the channel's tick does the rest. */
RDM_INLINE void ucm_rdm_owe_ack(struct ucm_rdm *rdm, struct rdm_channel *channel, bool asked,
                                bool datagram)
{
	channel->to_ack++;
	if (asked || (datagram && channel->to_ack >= RDM_ACK_EVERY))
		ucm_rdm_channel_signal(rdm, channel, 0);
	else if (datagram && !channel->waits[RDM_WAIT_ACK_DELAY])
		ucm_rdm_channel_delay_ack(rdm, channel);
}

#endif
