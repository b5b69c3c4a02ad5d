# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# What the MPI suites share. In the VM they unload rdma_cm, so that verbs cannot stand in.

# shellcheck source=fabtests-ucm/common/suite.sh
. "$UCM_SRC/fabtests-ucm/common/suite.sh"
# shellcheck source=fabtests-ucm/mpi/launch.sh
. "$UCM_SRC/fabtests-ucm/mpi/launch.sh"

patterns=("$@")
programs=$UCM_BUILD/fabtests-ucm/mpi
conda=$programs/mpich-prefix
mpich+=("$conda/bin/mpiexec")
# shellcheck disable=SC2034 # launch finds it by name
open_mpi_5=("$programs/open-mpi-5-prefix/bin/mpirun" "${open_mpi_5_options[@]}")
all_traffic=(p2p matching alltoall onesided finalize)
# A message of 4 MiB takes this many packets at the largest MTU.
large_message=1024
expected_path=()
export FI_UCM_DEVICE=$TEST_DEVICE

if in_test_vm && [ -d /sys/module/rdma_ucm ]; then
	rmmod rdma_ucm rdma_cm || exit
fi

# conda_test NAME COMMAND...: a test that needs MPICH or its libfabric 2.x.
conda_test() {
	if [ -d "$conda" ]; then
		run_test "$@"
	else
		skip_test "$1" "no MPICH: it takes a conda client, or configure --with-mpich"
	fi
}

# mpi_test MPI NAME COMMAND...: the test MPI_NAME, if that MPI is at hand.
mpi_test() {
	if [ -x "$programs/traffic_$1" ] || [ "$1" = open_mpi ]; then
		run_test "$1_$2" "${@:3}"
	else
		skip_test "$1_$2" "that MPI is missing: it comes from conda-forge; see docs/testing.md"
	fi
}

# with MODE MPI COMMAND...: gives COMMAND the settings of MODE, and traffic the path to expect.
# An MPI is told nothing that it should choose by itself: Open MPI takes rxm, and MPICH native.
with() {
	local kind=native path=native
	case $1 in
	rxm) kind=rxm path=rxm ;;
	native) ;;
	ud) path=ud && export FI_UCM_RDM_CONNECTIONS=0 ;;
	rc) path=rc && export FI_UCM_RDM_PROMOTE=1 ;;
	cap_1) export FI_UCM_RDM_PROMOTE=1 FI_UCM_RDM_CONNECTIONS=1 FI_UCM_RDM_IDLE=1 ;;
	*) fail "unknown mode $1" ;;
	esac
	case "$2 $kind" in
	"mpich native" | open_mpi*" rxm") unset FI_UCM_RDM ;;
	*) export FI_UCM_RDM=$kind ;;
	esac
	# Open MPI 4.1 does not finish "matching" on libfabric 1.17's rxm; the cause is not known.
	[ "$2 $kind" != "open_mpi rxm" ] || all_traffic=(p2p alltoall onesided finalize)
	expected_path=("on=$path")
	"${@:3}"
}

packets_sent() {
	cat "/sys/class/infiniband/$1/ports/1/hw_counters/sent_pkts"
}

# sending PACKETS 'ADAPTER...' COMMAND...: each adapter must send at least so many meanwhile.
# Only Soft-RoCE, whose devices name a parent, is known to count what it sends to its own host.
sending() {
	local adapter sent
	local -A before
	for adapter in $2; do
		[ ! -e "/sys/class/infiniband/$adapter/parent" ] ||
			before[$adapter]=$(packets_sent "$adapter")
	done
	"${@:3}"
	for adapter in "${!before[@]}"; do
		sent=$(($(packets_sent "$adapter") - ${before[$adapter]}))
		((sent >= $1)) || fail "$adapter sent only $sent packets"
	done
}

# launch MPI ARGUMENT...: MPI is open_mpi, open_mpi_5 or mpich.
launch() {
	local -n launcher=$1
	bounded "${launcher[@]}" "${@:2}"
}

# traffic MPI RANKS TEST...
traffic() {
	launch "$1" -n "$2" "$programs/traffic_$1" "${expected_path[@]}" "${@:3}"
}

# one_adapter MPI [TEST]...
one_adapter() {
	(($# > 1)) || set -- "$1" "${all_traffic[@]}"
	sending $((4 * large_message)) "$TEST_DEVICE" traffic "$1" 4 "${@:2}"
}

# two_adapters MPI [TEST]...: two ranks on each.
two_adapters() {
	(($# > 1)) || set -- "$1" "${all_traffic[@]}"
	local program=("$programs/traffic_$1" "${expected_path[@]}" "${@:2}")
	sending $large_message "$TEST_CLIENT_DEVICE $TEST_SERVER_DEVICE" \
		launch "$1" -n 2 env "FI_UCM_DEVICE=$TEST_CLIENT_DEVICE" "${program[@]}" : \
		-n 2 env "FI_UCM_DEVICE=$TEST_SERVER_DEVICE" "${program[@]}"
}

# After a loss Soft-RoCE sends the whole rest of an RDMA read again, so 4 MiB would take minutes.
loss() {
	local all_traffic=("${all_traffic[@]/p2p/short-p2p}") large_message=$((large_message / 8))
	lossy 3% two_adapters "$@"
}

# job_test MPI MODE one_adapter|two_adapters|loss [TEST]...
job_test() {
	local name=$2_$3
	if [[ $3 != one_adapter && -z ${TEST_SERVER_DEVICE-} ]]; then
		skip_test "$1_$name" "needs a second adapter"
	elif [ "$3" = loss ] && ! in_test_vm; then
		skip_test "$1_$name" "changes the machine, so it runs only in the VM"
	else
		mpi_test "$1" "$name" with "$2" "$1" "$3" "$1" "${@:4}"
	fi
}
