"""A user's own model as a `Benchmark`: `model.py:name`, `network.net:END` or `model.xml:END`."""

from __future__ import annotations

import copy
import difflib
import functools
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from problems.benchmark import Benchmark
from problems.network import load_network
from problems.own.rows import ENSEMBLE, EXTRAS, Rows, own_rows
from problems.own.source import run_file
from solvers import ODE, SDE, Event, Summary
from solvers.validation import unknown_name

__all__ = ["SBML", "is_file", "is_sbml", "load", "split", "variable"]

SBML = (".xml", ".sbml")
SDE_STEPS = 1000


def split(name: str) -> tuple[Path, str] | None:
    """The file and what follows its colon, or None if `name` names no file."""
    found = re.fullmatch(r"(.+\.(?:py|net|xml|sbml))(?::([^/\\]*))?", name, re.IGNORECASE)
    return found and (Path(found[1]).expanduser(), found[2] or "")


def is_file(name: str) -> bool:
    return split(name) is not None


def is_sbml(name: str) -> bool:
    return (parts := split(name)) is not None and parts[0].suffix.lower() in SBML


def load(name: str) -> Benchmark:
    """Anything wrong with the name or the file raises a `ValueError` that says where."""
    if not (parts := split(name)):
        raise ValueError(f"{name!r} is neither model.py:name nor a .net, .xml or .sbml file")
    path, rest = parts
    if not path.is_file():
        similar = difflib.get_close_matches(path.name, [p.name for p in path.parent.glob(f"*{path.suffix}")], n=1)
        hint = f"; did you mean {path.with_name(similar[0])}?" if similar else ""
        raise ValueError(f"there is no file {path.name} in {path.parent.resolve()}{hint}")
    if path.suffix.lower() != ".py":
        problem = _read(path.resolve(), _span(path, rest), path.stat().st_mtime_ns)
        return _benchmark(name, {"problem": problem}, "auto" if is_sbml(name) else "rodas5p")
    arguments = _arguments(vars(run_file(path)), path, rest)
    try:
        return _benchmark(
            name, arguments, "tsit5" if getattr(arguments["problem"], "compact_mass", None) is None else "rodas5p"
        )
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from error


def variable(name: str) -> tuple[str, bool]:
    """What Python calls a model that loads, and whether it is a dictionary of arguments."""
    path, rest = split(name) or (Path(), "")
    if path.suffix.lower() != ".py":
        return f"odefleet.{'load_sbml' if is_sbml(name) else 'load_network'}({str(path)!r}, {_span(path, rest)})", False
    namespace = vars(run_file(path))
    found = rest or _models(namespace)[0]
    return found, isinstance(namespace[found], dict)


@functools.cache
def _read(path: Path, span: tuple[float, float], _modified: int) -> ODE:
    if path.suffix.lower() in SBML:
        from problems.sbml import load_sbml

        return load_sbml(path, span)
    return load_network(path, span)


def _span(path: Path, text: str) -> tuple[float, float]:
    try:
        start, end = map(float, text.split(":") if ":" in text else ["0", text])
    except ValueError:
        start = end = math.nan
    if not math.isfinite(end - start):
        raise ValueError(f"{path.name} holds no time span: add its end, as in {path}:100, or both ends, {path}:10:100")
    return start, end


def _is_model(value: Any) -> bool:
    return isinstance(value.get("problem") if isinstance(value, dict) else value, ODE | SDE)


def _models(namespace: Mapping[str, Any]) -> list[str]:
    return [key for key, value in namespace.items() if _is_model(value) and not key.startswith("_")]


def _arguments(namespace: Mapping[str, Any], path: Path, name: str) -> Mapping[str, Any]:
    models = _models(namespace)
    if not name and len(models) == 1:
        name = models[0]
    if not name and models:
        raise ValueError(f"{path} defines several models; name one: {', '.join(f'{path}:{m}' for m in models)}")
    if name not in namespace and models:
        raise ValueError(unknown_name(str(path), name, models))
    value = namespace.get(name)
    if _is_model(value):
        return value if isinstance(value, dict) else {"problem": value}
    if isinstance(value, dict):
        raise ValueError(f"{path}:{name} needs an ODE or an SDE under the key 'problem'")
    if callable(value):
        fault = f"{name} is a function, which has no initial state or time span"
    elif name in namespace:
        fault = f"{name} is of type {type(value).__name__}, not an ODE or an SDE"
    else:
        fault = "it defines no ODE or SDE at its top level"
    if models:
        raise ValueError(f"{path}: {fault}; use {' or '.join(f'{path}:{model}' for model in models)}")
    raise ValueError(
        f"{path}: {fault}. Add these lines, and use {path}:problem\n    from odefleet import ODE\n"
        f"    problem = ODE({name if callable(value) else 'rhs'}, u0=[...], tspan=(0, ...))"
    )


def _benchmark(name: str, arguments: Mapping[str, Any], method: str) -> Benchmark:
    given = {key: value for key, value in arguments.items() if value is not None}
    problem = given.pop("problem")
    for key in given:
        if key not in (*ENSEMBLE, *EXTRAS):
            known = unknown_name("a model's arguments", key, (*ENSEMBLE, *EXTRAS))
            raise ValueError(f"{known}. How to solve it (method, tolerances, back end) goes on the command line")
    for key, kind in (("events", Event), ("summaries", Summary)):
        items = given.get(key, {})
        if not isinstance(items, Mapping) or not all(isinstance(item, kind) for item in items.values()):
            raise ValueError(f"{key} must map names to {kind.__name__} objects")
    if own_rows({"events": problem.events}):  # as arguments of `solve`, they can be cut to any rows
        given["events"] = problem.events | dict(given.get("events", {}))
        problem = copy.copy(problem)
        problem.events = {}
    rows = Rows(problem, given, {})
    settings: dict[str, Any] = {"method": method, "rtol": 1e-6, "atol": 1e-9}
    if isinstance(problem, SDE):
        settings = {"method": "em", "dt": (problem.tspan[1] - problem.tspan[0]) / SDE_STEPS}
    return Benchmark(
        name=name,
        problem=problem,
        family="stochastic" if isinstance(problem, SDE) else "explicit" if method == "tsit5" else "stiff",
        vary=rows.resized,
        settings={**settings, "dtype": "float64"},
        citation="",
        sizes=(rows.n,) if rows.n else (),
        dt=settings.get("dt"),
        floor=1e-3,
        extras=rows.extras,
        calibrated=False,
    )
