"""Why array code is slower than a kernel: the orders of jit and vmap, kernel launches, and the ladder between them."""

from __future__ import annotations

from collections.abc import Sequence

from scipy.stats import spearmanr

from harness.experiments import EXPERIMENTS
from harness.figures import style, words
from harness.figures.chart import ON_DEVICE, TIME, Axis, Chart, Curve, Panel, row
from harness.figures.ratios import level
from harness.figures.spread import NOISE, Spread
from harness.figures.sweeps import title_of
from harness.figures.timings import ARRAYS, KERNELS, SMALL, Machine, Timing, by, grouped, large, largest_pair, pair_at
from harness.figures.verdicts import OURS, PAPER, Verdict, judge

CORRELATED = 0.7
RUNGS_NOTE = (
    "torch: eager is plain tensor code, compiled adds torch.compile, and tuned takes several steps a compiled call; on "
    "a GPU it adds CUDA graphs to that (fused). jax: array keeps the state in one array, components keeps an array for "
    "each, and tuned also unrolls steps."
)


def jit_order(machine: Machine) -> Chart:
    def equal(ratio: Spread) -> bool | None:
        return True if level(ratio) else None if ratio.above_one is None else False

    timings = machine.timings("jit_order")
    outer, inner, both = (by(timings, "jax", variant=v) for v in ("default", "vmap(jit)", "jit(vmap(jit))"))
    beats, equals = "jit(vmap) beats vmap(jit) in", f"jit(vmap(jit)) equals jit(vmap), within {NOISE - 1:.0%}, in"
    verdicts = [
        judge(f"{beats} throughput", PAPER, largest_pair(large(outer), inner)),
        judge(f"{beats} latency", PAPER, pair_at(SMALL, outer, inner)),
        judge(f"{equals} throughput", PAPER, largest_pair(large(both), outer), equal),
        judge(f"{equals} latency", PAPER, pair_at(SMALL, both, outer), equal),
    ]
    return _by_size(machine, "jit_order", "The three orders of jit and vmap", "jit(vmap) is the default.", verdicts)


def ladder(machine: Machine) -> Chart:
    timings = large(machine.timings("ladder"))
    fusing = "fused" if machine.device == "cuda" else "default"  # on a CPU the default adds nothing to it
    eager, compiled, fused = (by(timings, "torch", variant=variant) for variant in ("eager", "compiled", fusing))
    plain_jax = by(timings, "jax", variant="array")
    arrays = [timing for timing in timings if timing.contender in ARRAYS]
    verdicts = [
        judge("Compiling speeds up plain torch code", OURS, largest_pair(compiled, eager)),
        judge("Fusing steps speeds up compiled torch code", OURS, largest_pair(fused, compiled)),
        judge("Splitting the state and fusing steps speed up JAX", OURS, largest_pair(by(timings, "jax"), plain_jax)),
        judge("One kernel beats the best array code measured", PAPER, largest_pair(by(timings, *KERNELS), arrays)),
    ]
    if machine.device == "cuda":
        graphs, plain = (by(machine.timings("ladder"), "torch", variant=variant) for variant in ("default", "fused"))
        verdicts += [judge("CUDA graphs cut torch's latency", OURS, pair_at(SMALL, graphs, plain))]
        verdicts += [_launches_set_throughput(machine)]
    return _by_size(machine, "ladder", "From plain array code to one kernel", RUNGS_NOTE, verdicts)


def launches(machine: Machine) -> Chart:
    counted = _in_order("launches", [timing for timing in machine.timings("launches") if timing.record.launches])
    counts = [row(timing, Spread.exactly(_count(timing)), _name(timing, "launches")) for timing in counted]
    panels = [
        Panel("Launches", None, Axis("Kernel launches in one solve", "count"), counts, "launches"),
        Panel(f"Time for {SMALL} trajectories", None, TIME, _times(counted, "launches"), "launches"),
    ]
    note = f"{title_of('launches')}. Counted by each framework's profiler, kernels inside CUDA graphs included."
    verdicts, failures = [_launches_set_latency(counted)], machine.failures("launches")
    return Chart("launches", "Kernel launches per solve", panels, note, verdicts, needs_gpu=True, failures=failures)


def _count(timing: Timing) -> int:
    return timing.record.launches or 0


def _name(timing: Timing, experiment: str) -> str:
    """Among its variants, a default needs a name too."""
    default = "jit(vmap)" if experiment == "jit_order" else "tuned"
    return f"{timing.name} [{default}]" if by([timing], *ARRAYS) else timing.name


def _times(timings: Sequence[Timing], experiment: str) -> list[Curve]:
    return [row(timing, timing.time, _name(timing, experiment)) for timing in _in_order(experiment, timings)]


def _in_order(experiment: str, timings: Sequence[Timing]) -> list[Timing]:
    """As the experiment lists its entrants."""
    places = {(e.contender, e.variant): place for place, e in enumerate(EXPERIMENTS[experiment].entrants)}
    return sorted(timings, key=lambda t: (places.get((t.contender, t.variant), len(places)), style.rank(t)))


def _by_size(machine: Machine, experiment: str, title: str, note: str, verdicts: Sequence[Verdict]) -> Chart:
    """A panel for each size, with a row for each entrant."""
    sizes = grouped(machine.timings(experiment), lambda timing: timing.n) or {SMALL: []}
    panels = [Panel(words.trajectories(n), None, TIME, _times(own, experiment), experiment) for n, own in sizes.items()]
    note = f"{title_of(experiment)}. {note} {ON_DEVICE}"
    return Chart(experiment, title, panels, note, verdicts, failures=machine.failures(experiment))


def _launches_set_latency(counted: Sequence[Timing]) -> Verdict:
    claim = "In a small ensemble, array code loses by its kernel launches"
    if len({_count(timing) for timing in counted}) < 3:
        return Verdict(claim, PAPER)
    fewest = min(counted, key=lambda timing: (_count(timing), timing.time.value))
    most = max(counted, key=_count)
    correlation = spearmanr([_count(t) for t in counted], [t.time.value for t in counted]).statistic
    extremes = judge(claim, PAPER, (fewest, most))
    evidence = (
        f"Over {len(counted)} contenders, launches and time have a rank correlation of {correlation:.2f}. "
        f"{fewest.name} makes {_count(fewest):,} and {most.name} {_count(most):,}. {extremes.evidence}"
    )
    return Verdict(claim, PAPER, None if extremes.holds and not correlation >= CORRELATED else extremes.holds, evidence)


def _launches_set_throughput(machine: Machine) -> Verdict:
    """A solve makes as many launches at any size, so its time at the smallest size bounds what they cost."""
    claim = "In a large ensemble, launches still take most of plain array code's time"
    eager = by(machine.timings("ladder"), "torch", variant="eager")
    if not large(eager) or eager[0].n != SMALL:
        return Verdict(claim, PAPER)
    small, big = eager[0], eager[-1]
    bound = small.time / big.time
    evidence = (
        f"{small.name} takes {small.time.as_time()} for {SMALL} trajectories and {big.time.as_time()} for "
        f"{words.size(big.n)}, so costs that do not grow with the ensemble are at most {bound.as_share()} of that."
    )
    return Verdict(claim, PAPER, bound.exceeds(0.5), evidence)
