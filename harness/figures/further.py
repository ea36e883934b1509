"""Figures for every measurement that the fixed figures leave out, such as those of a user's model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from harness.figures import precision, style, sweeps, words
from harness.figures.chart import Axis, Chart, Curve, Panel, Point, label, on, row
from harness.figures.ratios import MEASURES, error_of
from harness.figures.timings import Machine, Timing, by_workload, grouped, series
from harness.results.names import identifier

SINGLE_NOTE = "Each row gives its ensemble size, and its worst error in brackets."
PER_TRAJECTORY = Axis("Time per trajectory", "seconds")


def charts(machine: Machine, shown: Collection[Timing]) -> Iterator[Chart]:
    """For each problem, figures that hold all its times that are not `shown`."""
    failures = grouped(machine.failed, lambda timing: timing.problem)
    for (problem, digest), timings in sorted(grouped(machine.measured, lambda timing: timing.problem).items()):
        stem = f"problem_{identifier(problem)}" + (f"_{identifier(digest)}" if digest else "")
        for chart in _charts(timings, {timing for timing in timings if timing not in shown}):
            yield replace(
                chart,
                name=f"{stem}_{chart.name}",
                title=on(machine, f"{words.proper(problem)}, {chart.title}"),
                note=f"{chart.note} The model's digest is {digest}." if digest else chart.note,
                failures=failures.get((problem, digest), ()),
            )


def _charts(timings: Sequence[Timing], left_out: set[Timing]) -> Iterator[Chart]:
    """Each time that was left out is drawn beside its rivals, which are those of the same experiments."""
    experiments = {name for timing in left_out for name in timing.record.experiments}
    related = [t for t in timings if t in left_out or experiments.intersection(t.record.experiments)]
    on_curves = [timing for timing in related if _is_on_a_curve(timing)]
    if left_out.intersection(on_curves):
        yield _across_methods(on_curves)

    others = [timing for timing in related if not (timing.only_for_precision and _is_on_a_curve(timing))]
    workloads = [found for found in by_workload(others) if left_out.intersection(found)]
    swept = [found for found in workloads if any(len(line) > 1 for line in series(found))]
    if swept:
        panels = [sweeps.sweep_panel("", found) for found in swept]
        yield Chart("sizes", "time against ensemble size", panels, sweeps.ERROR_NOTE, table=sweeps.table(swept))
    if single := [found for found in workloads if found not in swept]:
        panels = [_at_one_size(found) for found in single]
        yield Chart("times", "time and error", panels, SINGLE_NOTE, table=sweeps.table(single))


def _is_on_a_curve(timing: Timing) -> bool:
    """An error of zero has no place on a logarithmic axis."""
    return timing.for_precision and error_of(timing, "worst") > 0


def _across_methods(timings: Sequence[Timing]) -> Chart:
    methods = sorted({timing.method for timing in timings})
    usual = max(timing.n for timing in timings)
    several_types = len({timing.workload.dtype for timing in timings}) > 1
    lines = [same_size for line in series(timings) for same_size in grouped(line, lambda timing: timing.n).values()]
    lines.sort(key=lambda line: (style.rank(line[0]), line[0].contender, line[0].method, line[0].n))
    panels = []
    for measure in MEASURES:
        curves = []
        for line in lines:
            first = line[0]
            name = [label(first, timings, first.who)]
            name += [words.proper(first.method)] * (first.method != first.contender)
            name += [first.workload.dtype] * several_types
            name += [f"{words.size(first.n)} trajectories"] * (first.n != usual)
            points = [Point(error_of(t, measure), t.time / t.n, t) for t in line if error_of(t, measure) > 0]
            look = style.look_of_method(first, methods.index(first.method))
            if points:
                curves.append(Curve(", ".join(name), look, sorted(points, key=lambda point: point.x)))
        if curves:
            title = f"{measure.capitalize()} error, {words.size(usual)} trajectories"
            panels.append(Panel(title, precision.error_axis(measure), PER_TRAJECTORY, curves, ""))
    held = [contest for measure in MEASURES for contest in precision.contests_across_methods(timings, measure)]
    peers = [contest for contest in held if contest.rival.peer]
    verdicts = [precision.verdict(words.proper(timings[0].workload.problem), peers)] if peers else []
    note = "A colour for each contender, a marker for each method, and a point for each tolerance or step."
    note += " Lower left is better. Ratios give each contender its best method at each error."
    return Chart("precision", "time against achieved error", panels, note, verdicts, precision.table(held))


def _at_one_size(timings: Sequence[Timing]) -> Panel:
    rows = []
    for timing in sorted(timings, key=style.rank):
        name = f"{label(timing, timings)}, {words.size(timing.n)} ({words.error(timing.record.error_worst)})"
        rows.append(row(timing, timing.time / timing.n, name))
    workload = timings[0].workload
    return Panel(words.workload(workload), None, PER_TRAJECTORY, rows, workload.label)
