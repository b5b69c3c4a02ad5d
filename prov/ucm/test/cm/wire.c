/* SPDX-License-Identifier: BSD-2-Clause */
#include "files.h"
#include "rig.h"

#define LISTENER 45248
#define CLIENT_CM 0xa0
#define SERVER_CM 0xa2

struct vector {
	const char *name;
	enum ucm_cm_opcode op;
	uint32_t sport, dport, s_id, d_id, src_qp, dst_qp;
	uint8_t rd_in, data_len, first_byte;
};

static const struct vector vectors[] = {
	{ "nodata.REQ", UCM_OP_REQ, 2, LISTENER, 2, 0, 0xa3, 0, 4, 0, 0 },
	{ "nodata.REP", UCM_OP_REP, LISTENER, 2, 0x16, 2, 0xa4, 0xa3, 4, 0, 0 },
	{ "nodata.RTU", UCM_OP_RTU, 2, LISTENER, 2, 0x16, 0xa3, 0xa4, 4, 0, 0 },
	{ "nodata.DREQ", UCM_OP_DREQ, 2, LISTENER, 2, 0x16, 0xa3, 0xa4, 4, 0, 0 },
	{ "nodata.DREP", UCM_OP_DREP, LISTENER, 2, 0x16, 2, 0xa4, 0xa3, 4, 0, 0 },
	{ "data.REQ", UCM_OP_REQ, 3, LISTENER, 3, 0, 0xa5, 0, 4, 48, 1 },
	{ "data.REP", UCM_OP_REP, LISTENER, 3, 0x17, 3, 0xa6, 0xa5, 4, 20, 0x11 },
	{ "data.RTU", UCM_OP_RTU, 3, LISTENER, 3, 0x17, 0xa5, 0xa6, 4, 0, 0 },
	{ "data.DREQ", UCM_OP_DREQ, LISTENER, 3, 0x17, 3, 0xa6, 0xa5, 4, 0, 0 },
	{ "data.DREP", UCM_OP_DREP, 3, LISTENER, 3, 0x17, 0xa5, 0xa6, 4, 0, 0 },
	{ "req68_rep0.REQ", UCM_OP_REQ, 4, LISTENER, 4, 0, 0xa7, 0, 4, 68, 1 },
	{ "req68_rep0.REP", UCM_OP_REP, LISTENER, 4, 0x18, 4, 0xa8, 0xa7, 4, 0, 0 },
	{ "req68_rep0.RTU", UCM_OP_RTU, 4, LISTENER, 4, 0x18, 0xa7, 0xa8, 4, 0, 0 },
	{ "rejuser.REQ", UCM_OP_REQ, 5, LISTENER, 5, 0, 0xa9, 0, 4, 8, 1 },
	{ "rejuser.REJ_USER", UCM_OP_REJ_USER, LISTENER, 5, 0x19, 5, 0, 0xa9, 4, 4, 0x21 },
	{ "rejuser_nodata.REQ", UCM_OP_REQ, 6, LISTENER, 6, 0, 0xaa, 0, 4, 0, 0 },
	{ "rejuser_nodata.REJ_USER", UCM_OP_REJ_USER, LISTENER, 6, 0x1a, 6, 0, 0xaa, 4, 0, 0 },
	{ "rejcm.REQ", UCM_OP_REQ, 7, 9, 7, 0, 0xab, 0, 4, 8, 1 },
	{ "rejcm.REJ_CM", UCM_OP_REJ_CM, 9, 7, 0, 0, 0, 0xab, 0, 0, 0 },
	{ "retry.REQ", UCM_OP_REQ, 8, LISTENER, 8, 0, 0xac, 0, 4, 0, 0 },
	{ "retry.REQ.rtns1", UCM_OP_REQ, 8, LISTENER, 8, 0, 0xac, 0, 4, 0, 0 },
	{ "retry.REJ_USER", UCM_OP_REJ_USER, LISTENER, 8, 0x1b, 8, 0, 0xac, 4, 0, 0 },
	{ "ud.REQ", UCM_OP_REQ, 9, LISTENER, 9, 0, 0xad, 0, 0, 4, 1 },
	{ "ud.REP", UCM_OP_REP, LISTENER, 9, 0x1c, 9, 0xae, 0xad, 0, 4, 0x11 },
	{ "ud.RTU", UCM_OP_RTU, 9, LISTENER, 9, 0x1c, 0xad, 0xae, 0, 0, 0 },
	{ "ud_rejcm.REQ", UCM_OP_REQ, 10, 9, 10, 0, 0xaf, 0, 0, 4, 1 },
	{ "ud_rejcm.REJ_CM", UCM_OP_REJ_CM, 9, 10, 0, 0, 0, 0xaf, 0, 0, 0 },
};

