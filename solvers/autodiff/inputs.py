"""Finds the arrays of JAX or torch among `params` and `u0`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from solvers.device_arrays import dtype_name, is_tracked, library_of, to_numpy
from solvers.fields import fields_of, with_fields
from solvers.problem import Problem
from solvers.validation import by_name

_FRAMEWORKS = ("jax", "torch")


class Inputs:
    """`arrays` are the framework's, named as for `sensitivities`: `k`, `p.k`, `u0`, `u0.x`. The rest are constants."""

    def __init__(self, problem: Problem, settings: Mapping[str, Any], params: Any, u0: Any) -> None:
        self.arrays: dict[str, Any] = {}
        self.params: dict[str, Any] = {}
        for name, value in {**_named(settings["params"]), **_named(params)}.items():
            self._add_parameter(name, value, problem.params.get(name))
        self.u0 = self._add_start(problem, settings["u0"], u0)
        frameworks = {library_of(array) for array in self.arrays.values()}
        if len(frameworks) > 1:
            raise TypeError("params and u0 mix JAX's arrays with tensors; give those of one framework")
        self.framework = frameworks.pop() if frameworks else "numpy"

    @property
    def dtype(self) -> str:
        """The widest precision among the arrays."""
        is_double = not self.arrays or any(dtype_name(array) == "float64" for array in self.arrays.values())
        return "float64" if is_double else "float32"

    def _add_parameter(self, name: str, value: Any, default: Any) -> None:
        fields = fields_of(name, value)
        if not fields or _first_array(value) is None:
            self._add(name, value, self.params, name)
            return
        for field, item in fields.items():
            self._add(field, item, self.params, field)
        # With the problem's own container, a repeated call needs no new trace.
        if type(value) is not type(default) or fields.keys() != fields_of(name, default).keys():
            shapes = {field: np.ones(self.arrays[field].shape) for field in fields if field in self.arrays}
            self.params[name] = with_fields(name, value, shapes)

    def _add_start(self, problem: Problem, earlier: Any, u0: Any) -> Any:
        if u0 is None:
            u0, earlier = earlier, None
        constants: dict[str, Any] = {}
        if (named := problem.states_in(u0)) is None:
            self._add("u0", list(u0) if isinstance(u0, tuple) else u0, constants, "all")
            return constants.get("all")
        if (base := problem.states_in(earlier)) is None:
            raise ValueError("u0 names some states, so the u0 that differentiable was given must name its states too")
        for state, value in {**base, **named}.items():
            self._add(f"u0.{state}", value, constants, state)
        return constants or None

    def _add(self, name: str, value: Any, constants: dict[str, Any], key: str) -> None:
        """The value goes into `arrays` as `name`, or else into `constants` as `key`."""
        if (like := _first_array(value)) is None:
            # Reverse mode reads it again, by when the caller may have refilled it.
            constants[key] = value.copy() if library_of(value) in ("numpy", "cupy") else value
            return
        array = _stacked(value, like, name)
        if is_tracked(array) and "complex" in dtype_name(array):
            raise TypeError(f"{name!r} is complex; give its real and imaginary parts as two parameters")
        if is_tracked(array) or "float" in dtype_name(array):
            self.arrays[name] = array
        else:
            constants[key] = to_numpy(array)  # it may be a count or an index


def _named(params: Any) -> Mapping[str, Any]:
    named = {} if params is None else by_name(params)
    if named is None and hasattr(params, "named_parameters"):  # torch's modules, a ParameterDict among them
        return dict(params.named_parameters())
    if named is None:
        raise TypeError(f"params must map names to values, not be a {type(params).__name__}")
    return named


def _first_array(value: Any) -> Any:
    """Of a framework's, in containers of any depth; None if there is none."""
    if library := library_of(value):
        return value if library in _FRAMEWORKS else None
    if fields := fields_of("", value):
        value = list(fields.values())
    if isinstance(value, (list, tuple)):
        return next((array for array in map(_first_array, value) if array is not None), None)
    return None


def _stacked(value: Any, like: Any, name: str) -> Any:
    """Lists of arrays and numbers as one array of the framework of `like`."""
    if library_of(value) in _FRAMEWORKS:
        return value
    if fields_of(name, value):
        raise TypeError(f"{name!r} is a list of containers, whose fields have no names; make it a dictionary of them")
    is_torch = library_of(like) == "torch"
    xp = sys.modules["torch"] if is_torch else sys.modules["jax"].numpy
    if not isinstance(value, (list, tuple)):
        return (like * 1.0).new_tensor(value) if is_torch else xp.asarray(value)
    items = [_stacked(item, like, name) for item in value]
    if len({tuple(item.shape) for item in items}) > 1:
        raise ValueError(f"{name!r} is a list of arrays of different shapes; make it a dictionary of them")
    return xp.stack(items)
