/* SPDX-License-Identifier: BSD-2-Clause */
/* What tells the plug-in that answers as verbs from the verbs provider. */
#ifndef UCM_AS_VERBS_H
#define UCM_AS_VERBS_H

#define UCM_AS_VERBS_NAME "verbs"
/*
 * Of two providers with one name, libfabric uses the later version. Its own providers have
 * 100 * major + minor of the library as their major version, and ten times its revision as their
 * minor. So the same major with this minor wins.
 */
#define UCM_AS_VERBS_MINOR 0xffff

#endif
