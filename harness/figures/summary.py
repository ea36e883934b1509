"""One table for a machine: workload, our time, the fastest peer, the ratio and the share of the ceiling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from harness.experiments import EXPERIMENTS
from harness.figures import precision, words
from harness.figures.chart import Table
from harness.figures.ratios import ERROR_FACTOR, Comparison
from harness.figures.sweeps import against_each
from harness.figures.timings import ARRAYS, KERNELS, SMALL, Machine, Timing, by, by_workload, grouped, largest_pair

HEADINGS = ("Workload", "Trajectories", "odefleet", "Fastest peer", "Peer ÷ odefleet", "Basis", "Share of the ceiling")
_AT_FEW_SIZES = ("robertson_k1", "larger_systems", "lorenz_saves")
NOTE = (
    "Times are medians with their spread in brackets, for data on the device; errors are the worst of a sample of "
    "trajectories. A ratio above 1 is in odefleet's favour. It is given only if both take the same fixed steps of the "
    f"same method, their errors are within {ERROR_FACTOR}×, the faster is also the more accurate, or it is "
    "interpolated at a common error. Where the fastest peer gets no ratio, the next row has the fastest that does. "
    "A user's own solver always has a row."
)


def table(machine: Machine) -> Table:
    names = [*(name for name, experiment in EXPERIMENTS.items() if experiment.sweep), *_AT_FEW_SIZES]
    workloads = [
        group for name in names for group in grouped(machine.timings(name), lambda t: t.workload.label).values()
    ]
    rows = [row for timings in sorted(workloads, key=_order) for row in _swept(timings)]
    rows += _swept([timing for timing in machine.timings("lorenz_adaptive") if timing.n == SMALL])
    for name in precision.NAMES:
        rows += _interpolated(precision.title_of(name), precision.contests(machine, name, "worst"))
    return Table(HEADINGS, [*rows, *_further(machine)])


def _further(machine: Machine) -> Iterator[list[str]]:
    """The rows of problems outside the experiments."""
    on_main_device = [timing for timing in machine.measured if timing.device == machine.device]
    outside = [timing for timing in on_main_device if EXPERIMENTS.keys().isdisjoint(timing.record.experiments)]
    for timings in grouped(outside, lambda timing: timing.problem).values():
        swept = [timing for timing in timings if not timing.only_for_precision]
        for found in by_workload(swept):
            yield from _swept(found)
        held = precision.contests_across_methods([timing for timing in timings if timing.for_precision], "worst")
        yield from _interpolated(f"{words.proper(timings[0].workload.problem)}, best methods", held)


def _order(timings: Sequence[Timing]) -> tuple[bool, bool, str, bool]:
    workload = timings[0].workload
    return workload.problem != "lorenz", workload.problem.endswith("sde"), workload.problem, workload.dt is None


def _side(timing: Timing) -> str:
    error = words.error(timing.record.error_worst)
    return f"{timing.name.removeprefix('odefleet ')}: {timing.time.as_time()}, error {error}"


def _row(ours: Timing, comparison: Comparison | None) -> list[str]:
    peer = ["none measured", "–", "–"]
    if comparison:
        peer = [_side(comparison.second), comparison.ratio.as_factor() if comparison.ratio else "–", comparison.basis]
    share = ours.share.as_share() if ours.share else "–"
    if ours.bandwidth_share:
        share = f"{ours.bandwidth_share.as_share()} of the memory bandwidth"
    return [words.workload(ours.workload), words.size(ours.n), _side(ours), *peer, share]


def _swept(timings: Sequence[Timing]) -> Iterator[list[str]]:
    comparisons, ours = against_each(timings, lambda timing: timing.peer), by(timings, *KERNELS, *ARRAYS)
    guests = [c for c in comparisons if c.second.guest]
    shown = dict.fromkeys([*comparisons[:1], *[c for c in comparisons if c.ratio][:1], *guests])
    # Our best size gets a row of its own if no peer reached it.
    if (pair := largest_pair(ours, ours)) and all(c.first.n < pair[0].n for c in shown):
        yield _row(pair[0], None)
    yield from (_row(comparison.first, comparison) for comparison in shown)


def _interpolated(title: str, held: Sequence[precision.Contest]) -> Iterator[list[str]]:
    for place, contest in enumerate(c for c in held if c.rival.peer and c.match):
        if (found := contest.match) and (place == 0 or contest.rival.guest):
            yield [
                f"{title}, at error {words.error(found.error)}",
                words.size(contest.ours.n),
                f"{contest.ours.contender}: {found.first.as_time()}",
                f"{contest.rival_name}: {found.second.as_time()}",
                found.ratio.as_factor(),
                "interpolated",
                "–",
            ]
