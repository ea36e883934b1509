"""A solve's parameters: their values, and which function gets which."""

from __future__ import annotations

import numbers
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from solvers.problem import Problem
from solvers.rows import Rows
from solvers.signatures import REQUIRED, Binding, Declared, ModelFunction, signature_of
from solvers.tracing.trace import Parameter
from solvers.validation import Array, unknown_name

_PLAIN = (float, int)


class Parameters:
    """`traced` has each parameter as functions see it, and `values` the numbers: elements x (1 or trajectories).

    A function that keeps a default of its own gets it as one more parameter, under a name that no user can write.
    """

    def __init__(
        self,
        problem: Problem,
        functions: Iterable[tuple[ModelFunction, Container[str]]],
        given: Mapping[str, Any],
        sensitivities: Sequence[str] | str | None,
        rows: Rows,
    ) -> None:
        self._problem, self._rows = problem, rows
        self.traced: dict[str, Parameter] = {}
        self.values: dict[str, Array] = {}
        names = () if sensitivities is None else [sensitivities] if isinstance(sensitivities, str) else sensitivities
        self.sensitivities = tuple(dict.fromkeys(names))
        if problem.constants:  # for which None means that it follows from others
            given = {name: value for name, value in given.items() if value is not None or name not in problem.constants}
        self._given = given
        self._own: dict[int, dict[str, str | None]] = {}  # by the function's address

        if problem.constants:
            self._defaults = self._defaults_with_constants()
        else:
            self._defaults = problem.defaults | problem.params
        for position, (function, filled) in enumerate(functions):
            if not isinstance(function, Declared):  # whose parameters the problem knows
                self._add_defaults_of(function, filled, position)
        for name in given:
            if name not in self._defaults:
                raise ValueError(unknown_name("params", name, self._names()))
        for name, default in self._defaults.items():
            self._read(name, given.get(name, default), default)
        for name in self.sensitivities:
            self._differentiate(name)

    def binding(self, function: ModelFunction) -> Binding:
        """How to call one of the solve's functions, or an output."""
        own = self._own.get(id(function))
        if own is None:
            arguments = self._problem.arguments(signature_of(function, "function"), self._given)
            own = {
                name: None
                for name, default in arguments.items()
                if name not in self.traced or self._keeps(name, default)
            }
        return self._problem.binding(function, self._given, own)

    def is_shared(self, name: str) -> bool:
        return f"params[{name!r}]" not in self._rows.lengths

    def _names(self) -> list[str]:
        return [name for name in {**self._defaults, **self._problem.constants} if "#" not in name]

    def _defaults_with_constants(self) -> dict[str, Any]:
        """A loader's constants are parameters only where something sets or differentiates them."""
        problem = self._problem
        defaults = {name: problem.params.get(name, default) for name, default in problem.defaults.items()}
        for name, value in problem.constants.items():
            may_be_set = problem.params[name] is not value or name in problem.given
            if name in self._given or name in self.sensitivities or (may_be_set and problem.is_set(name)):
                defaults[name] = self._constant(name)
        return defaults

    def _constant(self, name: str) -> Any:
        value = self._problem.params[name]
        if value is None and name not in self._given:
            raise ValueError(f"params: {name!r} follows from other constants, so it needs a value to be used alone")
        return 0.0 if value is None else value

    def _keeps(self, name: str, default: Any) -> bool:
        common = self._defaults.get(name, default)
        return name not in self._given and self._problem.keeps_default(name, default, common)

    def _add_defaults_of(self, function: ModelFunction, filled: Container[str], position: int) -> None:
        if id(function) in self._own:
            return
        own = self._own[id(function)] = {}
        for name, default in self._problem.arguments(signature_of(function, "function"), self._given).items():
            if name in filled:
                continue
            if name in self._problem.constants:
                self._defaults[name] = self._constant(name)
            if self._defaults.get(name, REQUIRED) is REQUIRED:
                self._defaults[name] = default
            elif self._keeps(name, default):
                if name in self.sensitivities:
                    raise ValueError(
                        f"sensitivities: functions give {name!r} different defaults; set it in params, or rename one"
                    )
                own[name] = key = f"{name}#{position}"
                self._defaults[key] = default

    def _read(self, name: str, value: Any, default: Any) -> None:
        if type(value) in _PLAIN and type(default) in _PLAIN:  # the usual case needs none of the checks below
            self.values[name] = np.array(value, float, ndmin=2)
            self.traced[name] = Parameter(value, (name, (), True))
            return
        if value is REQUIRED:
            raise ValueError(f"params: {name!r} has no default, so it needs a value")
        shape = _numeric_shape(default)
        if shape is None:
            if _numeric_shape(value) is None:
                self.traced[name] = Parameter(value)
                return
            shape = np.shape(value)[1:]  # with no default to show the shape, a leading axis is the trajectories'
        self.values[name] = self._rows.read(value, f"params[{name!r}]", shape)
        shared = self.is_shared(name)
        example = value if shared else self.values[name][:, 0].astype(float).reshape(shape)
        self.traced[name] = Parameter(example, (name, shape, shared))

    def _differentiate(self, name: str) -> None:
        if name not in self.values:
            raise ValueError(unknown_name("sensitivities", name, self._names()))
        if len(self.values[name]) != 1:
            raise ValueError(f"sensitivities: {name!r} is an array, and only single numbers are supported")
        # As a float, it cannot be compiled in.
        example = self.values[name][0, 0].astype(float).reshape(np.shape(self.traced[name].example))
        self.traced[name] = Parameter.numeric(name, example, self.is_shared(name))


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
