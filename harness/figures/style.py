"""One colour and one marker for each approach. The colours are Paul Tol's "muted" scheme, with black and grey."""

from __future__ import annotations

from dataclasses import dataclass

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
UNLISTED = ("#666666", "*")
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
    return Look(*APPROACHES.get(timing.contender, UNLISTED), dashes, timing.ours)


def rank(timing: Timing) -> tuple[int, bool, bool]:
    """The order of legends and rows."""
    place = [*APPROACHES, timing.contender].index(timing.contender)
    return place, timing.device == "cpu", timing.variant != "default"
