-- SPDX-License-Identifier: BSD-2-Clause
-- Wireshark dissector for uCM and fi_ucm's extension. docs/protocol.md describes the format.

local ucm = Proto("ucm", "uCM Connection Management")

local QKEY = "78654321"
local HEADER = 148
local EXTENSION = 92
local MAGIC = 0x75434d78
local PATH = 40
local REQ, REP, REJ_USER, REJ_CM, MRA, PING, PONG, LAP, APR = 1, 2, 3, 4, 8, 9, 10, 11, 12

local ops = {
	"REQ", "REP", "REJ_USER", "REJ_CM", "RTU", "DREQ", "DREP", "MRA", "PING", "PONG", "LAP", "APR",
}
local mtus = { [0] = "unknown", "256", "512", "1024", "2048", "4096" }
local qp_types = { [2] = "RC", [4] = "UD" }
local alias_kinds = { [0] = "none", "GID", "IP address" }
local reasons = {
	[0] = "none", "no listener", "cancelled", "failed", "incompatible", "restarted", "busy",
	"unsupported",
}

local fields = {}

local function field(kind, name, ...)
	local made = ProtoField[kind]("ucm." .. name, ...)
	table.insert(fields, made)
	return made
end

-- A layout is a list of { offset, size, field }.
local function add_layout(tree, range, layout)
	for _, row in ipairs(layout) do
		tree:add(row[3], range(row[1], row[2]))
	end
end

local function address_layout(side)
	return {
		{ 2, 2, field("uint16", side .. ".lid", "LID") },
		{ 4, 4, field("uint32", side .. ".data_qpn", "Data QP", base.HEX) },
		{ 8, 16, field("ipv6", side .. ".gid", "GID") },
		{ 26, 1, field("uint8", side .. ".sl", "SL") },
		{ 27, 1, field("uint8", side .. ".qp_type", "QP type", base.DEC, qp_types) },
	}
end

local header = {
	{ 0, 2, field("uint16", "version", "Version") },
	{ 2, 2, field("uint16", "op", "Op", base.DEC, ops) },
	{ 8, 4, field("uint32", "src.cm_qpn", "Source CM QP", base.HEX) },
	{ 12, 4, field("uint32", "dst.cm_qpn", "Destination CM QP", base.HEX) },
	{ 16, 2, field("uint16", "body_length", "Claimed body length") },
	{ 20, 4, field("uint32", "src.id", "Source id", base.HEX) },
	{ 24, 4, field("uint32", "dst.id", "Destination id", base.HEX) },
	{ 28, 1, field("uint8", "responder_resources", "Responder resources") },
	{ 31, 1, field("uint8", "rtns", "Earlier copies") },
	{ 32, 1, field("uint8", "mtu", "MTU", base.DEC, mtus) },
}
local source, destination = address_layout("src"), address_layout("dst")
local src_port = field("uint24", "src.port", "Source port")
local dst_port = field("uint24", "dst.port", "Destination port")
local data = field("bytes", "data", "Private data")

local extension = {
	{ 4, 1, field("uint8", "ext.version", "Version") },
	{ 5, 1, field("bool", "ext.peer_connect", "Peer connect", 8, nil, 1) },
	{ 5, 1, field("bool", "ext.holds", "Holds a connection", 8, nil, 2) },
	{ 5, 1, field("bool", "ext.takes_turn", "Takes a turn", 8, nil, 4) },
	{ 6, 1, field("uint8", "ext.reason", "Reason", base.DEC, reasons) },
	{ 7, 1, field("uint8", "ext.echo", "Answers copy") },
	{ 8, 8, field("uint64", "src.incarnation", "Source incarnation", base.HEX) },
	{ 16, 8, field("uint64", "dst.incarnation", "Destination incarnation", base.HEX) },
}
local offer = {
	{ 24, 4, field("uint32", "ext.psn", "First PSN") },
	{ 28, 1, field("uint8", "ext.initiator_depth", "Initiator depth") },
	{ 29, 1, field("uint8", "ext.ack_delay", "Ack delay (4.096 us * 2^n)") },
}
local wait = {
	{ 24, 4, field("uint32", "ext.turn", "Turn (us)") },
	{ 30, 1, field("uint8", "ext.wait", "Wait (4.096 us * 2^n)") },
}
local digest = { { 24, 4, field("uint32", "ext.digest", "Digest", base.HEX) } }
local round = { { 24, 4, field("uint32", "ext.round", "Round") } }
local extension_by_op = {
	[REQ] = offer, [REP] = offer, [MRA] = wait, [PING] = digest, [PONG] = digest,
	[LAP] = round, [APR] = round,
}
local alias = {
	{ 31, 1, field("uint8", "ext.alias.kind", "Alias kind", base.DEC, alias_kinds) },
	{ 32, 16, field("ipv6", "ext.alias.addr", "Alias address") },
	{ 48, 2, field("uint16", "ext.alias.port", "Alias port") },
}
local path = {
	{ 0, 16, field("ipv6", "path.src.gid", "Sender's GID") },
	{ 16, 16, field("ipv6", "path.dst.gid", "Receiver's GID") },
	{ 32, 2, field("uint16", "path.src.lid", "Sender's LID") },
	{ 34, 2, field("uint16", "path.dst.lid", "Receiver's LID") },
	{ 36, 1, field("uint8", "path.sl", "SL") },
}
ucm.fields = fields

