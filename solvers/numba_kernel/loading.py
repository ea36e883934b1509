"""Loads a generated module from a file, so that Numba can cache what it compiles."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import tempfile
from importlib import resources
from pathlib import Path
from types import ModuleType

from solvers.cache import cache_folder


@functools.cache
def _operations_digest() -> str:
    """Numba's cache does not notice a change in the functions that a kernel calls."""
    sources = sorted(file.read_bytes() for file in resources.files(__package__).iterdir() if file.name.endswith(".py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


def load(text: str) -> ModuleType:
    name = f"odefleet_kernel_{hashlib.sha256((text + _operations_digest()).encode()).hexdigest()[:32]}"
    if name in sys.modules:
        return sys.modules[name]
    try:
        path = _written(cache_folder("numba") / f"{name}.py", text)
    except OSError:  # a read-only cache only costs time
        path = _written(Path(_temporary_folder().name) / f"{name}.py", text)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(text, path, "exec"), vars(module))
    return module


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="odefleet-")


def _written(path: Path, text: str) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_text(text)
        partial.replace(path)
    return path
