/* SPDX-License-Identifier: BSD-2-Clause */
/* Failures of the adapter reach the application, and an adapter's retries follow the keepalive. */
#include "support.h"

#define SLICE_MS 100

static struct shim_verbs next;
static struct ibv_qp *last_ud_qp;
static struct ibv_cq *failing_cq;
static uint8_t subnet_timeout;

static int poll_or_fail(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return cq == __atomic_load_n(&failing_cq, __ATOMIC_RELAXED) ? -1
	                                                            : next.poll_cq(cq, count, wc);
}

TEST(a_failed_poll_is_an_error_and_not_an_empty_queue, .concurrent = true)
{
	struct fi_cq_data_entry entry;
	struct pair pair;

	shim_tap_install();
	shim_layer_add(&next)->poll_cq = poll_or_fail;
	pair_open(&pair);
	/* The client's QP is the one that connects last. */
	__atomic_store_n(&failing_cq, data_qp(client_adapter).qp->send_cq, __ATOMIC_RELAXED);
	CHECK_EQ(fi_cq_read(pair.client.cq, &entry, 1), -FI_EIO);
	CHECK_EQ(fi_cq_sread(pair.client.cq, &entry, 1, NULL, PATIENCE_MS), -FI_EIO);
	__atomic_store_n(&failing_cq, NULL, __ATOMIC_RELAXED);
	pair_exchange(&pair);
	pair_close(&pair);
}

static struct ibv_qp *note_ud_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp *qp = next.create_qp(pd, attr);

	if (attr->qp_type == IBV_QPT_UD)
		last_ud_qp = qp;
	return qp;
}

static void station_open_receiving(struct station *station)
{
	shim_events_install();
	shim_layer_add(&next)->create_qp = note_ud_qp;
	station_open(station, client_adapter);
	start_recv(&station->node, station->ep, MESSAGE_SIZE, 1);
}

TEST(a_datagram_endpoint_hears_of_its_fatal_event, .concurrent = true)
{
	struct station station;

	station_open_receiving(&station);
	shim_events_raise(last_ud_qp->context,
	                  &(struct ibv_async_event){ .element.qp = last_ud_qp,
	                                             .event_type = IBV_EVENT_QP_FATAL });
	CHECK_HAS(expect_error(station.node.eq, FI_EIO, &station.ep->fid).text,
	          "queue pair failed");
	expect_cq_error(station.node.cq, FI_ECANCELED, CTX(1));
	OK(fi_enable(station.ep));
	deliver(&station, av_add(station.av, &station.name), &station);
	station_close(&station);
}

TEST(listeners_and_datagram_endpoints_hear_of_a_lost_device, .concurrent = true)
{
	struct event first, second;
	struct station station;
	struct completion got;
	struct fid_pep *pep;
	struct name name;

	station_open_receiving(&station);
	pep = listen_on(&station.node, &name);
	shim_events_remove_device(last_ud_qp->context);
	first = expect_error(station.node.eq, FI_ENODEV, NULL);
	second = expect_error(station.node.eq, FI_ENODEV,
	                      first.fid == &pep->fid ? &station.ep->fid : &pep->fid);
	CHECK(first.fid == &station.ep->fid || second.fid == &station.ep->fid);
	CHECK_HAS(first.text, "removed");
	CHECK(next_completion(station.node.cq, 0, &got) && got.err == FI_ECANCELED);
	CLOSE(pep);
	station_close(&station);
}

static int query_slow_subnet(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                             size_t size)
{
	const int err = next.query_port(context, port, attr, size);

	attr->subnet_timeout = subnet_timeout;
	return err;
}

/* Returns the QP's timeout, having checked that its last resend comes after @outage_ms. */
static uint8_t expect_retries_for(uint64_t outage_ms)
{
	struct ibv_qp_attr attr;
	struct pair pair;

	shim_tap_install();
	pair_open(&pair);
	attr = data_qp(client_adapter).attr;
	pair_close(&pair);
	CHECK_GE(attr.retry_cnt * (UINT64_C(4096) << attr.timeout) / 1000000, outage_ms);
	return attr.timeout;
}

TEST(retries_outlast_half_the_default_keepalive, .concurrent = true)
{
	CHECK_EQ(expect_retries_for(10000), 19);
}

TEST(retries_outlast_half_a_day, .env = "FI_UCM_KEEPALIVE=86400000", .concurrent = true)
{
	expect_retries_for(43200000);
}

TEST(the_ack_timeout_covers_the_subnets_round_trip, .env = "FI_UCM_KEEPALIVE=1000",
     .concurrent = true)
{
	subnet_timeout = 18;
	shim_layer_add(&next)->query_port = query_slow_subnet;
	CHECK_EQ(expect_retries_for(500), 19);
}

/* With a count of 7, Soft-RoCE never gives up. */
static int retry_for_ever(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr changed = *attr;

	changed.retry_cnt = 7;
	return next.modify_qp(qp, &changed, mask);
}

static void idle_server(struct peer *client)
{
	struct end end;

	end_serve(&end, client);
	peer_sync(client);
}

TEST(a_dead_peer_is_noticed_in_time_on_an_adapter_that_retries_longer, .on = TWO,
     .concurrent = true)
{
	struct peer server = peer_start(idle_server);
	struct event event;
	struct end end;

	shim_layer_add(&next)->modify_qp = retry_for_ever;
	end_connect(&end, &server);
	peer_kill(&server);
	/* Counting slices, and not reading the clock, leaves out the machine's own stalls. */
	for (int waited = 0; !next_event(end.node.eq, SLICE_MS, &event); waited += SLICE_MS)
		CHECK(waited < 20000);
	CHECK(!event.err && event.type == FI_SHUTDOWN);
	end_close(&end);
}
