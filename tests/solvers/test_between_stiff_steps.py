"""What is read between the steps of a stiff method meets the tolerance too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from solvers import ODE, Event, SolverWarning, Status, Summary, prepare, solve

CPU = {"backend": "numba", "device": "cpu"}
STIFF = pytest.mark.parametrize("method", ["rodas5p", "rodas4", "rosenbrock23"])
SLAVED = ODE(lambda t, u: -1e9 * (u - np.sin(t)) + np.cos(t), [0], (0, 30))
WAVE = ODE(lambda t, u: [-0.01 * u[0], u[1] - np.sin(3 * t)], [1, 0], (0, 10), mass=[1, 0])
JUMP = ODE(lambda t, u: [u[1], u[1] - (1 if t < 1 else -2)], [0, 1], (0, 2), mass=[1, 0])


@pytest.mark.parametrize("count", [13, 61], ids=["landed on", "interpolated"])
def test_saves_of_a_very_stiff_state(target, count):
    times = np.linspace(0, 30, count)
    assert_allclose(solve(SLAVED, saveat=times, method="rodas5p", **target).u[0, :, 0], np.sin(times), atol=1e-5)


@STIFF
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-7), ("float32", 1e-4)])
def test_saves_of_an_algebraic_state(method, dtype, rtol):
    times = np.linspace(0, 10, 201)
    sol = solve(WAVE, saveat=times, method=method, dtype=dtype, rtol=rtol, atol=rtol, **CPU)
    assert_allclose(sol.u[0, :, 1], np.sin(3 * times), atol=20 * rtol)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("first", [1e-15, 1e-40])
def test_a_few_saves_may_crowd_and_differ_between_trajectories(dtype, first):
    times = np.array([[0, first, 1, 1, 1 + 1e-15, 1 + 2e-7, 9], [0.5, 1, 2, 3, 4, 5, 10]])
    sol = solve(WAVE, saveat=times, method="rodas5p", dtype=dtype, rtol=1e-5, atol=1e-5, **CPU)
    assert_allclose(sol.u, np.stack([np.exp(-0.01 * times), np.sin(3 * times)], axis=-1), atol=2e-4)


@STIFF
def test_extremes_and_crossings_of_an_algebraic_state(method):
    top = solve(WAVE, summaries={"top": Summary.maximum(lambda t, u: u[1])}, method=method, **CPU).summaries["top"]
    assert_allclose(top, 1, atol=2e-5)
    rises = Event(lambda t, u: u[1] - 0.5, direction=1, record=6)
    log = solve(WAVE, events={"up": rises}, method=method, **CPU).events["up"]
    assert_allclose(log.t[0], [*(np.pi / 6 + 2 * np.pi * np.arange(5)) / 3, np.nan], atol=1e-5)


def test_the_end_state_alone_pays_for_none_of_this():
    plain, with_ends = (prepare(SLAVED, method="rodas5p", saveat=times, **CPU) for times in (None, [0, 30]))
    assert with_ends.operations_per_step == plain.operations_per_step
    assert solve(SLAVED, method="rodas5p", **CPU).n_accepted[0] < 30


def test_an_algebraic_state_follows_a_jump(target):
    sol = solve(JUMP, saveat=[1.01], tstops=[1], method="rosenbrock23", **target)
    assert_allclose(sol.u[0], [[0.98, -2]], atol=1e-9)


@pytest.mark.parametrize("steps", [{"tstops": [1]}, {}, {"dt": 0.3}], ids=["stop", "switch", "fixed"])
def test_a_save_at_a_jump_sees_the_new_algebraic_state(kernel, steps):
    sol = solve(JUMP, saveat=[0.99, 1, 1.01, 2], method="rodas5p", **steps, **kernel)
    assert_allclose(sol.u[0], [[0.99, 1], [1, -2], [0.98, -2], [-1, -2]], atol=1e-9)


@pytest.mark.parametrize("law", [lambda y: np.expm1(20 * y) + y, np.arctan, lambda y: y**3 + y])
def test_newton_reaches_a_distant_solution(law):
    def rhs(t, u):
        return [-u[0], law(u[1]) - (0 if t < 1 else 1.5 if t < 2 else 0.1)]

    sol = solve(ODE(rhs, [1, 0], (0, 3), mass=[1, 0]), saveat=[1, 2], method="rodas5p", **CPU)
    assert_allclose(sol.u[0, :, 1], [brentq(lambda y, c=c: law(y) - c, 0, 20) for c in (1.5, 0.1)], rtol=1e-6)


def test_a_jump_to_equations_with_no_solution_is_a_failure():
    problem = ODE(lambda t, u: [0, u[1] ** 2 - (1 if t < 1 else -1)], [0, 1], (0, 2), mass=[1, 0])
    with pytest.warns(SolverWarning, match="algebraic"):
        sol = solve(problem, saveat=[0.5, 2], method="rodas5p", **CPU)
    assert sol.status[0] == Status.INCONSISTENT
    assert_allclose(sol.u[0, :, 1], [1, np.nan])


def test_an_algebraic_state_may_jump_with_another_state():
    problem = ODE(lambda t, u: [1, u[1] - (1 if u[0] < 1 else -2)], [0, 1], (0, 2), mass=[1, 0])
    sol = solve(problem, saveat=[0.999, 1.001, 2], method="rodas5p", **CPU)
    assert_allclose(sol.u[0, :, 1], [1, -2, -2])
