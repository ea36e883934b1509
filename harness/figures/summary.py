"""How odefleet stands against the fastest peer: a row for each workload and device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.figures import precision, words
from harness.figures.chart import Table
from harness.figures.ratios import ERROR_FACTOR
from harness.figures.spread import Spread
from harness.figures.sweeps import against_each
from harness.figures.timings import (
    GRADIENTS,
    SMALL,
    Machine,
    Timing,
    by_workload,
    code_of,
    grouped,
    is_outsized,
    largest_pair,
)

HEADINGS = (
    *("Workload", "Trajectories", "odefleet", "Fastest peer", "Peer ÷ odefleet", "Basis"),
    *("Whole call: ours; peer", "First answer: ours; peer", "Share of the ceiling"),
)
NOTE = (
    "A ratio above 1 is in odefleet's favour. It compares times for data on the device, and its basis says how the "
    f"errors stand: the worst of a sample of trajectories, which match if they are within {ERROR_FACTOR}×. Brackets "
    "hold the range over separate processes. A whole call runs from NumPy to NumPy, and a first answer also compiles."
)


@dataclass(frozen=True)
class Standing:
    title: str
    ours: Timing
    peer: Timing | None
    cells: Sequence[str]  # from our time to the basis
    fair: Spread | None = None  # the peer's time over ours, if the errors allow it; on curves, its least
    worst_at: str = ""  # where that is
    on_curves: bool = False

    @property
    def rival(self) -> str:
        return self.peer.who if self.peer else ""


def standings(machine: Machine) -> dict[str, list[Standing]]:
    """By hardware, a GPU before its host."""
    timings = sorted((t for t in machine.measured if not is_outsized(t)), key=lambda timing: timing.device == "cpu")
    found = {name: list(_on_one_device(own)) for name, own in grouped(timings, lambda t: t.hardware).items()}
    return {name: sorted(rows, key=_order) for name, rows in found.items() if rows}


def table(machine: Machine, rows: Sequence[Standing]) -> Table:
    return Table(HEADINGS, [_row(machine, standing) for standing in rows])


def _on_one_device(timings: Sequence[Timing]) -> Iterator[Standing]:
    for own in by_workload(timing for timing in timings if not timing.only_on_curves):
        yield from _at_largest_size(own)
        if own[-1].n > SMALL and any("lorenz_adaptive" in timing.record.experiments for timing in own):
            yield from (row for row in _at_largest_size([t for t in own if t.n == SMALL]) if row.peer)  # latency
    for name in dict.fromkeys(name for timing in timings for name in timing.curve_experiments):
        own = [t for t in timings if name in t.curve_experiments and (name != GRADIENTS or t.workload.gradient)]
        for alike in grouped(own, lambda timing: (timing.task, timing.workload.dtype, timing.n)).values():
            if held := [contest for contest in precision.contests(alike, "worst") if contest.rival.peer]:
                yield from _on_curves(held)


def _at_largest_size(timings: Sequence[Timing]) -> Iterator[Standing]:
    """The fastest peer, whether or not its error allows a ratio, and every user's own solver."""
    comparisons = against_each(timings, lambda timing: timing.peer)
    ours = [timing for timing in timings if timing.ours]
    if not comparisons and (pair := largest_pair(ours, ours)):
        yield Standing(words.workload(pair[0].workload), pair[0], None, [pair[0].result, "none measured", "–", "–"])
    for found in (c for c in comparisons if c is comparisons[0] or c.second.guest):
        cells = [found.first.result, found.second.result, found.factor, found.basis]
        title = words.workload(found.first.workload)
        place = f"{title}, {words.trajectories(found.first.n)}"
        yield Standing(title, found.first, found.second, cells, found.ratio if found.fair else None, place)


def _on_curves(held: Sequence[precision.Contest]) -> Iterator[Standing]:
    """The fastest peer in the middle of the curves, any that is closer or ahead elsewhere, and users' own solvers."""
    limit = max(held[0].match.least[1].value, 1) if held[0].match else 1
    for contest in held:
        found = contest.match
        if found and (contest is held[0] or contest.rival.guest or found.least[1].value < limit):
            ours, peer = found.first.timing, found.second.timing
            error, ratio = found.least
            title = f"{words.task(ours.workload)}, {ours.workload.dtype}, at error {words.error(found.error)}"
            basis = f"same error, read off the curves; least {words.digits(ratio.value)}×, at {words.error(error)}"
            times = [
                f"{side.timing.name.removeprefix('odefleet ')}: {side.time.as_time()}"
                for side in (found.first, found.second)
            ]
            place = f"{words.task(ours.workload)}, {ours.workload.dtype}, at error {words.error(error)}"
            yield Standing(title, ours, peer, [*times, found.ratio.as_factor(), basis], ratio, place, on_curves=True)


def _order(standing: Standing) -> tuple[object, ...]:
    """The rows of one task stay together, so that a row without a ratio has its curves beside it."""
    ours = standing.ours
    return standing.peer is None, ours.workload.problem != "lorenz", words.task(ours.workload), standing.on_curves


def _row(machine: Machine, standing: Standing) -> list[str]:
    def both(seconds: Sequence[float | None]) -> str:
        return "; ".join(words.duration(value) if value else "–" for value in seconds) if any(seconds) else "–"

    ours, sides = standing.ours, [side for side in (standing.ours, standing.peer) if side]
    share = ours.share.as_share() if ours.share else "–"
    if ours.bandwidth_share:
        share = f"{ours.bandwidth_share.as_share()} of the memory bandwidth"
    calls = both([side.record.solve_seconds for side in sides])
    if standing.on_curves:  # between two tolerances, neither was measured
        calls = share = "–"
    firsts = both([machine.first_answers.get(code_of(side)) for side in sides])
    return [standing.title, words.size(ours.n), *standing.cells, calls, firsts, share]
