"""The arguments of a solve, checked and in one form. What can vary between trajectories has them on its last axis."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from solvers.errors import warn
from solvers.events import Event
from solvers.methods import METHODS, Method
from solvers.problem import ODE, REQUIRED, SDE, Problem, parameter_defaults
from solvers.summaries import ALONG_PATH, Summary
from solvers.tolerances import read_tolerances
from solvers.tracing.trace import Parameter
from solvers.validation import Array, positive_number, real_array, unknown_name, whole_number

MOST_STEPS = 2**31 - 2
MOST_TRAJECTORIES = 2**32
DEFAULT_MAX_STEPS = 100_000
_DTYPES = ("float32", "float64")
_PLAIN = (float, int)
_NO_TIMES = np.empty(0)


class Request:
    def __init__(self, problem: ODE | SDE, arguments: Mapping[str, Any]) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"problem must be an ODE or an SDE, not {type(problem).__name__}")
        self.problem = problem
        self._lengths: dict[str, int] = {}
        self.dtype = _dtype(arguments["dtype"])
        self.events: dict[str, Event] = _named(arguments["events"], "events", Event)
        self.summaries: dict[str, Summary] = _named(arguments["summaries"], "summaries", Summary)
        self.keep_paths = bool(arguments["keep_paths"])
        self._read_parameters(arguments["params"])
        self.u0 = self._initial_states(arguments["u0"])
        self._read_times(arguments["tspan"], arguments["saveat"], arguments["tstops"])
        self.n = self._ensemble_size(arguments["n"])
        self.sensitivities = self._sensitivities(arguments["sensitivities"])
        self.method = _method(arguments["method"], problem)
        self._read_stepping(arguments)
        self.seed = whole_number(arguments["seed"], "seed", 0, 2**64 - 1)
        self.first_trajectory = whole_number(
            arguments["first_trajectory"], "first_trajectory", 0, MOST_TRAJECTORIES - self.n
        )

    def is_shared(self, parameter: str) -> bool:
        return f"params[{parameter!r}]" not in self._lengths

    def _rows(self, value: Any, name: str, shape: tuple[int, ...]) -> Array:
        """`value`, of `shape` or with a leading axis of trajectories, as elements x (1 or trajectories)."""
        array = real_array(value, name)
        if array.shape == shape:
            return array.reshape(-1, 1)
        if array.shape[1:] != shape or not array.size:
            raise ValueError(
                f"{name} has shape {array.shape}; give shape {shape}, or that after an axis of trajectories"
            )
        self._lengths[name] = len(array)
        return array.reshape(len(array), -1).T

    def _read_parameters(self, given: Any) -> None:
        if hasattr(given, "columns"):
            given = {column: np.asarray(given[column]) for column in given.columns}
        if given is not None and not isinstance(given, (dict, Mapping)):
            raise TypeError(f"params must map names to values or be a DataFrame, not {type(given).__name__}")
        defaults: dict[str, Any] = dict.fromkeys(self.problem.parameter_names, REQUIRED) | self.problem.params
        functions = [f for event in self.events.values() for f in (event.condition, event.action)]
        for function in filter(None, functions + [summary.of for summary in self.summaries.values()]):
            for name, default in parameter_defaults(function, "function").items():
                if defaults.get(name, REQUIRED) is REQUIRED:
                    defaults[name] = default
        given = given or {}
        for name in given:
            if name not in defaults:
                raise ValueError(unknown_name("params", name, defaults))
        self.parameters: dict[str, Parameter] = {}
        self.values: dict[str, Array] = {}
        for name, default in defaults.items():
            value = given.get(name, default)
            if value is REQUIRED:
                raise ValueError(f"params: {name!r} has no default, so it needs a value")
            if type(value) in _PLAIN and type(default) in _PLAIN:  # the usual case needs none of the checks below
                self.values[name] = np.array(value, float, ndmin=2)
                self.parameters[name] = Parameter(value, (name, (), True))
                continue
            shape = _numeric_shape(default)
            if shape is None:
                if _numeric_shape(value) is None:
                    self.parameters[name] = Parameter(value)
                    continue
                shape = np.shape(value)[1:]  # with no default to show the shape, a leading axis is the trajectories'
            self.values[name] = self._rows(value, f"params[{name!r}]", shape)
            shared = self.is_shared(name)
            example = value if shared else self.values[name][:, 0].astype(float).reshape(shape)
            self.parameters[name] = Parameter(example, (name, shape, shared))

    def _initial_states(self, u0: Any) -> Array:
        states, default = self.problem.states, self.problem.u0
        if u0 is None:
            return self._rows(default, "u0", default.shape)
        if hasattr(u0, "columns"):
            u0 = {column: np.asarray(u0[column]) for column in u0.columns}
        if isinstance(u0, Mapping):
            for name in u0:
                if name not in states:
                    raise ValueError(unknown_name("u0", name, states))
            rows = [
                self._rows(u0.get(name, x), f"u0[{name!r}]", ())[0] for name, x in zip(states, default, strict=True)
            ]
            self._ensemble_size(None)
            return np.stack(np.broadcast_arrays(*rows))
        if default.size == 1 and real_array(u0, "u0").ndim < 2:
            return self._rows(np.squeeze(u0), "u0", ())
        return self._rows(u0, "u0", default.shape)

    def _read_times(self, tspan: Any, saveat: Any, tstops: Any) -> None:
        span = _finite(self._rows(self.problem.tspan if tspan is None else tspan, "tspan", (2,)), "tspan")
        self.t0, self.t1 = span[0], span[1]
        if isinstance(self.problem, SDE) and (self.t1 < self.t0).any():
            raise ValueError("tspan: an Itô equation runs forwards only")
        self.tstops = _NO_TIMES if tstops is None else _finite(real_array(tstops, "tstops"), "tstops")
        if self.tstops.ndim > 1:
            raise ValueError("tstops must be one list of times, shared by all trajectories")
        self.saveat: Array | None = None
        if saveat is not None:
            times = np.atleast_1d(real_array(saveat, "saveat"))
            if not times.size:
                raise ValueError("saveat is empty; leave it out to save the end alone")
            self.saveat = _finite(self._rows(times, "saveat", times.shape[-1:]), "saveat")
        varies = (self.t1 if self.saveat is None else self.saveat).shape[-1] > 1
        for name, summary in self.summaries.items():
            if summary.kind not in ALONG_PATH and varies:
                raise ValueError(f"summaries[{name!r}] compares trajectories, so they need the same saveat")
            low, high = np.minimum(self.t0, self.t1).max(), np.maximum(self.t0, self.t1).min()
            if summary.window and not low <= summary.window[0] <= summary.window[1] <= high:
                raise ValueError(f"summaries[{name!r}]: the window {summary.window} must lie within tspan")

    def _ensemble_size(self, n: Any) -> int:
        lengths = self._lengths if n is None else {**self._lengths, "n": whole_number(n, "n", 1, MOST_TRAJECTORIES)}
        if len(set(lengths.values())) > 1:
            listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise ValueError(f"the numbers of trajectories differ: {listing}")
        return next(iter(lengths.values()), 1)

    def _sensitivities(self, names: Sequence[str] | str | None) -> tuple[str, ...]:
        if names is None:
            return ()
        chosen = tuple(dict.fromkeys([names] if isinstance(names, str) else names or ()))
        for name in chosen:
            if name not in self.values:
                raise ValueError(unknown_name("sensitivities", name, self.values))
            if len(self.values[name]) != 1:
                raise ValueError(f"sensitivities: {name!r} is an array, and only single numbers are supported")
            self.parameters[name] = Parameter.numeric(
                name,
                self.values[name][0, 0].astype(float).reshape(np.shape(self.parameters[name].example)),
                self.is_shared(name),
            )
        return chosen

    def _read_stepping(self, arguments: Mapping[str, Any]) -> None:
        dt, first_step, max_step = arguments["dt"], arguments["first_step"], arguments["max_step"]
        self.dt = None if dt is None else positive_number(dt, "dt")
        self.first_step = None if first_step is None else positive_number(first_step, "first_step")
        self.max_step = None if max_step is None else positive_number(max_step, "max_step", infinite=True)
        limit = arguments["max_steps"]
        self.max_steps = None if limit is None else whole_number(limit, "max_steps", 1, MOST_STEPS)
        if self.dt is None and not self.method.adaptive:
            raise ValueError(f"method {self.method.name!r} has no error estimate, so it needs dt")
        for name in ("rtol", "atol", "first_step", "max_step"):
            if self.dt is not None and arguments[name] is not None:
                raise ValueError(f"dt selects fixed steps, which have no use for {name}; give one or the other")
        self.tolerances = read_tolerances(arguments["rtol"], arguments["atol"], self.problem.u0.size, self.dtype)
        self.rtol, self.atol = self.tolerances.rtol, self.tolerances.atol
        if self.tolerances.warning and self.dt is None:
            warn(self.tolerances.warning)


def _numeric_shape(value: Any) -> tuple[int, ...] | None:
    """None unless `value` is a number or an array of them."""
    if isinstance(value, (float, int, numbers.Number, np.bool_)):
        return ()
    if hasattr(value, "_fields") or not (isinstance(value, (list, tuple, range)) or hasattr(value, "__array__")):
        return None  # a named tuple is read by field
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array.shape if array.size and array.dtype.kind in "biufc" else None


def _finite(array: Array, name: str) -> Array:
    if np.count_nonzero(np.isfinite(array)) < array.size:
        raise ValueError(f"{name} must be finite")
    return array.astype(float, copy=False)


def _dtype(value: Any) -> str:
    if type(value) is str and value in _DTYPES:
        return value
    try:
        name = np.dtype(value).name
    except TypeError:
        name = str(value).rpartition(".")[2]
    if name not in _DTYPES:
        raise ValueError(f"dtype must be 'float32' or 'float64', not {value!r}")
    return name


def _named(items: Any, argument: str, kind: type) -> dict[str, Any]:
    if items is None:
        return {}
    if not (isinstance(items, Mapping) and all(isinstance(x, kind) for x in items.values())):
        raise TypeError(f"{argument} must map names to {kind.__name__} objects")
    return dict(items)


def _method(name: Any, problem: Problem) -> Method:
    stochastic = isinstance(problem, SDE)
    name = ("em" if stochastic else "tsit5") if name is None else name
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(unknown_name("method", name, METHODS))
    if (METHODS[name].family == "stochastic") != stochastic:
        suited = ", ".join(key for key, method in METHODS.items() if (method.family == "stochastic") == stochastic)
        raise ValueError(f"method {name!r} does not solve an {type(problem).__name__}; use one of {suited}")
    return METHODS[name]
