"""A corpus of real models: a performance profile, and speed against the number of states."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from harness.experiments.corpus import entries, summary
from harness.experiments.corpus.entries import Entry
from harness.figures import style, words
from harness.figures.chart import (
    ON_DEVICE,
    PER_TRAJECTORY,
    STATES,
    Axis,
    Chart,
    Curve,
    Panel,
    Point,
    Table,
    curves,
    label,
)
from harness.figures.spread import Spread
from harness.figures.timings import Timing, grouped
from harness.results.records import Cell, Provenance, Record, Run, has_further_caveats
from harness.workload import Workload

Stored = Sequence[tuple[Provenance, Sequence[Entry]]]


def load(folder: Path) -> Stored:
    """Every corpus run in a results folder, oldest commit first."""
    runs = [entries.read(path) for path in sorted(folder.rglob(f"*{entries.SUFFIX}"))]
    return sorted(runs, key=lambda run: run[0].commit_date)


class Attempt(Timing):
    """An entry, in the shape that the figures know."""

    def __init__(self, entry: Entry, facts: Provenance) -> None:
        name, _, device = entry.entrant.rpartition("/")
        contender, _, variant = name.removesuffix("]").partition("[")
        rtol = entry.rtol or entry.wanted_error
        workload = Workload(entry.model, entry.method or "auto", "float64", entry.n or 1, None, rtol, rtol)
        cell = Cell(contender, "default" if variant in ("", "compiled") else variant, device, workload)
        record = Record(cell, "ok", entry.reason, samples=entry.samples, error_worst=entry.error, caveats=entry.caveats)
        super().__init__(record, Run(facts))
        self.entry = entry


@dataclass(frozen=True)
class Corpus:
    """The newest entry of each model and contender on one machine."""

    attempts: Sequence[Attempt] = ()

    @classmethod
    def of(cls, stored: Stored) -> Corpus:
        standing: dict[object, Attempt] = {}
        for facts, entry in ((facts, entry) for facts, found in stored for entry in found):
            earlier = standing.get((entry.question, entry.entrant))
            if earlier is None or _replaces(entry, earlier.entry):
                standing[entry.question, entry.entrant] = Attempt(entry, facts)
        return cls(sorted(standing.values(), key=lambda attempt: (attempt.entry.question, attempt.entry.entrant)))

    @cached_property
    def solved(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.entry.status == "ok"]

    @cached_property
    def by_model(self) -> dict[object, list[Attempt]]:
        """Who solved each, of the models that anyone solved."""
        return grouped(self.solved, lambda attempt: attempt.entry.question)

    @property
    def tables(self) -> dict[str, Table]:
        found = summary.tables([attempt.entry for attempt in self.attempts])
        return {title: Table(headings, rows) for title, headings, rows in found}

    @property
    def notes(self) -> list[str]:
        return summary.notes([attempt.entry for attempt in self.attempts]) if self.attempts else []

    @property
    def note(self) -> str:
        """Who solved how many: a curve that ends low may have failed, or may not have been able to start."""
        errors = words.listed(words.setting(attempt.entry.wanted_error) for attempt in self.solved)
        counts = []
        for own in _entrants(self._tried):
            solved = sum(attempt.entry.status == "ok" for attempt in own)
            skipped = sum(attempt.entry.status == "skipped" for attempt in own)
            name = label(own[0], self._tried, own[0].who)
            counts.append(
                f"{name} {solved} of {len(own)}" + (f" ({skipped} that it cannot take here)" if skipped else "")
            )
        return (
            f"On a real model, each contender takes the loosest tolerance that meets an error of {errors}. Models that "
            f"nobody solved are left out. Solved, of those that each was given: {'; '.join(counts)}."
        )

    @property
    def _tried(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.entry.question in self.by_model]

    def profile(self) -> Panel:
        """As Dolan and Moré define it, except that a model which a run never reached counts against nobody."""
        best = {model: max(attempt.throughput for attempt in own) for model, own in self.by_model.items()}
        factors = {attempt: best[attempt.entry.question] / attempt.throughput for attempt in self.solved}
        points: dict[Attempt, Point] = {}
        for own in _entrants(self._tried):
            ordered = sorted((attempt for attempt in own if attempt in factors), key=lambda a: factors[a])
            points |= {a: Point(factors[a], Spread.exactly(k / len(own)), a) for k, a in enumerate(ordered, 1)}
        end, drawn = 1.5 * max(factors.values()), []
        for curve in _curves(self.solved, lambda attempt: points[attempt]):
            rising = sorted(curve.points, key=lambda point: point.y.value)
            start = Point(rising[0].x, Spread.exactly(0))
            drawn.append(replace(curve, points=[start, *rising, Point(end, rising[-1].y)]))
        x, y = Axis("Time ÷ the fastest contender's", "factor"), Axis("Models solved within that factor", "share")
        return Panel(f"{len(self.by_model)} real models: performance profile", x, y, drawn, join="steps")

    def speed(self) -> Panel:
        drawn = _curves(self.solved, lambda a: Point(max(a.entry.states, 1), a.time / a.n, a))
        return Panel(f"{len(self.by_model)} real models: speed by size", STATES, PER_TRAJECTORY, drawn, join="none")

    def charts(self) -> Iterator[Chart]:
        if not self.solved:
            return
        note = f"{self.note} {ON_DEVICE}"
        yield Chart("corpus", "Real models at one error", [self.profile(), self.speed()], note)
        waits = {a: seconds for a in self.solved if (seconds := a.entry.first_answer_seconds)}
        drawn = _curves(list(waits), lambda a: Point(max(a.entry.states, 1), Spread.of([waits[a]]), a))
        panel = Panel("Real models", STATES, Axis("Time to the first answer", "seconds"), drawn, join="none")
        note = "Loading, compiling and solving a small ensemble, with empty caches, for the models that each solved."
        if drawn:
            yield Chart("corpus_first_answer", "The first answer to a real model", [panel], note)


def _curves(attempts: Sequence[Attempt], point: Callable[[Attempt], Point]) -> list[Curve]:
    return curves(attempts, point, _entrants, lambda attempt: attempt.who)


def _replaces(entry: Entry, earlier: Entry) -> bool:
    if "skipped" in (entry.status, earlier.status):
        return earlier.status == "skipped"
    return not has_further_caveats(entry.caveats, earlier.caveats)


def _entrants(attempts: Iterable[Attempt]) -> list[list[Attempt]]:
    return list(grouped(sorted(attempts, key=style.rank), lambda attempt: attempt.entry.entrant).values())
