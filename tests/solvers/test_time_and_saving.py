import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from solvers import BACKENDS, ODE, SolverWarning, Status, solve, why_unavailable

STEPPING = pytest.mark.parametrize("steps", [{"dt": 0.01}, {"rtol": 1e-10, "atol": 1e-12}], ids=["fixed", "adaptive"])


def decay(t, y):
    return -y


def growth(t, y):
    return t * y


@pytest.mark.parametrize(("end", "dt", "count"), [(1, 0.3, 4), (1, 5, 1), (0.07, 0.01, 7), (0.3, 0.1, 3)])
def test_fixed_steps_end_exactly_at_the_end(target, end, dt, count):
    sol = solve(ODE(lambda t, y: [1], [0], (0, end)), dt=dt, **target)
    assert sol.t.tolist() == [end]
    assert sol.n_accepted.tolist() == [count]
    assert_allclose(sol.u, [[[end]]], rtol=1e-14)


@pytest.mark.parametrize("steps", [{"first_step": 0.5}, {}, {"dt": 0.5}])
def test_the_model_is_never_evaluated_past_the_end(target, steps):
    sol = solve(ODE(lambda t, y: np.where(t > 0.01, np.nan, -y), [1], (0, 0.01)), **steps, **target)
    assert sol.n_rejected[0] == 0
    assert_allclose(sol.u[0, 0], 0.9900498337, atol=1e-9)


def test_a_float32_save_at_the_end_is_filled(target):
    sol = solve(ODE(decay, [1], (0, 5.9)), method="rk4", dt=1e-4, saveat=[5.9], dtype="float32", **target)
    assert sol.u.dtype == np.float32
    assert_allclose(sol.u[0, 0], 0.0027394448, rtol=1e-3)


def test_float32_time_does_not_drift_over_a_million_steps(target):
    # Eager torch would take minutes. Adding up 20,000 steps would already put it wrong by 1e-3.
    end, allowed = (20, 1e-4) if target["backend"] == "torch" else (1000, 1e-2)
    sol = solve(ODE(lambda t, y: np.cos(t), [0], (0, end)), method="rk4", dt=1e-3, dtype="float32", **target)
    assert_allclose(sol.u[0, 0], np.sin(end), atol=allowed)


@pytest.mark.parametrize("steps", [{"dt": 1e-3}, {"rtol": 1e-6}])
def test_float32_far_from_time_zero(target, steps):
    sol = solve(ODE(decay, [1], (1e5, 1e5 + 1)), dtype="float32", **steps, **target)
    assert_allclose(sol.u[0, 0], 0.3678794, rtol=1e-5)


@STEPPING
def test_an_empty_span_and_repeated_saves(target, steps):
    sol = solve(ODE(growth, [3], (2, 2)), saveat=[2, 2], **steps, **target)
    assert sol.status[0] == Status.SUCCESS
    assert sol.u.ravel().tolist() == [3, 3]
    saves = np.array([0, 0.5, 0.5, 1, 1])
    sol = solve(ODE(growth, [1], (0, 1)), saveat=saves, **steps, **target)
    assert_allclose(sol.u.ravel(), np.exp(saves**2 / 2), rtol=1e-8)
    assert (sol.u[0, 0, 0], sol.u[0, 1, 0], sol.u[0, 3, 0]) == (1, sol.u[0, 2, 0], sol.u[0, 4, 0])


@STEPPING
def test_reverse_time(target, steps):
    sol = solve(ODE(growth, [np.e**2], (2, 0)), saveat=[2, 1, 0], **steps, **target)
    assert_allclose(sol.u.ravel(), [7.3890560989, 1.6487212707, 1], rtol=1e-9)


def test_saves_between_steps_use_the_dense_output(target):
    saves = np.array([0.05, 0.25, 0.55, 0.95])
    sol = solve(ODE(decay, [1], (0, 1)), method="rk4", dt=0.1, saveat=saves, **target)
    assert sol.n_accepted[0] == 10
    assert_allclose(sol.u.ravel(), np.exp(-saves), atol=1e-6)


