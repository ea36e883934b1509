"""Work-precision: time against the error that was achieved."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from harness.experiments import EXPERIMENTS
from harness.figures import style, words
from harness.figures.chart import ON_DEVICE, PER_TRAJECTORY, Axis, Chart, Panel, Point, Table, curves, row
from harness.figures.ratios import ERROR_FACTOR, MEASURES, Match, error_of, match, standing
from harness.figures.timings import FUNCTIONS, GRADIENTS, PRECISION, Machine, Timing, code_of, grouped
from harness.figures.verdicts import OURS, Verdict, all_hold
from harness.workload import Workload

HEADINGS = ("Task", "Hardware", "Measure", "odefleet", "Against", "At error", "Their time ÷ ours", "Least", "Most")
LARGE_GRADIENTS = "gradients_large"
NOTE = f"A point for each tolerance. Lower left is better. {ON_DEVICE}"


@dataclass(frozen=True)
class Contest:
    """Our fastest back end against a rival on the same device and ensemble, each with its best method at each error."""

    ours: Timing
    rival: Timing
    measure: str
    match: Match | None


def charts(machine: Machine) -> Iterator[Chart]:
    for name in EXPERIMENTS:
        if name == FUNCTIONS:
            yield _functions(machine)
        elif name.startswith(PRECISION):
            yield replace(chart(name, machine.timings(name, any_device=True)), failures=machine.failures(name))
        elif name == GRADIENTS:
            yield from _gradients(machine)


def chart(name: str, timings: Sequence[Timing]) -> Chart:
    held = [contest for measure in MEASURES for contest in contests(timings, measure)]
    panels = [replace(panel(timings, measure), experiment=name) for measure in MEASURES]
    title = panels[-1].title or name
    return Chart(name, f"{title}: time against achieved error", panels, NOTE, [_verdict(title, held)], _table(held))


def panel(timings: Sequence[Timing], measure: str = "worst") -> Panel:
    """An error of zero has no place on a logarithmic axis."""
    timings = [timing for timing in timings if error_of(timing, measure) > 0]
    usual = max((timing.n for timing in timings), default=0)
    methods = sorted({timing.workload.method for timing in timings})
    types = sorted({timing.workload.dtype for timing in timings})

    def name(timing: Timing) -> str:
        parts = [timing.name] if len(methods) == 1 else [timing.who, words.proper(timing.method)]
        parts += [timing.workload.dtype] if len(types) > 1 else []
        return ", ".join(parts + ([words.trajectories(timing.n)] if timing.n != usual else []))

    drawn = curves(timings, lambda t: Point(error_of(t, measure), t.time / t.n, t), lines, name)
    if len(methods) > 1:
        used = [methods.index(curve.points[0].source.workload.method) for curve in drawn if curve.points[0].source]
        drawn = [replace(c, look=style.of_method(c.look, place)) for c, place in zip(drawn, used, strict=True)]
    shared = [words.proper(found[0]) for found in (methods, types) if len(found) == 1]
    title = ", ".join([words.task(timings[0].workload), *shared, words.trajectories(usual)]) if timings else ""
    return Panel(title, Axis(f"{measure.capitalize()} scaled error", "error"), PER_TRAJECTORY, drawn)


def lines(timings: Iterable[Timing]) -> Iterable[list[Timing]]:
    """Times at different sizes make no curve."""
    return grouped(timings, lambda timing: (code_of(timing), timing.n)).values()


def contests(timings: Sequence[Timing], measure: str) -> list[Contest]:
    """For each task, device and size: the closest rival first, and those that share no error with us last."""
    found = []
    for alike in grouped(timings, lambda timing: (timing.task, timing.hardware, timing.n)).values():
        sides = [_worthwhile(own, measure) for own in grouped(alike, lambda timing: timing.who).values()]
        our_sides = [side for side in sides if side[0].ours]
        # A curve of one point can match nobody, so it stands for us only if there is no other.
        if ours := min(our_sides, key=lambda side: (len(side) < 2, min(t.time.value for t in side)), default=None):
            held = [Contest(ours[0], s[0], measure, match(ours, s, measure)) for s in sides if not s[0].ours]
            found += sorted(held, key=lambda contest: contest.match.ratio.value if contest.match else float("inf"))
    return found


def _worthwhile(timings: Sequence[Timing], measure: str) -> list[Timing]:
    """Without the points that another method beats at a matched error, lest a slow one stand for the curve's end."""

    def beats(a: Timing, b: Timing) -> bool:
        matched = error_of(a, measure) <= ERROR_FACTOR * error_of(b, measure)
        return a.method != b.method and matched and a.time.value < b.time.value

    return [timing for timing in timings if not any(beats(other, timing) for other in timings)]


