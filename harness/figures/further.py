"""Figures for every measurement that the fixed figures leave out, such as those of a user's model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from harness.figures import precision, style, sweeps, words
from harness.figures.chart import PER_TRAJECTORY, Chart, Panel, label, row
from harness.figures.ratios import error_of
from harness.figures.timings import Machine, Timing, by_workload, grouped, series
from harness.results.names import identifier


def charts(machine: Machine, shown: Collection[Timing]) -> Iterator[Chart]:
    """For each problem, figures that hold all its times that are not `shown`."""
    failures = grouped(machine.failed, lambda timing: timing.problem)
    for (problem, digest), timings in sorted(grouped(machine.measured, lambda timing: timing.problem).items()):
        stem = f"problem_{identifier(problem)}" + (f"_{identifier(digest)}" if digest else "")
        for chart in _charts(timings, {timing for timing in timings if timing not in shown}):
            experiments = {name for timing in chart.sources for name in timing.record.experiments}
            yield replace(
                chart,
                name=f"{stem}_{chart.name}",
                note=f"{chart.note} The model's digest is {digest}." if digest else chart.note,
                failures=[t for t in failures.get((problem, digest), ()) if experiments & {*t.record.experiments}],
            )


def _charts(timings: Sequence[Timing], left_out: set[Timing]) -> Iterator[Chart]:
    """Each time that was left out is drawn beside its rivals, which are those of the same experiments."""
    experiments = {name for timing in left_out for name in timing.record.experiments}
    related = [t for t in timings if t in left_out or experiments.intersection(t.record.experiments)]
    on_curves = [timing for timing in related if timing.curve_experiments and error_of(timing, "worst") > 0]
    tasks = [own for own in grouped(on_curves, lambda timing: timing.task).values() if left_out.intersection(own)]
    for place, own in enumerate(tasks):
        yield precision.chart(f"precision_{place + 1}" if place else "precision", own)

    name = words.proper(timings[0].workload.problem)
    others = [timing for timing in related if not (timing.only_on_curves and timing in on_curves)]
    workloads = [found for found in by_workload(others) if left_out.intersection(found)]
    swept = [found for found in workloads if any(len(line) > 1 for line in series(found))]
    if swept:
        yield Chart("sizes", f"{name}: time against size", list(map(sweeps.panel, swept)), ratios=sweeps.table(swept))
    if single := [found for found in workloads if found not in swept]:
        yield Chart("times", f"{name}: times", list(map(_at_one_size, single)), ratios=sweeps.table(single))


def _at_one_size(timings: Sequence[Timing]) -> Panel:
    ordered = sorted(timings, key=style.rank)
    rows = [row(t, t.time / t.n, f"{label(t, timings)}, {words.size(t.n)}") for t in ordered]
    return Panel(sweeps.title_with_errors(timings), None, PER_TRAJECTORY, rows)
