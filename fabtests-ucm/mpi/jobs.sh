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

# launch MPI ARGUMENT...: MPI is open_mpi or mpich.
launch() {
	local -n launcher=$1
	bounded "${launcher[@]}" "${@:2}"
}

# traffic MPI RANKS TEST...
traffic() {
	launch "$1" -n "$2" "$programs/traffic_$1" "${@:3}"
}
