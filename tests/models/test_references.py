"""The outside answers themselves, against closed forms."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import problems
from harness.accuracy.integrators import Integrator
from harness.accuracy.numpy_paths import Batch
from harness.accuracy.outside import MILDLY_STIFF, STIFF, ByScipy
from harness.accuracy.scipy_path import Path
from harness.accuracy.weak import weak_reference
from harness.advice.candidates import recipes
from harness.advice.goal import goal_for
from problems.own.ensemble import Ensemble
from problems.own.rows import Trajectory
from solvers import ODE, SDE, Event, Summary


def by_scipy(rhs, u0, tspan, method="DOP853", mass=None, **extras):
    problem, trajectory = ODE(rhs, u0, tspan, mass=mass), Trajectory({}, {}, tspan, extras)
    if method == "Radau":
        return Path(problem, trajectory, Integrator(method, 1e-11, 1e-12)).outputs()
    family = "stiff" if method == "LSODA" else "explicit"
    benchmark = dataclasses.replace(problems.get("lorenz"), problem=problem, family=family)
    return ByScipy(benchmark, trajectory).outputs(trajectory, 1e-12)


@pytest.mark.parametrize("method", ["DOP853", "Radau"])
def test_a_ball_bounces(method):
    ground = Event(lambda t, u: u[0], action=lambda t, u: [u[0], -0.8 * u[1]], record=4)
    found = by_scipy(lambda t, u: [u[1], -9.81], [1, 0], (0, 2), method, events={"ground": ground})
    assert_allclose(found["times of ground"], [0.4515236410, 1.1739614666, 1.7519117270, np.nan], atol=1e-9)
    assert_allclose(found["states"][0, 0], 0.2607417283, atol=1e-9)


def test_close_and_simultaneous_crossings_are_all_found():
    events = {
        "any": Event(lambda t, u: u[0], record=3),
        "falling": Event(lambda t, u: 2 * u[0], direction=-1, record=1),
    }
    found = by_scipy(lambda t, u: [3 * t**2 - 12 * t + 11], [-6], (0, 4), events=events)
    assert_allclose([*found["times of any"], *found["times of falling"]], [1, 2, 3, 2], atol=1e-9)


def test_a_save_sees_its_dose_and_summaries_keep_to_their_window():
    found = by_scipy(
        lambda t, u: -0.1 * u,
        [0],
        (0, 72),
        events={"dose": Event.at([0, 24, 48], lambda t, u: u + 10)},
        summaries={"low": Summary.minimum(window=(12, 36)), "mean": Summary.mean(window=(0, 24))},
        saveat=[12, 24, 36, 48, 72],
    )
    assert_allclose(found["states"][:, 0], [3.0119421191, 10.9071795329, 3.2851793436, 10.9894770034, 0.9969428615])
    assert_allclose([found["summary low"], found["summary mean"]], [[10 * np.exp(-2.4)], [-np.expm1(-2.4) / 0.24]])


def test_a_terminal_event_holds_the_state_backwards_in_time():
    stop = Event(lambda t, u: t + 2, direction=-1, terminal=True)
    extras = {"events": {"stop": stop}, "summaries": {"low": Summary.minimum()}, "saveat": [-1, -3]}
    found = by_scipy(lambda t, u: [np.cos(t)], [0], (0, -3), **extras)
    assert_allclose([*found["states"][:, 0], *found["summary low"]], [np.sin(-1), np.sin(-2), -1], atol=1e-9)


def test_a_pulse_between_tstops_and_a_sensitivity():
    def pulse(t, u, height=100.0):
        return -u + height * (50 <= t < 50.01)

    found = by_scipy(pulse, [0], (0, 51), tstops=[50, 50.01], sensitivities=["height"])
    assert_allclose([found["states"], 100 * found["sensitivities to height"]], 0.3697249851)


@pytest.mark.parametrize("method", ["DOP853", "LSODA"])
@pytest.mark.parametrize(
    ("inflow", "total"),
    [
        (lambda t: 1e4 if 29.5 <= t < 29.5001 else 0, 1),
        (lambda t: 1e4 * (abs(t - 29.51) < 1e-4), 2),
        (lambda t: 1e4 * ((t + 1) % 7 < 1e-4), 5),
        (lambda t: np.interp(t, [31, 31.001, 31.002], [0, 1e3, 0]), 1),
        (lambda t: 50 * np.exp(-(((t - 23.3) / 0.02) ** 2)), np.sqrt(np.pi)),
    ],
)
def test_no_pulse_is_stepped_over(inflow, total, method):
    found = by_scipy(lambda t, u: [inflow(t) - 1e-12 * u[0]], [0], (0, 40), method)
    assert_allclose(found["states"], total, rtol=1e-8)


def test_a_dae_with_a_nonlinear_constraint_and_a_full_mass_matrix():
    def rhs(t, u):  # x' = -y and y^3 + y = x^3 + x, with the equations mixed
        flow, constraint = -u[1], u[1] ** 3 + u[1] - u[0] ** 3 - u[0]
        return [flow + constraint, flow - constraint]

    extras = {"saveat": [0.5, 2], "summaries": {"area": Summary.integral()}}
    found = by_scipy(rhs, [2, 2], (0, 2), "LSODA", mass=[[1, 0], [1, 0]], **extras)
    assert_allclose(found["states"].T, [2 * np.exp([-0.5, -2])] * 2, rtol=1e-9)
    assert_allclose(found["summary area"], -2 * np.expm1(-2), rtol=1e-9)


def test_an_algebraic_state_follows_a_jump_at_once():
    found = by_scipy(lambda t, u: [u[1], u[1] - (1 if t < 1 else -2)], [0, 1], (0, 2), "LSODA", [1, 0], saveat=[1.01])
    assert_allclose(found["states"], [[0.98, -2]])


def test_stiffness_and_scale_are_noticed(write):
    write("""
        def relax(t, u, rate=1.0):
            return [-rate * (u[0] - 1e-9 * np.cos(t)), -u[1]]
        problem = ODE(relax, [1e-9, 1], (0, 2))
        gentle = dict(problem=problem, params={"rate": [1, np.nan, 2]})
        stiff = dict(problem=problem, params={"rate": [*[1] * 500, 1e6, *[1] * 500]})
    """)
    gentle, stiff = (goal_for(Ensemble.of(f"model.py:{name}"), 1e-4, 60, rows=2) for name in ("gentle", "stiff"))
    assert gentle.stiffness < MILDLY_STIFF and stiff.stiffness == STIFF
    assert [recipes(found, (), ())[0].method for found in (gentle, stiff)] == ["tsit5", "rodas5p"]
    assert sorted(gentle.reference.rows) == [0, 2] and gentle.uncertainty < 1e-9
    assert_allclose(gentle.state_floors, [1e-10, 0.1])
    assert_allclose(stiff.reference.outputs["states"][0, 0], [1e-9 * (np.cos(2) + 1e-6 * np.sin(2)), np.exp(-2)])


def test_a_huge_state_does_not_hide_a_tiny_one(write):
    write("problem = ODE(lambda t, u: [0, -u[1], u[1]], [3e8, 2e-22, 0], (0, 2))")
    assert_allclose(goal_for(Ensemble.of("model.py"), 1e-4, 60).state_floors, [1e7, 1e-23, 1e-23])


def test_brownian_motion_stops_at_a_level_as_the_reflection_principle_says():
    problem, dt = SDE(lambda t, u: [0.0], lambda t, u: [1.0], [0], (0, 1)), 2**-7
    events = {"level": Event(lambda t, u: u[0] - 1, terminal=True)}
    batch = Batch(problem, [Trajectory({}, {}, (0, 1), {"events": events})], 2**13, np.array([1.0]))
    (found,) = batch.run(dt, np.random.default_rng(0))
    stopped = found["count of level"][:, 0] == 1
    assert abs(stopped.mean() - 2 * norm.sf(1 + 0.5826 * dt**0.5)) < 0.02  # the level, corrected for the steps
    assert ((found["states"][:, 0, 0] >= 1) == stopped).all() and abs(found["states"].mean()) < 0.05


def test_multilevel_moments_have_no_bias_from_the_step(write):
    write("problem = SDE(lambda t, u: 3 * u, lambda t, u: 0.1 * u, [1], (0, 1))")
    found = weak_reference(Ensemble("model.py", 10), 0.04, 600)
    exact = np.exp(3) * np.array([1, np.sqrt(np.expm1(0.01))])
    assert (abs(found.moments.ravel() - exact) / found.scales.ravel()).max() < found.uncertainty < 0.03
