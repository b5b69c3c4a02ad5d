# SPDX-License-Identifier: BSD-2-Clause
"""The rows of the native RDM endpoint: Open MPI jobs beside verbs and UCX, and fi_bench."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Optional

from rig import Rig, Run, execute, figures, in_vm, needed
from table import Line, Row

MB = 1e6 / 2**20
SYMBOLS = "/proc/kallsyms"
LAUNCH = "--allow-run-as-root --oversubscribe --bind-to none --mca btl self"
OFI = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include {}"
UCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
NATIVE = (("FI_UCM_RDM", "native"),)
NO_RC = NATIVE + (("FI_UCM_RDM_CONNECTIONS", "0"),)


def launcher(rig: Rig, program: str) -> list[str]:
    """Open MPI 5 has a prefix of its own, with libfabric 2.x and a newer UCX."""
    if program.endswith("_open_mpi_5"):
        return [needed(rig.programs.parent / "mpi/open-mpi-5-prefix/bin/mpirun")]
    return [needed("mpirun.openmpi"), "--mca", "osc", "pt2pt"]


def mpirun(rig: Rig, run: Run, ranks: int, program: str, *arguments: str) -> dict[str, float]:
    adapter = rig.options.domain
    # The VM hides this file to save time, but reading it is a part of libfabric 1.17's start.
    if in_vm() and Path(SYMBOLS).is_char_device() and not rig.options.tiny:
        execute(["umount", SYMBOLS])
    flags = f"{LAUNCH} {UCX if run.provider == 'ucx' else OFI.format(run.provider)} -np {ranks}"
    # Ranks that outnumber the processors must yield. Two have a processor each.
    flags += f" --mca mpi_yield_when_idle {int(ranks > 2)}"
    environment = rig.env(run, FI_UCM_DEVICE=adapter, FI_VERBS_DEVICE_NAME=adapter,
                          UCX_NET_DEVICES=f"{adapter}:1", UCX_UD_VERBS_ETH_DGID_CHECK="n")
    return figures(execute(environment + [*launcher(rig, program), *flags.split(),
                                          needed(rig.programs / program), *arguments]))


def job(rig: Rig, run: Run, program: str = "mpi_job") -> dict[str, float]:
    with tempfile.NamedTemporaryFile() as shared:
        return mpirun(rig, run, run.count, program, shared.name, *run.arguments.split())


def job_5(rig: Rig, run: Run) -> dict[str, float]:
    return job(rig, run, "mpi_job_open_mpi_5")


def pair(rig: Rig, run: Run) -> dict[str, float]:
    return mpirun(rig, run, 2, "mpi_pair", str(run.count))


def verbs(run: Run) -> Run:
    return replace(run, provider="verbs", settings=())


def ucx(run: Run, transports: str = "rc_verbs,ud_verbs") -> Run:
    return replace(run, provider="ucx", settings=(("UCX_TLS", f"{transports},self"),))


def ucx_ud(run: Run) -> Run:
    return ucx(run, "ud_verbs")


def beside_all(title: str, figure: str, run: Run, gain: Optional[float] = 1,
               ucx_gain: Optional[float] = 1, with_ud: bool = True) -> list[Line]:
    lines = [Line(f"{title}: verbs", figure, run, verbs(run), gain=gain),
             Line("  UCX", figure, run, ucx(run), gain=ucx_gain),
             Line("  UCX on UD", figure, run, ucx_ud(run), gain=ucx_gain)]
    return lines if with_ud else lines[:2]


def whole_job(run: Run) -> list[Line]:
    return [*beside_all("first exchange", "first_us", run, gain=30),
            *beside_all("with MPI_Init", "start_us", run),
            *beside_all("whole job", "whole_us", run),
            *beside_all("one step", "step_us", run, None, None),
            *beside_all("locked memory", "locked_mib", run, None, None)]


START = Run("ucm", "start", 16, method=job, settings=NATIVE)
LAYERED = replace(START, settings=())
RACE = replace(START, count=8)
WHOLE = replace(START, arguments="whole 200")
SETTLED = replace(START, arguments="qps 100")
REPEAT = replace(START, arguments="repeat 50")
CAPPED = replace(REPEAT, settings=NATIVE + (("FI_UCM_RDM_CONNECTIONS", "4"),))
PAIR = Run("ucm", "", 2000, method=pair, settings=NATIVE)
UD_PAIR = replace(PAIR, settings=NO_RC)


def native(test: str, count: int, **changes: object) -> Run:
    return replace(Run("ucm", f"{test} -y native", count), **changes)


def layered(run: Run, layer: str, provider: str = "verbs") -> Run:
    return replace(run, provider=provider, arguments=run.arguments.replace("native", layer),
                   settings=())


FIRST = native("first", 5)
UD_LATENCY = native("latency", 3000, settings=NO_RC)
UD_STREAM = native("stream", 10000, settings=NO_RC)
TAGGED = native("latency -g", 3000)
STEPS = native("steps -g", 256, method="callgrind")

# The rows that are drawn, with the titles of their panels.
JOB_PANELS = {"mpi-job-5": "Open MPI 5, libfabric 2.x", "mpi-job": "Open MPI 4.1, libfabric 1.17"}


def transport(run: Run) -> str:
    if run.provider == "ucx":
        return "UCX on UD" if run == ucx_ud(run) else "UCX"
    return "verbs;ofi_rxm" if run.provider == "verbs" else run.provider


RDM_ROWS = {
    "mpi": Row("the start of 16 Open MPI ranks", [
        *beside_all("first exchange", "first_us", START, gain=30),
        *beside_all("with MPI_Init", "start_us", START),
        *beside_all("second exchange", "second_us", START, None, None),
        Line("locked memory of a rank", "locked_mib", START, limit=6 * MB),
        *beside_all("  beside", "locked_mib", START, None, None),
        Line("first under rxm: verbs", "first_us", LAYERED, verbs(START), gain=1),
        Line("  with MPI_Init", "start_us", LAYERED, verbs(START), gain=1),
    ], rounds=5),
    "race": Row("8 Open MPI ranks, each sending to each", [
        Line(title, figure, RACE, verbs(RACE))
        for title, figure in (("first exchange", "first_us"), ("a later one", "second_us"),
                              ("locked memory of a rank", "locked_mib"))
    ], rounds=1),
    "mpi-job": Row("16 ranks: an all-to-all, then 200 steps of halo exchange and allreduce",
                   whole_job(WHOLE), rounds=5),
    "mpi-job-5": Row("the same on Open MPI 5 and libfabric 2.x",
                     whole_job(replace(WHOLE, method=job_5)), rounds=5),
    "mpi-held": Row("what ranks hold after 100 such steps", [
        # Four neighbours, and two reduction partners that are not among them.
        Line("RC QPs of 16 ranks", "rc_qps", SETTLED, limit=16 * 6),
        *(Line(f"locked memory, {ranks} ranks", "locked_mib", replace(SETTLED, count=ranks),
               limit=16 * MB) for ranks in (4, 32)),
    ], rounds=1),
    "mpi-cap": Row("repeated all-to-all of 16 ranks, with a cap of 4 connections", [
        Line("against no cap", "step_us", CAPPED, REPEAT, growth=1.2),
        Line("against UD alone", "step_us", CAPPED, replace(REPEAT, settings=NO_RC), growth=1.2),
    ]),
    "mpi-pair": Row("two busy Open MPI ranks", [
        *(line for title, figure in (("64 B", "small_us"), ("32 KiB", "medium_us"),
                                     ("1 MiB", "large_us"), ("rate", "messages_per_s"),
                                     ("bandwidth", "mb_per_s"))
          for line in beside_all(title, figure, PAIR, with_ud=False)),
        Line("64 B on UD: UCX on UD", "small_us", UD_PAIR, ucx_ud(PAIR), gain=1),
        Line("rate on UD: UCX on UD", "messages_per_s", UD_PAIR, ucx_ud(PAIR), gain=1),
    ], rounds=5),
    "rdm": Row("the native RDM endpoint between two processes", [
        Line("first message: verbs;rxm", "median_us", FIRST, layered(FIRST, "rxm"), gain=5),
        Line("64 B on UD: ucm;rxd", "median_us", UD_LATENCY, layered(UD_LATENCY, "rxd", "ucm"), gain=1),
        Line("rate on UD: ucm;rxd", "messages_per_s", UD_STREAM, layered(UD_STREAM, "rxd", "ucm"), gain=1),
        Line("2,000 other receives: none", "median_us",
             replace(TAGGED, arguments=TAGGED.arguments + " -o 2000"), TAGGED, growth=1.2),
    ]),
    "rdm-cost": Row("what the native RDM endpoint spends", [
        Line("instructions, tagged 64 B: rxm", "instructions", STEPS, layered(STEPS, "rxm"), growth=0.7),
        Line("heap bytes of an idle peer", "bytes", native("peers", 64), limit=256),
    ], rounds=1),
}
