"""Integrators that share nothing with ours. They call the user's function as it was written."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable

import numpy as np

from harness.accuracy.sample import Trajectory
from solvers import ODE
from solvers.validation import Array

Derivative = Callable[[float, Array], Array]

# Euler's, the midpoint, Kutta's and the classical method, by order: the rows of A, then b.
TEXTBOOK: dict[int, tuple[tuple[float, ...], ...]] = {
    1: ((1,),),
    2: ((1 / 2,), (0, 1)),
    3: ((1 / 2,), (-1, 2), (1 / 6, 2 / 3, 1 / 6)),
    4: ((1 / 2,), (0, 1 / 2), (0, 0, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}


def adaptive(
    problem: ODE, trajectory: Trajectory, times: tuple[float, ...], method: str, rtol: float, atol: float
) -> Array:
    """One of SciPy's methods at `times`; NaN if it fails. A last column holds its count of model evaluations."""
    from scipy.integrate import odeint, solve_ivp

    f, (start, end) = _derivative(problem, trajectory), trajectory.tspan
    with warnings.catch_warnings(action="ignore"):
        if method == "LSODA":  # odeint keeps the loop in compiled code, many times faster than solve_ivp
            u, report = odeint(
                f, trajectory.u0, [start, *times], rtol=rtol, atol=atol, mxstep=10**6, tfirst=True, full_output=True
            )
            u, success, evaluations = u[1:], "successful" in report["message"], report["nfe"][-1]
        else:
            distinct, index = np.unique(np.copysign(1, end - start) * np.array(times), return_inverse=True)
            t_eval = np.copysign(1, end - start) * distinct
            result = solve_ivp(f, (start, end), trajectory.u0, method, t_eval, rtol=rtol, atol=atol)
            u, success, evaluations = result.success and result.y.T[index], result.success, result.nfev
    if not success:
        u = np.full((len(times), trajectory.u0.size), np.nan)
    return np.column_stack([u, np.full(len(times), evaluations)])


def fixed(problem: ODE, trajectory: Trajectory, times: tuple[float, ...], order: int, dt: float) -> Array:
    """The textbook Runge-Kutta method of `order`, with a shorter side step to each of `times`."""
    f, (start, end) = _derivative(problem, trajectory), trajectory.tspan
    rows = [(sum(row), np.array(row)) for row in TEXTBOOK[order]]
    k = np.empty((len(rows), trajectory.u0.size))

    def step(t: float, u: Array, h: float) -> Array:
        stage, offset = u, 0.0
        for i, (node, weights) in enumerate(rows):
            k[i] = f(t + offset * h, stage)
            stage, offset = u + h * weights.dot(k[: i + 1]), node
        return stage

    h, taken, u = math.copysign(dt, end - start), 0, trajectory.u0
    saves = np.full((len(times), u.size), np.nan)
    with np.errstate(all="ignore"):
        for index, time in enumerate(times):
            while taken + 1 <= (time - start) / h:
                u, taken = step(start + taken * h, u, h), taken + 1
            saves[index] = step(start + taken * h, u, time - (start + taken * h))
    return saves


def _derivative(problem: ODE, trajectory: Trajectory) -> Derivative:
    def rhs(t: float, u: Array) -> Array:
        return np.asarray(problem.rhs(t, u, **trajectory.params), float)

    if problem.mass is None:
        return rhs
    if np.linalg.matrix_rank(problem.mass) < len(problem.mass):
        raise ValueError("SciPy cannot solve a DAE: give the benchmark an `equivalent` ODE to compare with")
    inverse = np.linalg.inv(problem.mass)
    return lambda t, u: inverse @ rhs(t, u)
