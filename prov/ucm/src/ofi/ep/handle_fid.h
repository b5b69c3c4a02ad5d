/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fids of connection requests. An application knows a request only by that address, and may
 * pass it after the request has lapsed, so no address is ever given out twice. That costs address
 * space, but no memory. The caller serialises these calls.
 */
#ifndef UCM_OFI_EP_HANDLE_FID_H
#define UCM_OFI_EP_HANDLE_FID_H

#include <rdma/fabric.h>

/* Returns a zeroed fid, or NULL without memory. */
struct fid *ucm_handle_fid_get(void);
/* The fid stays readable, and in time becomes zeros. */
void ucm_handle_fid_put(struct fid *fid);

#endif
