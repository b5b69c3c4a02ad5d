/* SPDX-License-Identifier: BSD-2-Clause */
#include "rdm/transfer.h"

#include "rdm/channel.h"
#include "rdm/conn.h"
#include "rdm/inbound.h"
#include "rdm/target.h"

static struct rdm_result *result_of(struct rdm_transfer *transfer)
{
	return ucm_container_of(transfer, struct rdm_result, transfer);
}

bool ucm_rdm_transfer_add(struct ucm_rdm *rdm, struct rdm_channel *channel,
                          struct rdm_transfer *transfer)
{
	if (!channel->peer->connected || !rdm->actions.transfer)
		return false;
	STAILQ_INSERT_TAIL(&channel->to_transfer, transfer, entry);
	ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_FLUSH);
	return true;
}

static void finish_oldest(struct ucm_rdm *rdm, struct rdm_channel *channel,
                          struct rdm_transfers *list, bool done)
{
	struct rdm_transfer *transfer = STAILQ_FIRST(list);

	STAILQ_REMOVE_HEAD(list, entry);
	if (done)
		rdm_count(rdm, transfers);
	else
		rdm_count(rdm, transfers_failed);
	if (transfer->inbound)
		ucm_rdm_inbound_transferred(rdm, transfer->inbound, done);
	else
		ucm_rdm_result_transferred(rdm, channel, result_of(transfer), done);
}

static int start(struct ucm_rdm *rdm, const struct rdm_conn *conn, struct rdm_transfer *transfer)
{
	struct ucm_rdm_transfer args = { .remote_addr = transfer->addr, .rkey = transfer->rkey };
	const struct rdm_inbound *inbound = transfer->inbound;

	if (inbound) {
		args.buf = (uint8_t *)inbound->recv->iov[0].iov_base + inbound->offset;
		args.len = inbound->room;
	} else if (!ucm_rdm_result_map(rdm, result_of(transfer), &args)) {
		return -EACCES;
	}
	return rdm->actions.transfer(rdm->host, conn->handle, &args);
}

void ucm_rdm_transfers_start(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	struct rdm_transfer *transfer;

	while ((transfer = STAILQ_FIRST(&channel->to_transfer))) {
		int err = start(rdm, channel->peer->conn, transfer);

		if (err == -EAGAIN) {
			ucm_rdm_channel_wait(rdm, channel, RDM_WAIT_CONN);
			return;
		}
		if (err) {
			finish_oldest(rdm, channel, &channel->to_transfer, false);
		} else {
			STAILQ_REMOVE_HEAD(&channel->to_transfer, entry);
			STAILQ_INSERT_TAIL(&channel->transferring, transfer, entry);
		}
	}
	ucm_rdm_conn_settle(rdm, channel);
}

void ucm_rdm_transferred(struct ucm_rdm *rdm, struct ucm_rdm_peer *peer)
{
	struct rdm_channel *channel = rdm_peer_of(peer)->channel;

	if (!channel || STAILQ_EMPTY(&channel->transferring))
		return;
	finish_oldest(rdm, channel, &channel->transferring, true);
	ucm_rdm_conn_settle(rdm, channel);
}

void ucm_rdm_transfers_fail(struct ucm_rdm *rdm, struct rdm_channel *channel)
{
	STAILQ_CONCAT(&channel->transferring, &channel->to_transfer);
	while (!STAILQ_EMPTY(&channel->transferring))
		finish_oldest(rdm, channel, &channel->transferring, false);
}
