"""The options that describe an ensemble: fixed values, grids, samples and a table."""

from __future__ import annotations

import argparse
import math
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from harness.jobs import Sweep, Table, read_table
from harness.jobs.axes import DISTRIBUTIONS, Grid, Listed, Sample, Spaced
from harness.jobs.inputs import Input, Inputs
from problems import Benchmark, own
from problems.own.rows import Rows, own_rows
from solvers import ODE, SDE
from solvers.validation import unknown_name, whole_number

__all__ = ["add_sweep", "argument_type", "count", "grid", "has_sweep", "number", "numbers", "sweep_of"]

T = TypeVar("T")
_MOST_IN_MEMORY = 2**24
_FORMS = ", ".join(f"{kind}:{form}" for kind, form in DISTRIBUTIONS.items())


def add_sweep(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(
        "sweep", "NAME is a parameter or a state. The ensemble is the product of the table's rows and the grids."
    )
    for option, form, purpose in (
        ("set", "NAME=VALUE", "one value for all trajectories"),
        ("grid", "NAME=GRID", "LOW:HIGH:COUNT, log:LOW:HIGH:COUNT or a list such as 1,2,5"),
        ("sample", "NAME=LAW", f"a fresh value for each trajectory: {_FORMS}"),
    ):
        group.add_argument(f"--{option}", action="append", default=[], metavar=form, help=purpose)
    flag = group.add_argument
    flag("-n", "--n", type=argument_type(count), help="samples, or paths of an SDE, at each point of the product")
    flag("--seed", type=int, default=0, help="of the samples and of an SDE's noise (default: 0)")
    flag("--params", type=Path, metavar="FILE", help="CSV, TSV, .xlsx or Parquet, with a column per input")
    flag("--sheet", metavar="NAME", help="the workbook's sheet, if several have inputs")
    flag("--id-column", metavar="NAME", help="the table's column of labels, if it is not called id or the like")
    flag("--ignore-column", action="append", default=[], metavar="NAME", help="a column of the table to skip")
    for option, purpose in (("skip", "that are no trajectories"), ("keep", "that only look like totals or units")):
        flag(f"--{option}-row", type=int, nargs="+", action="extend", default=[], metavar="N", help=f"rows {purpose}")
    flag("--decimal", choices=(".", ","), metavar="MARK", help="the table's decimal mark, if it is in doubt")
    return group


def has_sweep(arguments: argparse.Namespace) -> bool:
    return bool(arguments.set or arguments.grid or arguments.sample or arguments.params or arguments.n)


def sweep_of(arguments: argparse.Namespace, benchmark: Benchmark, quiet: bool = False) -> Sweep:
    """The model's own ensemble, as the options change it. The table's notes go to standard error unless `quiet`."""
    problem, inputs = benchmark.problem, Inputs(benchmark.problem, benchmark.extras)
    fixed = _assignments("--set", arguments.set, inputs, number)
    for target, value in fixed.items():
        if not target.is_state and isinstance(inputs.defaults[target.name], int) and value.is_integer():
            fixed[target] = int(value)  # it may be a count or an index
    grids = _assignments("--grid", arguments.grid, inputs, grid)
    samples = _assignments("--sample", arguments.sample, inputs, _sample)
    table = _table(arguments, benchmark)
    for note in table.notes if table and not quiet else ():
        print(note, file=sys.stderr)

    repeats, given = arguments.n, {}
    if own.is_file(benchmark.name):
        given = benchmark.sweep(benchmark.sizes[0] if benchmark.sizes else 1)
    elif repeats and not (grids or samples or table):
        given, repeats = _built_in_sweep(benchmark, repeats), None
    shared, swept = _split(problem, given, benchmark.extras)
    times = _own_times(arguments, {**benchmark.extras, **given})
    swept = {target: column for target, column in swept.items() if target not in (*fixed, *grids, *samples)}
    if swept and table and (lost := [target.name for target in swept if target not in table.columns]):
        raise ValueError(f"the model varies {', '.join(lost)}, which {table.name} lacks; add a column, or use --set")
    table = table or (Table("the model's own", swept) if swept else None)
    if (repeats or 1) > 1 and not samples and not isinstance(problem, SDE):
        raise ValueError(f"-n {repeats} would solve each point {repeats} times alike; add --sample, or leave -n out")
    follows = problem.initial(frozenset()) is not None or problem.constants
    start = {} if follows else dict(zip(problem.states, problem.u0.tolist(), strict=True))
    seed = whole_number(arguments.seed, "--seed", 0, 2**64 - 1)
    tspan = tuple(given["tspan"]) if np.ndim(given.get("tspan", 0)) == 1 else None
    repeats = repeats or (1 if own_rows(benchmark.extras) or "tspan" in times else given.get("n", 1))
    return Sweep(start, fixed, table, grids, samples, repeats, seed, shared, tspan, times)


def _table(arguments: argparse.Namespace, benchmark: Benchmark) -> Table | None:
    reading = {"id_column": arguments.id_column, "ignore": arguments.ignore_column, "decimal": arguments.decimal}
    reading |= {"sheet": arguments.sheet, "skip_rows": arguments.skip_row, "keep_rows": arguments.keep_row}
    if arguments.params:
        events, summaries = (benchmark.extras.get(name) for name in ("events", "summaries"))
        return read_table(arguments.params, benchmark.problem, events=events, summaries=summaries, **reading)
    if any(reading.values()):
        raise ValueError("the options for a table's sheet, rows, columns and decimal mark need --params")
    return None


def _built_in_sweep(benchmark: Benchmark, n: int) -> dict[str, Any]:
    if n > _MOST_IN_MEMORY and "n" not in benchmark.sweep(2):
        raise ValueError(f"the sweep of {benchmark.name} is held in memory, up to 2^24 rows; for more, give a --grid")
    return benchmark.sweep(n)


def _split(
    problem: ODE | SDE, given: Mapping[str, Any], extras: Mapping[str, Any]
) -> tuple[dict[Input, Any], dict[Input, Any]]:
    """Arguments of `solve`, as the values that all trajectories share and those that vary."""
    rows = Rows(problem, given, extras)
    shared, swept = ({Input(name): x for name, x in part.items()} for part in rows.given("params"))
    same, columns = ({Input(name, is_state=True): x for name, x in part.items()} for part in rows.given("u0"))
    shared |= same | {state: column[0] for state, column in columns.items()}
    swept |= {state: column for state, column in columns.items() if (column != column[0]).any()}
    return shared, swept


def _own_times(arguments: argparse.Namespace, given: Mapping[str, Any]) -> dict[str, Any]:
    """The times that the model gives each trajectory, but for those that an option replaces."""
    times = {name: given[name] for name in ("tspan", "saveat", "tstops") if np.ndim(given.get(name, 0)) > 1}
    times = {name: np.asarray(x, float) for name, x in times.items() if getattr(arguments, name, None) is None}
    return times | ({"events": given["events"]} if own_rows({"events": given.get("events")}) else {})


def argument_type(parse: Callable[[str], T]) -> Callable[[str], T]:
    """`parse`, such that argparse shows its message."""

    def checked(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a finite number")
    return value


def numbers(text: str, form: str) -> list[float]:
    """Numbers between colons, as many as `form` has."""
    if text.count(":") != form.count(":"):
        raise ValueError(f"{text!r} is not of the form {form}")
    return [number(part) for part in text.split(":")]


def count(text: str) -> int:
    """`1000`, `1e6` or `2^30`."""
    power = re.fullmatch(r"(\d{1,2})(?:\^|\*\*)(\d{1,2})", text.strip())
    value = int(power[1]) ** int(power[2]) if power else number(text)
    if value < 1 or value % 1:
        raise ValueError(f"{text!r} is not a count such as 1000, 1e6 or 2^30")
    return int(value)


def grid(text: str) -> Grid:
    if ":" not in text:
        return Listed(tuple(number(part) for part in text.split(",")))
    parts = text.removeprefix("log:").split(":")
    if len(parts) != 3:
        raise ValueError("write LOW:HIGH:COUNT, log:LOW:HIGH:COUNT or a list such as 1,2,5")
    try:
        size = count(parts[2])
    except ValueError:
        raise ValueError(f"{parts[2]!r} is not a count; write LOW:HIGH:COUNT, as in 0:1:101") from None
    return Spaced(number(parts[0]), number(parts[1]), size, log=text.startswith("log:"))


def _sample(text: str) -> Sample:
    name, _, rest = text.partition(":")
    kind = name.lower().replace("-", "")
    if kind not in DISTRIBUTIONS:
        raise ValueError(unknown_name("distribution", name, DISTRIBUTIONS))
    return Sample(kind, *numbers(rest, DISTRIBUTIONS[kind]))


def _assignments(option: str, texts: list[str], inputs: Inputs, parse: Callable[[str], T]) -> dict[Input, T]:
    found: dict[Input, T] = {}
    for text in texts:
        name, equals, value = text.rpartition("=")
        if not equals:
            raise ValueError(f"{option} {text}: write a name, then '=', then its values")
        target = inputs.find(name.strip(), option)
        if target in found:
            raise ValueError(f"{option}: {target.name!r} is given twice")
        try:
            found[target] = parse(value.strip())
        except ValueError as error:
            raise ValueError(f"{option} {text}: {error}") from None
    return found
