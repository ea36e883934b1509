"""One colour and one marker for each approach. The colours are Paul Tol's "muted" scheme, with black and grey."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

from harness.figures.timings import Timing

YARDSTICK = "#000000"  # drawn thin, with a large marker: it tends to lie under a generated kernel's curve
APPROACHES = {
    "cupy": ("#332288", "o"),
    "numba": ("#44AA99", "s"),
    "jax": ("#882255", "^"),
    "torch": ("#999933", "D"),
    "handwritten": (YARDSTICK, "+"),
    "cubie": ("#88CCEE", "p"),
    "gradsolve": ("#117733", "h"),
    "diffrax": ("#CC6677", "v"),
    "torchdiffeq": ("#DDCC77", ">"),
    "torchode": ("#AA4499", "<"),
    "scipy": ("#666666", "X"),
    "roadrunner": ("#EE7733", "P"),
}
OTHER_COLOURS = ("#CC3311", "#0077BB", "#663300", "#33BBEE", "#5D9C00", "#B8860B")  # for users' solvers
OTHER_MARKERS = ("*", "d", "8", "1", "x")
METHOD_MARKERS = "os^Dv<>pPX*h"
PAPER_GREY = "#999999"
DASHES = ("-", "--", ":", "-.")


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    dashes: str = "-"
    ours: bool = False  # drawn heavier, with filled markers


def look(timing: Timing, beside_gpu: bool = False) -> Look:
    """A variant is dotted, and a CPU among GPU curves is dashed."""
    dashes = ":" if timing.variant != "default" else "--" if beside_gpu and timing.device == "cpu" else "-"
    drawn = zlib.crc32(timing.contender.encode(errors="replace"))  # by name, so that it is the same in every figure
    other = OTHER_COLOURS[drawn % len(OTHER_COLOURS)], OTHER_MARKERS[drawn % len(OTHER_MARKERS)]
    return Look(*APPROACHES.get(timing.contender, other), dashes, timing.ours)


def look_of_method(timing: Timing, place: int) -> Look:
    """Where a contender has several curves, the marker and the dashes tell its methods apart."""
    return replace(look(timing), marker=METHOD_MARKERS[place % len(METHOD_MARKERS)], dashes=DASHES[place % len(DASHES)])


def rank(timing: Timing) -> tuple[int, bool, bool]:
    """The order of legends and rows."""
    place = [*APPROACHES, timing.contender].index(timing.contender)
    return place, timing.device == "cpu", timing.variant != "default"
