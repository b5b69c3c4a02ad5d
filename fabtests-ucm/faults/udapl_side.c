/* SPDX-License-Identifier: BSD-2-Clause */
#include "udapl_side.h"

#define QUEUE_SIZE 8
#define READ_DEPTH 4
#define PATIENCE_US (PATIENCE_MS * 1000U)

static DAT_EVD_HANDLE evd_create(const struct udapl *udapl, DAT_EVD_FLAGS flags)
{
	DAT_EVD_HANDLE evd;

	OK(dat_evd_create(udapl->ia, QUEUE_SIZE, DAT_HANDLE_NULL, flags, &evd));
	return evd;
}

static DAT_LMR_TRIPLET segment(const struct udapl *udapl, const uint8_t *buf, size_t len)
{
	return (DAT_LMR_TRIPLET){ (uintptr_t)buf, (DAT_SEG_LENGTH)len, udapl->key };
}

static void endpoint_create(struct udapl *udapl, DAT_PZ_HANDLE zone)
{
	const DAT_EP_ATTR attr = {
		.service_type = udapl->datagram ? (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD
		                                : DAT_SERVICE_TYPE_RC,
		.max_message_size = sizeof(udapl->in),
		.max_rdma_size = sizeof(udapl->in),
		.max_recv_dtos = QUEUE_SIZE,
		.max_request_dtos = QUEUE_SIZE,
		.max_recv_iov = 1,
		.max_request_iov = 1,
		.max_rdma_read_in = READ_DEPTH,
		.max_rdma_read_out = READ_DEPTH,
	};
	DAT_LMR_TRIPLET in = segment(udapl, udapl->in, sizeof(udapl->in));

	OK(dat_ep_create(udapl->ia, zone, udapl->receives, udapl->sends, udapl->connections, &attr,
	                 &udapl->ep));
	OK(dat_ep_post_recv(udapl->ep, 1, &in, (DAT_DTO_COOKIE){ 0 }, DAT_COMPLETION_DEFAULT_FLAG));
}

void udapl_open(struct udapl *udapl, const struct adapter *adapter, bool datagram)
{
	DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
	DAT_RMR_CONTEXT remote_key;
	DAT_LMR_HANDLE region;
	DAT_PZ_HANDLE zone;
	DAT_IA_ATTR attr;
	DAT_VADDR start;
	DAT_VLEN len;

	*udapl = (struct udapl){ .datagram = datagram };
	OK(dat_ia_open((DAT_NAME_PTR)adapter->name, QUEUE_SIZE, &async, &udapl->ia));
	OK(dat_ia_query(udapl->ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	memcpy(&udapl->addr, attr.ia_address_ptr, sizeof(udapl->addr));
	OK(dat_pz_create(udapl->ia, &zone));
	OK(dat_lmr_create(udapl->ia, DAT_MEM_TYPE_VIRTUAL,
	                  (DAT_REGION_DESCRIPTION){ .for_va = udapl }, sizeof(*udapl), zone,
	                  DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &region, &udapl->key, &remote_key,
	                  &len, &start));
	udapl->requests = evd_create(udapl, DAT_EVD_CR_FLAG);
	udapl->connections = evd_create(udapl, DAT_EVD_CONNECTION_FLAG);
	udapl->sends = evd_create(udapl, DAT_EVD_DTO_FLAG);
	udapl->receives = evd_create(udapl, DAT_EVD_DTO_FLAG);
	endpoint_create(udapl, zone);
}

DAT_EVENT udapl_expect(DAT_EVD_HANDLE evd, unsigned int number)
{
	DAT_EVENT event;
	DAT_COUNT more;

	OK(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
	CHECK_EQ(event.event_number, number);
	return event;
}

void udapl_listen(const struct udapl *udapl, uint16_t port)
{
	DAT_PSP_HANDLE service;

	OK(dat_psp_create(udapl->ia, port, udapl->requests, DAT_PSP_CONSUMER_FLAG, &service));
}

DAT_CR_HANDLE udapl_request(const struct udapl *udapl, size_t len, unsigned int seed)
{
	const unsigned int number =
	        udapl->datagram ? DAT_IB_UD_CONNECTION_REQUEST_EVENT : DAT_CONNECTION_REQUEST_EVENT;
	DAT_CR_HANDLE request =
	        udapl_expect(udapl->requests, number).event_data.cr_arrival_event_data.cr_handle;
	DAT_CR_PARAM param;

	OK(dat_cr_query(request, DAT_CR_FIELD_ALL, &param));
	CHECK_EQ(param.private_data_size, len);
	CHECK(is_filled(param.private_data, len, seed));
	return request;
}

void udapl_connect(const struct udapl *udapl, struct udapl_addr *addr, uint16_t port, void *data,
                   size_t len)
{
	OK(dat_ep_connect(udapl->ep, (DAT_IA_ADDRESS_PTR)addr, port, PATIENCE_US, (DAT_COUNT)len,
	                  data, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
}

static size_t transferred(const struct udapl *udapl, DAT_EVD_HANDLE evd)
{
	const DAT_EVENT event =
	        udapl_expect(evd, udapl->datagram ? DAT_IB_DTO_EVENT : DAT_DTO_COMPLETION_EVENT);

	OK(event.event_data.dto_completion_event_data.status);
	return event.event_data.dto_completion_event_data.transfered_length;
}

void udapl_exchange(struct udapl *udapl, const DAT_EVENT *established)
{
	const size_t header = udapl->datagram ? GRH_SIZE : 0;
	DAT_LMR_TRIPLET out = segment(udapl, udapl->out, sizeof(udapl->out));
	const DAT_DTO_COOKIE cookie = { 0 };
	DAT_IB_EXTENSION_EVENT_DATA extension;

	/* Receive first: the peer's message shows that it is ready for a datagram. */
	CHECK_EQ(transferred(udapl, udapl->receives), header + MESSAGE_SIZE);
	CHECK(is_filled(udapl->in + header, MESSAGE_SIZE, 1));

	fill(udapl->out, sizeof(udapl->out), 1);
	if (udapl->datagram) {
		memcpy(&extension, established->event_extension_data,
		       offsetof(DAT_IB_EXTENSION_EVENT_DATA, context));
		OK(dat_ib_post_send_ud(udapl->ep, 1, &out, &extension.remote_ah, cookie,
		                       DAT_COMPLETION_DEFAULT_FLAG));
	} else {
		OK(dat_ep_post_send(udapl->ep, 1, &out, cookie, DAT_COMPLETION_DEFAULT_FLAG));
	}
	transferred(udapl, udapl->sends);
}
