# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# The checks that read the source. They run at the top of the tree.

# sources FIND-EXPRESSION...
sources() {
	find .ci contrib fabtests-ucm include man prov scripts -type f \( "$@" \) | sort
}

# scripts_for REGEX: the files whose first line names such an interpreter.
scripts_for() {
	sources -size +0 | xargs grep -IHnE -m 1 "^#!.*($1)" | sed -n 's/:1:#!.*//p'
}

lint_clang_format() {
	sources -name '*.[ch]' | xargs clang-format --dry-run --Werror
}

lint_shellcheck() {
	{ sources -name '*.sh' && scripts_for 'bash|/sh| sh'; } | sort -u | xargs shellcheck -x
}

lint_pyflakes() {
	{ sources -name '*.py' && scripts_for python; } | sort -u | xargs pyflakes3
}

# cppcheck reads no system header unless told to, and cannot parse the list macros without theirs.
lint_cppcheck() {
	local queue
	queue=$(gcc -M -include sys/queue.h -x c /dev/null | grep -o '[^ ]*/queue\.h')
	cppcheck -q -j "$(nproc)" --error-exitcode=1 --inline-suppr --std=c11 --library=posix \
		--enable=warning,performance,portability -D_GNU_SOURCE -Iinclude -Iprov/ucm/src \
		--include="$queue" prov/ucm/src prov/ucm/tools
}

lint_manuals() {
	sources -path 'man/*.[1-9]' | xargs mandoc -T lint -W warning
}

# lint_clang_tidy BUILD-DIR [NODES]: the analyzer explores so many nodes of each function.
lint_clang_tidy() {
	local flags
	read -ra flags <<<"$(pkg-config --cflags libfabric libibverbs criterion ompi-c)"
	flags+=(-Xclang -analyzer-config -Xclang "max-nodes=${2-225000}")
	sources -name '*.c' | xargs -P "$(nproc)" -I {} clang-tidy --quiet {} -- -std=c11 \
		-D_GNU_SOURCE -DHASH_NONFATAL_OOM=1 -I"$1" -Iinclude -Iprov/ucm/src "${flags[@]}" 2>&1 |
		sed '/^[0-9]* warnings\? generated\.$/d'
}

# Each folder of prov/ucm/src, and what it may include besides itself and base/. A row for one file
# adds to its folder's. docs/design.md has the picture.
layer_table() {
	local core='wq agent mem verbs util'
	local endpoint="ofi/ep ofi/info ofi/core $core"
	cat <<-EOF
		ofi ofi/msg ofi/dgram ofi/rdm $endpoint
		ofi/msg $endpoint
		ofi/dgram $endpoint
		ofi/rdm rdm $endpoint
		ofi/ep $endpoint
		ofi/info ofi/core wq verbs util
		ofi/core $core
		wq verbs util
		agent cm resolver stats verbs util
		stats cm rdm resolver util
		resolver util
		mem util
		verbs util
		util
		util/counters.h rdm/counters.h
		cm
		rdm
		base
	EOF
}

lint_layers() {
	sources -path 'prov/ucm/src/*.[ch]' |
		xargs awk -v table="$(layer_table)" -f "$(dirname -- "${BASH_SOURCE[0]}")/layers.awk"
}

# A bare lock would escape the rank checks, and would not defer cancellation.
lint_locks() {
	local found
	found=$(sources -path 'prov/ucm/*.[ch]' ! -path 'prov/ucm/test/*' ! -path '*/util/lock.[ch]' |
		xargs grep -HnE '\b(pthread_(mutex|rwlock|spin)|PTHREAD_MUTEX|pthread_cond_[a-z]*wait)') || true
	[ -z "$found" ] || { printf '%s\nUse util/lock.h for these.\n' "$found" && false; }
}
