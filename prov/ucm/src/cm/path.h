/* SPDX-License-Identifier: BSD-2-Clause */
/* Alternate paths: a LAP proposes one, the peer loads it and answers APR, the proposer loads it. */
#ifndef UCM_CM_PATH_H
#define UCM_CM_PATH_H

#include "cm/engine.h"

/* These two are ucm_cm_propose_path() and ucm_cm_path_ready() for an open record. */
int ucm_path_propose(struct ucm_cm *cm, struct ucm_cm_conn *conn, const struct ucm_cm_path *path);
int ucm_path_ready(struct ucm_cm *cm, struct ucm_cm_conn *conn, int err);

ucm_outcome ucm_do_take_lap;
ucm_outcome ucm_do_take_apr;
ucm_outcome ucm_do_retry_lap;

#endif
