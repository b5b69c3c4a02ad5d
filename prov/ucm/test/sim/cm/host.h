/* SPDX-License-Identifier: BSD-2-Clause */
/* A host for the engine that keeps all it is told, and aborts on any breach of cm/cm.h. */
#ifndef UCM_TEST_HOST_H
#define UCM_TEST_HOST_H

#include <sys/queue.h>

#include "../net.h"
#include "cm/cm.h"
#include "cm/counters.h"

#define HOST_COUNT(host, name) ((host)->counters[UCM_CM_COUNT_##name])

enum host_event {
	HOST_REQUEST,
	HOST_QP_CONNECT,
	HOST_ESTABLISHED,
	HOST_CLOSED,
	HOST_RELEASED,
	HOST_PROBE,
	HOST_PATH_LOAD,
	HOST_PATH_DONE,
	HOST_STOP, /* the link owes link_stop(); only with @slow_stops */
};

/* The host's side of one connection. It is kept until the host is freed. */
struct link {
	SLIST_ENTRY(link) entry;
	STAILQ_ENTRY(link) stop_entry;
	struct host *host;
	void *listener_owner;
	void *user;
	uint64_t begun_at;
	uint64_t established_at;
	uint64_t ended_at;
	uint64_t stopped_at; /* its QP, if that was connected */
	uint64_t released_at;
	struct ucm_cm_route route;
	struct ucm_cm_alias alias;
	struct ucm_cm_depth offered; /* by the request */
	struct ucm_cm_qp_params qp;
	struct ucm_cm_path path; /* the last that was to be loaded */
	uint32_t id;
	uint32_t remote_qpn;
	uint32_t probes;
	uint32_t unanswered;
	uint32_t paths_done;
	int path_result;
	enum ucm_cm_cause cause;
	uint16_t port;
	bool requester;
	bool datagram;
	bool decided;
	bool qp_asked;
	bool qp_ready;
	bool closed; /* by the engine; a link that the host ended has only @ended_at */
	bool loading;
	bool proposing;
	uint8_t data_len;
	uint8_t data[UCM_CM_DATA_MAX]; /* the last that the peer sent */
};

/* Only @send is required. */
struct host_hooks {
	void (*send)(struct host *host, const struct ucm_cm_route *to, const void *bytes,
	             size_t len);
	void (*event)(struct link *link, enum host_event event);
	/* Whether an action that may fail does so. */
	bool (*fails)(struct host *host);
	/* Whether data has come from @from after the time @since. */
	bool (*data_since)(struct host *host, const struct ucm_cm_route *from, uint64_t since);
};

struct host {
	struct ucm_cm *cm;
	struct ucm_cm_config config;
	const struct host_hooks *hooks;
	const uint64_t *clock;
	void *user;
	SLIST_HEAD(, link) links;    /* newest first */
	struct ucm_cm_status status; /* the last that was traced, without its route */
	STAILQ_HEAD(, link) to_stop;
	bool slow_stops; /* else a QP stops as soon as the call that ended it has returned */
	uint32_t number;
	uint32_t peers;
	uint64_t effects; /* events and changes of state so far */
	uint64_t counters[UCM_CM_COUNTERS];
};

/* The provider's defaults, for the CM QP at the address of host @number. */
struct ucm_cm_config host_config(uint32_t number, uint64_t seed);
struct ucm_cm_route host_route(uint32_t to, uint32_t from);
uint32_t host_number(const struct ucm_cm_route *route);

/* Returns NULL if the engine could not be made. */
struct host *host_start(const struct ucm_cm_config *config, const struct host_hooks *hooks,
                        const uint64_t *clock);
/* Destroys the engine, as at the end of a process. Harmless if repeated. */
void host_stop(struct host *host);
void host_free(struct host *host);
void host_exit(struct host *host);
/* Without @slow_stops, follows a call into the engine that no function here has wrapped. */
void host_stop_qps(struct host *host);
void host_receive(struct host *host, const struct packet *packet);

/* These wrap the engine's calls, and return what they return. */
int host_connect(struct host *host, const struct ucm_cm_connect_attr *attr,
                 const struct ucm_cm_conn_param *param, struct link **link);
int link_accept(struct link *link, const struct ucm_cm_conn_param *param);
int link_reject(struct link *link, const void *data, size_t len);
int link_close(struct link *link);
int link_qp_ready(struct link *link, int err);
void link_stop(struct link *link);
int link_propose(struct link *link, const struct ucm_cm_path *path);
int link_path_ready(struct link *link, int err);

#endif
