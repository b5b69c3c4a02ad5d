# SPDX-License-Identifier: BSD-2-Clause
"""What is measured, against what, and the targets."""

import math
from dataclasses import replace

from rdm_rows import RDM_ROWS
from rig import Run
from table import BARE, Line, Row, bare, versus

WARM_POOL = 1024
PLOT_COUNTS = (100, 300, 1000, 3000, 10000)
# The time that verbs takes grows faster than the count.
MOST_FOR_VERBS = 3000


def one_at_a_time(run, gain):
    return [versus("median", "median_us", run, gain=gain),
            bare("median_us", run),
            versus("99th percentile", "p99_us", run)]


def at_once(run, gain):
    return [versus("connect, each", "connect_us", run, gain=gain),
            bare("connect_us", run),
            versus("teardown, each", "teardown_us", run, gain=1)]


def data_path(flags):
    return [versus("64 B latency", "median_us", Run("ucm", f"latency {flags}", 5000), gain=1),
            versus("64 B message rate", "messages_per_s", Run("ucm", f"stream {flags}", 20000),
                   gain=1),
            bandwidth("1 MiB bandwidth", flags)]


def bandwidth(title, flags):
    return versus(title, "mb_per_s", Run("ucm", f"stream -S 1048576 {flags}", 64), gain=1)


def storm(count=1000, provider="ucm"):
    return Run(provider, "storm", count)


def warm(run):
    return replace(run, arguments=f"{run.arguments} -w", pool=WARM_POOL)


def point(count):
    verbs = storm(count, "verbs") if count <= MOST_FOR_VERBS else None
    return [Line(f"{count:,}", "connect_us", storm(count), verbs),
            Line(BARE, "connect_us", storm(count, "bare"), verbs)]


def mesh(run: Run, gain: float) -> list[Line]:
    return [versus("connect, each", "connect_us", run, gain=gain),
            bare("connect_us", run),
            Line("  ucm against bare verbs", "connect_us", run, replace(run, provider="bare"),
                 growth=1.25),
            versus("context switches, each", "switches", run)]


def growth(title: str, figure: str, base: str, run: Run, most: float) -> list[Line]:
    """How one figure of a run compares with another of it, on both providers."""
    verbs = replace(run, provider="verbs")
    return [Line(title, figure, run, run, base, growth=most),
            Line("  on verbs", figure, verbs, verbs, base, growth=math.inf)]


MESH = Run("ucm", "mesh", 24)
START = Run("ucm", "start", 1)
SERVER = Run("ucm", "server", 100)
POLL = Run("ucm", "poll", 2000)
OWN_CQ = Run("ucm", "own-cq", 4000)
SERIAL = Run("ucm", "connect", 200)
DEEP = Run("ucm", "storm -k -q 384", 1000)
COUNTED = Run("ucm", "storm -c", 1000, method="syscalls")
CALLS = Run("ucm", "storm", 200, method="verbs_calls")
LOSSY = Run("ucm", "connect -k", 500, method="lossy")
NEW_BUFFER = Run("ucm", "register", 200)
SAME_BUFFER = Run("ucm", "reregister", 40)
REMOTE = ("FI_UCM_MR_CACHE_REMOTE", "1")
UNCHECKED = ("FI_UCM_MR_CACHE_CHECK", "0")

