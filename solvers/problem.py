"""The problems that a user defines: `ODE` and `SDE`."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.validation import Array, real_array, unknown_name

ModelFunction = Callable[..., Any]
REQUIRED = inspect.Parameter.empty


def parameter_defaults(function: ModelFunction, role: str) -> dict[str, Any]:
    """The arguments after `t, u`, each with its default or `REQUIRED`."""
    if not callable(function):
        raise TypeError(f"{role} must be a function of (t, u, ...), not {type(function).__name__}")
    if type(function) is types.FunctionType and not vars(function):
        code = function.__code__
        if code.co_posonlyargcount <= 2 <= code.co_argcount and not code.co_kwonlyargcount:
            # The usual case, which `inspect` is slow over, and which each solve meets for its events and summaries.
            names = code.co_varnames[2 : code.co_argcount]
            defaults = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
            return dict.fromkeys(names, REQUIRED) | dict(defaults)
    arguments = list(inspect.signature(function).parameters.values())
    leading = [a for a in arguments[:2] if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    if len(leading) < 2:
        raise TypeError(f"{role} must take the time and the state first, as in {role}(t, u, ...)")
    for argument in arguments[2:]:
        if argument.kind is argument.POSITIONAL_ONLY:
            raise TypeError(f"{role}: parameters are bound by name, so {argument.name!r} cannot be positional-only")
    return {a.name: a.default for a in arguments[2:] if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)}


class Problem:
    """What `ODE` and `SDE` share: named states, a span, and parameters bound by name."""

    def __init__(
        self,
        functions: Mapping[str, ModelFunction],
        u0: ArrayLike | Mapping[str, float],
        tspan: ArrayLike,
        params: Mapping[str, Any] | None,
    ) -> None:
        self.u0: Array = np.atleast_1d(real_array(list(u0.values()) if isinstance(u0, Mapping) else u0, "u0")).copy()
        if self.u0.ndim != 1 or not self.u0.size:
            raise ValueError(
                f"u0 must hold one number per state, but has shape {self.u0.shape}; "
                "give per-trajectory initial states to solve(u0=...)"
            )
        names = u0 if isinstance(u0, Mapping) else (f"u{i}" for i in range(self.u0.size))
        self.states: tuple[str, ...] = tuple(str(name) for name in names)

        span = real_array(tspan, "tspan")
        if span.shape != (2,) or not np.isfinite(span).all():
            raise ValueError(f"tspan must be two finite times (start, end), not {tspan!r}")
        self.tspan: tuple[float, float] = (float(span[0]), float(span[1]))

        if params is not None and not isinstance(params, Mapping):
            raise TypeError(f"params must map parameter names to values, not be a {type(params).__name__}")
        self._functions = dict(functions)
        signatures = {role: parameter_defaults(function, role) for role, function in functions.items()}
        self.takes = {role: tuple(defaults) for role, defaults in signatures.items()}
        self.parameter_names: tuple[str, ...] = tuple(dict.fromkeys(n for s in signatures.values() for n in s))
        self.params: dict[str, Any] = _merge_defaults(signatures, params or {})
        for name in self.params:
            if name not in self.parameter_names:
                raise ValueError(unknown_name("params", name, self.parameter_names))

    def call(self, role: str, t: Any, u: Any, params: Mapping[str, Any]) -> Any:
        """Call `"rhs"`, `"drift"` or `"diffusion"`, untraced, with those of `params` that it names."""
        return self._functions[role](t, u, **{name: params[name] for name in self.takes[role]})

    def __repr__(self) -> str:
        return f"{type(self).__name__}(states={self.states}, tspan={self.tspan}, params={self.parameter_names})"


def _merge_defaults(signatures: Mapping[str, Mapping[str, Any]], given: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for defaults in signatures.values():
        for name, default in defaults.items():
            if default is REQUIRED or name in given:
                continue
            if name in values and not np.array_equal(values[name], default):
                raise ValueError(f"drift and diffusion give {name!r} different defaults; set it in params")
            values[name] = default
    return {**values, **given}


class ODE(Problem):
    """`mass @ u' = rhs(t, u, ...)`, with `rhs` written as for `scipy.integrate.solve_ivp`.

    Arguments after `t, u` are parameters; their values come from the signature's defaults, then `params`.
    `u0` is a sequence, or a mapping that names the states. `mass` is a constant matrix or its diagonal;
    a singular one makes an index-1 DAE, which needs a stiff method.
    """

    def __init__(
        self,
        rhs: ModelFunction,
        u0: ArrayLike | Mapping[str, float],
        tspan: ArrayLike,
        params: Mapping[str, Any] | None = None,
        *,
        mass: ArrayLike | None = None,
    ) -> None:
        super().__init__({"rhs": rhs}, u0, tspan, params)
        self.rhs = rhs
        self.mass: Array | None = None
        if mass is not None:
            matrix, size = real_array(mass, "mass"), self.u0.size
            if matrix.shape not in ((size,), (size, size)) or not np.isfinite(matrix).all():
                raise ValueError(f"mass must be a finite {size} x {size} matrix or its diagonal")
            self.mass = np.diag(matrix) if matrix.ndim == 1 else matrix.copy()


class SDE(Problem):
    """The Itô equation `du = drift(t, u, ...) dt + diffusion(t, u, ...) dW`.

    `diffusion` returns a vector (one independent noise per state) or a states x noises matrix.
    Each function names the parameters that it needs.
    """

    def __init__(
        self,
        drift: ModelFunction,
        diffusion: ModelFunction,
        u0: ArrayLike | Mapping[str, float],
        tspan: ArrayLike,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__({"drift": drift, "diffusion": diffusion}, u0, tspan, params)
        self.drift = drift
        self.diffusion = diffusion
