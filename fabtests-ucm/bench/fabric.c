/* SPDX-License-Identifier: BSD-2-Clause */
/* Everything that opens libfabric objects. Nothing here depends on which provider runs. */
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include "bench.h"

#define CQ_SIZE 1024
#define WAIT_MS 1000

struct fabric fab;

static struct fi_info *make_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	const bool native = opt.rdm && !strcmp(opt.layer, "native");

	if (!hints || asprintf(&hints->fabric_attr->prov_name, "%s%s%s", opt.provider,
	                       native    ? ";^ofi_rxm;^ofi_"
	                       : opt.rdm ? ";ofi_"
	                                 : "",
	                       native    ? "rxd"
	                       : opt.rdm ? opt.layer
	                                 : "") < 0)
		die("out of memory");
	hints->caps = opt.tagged ? FI_TAGGED : FI_MSG;
	hints->mode = FI_RX_CQ_DATA;
	hints->ep_attr->type = opt.rdm ? FI_EP_RDM : FI_EP_MSG;
	hints->tx_attr->size = opt.queue;
	hints->rx_attr->size = opt.queue;
	hints->domain_attr->name = opt.domain ? strdup(opt.domain) : NULL;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (!opt.unregistered)
		hints->domain_attr->mr_mode |= FI_MR_LOCAL;
	return hints;
}

static bool is_link_local(const struct fi_info *info)
{
	const struct sockaddr_in6 *address = info->src_addr;

	return address && address->sin6_family == AF_INET6 &&
	       IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr);
}

/* The scope of a link-local address means nothing to the peer, so it is the last resort. */
static struct fi_info *choose_info(void)
{
	struct fi_info *hints = make_hints(), *list, *info;
	int ret = fi_getinfo(FI_VERSION(1, 17), opt.source, NULL, opt.source ? FI_SOURCE : 0, hints,
	                     &list);

	if (ret)
		die("provider %s offers nothing on %s: %s", hints->fabric_attr->prov_name,
		    opt.domain ? opt.domain : "any adapter", fi_strerror(-ret));
	for (info = list; info && is_link_local(info); info = info->next)
		;
	info = fi_dupinfo(info ? info : list);
	if (!info)
		die("out of memory");
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return info;
}

size_t fabric_swap_names(struct fid *fid, struct name *peer)
{
	size_t size = fid ? sizeof(*peer) : 0;

	memset(peer, 0, sizeof(*peer));
	if (fid)
		CHECK(fi_getname(fid, peer, &size));
	control_swap(peer, sizeof(*peer));
	size = control_swap_number(size);
	if (size > sizeof(*peer))
		die("the other side sent a name of %zu bytes", size);
	return size;
}

static void start_listening(void)
{
	CHECK(fi_passive_ep(fab.fabric, fab.info, &fab.pep, NULL));
	CHECK(fi_pep_bind(fab.pep, &fab.eq->fid, 0));
	CHECK(fi_listen(fab.pep));
}

static void meet_listener(void)
{
	struct name name;

	if (opt.server) {
		start_listening();
		fabric_swap_names(&fab.pep->fid, &name);
	} else {
		fab.info->dest_addr = zalloc(1, sizeof(name));
		fab.info->dest_addrlen = fabric_swap_names(NULL, fab.info->dest_addr);
	}
}

static void open_objects(void)
{
	struct fi_cq_attr cq_attr = { .size = CQ_SIZE, .format = FI_CQ_FORMAT_MSG };
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_UNSPEC };

	fab.info = choose_info();
	CHECK(fi_fabric(fab.info->fabric_attr, &fab.fabric, NULL));
	CHECK(fi_domain(fab.fabric, fab.info, &fab.domain, NULL));
	CHECK(fi_cq_open(fab.domain, &cq_attr, &fab.tx_cq, NULL));
	CHECK(fi_cq_open(fab.domain, &cq_attr, &fab.rx_cq, NULL));
	if (!opt.rdm)
		CHECK(fi_eq_open(fab.fabric, &eq_attr, &fab.eq, NULL));
}

void fabric_open(void)
{
	open_objects();
	if (!opt.rdm)
		meet_listener();
}

void fabric_close(void)
{
	if (fab.pep)
		CHECK(fi_close(&fab.pep->fid));
	CHECK(fi_close(&fab.tx_cq->fid));
	CHECK(fi_close(&fab.rx_cq->fid));
	CHECK(fi_close(&fab.domain->fid));
	if (fab.eq)
		CHECK(fi_close(&fab.eq->fid));
	CHECK(fi_close(&fab.fabric->fid));
	fi_freeinfo(fab.info);
}

struct fid_ep *fabric_endpoint(struct fi_info *info, struct fid *scope)
{
	struct fid_ep *ep;

