"""A problem's own model, run on a peer's arrays or symbols, so that no equation is typed twice."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from problems.mass_action import MassAction
from solvers.problem import parameter_defaults

Model = Callable[[Any, Any, Mapping[str, Any]], Any]
Convert = Callable[[Any], Any]


def translate(function: Any, shared: Mapping[str, Any], library: Any, convert: Convert) -> Model:
    """`function` as `model(t, u, swept)`, with `library` in NumPy's place and constant arrays through `convert`."""
    translated = _rebound(function, library, convert)
    takes = tuple(parameter_defaults(function, "the model"))
    constants = {
        name: convert(np.asarray(shared[name])) if np.ndim(shared[name]) else float(shared[name])
        for name in takes
        if name in shared
    }
    varying = [name for name in takes if name not in shared]
    return lambda t, u, swept: translated(t, u, **constants, **{name: swept[name] for name in varying})


def _rebound(function: Any, library: Any, convert: Convert) -> FunctionType:
    """A copy of `function` in a copy of its module; the original is left as it is."""
    scope = dict(function.__globals__)
    del scope["__name__"]  # or torch.compile looks the constants up in the original module

    def copy(original: FunctionType) -> FunctionType:
        return FunctionType(original.__code__, scope, original.__name__, original.__defaults__, original.__closure__)

    for name, value in function.__globals__.items():
        if value is np:
            scope[name] = library
        elif isinstance(value, np.ndarray):
            scope[name] = convert(value)
        elif isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            scope[name] = copy(value)
        elif isinstance(value, MassAction):
            kinetics = scope[name] = SimpleNamespace(**{key: convert(array) for key, array in vars(value).items()})
            kinetics.derivative = functools.partial(_rebound(MassAction.derivative, library, convert), kinetics)
    return copy(function)
