"""A solve's tolerances: checked, and in the form that step control reads."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from solvers.memo import by_value
from solvers.problem import Problem
from solvers.validation import Array, in_order, real_array

DEFAULT_RTOL, DEFAULT_ATOL = 1e-6, 1e-9


class Tolerances:
    """`rtol` and `atol` for each of the `parts` of each state, and a `warning` if the precision cannot reach them."""

    def __init__(self, rtol: Array | float, atol: Array | float, states: int, parts: int, dtype: str) -> None:
        self.rtol = np.tile(_per_state(rtol, "rtol", states), parts)
        self.atol = np.tile(_per_state(atol, "atol", states), parts)
        self.dtype = dtype
        if not (self.rtol + self.atol).all():
            raise ValueError("rtol and atol cannot both be zero")
        reach, self.warning = 4 * float(np.finfo(dtype).eps), None
        if ((self.rtol < reach) & ((self.rtol > 0) | (self.atol < reach))).any():
            remedy = "use dtype='float64' or loosen it" if dtype == "float32" else "loosen it"
            self.warning = f"rtol={self.rtol.min():g} is below what {dtype} can reach (about {reach:.0e}); {remedy}"


_shared_tolerances = by_value(Tolerances)


def read_tolerances(rtol: Any, atol: Any, problem: Problem, dtype: str) -> Tolerances:
    """Solves with the same tolerances share one object."""
    rtol, atol = _given(rtol, "rtol", DEFAULT_RTOL, problem), _given(atol, "atol", DEFAULT_ATOL, problem)
    if problem.scales is not None and np.ndim(atol) == 0:
        atol = atol * problem.scales
    return _shared_tolerances(rtol, atol, problem.u0.size, 2 if problem.is_complex else 1, dtype)


@functools.lru_cache(maxsize=64)
def tolerance_inputs(tolerances: Tolerances, width: int, copies: int, size: int) -> dict[str, Array]:
    """For `copies` of a state of `width` numbers, and more to make `size`. Added states take the loosest tolerance."""

    def padded(each: Array, length: int) -> Array:
        return np.pad(each, (0, length - len(each)), constant_values=each.max())

    # Above zero, so that a state at zero has a tolerance to divide by.
    atol = np.maximum(tolerances.atol, 4 * np.finfo(tolerances.dtype).tiny)
    return {
        name: padded(np.tile(padded(each, width), copies), size)[:, None]
        for name, each in (("rtol", tolerances.rtol), ("atol", atol))
    }


def _given(value: Any, name: str, default: float, problem: Problem) -> Array | float:
    if value is None or type(value) is float:
        return default if value is None else value
    return real_array(in_order(value, problem.states, name), name)


def _per_state(value: Array | float, name: str, states: int) -> Array:
    array = np.asarray(value)
    if array.shape not in ((), (states,)) or not ((array >= 0) & (array < np.inf)).all():
        raise ValueError(f"{name} must be one number or one per state, finite and not negative")
    return array * np.ones(states)
