/* SPDX-License-Identifier: BSD-2-Clause */
/* Doctor's checks of the variables that it was given. Each adds findings. */
#ifndef FI_UCM_ENVIRONMENT_H
#define FI_UCM_ENVIRONMENT_H

#include "verbs/port.h"

/* Returns whether the provider accepts the FI_UCM_* values. */
bool check_settings(const struct ucm_port *ports, size_t count);
/* @filter is FI_PROVIDER, or NULL. Returns whether libfabric loads the provider. */
bool check_provider(const char *filter);

#endif
