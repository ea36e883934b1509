"""Every figure, for every machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from harness.figures import arrays, ceiling, further, gain, growth, paper, precision, scaling, summary, sweeps, words
from harness.figures.chart import ON_DEVICE, PER_TRAJECTORY, TIME, Chart, Table
from harness.figures.corpus import Corpus, Stored
from harness.figures.current import current_corpora, current_runs
from harness.figures.timings import Machine, Timing, grouped, machines_of
from harness.results.records import Run

VERDICT_HEADINGS = ("Claim", "Made by", "Verdict", "Evidence", "Figure")


@dataclass(frozen=True)
class Findings:
    """What one machine shows. Only the main machine lists the figures that it has no data for."""

    machine: Machine
    charts: Sequence[Chart]
    corpus: Corpus
    superseded: Sequence[str]  # the machines that it stands in for

    @cached_property
    def standings(self) -> dict[str, list[summary.Standing]]:
        return summary.standings(self.machine)

    @property
    def summaries(self) -> dict[str, Table]:
        """By hardware."""
        return {hardware: summary.table(self.machine, rows) for hardware, rows in self.standings.items()}

    @property
    def verdicts(self) -> Table:
        """Those for which there are measurements, each with the first figure that gives it."""
        tested = grouped(((v, c.name) for c in self.charts for v in c.verdicts if v.tested), lambda pair: pair[0])
        return Table(
            VERDICT_HEADINGS, [[v.claim, v.source, v.outcome, v.evidence, own[0][1]] for v, own in tested.items()]
        )

    @property
    def sections(self) -> dict[str, Table]:
        """The tables that follow the summaries, by their titles."""
        missing = Table(("Figure", "Remedy"), [[c.name, c.supply] for c in self.charts if not c.sources])
        found = {"Verdicts": self.verdicts, **{f"Real models. {k}": table for k, table in self.corpus.tables.items()}}
        found["Notes on the real models"] = Table(("Note",), [[note] for note in self.corpus.notes])
        found |= {"Failed cells": self.failures, "Not measured": self.skips, "Figures without data": missing}
        return {title: table for title, table in found.items() if table.rows}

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


def findings(
    runs: Sequence[Run], overlays: paper.Overlays | None = None, main: str | None = None, corpora: Stored = ()
) -> list[Findings]:
    """The main machine first: the one named `main`, or else the GPU machine with the most cells."""
    runs, corpora = current_runs(runs), current_corpora(corpora)
    everywhere = machines_of([*(Run(facts) for facts, _ in corpora), *runs])
    names = {run.provenance.machine: machine for machine in everywhere for run in machine.runs}
    if main is not None and main not in names:
        raise ValueError(f"the results hold no machine {main!r}; they hold: {', '.join(names) or 'none'}")
    machines = [old for old in everywhere if not any(new.supersedes(old) for new in everywhere)]
    first = names[main] if main else machines[0] if machines else Machine("")
    machines, found = [first, *(machine for machine in machines if machine is not first)], []
    for machine in machines:
        hardware = {run.provenance.hardware for run in machine.runs}
        corpus = Corpus.of([(facts, entries) for facts, entries in corpora if facts.hardware in hardware])
        charts = [*corpus.charts(), *_charts(machine)]
        if machine is first:
            charts = [_headline(machine, corpus), *charts, sweeps.devices(machines)]
        else:
            charts = [chart for chart in charts if chart.sources]
        charts += list(further.charts(machine, _with_their_time(charts)))
        superseded = [old.name for old in everywhere if machine.supersedes(old) and old is not first]
        found.append(Findings(machine, [paper.overlay(c, overlays or {}) for c in charts], corpus, superseded))
    return found


def _with_their_time(charts: Sequence[Chart]) -> set[Timing]:
    """Those that a figure gives the time of, or that are measured only for a ratio."""
    timed = [p for c in charts for p in c.panels if p.y in (TIME, PER_TRAJECTORY, scaling.PER_STEP)]
    in_ratios = [chart for chart in charts if chart.name in ("gradient_cost", "gradient_cost_large", "tenfold")]
    shown = {point.source for panel in timed for point in panel.points if point.source}
    return shown.union(*(chart.sources for chart in in_ratios))


def _charts(machine: Machine) -> list[Chart]:
    claims = (ceiling.chart, arrays.jit_order, arrays.launches, arrays.ladder)
    scalings = (scaling.width, scaling.crossover, scaling.uneven, growth.tenfold)
    several = (*sweeps.charts(machine), *precision.charts(machine), *gain.charts(machine))
    return [*several, *(chart(machine) for chart in (*claims, *scalings))]


def _headline(machine: Machine, corpus: Corpus) -> Chart:
    """Lorenz at the same error, beside the real models. Without those, beside Lorenz at the same steps."""
    lorenz = replace(precision.panel(machine.timings("precision_lorenz")), experiment="precision_lorenz")
    if corpus.solved:
        panels, note = [lorenz, corpus.profile(), corpus.speed()], f"{corpus.note} {ON_DEVICE}"
    else:
        panels, note = [sweeps.panel(machine.timings("lorenz_fixed"), "lorenz_fixed"), lorenz], ON_DEVICE
    failures = [t for t in machine.failures(*(p.experiment for p in panels)) if t.device == machine.device]
    return Chart("headline", f"odefleet and its peers on {machine.hardware}", panels, note, failures=failures)
