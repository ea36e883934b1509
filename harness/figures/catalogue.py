"""Every figure, for every machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.figures import arrays, ceiling, further, gain, growth, paper, precision, scaling, summary, sweeps, words
from harness.figures.chart import Chart, Table, on
from harness.figures.timings import Machine, Timing, machines_of
from harness.figures.verdicts import MISSING
from harness.results.records import Run

VERDICT_HEADINGS = ("Claim", "Made by", "Verdict", "Evidence", "Figure")


@dataclass(frozen=True)
class Findings:
    """What one machine shows. Only the main machine lists the figures that it has no data for."""

    machine: Machine
    charts: Sequence[Chart]

    @property
    def summary(self) -> Table:
        return summary.table(self.machine)

    @property
    def verdicts(self) -> Table:
        rows = [[v.claim, v.source, v.outcome, v.evidence, c.name] for c in self.charts for v in c.verdicts]
        return Table(VERDICT_HEADINGS, rows)

    @property
    def tested(self) -> Table:
        """The verdicts for which there are measurements."""
        return Table(VERDICT_HEADINGS, [row for row in self.verdicts.rows if MISSING not in row])

    @property
    def failures(self) -> Table:
        failed = self.machine.failed
        rows = [[t.name, t.device, words.workload(t.workload), words.size(t.n), t.record.reason] for t in failed]
        return Table(("Contender", "Device", "Workload", "Trajectories", "Reason"), rows)

    @property
    def skips(self) -> Table:
        """Each contender that was asked for a problem and has no result on it, with its newest reason."""
        tried = {(timing.who, timing.device, timing.problem) for timing in self.machine.cells}
        asked = (Timing(record, run) for run in self.machine.runs for record in run.records)
        reasons = {(timing.who, timing.device, timing.problem): timing.record.reason for timing in asked}
        rows = {
            (who, device, words.proper(problem[0]), reason)
            for (who, device, problem), reason in reasons.items()
            if (who, device, problem) not in tried
        }
        return Table(("Contender", "Device", "Problem", "Reason"), sorted(rows))


def findings(runs: Sequence[Run], overlays: paper.Overlays | None = None, main: str | None = None) -> list[Findings]:
    """The main machine first: the one named `main`, or else the GPU machine with the most cells."""
    machines = machines_of(runs)
    names = {run.provenance.machine: machine for machine in machines for run in machine.runs}
    if main is not None and main not in names:
        raise ValueError(f"the results hold no machine {main!r}; they hold: {', '.join(names) or 'none'}")
    first = names[main] if main else machines[0] if machines else Machine("")
    found = [(first, [_headline(first), *_charts(first), sweeps.devices(machines)])]
    found += [(other, [c for c in _charts(other) if c.sources]) for other in machines if other is not first]
    for machine, charts in found:
        charts += list(further.charts(machine, _with_their_time(charts)))
    return [Findings(machine, [paper.overlay(c, overlays or {}) for c in charts]) for machine, charts in found]


def _with_their_time(charts: Sequence[Chart]) -> set[Timing]:
    panels = [panel for chart in charts for panel in chart.panels if panel.y.kind == "seconds"]
    return {point.source for panel in panels for curve in panel.curves for point in curve.points if point.source}


def _charts(machine: Machine) -> list[Chart]:
    claims = (
        arrays.jit_order,
        arrays.launches,
        arrays.ladder,
        gain.chart,
        scaling.width,
        scaling.crossover,
        scaling.uneven,
    )
    return [
        *sweeps.charts(machine),
        *(precision.chart(machine, name) for name in precision.NAMES),
        ceiling.chart(machine),
        *(claim(machine) for claim in claims),
        growth.tenfold(machine),
    ]


def _headline(machine: Machine) -> Chart:
    """The two views in which times may be compared directly: the same steps, and the same error."""
    fixed = sweeps.sweep_panel("lorenz_fixed", machine.timings("lorenz_fixed", any_device=True))
    adaptive = precision.panel(machine, "precision_lorenz", "worst")
    panels = [
        replace(fixed, title=f"Fixed steps, the same for all\n{fixed.title}"),
        replace(adaptive, title=f"Adaptive steps, by the error achieved\n{adaptive.title}"),
    ]
    panels = [panel for panel in panels if panel.curves] or panels
    failures = machine.failures(panel.experiment for panel in panels)
    return Chart("headline", on(machine, "Lorenz ensembles"), panels, "Lower is faster.", failures=failures)