ROWS = {
    "mesh": Row("24 processes, each connected to each", mesh(MESH, 1.7), rounds=5),
    "warm-mesh": Row("the same, with QPs made beforehand",
                     mesh(replace(MESH, arguments="mesh -w", pool=32), 3), rounds=5),
    "start": Row("a process's first connection", [
        versus("opening the objects", "open_us", START),
        versus("first connect", "connect_us", START, gain=1),
        versus("both", "total_us", START, gain=1),
    ], rounds=7),
    "connect": Row("connect one at a time", one_at_a_time(SERIAL, 2.5)),
    "shared": Row("connect one at a time, both sides on one processor",
                  one_at_a_time(replace(SERIAL, method="one_processor"), 3)),
    "storm": Row("1,000 at once", at_once(storm(), 3)),
    "warm-connect": Row("connect one at a time, warm pool", one_at_a_time(warm(SERIAL), 5)),
    "warm-storm": Row("1,000 at once, warm pool", at_once(warm(storm()), 7)),
    "deep": Row("cold connects with the default queues of 384", [
        versus("one at a time, median", "median_us", Run("ucm", "connect -k -q 384", 200)),
        versus("1,000 at once, each", "connect_us", DEEP, gain=3),
        bare("connect_us", DEEP),
    ]),
    "udapl": Row("1,000 at once, against uDAPL's dtestcm", [
        Line("connect, each", "connect_us", storm(), Run("udapl", "", 1000, method="udapl")),
    ], rounds=1),
    "scale": Row("10,000 at once, against 1,000", [
        Line("connect, each", "connect_us", storm(10000), storm(), growth=1.3),
    ]),
    "syscalls": Row("system calls per connection, both sides, with teardown", [
        versus("cold", "syscalls", COUNTED, limit=32),
        versus("warm pool", "syscalls", warm(COUNTED), limit=16),
    ], rounds=1),
    "calls": Row("verbs control calls per connection, both sides, with teardown", [
        versus("cold", "calls", CALLS),
        # Filling a pool larger than the storm would count against its connections.
        versus("warm pool", "calls", replace(warm(CALLS), pool=CALLS.count)),
    ], rounds=1),
    "idle": Row("10,000 idle connections to one peer", [
        Line("wake-ups of the busier side", "wakeups_per_s", Run("ucm", "idle -k", 10000), limit=1),
    ], rounds=1),
    "server": Row("a sleeping server with 100 idle clients", [
        versus("share of a processor", "cpu_percent", SERVER, limit=0.5),
        versus("context switches", "wakeups_per_s", SERVER),
    ], rounds=1),
    "poll": Row("an empty CQ poll with 2,000 connections, against 10", [
        *growth("while they are open", "many_us", "few_us", POLL, 2),
        *growth("after they have closed", "after_us", "few_us", POLL, 1.1),
        versus("memory that they leave", "left_mib", POLL, limit=30),
    ], rounds=1),
    "own-cq": Row("4,000 endpoints that each have their own CQ", [
        *growth("opening the last, against first", "last_us", "first_us", OWN_CQ, 1.5),
        versus("descriptors, each", "descriptors", OWN_CQ, limit=0),
    ], rounds=1),
    "burst": Row("the last request of a burst, when the program reads no event", [
        Line("median delay", "median_us", Run("ucm", "burst", 20), limit=4e3),
    ]),
    "loss": Row("connect one at a time, 5% loss each way", [
        # Each loss costs verbs seconds, so it makes fewer connections.
        Line("99th percentile", "p99_us", LOSSY, replace(LOSSY, provider="verbs", count=40),
             limit=250e3),
    ], rounds=1),
    "msg": Row("data on a connected endpoint", data_path("")),
    "rxm": Row("data through rxm", data_path("-r") + [bandwidth("1 MiB, rxm registers", "-u")]),
    "instructions": Row("instructions for a message of 64 B, sender and receiver", [
        versus(title, "instructions", Run("ucm", f"steps {flags}", 256, method="callgrind"), gain=1)
        for title, flags in (("connected endpoint", ""), ("through rxm", "-r"))
    ], rounds=1),
    "first": Row("first message through rxm", [
        versus("round trip", "median_us", Run("ucm", "first", 5)),
    ], rounds=1),
    "register": Row("register a new buffer with 1,000 endpoints open, against none", [
        Line("median", "median_us", replace(NEW_BUFFER, arguments="register -e 1000"), NEW_BUFFER,
             growth=1.5),
    ]),
    "reregister": Row("register the same 1 MiB again for remote access", [
        Line(title, "median_us", replace(SAME_BUFFER, settings=settings),
             replace(SAME_BUFFER, provider="verbs"), gain=gain)
        for title, settings, gain in (("default", (), None),
                                      ("MR_CACHE_REMOTE=1", (REMOTE,), 1),
                                      ("  and MR_CACHE_CHECK=0", (REMOTE, UNCHECKED), 1))
    ]),
    **RDM_ROWS,
    "plot": Row("time per connection against the number made at once",
                [line for count in PLOT_COUNTS for line in point(count)], rounds=1),
}
