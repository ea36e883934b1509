"""A problem's own model, run on a peer's arrays or symbols, so that no equation is typed twice."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from harness.peers.common import Arrays
from harness.workload import Unsupported
from problems.mass_action import MassAction
from solvers.inspection import Operation, Scalars, parameter_defaults
from solvers.validation import Array

Model = Callable[[Any, Any, Mapping[str, Any]], Any]
Convert = Callable[[Any], Any]

MOST_OPERATIONS = 20_000  # of a model that a peer gets one number at a time
OPERATORS = ("add", "sub", "mul", "truediv", "neg", "lt", "le", "eq", "ne", "and", "or", "xor")
FUNCTIONS = ("sqrt", "exp", "log", "sin", "cos", "tanh")  # which NumPy, torch and SymPy name alike
PROBED = 3  # trajectories


def model_for(
    arrays: Arrays,
    role: str,
    as_written: Callable[[], Model],
    operation: Operation,
    on_batch: Callable[[Model, Array, Array, Mapping[str, Array]], Array],
) -> Model:
    """The function as it is written, if it gives the same in the peer's library; otherwise its traced arithmetic.

    `on_batch(model, t, u, swept)` evaluates a model for NumPy arrays with the trajectories on their last axis.
    """
    if arrays.has_mass:
        return traced(traced_rhs(arrays), operation)
    if not arrays.from_file:
        return as_written()
    with (
        contextlib.suppress(Exception),
        np.errstate(all="ignore"),
    ):  # a user's code on foreign arrays may raise anything
        model, count = as_written(), min(arrays.n, PROBED)
        rows = np.resize(np.arange(count), PROBED)
        t = np.interp([0.2, 0.5, 0.9], (0, 1), arrays.tspan)
        u = arrays.every_u0()[:, rows] + np.random.default_rng(0).random((arrays.states, PROBED)) / 10
        swept = {name: values[..., rows] for name, values in arrays.swept.items()}
        expected = [
            arrays.problem.call(role, t[i], u[:, i].copy(), arrays.rows.one(row).params)
            for i, row in enumerate(rows.tolist())
        ]
        found = on_batch(model, t.astype(arrays.dtype), u.astype(arrays.dtype), swept)
        if np.allclose(found, np.moveaxis(np.array(expected, float), 0, -1), rtol=1e-4, atol=0):
            return model
    if role == "diffusion":
        raise Unsupported("its library cannot run the diffusion as it is written")
    return traced(traced_rhs(arrays), operation)


def traced_rhs(arrays: Arrays) -> Scalars:
    if arrays.inspection.operations > MOST_OPERATIONS:
        raise Unsupported(f"the model has over {MOST_OPERATIONS:,} operations, too many to hand over one by one")
    return arrays.inspection.rhs()


def traced(scalars: Scalars, operation: Operation) -> Model:
    return lambda t, u, swept: scalars.evaluate(t, u, swept, operation)


def function_named(name: str, *libraries: Any) -> Any:
    """An operation of the traced arithmetic, as an operator or from the first library that has it."""
    if name in OPERATORS:
        return getattr(operator, f"__{name}__")
    name = "logical_not" if name == "not" else name
    return next(getattr(library, name) for library in libraries if hasattr(library, name))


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
