import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator

from solvers import ODE, Event, lookup, solve

TIMES = np.array([0, 0.3, 1, 1.2, 2])
GRIDS = (np.array([0, 1, 3.0]), np.array([-1, 0, 0.5, 2]), np.array([0, 1.0]))
TABLE = np.random.default_rng(0).normal(size=(3, 4, 2))


@pytest.mark.parametrize("method", ["tsit5", "rodas4"])
def test_measured_inputs_shared_and_per_trajectory(target, method):
    def driven(t, y, own=TIMES):
        return [np.interp(t, TIMES, TIMES**2), np.interp(t, TIMES, own)]

    own = np.random.default_rng(1).normal(size=(3, TIMES.size))
    sol = solve(ODE(driven, [0, 0], (0, 3)), params={"own": own}, tstops=TIMES, method=method, **target)
    assert_allclose(sol.u[:, 0, 0], np.trapezoid(TIMES**2, TIMES) + 4, rtol=1e-9)
    assert_allclose(sol.u[:, 0, 1], np.trapezoid(own, TIMES) + own[:, -1], rtol=1e-9)


def test_a_table_in_three_dimensions(target):
    points = np.random.default_rng(2).uniform([0, -1, 0], [3, 2, 1], (20, 3))
    problem = ODE(lambda t, y, at=(0.0, 0.0, 0.0): lookup(GRIDS, TABLE, *at), [0], (0, 1))
    sol = solve(problem, params={"at": points}, method="euler", dt=1, **target)
    assert_allclose(sol.u.ravel(), RegularGridInterpolator(GRIDS, TABLE)(points), atol=1e-14)


@settings(max_examples=60)
@given(st.lists(st.integers(-9, 9), min_size=2, max_size=12, unique=True), st.floats(-10, 10) | st.integers(-10, 10))
def test_lookup_on_plain_numbers_is_numpys_interpolation(grid, x):
    grid = np.sort(grid)
    assert_allclose(lookup([grid], np.sin(grid), x), np.interp(x, grid, np.sin(grid)), atol=1e-14)


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_sensitivities_of_a_closed_form(target, method):
    problem = ODE(lambda t, y, k=1.0, source=2: source - k * y, [0], (0, 2))
    k, saves = np.array([[0.5], [3]]), np.array([1, 2])
    arguments = {"params": {"k": k[:, 0]}, "sensitivities": ["k", "source"], "saveat": saves, "rtol": 1e-9}
    sol = solve(problem, method=method, **arguments, **target)
    filled = (1 - np.exp(-k * saves)) / k
    assert_allclose(sol.u[..., 0], 2 * filled, rtol=1e-7)
    assert_allclose(sol.sensitivities["source"][..., 0], filled, rtol=1e-7)
    assert_allclose(sol.sensitivities["k"][..., 0], 2 * (saves * np.exp(-k * saves) - filled) / k, rtol=1e-7)


def test_sensitivities_match_jaxs_autodiff(kernel_on_host):
    jax = pytest.importorskip("jax")

    def lorenz(t, u, rho=21.0):
        return [10 * (u[1] - u[0]), u[0] * (rho - u[2]) - u[1], u[0] * u[1] - 8 / 3 * u[2]]

    def euler(rho):
        return jax.lax.fori_loop(
            0, 1000, lambda _, u: u + 1e-3 * jax.numpy.array(lorenz(0, u, rho)), np.array([1.0, 0, 0])
        )

    with jax.enable_x64(True):
        expected = np.asarray(jax.jacfwd(euler)(21.0))
    sol = solve(ODE(lorenz, [1, 0, 0], (0, 1)), method="euler", dt=1e-3, sensitivities=["rho"], **kernel_on_host)
    assert_allclose(sol.sensitivities["rho"][0, 0], expected, rtol=1e-10)


def test_sensitivities_pass_through_doses(kernel_on_host):
    events = {"dose": Event.at([0, 1], lambda t, y, amount=3.0: y + amount)}
    problem = ODE(lambda t, y, k=0.5: -k * y, [0], (0, 2))
    sol = solve(problem, events=events, sensitivities=["k", "amount"], rtol=1e-9, **kernel_on_host)
    assert_allclose(sol.sensitivities["amount"], np.exp(-1) + np.exp(-0.5))
    assert_allclose(sol.sensitivities["k"], -3 * (2 * np.exp(-1) + np.exp(-0.5)))


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="did you mean 'k'"):
        solve(ODE(lambda t, y, k=1.0: -k * y, [1], (0, 1)), sensitivities=["K"])
