"""What changes the winner: the number of states, the size of the ensemble, and uneven step counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from harness.experiments import EXPERIMENTS, STATE_COUNTS
from harness.figures import style, words
from harness.figures.chart import STATES, TIME, TRAJECTORIES, Axis, Chart, Curve, Panel, Point, curves, row
from harness.figures.ratios import compare
from harness.figures.spread import Spread
from harness.figures.sweeps import ratio_table, title_of
from harness.figures.timings import ARRAYS, KERNELS, LARGE, Machine, Timing, by, fastest, grouped, largest_pair, series
from harness.figures.verdicts import OURS, PAPER, Verdict, all_hold, judge

CROSSED = ("lorenz_fixed", "lorenz_adaptive", "lorenz_tight", "robertson_rodas5p", "linear_sde", "reaction_sde")
PER_STEP = Axis("Time per step of one trajectory", "seconds")
WHOLE, RESIDENT = style.Look("#332288", "o", filled=True, width=1.6), style.Look("#666666", "o", "--")
ENSEMBLES = {"uniform": "One μ for all", "sorted": "μ from 0.1 to 100, in order", "shuffled": "The same, shuffled"}


def width(machine: Machine) -> Chart:
    experiments, panels, verdicts, compared = ("states_lorenz96", "states_neural"), [], [], []
    for experiment in experiments:
        timings, workload = _at_largest_size(machine.timings(experiment)), EXPERIMENTS[experiment].workloads[0]
        problem = workload.problem.partition(":")[0]
        title = words.workload(replace(workload, problem=problem))
        title += f", {words.trajectories(timings[0].n)}" if timings else ""
        drawn = curves(timings, lambda timing: Point(_states(timing), timing.time, timing))
        panels.append(Panel(title, STATES, TIME, drawn, experiment))
        widths = sorted(grouped(timings, _states).items())
        pairs = {k: pair for k, found in widths if (pair := largest_pair(by(found, *ARRAYS), by(found, *KERNELS)))}
        verdicts.append(_arrays_overtake(words.proper(problem), pairs))
        compared += [compare(kernel, array) for array, kernel in pairs.values()]
    title, failures = "Arrays against kernels as the system grows", machine.failures(*experiments)
    return Chart("width", title, panels, verdicts=verdicts, ratios=ratio_table(compared), failures=failures)


def crossover(machine: Machine) -> Chart:
    panels, onsets, outcomes = [], [], []
    for experiment in CROSSED:
        whole, resident = _gpu_gains(machine.timings(experiment, any_device=True))
        drawn = [curve for curve in (whole, resident) if curve.points]
        panels.append(Panel(title_of(experiment), TRAJECTORIES, Axis("CPU ÷ GPU time", "factor"), drawn, experiment, 1))
        if whole.points:
            last = whole.points[-1]
            onsets.append(f"{title_of(experiment)}: {_onset(whole.points)}; {last.y.as_factor()} at the largest.")
            # A GPU that is behind on a small ensemble may still overtake on a larger one.
            outcomes.append(last.y.above_one if last.y.above_one or last.x >= LARGE["cuda"] else None)
    verdict = Verdict("A whole call is faster on a GPU than on the CPU's threads once the ensemble is large", PAPER)
    if onsets:
        verdict = replace(verdict, holds=all_hold(outcomes), evidence=f"The GPU is ahead on {' '.join(onsets)}")
    note = (
        "The faster kernel on the GPU against odefleet numba on its host, with the same method and settings. Above 1 "
        "the GPU is faster. A whole call is a measured solve() from NumPy to NumPy."
    )
    failures = by(machine.failures(*CROSSED), *KERNELS)
    return Chart("crossover", "GPU against CPU", panels, note, [verdict], needs_gpu=True, failures=failures)


def uneven(machine: Machine) -> Chart:
    timings = sorted((t for t in _at_largest_size(machine.timings("uneven")) if t.record.steps_mean), key=style.rank)
    panels = []
    for ensemble, title in ENSEMBLES.items():
        own = [timing for timing in timings if timing.workload.ensemble == ensemble]
        if own:
            title += f"\nmean {own[0].record.steps_mean:,.0f} steps, most {own[0].record.steps_max or 0:,}"
        rows = [row(timing, _per_step(timing)) for timing in own]
        panels.append(Panel(title, None, PER_STEP, rows, "uneven"))
    costs = {line[0]: {t.workload.ensemble: _per_step(t) for t in line} for line in series(timings)}
    size = f", {words.trajectories(timings[0].n)}" if timings else ""
    workload = replace(EXPERIMENTS["uneven"].workloads[0], ensemble="sweep", spread=None)
    note = f"{words.workload(workload)}{size}. The ensembles differ in work, so times are per attempted step."
    verdicts = [_arrays_pay_more(costs, "sorted"), _arrays_pay_more(costs, "shuffled"), _sorting_helps(timings)]
    return Chart("uneven", "What uneven step counts cost", panels, note, verdicts, failures=machine.failures("uneven"))


def _at_largest_size(timings: Sequence[Timing]) -> list[Timing]:
    return [timing for timing in timings if timing.n == timings[-1].n]


def _states(timing: Timing) -> int:
    return int(timing.workload.problem.partition(":")[2])


def _arrays_overtake(problem: str, pairs: Mapping[int, tuple[Timing, Timing]]) -> Verdict:
    claim = f"Arrays overtake kernels by {STATE_COUNTS[-1]} states ({problem})"
    if not pairs:
        return Verdict(claim, PAPER)
    at = {states: judge(claim, PAPER, pair) for states, pair in pairs.items()}
    widest, ahead = max(at), list(takewhile(lambda states: at[states].holds, sorted(at, reverse=True)))
    onset = f"Arrays lead from {ahead[-1]} states. " if ahead else ""
    holds = at[widest].holds if ahead or widest >= STATE_COUNTS[-1] else None
    return Verdict(
        claim, PAPER, holds, f"{onset}The widest system that both ran has {widest} states. {at[widest].evidence}"
    )


def _gpu_gains(timings: Sequence[Timing]) -> tuple[Curve, Curve]:
    """CPU time over GPU time by size: for whole calls, and for data on the device."""
    on_cpu = max(series(t for t in by(timings, "numba") if t.device == "cpu"), key=len, default=[])
    whole, resident = [], []
    for cpu in on_cpu:
        kernels = [t for t in by(timings, *KERNELS) if (t.device, t.n) == ("cuda", cpu.n) and compare(t, cpu).ratio]
        calls = [Point(cpu.n, cpu.call / gpu.call, gpu, cpu) for gpu in kernels if cpu.call and gpu.call]
        whole += sorted(calls, key=lambda point: point.y.value)[-1:]
        if gpu := fastest(kernels):
            resident.append(Point(cpu.n, cpu.time / gpu.time, gpu, cpu))
    return Curve("Whole call", WHOLE, whole), Curve("Data already on the device", RESIDENT, resident)


def _onset(points: Sequence[Point]) -> str:
    """The size from which the GPU stays ahead."""
    ahead = list(takewhile(lambda point: point.y.above_one, reversed(points)))
    if not ahead:
        return f"not at {words.size(int(points[-1].x))}, the largest size"
    return f"from {words.size(int(ahead[-1].x))}" + (", the smallest size" if len(ahead) == len(points) else "")


def _per_step(timing: Timing) -> Spread:
    return timing.time / (timing.n * (timing.record.steps_mean or 0))


def _arrays_pay_more(costs: Mapping[Timing, Mapping[str, Spread]], ensemble: str) -> Verdict:
    claim = f"Uneven step counts cost arrays more than kernels ({ensemble})"
    factors = {who: cost[ensemble] / cost["uniform"] for who, cost in costs.items() if {ensemble, "uniform"} <= {*cost}}
    pairs = [(array, kernel) for array in by(factors, *ARRAYS) for kernel in by(factors, *KERNELS)]
    if not pairs:
        return Verdict(claim, OURS)
    each = ", ".join(f"{who.name} {factor.as_factor()}" for who, factor in factors.items())
    holds = all_hold((factors[array] / factors[kernel]).above_one for array, kernel in pairs)
    return Verdict(claim, OURS, holds, f"Time per step over that of the uniform ensemble: {each}.")


def _sorting_helps(timings: Sequence[Timing]) -> Verdict:
    claim = "Sorting an uneven ensemble speeds up a kernel"
    kernels = grouped(by(timings, *KERNELS), lambda timing: timing.workload.ensemble)
    ordered = fastest(kernels.get("sorted", []))
    shuffled = ordered and fastest(by(kernels.get("shuffled", []), ordered.contender))
    if not (ordered and shuffled):
        return Verdict(claim, OURS)
    ratio = shuffled.time / ordered.time
    evidence = f"On the same trajectories, {ordered.name} takes {ratio.as_factor()} as long shuffled as sorted."
    return Verdict(claim, OURS, ratio.above_one, evidence)
