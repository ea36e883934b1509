"""The problems that a user defines: `ODE` and `SDE`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.fields import updated
from solvers.signatures import REQUIRED, Binding, Declared, ModelFunction, Signature, parameter_defaults, signature_of
from solvers.validation import Array, by_name, in_order, named_objects, real_array, same_value

if TYPE_CHECKING:
    from solvers.events import Event

__all__ = ["ODE", "REQUIRED", "SDE", "ModelFunction", "Problem", "parameter_defaults"]

_TIME_NAMES = ("t", "time")


class Problem:
    """What `ODE` and `SDE` share: named states, a span, parameters bound by name, events and outputs."""

    # What only a loader sets: see `solvers.loaded`.
    hidden: Array = np.empty(0)
    constants: Mapping[str, float | None] = MappingProxyType({})
    scales: Array | None = None

    def __init__(
        self,
        functions: Mapping[str, ModelFunction],
        u0: ArrayLike | Mapping[str, float],
        tspan: ArrayLike,
        params: Mapping[str, Any] | None,
        args: Sequence[Any],
        tfirst: bool | None,
        events: Mapping[str, Event] | None,
        outputs: Mapping[str, ModelFunction] | None,
    ) -> None:
        from solvers.events import Event  # which imports this module

        self.states, self.u0 = _named_states(u0)
        self.is_complex = self.u0.dtype.kind == "c"
        span = real_array(tspan, "tspan")
        if span.shape != (2,) or not np.isfinite(span).all():
            hint = "; the times to save go to solve(saveat=...)" if span.size > 2 else ""
            raise ValueError(f"tspan must be two finite times (start, end), not {tspan!r}{hint}")
        self.tspan: tuple[float, float] = (float(span[0]), float(span[1]))
        self.events: dict[str, Event] = named_objects(events, "events", Event)
        self.outputs: Mapping[str, ModelFunction] = _named_outputs(outputs, self.states)

        signatures = [signature_of(function, role) for role, function in functions.items()]
        self.takes = {role: tuple(signature.defaults) for role, signature in zip(functions, signatures, strict=True)}
        if tfirst not in (None, False, True):
            raise ValueError(f"tfirst must be True, False or None, not {tfirst!r}")
        first, second = signatures[0].leading
        self.tfirst = first in _TIME_NAMES or second not in _TIME_NAMES if tfirst is None else bool(tfirst)
        self._time_name, self._state_name = (first, second) if self.tfirst else (second, first)
        self._read_parameters(signatures, params, _name_args(signatures[0], args, next(iter(functions))))

    def _read_parameters(self, signatures: Sequence[Signature], params: Any, positional: dict[str, Any]) -> None:
        given = by_name({} if params is None else params)
        if given is None:
            raise TypeError(
                f"params must map parameter names to values, not be a {type(params).__name__}; "
                "give values by position as args=(...)"
            )
        for name in positional:
            if name in given:
                raise ValueError(f"{name!r} has a value in both args and params")
        given = {**positional, **given}
        self.args: tuple[str, ...] = tuple(positional)  # the names of the parameters that were given by position
        self.given = frozenset(
            {*given, *(str(name).partition(".")[0] for name in given)}
        )  # the names that `params` and `args` set

        defaults = dict.fromkeys(self.args, REQUIRED)
        for signature in signatures:
            for name, default in self.arguments(signature, self.given).items():
                if (known := defaults.get(name, REQUIRED)) is REQUIRED:
                    defaults[name] = default
                elif default is not REQUIRED and name not in given and not same_value(known, default):
                    raise ValueError(f"drift and diffusion give {name!r} different defaults; set it in params")
        for function, own in self._other_functions():
            for name, default in self.arguments(signature_of(function, "function"), {*self.given, *own}).items():
                if name not in own and defaults.get(name, REQUIRED) is REQUIRED:
                    defaults[name] = default
        self.defaults = {name: default for name, default in defaults.items() if name not in self.constants}
        self.parameter_names: tuple[str, ...] = (*self.defaults, *self.constants)
        self.params: dict[str, Any] = {
            name: value
            for name, value in updated({**self.defaults, **self.constants}, given).items()
            if value is not REQUIRED
        }

    def _other_functions(self) -> Iterable[tuple[ModelFunction, Collection[str]]]:
        """The functions beside the equations that name parameters, each with its arguments that are none."""
        yield from event_functions(self.events.values())
        for function in (self.initial(frozenset()), *self.outputs.values()):
            if function is not None:
                yield function, ()

    @property
    def size(self) -> int:
        """How many real numbers the solver keeps for the state."""
        return self.u0.size * (2 if self.is_complex else 1) + self.hidden.size

    def initial(self, overridden: frozenset[str]) -> ModelFunction | None:
        """The function that gives the start, if it depends on parameters; `overridden` are the states that are set."""
        return None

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
        for times, states in (((self._time_name,), (self._state_name,)), (_TIME_NAMES, ())):
            as_named = first in times or second in states
            swapped = second in times or first in states
            if as_named != swapped:
                return as_named
        return self.tfirst

    def keeps_default(self, name: str, default: Any, common: Any) -> bool:
        """Whether a function's `default` stands, where a solve leaves the parameter at its `common` default."""
        if default is REQUIRED or default is None or default is common:  # None holds a place for the model's value
            return False
        return not self.is_set(name) and not same_value(default, common)

    def bound(self, role: str | ModelFunction, params: Mapping[str, Any] | None = None) -> Callable[[Any, Any], Any]:
        """`"rhs"`, `"drift"`, `"diffusion"` or any function of this problem, as a plain `f(t, u)` for one trajectory.

        `params` holds what a solve sets. `u` is the whole state, of which a user's function sees no hidden part.
        """
        function, params = getattr(self, role) if isinstance(role, str) else role, params or {}
        arguments = self.arguments(signature_of(function, "function"), params)
        given = {*params, *(name.partition(".")[0] for name in params if name not in self.params)}
        common = {**arguments, **self.params}
        values = updated(
            common, {name: x for name, x in params.items() if {name, name.partition(".")[0]} & common.keys()}
        )
        is_declared, own = isinstance(function, Declared), dict[str, str | None]()
        for name, default in arguments.items():
            left_to_loader = is_declared and name in self.constants and not self.is_set(name)
            keeps = left_to_loader or name not in self.params or self.keeps_default(name, default, self.params[name])
            if keeps and name not in given:
                own[name] = None
        call = self.binding(function, params, own).partial(function, values)
        if self.hidden.size and not is_declared:
            return lambda t, u: call(t, u[: self.u0.size])
        return call

    def call(self, role: str | ModelFunction, t: Any, u: Any, params: Mapping[str, Any] | None = None) -> Any:
        return self.bound(role, params)(t, u)

    def states_in(self, u0: Any) -> Mapping[str, Any] | None:
        """The states that a solve's `u0` sets by name; None if it gives all of them by position."""
        if u0 is None:
            return {}
        named = u0._asdict() if hasattr(u0, "_asdict") else by_name(u0)
        if named is None or isinstance(u0, Mapping) or hasattr(u0, "columns"):
            return named
        # The labels of a Series or a named tuple may be those of trajectories, or the states may have no names.
        is_foreign = named.keys().isdisjoint(self.states) and (len(self.states) == 1 or self.states[0] == "u0")
        return None if is_foreign else named

    def start(self, params: Mapping[str, Any] | None = None, u0: Any = None, t0: float | None = None) -> Array:
        """The whole state that one trajectory starts from, in plain NumPy, given a solve's `params` and `u0`."""
        given = self.states_in(u0)
        if given is None:
            given = dict(zip(self.states, np.ravel(u0), strict=True))
        u = np.array([*(given.get(name, x) for name, x in zip(self.states, self.u0, strict=True)), *self.hidden])
        function = self.initial(frozenset(given))
        if function is None:
            return u
        computed = np.array(self.call(function, self.tspan[0] if t0 is None else t0, u.copy(), params), float).ravel()
        is_given = [name in given for name in self.states] + [False] * self.hidden.size
        return np.where(is_given, u, computed)

    def __repr__(self) -> str:
        kind = "SDE" if isinstance(self, SDE) else "ODE"
        return f"{kind}(states={self.states}, tspan={self.tspan}, params={self.parameter_names})"


