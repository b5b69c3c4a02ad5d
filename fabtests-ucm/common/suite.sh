# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# For suites that are shell scripts. Set the array `patterns` to the suite's arguments, call
# run_test for each test, and end with finish.

scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
tests_run=0 tests_failed=0 patterns=()
# The longest that one program may run, in seconds.
limit=${TEST_TIMEOUT:-240}

selected() {
	local pattern
	for pattern in "${patterns[@]:-}"; do
		[[ $1 != *$pattern* ]] || return 0
	done
	return 1
}

# skip_test NAME REASON
skip_test() {
	! selected "$1" || echo "ok $((++tests_run)) - $1 # SKIP $2"
}

# run_test NAME COMMAND...: runs COMMAND in a subshell that stops at its first failure.
# Its output shows only if it fails, or if TEST_VERBOSE is set.
run_test() {
	local name=$1 start=$SECONDS status
	shift
	selected "$name" || return 0
	(
		set -e -o pipefail
		"$@"
	) >"$scratch/log" 2>&1 </dev/null
	status=$?
	((status == 0)) || { printf 'not ' && tests_failed=$((tests_failed + 1)); }
	echo "ok $((++tests_run)) - $name # $((SECONDS - start)) s"
	[[ $status == 0 && -z ${TEST_VERBOSE-} ]] || tail -n 80 "$scratch/log" | sed 's/^/# /'
}

# Whether this is the throw-away guest of scripts/vm, with its usual adapters.
in_test_vm() {
	[[ -n ${TEST_IN_VM-} && -d /.vm/job ]]
}

# destructive_test NAME COMMAND...: run_test for a test that changes the machine.
destructive_test() {
	if in_test_vm; then
		run_test "$@"
	else
		skip_test "$1" "changes the machine, so it runs only in the VM"
	fi
}

finish() {
	echo "1..$tests_run"
	((tests_run > 0 && tests_failed == 0))
}

fail() {
	echo "$*"
	exit 1
}

bounded() {
	timeout -k 10 "$limit" "$@"
}

# lossy PERCENT COMMAND...: for run_test in the VM. Packets between rxeA and rxeB are lost, each way.
lossy() {
	trap 'printf "qdisc del dev %s root\n" vA vB | tc -batch -' EXIT
	printf 'qdisc replace dev %s root netem limit 100000 loss %s\n' vA "$1" vB "$1" | tc -batch -
	"${@:2}"
}

# Starting a program is costly under emulation, so the functions that poll start none.
mkfifo "$scratch/silent"
pause() {
	read -rt 0.3 <>"$scratch/silent" || true
}

# port_bound PORT...: whether a UDP socket, or a listening TCP one, has any of the ports.
port_bound() {
	local ports table pattern
	printf -v ports '|%04X' "$@"
	pattern=":(${ports#|}) 0+:0000 "
	for table in /proc/net/{udp,tcp}{,6}; do
		[[ ! $(<"$table") =~ $pattern ]] || return 0
	done
	return 1
}

# Whether fi_pingpong's server listens on its control port.
pingpong_ready() {
	port_bound 47592
}

# run_pair READY SERVER... -- CLIENT...: starts the client once the function READY succeeds.
run_pair() {
	local ready=$1 serve=() pid server_status=0 client_status=0 i
	shift
	while [ "$1" != -- ]; do
		serve+=("$1")
		shift
	done
	shift
	timeout -k 10 "$limit" "${serve[@]}" >"$scratch/server" 2>&1 &
	pid=$!
	while kill -0 $pid 2>/dev/null && ! "$ready"; do
		pause
	done
	bounded "$@" || client_status=$?
	if ((client_status)); then
		for ((i = 0; i < 10; i++)); do
			! kill -0 $pid 2>/dev/null || pause
		done
		kill $pid 2>/dev/null || true
	fi
	wait $pid || server_status=$?
	sed 's/^/server: /' "$scratch/server"
	((client_status + server_status == 0)) ||
		fail "exit status: server $server_status, client $client_status"
}
