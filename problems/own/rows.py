"""An ensemble given as arguments of `solve`, from which any rows can be taken."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from solvers import ODE, SDE, Summary
from solvers.inspection import REQUIRED, defaults_of, event_rows
from solvers.validation import Array, by_name, padded_rows, unknown_name, whole_number

__all__ = ["ENSEMBLE", "EXTRAS", "Rows", "Trajectory", "defaults_of", "own_rows", "take_rows"]

ENSEMBLE = ("params", "u0", "tspan", "n")
EXTRAS = ("events", "summaries", "tstops", "saveat", "keep_paths", "sensitivities")
_TIMES = ("saveat", "tstops")


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One row of an ensemble. `params` and `u0` hold only what the ensemble sets, and `extras` this row's times."""

    params: Mapping[str, Any]
    u0: Mapping[str, Any]
    tspan: tuple[float, float]
    extras: Mapping[str, Any] = field(default_factory=dict)

    def start(self, problem: ODE | SDE) -> Array:
        return problem.start(self.params, self.u0, self.tspan[0])

    def arguments(self) -> dict[str, Any]:
        """Those of `solve`."""
        return {**self.extras, "params": self.params, "u0": self.u0 or None, "tspan": self.tspan}


def own_rows(extras: Mapping[str, Any]) -> int | None:
    """The number of trajectories, if they have their own saves, stops or times of events."""
    return next(iter(_lengths(extras).values()), None)


def take_rows(extras: Mapping[str, Any], rows: Array | int) -> dict[str, Any]:
    """Those of `extras` that differ between trajectories, for `rows`."""
    taken: dict[str, Any] = {
        name: np.asarray(extras[name])[rows] for name in _TIMES if np.ndim(extras.get(name, 0)) > 1
    }
    events = extras.get("events") or {}
    if any(event.times is not None and event.times.ndim > 1 for event in events.values()):
        taken["events"] = {name: event_rows(event, rows) for name, event in events.items()}
    return taken


def _lengths(extras: Mapping[str, Any]) -> dict[str, int]:
    times = {name: extras.get(name) for name in _TIMES}
    times |= {f"the event {name!r}": event.times for name, event in (extras.get("events") or {}).items()}
    return {name: len(values) for name, values in times.items() if values is not None and np.ndim(values) > 1}


