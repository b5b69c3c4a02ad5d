/* SPDX-License-Identifier: BSD-2-Clause */
#include "session.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>
#include <rdma/fi_ext.h>
#include <rdma/providers/fi_prov.h>

#include "../as-verbs/as_verbs.h"
#include "util/lock.h"

/* The provider's threads log too. */
static struct ucm_lock warning_lock = UCM_LOCK_INITIALIZER(UCM_RANK_LEAF);
static char last_warning[320];

static int log_enabled(const struct fi_provider *provider, enum fi_log_level level,
                       enum fi_log_subsys subsystem, uint64_t flags)
{
	return level == FI_LOG_WARN && !strcmp(provider->name, SESSION_PROVIDER);
}

static void log_keep(const struct fi_provider *provider, enum fi_log_level level,
                     enum fi_log_subsys subsystem, const char *func, int line, const char *text)
{
	ucm_lock(&warning_lock);
	(void)snprintf(last_warning, sizeof(last_warning), "%.*s", (int)strcspn(text, "\n"), text);
	ucm_unlock(&warning_lock);
}

void session_init(void)
{
	static struct fi_ops_log ops = { .enabled = log_enabled, .log = log_keep };
	static struct fid_logging logging = { .ops = &ops };

	(void)setenv("FI_PROVIDER", SESSION_PROVIDER "," UCM_AS_VERBS_NAME, 1);
	/* Without the warnings a failure still has its error code. */
	if (!getenv("FI_LOG_LEVEL"))
		(void)fi_import_log(SESSION_API, 0, &logging);
}

uint32_t session_provider_version(bool as_verbs)
{
	const char *name = as_verbs ? UCM_AS_VERBS_NAME : SESSION_PROVIDER;
	struct fi_info *providers = NULL;
	uint32_t version = 0;

	(void)fi_getinfo(SESSION_API, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &providers);
	for (const struct fi_info *info = providers; info && !version; info = info->next) {
		if (!strcmp(info->fabric_attr->prov_name, name))
			version = info->fabric_attr->prov_version;
	}
	fi_freeinfo(providers);
	return as_verbs && FI_MINOR(version) != UCM_AS_VERBS_MINOR ? 0 : version;
}

/* FI_PROVIDER_PATH may name only the directory of the plug-in that answers as verbs. */
static const char *provider_name(void)
{
	return !session_provider_version(false) && session_provider_version(true)
	               ? UCM_AS_VERBS_NAME
	               : SESSION_PROVIDER;
}

/* Forgets the last warning either way: after a call that worked, it explains no later failure. */
int session_check(struct session *session, const char *call, int err)
{
	ucm_lock(&warning_lock);
	if (err)
		(void)snprintf(session->failure, sizeof(session->failure), "%s: %s", call,
		               last_warning[0] ? last_warning : fi_strerror(-err));
	last_warning[0] = '\0';
	ucm_unlock(&warning_lock);
	return err;
}

#define CALL(session, function, ...) session_check(session, #function, function(__VA_ARGS__))

int session_find_info(struct session *session, const char *domain, const char *node,
                      const char *service, uint64_t flags, struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();
	int err = -FI_ENOMEM;

	if (!hints)
		return session_check(session, "fi_allocinfo", err);
	hints->caps = FI_MSG | FI_RMA;
	hints->mode = FI_RX_CQ_DATA;
	hints->ep_attr->type = FI_EP_MSG;
	hints->domain_attr->mr_mode =
	        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->domain_attr->name = domain ? strdup(domain) : NULL;
	hints->fabric_attr->prov_name = strdup(provider_name());
	if (hints->fabric_attr->prov_name && (!domain || hints->domain_attr->name))
		err = fi_getinfo(SESSION_API, node, service, flags, hints, info);
	fi_freeinfo(hints);
	return session_check(session, "fi_getinfo", err);
}

int session_open(struct session *session, const char *domain, const char *node, const char *service,
                 uint64_t flags)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD };
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_FD };
	int err;

	*session = (struct session){ 0 };
	err = session_find_info(session, domain, node, service, flags, &session->info);
	if (!err)
		err = CALL(session, fi_fabric, session->info->fabric_attr, &session->fabric, NULL);
	if (!err)
		err = CALL(session, fi_eq_open, session->fabric, &eq_attr, &session->eq, NULL);
	if (!err)
		err = CALL(session, fi_domain, session->fabric, session->info, &session->domain,
		           NULL);
	if (!err)
		err = CALL(session, fi_cq_open, session->domain, &cq_attr, &session->cq, NULL);
	if (!err)
		err = CALL(session, fi_open_ops, &session->domain->fid, FI_UCM_COUNTER_OPS, 0,
		           (void **)&session->counters, NULL);
	return err;
}

