"""What a model's function takes, and how to call it."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

ModelFunction = Callable[..., Any]
REQUIRED = inspect.Parameter.empty


class Declared:
    """A loader's `function(t, u, values)`, whose parameters are listed, so that any text can name one.

    `parameters` maps names to defaults, or lists names whose values come from the problem. `function` must take both
    traced values and plain numbers, and depend on its arguments alone: it is traced once, as it is, and not checked.
    """

    def __init__(self, function: ModelFunction, parameters: Mapping[str, Any] | Iterable[str] = ()) -> None:
        self.function = function
        self.defaults = dict(parameters) if isinstance(parameters, Mapping) else dict.fromkeys(parameters, REQUIRED)

    def __call__(self, t: Any, u: Any, /, **values: Any) -> Any:
        defaults = {name: default for name, default in self.defaults.items() if default is not REQUIRED}
        return self.function(t, u, defaults | values)


class Signature(NamedTuple):
    leading: tuple[str, ...]  # the names of the first two arguments
    defaults: Mapping[str, Any]  # the others, each with its default or `REQUIRED`
    by_position: tuple[str, ...]  # those that can be passed by position
    only_by_position: int = 0  # how many of these must be
    rest: str | None = None  # the name of `*args`


def signature_of(function: ModelFunction, role: str) -> Signature:
    if type(function) is types.FunctionType and not vars(function):
        code = function.__code__
        plain = not code.co_kwonlyargcount and not code.co_flags & inspect.CO_VARARGS
        if plain and code.co_posonlyargcount <= 2 <= code.co_argcount:
            # The usual case, which `inspect` is slow over, and which each solve meets for its events and summaries.
            names = code.co_varnames[2 : code.co_argcount]
            defaults = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
            return Signature(code.co_varnames[:2], dict.fromkeys(names, REQUIRED) | dict(defaults), names)
    if isinstance(function, Declared):
        return Signature(("t", "u"), function.defaults, ())
    if not callable(function):
        raise TypeError(f"{role} must be a function of (t, u, ...), not {type(function).__name__}")
    if any(kind.__module__.startswith("torch.nn") for kind in type(function).__mro__):
        raise TypeError(
            f"{role} is a torch module, but a model is written with NumPy, whichever back end runs it: write its "
            "layers as `np.tanh(W @ u + b)`, and pass the weights in params, as `W.detach().numpy()`"
        )
    arguments = list(inspect.signature(function).parameters.values())
    by_position = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    if len(by_position) < 2:
        raise TypeError(f"{role} must take the time and the state first, as in f(t, u, ...)")
    return Signature(
        leading=tuple(a.name for a in by_position[:2]),
        defaults={a.name: a.default for a in arguments[2:] if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)},
        by_position=tuple(a.name for a in by_position[2:]),
        only_by_position=sum(a.kind is a.POSITIONAL_ONLY for a in by_position[2:]),
        rest=next((a.name for a in arguments if a.kind is a.VAR_POSITIONAL), None),
    )


def parameter_defaults(function: ModelFunction, role: str) -> Mapping[str, Any]:
    """The arguments after `t, u`, each with its default or `REQUIRED`."""
    return signature_of(function, role).defaults


class Binding(NamedTuple):
    """Which parameter each of a function's arguments gets."""

    named: Mapping[str, str]  # argument -> parameter
    positional: tuple[str, ...] = ()
    tfirst: bool = True

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*self.positional, *self.named.values())

    def partial(self, function: ModelFunction, values: Mapping[str, Any]) -> Callable[[Any, Any], Any]:
        """`function` with these values for its parameters, as `f(t, u)`."""
        positional = [values[parameter] for parameter in self.positional]
        named = {argument: values[parameter] for argument, parameter in self.named.items()}
        if self.tfirst:
            return lambda t, u: function(t, u, *positional, **named)
        return lambda t, u: function(u, t, *positional, **named)
