"""An ensemble given as arguments of `solve`, from which any rows can be taken."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from solvers import ODE, SDE
from solvers.problem import REQUIRED, parameter_defaults
from solvers.validation import Array, real_array, unknown_name, whole_number

ENSEMBLE = ("params", "u0", "tspan", "n")


def defaults_of(problem: ODE | SDE, extras: Mapping[str, Any]) -> dict[str, Any]:
    """Every parameter that the model, its events or its summaries name, with its default or `REQUIRED`."""
    functions = [f for event in extras.get("events", {}).values() for f in (event.condition, event.action)]
    defaults = dict.fromkeys(problem.parameter_names, REQUIRED) | problem.params
    for function in filter(None, [*functions, *(summary.of for summary in extras.get("summaries", {}).values())]):
        for name, default in parameter_defaults(function, "function").items():
            if defaults.get(name, REQUIRED) is REQUIRED:
                defaults[name] = default
    return defaults


class Rows:
    """`inputs` holds any of `params`, `u0`, `tspan` and `n`. `n` is None where nothing fixes the ensemble's size."""

    def __init__(self, problem: ODE | SDE, inputs: Mapping[str, Any], extras: Mapping[str, Any]) -> None:
        self._problem, self.defaults = problem, defaults_of(problem, extras)
        self._shared: dict[tuple[str, str], Any] = {}
        self._swept: dict[tuple[str, str], Array] = {}
        for name, value in _columns(inputs.get("params", {}), "params").items():
            if name not in self.defaults:
                raise ValueError(unknown_name("params", name, self.defaults))
            default = self.defaults[name]
            self._add("params", name, value, 0 if default is REQUIRED else np.ndim(default))
        u0 = inputs.get("u0", {})
        if not (isinstance(u0, Mapping) or hasattr(u0, "columns")):
            array = real_array(u0, "u0")
            array = np.squeeze(array)[..., None] if len(problem.states) == 1 else array
            if array.ndim not in (1, 2) or array.shape[-1] != len(problem.states):
                raise ValueError(f"u0 has shape {array.shape}, but the model has {len(problem.states)} states")
            u0 = dict(zip(problem.states, array.T, strict=True))
        for name, value in _columns(u0, "u0").items():
            if name not in problem.states:
                raise ValueError(unknown_name("u0", name, problem.states))
            self._add("u0", name, value, 0)
        if "tspan" in inputs:
            self._add("tspan", "", inputs["tspan"], 1)
        lengths = {name or argument: len(values) for (argument, name), values in self._swept.items()}
        lengths |= {"n": whole_number(inputs["n"], "n", 1, 2**40)} if "n" in inputs else {}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise ValueError(f"the numbers of trajectories must be equal and above zero: {listing}")
        self.n: int | None = next(iter(lengths.values()), None)

    def _add(self, argument: str, name: str, value: Any, axes: int) -> None:
        if np.ndim(value) > axes:
            self._swept[argument, name] = real_array(value, name or argument)
        else:
            self._shared[argument, name] = value

    def resized(self, n: int) -> dict[str, Any]:
        """The arguments of `solve` for `n` rows, evenly spread over the ensemble."""
        if n == self.n or not self._swept:
            return self._inputs(slice(None), n)
        return self.take(np.linspace(0, (self.n or 1) - 1, n).round().astype(np.int64))

    def take(self, rows: Array) -> dict[str, Any]:
        return self._inputs(rows, len(rows))

    @property
    def columns(self) -> list[Array]:
        """The inputs that vary."""
        return list(self._swept.values())

    def one(self, row: int) -> tuple[dict[str, Any], Array, tuple[float, float]]:
        """A single trajectory's parameters, with the defaults, its initial state and its span."""
        swept = {key: column[row].astype(float) for key, column in self._swept.items()}
        values = self._shared | swept
        params = self.defaults | {name: value for (argument, name), value in values.items() if argument == "params"}
        u0 = [values.get(("u0", s), x) for s, x in zip(self._problem.states, self._problem.u0, strict=True)]
        start, end = values.get(("tspan", ""), self._problem.tspan)
        return params, np.array(u0, float), (float(start), float(end))

    def _inputs(self, rows: Array | slice, n: int) -> dict[str, Any]:
        values = {**self._shared, **{key: column[rows] for key, column in self._swept.items()}}
        inputs: dict[str, Any] = {} if self._swept else {"n": n}
        if params := {name: value for (argument, name), value in values.items() if argument == "params"}:
            inputs["params"] = params
        if any(argument == "u0" for argument, _ in values):
            states = zip(self._problem.states, self._problem.u0, strict=True)
            inputs["u0"] = np.stack(np.broadcast_arrays(*(values.get(("u0", s), x) for s, x in states)), axis=-1)
        if ("tspan", "") in values:
            inputs["tspan"] = values["tspan", ""]
        return inputs


def _columns(table: Any, argument: str) -> Mapping[str, Any]:
    if hasattr(table, "columns"):
        return {column: np.asarray(table[column]) for column in table.columns}
    if not isinstance(table, Mapping):
        raise ValueError(f"{argument} must map names to values or be a DataFrame, not {type(table).__name__}")
    return table