void session_close(struct session *session)
{
	for (size_t i = 0; i < SESSION_LISTENERS; i++) {
		if (session->listeners[i])
			fi_close(&session->listeners[i]->fid);
	}
	if (session->cq)
		fi_close(&session->cq->fid);
	if (session->domain)
		fi_close(&session->domain->fid);
	if (session->eq)
		fi_close(&session->eq->fid);
	if (session->fabric)
		fi_close(&session->fabric->fid);
	fi_freeinfo(session->info);
}

uint64_t session_counter(const struct session *session, const char *name)
{
	uint64_t value;

	return session->counters->read(session->domain, name, &value) ? 0 : value;
}

int session_listen(struct session *session, struct fi_info *info, struct ucm_addr *name)
{
	struct fid_pep **pep = &session->listeners[session->listener_count++];
	union ucm_sockaddr raw;
	size_t len = sizeof(raw);
	int err = CALL(session, fi_passive_ep, session->fabric, info, pep, NULL);

	if (!err)
		err = CALL(session, fi_pep_bind, *pep, &session->eq->fid, 0);
	if (!err)
		err = CALL(session, fi_listen, *pep);
	if (!err)
		err = CALL(session, fi_getname, &(*pep)->fid, &raw, &len);
	return err ? err : session_check(session, "fi_getname", ucm_addr_decode(&raw, len, name));
}

static int prepare(struct session *session, struct fi_info *info, struct fid_ep **ep)
{
	int err = CALL(session, fi_endpoint, session->domain, info, ep, NULL);

	if (!err)
		err = CALL(session, fi_ep_bind, *ep, &session->eq->fid, 0);
	if (!err)
		err = CALL(session, fi_ep_bind, *ep, &session->cq->fid, FI_TRANSMIT | FI_RECV);
	return err ? err : CALL(session, fi_enable, *ep);
}

/* Hands @opened over, or closes it after an error. */
static int conclude(int err, struct fid_ep *opened, struct fid_ep **ep)
{
	if (!err)
		*ep = opened;
	else if (opened)
		fi_close(&opened->fid);
	return err;
}

int session_connect(struct session *session, struct fi_info *info, const void *sockaddr,
                    struct fid_ep **ep)
{
	struct fid_ep *opened = NULL;
	int err = prepare(session, info, &opened);

	if (!err)
		err = CALL(session, fi_connect, opened, sockaddr, NULL, 0);
	return conclude(err, opened, ep);
}

int session_accept(struct session *session, const struct session_event *request, const void *data,
                   size_t len, struct fid_ep **ep)
{
	struct fid_ep *opened = NULL;
	int err = prepare(session, request->info, &opened);

	if (!err)
		err = CALL(session, fi_accept, opened, data, len);
	if (conclude(err, opened, ep))
		fi_reject((struct fid_pep *)request->fid, request->info->handle, NULL, 0);
	fi_freeinfo(request->info);
	return err;
}

int session_wait(struct session *session, int timeout_ms, struct session_event *event)
{
	struct fi_eq_err_entry error = { 0 };
	union {
		struct fi_eq_cm_entry cm;
		uint8_t room[sizeof(struct fi_eq_cm_entry) + sizeof(event->data)];
	} entry = { 0 };
	char text[sizeof(session->failure)];
	const ssize_t got =
	        fi_eq_sread(session->eq, &event->type, &entry, sizeof(entry), timeout_ms, 0);

	event->fid = entry.cm.fid;
	event->info = entry.cm.info;
	event->data_len = got > (ssize_t)sizeof(entry.cm) ? (size_t)got - sizeof(entry.cm) : 0;
	memcpy(event->data, entry.room + sizeof(entry.cm), event->data_len);
	if (got >= 0)
		return 0;
	if (got == -FI_EAGAIN || got == -FI_ETIMEDOUT || got == -FI_EINTR)
		return -FI_EAGAIN;
	if (got != -FI_EAVAIL || fi_eq_readerr(session->eq, &error, 0) < 0)
		return session_check(session, "fi_eq_sread", (int)got);

	event->fid = error.fid;
	(void)snprintf(
	        session->failure, sizeof(session->failure), "%s",
	        fi_eq_strerror(session->eq, error.prov_errno, error.err_data, text, sizeof(text)));
	return -error.err;
}
