"""The paper's central claim, that one kernel is 20 to 100 times as fast as vmap, for each kind of workload."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from harness.experiments import EXPERIMENTS
from harness.figures import words
from harness.figures.chart import ON_DEVICE, Axis, Chart, Panel, row
from harness.figures.ratios import Comparison, compare
from harness.figures.sweeps import ratio_table
from harness.figures.timings import (
    GRADIENTS,
    KERNELS,
    PRECISION,
    Machine,
    Timing,
    by,
    by_workload,
    grouped,
    largest_pair,
)
from harness.figures.verdicts import PAPER, Verdict

LEAST, MOST = 20, 100
FILLS_A_GPU = 2**15  # trajectories
GAIN = Axis("Its time ÷ the kernel's", "factor")
TUNED = {"jax": "tuned vmap in JAX", "torch": "tuned batched torch"}
LIBRARIES = {"diffrax": "Diffrax", "torchdiffeq": "torchdiffeq"}
# Kind of workload -> its problems. Saves and uneven ensembles make kinds of their own.
FIXED = {
    "fixed steps, 3 states": ("lorenz",),
    "SDEs": ("linear_sde", "reaction_sde"),
    "fixed steps, 4 to 256 states": ("lorenz96",),
    "dense matrices, 4 to 256 states": ("neural",),
}
ADAPTIVE = {
    "adaptive steps": ("lorenz", "pleiades", "van_der_pol"),
    "stiff, 3 states": ("robertson",),
    "stiff, 8 to 20 states": ("hires", "pollu"),
}
SAVES, UNEVEN = "many saves", "uneven step counts"
KINDS = (*FIXED, *ADAPTIVE, UNEVEN, SAVES)
_WORKLOADS = {w for name, e in EXPERIMENTS.items() if not name.startswith((PRECISION, GRADIENTS)) for w in e.workloads}
NOTE = (
    f"Each against the faster kernel, at the largest size that both reached. The paper finds {LEAST} to {MOST} times, "
    f"and the line marks {LEAST}. A kind of workload with models on both sides of it is undecided. {ON_DEVICE}"
)


def charts(machine: Machine) -> Iterator[Chart]:
    timings = [t for t in machine.measured if t.device == "cuda" and t.n >= FILLS_A_GPU and _kind(t)]
    timings.sort(key=lambda t: (KINDS.index(_kind(t)), len(t.workload.problem), t.workload.label))
    yield _chart("kernel_gain", "One kernel against tuned array code", TUNED, by_workload(timings))
    lorenz = by_workload(timing for timing in timings if timing.workload.problem == "lorenz")
    yield _chart("library_gain", "One kernel against the libraries that the paper timed", LIBRARIES, lorenz)


def _chart(name: str, title: str, rivals: Mapping[str, str], workloads: Sequence[Sequence[Timing]]) -> Chart:
    panels, verdicts, compared = [], [], []
    for contender, rival in rivals.items():
        pairs = filter(None, (largest_pair(by(found, *KERNELS), by(found, contender)) for found in workloads))
        comparisons = [compare(*pair) for pair in pairs]
        rows = [row(c.second, c.ratio, words.workload(c.first.workload), c.first) for c in comparisons if c.ratio]
        panels.append(Panel(f"Against {rival}", None, GAIN, rows, "lorenz_fixed", LEAST))
        for kind, alike in grouped(comparisons, lambda c: _kind(c.first)).items():
            verdicts.append(_verdict(f"A kernel is {LEAST} times as fast as {rival} ({kind})", alike))
        compared += comparisons
    return Chart(name, title, panels, NOTE, verdicts, ratio_table(compared), needs_gpu=True)


def _kind(timing: Timing) -> str:
    """Empty for any other workload, such as the further tolerances of a work-precision curve."""
    workload = timing.workload
    if replace(workload, n=1) not in _WORKLOADS:
        return ""
    if workload.saves:
        return SAVES
    if workload.ensemble in ("sorted", "shuffled"):
        return UNEVEN
    kinds = ADAPTIVE if workload.dt is None else FIXED
    return next((kind for kind, problems in kinds.items() if workload.problem.partition(":")[0] in problems), "")


def _verdict(claimed: str, comparisons: Sequence[Comparison]) -> Verdict:
    rated = sorted(((c.ratio.value, c) for c in comparisons if c.ratio), key=lambda pair: pair[0])
    ends = dict.fromkeys([rated[0][1], rated[-1][1]] if rated else comparisons[:1])
    evidence = " ".join(f"{words.workload(comparison.first.workload)}: {comparison}" for comparison in ends)
    if len(ends) > 1:
        evidence = f"From {words.digits(rated[0][0])}× to {words.digits(rated[-1][0])}×. {evidence}"
    outcomes = {c.ratio.exceeds(LEAST) if c.ratio else None for c in comparisons}
    return Verdict(claimed, PAPER, outcomes.pop() if len(outcomes) == 1 else None, evidence)
