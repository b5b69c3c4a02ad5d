/* SPDX-License-Identifier: BSD-2-Clause */
#include "selftest.h"

#include <string.h>

#include <rdma/fi_errno.h>

#include "util/os.h"

/* The provider gives up sooner, unless its timers were lengthened. */
#define TIMEOUT (60 * UCM_SECOND)
#define MESSAGE "fi_ucm doctor"

struct trial {
	struct fid_ep *client;
	struct fid_ep *server;
	struct fid_mr *mr;
	char buffers[2][sizeof(MESSAGE)];
};

static int connect_to_self(struct session *session, struct trial *trial, uint64_t *time)
{
	union ucm_sockaddr raw;
	struct ucm_addr name;
	uint64_t start;
	int err = session_listen(session, session->info, &name);

	if (err)
		return err;
	ucm_addr_encode(&name, false, &raw);
	start = ucm_now();
	err = session_connect(session, session->info, &raw, &trial->client);
	for (int connected = 0; !err && connected < 2;) {
		struct session_event event;

		err = session_wait(session, SESSION_WAIT_MS, &event);
		if (err == -FI_EAGAIN && ucm_now() - start < TIMEOUT)
			err = 0;
		else if (err == -FI_EAGAIN)
			err = session_check(session, "fi_connect", -FI_ETIMEDOUT);
		else if (!err && event.type == FI_CONNREQ && !trial->server)
			err = session_accept(session, &event, NULL, 0, &trial->server);
		else if (!err && event.type == FI_CONNECTED)
			connected++;
	}
	*time = ucm_now() - start;
	return err;
}

static int await_completion(struct session *session)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_msg_entry entry;
	const ssize_t got = fi_cq_sread(session->cq, &entry, 1, NULL, TIMEOUT / UCM_MSEC);

	if (got == -FI_EAVAIL && fi_cq_readerr(session->cq, &error, 0) > 0)
		return -error.err;
	if (got == -FI_EAGAIN)
		return -FI_ETIMEDOUT;
	return got < 0 ? (int)got : 0;
}

static int send_message(struct session *session, struct trial *trial)
{
	int err = fi_mr_reg(session->domain, trial->buffers, sizeof(trial->buffers),
	                    FI_SEND | FI_RECV, 0, 0, 0, &trial->mr, NULL);

	if (err)
		return session_check(session, "fi_mr_reg", err);
	err = (int)fi_recv(trial->server, trial->buffers[1], sizeof(MESSAGE), fi_mr_desc(trial->mr),
	                   0, NULL);
	if (!err)
		err = (int)fi_send(trial->client, trial->buffers[0], sizeof(MESSAGE),
		                   fi_mr_desc(trial->mr), 0, NULL);
	for (int i = 0; i < 2 && !err; i++)
		err = await_completion(session);
	if (!err && memcmp(trial->buffers[1], MESSAGE, sizeof(MESSAGE)) != 0)
		err = -FI_EIO;
	return err ? session_check(session, "sending a message", err) : 0;
}

int selftest(struct session *session, uint64_t *time)
{
	struct trial trial = { .buffers = { MESSAGE } };
	int err = connect_to_self(session, &trial, time);

	if (!err)
		err = send_message(session, &trial);
	if (trial.client)
		fi_close(&trial.client->fid);
	if (trial.server)
		fi_close(&trial.server->fid);
	if (trial.mr)
		fi_close(&trial.mr->fid);
	return err;
}
