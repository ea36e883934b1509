"""The paper's figures: time against ensemble size."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from harness.experiments import EXPERIMENTS
from harness.figures import style, words
from harness.figures.chart import TIME, TRAJECTORIES, Axis, Chart, Curve, Panel, Point, Table, curves, label, row
from harness.figures.ratios import Comparison, compare
from harness.figures.spread import Spread
from harness.figures.timings import (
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
HEADINGS = ("Workload", "Device", "Trajectories", "odefleet", "Against", "Their time ÷ ours", "Basis")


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
    on_devices = [own for timings in workloads for own in _by_device(timings)]
    return ratio_table([c for timings in on_devices for c in against_each(timings, lambda t: not t.ours)])


def ratio_table(comparisons: Sequence[Comparison]) -> Table:
    return Table(HEADINGS, [_row(c) for c in comparisons])


def charts(machine: Machine) -> Iterator[Chart]:
    def on_main_device(timing: Timing) -> bool:
        return timing.device == machine.device

    def ours_or_cpu(timing: Timing) -> bool:
        return timing.ours or timing.device == "cpu"

    fixed, adaptive = ("lorenz_fixed", "lorenz_rk4"), ("lorenz_adaptive", "lorenz_tight")
    stiff = ("robertson_rodas5p", "robertson_rosenbrock23", "robertson_rodas4")
    yield _chart(machine, "Lorenz_unadaptive", "Lorenz with fixed steps", fixed, on_main_device)
    yield _chart(machine, "Lorenz_adaptive", "Lorenz with adaptive steps", adaptive, on_main_device)
    yield _chart(machine, "CPU_Lorenz_unadaptive", "Kernels, arrays and threads: fixed steps", fixed[:1], ours_or_cpu)
    yield _chart(machine, "CPU_Lorenz_adaptive", "Kernels, arrays and threads: adaptive steps", adaptive, ours_or_cpu)
    yield _chart(machine, "CPU_Rober_adaptive", "A stiff problem", stiff)
    yield _chart(machine, "CPU_SDE_Linear", "A linear SDE", ("linear_sde",))
    yield _chart(machine, "CPU_SDE_MTK", "A reaction network SDE", ("reaction_sde",))
    yield from _calls(machine)


def devices(machines: Sequence[Machine]) -> Chart:
    """The one figure that spans machines, with a pattern of dashes for each device."""
    found: list[Curve] = []
    kernels = [by(machine.timings("lorenz_fixed", any_device=True), *KERNELS) for machine in machines]
    on_devices = [own for timings in kernels for own in _by_device(timings)]
    for own, dashes in zip(on_devices, itertools.cycle(style.DASHES)):
        has_twin = sum(other[0].hardware == own[0].hardware for other in on_devices) > 1
        place = own[0].hardware + (f" of {own[0].run.provenance.machine}" if has_twin else "")
        found += [Curve(f"{c.label}, {place}", replace(c.look, dashes=dashes), c.points) for c in panel(own).curves]
    panels = [Panel(title_of("lorenz_fixed"), TRAJECTORIES, TIME, found, "lorenz_fixed")]
    failures = [cell for machine in machines for cell in by(machine.failures("lorenz_fixed"), *KERNELS)]
    return Chart("Multi_GPU_unadaptive", "One generated kernel on different devices", panels, failures=failures)


def _by_device(timings: Sequence[Timing]) -> list[list[Timing]]:
    return sorted(grouped(timings, lambda timing: timing.hardware).values(), key=lambda own: own[0].device == "cpu")


def _chart(
    machine: Machine, name: str, title: str, experiments: Sequence[str], keep: Callable[[Timing], bool] = lambda _: True
) -> Chart:
    """Its ratios and verdicts come from the times that it draws, and from no others."""
    drawn = {e: list(filter(keep, machine.timings(e, any_device=True))) for e in experiments}
    verdicts = []
    for own in (own for timings in drawn.values() for own in _by_device(timings)):
        subject = words.workload(own[0].workload) + ("" if own[0].device == machine.device else ", on the CPU")
        verdicts += [_beats_peers(own, subject), _beats_peers(own, subject, latency=True)]
        verdicts += [_matches_handwritten(own, subject)]
    panels = [panel(timings, experiment) for experiment, timings in drawn.items()]
    failures = list(filter(keep, machine.failures(*experiments)))
    return Chart(name, title, panels, verdicts=verdicts, ratios=table(list(drawn.values())), failures=failures)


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


def _row(found: Comparison) -> list[str]:
    place = [words.workload(found.first.workload), found.first.device, words.size(found.first.n)]
    return [*place, found.first.result, found.second.result, found.factor, found.basis]


def _beats_peers(timings: Sequence[Timing], subject: str, latency: bool = False) -> Verdict:
    claim = f"odefleet beats every peer in {'latency' if latency else 'throughput'} ({subject})"
    timings = [timing for timing in timings if timing.n == SMALL or not latency]
    comparisons = against_each(timings, lambda timing: timing.peer)
    if not any(latency or large([comparison.first]) for comparison in comparisons):
        return Verdict(claim, OURS)
    outcomes = {c: c.ratio.above_one if c.ratio else None for c in comparisons}
    shown = [c for c in comparisons if c is comparisons[0] or not outcomes[c]]
    peers = ", ".join(comparison.second.name for comparison in comparisons)
    return Verdict(claim, OURS, all_hold(outcomes.values()), f"{' '.join(map(str, shown))} Peers: {peers}.")


def _matches_handwritten(timings: Sequence[Timing], subject: str) -> Verdict:
    claim = f"A generated kernel is at most {MATCHES - 1:.0%} slower than hand-written CUDA ({subject})"
    pair = largest_pair(by(large(timings), *KERNELS), by(timings, HANDWRITTEN))
    return judge(claim, PAPER, pair, lambda ratio: ratio.exceeds(1 / MATCHES))
