"""What changes the winner: the number of states, the size of the ensemble, and uneven step counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from harness.experiments import EXPERIMENTS, STATE_COUNTS
from harness.figures import style, words
from harness.figures.chart import TIME, TRAJECTORIES, Axis, Chart, Curve, Panel, Point, Table, curves, on, row
from harness.figures.ratios import compare
from harness.figures.spread import Spread
from harness.figures.sweeps import title_of
from harness.figures.timings import ARRAYS, KERNELS, Machine, Timing, by, fastest, grouped, large, largest_pair, series
from harness.figures.verdicts import OURS, PAPER, Verdict, all_hold, judge

CROSSED = ("lorenz_fixed", "lorenz_adaptive", "lorenz_tight", "robertson_rodas5p", "linear_sde", "reaction_sde")
ENSEMBLES = {"uniform": "One μ for all", "sorted": "μ from 0.1 to 100, in order", "shuffled": "The same, shuffled"}


def width(machine: Machine) -> Chart:
    experiments, panels, verdicts, lines = ("states_lorenz96", "states_neural"), [], [], []
    for experiment in experiments:
        timings, workload = _at_largest_size(machine.timings(experiment)), EXPERIMENTS[experiment].workloads[0]
        problem = workload.problem.partition(":")[0]
        title = words.workload(replace(workload, problem=problem))
        title += f", {words.size(timings[0].n)} trajectories" if timings else ""
        drawn = curves(timings, lambda timing: (_states(timing), timing.time))
        panels.append(Panel(title, Axis("States", "states"), TIME, drawn, experiment))
        widths = sorted(grouped(timings, _states).items())
        pairs = {k: pair for k, found in widths if (pair := largest_pair(by(found, *ARRAYS), by(found, *KERNELS)))}
        verdicts.append(_arrays_overtake(words.proper(problem), pairs))
        for states, (array, kernel) in pairs.items():
            ratio = compare(array, kernel).ratio
            sides = [array.name, array.time.as_time(), kernel.name, kernel.time.as_time()]
            lines.append([words.proper(problem), str(states), *sides, ratio.as_factor() if ratio else "–"])
    headings = ("Problem", "States", "Best arrays", "Time", "Best kernel", "Time", "Kernel ÷ arrays, same steps")
    title = on(machine, "Arrays against kernels as the system grows")
    return Chart("width", title, panels, "", verdicts, Table(headings, lines), failures=machine.failures(experiments))


def crossover(machine: Machine) -> Chart:
    panels, lines, outcomes = [], [], []
    for experiment in CROSSED:
        drawn = _gpu_gains(machine.timings(experiment, any_device=True))
        panels.append(
            Panel(title_of(experiment), TRAJECTORIES, Axis("CPU time ÷ GPU time", "factor"), drawn, experiment, 1)
        )
        if drawn:
            last = drawn[0].points[-1]
            onsets = [_onset(curve.points) for curve in drawn]
            lines.append([title_of(experiment), *onsets, words.size(int(last.x)), last.y.as_factor()])
            # A GPU that is behind on a small ensemble may still overtake on a larger one.
            outcomes.append(last.y.above_one or (last.y.above_one if last.source and large([last.source]) else None))
    verdict = Verdict("A GPU beats the CPU's threads once the ensemble is large enough", PAPER)
    if lines:
        evidence = " ".join(f"{line[0]}: {line[1]}; with transfers, {line[2]}." for line in lines)
        verdict = replace(verdict, holds=all_hold(outcomes), evidence=f"The GPU is ahead as follows. {evidence}")
    cpus = {t.hardware for e in CROSSED for t in by(machine.timings(e, any_device=True), "numba") if t.device == "cpu"}
    note = (
        f"The fastest kernel on the GPU against odefleet numba on {' or '.join(sorted(cpus))}, at matched error. "
        "Above 1 the GPU is faster. The dashed curves add each side's upload and download."
    )
    table = Table(("Workload", "GPU ahead", "With transfers", "Largest ensemble", "CPU ÷ GPU there"), lines)
    title, failures = on(machine, "GPU against CPU"), by(machine.failures(CROSSED), *KERNELS)
    return Chart("crossover", title, panels, note, [verdict], table, needs_gpu=True, failures=failures)


def uneven(machine: Machine) -> Chart:
    timings = sorted((t for t in _at_largest_size(machine.timings("uneven")) if t.record.steps_mean), key=style.rank)
    panels = []
    for ensemble, title in ENSEMBLES.items():
        own = [timing for timing in timings if timing.workload.ensemble == ensemble]
        if own:
            title += f"\nmean {own[0].record.steps_mean:,.0f} steps, most {own[0].record.steps_max or 0:,}"
        rows = [row(timing, _per_step(timing)) for timing in own]
        panels.append(Panel(title, None, Axis("Time per step of one trajectory", "seconds"), rows, "uneven"))
    costs = {line[0]: {t.workload.ensemble: _per_step(t) for t in line} for line in series(timings)}
    lines = [
        [who.name, *(cost[e].as_time() if e in cost else "–" for e in ENSEMBLES)]
        + [
            (cost[e] / cost["uniform"]).as_factor() if {e, "uniform"} <= {*cost} else "–"
            for e in ("sorted", "shuffled")
        ]
        for who, cost in costs.items()
    ]
    headings = ("Contender", "Uniform, per step", "Sorted", "Shuffled", "Sorted ÷ uniform", "Shuffled ÷ uniform")
    size = f", {words.size(timings[0].n)} trajectories" if timings else ""
    workload = replace(EXPERIMENTS["uneven"].workloads[0], ensemble="sweep", spread=None)
    note = f"{words.workload(workload)}{size}. The ensembles differ in work, so times are per attempted step."
    verdicts = [_arrays_pay_more(costs, "sorted"), _arrays_pay_more(costs, "shuffled"), _sorting_helps(timings)]
    title, failures = on(machine, "What uneven step counts cost"), machine.failures(["uneven"])
    return Chart("uneven", title, panels, note, verdicts, Table(headings, lines), failures=failures)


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


def _gpu_gains(timings: Sequence[Timing]) -> list[Curve]:
    """CPU time over GPU time by size, without and with transfers."""
    best = fastest(timing for timing in by(timings, *KERNELS) if timing.device == "cuda")
    on_cpu = max(series(t for t in by(timings, "numba") if t.device == "cpu"), key=len, default=[])
    if best is None:
        return []
    on_gpu = {timing.n: timing for timing in by(timings, best.contender) if timing.device == "cuda"}
    matched = [c for cpu in on_cpu if cpu.n in on_gpu and (c := compare(on_gpu[cpu.n], cpu)).ratio]
    if not matched:
        return []
    resident = [Point(c.first.n, c.second.time / c.first.time, c.first) for c in matched]
    moved = [Point(c.first.n, _with_transfers(c.second) / _with_transfers(c.first), c.first) for c in matched]
    look = style.look(best)
    return [Curve(best.name, look, resident), Curve(f"{best.name}, with transfers", replace(look, dashes="--"), moved)]


def _with_transfers(timing: Timing) -> Spread:
    return timing.time + ((timing.record.upload_seconds or 0) + (timing.record.download_seconds or 0))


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
