/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_bench: measures one provider through the public API.
 *
 * In most tests two sides run the same function and meet at barriers on a TCP connection. A
 * measurement with a failure in it is worth nothing, so every function here ends the process on an
 * error.
 */
#ifndef BENCH_H
#define BENCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define IDLE_PAUSES 5
#define MESH_MAX 64

struct options {
	const char *provider;
	const char *domain;
	const char *source;
	const char *layer; /* of an RDM endpoint: rxm, rxd or native */
	unsigned int count;
	unsigned int size;
	unsigned int queue;
	unsigned int pause_ms;
	unsigned int endpoints;
	unsigned int others;
	bool tagged;
	bool server;
	bool poll;
	bool warm;
	bool keep;
	bool rdm;
	bool unregistered;
	bool syscalls;
};

extern struct options opt;

/* util.c */
void die(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
/* Returns @ret unless it is a negative error number. */
long check(long ret, const char *what);
#define CHECK(call) check(call, #call)
void *zalloc(size_t count, size_t size);
double now_us(void);
void sleep_ms(unsigned int ms);
/* Results are lines of "name value" on the client's standard output. */
void report(const char *name, double value);
double median(double *samples, unsigned int count);
/* Reports the median and the 99th percentile, and leaves @samples sorted. */
void report_spread(double *samples, unsigned int count);

/* control.c: the TCP connection between the two sides. */
void control_listen(const char *host, const char *port);
void control_connect(const char *host, const char *port);
/* Starts the server as a child. Returns its process id, or 0 in the child. */
pid_t control_fork(void);
/* Gives the peer @size bytes and overwrites them with the peer's. */
void control_swap(void *data, size_t size);
uint64_t control_swap_number(uint64_t value);
void control_barrier(void);
/* A barrier that keeps calling @progress, for providers that only work when called. */
void control_barrier_with(void (*progress)(void));
/* For loops that wait on the fabric: ends the process if the peer has gone. */
void control_check_peer(void);
/* The same for a polling loop, at the cost of a rare system call. */
void control_spin(void);

/* fabric.c: the objects that every libfabric test needs. */
struct fabric {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_cq *tx_cq;
	struct fid_cq *rx_cq;
	struct fid_pep *pep;
};

extern struct fabric fab;

/* Opens them. For FI_EP_MSG the server also listens, and the client learns where. */
void fabric_open(void);
void fabric_close(void);
/* @scope is the address vector of an RDM endpoint or the event queue of a connected one. */
struct fid_ep *fabric_endpoint(struct fi_info *info, struct fid *scope);

struct name {
	char bytes[FI_NAME_MAX];
};

/* Sends the name of @fid, which may be NULL, and returns the length of the peer's. */
size_t fabric_swap_names(struct fid *fid, struct name *peer);

/* The client's call: creates an endpoint and starts connecting it. */
struct fid_ep *fabric_connect(void);
/* The server's call: accepts @count requests and waits until they are connected. */
void fabric_accept(struct fid_ep **eps, unsigned int count);
/* Waits for the next event, which must be @expected, and returns the object it is about. */
struct fid *fabric_expect(uint32_t expected);
/* Sleeps in the event queue for @ms, during which no event may come. */
void fabric_expect_none(unsigned int ms);
/* The client shuts down and closes @count endpoints. The server closes each as it hears of it. */
void fabric_teardown(struct fid_ep **eps, unsigned int count);

/* One way of making connections, which are numbered from 0 in each round. */
struct connector {
	void (*open)(void);
	/* Optional: does ahead of time what a warm pool would have done. */
	void (*prepare)(unsigned int count);
	/* Client: starts connection @index. */
	void (*start)(unsigned int index);
	/* Client: waits until one more connection is established. */
	void (*finish)(void);
	void (*accept)(unsigned int count);
	void (*teardown)(unsigned int count);
	void (*close)(void);
	/* In a crowd these take the place of open, prepare and start, and accept also finishes. */
	void (*listen)(struct name *own);
	void (*prepare_mesh)(void);
	void (*start_to)(unsigned int rank, unsigned int peer, const struct name *name);
	/* The most connections that may be in progress. */
	unsigned int window;
};

extern const struct connector fabric_connector;
extern const struct connector bare_connector;

/* syscalls.c: counts in the kernel, for this thread and those started after syscalls_open(). */
void syscalls_open(void);
void syscalls_count(bool on);
/* Reports both sides' calls, divided by @connections. */
void syscalls_report(unsigned int connections);

/* connect.c */
const struct connector *connector_chosen(void);
void test_start(void);
void test_burst(void);
void test_connect(void);
void test_storm(void);
void test_idle(void);

/* crowd.c */
void test_mesh(void);
void test_server(void);

/* held.c */
void test_poll(void);
void test_own_cq(void);

/* data.c */
void test_steps(void);
void test_latency(void);
void test_stream(void);
void test_first(void);
void test_peers(void);

/* register.c */
void test_register(void);
void test_reregister(void);

#endif
