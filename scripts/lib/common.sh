# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# Helpers that every script sources.

top=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/fi_ucm
PATH=$PATH:/usr/sbin:/sbin
export top cache

say() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
	say "$@"
	exit "${die_status:-1}"
}

usage_error() {
	say "$* (see --help)"
	exit "${die_status:-2}"
}

# need_number OPTION VALUE
need_number() {
	[[ $2 =~ ^[1-9][0-9]{0,8}$ ]] || usage_error "$1 takes a positive number, not '$2'"
}

# make_once PATH COMMAND...: unless PATH exists, runs COMMAND, which must create it last.
# Concurrent callers wait for the first.
make_once() {
	local path=$1
	shift
	[ -e "$path" ] && return
	mkdir -p -- "${path%/*}"
	(
		flock 9
		[ -e "$path" ] || "$@"
	) 9>"$path.lock"
}