def _functions(machine: Machine) -> Chart:
    """A panel for each problem and precision. The table sets our exact and approximate functions against each peer."""
    timings = sorted(machine.timings(FUNCTIONS), key=lambda timing: (timing.workload.dtype, timing.task))
    panels, verdicts, held = [], [], []
    for own in grouped(timings, lambda timing: (timing.task, timing.workload.dtype)).values():
        panels.append(replace(panel(own), experiment=FUNCTIONS))
        verdicts.append(_verdict(panels[-1].title, contests(own, "worst")))
        for variant in sorted({timing.variant for timing in own if timing.ours}):
            held += contests([timing for timing in own if timing.variant == variant or not timing.ours], "worst")
    table = _table(held, lambda workload: f"{words.task(workload)}, {workload.dtype}")
    title = "Models that are mostly exp, pow and sin: time against achieved error"
    panels = panels or [replace(panel([]), experiment=FUNCTIONS)]
    return Chart(FUNCTIONS, title, panels, NOTE, verdicts, table, failures=machine.failures(FUNCTIONS))


def _gradients(machine: Machine) -> Iterator[Chart]:
    timings = machine.timings(GRADIENTS, any_device=True)
    by_count = sorted((t for t in timings if t.workload.gradient), key=lambda timing: timing.workload.gradient or 0)
    tasks = list(grouped(by_count, lambda timing: timing.task).values())
    alone = _plain_solves(timings)
    speeds, costs, verdicts, held = [], [], [], []

    def cost(timing: Timing) -> Point:
        solve = alone(timing)
        assert solve
        return Point(error_of(timing, "worst"), timing.time / solve.time, timing, solve)

    for own in tasks or [[]]:
        speed = replace(panel(own), x=Axis("Worst scaled error of the gradient", "error"), experiment=GRADIENTS)
        paired = [timing for timing in own if alone(timing) and error_of(timing, "worst") > 0]
        speeds.append(speed)
        costs.append(replace(speed, y=Axis("Gradient's time ÷ solve's", "factor"), curves=curves(paired, cost, lines)))
        held += (of_task := contests(own, "worst"))
        verdicts += [_verdict(words.task(own[0].workload), of_task)] if own else []
    title, failures = "A loss and its gradient: time against achieved error", machine.failures(GRADIENTS)
    yield Chart("gradients", title, speeds, NOTE, verdicts, _table(held), failures=failures)
    yield Chart("gradient_cost", "What a gradient costs each back end, in its own plain solves", costs)
    yield _large_gradients(machine)


def _plain_solves(timings: Sequence[Timing]) -> Callable[[Timing], Timing | None]:
    """Finds the solve without a gradient, which is the same whichever framework would have called it."""
    plain = {(t.record.cell.contender, t.device, t.workload): t for t in timings}
    return lambda t: plain.get((t.record.cell.contender, t.device, replace(t.workload, gradient=None)))


def _large_gradients(machine: Machine) -> Chart:
    timings = machine.timings(LARGE_GRADIENTS, any_device=True)
    alone, rows = _plain_solves(timings), []
    for t in sorted(timings, key=lambda timing: timing.workload.gradient or 0):
        if t.workload.gradient and (solve := alone(t)):
            rows.append(row(t, t.time / solve.time, f"{t.who}, {words.task(t.workload)}, {words.size(t.n)}", solve))
    costs = Panel("", None, Axis("Gradient's time ÷ solve's", "factor"), rows, LARGE_GRADIENTS)
    title = "What a gradient costs in ensembles that keep the device busy"
    return Chart("gradient_cost_large", title, [costs], failures=machine.failures(LARGE_GRADIENTS))


def _table(held: Sequence[Contest], title: Callable[[Workload], str] = words.task) -> Table:
    rows = []
    for contest in held:
        ours, found = contest.ours, contest.match
        names = [title(ours.workload), ours.hardware, contest.measure, ours.who, contest.rival.who]
        if found is None:
            rows.append([*names, "none in common", "–", "–", "–"])
        else:
            ends = [f"{words.digits(r.value)}× at {words.error(e)}" for e, r in (found.least, found.most)]
            rows.append([*names, words.error(found.error), found.ratio.as_factor(), *ends])
    return Table(HEADINGS, rows)


def _verdict(title: str, contested: Sequence[Contest]) -> Verdict:
    claim = f"odefleet is faster than every peer at every error that both reach ({title})"
    held = [contest for contest in contested if contest.rival.peer]
    corners = [(ratio, error, c) for c in held if c.match for error, ratio in c.match.along.items()]
    apart = ", ".join(f"{c.rival.who} ({c.measure})" for c in held if c.match is None)
    unmatched = f"No error in common with {apart}." if apart else ""
    if not corners:
        return Verdict(claim, OURS, None, unmatched) if held else Verdict(claim, OURS)
    order = {False: 0, None: 1, True: 2}
    ratio, error, closest = min(corners, key=lambda corner: (order[corner[0].above_one], corner[0].value))
    evidence = (
        f"Where it does least well, at a {closest.measure} error of {words.error(error)} on {closest.ours.hardware}, "
        f"{closest.ours.who} {standing(ratio)} {closest.rival.who}. "
        f"Peers: {words.listed(c.rival.who for c in held if c.match)}. {unmatched}"
    )
    return Verdict(claim, OURS, all_hold(corner[0].above_one for corner in corners), evidence.strip())
