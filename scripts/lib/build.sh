# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2154 # top comes from common.sh

bootstrap() {
	[ -x "$top/configure" ] || (cd -- "$top" && autoreconf -fi)
}

# configure_in DIR ARGUMENT...: does nothing if DIR was last configured the same way.
configure_in() (
	local arguments=${*:2}
	[ ! -e "$top/config.status" ] ||
		die "the source tree is configured in place; run 'make distclean' there first"
	mkdir -p -- "$1"
	cd -- "$1" || exit
	if [ -f Makefile ]; then
		[[ ! -f .arguments || $(<.arguments) != "$arguments" ]] || return 0
		make -s clean
	fi
	"$top/configure" -q "${@:2}"
	printf '%s\n' "$arguments" >.arguments
)
