"""Keeps outside answers in memory and on disk, keyed by the model's content and the question asked."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import scipy

from harness.accuracy.outputs import Outputs
from problems import Benchmark
from problems.own.fingerprint import digest_of_file, fingerprint
from problems.own.rows import Trajectory
from solvers.cache import cache_folder

_memory: dict[str, Outputs] = {}


def remembered(
    compute: Callable[[], Outputs], benchmark: Benchmark, trajectories: Sequence[Trajectory], *question: object
) -> Outputs:
    """`compute()`, or its earlier result. Editing this package or the model changes the key."""
    model = fingerprint(benchmark, trajectories)
    if model is None:
        return compute()
    asked = [np.asarray(part).tobytes() if isinstance(part, np.ndarray) else part for part in question]
    key = hashlib.sha256(repr((model, asked, _own_source(), scipy.__version__)).encode()).hexdigest()
    if key not in _memory:
        path = cache_folder("references") / f"{key}.npz"
        if (found := read_arrays(path)) is None:
            write_arrays(path, found := compute())
        _memory[key] = found
    return _memory[key]


@functools.cache
def _own_source() -> list[str]:
    return [digest_of_file(path) for path in sorted(Path(__file__).parent.glob("*.py"))]


def read_arrays(path: Path) -> Outputs | None:
    """None if the file is missing or damaged."""
    try:
        with np.load(path) as file:
            return {str(name): file[f"arr_{index}"] for index, name in enumerate(file["names"])}
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        return None


def write_arrays(path: Path, arrays: Outputs) -> None:
    with contextlib.suppress(OSError):  # a read-only cache only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
            np.savez(file, *arrays.values(), names=list(arrays))  # a user's names need not suit a zip file
        os.replace(file.name, path)
