"""The problems that a user defines: `ODE` and `SDE`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.binding import Binder
from solvers.events import Event
from solvers.signatures import REQUIRED, Declared, ModelFunction, parameter_defaults, signature_of
from solvers.validation import Array, by_name, in_order, named_objects, real_array

__all__ = ["ODE", "REQUIRED", "SDE", "ModelFunction", "Problem", "parameter_defaults"]


class Problem(Binder):
    """What `ODE` and `SDE` share: named states, a span, parameters bound by name, events and outputs."""

    # What only a loader sets: see `solvers.loaded`.
    hidden: Array = np.empty(0)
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
        self.states, self.u0 = _named_states(u0)
        self.is_complex = self.u0.dtype.kind == "c"
        span = real_array(tspan, "tspan")
        if span.shape != (2,) or not np.isfinite(span).all():
            hint = "; the times to save go to solve(saveat=...)" if span.size > 2 else ""
            raise ValueError(f"tspan must be two finite times (start, end), not {tspan!r}{hint}")
        self.tspan: tuple[float, float] = (float(span[0]), float(span[1]))
        self.events: dict[str, Event] = named_objects(events, "events", Event)
        self.outputs: Mapping[str, ModelFunction] = _named_outputs(outputs, self.states)

        others = event_functions(self.events.values())
        others += [(f, ()) for f in (self.initial(frozenset()), *self.outputs.values()) if f is not None]
        super().__init__(functions, others, params, args, tfirst)

    @property
    def size(self) -> int:
        """How many real numbers the solver keeps for the state."""
        return self.u0.size * (2 if self.is_complex else 1) + self.hidden.size

    def initial(self, overridden: frozenset[str]) -> ModelFunction | None:
        """The function that gives the start, if it depends on parameters; `overridden` are the states that are set."""
        return None

    def bound(self, role: str | ModelFunction, params: Mapping[str, Any] | None = None) -> Callable[[Any, Any], Any]:
        """`"rhs"`, `"drift"`, `"diffusion"` or any function of this problem, as a plain `f(t, u)` for one trajectory.

        `params` holds what a solve sets. `u` is the whole state, of which a user's function sees no hidden part.
        """
        function = getattr(self, role) if isinstance(role, str) else role
        call = self.with_values(function, params or {})
        if self.hidden.size and not isinstance(function, Declared):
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
            functions.append((event.action, event.values))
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


def _mass_matrix(mass: Any, states: Sequence[str]) -> Array:
    if not hasattr(mass, "columns"):
        mass = in_order(mass, states, "mass")
    elif set(mass.columns) == set(mass.index) == set(states):
        mass = mass.loc[list(states), list(states)]
    matrix, size = real_array(mass, "mass"), len(states)
    if matrix.shape not in ((size,), (size, size)) or not np.isfinite(matrix).all():
        raise ValueError(f"mass must be a finite {size} x {size} matrix or its diagonal")
    return matrix.astype(float)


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
        self._mass = None if mass is None else _mass_matrix(mass, self.states)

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