def event_functions(events: Iterable[Event]) -> list[tuple[ModelFunction, Collection[str]]]:
    """The conditions and actions, each with the arguments that its event fills itself."""
    functions: list[tuple[ModelFunction, Collection[str]]] = []
    for event in events:
        if event.times is None:
            functions.append((event.condition, ()))
        if event.action is not None:
            functions.append((event.action, getattr(event, "values", None) or ()))
    return functions


def _named_states(u0: Any) -> tuple[tuple[str, ...], Array]:
    named = by_name(u0)
    values = np.atleast_1d(real_array(u0 if named is None else list(named.values()), "u0", or_complex=True)).copy()
    if values.ndim != 1 or not values.size:
        raise ValueError(
            f"u0 must hold one number per state, but has shape {values.shape}; "
            "give per-trajectory initial states to solve(u0=...)"
        )
    names = (f"u{i}" for i in range(values.size)) if named is None else map(str, named)
    return tuple(names), values


def _named_outputs(outputs: Any, states: Sequence[str]) -> dict[str, ModelFunction]:
    if outputs is None:
        return {}
    if not isinstance(outputs, Mapping) or not all(isinstance(name, str) for name in outputs):
        raise TypeError("outputs must map names to functions of (t, u, ...)")
    for name, function in outputs.items():
        signature_of(function, f"outputs[{name!r}]")
    for name in states:
        if name in outputs:
            raise ValueError(f"outputs: {name!r} is the name of a state")
    return dict(outputs)