local too_short = ProtoExpert.new("ucm.short", "Message is too short", expert.group.MALFORMED,
	expert.severity.ERROR)
local resent = ProtoExpert.new("ucm.resent", "Sent again", expert.group.SEQUENCE,
	expert.severity.NOTE)
ucm.experts = { too_short, resent }

local qkey = Field.new("infiniband.deth.q_key")
local pad_count = Field.new("infiniband.bth.padcnt")

local function add_port(tree, tvb, port_field, low, high)
	local port = tvb(high, 1):uint() * 65536 + tvb(low, 2):uint()
	tree:add(port_field, tvb(low, 2), port)
	return port
end

-- Returns what the summary line should say of it.
local function add_extension(tree, tvb, op)
	local function range(offset, size)
		return tvb(EXTENSION + offset, size)
	end
	if range(0, 4):uint() ~= MAGIC then
		return " (no extension)"
	end
	local subtree = tree:add(range(0, HEADER - EXTENSION), "Extension")
	add_layout(subtree, range, extension)
	add_layout(subtree, range, extension_by_op[op] or {})
	if range(31, 1):uint() ~= 0 then
		add_layout(subtree, range, alias)
	end
	local reason = range(6, 1):uint()
	if reason ~= 0 and (op == REJ_CM or op == MRA or op == APR) then
		return ", " .. (reasons[reason] or "reason " .. reason)
	end
	return ""
end

local function add_part(tree, tvb, start, size, title, layout)
	add_layout(tree:add(tvb(start, size), title), function(offset, length)
		return tvb(start + offset, length)
	end, layout)
end

local function add_body(tree, tvb, op, length)
	if op == LAP and length < PATH then
		tree:add_proto_expert_info(too_short)
	elseif op == LAP then
		add_part(tree, tvb, HEADER, PATH, "Alternate path", path)
	elseif op == REQ or op == REP or op == REJ_USER then
		-- uDAPL claims the REQ's length in a reply that has no data.
		length = math.min(length, tvb(16, 2):uint())
		if length > 0 then
			tree:add(data, tvb(HEADER, length))
		end
	end
end

local function dissect(tvb, pinfo, root)
	local key = qkey()
	if not key or key.range:bytes():tohex():sub(1, 8) ~= QKEY then
		return false
	end
	-- Datagram endpoints use the same Q_Key, so the start must look like a header too.
	local length = math.min(tvb:len(), tvb:reported_len() - pad_count().value)
	if length < HEADER or tvb(0, 2):uint() < 6 or tvb(0, 2):uint() > 255 or
		tvb(2, 2):uint() > 255 or tvb(8, 1):uint() ~= 0 or tvb(12, 1):uint() ~= 0 then
		return false
	end

	local op, rtns = tvb(2, 2):uint(), tvb(31, 1):uint()
	local tree = root:add(ucm, tvb(0, length))
	add_layout(tree, tvb, header)
	local from, to = add_port(tree, tvb, src_port, 4, 29), add_port(tree, tvb, dst_port, 6, 30)
	add_part(tree, tvb, 36, 28, "Source address", source)
	add_part(tree, tvb, 64, 28, "Destination address", destination)
	local note = add_extension(tree, tvb, op)
	add_body(tree, tvb, op, length - HEADER)
	if rtns > 0 then
		tree:add_proto_expert_info(resent)
		note = note .. ", resend " .. rtns
	end

	pinfo.cols.protocol = "uCM"
	pinfo.cols.info = string.format("%s %d > %d%s", ops[op] or "op " .. op, from, to, note)
	return true
end

ucm:register_heuristic("infiniband.payload", dissect)
