-- SPDX-License-Identifier: BSD-2-Clause
-- Wireshark dissector for fi_ucm's RDM protocol. docs/rdm-protocol.md describes the format.

local rdm = Proto("ucm_rdm", "fi_ucm Reliable Datagram Messages")

local QKEY = "78654322"
local VERSION, HEADER, HELLO_SIZE = 1, 20, 20
local MSG, TAGGED, PULL, DATA, INVITE, EVICT, DISCONNECT = 4, 5, 7, 8, 10, 11, 12
local WRITE, READ, ATOMIC, RESULT = 13, 14, 15, 16
local HELLO, SPAN, CQ_DATA, LENGTH, OFFER, REGION = 0x1, 0x20, 0x100, 0x200, 0x400, 0x800
local RC_SEND_FIRST, RC_SEND_ONLY = 0, 4

local ops = {
	"ACK", "RESET", "CHALLENGE", "MSG", "TAGGED", "MORE", "PULL", "DATA", "CLOSE",
	"INVITE", "EVICT", "DISCONNECT", "WRITE", "READ", "ATOMIC", "RESULT",
}
local outcomes = { [0] = "done", "no access", "unsupported", "again" }
local flags = {
	{ HELLO, "hello" }, { 0x2, "ack_now" }, { 0x4, "nack" }, { 0x8, "refused" }, { 0x10, "full" },
	{ SPAN, "has_span" }, { CQ_DATA, "has_cq_data" }, { LENGTH, "has_length" }, { OFFER, "offer" },
	{ REGION, "region" }, { 0x1000, "cancel" }, { 0x2000, "denied" },
}

local fields = {}

local function field(kind, name, ...)
	local made = ProtoField[kind]("ucm_rdm." .. name, ...)
	table.insert(fields, made)
	return made
end

-- A layout is a list of { size, field }, one after the other.
local header = {
	{ 1, field("uint8", "version", "Version") },
	{ 1, field("uint8", "op", "Op", base.DEC, ops) },
	{ 2, field("uint16", "flags", "Flags", base.HEX) },
	{ 4, field("uint32", "dst.slot", "Destination slot") },
	{ 4, field("uint32", "dst.key", "Destination key", base.HEX) },
	{ 4, field("uint32", "seq", "Sequence number") },
	{ 4, field("uint32", "ack", "Acknowledgement") },
}
local hello = {
	{ 4, field("uint32", "src.slot", "Source slot") },
	{ 4, field("uint32", "src.key", "Source key", base.HEX) },
	{ 4, field("uint32", "features", "Features", base.HEX) },
	{ 4, field("uint32", "age", "Age (ms)") },
	{ 2, field("uint16", "mtu", "MTU") },
	{ 1, field("uint8", "name_length", "Name length") },
	{ 1, field("uint8", "extra_length", "Extra length") },
}
local name = field("bytes", "name", "Name")
local extra = field("bytes", "extra", "Extra")
local tag = { 8, field("uint64", "tag", "Tag", base.HEX) }
local cq_data = { 8, field("uint64", "cq_data", "CQ data", base.HEX) }
local length = { 8, field("uint64", "length", "Length") }
local id = { 8, field("uint64", "id", "Id") }
local span = { 4, field("uint32", "span", "Span") }
local key = { 8, field("uint64", "key", "Key", base.HEX) }
local address = { 8, field("uint64", "address", "Address", base.HEX) }
local region_address = { 8, field("uint64", "region_address", "Region address", base.HEX) }
local rkey = { 4, field("uint32", "rkey", "Rkey", base.HEX) }
local packet_size = { 4, field("uint32", "packet_size", "Packet size") }
local datatype = { 1, field("uint8", "datatype", "Datatype") }
local operation = { 1, field("uint8", "operation", "Operation") }
local parts = { 2, field("uint16", "parts", "Parts", base.HEX) }
local count = { 2, field("uint16", "count", "Count") }
local outcome = { 2, field("uint16", "outcome", "Outcome", base.DEC, outcomes) }
local payload = field("bytes", "payload", "Payload")
for _, flag in ipairs(flags) do
	flag.field = field("bool", flag[2], flag[2], 16, nil, flag[1])
end
rdm.fields = fields

