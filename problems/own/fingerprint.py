"""Tells whether two loads of a model, and two questions about it, are the same."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from problems import own
from problems.benchmark import Benchmark
from problems.own.rows import Trajectory
from solvers import ODE, SDE
from solvers.inspection import events_of

__all__ = ["digest_of_file", "fingerprint"]


def fingerprint(benchmark: Benchmark, trajectories: Sequence[Trajectory]) -> str | None:
    """Of the model's source, the inputs, and its values at a few points, which stand for the data that it reads.

    None if it has no source file.
    """
    problem = benchmark.equivalent or benchmark.problem
    files = [parts[0]] if (parts := own.split(benchmark.name)) else []
    for function in _functions(problem, trajectories[0]):
        with contextlib.suppress(TypeError):
            files.append(Path(inspect.getfile(function)))
    files = [file for file in dict.fromkeys(files) if file.is_file()]
    if not files:
        return None
    digest = hashlib.sha256(repr([digest_of_file(file) for file in files]).encode())
    probing = not parts or parts[0].suffix.lower() == ".py"  # any other file holds all of its model
    for trajectory in trajectories:
        for value in _values(problem, trajectory, probing):
            with contextlib.suppress(TypeError, ValueError):  # not numbers, so it counts through the model's values
                array = np.asarray(value, str if isinstance(value, str) else complex)
                digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()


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


def _values(problem: ODE | SDE, trajectory: Trajectory, probing: bool) -> Iterator[Any]:
    (start, end), extras = trajectory.tspan, trajectory.extras
    yield from (start, end, problem.u0, getattr(problem, "mass", None), repr(extras.get("sensitivities")))
    yield from (extras.get("saveat"), extras.get("tstops"))
    for name, value in (*trajectory.params.items(), *trajectory.u0.items()):
        yield from (name, value)
    occurrence = {}
    for name, event in events_of(problem, extras).items():
        yield from (name, event.times, event.direction, event.stops_at, event.record)
        for argument, values in event.values.items():
            occurrence[argument] = np.ravel(values)[0] if np.size(values) else 0.0
            yield values
    for name, summary in extras.get("summaries", {}).items():
        yield from (name, summary.kind, summary.window)
    u0 = np.concatenate([problem.u0, problem.hidden])
    for function in _functions(problem, trajectory) if probing else ():
        for share in (0.0, 0.37, 0.81):
            t, u = start + share * (end - start), u0 + share * (1 + np.sin(np.arange(u0.size)) / 2)
            with contextlib.suppress(Exception), np.errstate(all="ignore"):  # the model's faults are reported later
                yield problem.call(function, t, u, {**occurrence, **trajectory.params})
