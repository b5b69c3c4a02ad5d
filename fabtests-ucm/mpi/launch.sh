# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# How to start each MPI on ucm. Without these options, both choose another transport and succeed.

open_mpi=(env FI_PROVIDER=ucm mpirun.openmpi --mca pml cm --mca mtl ofi --mca btl self
	--mca osc pt2pt --oversubscribe --bind-to none --mca mpi_yield_when_idle 1)
((EUID)) || open_mpi+=(--allow-run-as-root)

# These follow the path of Open MPI 5's mpirun. Its one-sided calls need btl/ofi, which refuses rxm.
open_mpi_5_options=(-x FI_PROVIDER=ucm --mca pml cm --mca mtl ofi --mca btl "self,ofi" --mca osc rdma
	--oversubscribe --bind-to none --mca mpi_yield_when_idle 1)
((EUID)) || open_mpi_5_options+=(--allow-run-as-root)

# The path of its mpiexec follows this.
mpich=(env FI_PROVIDER=ucm MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1
	MPIR_CVAR_ENABLE_HEAVY_YIELD=1)
