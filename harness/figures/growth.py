"""Whether time and memory grow faster than the ensemble."""

from __future__ import annotations

from harness.experiments import EXPERIMENTS
from harness.figures import words
from harness.figures.chart import Axis, Chart, Panel, Table, on, row
from harness.figures.spread import Spread
from harness.figures.timings import Machine, series
from harness.figures.verdicts import OURS, Verdict, all_hold

ALLOWED = 1.1  # growth of the cost of one trajectory


def tenfold(machine: Machine) -> Chart:
    axis, panels, lines = Axis("Time per trajectory", "seconds", linear=True), [], []
    times: list[Spread] = []
    memories: list[Spread] = []
    for workload in EXPERIMENTS["tenfold"].workloads:
        found = series(timing for timing in machine.timings("tenfold") if timing.workload.label == workload.label)
        rows = [row(t, t.time / t.n, f"{t.name}, {words.size(t.n)}") for line in found for t in line]
        panels.append(Panel(words.workload(workload), None, axis, rows, "tenfold"))
        for small, big in (line for line in found if len(line) == 2):
            times.append(big.time / small.time / (big.n / small.n))
            before, after, memory = small.record.peak_bytes, big.record.peak_bytes, "–"
            if before and after:
                memories.append(Spread.exactly(after / before * small.n / big.n))
                memory = f"{words.digits(memories[-1].value)}×"
            lines.append([words.workload(workload), big.name, words.size(big.n), times[-1].as_factor(), memory])
    table = Table(("Workload", "Contender", "Trajectories", "Growth of time per trajectory", "Of memory"), lines)
    verdicts = [_verdict("Time", times), _verdict("Memory", memories)]
    title = on(machine, "Ten times the trajectories")
    return Chart("tenfold", title, panels, "", verdicts, table, failures=machine.failures(["tenfold"]))


def _verdict(cost: str, growths: list[Spread]) -> Verdict:
    claim = f"{cost} per trajectory grows by at most {ALLOWED - 1:.0%} in a tenfold ensemble"
    if not growths:
        return Verdict(claim, OURS)
    worst = max(growths, key=lambda growth: growth.value)
    evidence = f"The largest of {len(growths)} changes is {worst.as_factor()}."
    return Verdict(claim, OURS, all_hold((1 / growth).exceeds(1 / ALLOWED) for growth in growths), evidence)
