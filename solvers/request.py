"""The arguments of a solve, checked and in one form. What can vary between trajectories has them on its last axis."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from solvers.device_arrays import library_of
from solvers.errors import warn
from solvers.events import Event, read_stops
from solvers.independents import Independent, event_value_named, read_names, states_named
from solvers.methods import METHODS, Method
from solvers.parameters import Parameters
from solvers.problem import ODE, SDE, Problem, event_functions
from solvers.rows import MOST_TRAJECTORIES, Rows, as_pairs, with_rows
from solvers.scipy_names import refuse_scipy_method
from solvers.summaries import OF_ENSEMBLE, Summary
from solvers.tolerances import read_tolerances
from solvers.tracing.graph import Node, given
from solvers.validation import (
    Array,
    by_name,
    named_objects,
    padded_rows,
    positive_number,
    real_array,
    unknown_name,
    whole_number,
)

MOST_STEPS = 2**31 - 2
DEFAULT_MAX_STEPS = 100_000
_DTYPES = ("float32", "float64")
_NO_TIMES = np.empty((0, 1))


class Request:
    def __init__(self, problem: ODE | SDE, arguments: Mapping[str, Any]) -> None:
        if not isinstance(problem, Problem):
            hint = "; wrap the function as ODE(f, u0, tspan)" if callable(problem) else ""
            raise TypeError(f"problem must be an ODE or an SDE, not {type(problem).__name__}{hint}")
        self.problem = problem
        self._rows = Rows()
        self.per_trajectory = self._rows.lengths  # the arguments that have a row for each
        self.dtype = _dtype(arguments["dtype"])
        self.events = _events(problem, arguments["events"])
        self.summaries: dict[str, Summary] = named_objects(arguments["summaries"], "summaries", Summary)
        self.keep_paths = bool(arguments["keep_paths"])
        self._read_parameters(arguments["params"], arguments["sensitivities"])
        self.overridden: frozenset[str] = frozenset()  # the states that `u0` sets
        u0 = self._initial_states(arguments["u0"])
        self.u0 = as_pairs(u0) if problem.is_complex else u0
        self.initial = problem.initial(self.overridden)
        self._read_times(arguments["tspan"], arguments["saveat"], arguments["tstops"])
        saves = 1 if self.saveat is None else len(self.saveat)
        self.observed = {
            name: summary.observations.at_saves(f"summaries[{name!r}]", saves, self.gaps, self._rows)
            for name, summary in self.summaries.items()
            if summary.observations
        }
        self.n = self._rows.count(arguments["n"])
        self.independents = tuple(map(self._independent, self.sensitivities))
        self.varied = tuple(dict.fromkeys(each.leaf for each in self.independents))
        is_auto = isinstance(arguments["method"], str) and arguments["method"] == "auto"
        self.chooses_method = is_auto and isinstance(problem, ODE)  # until then, `method` is the default
        self.method = _method(None if is_auto else arguments["method"], problem)
        self._read_stepping(arguments)
        self.seed = whole_number(arguments["seed"], "seed", 0, 2**64 - 1)
        self.first_trajectory = whole_number(
            arguments["first_trajectory"], "first_trajectory", 0, MOST_TRAJECTORIES - self.n
        )

    def _read_parameters(self, params: Any, sensitivities: Any) -> None:
        named = {} if params is None else by_name(params)
        if named is None:
            raise TypeError(f"params must map names to values or be a DataFrame, not {type(params).__name__}")
        if self.events:
            named = self._without_event_values(named)
        self.sensitivities = read_names(sensitivities)
        self._starts = {
            name: states for name in self.sensitivities if (states := states_named(name, self.problem, named))
        }
        amounts = {name: place for name in self.sensitivities if (place := event_value_named(name, self.events))}
        others = [name for name in self.sensitivities if name not in self._starts and name not in amounts]
        functions = event_functions(self.events.values())
        functions += [(summary.of, ()) for summary in self.summaries.values() if summary.of is not None]
        parameters = Parameters(self.problem, functions, named, others, self._rows)
        self.parameters, self.values = parameters.traced, parameters.values
        self.binding, self.is_shared = parameters.binding, parameters.is_shared
        self.amounts = {name: self._as_parameter(name, *place) for name, place in amounts.items()}

    def _without_event_values(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Hand the events those of `params` that are their `values`."""
        others = {}
        for name, value in params.items():
            if place := event_value_named(name, self.events):
                self.events[place[0]] = self.events[place[0]]._with_value(place[1], value)
            else:
                others[name] = value
        return others

    def _as_parameter(self, name: str, event_name: str, key: str) -> Independent:
        """Make one of an event's `values` a parameter. In its place, each occurrence gets its position in that."""
        event = self.events[event_name]
        array = event.given_values[key]
        shape = array.shape[-1:]
        if array.ndim == 2:
            self.values[name] = self._rows.add(array, f"params[{name!r}]", event.source)
        else:
            self.values[name] = array.reshape(-1, 1)
        size = len(self.values[name])
        self.events[event_name] = event._with_value(key, np.arange(size).reshape(shape))
        return Independent(
            name, shape, array.ndim < 2, given(f"param:{name}", size=size, shared=array.ndim < 2), range(size)
        )

    def _independent(self, name: str) -> Independent:
        if name in self.amounts:
            return self.amounts[name]
        if name in self._starts:
            is_own = "u0" in self._rows.lengths or f"u0[{name[3:]!r}]" in self._rows.lengths
            shape, shared = ((len(self.u0),), self.u0.shape[1] == 1) if name == "u0" else ((), True)
            return Independent(name, shape, shared and not is_own, self.u0_leaf, self._starts[name])
        form, leaf = self.parameters[name].form, self.parameters[name].node
        assert form is not None and leaf is not None
        return Independent(name, form.shape, form.shared, leaf, range(leaf.size))

    @property
    def u0_leaf(self) -> Node:
        return given("u0", size=len(self.u0), shared=self.u0.shape[1] == 1)

    def _initial_states(self, u0: Any) -> Array:
        states, default = self.problem.states, self.problem.u0
        if u0 is None:
            return default.reshape(-1, 1)

        def read(value: Any, name: str, shape: tuple[int, ...]) -> Array:
            rows = self._rows.read(value, name, shape, or_complex=True)
            if rows.dtype.kind == "c" and not self.problem.is_complex:
                raise TypeError(f"{name} is complex, but the problem's states are real; make the problem's u0 complex")
            return rows

        named = self.problem.states_in(u0)
        self.overridden = frozenset(states if named is None else named)
        if named is None:
            if default.size > 1:
                return read(u0, "u0", default.shape)
            # One state needs no axis of its own.
            shape = tuple(u0.shape) if library_of(u0) else real_array(u0, "u0", or_complex=True).shape
            return read(u0, "u0", (1,) if len(shape) > 1 or shape == (1,) else ())
        position = {name: i for i, name in enumerate(states)}
        for name in named:
            if name not in position:
                raise ValueError(unknown_name("u0", name, states))
        rows = {position[name]: read(value, f"u0[{name!r}]", ())[0] for name, value in named.items()}
        self._rows.count()
        return with_rows(default, rows)

    def _read_times(self, tspan: Any, saveat: Any, tstops: Any) -> None:
        span = _finite(self._rows.read(self.problem.tspan if tspan is None else tspan, "tspan", (2,)), "tspan")
        self.t0, self.t1 = span[0], span[1]
        if isinstance(self.problem, SDE) and (self.t1 < self.t0).any():
            raise ValueError("tspan: an Itô equation runs forwards only")
        self.tstops = _NO_TIMES if tstops is None else self._stops(read_stops(tstops, "tstops"), "tstops", tstops)
        self.schedules = [self._schedule(name, event) for name, event in self.events.items()]
        self.stops_vary = any(x is not None and x.shape[-1] > 1 for x in (self.tstops, *self.schedules))
        self.saveat: Array | None = None
        self.gaps: Array | None = None  # the saves that a trajectory does not have
        if saveat is not None:
            self._read_saves(saveat)
        varies = (self.t1 if self.saveat is None else self.saveat).shape[-1] > 1
        for name, summary in self.summaries.items():
            if summary.kind in OF_ENSEMBLE and (varies or self.gaps is not None):
                raise ValueError(f"summaries[{name!r}] compares trajectories, so they need the same saveat")
            low, high = np.minimum(self.t0, self.t1).max(), np.maximum(self.t0, self.t1).min()
            if summary.window and not low <= summary.window[0] <= summary.window[1] <= high:
                raise ValueError(f"summaries[{name!r}]: the window {summary.window} must lie within tspan")

    def _stops(self, times: Array, name: str, source: Any) -> Array:
        return times[:, None] if times.ndim == 1 else self._rows.add(times, name, source)

    def _schedule(self, name: str, event: Event) -> Array | None:
        """A timed event's times and then each of its values, as occurrences x (1 or trajectories)."""
        if event.times is None:
            return None
        arrays = (event.times, *event.values.values())
        return np.array([self._stops(array, f"events[{name!r}]", event.source) for array in arrays])

    def _read_saves(self, saveat: Any) -> None:
        times = np.atleast_1d(padded_rows(saveat, "saveat"))
        if not times.size:
            raise ValueError("saveat is empty; leave it out to save the end alone")
        if times.ndim > 2:
            raise ValueError(f"saveat has shape {times.shape}; give one list of times, or one row for each trajectory")
        if times.ndim == 1:
            self.saveat = _finite(times[:, None], "saveat")
            return
        times = self._rows.add(times, "saveat", saveat)
        if (gaps := np.isnan(times)).any():
            # The solver saves again at the time before a gap, and the solution gets NaN there.
            self._rows.count()
            starts = np.broadcast_to(self.t0, times.shape[1:])
            latest = np.maximum.accumulate(np.where(gaps, 0, np.arange(1, len(times) + 1)[:, None]))
            self.gaps, times = gaps, np.take_along_axis(np.vstack([starts, times]), latest, axis=0)
        self.saveat = _finite(times, "saveat")

    def _read_stepping(self, arguments: Mapping[str, Any]) -> None:
        dt, first_step, max_step = arguments["dt"], arguments["first_step"], arguments["max_step"]
        self.dt = None if dt is None else positive_number(dt, "dt")
        self.first_step = None if first_step is None else positive_number(first_step, "first_step")
        self.max_step = None if max_step is None else positive_number(max_step, "max_step", infinite=True)
        limit = arguments["max_steps"]
        self.max_steps = None if limit is None else whole_number(limit, "max_steps", 1, MOST_STEPS)
        if self.dt is not None and self.chooses_method:
            raise ValueError("method 'auto' chooses among adaptive methods; leave out dt, or name a method")
        if self.dt is None and not self.method.adaptive:
            raise ValueError(f"method {self.method.name!r} has no error estimate, so it needs dt")
        for name in ("rtol", "atol", "first_step", "max_step"):
            if self.dt is not None and arguments[name] is not None:
                raise ValueError(f"dt selects fixed steps, which have no use for {name}; give one or the other")
        self.tolerances = read_tolerances(arguments["rtol"], arguments["atol"], self.problem, self.dtype)
        self.rtol, self.atol = self.tolerances.rtol, self.tolerances.atol
        if self.tolerances.warning and self.dt is None:
            warn(self.tolerances.warning)


def _finite(array: Array, name: str) -> Array:
    if np.count_nonzero(np.isfinite(array)) < array.size:
        raise ValueError(f"{name} must be finite")
    return array.astype(float)  # a copy, which the caller cannot change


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


def _events(problem: Problem, given: Any) -> dict[str, Event]:
    events = named_objects(given, "events", Event)
    for name in events:
        if name in problem.events:
            raise ValueError(f"events: the problem already has an event called {name!r}")
    return problem.events | events


def _method(name: Any, problem: Problem) -> Method:
    stochastic = isinstance(problem, SDE)
    name = ("em" if stochastic else "tsit5") if name is None else name
    if not isinstance(name, str) or name not in METHODS:
        refuse_scipy_method(name)
        raise ValueError(unknown_name("method", name, (*METHODS, "auto")))
    if (METHODS[name].family == "stochastic") != stochastic:
        suited = ", ".join(key for key, method in METHODS.items() if (method.family == "stochastic") == stochastic)
        raise ValueError(f"method {name!r} does not solve an {'SDE' if stochastic else 'ODE'}; use one of {suited}")
    return METHODS[name]
