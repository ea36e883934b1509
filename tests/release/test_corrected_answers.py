"""Inputs on which 946b039 reported success with a wrong number. They use only its interface, so they run there too."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from solvers import ODE, solve

CPU = {"backend": "numba", "device": "cpu"}


def test_a_save_just_after_a_jump_has_the_new_algebraic_state():
    problem = ODE(lambda t, u: [u[1], u[1] - (1 if t < 1 else -2)], [0, 1], (0, 2), mass=[1, 0])
    sol = solve(problem, method="rodas5p", tstops=[1], saveat=[1.01], **CPU)
    assert_allclose(sol.u[0, 0], [0.98, -2], rtol=1e-6)


def test_a_write_through_a_view_counts_when_the_first_row_hides_it():
    def rhs(t, u, k=1.0):
        du = np.zeros(2)
        first, _ = np.split(du, 2)
        first[:] = -k * u[0]
        return du

    k = np.array([0.0, 1, 2])
    assert_allclose(solve(ODE(rhs, [1, 1], (0, 1)), params={"k": k}, **CPU).u[:, 0, 0], np.exp(-k), rtol=1e-5)


def test_a_models_handler_does_not_swallow_a_table():
    rain = [0.0] * 9 + [3.0]

    def rhs(t, u):
        try:
            return rain[int(t)]
        except Exception:
            return 0

    assert_allclose(solve(ODE(rhs, [0], (0, 12)), tstops=[9, 10], **CPU).u, 3, rtol=1e-6)


def test_odeints_order_with_one_state():
    def logistic(y, t):
        return y * (1 - y / 10)

    assert_allclose(solve(ODE(logistic, [1], (0, 5)), **CPU).u, 10 / (1 + 9 * np.exp(-5)), rtol=1e-5)


def test_a_series_gives_initial_states_by_name():
    problem = ODE(lambda t, u: 0 * u, {"a": 0, "b": 0}, (0, 1))
    assert solve(problem, u0=pd.Series({"b": 20, "a": 10}), **CPU).u[0, 0].tolist() == [10, 20]


def test_adding_lists_joins_them():
    problem = ODE(lambda t, u, k: sum(k + [2.0]), [0], (0, 1), {"k": [1.0, 1.0]})  # noqa: RUF005
    assert_allclose(solve(problem, **CPU).u, 4)
