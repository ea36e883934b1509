"""A figure as plain data: what is drawn, tabulated and concluded, before any of it is rendered."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from harness.figures import style, words
from harness.figures.spread import Spread
from harness.figures.timings import Timed, Timing, grouped, series
from harness.figures.verdicts import Verdict
from harness.results.loading import in_checkout
from harness.results.records import CAVEATS

ON_DEVICE = "Times are for data already on the device, warmed up and synchronised."


@dataclass(frozen=True)
class Axis:
    label: str
    kind: Literal["size", "states", "seconds", "error", "count", "factor", "share"]  # sets the scale and the ticks

    def text(self, value: float) -> str:
        if self.kind == "factor":
            return f"{words.digits(value)}×"
        writers = {"seconds": words.duration, "share": words.percent, "error": words.error}
        return writers.get(self.kind, "{:,.0f}".format)(value)


TRAJECTORIES, STATES = Axis("Trajectories", "size"), Axis("States", "states")
TIME, PER_TRAJECTORY = Axis("Time for the ensemble", "seconds"), Axis("Time per trajectory", "seconds")


@dataclass(frozen=True)
class Point:
    x: float
    y: Spread
    source: Timing | None = None  # None for the paper's own timings
    against: Timing | None = None  # the other side of a ratio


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
    experiment: str = ""  # the one that supplies it
    rule: float | None = None  # a value of `y` to mark
    join: Literal["line", "steps", "none"] = "line"

    @property
    def points(self) -> list[Point]:
        return [point for curve in self.curves for point in curve.points]


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    panels: Sequence[Panel]
    note: str = ON_DEVICE
    verdicts: Sequence[Verdict] = ()
    ratios: Table | None = None
    needs_gpu: bool = False
    failures: Sequence[Timing] = field(default=(), repr=False)

    @property
    def drawn(self) -> list[Panel]:
        return [panel for panel in self.panels if panel.curves]

    @property
    def sources(self) -> list[Timing]:
        sides = (side for panel in self.panels for point in panel.points for side in (point.source, point.against))
        return list(dict.fromkeys(filter(None, sides)))

    @property
    def supply(self) -> str:
        """What to say in place of missing data."""
        bench = "nox -s bench --" if in_checkout() else "odefleet bench"
        experiments = ",".join(dict.fromkeys(panel.experiment for panel in self.panels))
        start = "On a machine with a GPU, run" if self.needs_gpu else "Run"
        return f"No data. {start}: {bench} --peers --experiment {experiments}"

    @property
    def caption(self) -> str:
        """What is shown and how it was measured, the failures that are left out, and the verdicts."""
        failed = grouped(self.failures, lambda timing: label(timing, [*self.sources, *self.failures]))
        counts = ", ".join(f"{name} ({len(cells)})" for name, cells in failed.items())
        parts = [f"{self.title}.", self.note, where(self.sources), f"Failed, and not drawn: {counts}." * bool(failed)]
        tested = grouped((verdict for verdict in self.verdicts if verdict.tested), lambda verdict: verdict.outcome)
        parts += [f"{outcome.capitalize()}: {'; '.join(v.claim for v in alike)}." for outcome, alike in tested.items()]
        return " ".join(filter(None, parts))

    @property
    def measurements(self) -> Table:
        """What is plotted, in words."""
        rows = []
        for panel in self.panels:
            for name, point in ((curve.label, point) for curve in panel.curves for point in curve.points):
                if source := point.source:
                    place = f"{panel.x.label}: {panel.x.text(point.x)}" if panel.x else words.trajectories(source.n)
                    value = point.y.as_time() if panel.y.kind == "seconds" else panel.y.text(point.y.value)
                    rows.append([panel.title, name, place, value, words.error(source.record.error_worst)])
        return Table(("Panel", "Curve", "At", "Value", "Worst error"), rows)


def where(timings: Sequence[Timing]) -> str:
    """The hardware, the commits, the spreads and the caveats."""
    if not timings:
        return ""
    hardware = {f"{t.hardware}, hosted by {t.host}" if t.device == "cuda" else t.hardware for t in timings}
    hardware = {name for name in hardware if not any(other.endswith(f"hosted by {name}") for other in hardware)}
    commits = {timing.run.provenance.short_commit for timing in timings}
    sentences = [f"Hardware: {'; '.join(sorted(hardware))}.", f"Commit {', '.join(sorted(commits))}."]
    lone = sum(timing.processes == 1 for timing in timings)
    if lone < len(timings):
        sentences.append("A time is the median of separate processes, and its spread their range.")
    if lone:
        sentences.append(f"Measured in one process, and so without a spread: {lone} of {len(timings)} cells.")
    for caveat, how in CAVEATS.items():
        if count := sum(caveat in timing.record.caveats for timing in timings):
            sentences.append(f"Measured {how}: {count} of {len(timings)} cells.")
    return " ".join(sentences)


def label(timing: Timing, among: Iterable[Timing], name: str | None = None) -> str:
    """The name, and the device where `among` holds several."""
    name = name or timing.name
    devices = grouped({(t.device, t.hardware) for t in among}, lambda pair: pair[0])
    if len(devices[timing.device]) > 1:
        return f"{name}, {timing.hardware}"
    return name + (" on the CPU" if len(devices) > 1 and timing.device == "cpu" else "")


def curves(
    timings: Sequence[Timed],
    point: Callable[[Timed], Point],
    lines: Callable[[Iterable[Timed]], Iterable[list[Timed]]] = series,
    name: Callable[[Timing], str] = lambda timing: timing.name,
) -> list[Curve]:
    """A curve for each of the `lines`, ours first."""
    found, beside_gpu = [], any(timing.device == "cuda" for timing in timings)
    for line in sorted(lines(timings), key=lambda line: style.rank(line[0])):
        points = sorted(map(point, line), key=lambda p: p.x)
        found.append(Curve(label(line[0], timings, name(line[0])), style.look(line[0], beside_gpu), points))
    return found


def row(timing: Timing, value: Spread, name: str | None = None, against: Timing | None = None) -> Curve:
    return Curve(name or timing.name, style.look(timing), [Point(timing.n, value, timing, against)])
