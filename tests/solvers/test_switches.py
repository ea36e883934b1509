"""Switches in time are found, not stepped over."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from solvers import ODE, SDE, Event, SolverWarning, Status, Summary, solve

CPU = {"backend": "numba", "device": "cpu"}
PADDED = np.array([-1, np.nan])
STEPPING = pytest.mark.parametrize("steps", [{}, {"method": "rodas5p"}, {"dt": 0.7}], ids=["tsit5", "stiff", "fixed"])


def infusion(t, u, start=29.5):
    return (200 if start <= t < start + 0.5 else 0) - 0.15 * u


@pytest.mark.parametrize("steps", [{}, {"dt": 0.7}], ids=["adaptive", "fixed"])
def test_each_trajectory_meets_its_own_pulse(target, steps):
    starts = np.array([29.5, 33.5, 0, 39.5, -7])
    sol = solve(ODE(infusion, [0], (0, 40)), params={"start": starts}, **steps, **target)
    expected = 200 / 0.15 * -np.expm1(-0.075) * np.exp(-0.15 * (39.5 - starts)) * (starts >= 0)
    assert_allclose(sol.u[:, 0, 0], expected, rtol=1e-5)
    assert_allclose(expected[:2], [21.50, 39.17], atol=0.005)


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_a_pulse_timed_by_a_state_that_is_a_clock(method):
    problem = ODE(lambda t, u: [2, 100 * (u[0] % 60 > 59.98)], [0, 0], (0, 100))
    reset = {"reset": Event.at([70], lambda t, u: [0, u[1]])}
    sol = solve(problem, u0=[[5, 0], [45, 0]], events=reset, tspan=(0, 101), method=method, rtol=1e-9, **CPU)
    assert_allclose(sol.u[:, 0], [[62, 3], [62, 4]], rtol=1e-5)


# Each with its integral from 0 to 100.
SIGNALS = {
    "remainder": (lambda t: t % 7 < 0.01, 0.15),
    "far offset": (lambda t: (t + 1e6 + 1) % 8 <= 0.25, 3),
    "negative": (lambda t: np.fmod(-t, 10) < -9.9, 1),
    "floor": (lambda t: t - 3 * np.floor(t / 3) > 2.99, 0.33),
    "whole numbers": (lambda t: np.floor(t * 10) == 777, 0.1),
    "abs": (lambda t: abs(t - 61) < 0.005, 0.01),
    "triangle": (lambda t: np.maximum(0, 1 - abs(t - 50) / 0.02), 0.02),
    "heaviside": (lambda t: np.heaviside(t - 80, 1) - np.heaviside(t - 80.1, 0), 0.1),
    "table": (lambda t: np.interp(t, [0, 70, 70.01, 70.02, 100], [0, 0, 100, 0, 0]), 1),
    "many": (lambda t: np.sum((t > np.arange(1.0, 99, 2)) & (t < np.arange(1.0, 99, 2) + 0.01)), 0.49),
    "sine": (lambda t: np.sin(2 * np.pi * t / 10) > 0.9999, 100 * np.arccos(0.9999) / np.pi),
    "two waves": (lambda t: np.cos(np.pi * t / 10) * np.cos(np.pi * t / 10) < 1e-6, 200 * np.arcsin(1e-3) / np.pi),
    "chirp": (lambda t: t**2 % 1000 > 999, np.sum(np.sqrt(1000.0 * np.r_[1:11]) - np.sqrt(1000.0 * np.r_[1:11] - 1))),
    "bell": (lambda t: np.exp(-((t - 40) ** 2)) > 0.9999, 2 * np.sqrt(-np.log(0.9999))),
    "root": (lambda t: (np.sqrt(t) > 9) & (np.sqrt(t) < 9.001), 9.001**2 - 81),
    "saturating": (lambda t: np.minimum(1 - np.exp(-t), 1) * np.cos(t), np.sin(100) - 0.5),
    "touching": (lambda t: np.minimum(np.sin(t), 1), 1 - np.cos(100)),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_a_signal_has_its_integral_in_both_directions(name):
    signal, integral = SIGNALS[name]
    problem = ODE(lambda t, u: 1.0 * signal(t), [0], (0, 100))
    sol = solve(problem, tspan=[(0, 100), (100, 0)], rtol=1e-9, atol=1e-10, **CPU)
    assert_allclose(sol.u[:, 0, 0], [integral, -integral], rtol=1e-7)


@pytest.mark.parametrize("name", ["remainder", "table", "sine"])
def test_float32_finds_them_too(kernel, name):
    signal, integral = SIGNALS[name]
    sol = solve(ODE(lambda t, u: 1.0 * signal(t), [0], (0, 100)), dtype="float32", rtol=1e-5, atol=1e-6, **kernel)
    assert_allclose(sol.u[0, 0, 0], integral, rtol=5e-3)


def train(t, u, period=1.0, phase=0.0, duty=0.5):
    return 1.0 * ((t - phase) % period < duty * period)


@settings(max_examples=40)
@given(st.floats(0.05, 30), st.floats(-50, 50), st.floats(1e-6, 0.999), st.floats(-100, 100), st.sampled_from([0, 0.3]))
def test_any_pulse_train_is_on_for_its_share_of_the_time(period, phase, duty, start, dt):
    def time_on(t):
        cycles, rest = np.divmod(t - phase, period)
        return cycles * duty * period + np.minimum(rest, duty * period)

    saves, params = start + np.array([0, 3.3, 17, 20]), {"period": period, "phase": phase, "duty": duty}
    sol = solve(ODE(train, [0], saves[[0, -1]]), params=params, saveat=saves, dt=dt or None, **CPU)
    assert_allclose(sol.u[0, :, 0], time_on(saves) - time_on(start), atol=1e-9)


def test_an_edge_costs_about_one_step():
    sol = solve(ODE(train, [0], (0, 1000)), **CPU)
    assert sol.n_accepted[0] < 2020
    assert sol.n_rejected[0] == 0


def test_fixed_steps_keep_their_grid_and_their_order():
    problem = ODE(lambda t, u: (t >= 0.3) * u, [1], (0, 1))
    on_grid, off_grid = (solve(problem, method="rk4", dt=dt, **CPU) for dt in (0.01, 0.008))
    assert (on_grid.n_accepted[0], off_grid.n_accepted[0]) == (100, 126)
    assert_allclose([on_grid.u.item(), off_grid.u.item()], np.exp(0.7), rtol=1e-10)


def test_an_sde_meets_a_pulse_between_its_steps(kernel):
    problem = SDE(lambda t, u: 100 * (0.52 < t < 0.53), lambda t, u: 10 * (0.71 < t < 0.72), [0], (0, 1))
    ends = solve(problem, dt=0.1, n=4000, **kernel).u[:, 0, 0]
    assert_allclose([ends.mean(), ends.std()], [1, 1], atol=0.06)


def test_conditions_and_extremes_see_pulses():
    def pulse(t, u):
        return 1.0 * (30 < t < 30.01)

    events, summaries = {"on": Event(lambda t, u: pulse(t, u) - 0.5, record=2)}, {"top": Summary.maximum(pulse)}
    sol = solve(ODE(lambda t, u: 0, [0], (0, 100)), events=events, summaries=summaries, **CPU)
    assert_allclose(sol.events["on"].t, [[30, 30.01]])
    assert sol.summaries["top"][0] == 1


def test_an_event_can_set_the_time_of_a_switch():
    def rhs(t, u):
        return [1, 0, u[1] + 10 < t < u[1] + 10.01]

    note_time = Event(lambda t, u: u[0] - 5, action=lambda t, u: [u[0], t, u[2]])
    sol = solve(ODE(rhs, [0, 1e9, 0], (0, 100)), events={"note": note_time}, **CPU)
    assert_allclose(sol.u[0, 0, 2], 0.01)


def test_a_long_table_does_not_use_up_the_steps():
    grid = np.linspace(0, 1, 120_001)
    sol = solve(ODE(lambda t, u: np.interp(t, grid, grid**2), [0], (0, 1)), **CPU)
    assert_allclose(sol.u.item(), 1 / 3)


def test_a_table_stops_the_steps_only_where_it_bends():
    """A sampled ramp and a pulse of three samples, in a long silence."""
    grid = np.linspace(0, 100, 10_001)
    signal = np.clip(0.3 * (grid - 80), 0, 3) + 50 * (abs(grid - 30) < 0.015)
    sol = solve(ODE(lambda t, u: np.interp(t, grid, signal), [0], (0, 100)), **CPU)
    assert_allclose(sol.u.item(), np.trapezoid(signal, grid), rtol=1e-9)
    assert sol.n_accepted < 50


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_a_short_pulse_with_gentle_edges(method):
    """It rises with slope 1, in time and in a state that is a clock."""

    def rhs(t, u):
        return [1, max(0, 0.01 - abs(t - 61)), np.clip(min(u[0] - 37, 37.03 - u[0]), 0, 0.01)]

    sol = solve(ODE(rhs, [0, 0, 0], (0, 100)), method=method, atol=1e-12, **CPU)
    assert_allclose(sol.u[0, 0], [100, 1e-4, 2e-4], rtol=1e-5)


def test_endless_switching_ends_with_a_status():
    with pytest.warns(SolverWarning):
        sol = solve(ODE(lambda t, u: np.sin(1 / (1 - t)) > 0, [0], (0, 2)), max_steps=2000, **CPU)
    assert sol.status[0] == Status.MAX_STEPS


@STEPPING
def test_a_comparison_does_not_swallow_a_nan(kernel, steps):
    with pytest.warns(SolverWarning, match="NaN"):
        sol = solve(
            ODE(lambda t, u, a=1.0: 1 if t > a else 0, [0], (0, 3)), params={"a": [1, np.nan]}, **steps, **kernel
        )
    assert sol.status.tolist() == [Status.SUCCESS, Status.NOT_FINITE]
    assert_allclose(sol.u[:, 0, 0], [2, np.nan])


@pytest.mark.parametrize(
    "rhs",
    [
        lambda t, u, a=np.nan: 0 if np.isnan(a) or t > a else 1,
        lambda t, u, a=np.nan: 1 - (np.isfinite(a) & (t > a)),
        lambda t, u, a=np.nan, used=0.0: (t > a) if used else 1,
        lambda t, u, a=PADDED: np.sum(t > a),
    ],
)
def test_a_nan_that_the_model_expects_is_no_failure(rhs):
    sol = solve(ODE(rhs, [0], (0, 1)), **CPU)
    assert_allclose(sol.u.item(), rhs(0.5, 0))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_edge_is_overshot_from_afar(dtype):
    starts, edges = np.random.default_rng(0).uniform([-100, 1], [0, 100], (2000, 2)).T
    spans = np.column_stack([starts, np.where(np.arange(2000) % 2, edges, 200)])
    sol = solve(ODE(lambda t, u, a=1.0: t < a, [0], (0, 1)), params={"a": edges}, tspan=spans, dtype=dtype, **CPU)
    assert_allclose(sol.u[:, 0, 0], edges - starts, rtol=100 * np.finfo(dtype).eps)
    assert not sol.n_rejected.any()


def test_a_pulse_too_short_for_float32_warns():
    problem = ODE(lambda t, u, start=1.0: start < t < start + 1e-4, [0], (0, 2000))
    with pytest.warns(SolverWarning, match="switches twice within 0.0001 at t = 1000"):
        solve(problem, params={"start": [0.1, 1000]}, dtype="float32", rtol=1e-4, **CPU)