@STEPPING
def test_each_trajectory_has_its_own_span_state_parameter_and_saves(target, steps):
    spans, start, rate = np.array([[0, 1], [2, 0.5], [1, 1], [-1, 0.25]]), np.arange(1.0, 5), np.linspace(1, 2, 4)
    saves = spans[:, :1] + np.array([0, 0.333, 0.9]) * np.diff(spans)
    problem = ODE(lambda t, y, k=1.0: k * t * y, [1], (0, 1))
    sol = solve(problem, tspan=spans, u0=start, params={"k": rate}, saveat=saves, tstops=[0.2, 0.7], **steps, **target)
    assert_array_equal(sol.t, saves)
    assert_allclose(
        sol.u[..., 0], start[:, None] * np.exp(rate[:, None] * (saves**2 - spans[:, :1] ** 2) / 2), rtol=1e-8
    )


@pytest.mark.parametrize("steps", [{"dt": 0.07}, {"rtol": 1e-9, "atol": 1e-12}, {"rtol": 1e-6, "dtype": "float32"}])
def test_a_short_pulse_between_stops(target, steps):
    def pulse(t, y):
        return -y + 100 if 50 <= t < 50.01 else -y

    sol = solve(ODE(pulse, [0], (0, 51)), tstops=[50, 50.01], **steps, **target)
    # float32 holds 50.01 to 2e-6, which is 2e-4 of the pulse's length.
    assert_allclose(sol.u[0, 0], 0.3697249851, rtol=4e-4 if "dtype" in steps else 1e-8)


def test_max_step_bounds_the_steps(target):
    sol = solve(ODE(decay, [1], (0, 1)), max_step=1 / 64, **target)
    assert 64 <= sol.n_accepted[0] <= 66


def test_a_tolerance_below_the_precision_warns(kernel_on_host):
    with pytest.warns(SolverWarning, match="below what float32 can reach"):
        sol = solve(ODE(decay, [1], (0, 1)), rtol=1e-8, atol=1e-8, dtype="float32", **kernel_on_host)
    assert_allclose(sol.u[0, 0], np.exp(-1), rtol=1e-6)


def test_times_that_the_precision_cannot_hold_warn(kernel_on_host):
    problem = ODE(lambda t, y: np.cos(t), [0], (1e7, 1e7 + 1))
    with pytest.warns(SolverWarning, match="too coarsely.*float64") as caught:
        solve(problem, dt=1e-3, dtype="float32", **kernel_on_host)
    assert caught[0].filename == __file__
    with pytest.warns(SolverWarning, match="cannot tell the stop at t = 1 "):
        solve(problem, tspan=(0, 2), tstops=[1, 1 + 1e-8], dtype="float32", rtol=1e-4, **kernel_on_host)


shares = st.lists(st.floats(0, 1), min_size=1, max_size=6)


@settings(max_examples=150)
@given(st.floats(-50, 50), st.floats(-3, 3), shares, shares, st.none() | st.floats(0.01, 4))
def test_any_times_give_the_exact_answer_to_a_cubic(kernel_on_host, start, length, saves, stops, dt):
    end = start + length
    saves, stops = (np.clip(start + np.sort(x) * length, *sorted([start, end])) for x in (saves, stops))
    problem = ODE(lambda t, y, t0=0.0: 3 * (t - t0) ** 2, [1], (start, end), {"t0": start})
    sol = solve(problem, saveat=saves, tstops=stops, dt=dt, **kernel_on_host)
    assert sol.ok.all()
    assert_allclose(sol.u.ravel(), 1 + (saves - start) ** 3, atol=1e-7)


HUGE = """
import sys, numpy as np, solvers
start, saves = np.linspace(1, 2, 2_200_000), np.linspace(0, 1, 1001)
sol = solvers.solve(
    solvers.ODE(lambda t, y: -y, [1], (0, 1)), u0=start, saveat=saves, dt=0.01, dtype="float32", on_device=True,
    backend=sys.argv[1], device="cuda", backend_options={"compile": False} if sys.argv[1] == "torch" else None,
)
print(max(abs(sol.u[row, :, 0].tolist() / (start[row] * np.exp(-saves)) - 1).max() for row in (0, -1)))
"""


@pytest.mark.gpu
def test_indices_beyond_two_billion():
    # One process at a time, since each takes 9 GB or more and keeps it.
    for backend in BACKENDS:
        if why_unavailable(backend, "cuda") is None:
            assert float(subprocess.check_output([sys.executable, "-c", HUGE, backend])) < 1e-5, backend