	CHECK(fi_endpoint(fab.domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, scope, 0));
	CHECK(fi_ep_bind(ep, &fab.tx_cq->fid, FI_TRANSMIT));
	CHECK(fi_ep_bind(ep, &fab.rx_cq->fid, FI_RECV));
	CHECK(fi_enable(ep));
	return ep;
}

static uint32_t next_event(struct fi_eq_cm_entry *entry)
{
	struct fi_eq_err_entry error = { 0 };
	uint32_t event;
	ssize_t ret;

	for (;;) {
		ret = opt.poll ? fi_eq_read(fab.eq, &event, entry, sizeof(*entry), 0)
		               : fi_eq_sread(fab.eq, &event, entry, sizeof(*entry), WAIT_MS, 0);
		if (ret != -FI_EAGAIN && ret != -FI_EINTR)
			break;
		if (opt.poll)
			control_spin();
		else
			control_check_peer();
	}
	if (ret == -FI_EAVAIL && fi_eq_readerr(fab.eq, &error, 0) > 0)
		die("a connection failed: %s", fi_strerror(error.err));
	check(ret, "reading the event queue");
	return event;
}

static void check_event(uint32_t event, uint32_t expected)
{
	if (event != expected)
		die("unexpected event %s", fi_tostr(&event, FI_TYPE_EQ_EVENT));
}

struct fid *fabric_expect(uint32_t expected)
{
	struct fi_eq_cm_entry entry;

	check_event(next_event(&entry), expected);
	return entry.fid;
}

void fabric_expect_none(unsigned int ms)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	for (const double end = now_us() + ms * 1e3; now_us() < end;) {
		const int left = (int)((end - now_us()) / 1e3) + 1;
		const ssize_t ret =
		        fi_eq_sread(fab.eq, &event, &entry, sizeof(entry), MAX(left, 0), 0);

		if (ret != -FI_EAGAIN && ret != -FI_EINTR)
			die("an idle connection had an event");
	}
}

struct fid_ep *fabric_connect(void)
{
	struct fid_ep *ep = fabric_endpoint(fab.info, &fab.eq->fid);

	CHECK(fi_connect(ep, fab.info->dest_addr, NULL, 0));
	return ep;
}

void fabric_accept(struct fid_ep **eps, unsigned int count)
{
	unsigned int accepted = 0, connected = 0;
	struct fi_eq_cm_entry entry;

	while (connected < count) {
		uint32_t event = next_event(&entry);

		if (event == FI_CONNREQ && accepted < count) {
			eps[accepted] = fabric_endpoint(entry.info, &fab.eq->fid);
			CHECK(fi_accept(eps[accepted++], NULL, 0));
			fi_freeinfo(entry.info);
		} else {
			check_event(event, FI_CONNECTED);
			connected++;
		}
	}
}

void fabric_teardown(struct fid_ep **eps, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		if (opt.server) {
			CHECK(fi_close(fabric_expect(FI_SHUTDOWN)));
		} else {
			CHECK(fi_shutdown(eps[i], 0));
			CHECK(fi_close(&eps[i]->fid));
		}
	}
}

static struct fid_ep **endpoints;

static void connector_open(void)
{
	endpoints = zalloc(opt.count, sizeof(struct fid_ep *));
	fabric_open();
}

static void connector_start(unsigned int index)
{
	endpoints[index] = fabric_connect();
}

static void connector_finish(void)
{
	fabric_expect(FI_CONNECTED);
}

static void connector_accept(unsigned int count)
{
	fabric_accept(endpoints, count);
}

static void connector_teardown(unsigned int count)
{
	fabric_teardown(endpoints, count);
}

static void connector_listen(struct name *own)
{
	size_t size = sizeof(*own);

	endpoints = zalloc(opt.count, sizeof(struct fid_ep *));
	open_objects();
	start_listening();
	CHECK(fi_getname(&fab.pep->fid, own, &size));
	fab.info->dest_addr = memcpy(zalloc(1, sizeof(*own)), own, sizeof(*own));
	fab.info->dest_addrlen = size;
}

/* A pool learns from the first endpoint what to fill itself with. */
static void connector_prepare_mesh(void)
{
	CHECK(fi_close(&fabric_endpoint(fab.info, &fab.eq->fid)->fid));
}

static void connector_start_to(unsigned int rank, unsigned int peer, const struct name *name)
{
	memcpy(fab.info->dest_addr, name, sizeof(*name));
	fabric_connect();
}

static void connector_close(void)
{
	fabric_close();
	free(endpoints);
}

const struct connector fabric_connector = {
	.open = connector_open,
	.start = connector_start,
	.finish = connector_finish,
	.accept = connector_accept,
	.teardown = connector_teardown,
	.close = connector_close,
	.listen = connector_listen,
	.prepare_mesh = connector_prepare_mesh,
	.start_to = connector_start_to,
	.window = UINT_MAX,
};
