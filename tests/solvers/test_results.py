"""Results share no memory with inputs, caches or each other, and say what precision has lost."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ODE, SDE, Event, SolverWarning, Summary, prepare, solve
from solvers.inspection import Inspection
from solvers.solution import on_host

CPU = {"backend": "numba", "device": "cpu"}
DECAY = ODE(lambda t, u, k=1.0: -k * u, [1], (0, 1))


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_changing_a_result_changes_no_other(chunk_size):
    summaries = {"m": Summary.moments(), "q": Summary.quantiles()}
    arguments = {
        "params": {"k": [1, 2, 3]},
        "saveat": [0.5, 1],
        "summaries": summaries,
        "chunk_size": chunk_size,
        **CPU,
    }
    prepared = prepare(DECAY, **arguments)
    prepared.upload()
    prepared.run()
    for again in (prepared.download, prepared.download, lambda: solve(DECAY, **arguments)):
        sol = again()
        assert_allclose(sol.u[:, 1, 0], np.exp([-1, -2, -3]), rtol=1e-5)
        assert_allclose(sol.summaries["m"].mean, sol.u.mean(axis=0))
        sol.u[:] = sol.summaries["m"].mean[:] = 0
        for t in (sol.t, sol.summaries["m"].t, sol.summaries["q"].t):
            assert t.tolist() == [0.5, 1]
            t *= 60


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_changing_an_input_after_prepare_changes_nothing(chunk_size):
    k, u0, tspan = np.array([1.0, 2, 3]), np.ones((3, 1)), np.array([[0.0, 1], [0, 2], [0, 3]])
    saveat = tspan[:, 1:] / 2
    expected = np.exp(-k * saveat[:, 0])
    prepared = prepare(DECAY, params={"k": k}, u0=u0, tspan=tspan, saveat=saveat, chunk_size=chunk_size, **CPU)
    for array in (k, u0, tspan, saveat):
        array[:] = 7
    prepared.upload()
    prepared.run()
    sol = prepared.download()
    assert_allclose(sol.u.ravel(), expected, rtol=1e-5)
    assert sol.t.ravel().tolist() == [0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("rhs", "arguments", "message"),
    [
        (lambda t, u, k=1e-46: k * u, {}, r"1e-46, a value of params\['k'\]"),
        (lambda t, u, k=1.0: k * u, {"params": {"k": [1, 1e-46]}}, r"1e-46, a value of params\['k'\]"),
        (lambda t, u, k=1.0: u / k, {"params": {"k": [1, 1, 1e39]}, "chunk_size": 1}, r"1e\+39"),
        (lambda t, u: -u, {"u0": [1e-50]}, "1e-50, a value in u0"),
        (lambda t, u: -u, {"u0": [1, 1e-50]}, "1e-50, a value in u0"),
        (lambda t, u: -u, {"events": {"e": Event.at([0], lambda t, u, a: a, values={"a": [1e-50]})}}, "1e-50, one of"),
        (lambda t, u: 1e-60 * u, {}, "1e-60, a constant"),
        (lambda t, u, h=1e-30: u / (u + 1 / h**2), {}, r"1e\+60, which the model computes from .*'h'"),
    ],
)
def test_a_number_that_float32_loses_warns_every_time(rhs, arguments, message):
    problem = ODE(rhs, [1], (0, 1))
    for _ in range(2):
        with pytest.warns(SolverWarning, match=f"float32 cannot hold {message}"):
            solve(problem, dtype="float32", dt=0.5, **arguments, **CPU)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_numbers_that_meet_on_the_host_are_not_lost(method):
    problem = ODE(lambda t, u, G=6.7e-51, M=2e50: -G * M * u, [1], (0, 1))
    assert_allclose(solve(problem, dtype="float32", method=method, rtol=1e-5, **CPU).u, np.exp(-1.34), rtol=1e-4)


VISITS = [[0.25, 0.5, 1], [0.75], [], [0, 0.5]]
PADDED = np.array([[0.25, 0.5, 1], [0.75, np.nan, np.nan], [np.nan] * 3, [0, 0.5, np.nan]])


def test_each_trajectory_has_its_own_number_of_saves(target):
    sol = solve(DECAY, saveat=VISITS, rtol=1e-9, on_device=True, **target)
    assert_array_equal(sol.t, PADDED)
    assert_allclose(on_host(sol.u)[..., 0], np.exp(-PADDED), rtol=1e-7)
    assert bool(sol.ok.all())


@pytest.mark.parametrize("steps", [{"rtol": 1e-9}, {"dt": 0.01, "chunk_size": 3}])
@pytest.mark.parametrize("saveat", [PADDED[:, [2, 0, 1]][1:], pd.Series(VISITS), pd.DataFrame(PADDED)])
def test_saves_with_gaps(steps, saveat):
    problem = ODE(DECAY.rhs, [1], (0, 1), outputs={"time": lambda t, u: t})
    sol = solve(problem, saveat=saveat, **steps, **CPU)
    assert_allclose(sol["u0"], np.exp(-sol["time"]), rtol=1e-7)
    assert_array_equal(sol["time"], sol.t)
    assert len(sol.to_pandas()) == np.isfinite(sol.t).sum()


def test_gaps_leave_a_noisy_path_as_it_is():
    problem = SDE(DECAY.rhs, lambda t, u: u, [1], (0, 1))
    with_gap = solve(problem, saveat=[[0.33, np.nan, 1]], dt=0.1, **CPU).u[0, [0, 2]]
    assert_allclose(with_gap, solve(problem, saveat=[0.33, 1], dt=0.1, **CPU).u[0])


def test_a_large_diagonal_mass_takes_linear_memory():
    weights = np.linspace(1, 2, 5000)
    tracemalloc.start()
    try:
        problem = ODE(DECAY.rhs, np.ones(5000), (0, 1), mass=weights)
        Inspection(problem)
        assert tracemalloc.get_traced_memory()[1] < 20e6  # the matrix has 200 MB
    finally:
        tracemalloc.stop()
    assert_allclose(solve(problem, **CPU).u[0, 0], np.exp(-1 / weights), rtol=1e-5)
    assert ODE(DECAY.rhs, [1, 1], (0, 1), mass=[2, 3]).mass.tolist() == [[2, 0], [0, 3]]
