"""Keeps outside answers in memory and on disk, keyed by the model's content and the question asked."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from harness.accuracy.sample import Trajectory
from solvers import ODE, SDE
from solvers.cache import cache_folder
from solvers.validation import Array

_memory: dict[str, Array] = {}


def remembered(
    compute: Callable[..., Array], problem: ODE | SDE, about: Trajectory | list[Trajectory], *question: Any
) -> Array:
    """`compute(problem, about, *question)`, or its earlier result. Editing `compute` or the model changes the key."""
    digest = hashlib.sha256(repr((compute.__name__, _source(compute), scipy.__version__, question)).encode())
    for trajectory in about if isinstance(about, list) else [about]:
        for name, value in [*_fingerprint(problem, trajectory), *trajectory.params.items()]:
            digest.update(f"{name}{np.shape(value)}".encode() + np.asarray(value, float).tobytes())
    key = digest.hexdigest()
    if key not in _memory:
        path = cache_folder("references") / f"{key}.npy"
        try:
            _memory[key] = np.load(path)
        except (OSError, ValueError, EOFError):
            _memory[key] = compute(problem, about, *question)
            _store(path, _memory[key])
    return _memory[key]


def _fingerprint(problem: ODE | SDE, trajectory: Trajectory) -> Iterable[tuple[str, Any]]:
    """The model's source, and its values at a few points, which stand for the data that it closes over."""
    yield "u0", trajectory.u0
    yield "tspan", trajectory.tspan
    if isinstance(problem, ODE) and problem.mass is not None:
        yield "mass", problem.mass
    nudge = 1 + np.sin(np.arange(trajectory.u0.size)) / 2
    for role in ("rhs",) if isinstance(problem, ODE) else ("drift", "diffusion"):
        yield _source(getattr(problem, role)), 0
        for share in (0.0, 0.37, 0.81):
            t = trajectory.tspan[0] + share * (trajectory.tspan[1] - trajectory.tspan[0])
            with contextlib.suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):  # outside its domain
                yield role, problem.call(role, t, trajectory.u0 + share * nudge, trajectory.params)


@functools.cache
def _source(function: Callable[..., Any]) -> str:
    """A digest of the file that defines `function`; without one, a token that no other process shares."""
    try:
        return hashlib.sha256(Path(inspect.getfile(function)).read_bytes()).hexdigest()
    except (TypeError, OSError):
        return os.urandom(16).hex()


def _store(path: Path, value: Array) -> None:
    with contextlib.suppress(OSError):  # a read-only cache only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
            np.save(file, value)
        os.replace(file.name, path)