static uint8_t bytes[VECTOR_ROOM];
static struct ucm_msg msg;

static void expect_vector(const struct vector *v)
{
	static const uint8_t gid[16] = { [10] = 0xff, 0xff, 192, 0, 2, 1 };
	bool from_server = v->sport == LISTENER || v->op == UCM_OP_REJ_CM;
	const uint32_t fields[][2] = {
		{ msg.op, v->op },
		{ msg.src.port, v->sport },
		{ msg.dst.port, v->dport },
		{ msg.src.id, v->s_id },
		{ msg.dst.id, v->d_id },
		{ msg.src.data_qpn, v->src_qp },
		{ msg.dst.data_qpn, v->dst_qp },
		{ msg.src.cm_qpn, from_server ? SERVER_CM : CLIENT_CM },
		{ msg.dst.cm_qpn, from_server ? CLIENT_CM : SERVER_CM },
		{ msg.src.lid, 1 },
		{ msg.dst.lid, 1 },
		{ msg.depth.responder, v->rd_in },
		{ msg.rtns, !!strstr(v->name, "rtns1") },
		{ msg.mtu, v->op == UCM_OP_REJ_CM ? 4 : 5 },
		{ msg.datagram, !strncmp(v->name, "ud", 2) || v->op == UCM_OP_REJ_CM },
		{ (uint32_t)msg.data_len, v->data_len },
		{ ucm_msg_extended(&msg), false },
		{ !memcmp(msg.src.gid, gid, 16) && !memcmp(msg.dst.gid, gid, 16), true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		cr_expect_eq(fields[i][0], fields[i][1], "%s, field %zu", v->name, i);
	for (size_t i = 0; i < msg.data_len; i++)
		cr_expect_eq(msg.data[i], v->first_byte + i, "%s, byte %zu", v->name, i);
}

Test(wire, reads_every_captured_message)
{
	size_t captured = 0;

	for (const char *at = read_source(VECTORS); (at = strstr(at, " 0009")); at++)
		captured++;
	cr_assert_eq(captured, ARRAY_SIZE(vectors));
	for (size_t i = 0; i < ARRAY_SIZE(vectors); i++) {
		cr_assert(!ucm_wire_decode(bytes, read_vector(vectors[i].name, bytes), &msg));
		expect_vector(&vectors[i]);
	}
}

Test(wire, writes_the_bytes_that_udapl_writes)
{
	for (size_t i = 0; i < ARRAY_SIZE(vectors); i++) {
		size_t len = read_vector(vectors[i].name, bytes);
		uint8_t written[UCM_CM_DATAGRAM_MAX];

		/* uDAPL's REJ_CM has the wrong QP type. */
		if (vectors[i].op == UCM_OP_REJ_CM)
			continue;
		/* Its p_size is often another message's. */
		bytes[17] = vectors[i].data_len;
		cr_assert(!ucm_wire_decode(bytes, len, &msg));
		cr_expect_eq(ucm_wire_encode(&msg, written), len, "%s", vectors[i].name);
		cr_expect(!memcmp(written, bytes, len), "%s", vectors[i].name);
	}
}

/* A later release must still write these bytes. */
static const uint8_t extension[56] = {
	'u', 'C', 'M', 'x', 1,  1,  6, 9,  1,  2,  3, 4,  5,  6, 7,    8,           11,   12,
	13,  14,  15,  16,  17, 18, 0, 21, 22, 23, 3, 15, 17, 2, 0xfd, [47] = 0x42, 0x12, 0x34,
};

static size_t extended_req(void)
{
	size_t len = read_vector("nodata.REQ", bytes);

	memcpy(bytes + 92, extension, sizeof(extension));
	return len;
}

Test(wire, extension_layout_is_fixed)
{
	uint8_t written[UCM_CM_DATAGRAM_MAX];
	size_t len = extended_req();

	cr_assert(!ucm_wire_decode(bytes, len, &msg));
	cr_expect(msg.flags == UCM_FLAG_PEER_CONNECT && msg.reason == UCM_REASON_BUSY);
	cr_expect(msg.src.incarnation == 0x0102030405060708 &&
	          msg.dst.incarnation == 0x0b0c0d0e0f101112);
	cr_expect(msg.echo == 9 && msg.token == 0x151617 && msg.depth.initiator == 3);
	cr_expect(msg.ack_delay == 15 && msg.wait == 17);
	cr_expect(msg.alias.kind == UCM_CM_ALIAS_IP && msg.alias.port == 0x1234);
	cr_expect(msg.alias.addr[0] == 0xfd && msg.alias.addr[15] == 0x42);
	cr_expect_eq(ucm_wire_encode(&msg, written), len);
	cr_expect(!memcmp(written, bytes, len));
}

Test(wire, a_later_release_is_understood)
{
	size_t len = extended_req();

	bytes[1] = 10;
	bytes[96] = 2;
	bytes[123] = 3;
	memset(bytes + 142, 0xff, 6);
	bytes[18] = bytes[19] = bytes[33] = bytes[34] = bytes[35] = 0xff;
	cr_assert(!ucm_wire_decode(bytes, len + 100, &msg));
	cr_expect(ucm_msg_extended(&msg) && !msg.alias.kind && !msg.data_len);
}

Test(wire, older_versions_lack_fields)
{
	size_t len = read_vector("retry.REQ.rtns1", bytes);

	bytes[29] = 1;
	for (uint8_t version = 6; version <= 9; version++) {
		bytes[1] = version;
		cr_assert(!ucm_wire_decode(bytes, len, &msg));
		cr_expect_eq(msg.depth.responder, version >= 7 ? 4 : 1);
		cr_expect_eq(msg.src.port, version >= 8 ? 0x10008 : 8);
		cr_expect_eq(msg.rtns, version >= 8);
		cr_expect_eq(msg.mtu, version >= 9 ? 5 : 4);
	}
}

Test(wire, bad_messages_name_their_fault)
{
	static const struct {
		size_t offset, width;
		uint8_t value;
		enum ucm_wire_error error;
	} faults[] = {
		{ 1, 1, 5, UCM_WIRE_BAD_VERSION }, { 3, 1, 0, UCM_WIRE_BAD_OP },
		{ 3, 1, 13, UCM_WIRE_BAD_OP },     { 2, 1, 1, UCM_WIRE_BAD_OP },
		{ 3, 1, 11, UCM_WIRE_BAD_LENGTH }, { 4, 2, 0, UCM_WIRE_BAD_FIELD },
		{ 32, 1, 6, UCM_WIRE_BAD_FIELD },  { 40, 4, 0, UCM_WIRE_BAD_FIELD },
		{ 40, 1, 1, UCM_WIRE_BAD_FIELD },  { 63, 1, 3, UCM_WIRE_BAD_FIELD },
		{ 96, 1, 0, UCM_WIRE_BAD_FIELD },  { 100, 8, 0, UCM_WIRE_BAD_FIELD },
		{ 116, 1, 1, UCM_WIRE_BAD_FIELD },
	};

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		size_t len = extended_req();

		memset(bytes + faults[i].offset, faults[i].value, faults[i].width);
		cr_expect_eq(ucm_wire_decode(bytes, len, &msg), faults[i].error, "fault %zu", i);
	}
}

Test(wire, new_ops_need_the_extension)
{
	size_t len = read_vector("nodata.RTU", bytes);

	bytes[3] = UCM_OP_MRA;
	cr_expect_eq(ucm_wire_decode(bytes, len, &msg), UCM_WIRE_BAD_OP);
}
