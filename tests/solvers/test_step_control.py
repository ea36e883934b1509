"""The first step, and the steps to a save."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import problems
from solvers import ODE, solve

CPU = {"backend": "numba", "device": "cpu"}
LOGISTIC = ODE(lambda t, u, k=1.0: k * u * (1 - u), [0.1], (0, 1))


@pytest.mark.parametrize("method", ["bs3", "tsit5", "vern7", "rodas5p"])
@settings(max_examples=10)
@given(st.floats(1, 12))
def test_a_quick_model_takes_the_same_steps_in_any_unit_of_time(method, decades):
    slow, quick = (solve(LOGISTIC, params={"k": k}, tspan=(0, 8 / k), method=method, **CPU) for k in (10, 10**decades))
    assert_allclose(quick.u[0, 0], 1 / (1 + 9 * np.exp(-8)), rtol=1e-5)
    assert abs(int(quick.n_accepted[0] + quick.n_rejected[0]) - int(slow.n_accepted[0] + slow.n_rejected[0])) <= 1


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_a_slope_that_is_only_rounding_does_not_shorten_the_first_step(method):
    forced = ODE(lambda t, u, slope=0.0: slope + np.sin(t), [1], (0, 1))
    sol = solve(forced, params={"slope": [0, 1e-16, 1e-12]}, method=method, **CPU)
    assert_allclose(sol.u[:, 0, 0], 2 - np.cos(1), rtol=1e-5)
    assert np.ptp(sol.n_accepted) == 0


@pytest.mark.parametrize("tolerance", [1e-4, 1e-5, 1e-6])
def test_the_first_step_adds_little_to_the_error_of_a_neuron_that_amplifies_it(tolerance):
    neuron, currents = problems.get("hodgkin_huxley").problem, np.linspace(10, 20, 9)
    tight = {"method": "DOP853", "rtol": 1e-11, "atol": 1e-11}
    ends = np.array(
        [solve_ivp(neuron.rhs, neuron.tspan, neuron.start(), args=(i,), **tight).y[:, -1] for i in currents]
    )

    def error(**first_step):
        sol = solve(neuron, params={"current": currents}, rtol=tolerance, atol=tolerance, **first_step, **CPU)
        return np.median((abs(sol.u[:, 0] - ends) / (1 + abs(ends))).max(axis=1))

    assert error() < 1.5 * error(first_step=1e-3)


def test_stiff_steps_share_the_way_to_a_save_evenly(target):
    """Rosenbrock23 is the midpoint rule here, whose error is the sum of the steps' cubes over 4."""
    cubic, steps = ODE(lambda t, u: 3 * t * t, [0], (0, 2)), {"first_step": 0.3, "max_step": 0.3, "rtol": 1, "atol": 1}
    sol = solve(cubic, saveat=[1, 2], method="rosenbrock23", **steps, **target)
    assert_allclose(sol.u[0, :, 0], np.array([1, 8]) - np.array([4, 8]) * 0.25**3 / 4, rtol=1e-12)
