# SPDX-License-Identifier: BSD-2-Clause
"""What a row of the benchmark is made of."""

from dataclasses import dataclass, replace
from typing import Optional

from rig import Run

BARE = "  bare verbs"


@dataclass(frozen=True)
class Line:
    """One figure of `run`, beside that of `against`, or its `against_figure` if there is one."""

    title: str
    figure: str
    run: Run
    against: Optional[Run] = None
    against_figure: Optional[str] = None
    # Targets: how many times better than `against`, and how large the figure may be.
    gain: Optional[float] = None
    limit: Optional[float] = None
    # A target for figure / against, which is then the ratio shown.
    growth: Optional[float] = None


@dataclass(frozen=True)
class Row:
    """Lines whose runs take turns."""

    about: str
    lines: list[Line]
    rounds: int = 3


def versus(title: str, figure: str, run: Run, **target: Optional[float]) -> Line:
    """`run` against the same on the verbs provider."""
    return Line(title, figure, run, replace(run, provider="verbs"), **target)


def bare(figure: str, run: Run) -> Line:
    """The handshake written straight on libibverbs, against the verbs provider."""
    return versus(BARE, figure, replace(run, provider="bare"))
