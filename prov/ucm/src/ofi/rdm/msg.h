/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_msg(3) and fi_tagged(3). */
#ifndef UCM_OFI_RDM_MSG_H
#define UCM_OFI_RDM_MSG_H

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

extern struct fi_ops_msg ucm_rdm_msg_calls;
extern struct fi_ops_tagged ucm_rdm_tagged_calls;

ssize_t ucm_rdm_msg_cancel(fid_t fid, void *context);

#endif
