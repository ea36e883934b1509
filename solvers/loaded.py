"""What a reader of model files needs beyond `ODE`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.events import Event
from solvers.problem import ODE
from solvers.signatures import Declared, ModelFunction

__all__ = ["Declared", "LoadedODE"]


class LoadedODE(ODE):
    """An `ODE` that a loader has built from `Declared` functions.

    Args:
        outputs: Neither copied nor read until `sol[name]` asks, so they can name only the problem's own parameters.
        constants: Parameters that a `Declared` function gets only when a solve sets or differentiates them, and
            otherwise knows itself. None stands for one that follows from others.
        initial: Takes the names of the states that a solve's `u0` sets, and returns a function of `(t0, u, ...)` for
            the start. `u` holds the given and default values. The given ones stand, whatever the function returns.
        hidden: The starting values of bookkeeping states. `Declared` functions take and return them after the others;
            users never see them.
        scales: A factor for each state on an `atol` that is one number.
    """

    def __init__(
        self,
        rhs: ModelFunction,
        u0: Mapping[str, float],
        tspan: ArrayLike,
        params: Mapping[str, Any] | None = None,
        *,
        mass: ArrayLike | None = None,
        events: Mapping[str, Event] | None = None,
        outputs: Mapping[str, ModelFunction] | None = None,
        constants: Mapping[str, float | None] | None = None,
        initial: Callable[[frozenset[str]], ModelFunction | None] | None = None,
        hidden: ArrayLike = (),
        scales: ArrayLike | None = None,
    ) -> None:
        self.constants = dict(constants or {})
        self.hidden = np.array(hidden, float)
        self.scales = None if scales is None else np.array(scales, float)
        self._initial = initial
        self._starts: dict[frozenset[str], ModelFunction | None] = {}
        super().__init__(rhs, u0, tspan, params, mass=mass, events=events)
        if outputs is not None:
            self.outputs = outputs

    def initial(self, overridden: frozenset[str]) -> ModelFunction | None:
        if self._initial is not None and overridden not in self._starts:  # the same function needs no new trace
            self._starts[overridden] = self._initial(overridden)
        return self._starts.get(overridden)
