/* SPDX-License-Identifier: BSD-2-Clause */
#include "diagnosis.h"

#include <string.h>

#include <rdma/fi_errno.h>

#include "base/macros.h"

const struct cause_text cause_texts[CAUSE_COUNT] = {
	[CAUSE_PROCESS] = { "process", "one of the two did not last to the end; see the problems" },
	[CAUSE_MEMORY] = { "memory", "one side could not lock its buffers: ulimit -l unlimited" },
	[CAUSE_CORRUPTION] = { "corruption", "wrong data arrived; suspect the adapter, its driver "
	                                     "or the host's memory, and report a bug" },
	[CAUSE_PARTITION] = { "partition", "the ports use different partitions; set one "
	                                   "FI_UCM_PKEY that both are members of" },
	[CAUSE_ADDRESS] = { "address",
	                    "the GIDs are link-local or of different kinds; give the ports "
	                    "addresses of one network, or choose them with FI_UCM_DEVICE" },
	[CAUSE_CLASS] = { "class", "no pair passed in this traffic class or service level; run "
	                           "again with FI_UCM_TCLASS=0 FI_UCM_SL=0, and if that passes, "
	                           "compare the switches' QoS settings" },
	[CAUSE_ROCE_PORT] = { "udp-4791", "no RoCE packet gets through; let UDP port 4791 pass, "
	                                  "and check the route with ping" },
	[CAUSE_PATH] = { "path", "no packet gets through; check that the ports share a subnet, and "
	                         "that one is a full member of the partition" },
	[CAUSE_MTU] = { "mtu", "smaller packets pass; raise the MTU of the switches and routers "
	                       "between, or lower FI_UCM_MTU" },
	[CAUSE_LOSS] = { "loss",
	                 "full packets pass, but not many in a row; on RoCE put FI_UCM_TCLASS and "
	                 "FI_UCM_SL in the lossless class, and read the ports' error counters" },
	[CAUSE_LOOKUP_PORT] = { "udp-lookup",
	                        "RDMA works, but a connect by host and port does not; let that UDP "
	                        "port through the firewall. MPI does not need it" },
};

static uint8_t tclass_of(const struct member *member)
{
	return (uint8_t)ntohl(member->join.tclass);
}

static uint8_t sl_of(const struct member *member)
{
	return ntohl(member->join.sl) & UCM_SL_MAX;
}

void diagnosis_prepare(const struct survey *survey, struct proven *proven)
{
	*proven = (struct proven){ .tclass[0] = true, .sl[0] = true };
	for (uint32_t rank = 0; rank < survey->size; rank++) {
		const struct member *member = &survey->members[rank];

		proven->tclass[tclass_of(member)] |= member->has_passed;
		proven->sl[sl_of(member)] |= member->has_passed;
	}
}

static bool class_is_proven(const struct proven *proven, const struct member *member)
{
	return proven->tclass[tclass_of(member)] && proven->sl[sl_of(member)];
}

/* Not one packet went there and back. */
static enum cause diagnose_silence(const struct proven *proven, const struct member *from,
                                   const struct member *to)
{
	const bool roce = !from->native.lid;

	if (from->native.pkey != to->native.pkey)
		return CAUSE_PARTITION;
	if (strcmp(from->join.kind, to->join.kind) != 0 ||
	    (roce && ucm_gid_is_link_local(from->native.gid)))
		return CAUSE_ADDRESS;
	if (!class_is_proven(proven, from) || !class_is_proven(proven, to))
		return CAUSE_CLASS;
	return strstr(from->join.kind, "RoCE v2") ? CAUSE_ROCE_PORT : CAUSE_PATH;
}

enum cause diagnose(const struct survey *survey, const struct proven *proven,
                    const struct failure *failure)
{
	const struct member *from = &survey->members[failure->from],
	                    *to = &survey->members[failure->to];
	const uint32_t stage = ntohl(failure->result.stage), err = ntohl(failure->result.err);
	const uint32_t bytes = ntohl(failure->result.bytes);

	if (err == FI_ECRC)
		return CAUSE_CORRUPTION;
	if (from->absence || to->absence)
		return CAUSE_PROCESS;
	/* A responder rejects only what it has no resources for. */
	if (err == FI_ENOMEM || (err == FI_ECONNREFUSED && stage == STAGE_CONNECT))
		return CAUSE_MEMORY;
	if (stage == STAGE_LOOKUP)
		return CAUSE_LOOKUP_PORT;
	if (bytes <= 1)
		return diagnose_silence(proven, from, to);
	return bytes <= MIN(ntohl(from->join.mtu), ntohl(to->join.mtu)) ? CAUSE_MTU : CAUSE_LOSS;
}
