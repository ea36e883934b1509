"""Work-precision: time against the error that was achieved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.experiments import EXPERIMENTS
from harness.figures import words
from harness.figures.chart import Axis, Chart, Panel, Table, curves, on
from harness.figures.ratios import ERROR_FACTOR, MEASURES, Match, error_of, match, standing
from harness.figures.timings import Machine, Timing, grouped, series
from harness.figures.verdicts import OURS, Verdict, all_hold

NAMES = tuple(f"precision_{problem}" for problem in ("lorenz", "pleiades", "robertson", "hires"))
HEADINGS = ("Error measure", "odefleet", "Against", "At error", "Their time ÷ ours", "Common errors", "Ratio over them")


@dataclass(frozen=True)
class Contest:
    """Our fastest curve against a rival's on the same device and ensemble."""

    ours: Timing
    rival: Timing
    measure: str
    match: Match | None
    pooled: bool = False  # each side's curve holds several methods

    @property
    def our_name(self) -> str:
        return self.ours.who if self.pooled else self.ours.name

    @property
    def rival_name(self) -> str:
        return self.rival.who if self.pooled else self.rival.name


def title_of(experiment: str) -> str:
    workload = EXPERIMENTS[experiment].workloads[0]
    return f"{words.proper(workload.problem)}, {words.proper(workload.method)}, {workload.dtype}"


def contests(machine: Machine, experiment: str, measure: str) -> list[Contest]:
    """The closest rival first, and those that share no error with us last."""
    return _contests(series(_at_one_size(machine.timings(experiment))), measure)


def contests_across_methods(timings: Sequence[Timing], measure: str) -> list[Contest]:
    """For each device and size, with each contender's points from all its methods."""
    found = []
    for alike in grouped(timings, lambda timing: (timing.hardware, timing.n)).values():
        lines = [_worthwhile(line, measure) for line in grouped(alike, lambda timing: timing.who).values()]
        found += [replace(contest, pooled=True) for contest in _contests(lines, measure)]
    return found


def _worthwhile(timings: Sequence[Timing], measure: str) -> list[Timing]:
    """Without the points that another method beats at a matched error, lest a slow one stand for the curve's end."""

    def beats(a: Timing, b: Timing) -> bool:
        matched = error_of(a, measure) <= ERROR_FACTOR * error_of(b, measure)
        return a.method != b.method and matched and a.time.value < b.time.value

    return [timing for timing in timings if not any(beats(other, timing) for other in timings)]


def _contests(lines: Sequence[Sequence[Timing]], measure: str) -> list[Contest]:
    # A curve of one point can match nobody, so it stands for us only if there is no other.
    our_lines = [line for line in lines if line[0].ours]
    ours = min(our_lines, key=lambda line: (len(line) < 2, min(t.time.value / t.n for t in line)), default=None)
    if ours is None:
        return []
    rivals = [line for line in lines if not line[0].ours and line[0].n == ours[0].n]
    found = [Contest(ours[0], line[0], measure, match(ours, line, measure)) for line in rivals]
    return sorted(found, key=lambda contest: contest.match.ratio.value if contest.match else float("inf"))


def error_axis(measure: str) -> Axis:
    return Axis(f"{measure.capitalize()} scaled error against the reference", "error")


def table(held: Sequence[Contest]) -> Table:
    return Table(HEADINGS, [_row(contest) for contest in held])


def panel(machine: Machine, experiment: str, measure: str) -> Panel:
    timings = [t for t in _at_one_size(machine.timings(experiment, any_device=True)) if error_of(t, measure) > 0]
    usual = max((timing.n for timing in timings), default=0)

    def size(line: Sequence[Timing]) -> str:
        return f", {words.size(line[0].n)} trajectories" if line[0].n != usual else ""

    lines = curves(timings, lambda t: (error_of(t, measure), t.time / t.n), size)
    title = title_of(experiment) + (f", {words.size(usual)} trajectories" if usual else "")
    return Panel(title, error_axis(measure), Axis("Time per trajectory", "seconds"), lines, experiment)


def chart(machine: Machine, experiment: str) -> Chart:
    workloads = EXPERIMENTS[experiment].workloads
    held = [contest for measure in MEASURES for contest in contests(machine, experiment, measure)]
    return Chart(
        experiment,
        on(machine, "Time against achieved error"),
        [panel(machine, experiment, measure) for measure in MEASURES],
        f"A point for each rtol of {', '.join(words.setting(w.rtol) for w in workloads)}. Lower left is better.",
        [verdict(title_of(experiment), [contest for contest in held if contest.rival.peer])],
        table(held),
        failures=machine.failures([experiment]),
    )


def _at_one_size(timings: Sequence[Timing]) -> list[Timing]:
    """Of each series, the ensemble size with the most tolerances: times at different sizes make no curve."""
    sizes = (grouped(line, lambda timing: timing.n).values() for line in series(timings))
    return [timing for groups in sizes for timing in max(groups, key=lambda group: (len(group), group[0].n))]


def _row(contest: Contest) -> list[str]:
    names, found = [contest.measure, contest.our_name, contest.rival_name], contest.match
    if found is None:
        return [*names, "–", "–", "none", "–"]
    errors = f"{words.error(min(found.along))} to {words.error(max(found.along))}"
    ratios = [ratio.value for ratio in found.along.values()]
    span = f"{words.digits(min(ratios))}× to {words.digits(max(ratios))}×"
    return [*names, words.error(found.error), found.ratio.as_factor(), errors, span]


def verdict(title: str, held: Sequence[Contest]) -> Verdict:
    claim = f"odefleet is faster than every peer at every error that both reach ({title})"
    corners = [(ratio, error, c) for c in held if c.match for error, ratio in c.match.along.items()]
    apart = ", ".join(f"{c.rival_name} ({c.measure})" for c in held if c.match is None)
    unmatched = f"No error in common with {apart}." if apart else ""
    if not corners:
        return Verdict(claim, OURS, None, unmatched) if held else Verdict(claim, OURS)
    order = {False: 0, None: 1, True: 2}
    ratio, error, closest = min(corners, key=lambda corner: (order[corner[0].above_one], corner[0].value))
    peers = ", ".join(dict.fromkeys(contest.rival_name for contest in held if contest.match))
    evidence = (
        f"Where it does least well, at a {closest.measure} error of {words.error(error)}, {closest.our_name} "
        f"{standing(ratio)} {closest.rival_name}. Peers: {peers}. {unmatched}"
    )
    return Verdict(claim, OURS, all_hold(corner[0].above_one for corner in corners), evidence.strip())
