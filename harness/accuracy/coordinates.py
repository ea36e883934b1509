"""A model as the plain real ODE that SciPy takes: without its mass matrix, algebraic equations or complex numbers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from harness.accuracy.integrators import NoSolution
from solvers import ODE
from solvers.validation import Array

MOST_ITERATIONS = 50
GUESSES = 1000  # over the span


def coordinates_of(problem: ODE, rhs: Callable[[float, Array], Array], start: Array, span: float) -> Coordinates:
    mass = problem.mass
    if mass is not None and np.linalg.matrix_rank(mass) < len(mass):
        return _Constrained(mass, rhs, start, span)
    return Coordinates(mass, rhs, start)


class Coordinates:
    """`y` is what SciPy integrates, and `u` the model's state."""

    def __init__(self, mass: Array | None, rhs: Callable[[float, Array], Array], start: Array) -> None:
        self._rhs, self._states = rhs, start.size
        self._dtype: type = complex if np.iscomplexobj(start) else float
        self._inverse = None if mass is None else np.linalg.pinv(mass)
        self.size = self.pack(start).size

    def pack(self, u: Array) -> Array:
        return np.ascontiguousarray(u, self._dtype).view(float)

    def state(self, t: float, y: Array) -> Array:
        return y[: self.size].copy().view(self._dtype)

    def slope(self, t: float, u: Array) -> Array:
        slope = self._rhs(t, u)
        if slope.size != self._states:
            raise ValueError(f"the model returned {slope.size} values, but has {self._states} states")
        return self.pack(slope if self._inverse is None else self._inverse @ slope)

    def per_number(self, per_state: float | Array) -> Array:
        """A tolerance for each real number. Hidden states take the last state's."""
        values = np.atleast_1d(per_state)
        return np.repeat(np.pad(values, (0, self._states - values.size), "edge"), self.size // self._states)


class _Constrained(Coordinates):
    """An index-1 DAE. The part of `y` in the null space of the mass matrix stands still, and `state` solves for it."""

    def __init__(self, mass: Array, rhs: Callable[[float, Array], Array], start: Array, span: float) -> None:
        super().__init__(mass, rhs, start)
        left, _, right = np.linalg.svd(mass)
        rank = np.linalg.matrix_rank(mass)
        self._equations, self._null = left[:, rank:].T, right[rank:].T
        self._first, self._spacing = self._null.T @ start, abs(span) / GUESSES
        self._guesses: dict[int, Array] = {}  # by time, so as to stay on one branch of the equations
        self._newton: Array | None = None

    def state(self, t: float, y: Array) -> Array:
        u = super().state(t, y)
        fixed, slot = u - self._null @ (self._null.T @ u), round(t / self._spacing)
        if not np.isfinite(fixed).all():
            return u
        nearest = slot if slot in self._guesses else min(self._guesses, key=lambda k: abs(k - slot), default=slot)
        z, last = self._guesses.get(nearest, self._first), np.inf
        for _ in range(MOST_ITERATIONS):
            residual = self._equations @ self._rhs(t, fixed + self._null @ z)
            if not np.isfinite(residual).all():
                break
            if self._newton is None:
                self._newton = self._inverse_jacobian(t, fixed, z, residual)
            step = self._newton @ residual
            z, size = z - step, np.abs(step).max()
            slow = size > last / 10
            if (np.abs(step) <= 1e-14 * np.abs(z)).all() or (slow and size <= 1e-13 * np.abs([*fixed, *z]).max()):
                self._guesses[slot] = z
                return np.asarray(fixed + self._null @ z)
            self._newton, last = None if slow else self._newton, size
        self._newton = None
        return np.full_like(u, np.nan)  # SciPy then tries a shorter step

    def _inverse_jacobian(self, t: float, fixed: Array, z: Array, residual: Array) -> Array:
        shifts = 1e-7 * np.maximum(np.abs(z), 1e-3 * (np.abs(fixed).max() or 1))
        moved = [self._equations @ self._rhs(t, fixed + self._null @ (z + shift)) for shift in np.diag(shifts)]
        try:
            return np.linalg.inv((np.column_stack(moved) - residual[:, None]) / shifts)
        except np.linalg.LinAlgError:
            raise NoSolution(
                f"at t = {t:g} the algebraic equations do not fix their states: the index is above 1"
            ) from None