local too_short = ProtoExpert.new("ucm_rdm.short", "Packet is too short", expert.group.MALFORMED,
	expert.severity.ERROR)
rdm.experts = { too_short }

local qkey = Field.new("infiniband.deth.q_key")
local pad_count = Field.new("infiniband.bth.padcnt")
local opcode = Field.new("infiniband.bth.opcode")

-- The destinations that datagrams have named. RC has no Q_Key, so its packets are known by these.
local incarnations = {}

function rdm.init()
	incarnations = {}
end

-- Lua's bit operators differ between the versions that Wireshark is built with.
local function has(bits, flag)
	return bits % (2 * flag) >= flag
end

local function layout_of(op, bits)
	local layout = {}
	local function add(wanted, ...)
		for _, row in ipairs(wanted and { ... } or {}) do
			table.insert(layout, row)
		end
	end
	local message, request = op == MSG or op == TAGGED, op >= WRITE and op <= ATOMIC
	local offer = message and has(bits, OFFER)
	add(has(bits, SPAN), span)
	add(op == TAGGED, tag)
	add(request, key, address, length)
	add((message or op == WRITE or op == ATOMIC) and has(bits, CQ_DATA), cq_data)
	add(message and has(bits, LENGTH), length)
	add(offer or op == PULL or op == DATA or op == INVITE or op == EVICT or op == DISCONNECT, id)
	add((offer or op == WRITE or op == READ) and has(bits, REGION), region_address, rkey)
	add(op == PULL, length)
	add(op == INVITE, packet_size)
	add(op == ATOMIC, datatype, operation, parts)
	add(op == RESULT, count, outcome)
	return layout
end

-- Returns the offset after the layout, or nil if the packet ends before that.
local function add_layout(tree, packet, at, layout)
	for _, row in ipairs(layout) do
		if not at or at + row[1] > packet:len() then
			return nil
		end
		if row[1] > 0 then
			tree:add(row[2], packet(at, row[1]))
		end
		at = at + row[1]
	end
	return at
end

local function add_hello(tree, packet)
	local at = add_layout(tree, packet, HEADER, hello)
	return at and add_layout(tree, packet, at, {
		{ packet(HEADER + HELLO_SIZE - 2, 1):uint(), name },
		{ packet(HEADER + HELLO_SIZE - 1, 1):uint(), extra },
	})
end

local function is_ours(tvb)
	local destination, found = tvb(4, 8):bytes():tohex(), qkey()
	if not found then
		local first = opcode().value == RC_SEND_FIRST or opcode().value == RC_SEND_ONLY
		return first and incarnations[destination]
	end
	if found.range:bytes():tohex():sub(1, 8) ~= QKEY then
		return false
	end
	incarnations[destination] = tvb(8, 4):uint() ~= 0
	return true
end

local function dissect(tvb, pinfo, root)
	local size = math.min(tvb:len(), tvb:reported_len() - pad_count().value)
	if size < HEADER or tvb(0, 1):uint() ~= VERSION or not is_ours(tvb) then
		return false
	end

	local packet = tvb(0, size):tvb()
	local op, bits = packet(1, 1):uint(), packet(2, 2):uint()
	local tree = root:add(rdm, packet())
	local info = string.format("%s seq %s ack %s", ops[op] or "op " .. op,
		tostring(packet(12, 4):uint64()), tostring(packet(16, 4):uint64()))
	local at = add_layout(tree, packet, 0, header)
	local flag_tree = tree:add(packet(2, 2), "Flags")
	for _, flag in ipairs(flags) do
		flag_tree:add(flag.field, packet(2, 2))
		if has(bits, flag[1]) and flag[2]:sub(1, 4) ~= "has_" then
			info = info .. ", " .. flag[2]
		end
	end
	if has(bits, HELLO) then
		at = add_hello(tree, packet)
	end
	at = add_layout(tree, packet, at, layout_of(op, bits))
	if not at then
		tree:add_proto_expert_info(too_short)
	elseif at < size then
		tree:add(payload, packet(at))
		info = info .. ", " .. size - at .. " bytes"
	end

	pinfo.cols.protocol = "uCM RDM"
	pinfo.cols.info = info
	return true
end

rdm:register_heuristic("infiniband.payload", dissect)