def _name_args(signature: Signature, args: Any, role: str) -> dict[str, Any]:
    """`args` under the names of the arguments that they fill. Those of `*rest` are `rest[0]`, `rest[1]` and so on."""
    if not isinstance(args, (tuple, list)) and not (isinstance(args, np.ndarray) and args.ndim):
        raise TypeError(f"args must be a tuple, as in args=(value,), not {type(args).__name__}")
    names = list(signature.by_position[: len(args)])
    if len(names) < len(args) and signature.rest is None:
        raise TypeError(f"args has {len(args)} values, but {role} takes {len(names)} after the time and the state")
    names += [f"{signature.rest}[{i}]" for i in range(len(args) - len(names))]
    return dict(zip(names, args, strict=True))


class ODE(Problem):
    """`mass @ u' = rhs(t, u, ...)`, with `rhs` written as for SciPy's `solve_ivp` or `odeint`.

    Args:
        rhs: Its arguments after `t, u` are parameters, whose values come from their defaults, then `args` or `params`.
        u0: A sequence, or a mapping or Series that names the states.
        tspan: The start and the end.
        params: Values of parameters, by name.
        mass: A constant matrix or its diagonal. A singular one makes an index-1 DAE, which needs a stiff method.
        args: Values of parameters, by position.
        tfirst: False for `odeint`'s order, `rhs(u, t)`. None takes that order if the second argument is called `t` or
            `time` and the first is not.
        events: Events by name, for every solve of this problem.
        outputs: Functions of `(t, u, ...)` by name, which `sol[name]` evaluates at the saves.
    """

    def __init__(
        self,
        rhs: ModelFunction,
        u0: ArrayLike | Mapping[str, float],
        tspan: ArrayLike,
        params: Mapping[str, Any] | None = None,
        *,
        mass: ArrayLike | None = None,
        args: Sequence[Any] = (),
        tfirst: bool | None = None,
        events: Mapping[str, Event] | None = None,
        outputs: Mapping[str, ModelFunction] | None = None,
    ) -> None:
        super().__init__({"rhs": rhs}, u0, tspan, params, args, tfirst, events, outputs)
        self.rhs = rhs
        self._mass: Array | None = None
        if mass is not None:
            if hasattr(mass, "columns") and set(mass.columns) == set(mass.index) == set(self.states):
                mass = mass.loc[list(self.states), list(self.states)]  # type: ignore[union-attr]
            elif not hasattr(mass, "columns"):
                mass = in_order(mass, self.states, "mass")
            matrix, size = real_array(mass, "mass"), self.u0.size
            if matrix.shape not in ((size,), (size, size)) or not np.isfinite(matrix).all():
                raise ValueError(f"mass must be a finite {size} x {size} matrix or its diagonal")
            self._mass = matrix.astype(float)

    @functools.cached_property
    def mass(self) -> Array | None:
        """The matrix. One given as a diagonal is filled in only here, since a solve has no need of its zeros."""
        return np.diag(self._mass) if self._mass is not None and self._mass.ndim == 1 else self._mass

    @property
    def compact_mass(self) -> Array | None:
        """The matrix, or its diagonal if it was given so and `mass` has not been handed out."""
        mass: Array | None = vars(self).get("mass", self._mass)
        return mass


class SDE(Problem):
    """The Itô equation `du = drift(t, u, ...) dt + diffusion(t, u, ...) dW`.

    `diffusion` returns a vector (one independent noise per state) or a states x noises matrix.
    Each function names the parameters that it needs. The other arguments are those of `ODE`.
    """

    def __init__(
        self,
        drift: ModelFunction,
        diffusion: ModelFunction,
        u0: ArrayLike | Mapping[str, float],
        tspan: ArrayLike,
        params: Mapping[str, Any] | None = None,
        *,
        args: Sequence[Any] = (),
        tfirst: bool | None = None,
        events: Mapping[str, Event] | None = None,
        outputs: Mapping[str, ModelFunction] | None = None,
    ) -> None:
        super().__init__({"drift": drift, "diffusion": diffusion}, u0, tspan, params, args, tfirst, events, outputs)
        self.drift = drift
        self.diffusion = diffusion
