"""Fixed-step results as a share of the device's multiply-add rate."""

from __future__ import annotations

from collections.abc import Sequence

from harness.figures import style, words
from harness.figures.chart import Axis, Chart, Panel, row
from harness.figures.spread import Spread
from harness.figures.sweeps import title_of
from harness.figures.timings import KERNELS, Machine, Timing, by, fastest, large, series
from harness.figures.verdicts import OURS, Verdict

DRAWN = ("lorenz_fixed", "lorenz_rk4", "linear_sde", "reaction_sde")
NEAR = 0.8
NOTE = (
    "Instructions of a step, counted from odefleet's graph, over the device's measured multiply-add rate. Others "
    "running the same method are credited with the same count. Each is shown at its largest ensemble."
)


def shares(timings: Sequence[Timing]) -> list[tuple[Timing, Spread]]:
    """For one workload, each series at its largest size."""
    counted = fastest(timing for timing in timings if timing.ours and timing.share)
    if counted is None or counted.share is None:
        return []
    at_ceiling = counted.share.value / counted.throughput  # seconds a trajectory
    last = sorted((line[-1] for line in series(timings) if line[-1].method == counted.method), key=style.rank)
    return [(timing, timing.share or at_ceiling * timing.n / timing.time) for timing in last]


def chart(machine: Machine) -> Chart:
    axis, panels = Axis("Share of the multiply-add ceiling", "share"), []
    for experiment in DRAWN:
        rows = [row(timing, share) for timing, share in shares(machine.timings(experiment))]
        panels.append(Panel(title_of(experiment), None, axis, rows, experiment, rule=1))
    title, failures = "Distance from the arithmetic limit", machine.failures(*DRAWN)
    return Chart("ceiling", title, panels, NOTE, [_verdict(machine)], failures=failures)


def _verdict(machine: Machine) -> Verdict:
    claim = f"A generated kernel reaches {NEAR:.0%} of the multiply-add ceiling ({title_of(DRAWN[0])})"
    best = fastest(line[-1] for line in series(large(by(machine.timings(DRAWN[0]), *KERNELS))))
    if best is None or (share := best.share) is None:
        return Verdict(claim, OURS)
    rate = words.digits((best.run.fma_rate(best.record.cell) or 0) / 1e9)
    evidence = (
        f"At {words.size(best.n)} trajectories {best.name} reaches {share.as_share()} of {rate} billion instructions "
        f"a second, at {best.record.operations_per_step} a step."
    )
    if share.high > 1:
        return Verdict(claim, OURS, None, f"{evidence} A share over 100% means that the count or the rate is wrong.")
    return Verdict(claim, OURS, share.exceeds(NEAR), evidence)
