/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef FAULTS_SESSION_H
#define FAULTS_SESSION_H

#include <stdbool.h>

/*
 * Opens a client and a server, connects, sends a message each way, shuts down and closes, as an
 * application that checks every result does: a side that gets an error closes its endpoint.
 * Returns whether all of it worked. The test fails if a side is left waiting, times out, hears
 * more after its final event, receives wrong data, or cannot close.
 */
bool session_run(void);

#endif
