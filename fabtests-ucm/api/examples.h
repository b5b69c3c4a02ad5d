/* SPDX-License-Identifier: BSD-2-Clause */
/* The examples of fi_ucm(7), which the build extracts. One that is not declared here warns. */
#ifndef TEST_EXAMPLES_H
#define TEST_EXAMPLES_H

#include <stdbool.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_ucm.h>

int learn_peer(struct fid_eq *eq, struct fid_av *av, fi_addr_t *addr);
int listen_for_logs(struct fid_pep *pep, void *name, size_t len);
int listen_for_host(struct fid_pep *pep, const uint8_t gid[16]);
int enable_as_peer(struct fid_ep *ep, void *name, size_t *len);
int accept_shallow(struct fid_ep *ep);
int add_backup_path(struct fid_ep *ep, uint16_t lid);
int read_resent_requests(struct fid_domain *domain, uint64_t *value);

#endif
