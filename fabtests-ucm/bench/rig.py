# SPDX-License-Identifier: BSD-2-Clause
"""Runs one measurement and returns its figures by name."""

import collections
import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Union

TIMEOUT = 300
TINY_COUNT = 4
EVENTS = Path("/sys/kernel/tracing/events")
# The tests of fi_bench that start their own processes.
CROWDS = ("mesh", "server")
DTESTCM_PORT = 15828
# These need no firmware command on an adapter.
FAST_VERBS = ("post_", "poll_", "req_notify", "get_cq_event")


class Failed(Exception):
    """The measurement ran and gave no figures."""


class Unavailable(Exception):
    """The measurement cannot run here."""


@dataclass(frozen=True)
class Run:
    """A measurement. `method` takes it: the name of a method of Rig, or a function like one."""

    provider: str
    arguments: str
    count: int
    pool: int = 0
    method: Union[str, Callable[["Rig", "Run"], dict[str, float]]] = "bench"
    settings: tuple[tuple[str, str], ...] = ()


def in_vm():
    return Path("/.vm").is_dir()


def execute(command):
    """Returns the standard output."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, text=True) as process:
        try:
            output, errors = process.communicate(timeout=TIMEOUT + 10)
        except subprocess.TimeoutExpired:
            process.terminate()
            raise Failed("timed out") from None
    if process.returncode:
        raise Failed(errors.strip() or f"exit status {process.returncode}")
    return output


@contextlib.contextmanager
def background(command, output=None):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output) as process:
        try:
            yield process
            process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            raise Failed("the server did not end") from None
        finally:
            process.terminate()
    if process.returncode:
        raise Failed(f"the server's exit status was {process.returncode}")


def figures(output):
    found = re.findall(r"^([\w.]+) (-?[\d.]+)$", output, re.MULTILINE)
    if not found:
        raise Failed("no figures were printed")
    return {name: float(value) for name, value in found}


def needed(path):
    if not shutil.which(path):
        raise Unavailable(f"needs {path}")
    return str(path)


class Rig:
    def __init__(self, options):
        self.options = options
        self.programs = options.build / "fabtests-ucm/bench"
        self.shim = options.build / "fabtests-ucm/faults/.libs/shim.so"
        self.settings = {name: value for name, value in os.environ.items()
                         if name.startswith("FI_")}
        self.settings.setdefault("FI_PROVIDER_PATH", str(options.build / ".libs"))
        # Without it, rxm asks verbs for a larger CQ than Soft-RoCE has.
        self.settings.setdefault("FI_UNIVERSE_SIZE", "16")

    def measure(self, run):
        if self.options.host and (run.method not in ("bench", "syscalls")
                                  or run.arguments.startswith(CROWDS)):
            raise Unavailable("runs on one host only")
        if self.options.tiny:
            pause = " -z 50" if re.search("idle|server|poll| -[wc]", run.arguments) else ""
            run = replace(run, count=min(run.count, TINY_COUNT), arguments=run.arguments + pause)
        return run.method(self, run) if callable(run.method) else getattr(self, run.method)(run)

    def env(self, run, **extra):
        settings = {**self.settings, "FI_PROVIDER": run.provider, **dict(run.settings), **extra}
        if run.pool:
            settings["FI_UCM_QP_POOL"] = run.pool
        return ["env"] + [f"{name}={value}" for name, value in settings.items()]

    def bench(self, run, adapters=None, launcher=(), **extra):
        options = self.options
        own, peer = adapters or (options.domain, options.peer_domain or options.domain)
        command = self.env(run, **extra) + [
            *launcher, str(self.programs / "fi_bench"), "-p", run.provider, "-n", str(run.count),
            "-t", str(TIMEOUT), *run.arguments.split()]
        if options.poll and re.match("connect|storm|start|mesh", run.arguments):
            command.append("--poll")
        if run.arguments.startswith(CROWDS):
            return figures(execute(command + ["-d", own]))
        if not options.host:
            return figures(execute(command + ["-d", own, "-D", peer]))
        server = shlex.join(command + ["-d", peer, "-l", options.host])
        with background(shlex.split(options.rsh) + [options.host, server]):
            return figures(execute(command + ["-d", own, "-H", options.host]))

    def one_processor(self, run: Run) -> dict[str, float]:
        return self.bench(run, launcher=[needed("taskset"), "-c", str(min(os.sched_getaffinity(0)))])

    def callgrind(self, run: Run) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as directory:
            messages = self.bench(run, launcher=[
                needed("valgrind"), "-q", "--tool=callgrind", "--toggle-collect=counted_step*",
                f"--callgrind-out-file={directory}/%p"])["messages"]
            totals = [int(total) for side in Path(directory).iterdir()
                      for total in re.findall(r"^totals: (\d+)", side.read_text(), re.MULTILINE)]
        if len(totals) != 2 or not all(totals):
            raise Failed("callgrind did not count both sides")
        return {"instructions": sum(totals) / messages}

    def syscalls(self, run):
        if in_vm() and not EVENTS.is_dir():
            execute(["mount", "-t", "tracefs", "tracefs", str(EVENTS.parent)])
        if not os.access(EVENTS, os.R_OK):
            raise Unavailable(f"needs root and {EVENTS}")
        return self.bench(run)

    def lossy(self, run):
        if not in_vm():
            raise Unavailable("changes network devices, so it runs in the VM only (--vm)")
        with contextlib.ExitStack() as undo:
            for device in ("vA", "vB"):
                execute(["tc", "qdisc", "add", "dev", device, "root", "netem", "loss", "5%"])
                undo.callback(execute, ["tc", "qdisc", "del", "dev", device, "root"])
            return self.bench(run, ("rxeA", "rxeB"))

    def preload(self):
        if not self.shim.exists():
            raise Unavailable(f"needs {self.shim}")
        return self.shim

    def count_verbs(self, run):
        calls = collections.Counter()
        with tempfile.NamedTemporaryFile("r") as log:
            self.bench(run, LD_PRELOAD=self.preload(), SHIM_COUNT=log.name)
            for _, call, count in map(str.split, log):
                calls[call] += int(count)
        if not calls["create_qp"]:
            raise Failed("the preload counted nothing")
        return calls

    def verbs_calls(self, run):
        """The preload counts whole processes, so take away a run that lacks the measured round."""
        before = replace(run, arguments="storm") if run.pool else replace(run, count=1)
        # A cold run makes one connection besides its count.
        connections = run.count - 1
        calls = self.count_verbs(run) - self.count_verbs(before)
        result = {f"calls.{call}": count / connections for call, count in calls.items()}
        result["calls"] = sum(count for call, count in calls.items()
                              if not call.startswith(FAST_VERBS)) / connections
        return result

    def udapl(self, run):
        with tempfile.NamedTemporaryFile("w") as registry:
            print("ucm0 u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0",
                  f'"{self.options.domain} 1" ""', file=registry, flush=True)
            command = self.env(run, DAT_OVERRIDE=registry.name, LD_PRELOAD=self.preload(),
                               SHIM_LID=1)
            command += [needed("dtestcm"), "-P", "ucm0", "-w", "-c", str(run.count)]
            with background(command, subprocess.DEVNULL) as server:
                while not execute(["ss", "-Hltn", f"sport = {DTESTCM_PORT}"]):
                    if server.poll() is not None:
                        raise Failed("the dtestcm server ended early")
                    time.sleep(0.1)
                output = execute(command + ["-h", "127.0.0.1"])
        # Its exit status is 0 even after errors.
        found = re.search(r"Connections: +([\d.]+) usec", output)
        if not found or "Test Complete" not in output:
            raise Failed(output.strip())
        return {"connect_us": float(found[1])}
