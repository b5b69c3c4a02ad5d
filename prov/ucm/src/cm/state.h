/* SPDX-License-Identifier: BSD-2-Clause */
/* The state table: what every message, call and timer does in every state. */
#ifndef UCM_CM_STATE_H
#define UCM_CM_STATE_H

#include "cm/engine.h"

/* REJ is either reject. CLOSE is also a failure of the local QP. */
#define UCM_INPUT_LIST(X) \
	X(REQ)            \
	X(REP)            \
	X(REJ)            \
	X(RTU)            \
	X(DREQ)           \
	X(DREP)           \
	X(MRA)            \
	X(LAP)            \
	X(APR)            \
	X(ACCEPT)         \
	X(REJECT)         \
	X(CLOSE)          \
	X(QP_READY)       \
	X(DATA)           \
	X(TIMER)

enum ucm_cm_input_kind {
#define UCM_INPUT_ENUM(name) UCM_ON_##name,
	UCM_INPUT_LIST(UCM_INPUT_ENUM)
#undef UCM_INPUT_ENUM
	UCM_INPUTS
};

/* Returns the error of a call. @conn may have been freed when it returns. */
int ucm_state_run(struct ucm_cm *cm, struct ucm_cm_conn *conn, enum ucm_cm_input_kind kind,
                  const struct ucm_cm_input *input);
/* The outcome's name in docs/protocol.md, or NULL where the table has none. */
const char *ucm_state_outcome(enum ucm_state state, enum ucm_cm_input_kind kind);

#endif
