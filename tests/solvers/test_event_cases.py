"""Events at the edge of what rounding can tell, per-trajectory schedules, and tests that cascade."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ODE, SDE, Event, SolverWarning, Status, solve

CPU = {"backend": "numba", "device": "cpu"}
STEPPING = pytest.mark.parametrize("steps", [{"dt": 0.13}, {"rtol": 1e-10, "atol": 1e-12}], ids=["fixed", "adaptive"])
BALL = ODE(lambda t, u: [u[1], -9.81], [1, 0], (0, 3))
DECAY = ODE(lambda t, y: -0.1 * y, [0], (0, 48))
OSCILLATOR = ODE(lambda t, u: [u[1], -u[0]], [1, 0], (0, 30))


def dose(t, y, amount):
    return y + amount


def test_a_crossing_is_found_before_the_condition_turns_nan(kernel):
    events = {"low": Event(lambda t, u: np.sqrt(u) - 0.5, terminal=True)}
    sol = solve(ODE(lambda t, u: -1, [4], (0, 10)), events=events, **kernel)
    assert sol.status[0] == Status.STOPPED
    assert_allclose(sol.u.item(), 0.25)


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("noise", [False, True])
def test_a_condition_that_is_nan_is_a_failure(terminal, noise):
    problem = SDE(lambda t, u: -1, lambda t, u: 0, [4], (0, 10)) if noise else ODE(lambda t, u: -1, [4], (0, 10))
    events = {"low": Event(lambda t, u, level=1.0: u - level, terminal=terminal)}
    with pytest.warns(SolverWarning, match="NaN"):
        sol = solve(problem, params={"level": [np.nan, 1]}, events=events, dt=0.1 if noise else None, **CPU)
    assert sol.status[0] == Status.NOT_FINITE
    assert np.isnan(sol.u[0]).all()
    assert sol.ok[1]


@STEPPING
@pytest.mark.parametrize("direction", [-1, 0])
def test_a_ball_that_does_not_bounce_does_not_sink(kernel, steps, direction):
    bounce = Event(lambda t, u: u[0], direction=direction, action=lambda t, u, e=0.0: [u[0], -e * u[1]])
    with pytest.warns(SolverWarning, match="again and again"):
        sol = solve(BALL, params={"e": [0, 1e-20, 1e-9]}, events={"bounce": bounce}, **steps, **kernel)
    assert (sol.status == Status.EVENTS_PILE_UP).all()


def test_a_clamp_that_cannot_hold_is_a_failure_and_one_that_can_is_not():
    clamp = Event(lambda t, u: u[0], action=lambda t, u: np.maximum(u, 0))
    with pytest.warns(SolverWarning, match="again and again"):
        assert not solve(ODE(lambda t, u: -1, [1], (0, 3)), events={"clamp": clamp}, **CPU).ok[0]
    stick = Event(lambda t, u: u[0], action=lambda t, u: [u[0], 0])
    sol = solve(ODE(lambda t, u: [u[1], 0], [1, -1], (0, 3)), events={"stick": stick}, **CPU)
    assert_allclose(sol.u[0, 0], [0, 0], atol=1e-12)


@pytest.mark.parametrize("action", [lambda t, u: [0, 0.5 * u[1]], lambda t, u: u, lambda t, u: u if t < 9 else [1, 0]])
def test_an_action_may_let_the_state_pass(action):
    sol = solve(BALL, events={"membrane": Event(lambda t, u: u[0], action=action)}, **CPU)
    assert (sol.status[0], sol.events["membrane"].count[0]) == (Status.SUCCESS, 1)


@pytest.mark.parametrize(("floor", "dtype"), [(0, "float64"), (100, "float64"), (0, "float32")])
def test_two_balls_that_land_together_both_bounce(kernel, floor, dtype):
    def balls(t, u, ratio=1.0):
        return [u[1], -9.81, u[3], -9.81 * ratio]

    events = {
        "a": Event(lambda t, u: u[0] - floor, direction=-1, action=lambda t, u: u * [1, -0.8, 1, 1]),
        "b": Event(lambda t, u: u[2] - floor, direction=-1, action=lambda t, u: u * [1, 1, 1, -0.8]),
    }
    ratio = np.random.default_rng(0).uniform(0.2, 5, 400)
    problem = ODE(balls, {"x": floor + 1, "v": 0, "y": 1, "w": 0}, (0, 2))
    sol = solve(problem, params={"ratio": ratio}, u0={"y": floor + ratio}, events=events, dtype=dtype, **kernel)
    assert sol.ok.all()
    assert all((log.count == 3).all() for log in sol.events.values())
    assert_allclose((sol.u[:, 0, 2] - floor) / ratio, 0.2607417283, rtol=1e-9 if dtype == "float64" else 1e-4)


@STEPPING
def test_recording_changes_no_step_and_gives_the_state(kernel, steps):
    section = Event(lambda t, u: u[0], record=12)
    plain, watched = (solve(OSCILLATOR, events=events, **steps, **kernel) for events in (None, {"x": section}))
    assert (watched.n_accepted[0], watched.n_rejected[0]) == (plain.n_accepted[0], plain.n_rejected[0])
    assert_allclose(watched.u, plain.u, atol=1e-13)
    times = np.r_[np.pi * (np.arange(10) + 0.5), np.nan, np.nan]
    assert_allclose(watched.events["x"].t[0], times, atol=1e-5)
    assert_allclose(watched.events["x"].u[0], np.c_[np.cos(times), -np.sin(times)], atol=1e-5)


def test_the_recorded_state_is_from_before_the_action(target):
    bounce = Event(lambda t, u: u[0], direction=-1, action=lambda t, u: [u[0], -0.8 * u[1]], record=2)
    events = {"bounce": bounce, "push": Event.at([0], lambda t, u: u, record=1)}
    sol = solve(BALL, u0=[[1, 0], [1e3, 0]], events=events, method="bs3", **target)
    speed = np.sqrt(2 * 9.81)
    assert_allclose(sol.events["bounce"].u[0], [[0, -speed], [0, -0.8 * speed]], atol=1e-9)
    assert np.isnan(sol.events["bounce"].u[1]).all()
    assert_array_equal(sol.events["push"].u[:, 0], [[1, 0], [1e3, 0]])


def test_scipys_attributes_are_honoured():
    def falls(t, u):
        return u[0]

    falls.terminal, falls.direction = 2, -1.0
    sol = solve(OSCILLATOR, events={"x": Event(falls)}, **CPU)
    assert sol.status[0] == Status.STOPPED
    assert_allclose(sol.events["x"].t[0], [0.5 * np.pi, 2.5 * np.pi], rtol=1e-5)


def superposed(times, amounts, saves):
    elapsed = np.asarray(saves)[..., None] - times[:, None]
    return np.nansum(np.where(elapsed >= 0, amounts[:, None] * np.exp(-0.1 * elapsed), 0), axis=-1)


@STEPPING
def test_each_trajectory_has_its_own_doses(target, steps):
    times = np.array([[0, 12, 24], [30, 6, np.nan], [np.nan] * 3, [48, 48, 60]])
    amounts = np.array([[100, 50, 25], [7, 3, np.nan], [1, 1, 1], [1, 2, 4]])
    events = {"dose": Event.at(times, dose, values={"amount": amounts}, record=2)}
    sol = solve(DECAY, events=events, saveat=[0, 6, 20, 48], chunk_size=3, **steps, **target)
    assert_allclose(sol.u[..., 0], superposed(times, amounts, [0, 6, 20, 48]), rtol=1e-8)
    assert sol.events["dose"].count.tolist() == [3, 2, 0, 2]
    assert_allclose(sol.events["dose"].t, [[0, 12], [6, 30], [np.nan, np.nan], [48, 48]])


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 100), max_size=4), min_size=2, max_size=5), st.sampled_from([None, 0.37]))
def test_any_regimen_is_the_sum_of_its_doses(halves, dt):
    times = np.array([[x / 2 for x in row] + [np.nan] * (4 - len(row)) for row in halves])
    amounts, saves = np.arange(1.0, 1 + times.size).reshape(times.shape), np.arange(0, 49, 6)
    events = {"dose": Event.at(times, dose, {"amount": amounts})}
    sol = solve(DECAY, events=events, tstops=times[::-1], saveat=saves, dt=dt, **CPU)
    assert_allclose(sol.u[..., 0], superposed(times, amounts, saves), rtol=1e-5)


def test_labelled_times_and_values_go_by_their_labels():
    times, amounts = pd.DataFrame([[1, 2], [1, np.nan]], ["b", "a"]), pd.DataFrame([[100, 0], [10, 10]], ["a", "b"])
    events, params = {"dose": Event.at(times, dose, {"amount": amounts})}, pd.DataFrame({"k": [1, 2]}, ["a", "b"])
    sol = solve(ODE(lambda t, y, k=0.0: k, [0], (0, 3)), params=params, events=events, **CPU)
    assert_allclose(sol.u[:, 0, 0], [103, 26])


def test_values_may_differ_where_the_times_do_not():
    sol = solve(DECAY, events={"dose": Event.at([48, 0], dose, {"amount": [[1, 0], [0, 1]]})}, **CPU)
    assert_allclose(sol.u[:, 0, 0], [1, np.exp(-4.8)], rtol=1e-5)


def test_each_trajectory_has_its_own_stops(kernel):
    # The model reads the time from a state, so only `tstops` can show where the pulse is.
    problem = ODE(lambda t, u, start=0.0: [1, start < u[0] < start + 0.01], [0, 0], (0, 3))
    stops = np.array([[1.005, np.nan], [2.505, 2.9]])
    sol = solve(problem, params={"start": [1, 2.5]}, tstops=stops, rtol=1e-9, atol=1e-12, **kernel)
    assert_allclose(sol.u[:, 0, 1], 0.01, rtol=1e-4)
    assert solve(problem, tstops=stops, dt=1, **kernel).n_accepted.tolist() == [4, 5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Event.at([[1], [2], [3]], dose, {"amount": 1}), "numbers of trajectories differ"),
        (lambda: Event.at([1, 2], dose, {"amount": [1, 2, 3]}), r"has shape \(3,\)"),
        (lambda: Event.at([1, 2], dose, {"amont": [1, 2]}), "did you mean 'amount'"),
        (lambda: Event.at([1, 2], dose, {"amount": [1, np.nan]}), "is NaN at one of the times"),
        (lambda: Event.at([[1], [np.inf]], dose, {"amount": 1}), "times"),
        (lambda: Event.whenever(lambda t, y: y - 1, lambda t, y: y), "true or false"),
    ],
)
def test_a_wrong_schedule_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        solve(DECAY, events={"e": make()}, n=2)


def test_tests_cascade_in_their_order(target):
    events = {
        "carry": Event.whenever(lambda t, u: u[1] >= 3, lambda t, u: np.add(u, [0, -3, 1]), record=2),
        "tick": Event.whenever(lambda t, u: u[0] > 1, lambda t, u: np.add(u, [-1, 1, 0])),
    }
    sol = solve(
        ODE(lambda t, u: [1, 0, 0], [4.5, 0, 0], (0, 3)),
        events=events,
        saveat=[0, 3],
        method="euler",
        dt=0.13,
        **target,
    )
    assert_allclose(sol.u[0], [[0.5, 1, 1], [0.5, 1, 2]])
    assert_allclose(sol.events["carry"].t[0], [0, 1.5])


@pytest.mark.parametrize(
    ("test", "time", "seen_at_5"),
    [
        (lambda t, x: t >= 5, 5, 1),
        (lambda t, x: t > 5, 5, 0),
        (lambda t, x: t == 5, 5, 1),
        (lambda t, x: t > 0, 0, 1),
        (lambda t, x: 100 - t <= 95, 5, 1),
        (lambda t, x: 100 - t < 95, 5, 0),
        (lambda t, x: 1000 - t <= 900, 100, 0),
        (lambda t, x: (x > 7) & (x < 7.0001), 7, 0),
        (lambda t, x: (t % 10 > 9.999) & (x > 50), 59.999, 0),
    ],
)
def test_a_test_that_holds_briefly_is_met(test, time, seen_at_5):
    once = Event.whenever(lambda t, u: test(t, u[0]) & (u[1] < 1), lambda t, u: [u[0], 1], record=1)
    sol = solve(ODE(lambda t, u: [1, 0], [0, 0], (0, 100)), events={"once": once}, saveat=[5, 100], **CPU)
    assert_allclose(sol.events["once"].t.item(), time, atol=1e-12)
    assert sol.u[0, :, 1].tolist() == [seen_at_5, 1]


def test_an_endless_cascade_is_a_failure():
    with pytest.warns(SolverWarning, match="again and again"):
        sol = solve(DECAY, events={"e": Event.whenever(lambda t, y: t > 1, lambda t, y: y + 1)}, saveat=[0.5, 2], **CPU)
    assert_allclose(sol.u[0, :, 0], [0, np.nan])
