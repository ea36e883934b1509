"""Every question that a visitor can ask: hardware, kind of model, model, size and accuracy, each with its ranking."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from harness.dashboard.plots import plot
from harness.figures import precision, style, words
from harness.figures.catalogue import Findings
from harness.figures.chart import Point, curves, label
from harness.figures.corpus import Attempt
from harness.figures.ratios import Reading, error_of, read_curve
from harness.figures.timings import Machine, Timing, code_of, grouped
from solvers import METHODS

CHOICES = ("Hardware", "Kind of model", "Model", "Trajectories", "Worst error at most")
HEADINGS = ("Contender", "Per trajectory", "÷ fastest", "Error", "Setting", "Whole call", "First answer")
KINDS = {"explicit": "Non-stiff ODE", "stiff": "Stiff ODE", "stochastic": "SDE", "gradient": "Gradient"}
KINDS |= {"corpus": "Real model"}
_STUDIES = {"ladder", "jit_order", "launches"}  # of variants that nobody would choose

Node = dict[str, Any]  # a label, and either options with the place of their default, or a ranking


def questions(found: Sequence[Findings]) -> Node:
    """A GPU is offered together with its host, and the host by itself."""
    options = []
    for findings in found:
        machine = findings.machine
        cells = [cell for cell in machine.cells if not cell.record.experiments or {*cell.record.experiments} - _STUDIES]
        cells += findings.corpus.attempts
        on_cpu = [cell for cell in cells if cell.device == "cpu"]
        sides = {machine.hardware: cells} | ({on_cpu[0].hardware: on_cpu} if on_cpu else {})
        options += [_choice(name, list(_kinds(machine, own))) for name, own in sides.items()]
    return _choice("", options)


def _choice(name: str, options: Sequence[Node], default: Node | None = None) -> Node:
    """Without the options that lead to no ranking."""
    kept = [option for option in options if option.get("options") or option.get("rows")]
    return {"label": name, "options": kept, "default": kept.index(default) if default in kept else 0}


def _kinds(machine: Machine, cells: Sequence[Timing]) -> Iterator[Node]:
    tasks = grouped(cells, lambda cell: cell.entry.question if isinstance(cell, Attempt) else cell.task).values()
    kinds = grouped(tasks, _kind)
    for kind in (kind for kind in KINDS if kind in kinds):
        if kind == "corpus":
            ordered = sorted(kinds[kind], key=lambda own: max(a.entry.states for a in own if isinstance(a, Attempt)))
        else:
            ordered = sorted(kinds[kind], key=lambda own: -len(own))
        yield _choice(KINDS[kind], [_model(machine, own) for own in ordered])


def _kind(cells: Sequence[Timing]) -> str:
    if isinstance(cells[0], Attempt):
        return "corpus"
    usual = max(grouped(cells, lambda cell: cell.workload.method).items(), key=lambda item: len(item[1]))[0]
    return "gradient" if cells[0].workload.gradient else METHODS[usual].family if usual in METHODS else "explicit"


def _model(machine: Machine, cells: Sequence[Timing]) -> Node:
    first = cells[0]
    name = words.task(first.workload) + (f" ({first.workload.digest[:6]})" if first.workload.digest else "")
    if isinstance(first, Attempt):  # each contender took as many trajectories as its device needs
        states = max(cell.entry.states for cell in cells if isinstance(cell, Attempt))
        return _choice(f"{name} ({states} states)", [_size(machine, "Enough to fill each device", cells, cells)])
    sizes = sorted(grouped(cells, lambda cell: cell.n).items())
    options = [_size(machine, f"{n:,}", own, cells) for n, own in sizes]
    fullest = max(range(len(sizes)), key=lambda k: (len(sizes[k][1]), k))
    return _choice(name, options, options[fullest])


def _size(machine: Machine, name: str, cells: Sequence[Timing], at_any_size: Sequence[Timing]) -> Node:
    """An accuracy for each power of ten. The default is the tightest that the most contenders reach."""
    timed = [cell for cell in cells if _is_timed(cell)]
    plotted = [timing for timing in timed if error_of(timing, "worst") > 0]
    if not plotted:
        return {}
    exponents = [math.ceil(math.log10(error_of(timing, "worst"))) for timing in plotted]
    errors = [float(f"1e{k}") for k in range(min(exponents), max(exponents) + 1)]
    options = [_ranking(machine, error, cells, at_any_size) for error in errors]
    reached = [len({t.who + t.hardware for t in timed if error_of(t, "worst") <= error}) for error in errors]
    drawn = curves(plotted, lambda t: Point(error_of(t, "worst"), t.time / t.n, t), precision.lines, lambda t: t.who)
    panel = replace(precision.panel(plotted), title="Time against achieved error", curves=drawn)
    return _choice(name, options, options[reached.index(max(reached))]) | {"plot": plot(panel)}


def _ranking(machine: Machine, error: float, cells: Sequence[Timing], at_any_size: Sequence[Timing]) -> Node:
    """Each contender's fastest measured way to that error, and then why the others have none."""
    readings, others = {}, []
    for entrant in grouped(sorted(at_any_size, key=style.rank), lambda cell: (cell.who, cell.hardware)).values():
        name, own = label(entrant[0], at_any_size, entrant[0].who), [cell for cell in entrant if cell in cells]
        timed = [cell for cell in own if _is_timed(cell)]
        if reading := read_curve(timed, error):
            readings[name] = reading
        elif timed:
            others.append(f"{name} got no closer than {words.error(min(error_of(t, 'worst') for t in timed))}.")
        elif own:
            others.append(f"{name} has no time: {own[0].record.reason or 'its error is unknown'}")
        else:
            others.append(f"{name} was not measured at this size.")
    each = {name: reading.time / reading.timing.n for name, reading in readings.items()}
    order = sorted(each, key=lambda name: each[name].value)
    rows = []
    for name in order:
        factor = f"{words.digits(each[name].value / each[order[0]].value)}×"
        rows.append([name, each[name].as_time(), factor, *_details(machine, readings[name], error)])
    return {"label": words.setting(error), "error": error, "rows": rows, "others": others}


def _is_timed(cell: Timing) -> bool:
    return bool(cell.record.samples) and cell.record.error_worst is not None


def _details(machine: Machine, reading: Reading, error: float) -> list[str]:
    timing = reading.timing
    workload, call = timing.workload, timing.call
    steps = f"dt {workload.dt:g}" if workload.dt else f"rtol {words.setting(workload.rtol)}"
    setting = [words.proper(timing.method), workload.dtype, "interpolated" if reading.interpolated else steps]
    first = (
        timing.entry.first_answer_seconds if isinstance(timing, Attempt) else machine.first_answers.get(code_of(timing))
    )
    return [
        words.error(error if reading.interpolated else timing.record.error_worst),
        ", ".join(setting),
        "≤ " * reading.interpolated + call.as_time() if call else "–",
        words.duration(first) if first else "–",
    ]