class Rows:
    """`inputs` holds any of `params`, `u0`, `tspan` and `n`, and may replace some of the `extras`.

    `n` is None where nothing fixes the ensemble's size.
    """

    def __init__(self, problem: ODE | SDE, inputs: Mapping[str, Any], extras: Mapping[str, Any]) -> None:
        inputs = {name: value for name, value in {**extras, **inputs}.items() if value is not None}
        self._problem, self.extras = problem, {name: inputs[name] for name in EXTRAS if name in inputs}
        self.extras |= {name: padded_rows(inputs[name], name) for name in _TIMES if name in inputs}
        self.defaults = defaults_of(problem, self.extras)
        self._shared: dict[tuple[str, str], Any] = {}
        self._swept: dict[tuple[str, str], Array] = {}
        for name, value in _columns(inputs.get("params", {}), "params").items():
            if name not in self.defaults:
                raise ValueError(unknown_name("params", name, self.defaults))
            default = self.defaults[name]
            self._add("params", name, value, 0 if default is REQUIRED else _axes(default))
        for name, value in self._initial_states(inputs.get("u0", {})).items():
            if name not in problem.states:
                raise ValueError(unknown_name("u0", name, problem.states))
            self._add("u0", name, value, 0)
        if "tspan" in inputs:
            self._add("tspan", "", inputs["tspan"], 1)
        lengths = {name or argument: len(values) for (argument, name), values in self._swept.items()}
        lengths |= _lengths(self.extras)
        self.varies = bool(lengths)
        lengths |= {"n": whole_number(inputs["n"], "n", 1, 2**40)} if "n" in inputs else {}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise ValueError(f"the numbers of trajectories must be equal and above zero: {listing}")
        self.n: int | None = next(iter(lengths.values()), None)

    def _initial_states(self, u0: Any) -> Mapping[str, Any]:
        if (named := by_name(u0)) is not None:
            return named
        states, array = self._problem.states, _numbers(u0, "u0")
        array = np.squeeze(array)[..., None] if len(states) == 1 else array
        if array.ndim not in (1, 2) or array.shape[-1] != len(states):
            raise ValueError(f"u0 has shape {array.shape}, but the model has {len(states)} states")
        return dict(zip(states, array.T, strict=True))

    def _add(self, argument: str, name: str, value: Any, axes: int) -> None:
        if _axes(value) > axes:
            self._swept[argument, name] = _numbers(value, name or argument)
        else:
            self._shared[argument, name] = value

    def given(self, argument: str) -> tuple[dict[str, Any], dict[str, Array]]:
        """What `params` or `u0` sets for all trajectories, and what it sets for each."""
        return _of(self._shared, argument), _of(self._swept, argument)

    def continuous(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The real parameters that a gradient can be by: the single numbers, which may be swept, and shared arrays."""
        shared, swept = self.given("params")
        values = {name: x for name, x in (self.defaults | shared).items() if name not in swept}
        real = {name: np.asarray(x) for name, x in values.items() if isinstance(x, float | np.ndarray)}
        real = {name: x for name, x in real.items() if x.dtype.kind == "f"}
        numbers = {name: x for name, x in real.items() if not x.ndim}
        numbers |= {name: column for name, column in swept.items() if column.ndim == 1}
        return numbers, {name: x for name, x in real.items() if x.ndim}

    @property
    def has_own_times(self) -> bool:
        return ("tspan", "") in self._swept or own_rows(self.extras) is not None

    @property
    def columns(self) -> list[Array]:
        """The parameters, initial states and spans that vary."""
        return list(self._swept.values())

    def resized(self, n: int) -> dict[str, Any]:
        """The arguments of `solve` for `n` rows, evenly spread over the ensemble."""
        if not self.varies:
            return self._inputs(self._shared, n)
        return self.take(np.linspace(0, (self.n or 1) - 1, n).round().astype(np.int64))

    def take(self, rows: Array) -> dict[str, Any]:
        values = self._shared | {key: column[rows] for key, column in self._swept.items()}
        return self._inputs(values, len(rows)) | take_rows(self.extras, rows) | self._observed(rows)

    def one(self, row: int) -> Trajectory:
        swept = {key: column[row].astype(np.result_type(column, float)) for key, column in self._swept.items()}
        values = self._shared | swept
        start, end = values.get(("tspan", ""), self._problem.tspan)
        extras = self.extras | take_rows(self.extras, row) | self._observed(row)
        return Trajectory(_of(values, "params"), _of(values, "u0"), (float(start), float(end)), extras)

    def _observed(self, rows: Array | int) -> dict[str, Any]:
        """The summaries for these rows, if any has observations for each trajectory."""
        summaries, saves = self.extras.get("summaries", {}), np.shape(self.extras.get("saveat", [0]))[-1:]
        cut = {}
        for name, summary in summaries.items():
            if summary.kind == "squares":
                values, weights = np.broadcast_arrays(summary.observations.values, summary.observations.weights)
                if values.shape[:2] == (self.n, *saves):
                    cut[name] = Summary.squares(values[rows], summary.of, weights[rows])
                elif values.shape == 2 * np.shape(rows):  # square, so it would be taken for a row each
                    cut[name] = Summary.squares(np.array([values] * len(values)), summary.of, weights)
        return {"summaries": {**summaries, **cut}} if cut else {}

    def _inputs(self, values: Mapping[tuple[str, str], Any], n: int) -> dict[str, Any]:
        problem = self._problem
        inputs: dict[str, Any] = {} if self._swept else {"n": n}
        if params := _of(values, "params"):
            inputs["params"] = params
        if u0 := _of(values, "u0"):
            inputs["u0"] = u0
            if problem.initial(frozenset()) is None and not problem.constants:  # an array would set every state
                columns = (u0.get(state, default) for state, default in zip(problem.states, problem.u0, strict=True))
                inputs["u0"] = np.stack(np.broadcast_arrays(*columns), axis=-1)
        if ("tspan", "") in values:
            inputs["tspan"] = values["tspan", ""]
        return inputs


def _of(values: Mapping[tuple[str, str], Any], argument: str) -> dict[str, Any]:
    return {name: value for (kind, name), value in values.items() if kind == argument}


def _axes(value: Any) -> int:
    """None of a record, such as a named tuple, or of a ragged list."""
    try:
        return 0 if hasattr(value, "_fields") else np.ndim(value)
    except ValueError:
        return 0


def _numbers(value: Any, name: str) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must hold numbers")
    return array


def _columns(table: Any, argument: str) -> Mapping[str, Any]:
    if (named := by_name(table)) is None:
        raise ValueError(f"{argument} must map names to values or be a DataFrame, not {type(table).__name__}")
    return named
