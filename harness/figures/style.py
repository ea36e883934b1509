"""One colour and one marker for each approach. Most colours are from Paul Tol's colour-blind-safe schemes."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

from harness.figures.timings import Timing

APPROACHES = {
    "cupy": ("#332288", "o"),
    "numba": ("#44AA99", "s"),
    "jax": ("#882255", "^"),
    "torch": ("#999933", "D"),
    "handwritten": ("#000000", "+"),
    "cubie": ("#88CCEE", "p"),
    "gradsolve": ("#117733", "h"),
    "diffrax": ("#CC6677", "v"),
    "torchdiffeq": ("#DDCC77", ">"),
    "torchode": ("#AA4499", "<"),
    "modax": ("#EE3377", "8"),
    "heyoka": ("#0077BB", "*"),
    "cvode": ("#663300", "d"),
    "scipy": ("#666666", "X"),
    "roadrunner": ("#EE7733", "P"),
}
OTHER_COLOURS = ("#CC3311", "#33BBEE", "#5D9C00", "#B8860B")  # for users' solvers
OTHER_MARKERS = ("H", "1", "x")
METHOD_MARKERS = "os^Dv<>pPX*h"
DASHES = ("-", "--", ":", "-.")


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str  # as Matplotlib names them
    dashes: str = "-"
    filled: bool = False
    width: float = 0.8
    place: int = len(APPROACHES) + 1  # in the legend


def look(timing: Timing, beside_gpu: bool = False) -> Look:
    """Ours are heavier and filled. A variant is dotted, and a CPU among GPU curves is dashed and open."""
    on_host = beside_gpu and timing.device == "cpu"
    dashes = ":" if timing.variant != "default" else "--" if on_host else "-"
    drawn = zlib.crc32(timing.contender.encode(errors="replace"))  # by name, so that it is the same in every figure
    other = OTHER_COLOURS[drawn % len(OTHER_COLOURS)], OTHER_MARKERS[drawn % len(OTHER_MARKERS)]
    colour, marker = APPROACHES.get(timing.contender, other)
    return Look(colour, marker, dashes, timing.ours and not on_host, 1.6 if timing.ours else 1.1, rank(timing)[0])


def of_method(plain: Look, place: int) -> Look:
    """Where a contender has several curves, the marker and the dashes tell its methods apart."""
    return replace(plain, marker=METHOD_MARKERS[place % len(METHOD_MARKERS)], dashes=DASHES[place % len(DASHES)])


def rank(timing: Timing) -> tuple[int, bool, bool]:
    """The order of legends and rows."""
    place = [*APPROACHES, timing.contender].index(timing.contender)
    return place, timing.device == "cpu", timing.variant != "default"
