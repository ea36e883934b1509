"""The paper's figures: time against ensemble size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from harness.experiments import EXPERIMENTS
from harness.figures import style, words
from harness.figures.chart import TIME, TRAJECTORIES, Axis, Chart, Panel, Point, Table, curves, label, row
from harness.figures.ratios import Comparison, compare
from harness.figures.spread import Spread
from harness.figures.timings import (
    ARRAYS,
    HANDWRITTEN,
    KERNELS,
    SMALL,
    Machine,
    Timing,
    by,
    code_of,
    grouped,
    large,
    largest_pair,
    series,
)
from harness.figures.verdicts import OURS, PAPER, Verdict, all_hold, judge

MATCHES = 1.1  # a kernel matches the hand-written one if it takes at most this much of its time
CALLED = ("lorenz_adaptive", "lorenz_tight", "robertson_rodas5p")
HEADINGS = ("Workload", "Trajectories", "odefleet", "Time", "Error", "Against", "Time", "Error")


def title_of(experiment: str) -> str:
    return words.workload(EXPERIMENTS[experiment].workloads[0])


def title_with_errors(timings: Sequence[Timing]) -> str:
    """Equal settings give unequal errors, so a panel of times says how far apart they lie."""
    errors = [error for line in series(timings) if (error := line[-1].record.error_worst) is not None]
    ends = dict.fromkeys(words.error(end(errors)) for end in (min, max) if errors)
    return words.workload(timings[0].workload) + (f"\nworst errors {' to '.join(ends)}" if ends else "")


def panel(timings: Sequence[Timing], experiment: str = "") -> Panel:
    drawn = curves(timings, lambda timing: Point(timing.n, timing.time, timing))
    return Panel(title_with_errors(timings) if timings else "", TRAJECTORIES, TIME, drawn, experiment)


def against_each(timings: Sequence[Timing], rivals: Callable[[Timing], bool]) -> list[Comparison]:
    """Our fastest back end against each rival, at the largest size that both reached; the fastest rival first."""
    ours = [timing for timing in timings if timing.ours]
    pairs = [pair for line in series(filter(rivals, timings)) if (pair := largest_pair(ours, line))]
    return [compare(*pair) for pair in sorted(pairs, key=lambda pair: -pair[1].throughput)]


def table(workloads: Sequence[Sequence[Timing]]) -> Table:
    """For the timings of each workload, us against everyone else on the same device."""
    on_devices = [found for timings in workloads for found in grouped(timings, lambda t: t.hardware).values()]
    return ratio_table([c for timings in on_devices for c in against_each(timings, lambda t: not t.ours)])


def ratio_table(comparisons: Sequence[Comparison]) -> Table:
    return Table((*HEADINGS, "Their time ÷ ours", "Basis"), [_row(c) for c in comparisons])


def charts(machine: Machine) -> Iterator[Chart]:
    def on_main_device(timing: Timing) -> bool:
        return timing.device == machine.device

    fixed, adaptive = ("lorenz_fixed", "lorenz_rk4"), ("lorenz_adaptive", "lorenz_tight")
    for name, title, experiments in (
        ("Lorenz_unadaptive", "Lorenz with fixed steps", fixed),
        ("Lorenz_adaptive", "Lorenz with adaptive steps", adaptive),
    ):
        chart = _chart(machine, name, title, experiments, on_main_device)
        verdicts = [*chart.verdicts, _beats_peers(machine, experiments[0], latency=True)]
        verdicts += [_matches_handwritten(machine, e) for e in experiments if machine.device == "cuda"]
        yield replace(chart, verdicts=verdicts)
    for name, steps, chosen in (
        ("CPU_Lorenz_unadaptive", "fixed", fixed[:1]),
        ("CPU_Lorenz_adaptive", "adaptive", adaptive),
    ):
        chart = _chart(
            machine, name, f"Kernels, arrays and threads with {steps} steps", chosen, lambda timing: timing.ours
        )
        yield replace(chart, verdicts=(), ratios=None)
    stiff = ("robertson_rodas5p", "robertson_rosenbrock23", "robertson_rodas4")
    yield _chart(machine, "CPU_Rober_adaptive", "A stiff problem", stiff)
    yield _chart(machine, "CPU_SDE_Linear", "A linear SDE", ("linear_sde",))
    yield _chart(machine, "CPU_SDE_MTK", "A reaction network SDE", ("reaction_sde",))
    yield from _calls(machine)


def devices(machines: Sequence[Machine]) -> Chart:
    """The one figure that spans machines."""
    lines = [
        (machine, line)
        for machine in machines
        for line in series(by(machine.timings("lorenz_fixed", any_device=True), *KERNELS))
    ]
    places = list(dict.fromkeys(line[0].hardware for _, line in sorted(lines, key=lambda x: x[1][0].device == "cpu")))
    found = []
    for machine, line in sorted(lines, key=lambda x: (places.index(x[1][0].hardware), style.rank(x[1][0]))):
        (curve,), first = panel(line).curves, line[0]
        twins = sum((other[0].name, other[0].hardware) == (first.name, first.hardware) for _, other in lines)
        look = replace(curve.look, dashes=style.DASHES[places.index(first.hardware) % len(style.DASHES)])
        name = f"{first.name}, {first.hardware}" + (f" of {machine.name}" if twins > 1 else "")
        found.append(replace(curve, label=name, look=look))
    panels = [Panel(title_of("lorenz_fixed"), TRAJECTORIES, TIME, found, "lorenz_fixed")]
    failures = [cell for machine in machines for cell in by(machine.failures("lorenz_fixed"), *KERNELS)]
    return Chart("Multi_GPU_unadaptive", "One generated kernel on different devices", panels, failures=failures)


def _chart(
    machine: Machine, name: str, title: str, experiments: Sequence[str], keep: Callable[[Timing], bool] = lambda _: True
) -> Chart:
    panels = [panel(list(filter(keep, machine.timings(e, any_device=True))), e) for e in experiments]
    with_peers = [e for e in experiments if any(x.contender not in KERNELS + ARRAYS for x in EXPERIMENTS[e].entrants)]
    ratios = table([machine.timings(experiment) for experiment in experiments])
    verdicts = [_beats_peers(machine, experiment) for experiment in with_peers]
    failures = list(filter(keep, machine.failures(*experiments)))
    return Chart(name, title, panels, verdicts=verdicts, ratios=ratios, failures=failures)


def _calls(machine: Machine) -> Iterator[Chart]:
    """What a user waits for, beyond the time on the device."""
    calls, firsts = [], []
    for experiment in CALLED:
        timings, title = machine.timings(experiment, any_device=True), title_of(experiment)
        drawn = curves([t for t in timings if t.call], lambda t: Point(t.n, t.call or t.time, t))
        calls.append(Panel(title, TRAJECTORIES, Axis("Time for the whole call", "seconds"), drawn, experiment))
        starts = sorted((line[0] for line in series(timings)), key=style.rank)
        waits = {t: seconds for t in starts if (seconds := machine.first_answers.get(code_of(t)))}
        rows = [row(t, Spread.of([seconds]), label(t, timings, t.who)) for t, seconds in waits.items()]
        firsts.append(Panel(title, None, Axis("Time to the first answer", "seconds"), rows, experiment))
    yield Chart("whole_call", "A whole call", calls, "Warm, from NumPy to NumPy, at equal tolerances.")
    note = "Loading, compiling and solving a small ensemble, with empty caches and the framework imported."
    yield Chart("first_answer", "The first answer", firsts, note)


def _row(comparison: Comparison) -> list[str]:
    sides = [
        cell
        for side in (comparison.first, comparison.second)
        for cell in (side.name, side.time.as_time(), words.error(side.record.error_worst))
    ]
    ratio = comparison.ratio.as_factor() if comparison.ratio else "–"
    return [words.workload(comparison.first.workload), words.size(comparison.first.n), *sides, ratio, comparison.basis]


def _beats_peers(machine: Machine, experiment: str, latency: bool = False) -> Verdict:
    claim = f"odefleet beats every peer in {'latency' if latency else 'throughput'} ({title_of(experiment)})"
    timings = [timing for timing in machine.timings(experiment) if timing.n == SMALL or not latency]
    comparisons = against_each(timings, lambda timing: timing.peer)
    if not any(latency or large([comparison.first]) for comparison in comparisons):
        return Verdict(claim, OURS)
    outcomes = {c: c.ratio.above_one if c.ratio else None for c in comparisons}
    shown = [c for c in comparisons if c is comparisons[0] or not outcomes[c]]
    peers = ", ".join(comparison.second.name for comparison in comparisons)
    return Verdict(claim, OURS, all_hold(outcomes.values()), f"{' '.join(map(str, shown))} Peers: {peers}.")


def _matches_handwritten(machine: Machine, experiment: str) -> Verdict:
    def matches(ratio: Spread) -> bool | None:
        return ratio.exceeds(1 / MATCHES)

    timings = large(machine.timings(experiment))
    claim = f"A generated kernel is at most {MATCHES - 1:.0%} slower than hand-written CUDA ({title_of(experiment)})"
    return judge(claim, PAPER, largest_pair(by(timings, *KERNELS), by(timings, HANDWRITTEN)), matches)
