/* SPDX-License-Identifier: BSD-2-Clause */
/* Cells of the state table that end a connection, or answer for one that has ended. */
#ifndef UCM_CM_TEARDOWN_H
#define UCM_CM_TEARDOWN_H

#include "cm/engine.h"

/* This side ends it. */
ucm_outcome ucm_do_cancel;     /* a connect */
ucm_outcome ucm_do_refuse;     /* a request whose REP has not left */
ucm_outcome ucm_do_withdraw;   /* a REP */
ucm_outcome ucm_do_disconnect; /* an established connection */
/* The timer of a REQ, REP or DREQ: resends it, or gives up. */
ucm_outcome ucm_do_retry;

/* The peer ends it. */
ucm_outcome ucm_do_rejected;
ucm_outcome ucm_do_confirm; /* a DREQ */
ucm_outcome ucm_do_finish;  /* the answer to our DREQ */

/* The peer has missed the end. */
ucm_outcome ucm_do_reject_again;
ucm_outcome ucm_do_drep_again;
ucm_outcome ucm_do_dreq_again; /* a REP while our DREQ is out */
ucm_outcome ucm_do_unwind;     /* a REP for a connect that was cancelled */
ucm_outcome ucm_do_disown;

#endif
