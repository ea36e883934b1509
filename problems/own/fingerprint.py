"""Tells whether two loads of a model, and two questions about it, are the same."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from problems import own
from problems.benchmark import Benchmark
from problems.own.rows import Trajectory
from solvers import ODE, SDE
from solvers.inspection import Inspection, digest_of, events_of

__all__ = ["digest_of_file", "fingerprint"]


def fingerprint(benchmark: Benchmark, trajectories: Sequence[Trajectory]) -> str | None:
    """Of the model's source, its traced equations, which follow the helpers and data that it reads, and the inputs.

    None if it has no source file, or cannot be traced.
    """
    problem = benchmark.equivalent or benchmark.problem
    files = [parts[0]] if (parts := own.split(benchmark.name)) else []
    for function in _functions(problem, trajectories[0]):
        with contextlib.suppress(TypeError):
            files.append(Path(inspect.getfile(function)))
    files = [file for file in dict.fromkeys(files) if file.is_file()]
    if not files:
        return None
    equations = ""
    if not parts or parts[0].suffix.lower() == ".py":  # any other file holds all of its model
        try:
            equations = _traced_digest(benchmark.problem, trajectories[0])
        except Exception:  # the model's faults are reported later
            return None
    inputs = [list(_inputs(problem, trajectory)) for trajectory in trajectories]
    return digest_of(([digest_of_file(file) for file in files], equations, inputs))


def digest_of_file(path: Path) -> str:
    status = path.stat()
    return _digest_of_file(path.resolve(), status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=256)
def _digest_of_file(path: Path, _modified: int, _size: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _functions(problem: ODE | SDE, trajectory: Trajectory) -> list[Any]:
    functions: list[Any] = [problem.rhs] if isinstance(problem, ODE) else [problem.drift, problem.diffusion]
    for event in events_of(problem, trajectory.extras).values():
        functions += [event.condition, event.action]
    functions += [summary.of for summary in trajectory.extras.get("summaries", {}).values()]
    return [function for function in functions if function is not None]


@functools.lru_cache(maxsize=256)
def _traced_digest(problem: ODE | SDE, trajectory: Trajectory) -> str:
    how: dict[str, Any] = {"method": "em", "dt": np.ptp(trajectory.tspan)}
    if isinstance(problem, ODE):
        how = {"method": "tsit5" if problem.compact_mass is None else "rodas5p"}
    with warnings.catch_warnings(action="ignore"):
        return Inspection(problem, **trajectory.arguments() | how | {"sensitivities": None}).digest


def _inputs(problem: ODE | SDE, trajectory: Trajectory) -> Iterator[Any]:
    extras = trajectory.extras
    yield from (trajectory.tspan, extras.get("sensitivities"), extras.get("saveat"), extras.get("tstops"))
    for name, value in (*trajectory.params.items(), *trajectory.u0.items()):
        with contextlib.suppress(TypeError, ValueError):  # not numbers, so it counts through the equations
            yield name, np.asarray(value, str if isinstance(value, str) else complex)
    for name, event in events_of(problem, extras).items():
        yield name, event.times, event.values, event.direction, event.stops_at, event.record
    for name, summary in extras.get("summaries", {}).items():
        yield name, summary.kind, summary.window
