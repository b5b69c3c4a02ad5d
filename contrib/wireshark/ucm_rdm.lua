-- SPDX-License-Identifier: BSD-2-Clause
-- Wireshark dissector for fi_ucm's RDM protocol. docs/rdm-protocol.md describes the format.

local rdm = Proto("ucm_rdm", "fi_ucm Reliable Datagram Messages")

local QKEY = "78654322"
local VERSION, HEADER, HELLO_SIZE = 1, 20, 20
local MSG, TAGGED, PULL, DATA = 4, 5, 7, 8
local HELLO, CQ_DATA, LENGTH, OFFER = 0x1, 0x100, 0x200, 0x400

local ops = { "ACK", "RESET", "CHALLENGE", "MSG", "TAGGED", "MORE", "PULL", "DATA", "CLOSE" }
local flags = {
	{ HELLO, "hello" }, { 0x2, "ack_now" }, { 0x4, "nack" }, { 0x8, "refused" }, { 0x10, "full" },
	{ CQ_DATA, "has_cq_data" }, { LENGTH, "has_length" }, { OFFER, "offer" }, { 0x800, "cancel" },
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
local id = { 8, field("uint64", "id", "Offer id") }
local span = { 4, field("uint32", "span", "Span") }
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

-- Lua's bit operators differ between the versions that Wireshark is built with.
local function has(bits, flag)
	return bits % (2 * flag) >= flag
end

local function layout_of(op, bits)
	local layout = {}
	local function add(wanted, row)
		if wanted then
			table.insert(layout, row)
		end
	end
	local message = op == MSG or op == TAGGED
	add(op == TAGGED, tag)
	add(message and has(bits, CQ_DATA), cq_data)
	add(message and has(bits, LENGTH), length)
	add(message and has(bits, OFFER) or op == PULL or op == DATA, id)
	add(message and has(bits, OFFER), span)
	add(op == PULL, length)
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

local function dissect(tvb, pinfo, root)
	local key = qkey()
	if not key or key.range:bytes():tohex():sub(1, 8) ~= QKEY then
		return false
	end
	local size = math.min(tvb:len(), tvb:reported_len() - pad_count().value)
	if size < HEADER or tvb(0, 1):uint() ~= VERSION then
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
		if has(bits, flag[1]) and flag[1] ~= CQ_DATA and flag[1] ~= LENGTH then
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
