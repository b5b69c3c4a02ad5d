/* SPDX-License-Identifier: BSD-2-Clause */
#include "ofi/ep/handle.h"

#include <stdlib.h>

#include "ofi/core/nosys.h"
#include "ofi/ep/handle_fid.h"
#include "util/lock.h"
#include "util/log.h"

#define SPENT_MAX 64

struct ucm_handle {
	struct fid *key; /* the request's fid, or a passive endpoint's */
	UT_hash_handle hh;
	struct ucm_handle_set *set; /* NULL once its passive endpoint has closed */
	TAILQ_ENTRY(ucm_handle) link;
	struct ucm_ep_conn *conn; /* NULL once spent */
	bool claimed;             /* conn is an endpoint's */
};

/* Guards the table, every handle and every set. No other lock is taken under it. */
static struct ucm_lock lock = UCM_LOCK_INITIALIZER(UCM_RANK_LEAF);
static struct ucm_handle *table;

static struct ucm_handle *handle_find(const struct fid *fid)
{
	struct ucm_handle *handle;

	HASH_FIND_PTR(table, &fid, handle);
	return handle;
}

static struct ucm_handle *request_find(const struct fid *fid)
{
	struct ucm_handle *handle = handle_find(fid);

	return handle && handle->key->fclass == FI_CLASS_CONNREQ ? handle : NULL;
}

static struct ucm_handle *handle_add(struct fid *key)
{
	struct ucm_handle *handle = calloc(1, sizeof(*handle));

	if (!handle)
		return NULL;
	handle->key = key;
	HASH_ADD_PTR(table, key, handle);
	if (handle->hh.tbl)
		return handle;
	free(handle);
	return NULL;
}

static void handle_unlist(struct ucm_handle *handle)
{
	struct ucm_handle_set *set = handle->set;

	if (set && handle->conn) {
		TAILQ_REMOVE(&set->open, handle, link);
		set->open_count--;
	} else if (set) {
		TAILQ_REMOVE(&set->spent, handle, link);
		set->spent_count--;
	}
	handle->set = NULL;
}

static void handle_free(struct ucm_handle *handle)
{
	handle_unlist(handle);
	if (handle->conn)
		handle->conn->handle = NULL;
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table holds this handle. */
	HASH_DEL(table, handle);
	if (handle->key->fclass == FI_CLASS_CONNREQ)
		ucm_handle_fid_put(handle->key);
	free(handle);
}

int ucm_handles_open(struct ucm_handle_set *set, struct fid *pep)
{
	TAILQ_INIT(&set->open);
	TAILQ_INIT(&set->spent);
	ucm_lock(&lock);
	set->own = handle_add(pep);
	ucm_unlock(&lock);
	return set->own ? 0 : -FI_ENOMEM;
}

void ucm_handles_close(struct ucm_handle_set *set)
{
	TAILQ_HEAD(, ucm_ep_conn) unclaimed = TAILQ_HEAD_INITIALIZER(unclaimed);

	ucm_lock(&lock);
	handle_free(set->own);
	TAILQ_CONCAT(&set->open, &set->spent, link);
	for (struct ucm_handle *handle = TAILQ_FIRST(&set->open), *next; handle; handle = next) {
		next = TAILQ_NEXT(handle, link);
		handle->set = NULL;
		if (handle->conn && handle->claimed)
			continue;
		if (handle->conn)
			TAILQ_INSERT_TAIL(&unclaimed, handle->conn, entry);
		handle_free(handle);
	}
	ucm_unlock(&lock);

	for (struct ucm_ep_conn *conn = TAILQ_FIRST(&unclaimed), *next; conn; conn = next) {
		next = TAILQ_NEXT(conn, entry);
		ucm_ep_conn_discard(conn);
	}
}

static int handle_close(struct fid *fid)
{
	return ucm_handle_reject(fid, NULL, 0);
}

static struct fi_ops handle_ops = {
	.size = sizeof(struct fi_ops),
	.close = handle_close,
	.bind = ucm_no_bind,
	.control = ucm_no_control,
	.ops_open = ucm_no_ops_open,
};

struct fid *ucm_handle_create(struct ucm_handle_set *set, struct ucm_ep_conn *conn, size_t limit)
{
	struct ucm_handle *handle;
	struct fid *fid;

	ucm_lock(&lock);
	fid = set->open_count < limit ? ucm_handle_fid_get() : NULL;
	handle = fid ? handle_add(fid) : NULL;
	if (handle) {
		*fid = (struct fid){ FI_CLASS_CONNREQ, NULL, &handle_ops };
		handle->set = set;
		handle->conn = conn;
		conn->handle = handle;
		TAILQ_INSERT_TAIL(&set->open, handle, link);
		set->open_count++;
	} else if (fid) {
		ucm_handle_fid_put(fid);
	}
	ucm_unlock(&lock);
	return handle ? fid : NULL;
}

bool ucm_handle_is_pep(const struct fid *fid)
{
	bool found;

	ucm_lock(&lock);
	found = handle_find(fid) && !request_find(fid);
	ucm_unlock(&lock);
	return found;
}

int ucm_handle_claim(const struct fid *fid, const struct ucm_agent *agent, enum fi_ep_type type,
                     struct ucm_ep_conn **conn)
{
	struct ucm_handle *handle;
	const char *why = NULL;

	ucm_lock(&lock);
	handle = request_find(fid);
	if (!handle || !handle->conn || handle->claimed) {
		why = "the handle is not that of an open connection request";
	} else if (handle->conn->agent_conn.agent != agent) {
		why = "the request came to another port than the domain's";
	} else if (handle->conn->type != type) {
		why = "the request is for another type of endpoint";
	} else {
		handle->claimed = true;
		*conn = handle->conn;
	}
	ucm_unlock(&lock);
	return why ? ucm_fail(-FI_EINVAL, "%s", why) : 0;
}

void ucm_handle_settle(struct ucm_ep_conn *conn, bool accepted)
{
	struct ucm_handle *handle;

	ucm_lock(&lock);
	handle = conn->handle;
	if (handle && (accepted || !handle->set)) {
		handle_free(handle);
	} else if (handle) {
		struct ucm_handle_set *set = handle->set;

		handle_unlist(handle);
		conn->handle = NULL;
		handle->conn = NULL;
		handle->set = set;
		TAILQ_INSERT_TAIL(&set->spent, handle, link);
		if (++set->spent_count > SPENT_MAX)
			handle_free(TAILQ_FIRST(&set->spent));
	}
	ucm_unlock(&lock);
}

int ucm_handle_reject(const struct fid *fid, const void *data, size_t len)
{
	struct ucm_ep_conn *conn = NULL;
	struct ucm_handle *handle;
	bool owned = false, found;
	int err;
	UCM_DEFER_CANCEL;

	ucm_lock(&lock);
	handle = request_find(fid);
	found = handle;
	if (found) {
		conn = handle->conn;
		owned = !handle->claimed;
		/* Another thread may close the endpoint that claimed it. */
		if (conn)
			conn->refs++;
		handle_free(handle);
	}
	ucm_unlock(&lock);
	if (!found)
		return ucm_fail(-FI_EINVAL, "the handle is not that of an open connection request");
	if (!conn)
		return 0;
	err = ucm_agent_conn_reject(&conn->agent_conn, data, len);
	if (owned)
		ucm_ep_conn_discard(conn);
	ucm_ep_conn_put(conn);
	return err;
}
