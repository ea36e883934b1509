"""Whether time and memory grow faster than the ensemble."""

from __future__ import annotations

from harness.figures import words
from harness.figures.chart import Axis, Chart, Panel, row
from harness.figures.spread import Spread
from harness.figures.timings import Machine, by_workload, series
from harness.figures.verdicts import OURS, Verdict, all_hold

ALLOWED = 1.1  # growth of the cost of one trajectory


def tenfold(machine: Machine) -> Chart:
    pairs = [line for own in by_workload(machine.timings("tenfold")) for line in series(own) if len(line) == 2]
    times, memories = [], []
    for small, big in pairs:
        name = f"{big.name}, {words.workload(big.workload)}"
        times.append(row(big, big.time / small.time / (big.n / small.n), name, small))
        if small.record.peak_bytes and big.record.peak_bytes:
            growth = big.record.peak_bytes / small.record.peak_bytes * small.n / big.n
            memories.append(row(big, Spread.exactly(growth), name, small))
    axis = Axis("Cost per trajectory, after ÷ before", "share")
    panels = [Panel(cost, None, axis, rows, "tenfold", 1) for cost, rows in (("Time", times), ("Memory", memories))]
    verdicts, failures = list(map(_verdict, panels)), machine.failures("tenfold")
    return Chart("tenfold", "Ten times the trajectories", panels, verdicts=verdicts, failures=failures)


def _verdict(panel: Panel) -> Verdict:
    claim = f"{panel.title} per trajectory grows by at most {ALLOWED - 1:.0%} in a tenfold ensemble"
    growths = [point.y for point in panel.points]
    if not growths:
        return Verdict(claim, OURS)
    worst = max(growths, key=lambda growth: growth.value)
    evidence = f"The largest of {len(growths)} changes is {worst.as_factor()}."
    return Verdict(claim, OURS, all_hold((1 / growth).exceeds(1 / ALLOWED) for growth in growths), evidence)
