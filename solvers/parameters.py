"""A solve's parameters: their values, and which function gets which."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from solvers.device_arrays import is_foreign, to_numpy, usable
from solvers.errors import warn
from solvers.fields import fields_of, owner_of, with_owners
from solvers.problem import Problem
from solvers.rows import Rows, as_pairs, stays_on_device
from solvers.signatures import REQUIRED, Binding, Declared, ModelFunction, signature_of
from solvers.tracing.parameter import Form, Parameter, kind_of
from solvers.validation import Array, unknown_name

_PLAIN = (float, int)


class Parameters:
    """`traced` has each parameter as functions see it, and `values` the numbers: elements x (1 or trajectories).

    A field that a solve sets or differentiates is a parameter too, and so is a default that a function keeps for
    itself, which gets a name that no user can write.
    """

    def __init__(
        self,
        problem: Problem,
        functions: Iterable[tuple[ModelFunction, Collection[str]]],
        given: Mapping[str, Any],
        sensitivities: Sequence[str],
        rows: Rows,
    ) -> None:
        self._problem, self._rows = problem, rows
        self.traced: dict[str, Parameter] = {}
        self.values: dict[str, Array] = {}
        self.sensitivities = sensitivities
        if problem.constants:  # for which None means that it follows from others
            given = {name: value for name, value in given.items() if value is not None or name not in problem.constants}
        self._given = with_owners(given, problem.params)
        self._named = self._given  # with the arguments that events fill: none of these comes from `args`
        self._own: dict[int, dict[str, str | None]] = {}  # by the function's address

        self._defaults = self._defaults_with_constants() if problem.constants else problem.defaults | problem.params
        for position, (function, filled) in enumerate(functions):
            if not isinstance(function, Declared):  # whose parameters the problem knows
                self._add_defaults_of(function, filled, position)
        fields = [name for name in (*given, *self.sensitivities) if name not in self._defaults]
        owners = self._owners(fields, given) if fields else {}
        for name, default in self._defaults.items():
            self._read(name, given.get(name, default), default)
            if self.traced[name].form is None and (name in given or name in owners):
                self._read_fields(name, default, given, owners.get(name, []))
        for name in self.sensitivities:
            self._differentiate(name)

    def binding(self, function: ModelFunction) -> Binding:
        """How to call one of the solve's functions, or an output."""
        own = self._own.get(id(function))
        if own is None:
            arguments = self._problem.arguments(signature_of(function, "function"), self._named)
            own = {
                name: None
                for name, default in arguments.items()
                if name not in self.traced or self._keeps(name, default)
            }
        return self._problem.binding(function, self._named, own)

    def is_shared(self, name: str) -> bool:
        return f"params[{name!r}]" not in self._rows.lengths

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
        return name not in self._given and self._problem.keeps_default(name, default, self._defaults[name])

    def _add_defaults_of(self, function: ModelFunction, filled: Collection[str], position: int) -> None:
        if id(function) in self._own:
            return
        own = self._own[id(function)] = {}
        if filled:
            self._named = {*self._named, *filled}
        for name, default in self._problem.arguments(signature_of(function, "function"), self._named).items():
            if name in filled:
                continue
            if name in self._problem.constants:
                self._defaults[name] = self._constant(name)
            if self._defaults.get(name, REQUIRED) is REQUIRED:
                self._defaults[name] = default
            elif self._keeps(name, default):
                if any(name == wanted.partition(".")[0] for wanted in self.sensitivities):
                    raise ValueError(
                        f"sensitivities: functions give {name!r} different defaults; set it in params, or rename one"
                    )
                own[name] = key = f"{name}#{position}"
                self._defaults[key] = default

    def _owners(self, fields: Iterable[str], given: Mapping[str, Any]) -> dict[str, list[str]]:
        """The `fields` of each parameter. A name that is no field is an error."""
        known = {name: given.get(name, x) for name, x in self._defaults.items() if "#" not in name}
        known = {**self._problem.constants, **known}
        owners: dict[str, list[str]] = {}
        for field in dict.fromkeys(fields):
            owners.setdefault(owner_of(field, known, "params" if field in given else "sensitivities"), []).append(field)
        return owners

    def _read_fields(self, name: str, default: Any, given: Mapping[str, Any], named: Sequence[str]) -> None:
        """Read the fields that are `named`, and those that a given container sweeps."""
        container = self.traced[name].example
        values, defaults = fields_of(name, container), fields_of(name, default)
        for field, value in values.items():
            shape, usual = _numeric_shape(value), _numeric_shape(defaults.get(field, REQUIRED))
            is_swept = shape is not None and len(shape) > 0 and shape[1:] == usual
            if field in named or is_swept:
                self._read(field, given.get(field, value), defaults[field] if is_swept else value)
            elif shape and usual is None:
                warn(
                    f"params: all trajectories share the whole array {field!r}. To sweep it, write "
                    f"params={{{field!r}: values}}; to share it without this warning, give {name!r} to the problem"
                )
        self.traced[name] = Parameter(container, fields=tuple(field for field in values if field in self.traced))

    def _read(self, name: str, value: Any, default: Any) -> None:
        if type(default) in _PLAIN and self._read_plain(name, value):
            return
        if value is REQUIRED:
            raise ValueError(f"params: {name!r} has no default, so it needs a value")
        shape = _numeric_shape(default)
        if shape is None:
            if (given := _numeric_shape(value)) is None:
                self.traced[name] = Parameter(value)
                return
            shape = given[1:]  # with no default to show the shape, a leading axis is the trajectories'
        label = f"params[{name!r}]"
        if is_foreign(value) and not stays_on_device(value, label, shape):
            value = to_numpy(value)
        rows = self._rows.read(value, label, shape, or_complex=True)
        value = rows if is_foreign(value) else value
        rows = self.values[name] = as_pairs(rows) if rows.dtype.kind == "c" else rows
        form = self._form(name, value, default, shape)
        if form.shared and isinstance(value, (bool, np.bool_)):
            self.traced[name] = Parameter(value)  # compiled in, so that `flag is True` holds and a branch drops out
        else:
            self.traced[name] = Parameter(value if form.shared else None, form, rows)

    def _read_plain(self, name: str, value: Any) -> bool:
        """The usual cases, a number or a vector of floats for a number, need none of the checks."""
        if type(value) in _PLAIN:
            rows, parameter = _shared_number(name, value) if value else _shared_number.__wrapped__(name, value)
        elif type(value) is np.ndarray and value.ndim == 1 and value.size and value.dtype == float:
            rows = self._rows.add(value, f"params[{name!r}]", None)
            parameter = Parameter(None, Form(name, (), False), rows)
        else:
            return False
        self.values[name], self.traced[name] = rows, parameter
        return True

    def _form(self, name: str, value: Any, default: Any, shape: tuple[int, ...]) -> Form:
        """A shared value has its own containers, and a swept one its default's. An array as the default makes one."""
        shared = self.is_shared(name)
        written = value if shared else default
        nesting: tuple[type, ...] = ()
        if not isinstance(default, np.ndarray) and not isinstance(self._problem.defaults.get(name), np.ndarray):
            while type(written) in (list, tuple) and len(nesting) < len(shape):
                nesting, written = (*nesting, type(written)), written[0]
        numpy = len(nesting) < len(shape) or isinstance(written, (np.generic, np.ndarray))
        if isinstance(written, np.matrix):
            nesting = (np.matrix,)
        kind = kind_of(value, numpy)
        is_float = isinstance(default, (float, np.ndarray)) and kind_of(default, False) is float
        if kind in (int, np.int64) and is_float and not nesting:
            kind = kind_of(default, numpy)
        return Form(name, shape, shared, kind, nesting)

    def _differentiate(self, name: str) -> None:
        if name not in self.values:
            raise ValueError(unknown_name("sensitivities", name, self.values))
        form = self.traced[name].form or Form(name, (), True)
        if form.is_complex:
            raise ValueError(f"sensitivities: {name!r} is complex, and only real numbers are supported")
        # As a float, and with no example, it cannot be compiled in.
        kind = np.float64 if issubclass(form.kind, np.generic) else float
        self.traced[name] = Parameter(None, form._replace(kind=kind), self.values[name])


@functools.lru_cache(maxsize=1024, typed=True)
def _shared_number(name: str, value: float) -> tuple[Array, Parameter]:
    """Not for zero, whose two signs the cache would take for one."""
    rows = np.array(value, float, ndmin=2)
    rows.flags.writeable = False
    return rows, Parameter(value, Form(name, (), True, type(value)), rows)


def _numeric_shape(value: Any) -> tuple[int, ...] | None:
    """None unless `value` is a number or an array of them."""
    if isinstance(value, (float, int, numbers.Number, np.bool_)):
        return ()
    if is_foreign(value):
        return tuple(usable(value).shape)
    if hasattr(value, "_fields") or not (isinstance(value, (list, tuple, range)) or hasattr(value, "__array__")):
        return None  # a named tuple is read by field
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array.shape if array.size and array.dtype.kind in "biufc" else None
