"""Finds the problems: every module of this package that defines `BENCHMARK`."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from pathlib import Path

from problems import own
from problems.benchmark import Benchmark
from solvers.validation import unknown_name

_found = (importlib.import_module(f"problems.{m.name}") for m in pkgutil.iter_modules([str(Path(__file__).parent)]))
_MODULES = {module.BENCHMARK.name.partition(":")[0]: module for module in _found if hasattr(module, "BENCHMARK")}

NAMES: tuple[str, ...] = tuple(module.BENCHMARK.name for module in _MODULES.values())


def get(name: str) -> Benchmark:
    """The benchmark called `name`. One that comes in any size takes it after a colon, as in `"lorenz96:256"`.

    `"model.py:name"`, `"network.net:END"` and `"model.xml:END"` load a model of your own.
    """
    if not isinstance(name, str):
        raise TypeError(f"problem must be a name, not {type(name).__name__}")
    return own.load(name) if own.is_file(name) else _built_in(name)


@functools.cache
def _built_in(name: str) -> Benchmark:
    stem, colon, size = name.partition(":")
    if stem not in _MODULES:
        raise ValueError(unknown_name("problem", stem, _MODULES))
    module = _MODULES[stem]
    if colon and not hasattr(module, "of_size"):
        raise ValueError(f"problem {name!r}: {stem} has one size; write {stem!r}")
    if colon and not (size.isdecimal() and len(size) < 10):
        raise ValueError(f"problem {name!r}: the size must be a whole number, as in {module.BENCHMARK.name!r}")
    benchmark: Benchmark = module.of_size(int(size)) if colon else module.BENCHMARK
    return benchmark
