"""A figure as plain data: what is drawn, tabulated and concluded, before any of it is rendered."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from harness.figures import style, words
from harness.figures.spread import QUARTILES_FROM, Spread
from harness.figures.timings import Machine, Timing, grouped, series
from harness.figures.verdicts import Verdict
from harness.results.loading import in_checkout
from harness.results.records import CAVEATS

SPREAD_NOTE = f"Medians, with bars for the quartiles (the range, below {QUARTILES_FROM} samples)."
TIMING_NOTE = "Times measured here are for data already on the device, warmed up and synchronised."


@dataclass(frozen=True)
class Axis:
    """`kind` sets the scale and the tick labels: size, states, seconds, error, count, factor or share."""

    label: str
    kind: str
    linear: bool = False  # rows are then bars from zero


TRAJECTORIES, TIME = Axis("Trajectories", "size"), Axis("Time for the ensemble", "seconds")


@dataclass(frozen=True)
class Point:
    x: float
    y: Spread
    source: Timing | None = None  # None for the paper's own timings


@dataclass(frozen=True)
class Curve:
    label: str
    look: style.Look
    points: Sequence[Point]


@dataclass(frozen=True)
class Panel:
    """Lines of `y` against `x`. Without `x`, each curve is a labelled row holding one point."""

    title: str
    x: Axis | None
    y: Axis
    curves: Sequence[Curve]
    experiment: str  # the one that supplies it
    rule: float | None = None  # a value of `y` to mark


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    panels: Sequence[Panel]
    note: str = ""
    verdicts: Sequence[Verdict] = ()
    table: Table | None = None
    needs_gpu: bool = False
    failures: Sequence[Timing] = field(default=(), repr=False)

    @property
    def sources(self) -> list[Timing]:
        return [p.source for panel in self.panels for curve in panel.curves for p in curve.points if p.source]

    @property
    def experiments(self) -> list[str]:
        return list(dict.fromkeys(panel.experiment for panel in self.panels))

    def supply(self, *experiments: str) -> str:
        """What to say in place of missing data."""
        bench = "nox -s bench --" if in_checkout() else "odefleet bench"
        command = f"{bench} --peers --experiment {','.join(experiments or self.experiments)}"
        return f"No data. {'On a machine with a GPU, run' if self.needs_gpu else 'Run'}: {command}"

    @property
    def caption(self) -> str:
        """The method, the failures that are left out, the hardware and the commits."""
        failed = grouped(self.failures, lambda t: t.name + (" on the CPU" if t.device == "cpu" else ""))
        counts = ", ".join(f"{name} ({len(cells)})" for name, cells in failed.items())
        parts = [self.note, TIMING_NOTE, SPREAD_NOTE, f"Failed cells, not drawn: {counts}." if failed else ""]
        return " ".join(filter(None, [*parts, where(self.sources)]))


def where(timings: Sequence[Timing]) -> str:
    runs = [timing.run.provenance for timing in timings]
    hardware = {
        f"{t.hardware}, hosted by {words.processor(facts.cpu, facts.cores)}" if t.device == "cuda" else t.hardware
        for t, facts in zip(timings, runs, strict=True)
    }
    hardware = {name for name in hardware if not any(other.endswith(f"hosted by {name}") for other in hardware)}
    commits = {facts.short_commit for facts in runs}
    sentences = [f"Hardware: {'; '.join(sorted(hardware))}.", f"Commit {', '.join(sorted(commits))}."]
    cells = set(timings)
    for caveat, how in CAVEATS.items():
        if count := sum(caveat in cell.record.caveats for cell in cells):
            sentences.append(f"Measured {how}: {count} of {len(cells)} cells.")
    return " ".join(sentences) if timings else ""


def label(timing: Timing, among: Iterable[Timing], name: str | None = None) -> str:
    """The name, and the device where `among` holds several."""
    name = name or timing.name
    devices = grouped({(t.device, t.hardware) for t in among}, lambda pair: pair[0])
    if len(devices[timing.device]) > 1:
        return f"{name}, {timing.hardware}"
    return name + (" on the CPU" if len(devices) > 1 and timing.device == "cpu" else "")


def curves(
    timings: Sequence[Timing],
    point: Callable[[Timing], tuple[float, Spread]],
    suffix: Callable[[Sequence[Timing]], str] = lambda _: "",
) -> list[Curve]:
    """A line for each series, ours first."""
    found, beside_gpu = [], any(timing.device == "cuda" for timing in timings)
    for line in sorted(series(timings), key=lambda line: style.rank(line[0])):
        points = sorted((Point(*point(timing), timing) for timing in line), key=lambda p: p.x)
        found.append(Curve(label(line[0], timings) + suffix(line), style.look(line[0], beside_gpu), points))
    return found


def row(timing: Timing, value: Spread, name: str | None = None) -> Curve:
    return Curve(name or timing.name, style.look(timing), [Point(timing.n, value, timing)])


def on(machine: Machine, title: str) -> str:
    return f"{title}: {machine.hardware}" if machine.cells else title
