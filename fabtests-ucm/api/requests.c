/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a request's handle, and of the memory behind it. */
#include <pthread.h>

#include "../common/dgram.h"

#define LAPSED 200
#define RACES 150
#define HANDSHAKES 200

static fid_t next_handle(struct pair *p)
{
	struct fi_info *request;
	fid_t handle;

	p->client_ep = connect_to(&p->client, &p->name);
	request = expect_event(p->server.eq, FI_CONNREQ, NULL).info;
	handle = request->handle;
	fi_freeinfo(request);
	return handle;
}

TEST(a_late_reject_never_hits_another_client, .concurrent = true)
{
	fid_t lapsed[LAPSED];
	struct pair p;

	pair_listen(&p);
	for (size_t i = 0; i < LAPSED; i++) {
		lapsed[i] = next_handle(&p);
		for (size_t earlier = 0; earlier < i; earlier++)
			CHECK(lapsed[earlier] != lapsed[i]);
		if (i)
			CHECK_EQ(fi_reject(p.pep, lapsed[i / 2], NULL, 0), -FI_EINVAL);
		OK(fi_reject(p.pep, lapsed[i], NULL, 0));
		expect_error(p.client.eq, FI_ECONNREFUSED, &p.client_ep->fid);
		pair_disconnect(&p);
	}
	pair_close(&p);
}

struct race {
	pthread_barrier_t start;
	struct fid_pep *pep;
	fid_t handle;
};

static void *reject_each(void *arg)
{
	struct race *race = arg;

	for (int i = 0; i < RACES; i++) {
		pthread_barrier_wait(&race->start);
		OK(fi_reject(race->pep, race->handle, NULL, 0));
		pthread_barrier_wait(&race->start);
	}
	return NULL;
}

TEST(reject_races_with_closing_the_requests_endpoint)
{
	pthread_t rejecter;
	struct race race;
	struct pair p;

	pair_listen(&p);
	race.pep = p.pep;
	OK(pthread_barrier_init(&race.start, NULL, 2));
	OK(pthread_create(&rejecter, NULL, reject_each, &race));
	for (int i = 0; i < RACES; i++) {
		struct fi_info *request;
		struct fid_ep *ep;

		p.client_ep = connect_to(&p.client, &p.name);
		request = expect_event(p.server.eq, FI_CONNREQ, NULL).info;
		race.handle = request->handle;
		ep = ep_create(&p.server, request);
		fi_freeinfo(request);
		pthread_barrier_wait(&race.start);
		CLOSE(ep);
		pthread_barrier_wait(&race.start);
		expect_error(p.client.eq, FI_ECONNREFUSED, &p.client_ep->fid);
		pair_disconnect(&p);
	}
	OK(pthread_join(rejecter, NULL));
	OK(pthread_barrier_destroy(&race.start));
	pair_close(&p);
}

static void refused_handshakes(const struct station *station, const struct name *vacant)
{
	for (int i = 0; i < HANDSHAKES; i++) {
		OK(fi_connect(station->ep, vacant, NULL, 0));
		expect_error(station->node.eq, FI_ECONNREFUSED, &station->ep->fid);
	}
}

TEST(an_undecided_handshake_keeps_no_later_one_in_memory, .concurrent = true)
{
	struct station station;
	struct name name, vacant;
	struct fid_pep *pep;
	size_t before;

	station_open(&station, client_adapter);
	pep = listen_on(&station.node, &name);
	vacant = vacant_name(name);
	OK(fi_connect(station.ep, &name, NULL, 0));
	fi_freeinfo(expect_event(station.node.eq, FI_CONNREQ, NULL).info);
	refused_handshakes(&station, &vacant);
	before = heap_in_use();
	refused_handshakes(&station, &vacant);
	/* A handshake takes over 900 bytes, and the engine's record of a finished one under 300. */
	CHECK_LE(heap_in_use(), before + (size_t)HANDSHAKES * 400);
	CLOSE(pep);
	station_close(&station);
}
