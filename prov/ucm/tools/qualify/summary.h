/* SPDX-License-Identifier: BSD-2-Clause */
/* The report that ends a qualification. */
#ifndef FI_UCM_SUMMARY_H
#define FI_UCM_SUMMARY_H

#include "survey.h"

/* Sorts the failures. Returns whether every process took part and every planned pair passed. */
bool summary_report(struct survey *survey);

#endif
