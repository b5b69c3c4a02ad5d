/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connections through libfabric's public API, as an application makes them. Functions return 0 or
 * a negative libfabric error, and after an error session->failure says what happened.
 */
#ifndef FI_UCM_SESSION_H
#define FI_UCM_SESSION_H

#include <rdma/fi_cm.h>
#include <rdma/fi_ext_ucm.h>

#include "util/addr.h"

#define SESSION_PROVIDER "ucm"
#define SESSION_API FI_VERSION(1, 17)
#define SESSION_LISTENERS 2
/* Short enough for an interrupt to be seen at once. */
#define SESSION_WAIT_MS 250

struct session {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct fid_pep *listeners[SESSION_LISTENERS];
	size_t listener_count;
	struct fi_ucm_ops_counters *counters;
	char failure[512];
};

struct session_event {
	uint32_t type;
	struct fid *fid;      /* of an error too */
	struct fi_info *info; /* of FI_CONNREQ, for session_accept() */
	size_t data_len;
	uint8_t data[FI_UCM_CM_DATA_SIZE];
};

/*
 * Comes before any call of libfabric. Overrides FI_PROVIDER, and keeps the provider's warnings for
 * failures to quote, unless FI_LOG_LEVEL has them printed.
 */
void session_init(void);
/* The version that libfabric lists for ucm, or with @as_verbs for its other name; else 0. */
uint32_t session_provider_version(bool as_verbs);
/* Notes the failure if @call gave an error. Returns @err. */
int session_check(struct session *session, const char *call, int err);

/* As for fi_getinfo(); each text may be NULL. */
int session_find_info(struct session *session, const char *domain, const char *node,
                      const char *service, uint64_t flags, struct fi_info **info);
/* Takes the same arguments. Close the session even if this fails. */
int session_open(struct session *session, const char *domain, const char *node, const char *service,
                 uint64_t flags);
void session_close(struct session *session);
/* 0 for a counter that the provider lacks. */
uint64_t session_counter(const struct session *session, const char *name);

/* Listens at the source address of @info until the session closes; SESSION_LISTENERS at most. */
int session_listen(struct session *session, struct fi_info *info, struct ucm_addr *name);
/* These start a connection. session_accept() frees @request, and rejects it if it fails. */
int session_connect(struct session *session, struct fi_info *info, const void *sockaddr,
                    struct fid_ep **ep);
int session_accept(struct session *session, const struct session_event *request, const void *data,
                   size_t len, struct fid_ep **ep);
/* Waits for an event. Gives -FI_EAGAIN, or the error of an error event. */
int session_wait(struct session *session, int timeout_ms, struct session_event *event);

#endif
