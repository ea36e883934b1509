"""A problem's parameters, and the rules by which each of its functions gets them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from solvers.fields import updated, with_owners
from solvers.signatures import REQUIRED, Binding, Declared, ModelFunction, Signature, signature_of
from solvers.validation import by_name, same_value

_TIME_NAMES = ("t", "time")


class Binder:
    """The base of every problem. `equations` are the model's functions by role, and `others` the rest of them.

    Each of the others comes with the arguments that something else fills.
    """

    constants: Mapping[str, float | None] = MappingProxyType({})  # see `solvers.loaded`

    def __init__(
        self,
        equations: Mapping[str, ModelFunction],
        others: Iterable[tuple[ModelFunction, Collection[str]]],
        params: Any,
        args: Any,
        tfirst: bool | None,
    ) -> None:
        signatures = {role: signature_of(function, role) for role, function in equations.items()}
        self.takes = {role: tuple(signature.defaults) for role, signature in signatures.items()}
        role, model = next(iter(signatures.items()))
        if tfirst not in (None, False, True):
            raise ValueError(f"tfirst must be True, False or None, not {tfirst!r}")
        first, second = self._leading = model.leading
        self.tfirst = first in _TIME_NAMES or second not in _TIME_NAMES if tfirst is None else bool(tfirst)

        positional = _name_args(model, args, role)
        given = {**positional, **_name_params(params, positional)}
        self.args = tuple(positional)  # the parameters that were given by position
        self.given = frozenset(with_owners(given, self.constants))
        self.defaults = self._first_defaults(signatures.values(), others)
        self.parameter_names: tuple[str, ...] = (*self.defaults, *self.constants)
        values = updated({**self.defaults, **self.constants}, given)
        self.params: dict[str, Any] = {name: value for name, value in values.items() if value is not REQUIRED}

    def _first_defaults(
        self, equations: Iterable[Signature], others: Iterable[tuple[ModelFunction, Collection[str]]]
    ) -> dict[str, Any]:
        defaults: dict[str, Any] = dict.fromkeys(self.args, REQUIRED)
        for signature in equations:
            for name, default in self.arguments(signature, ()).items():
                if (known := defaults.get(name, REQUIRED)) is REQUIRED:
                    defaults[name] = default
                elif default is not REQUIRED and name not in self.given and not same_value(known, default):
                    raise ValueError(f"drift and diffusion give {name!r} different defaults; set it in params")
        for function, filled in others:
            for name, default in self.arguments(signature_of(function, "function"), filled).items():
                if name not in filled and defaults.get(name, REQUIRED) is REQUIRED:
                    defaults[name] = default
        return {name: default for name, default in defaults.items() if name not in self.constants}

    def is_set(self, name: str) -> bool:
        """Whether the problem gives a parameter a value that replaces every function's default."""
        default = self.constants[name] if name in self.constants else self.defaults.get(name, REQUIRED)
        return name in self.given or not same_value(self.params.get(name, default), default)

    def arguments(self, signature: Signature, given: Container[str]) -> Mapping[str, Any]:
        """A function's parameters with their defaults, less those that it takes from `args` under other names."""
        if not self._takes_args(signature, given):
            return signature.defaults
        renamed = signature.by_position[: len(self.args)]
        return {name: default for name, default in signature.defaults.items() if name not in renamed}

    def _takes_args(self, signature: Signature, given: Container[str]) -> bool:
        """SciPy passes `args` to every function by position. That is done here where names cannot bind them."""
        if not self.args:
            return False
        names = signature.by_position[: len(self.args)]
        if len(names) < len(self.args):
            return signature.rest is not None
        return any(
            signature.defaults[name] is REQUIRED and name not in self.given and name not in given for name in names
        )

    def binding(self, function: ModelFunction, given: Container[str], own: Mapping[str, str | None]) -> Binding:
        """How to call `function`, if a solve sets the parameters `given`.

        `own` has the arguments that do not get the parameter of their name: each gets another, or with None nothing.
        """
        signature = signature_of(function, "function")
        keys = {name: own.get(name, name) for name in self.arguments(signature, given)}
        positional = self.args if self._takes_args(signature, given) else ()
        for name in signature.by_position[len(positional) : signature.only_by_position]:
            if (key := keys.pop(name)) is None:
                raise TypeError(f"{name!r} is positional-only, so its default must be that of the model")
            positional += (key,)
        named = {name: key for name, key in keys.items() if key is not None}
        return Binding(named, positional, self._is_time_first(*signature.leading))

    def _is_time_first(self, first: str, second: str) -> bool:
        """A function's own names decide if they can. Otherwise it has the model's order."""
        model_first, model_second = self._leading
        if first == model_first or second == model_second:
            return self.tfirst
        if (first in _TIME_NAMES) != (second in _TIME_NAMES):
            return first in _TIME_NAMES
        return self.tfirst or first == model_second or second == model_first

    def keeps_default(self, name: str, default: Any, common: Any) -> bool:
        """Whether a function's `default` stands, where a solve leaves the parameter at its `common` default."""
        if default is REQUIRED or default is common:
            return False
        if default is None and any(name in names for names in self.takes.values()):
            return False  # it holds a place for the model's value
        return not self.is_set(name) and not same_value(default, common)

    def with_values(self, function: ModelFunction, params: Mapping[str, Any]) -> Callable[[Any, Any], Any]:
        """`function` as a plain `f(t, u)`, if a solve sets `params` for one trajectory."""
        arguments = self.arguments(signature_of(function, "function"), params)
        given, common = with_owners(params, self.params), {**arguments, **self.params}
        known = {name: value for name, value in params.items() if name in common or name.partition(".")[0] in common}
        own: dict[str, str | None] = {}
        for name, default in arguments.items():
            left_to_loader = isinstance(function, Declared) and name in self.constants and not self.is_set(name)
            keeps = left_to_loader or name not in self.params or self.keeps_default(name, default, self.params[name])
            if keeps and name not in given:
                own[name] = None
        return self.binding(function, params, own).partial(function, updated(common, known))


def _name_params(params: Any, positional: Container[str]) -> Mapping[str, Any]:
    named = {} if params is None else by_name(params)
    if named is None:
        raise TypeError(
            f"params must map parameter names to values, not be a {type(params).__name__}; "
            "give values by position as args=(...)"
        )
    for name in named:
        if name in positional:
            raise ValueError(f"{name!r} has a value in both args and params")
    return named


def _name_args(signature: Signature, args: Any, role: str) -> dict[str, Any]:
    """`args` under the names of the arguments that they fill. Those of `*rest` are `rest[0]`, `rest[1]` and so on."""
    if not isinstance(args, (tuple, list)) and not (isinstance(args, np.ndarray) and args.ndim):
        raise TypeError(f"args must be a tuple, as in args=(value,), not {type(args).__name__}")
    names = list(signature.by_position[: len(args)])
    if len(names) < len(args) and signature.rest is None:
        raise TypeError(f"args has {len(args)} values, but {role} takes {len(names)} after the time and the state")
    names += [f"{signature.rest}[{i}]" for i in range(len(args) - len(names))]
    return dict(zip(names, args, strict=True))
