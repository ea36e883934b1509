"""What JAX and torch do by default on one kind of device: scattered saves, the unrolled LU and barriers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm

from solvers import ODE, Event, SolverWarning, Status, Summary, prepare, solve
from solvers.tracing.graph import ordered
from solvers.tracing.operations import Op
from tests.solvers.test_back_ends import available

SPRING = ODE(lambda t, u, k=1.0: [k * u[1], -k * u[0]], [0, 1], (0, 1))
RATES = np.array([0.1, 9, 1, 4])
ON_GPU = [pytest.param((backend, "cuda"), marks=pytest.mark.gpu, id=f"{backend}-cuda") for backend in ("jax", "torch")]
TORCH, JAX = (pytest.param((backend, "cpu"), id=f"{backend}-cpu") for backend in ("torch", "jax"))


def on(place, **options):
    quick = {"compile": False, "cuda_graphs": True} if place[0] == "torch" else {"optimize": place[1] == "cuda"}
    return available(*place, **quick, **options)


@pytest.mark.parametrize("place", [TORCH, JAX, *ON_GPU])
def test_scattered_saves_beside_a_trajectory_that_fails(place):
    times = np.linspace(0, 1, 70)
    with pytest.warns(SolverWarning):
        sol = solve(
            SPRING, params={"k": RATES}, saveat=times, method="bs3", atol=1e-6, max_steps=150, **on(place, scatter=True)
        )
    assert_array_equal(sol.status, [Status.SUCCESS, Status.MAX_STEPS, Status.SUCCESS, Status.SUCCESS])
    reached = ~np.isnan(sol.u[..., 0])
    assert 20 < reached[1].sum() < 69
    assert_array_equal(reached, np.arange(70) < np.array([[70], [reached[1].sum()], [70], [70]]))
    assert_allclose(sol.u[..., 0][reached], np.sin(np.outer(RATES, times))[reached], atol=1e-4)


@settings(max_examples=8)
@given(saves=st.lists(st.lists(st.integers(0, 80), min_size=1, max_size=70, unique=True), min_size=4, max_size=4))
def test_each_trajectory_has_its_own_scattered_saves(saves):
    times = [np.sort(row) / 80 for row in saves]
    sol = solve(SPRING, params={"k": RATES}, saveat=times, **on(("torch", "cpu"), scatter=True))
    for k, row, u in zip(RATES, times, sol.u, strict=True):
        assert_allclose(u[: len(row), 0], np.sin(k * row), atol=1e-4)


@pytest.mark.parametrize("place", [TORCH, *ON_GPU])
@pytest.mark.parametrize(
    "problem, arguments",
    [
        (SPRING, {"events": {"e": Event(lambda t, u: u[0], action=lambda t, u: -u, record=2, terminal=2)}}),
        (SPRING, {"events": {"e": Event.at([0.5], lambda t, u: 2 * u)}, "method": "rosenbrock23", "rtol": 1e-2}),
        (SPRING, {"summaries": {"top": Summary.maximum(lambda t, u: u[0])}, "keep_paths": False}),
        (SPRING, {"tspan": [[0, 1], [0, 2]] * 2, "method": "vern7", "tstops": [0.25]}),
    ],
    ids=["crossings", "stops", "summary", "spans"],
)
def test_scattering_gives_what_waiting_gives(place, problem, arguments):
    arguments = {"params": {"k": RATES}, "saveat": np.linspace(0, 1, 65), **arguments}
    waited = solve(problem, **arguments, backend="numba", device="cpu")
    scattered = solve(problem, **arguments, **on(place, scatter=True))
    assert_allclose(scattered.u, waited.u, atol=1e-5)
    assert_array_equal(scattered.status, waited.status)
    for name, event in waited.events.items():
        assert_array_equal(scattered.events[name].count, event.count)
    for name, summary in waited.summaries.items():
        assert_allclose(scattered.summaries[name], summary, atol=1e-5)


@pytest.mark.parametrize("place", [TORCH, JAX, *ON_GPU])
def test_the_unrolled_lu_where_the_factors_fill_in(place):
    ring = -2000 * np.eye(5) + 1999 * np.roll(np.eye(5), 1, axis=0)
    problem = ODE(lambda t, u, k=1.0: k * (ring @ u), np.arange(5), (0, 1))
    arguments = {"params": {"k": RATES / 9}, "method": "rosenbrock23", "rtol": 1e-3}
    sol = solve(problem, **arguments, **on(place, layout="array", lu="unrolled"))
    assert_allclose(sol.u[:, 0], [expm(k / 9 * ring) @ np.arange(5) for k in RATES], rtol=1e-2)


@pytest.mark.parametrize("place", [TORCH, *ON_GPU])
def test_the_unrolled_lu_reports_a_bad_pivot(place):
    gamma = 1 / (2 + np.sqrt(2))
    growth = ODE(lambda t, y, k=1.0: k * y, [1], (0, 1))
    with pytest.warns(SolverWarning):
        sol = solve(
            growth,
            params={"k": [1, 1 / gamma]},
            method="rosenbrock23",
            dt=1,
            **on(place, layout="array", lu="unrolled"),
        )
    assert_array_equal(sol.status, [Status.SUCCESS, Status.BAD_PIVOT])


def test_xla_on_a_cpu_does_not_repeat_a_stiff_step_for_each_variable():
    springs = ODE(lambda t, u, k=1.0: k * np.array([u[1], -u[0], u[3], -u[2]]), [0, 1, 1, 0], (0, 1))
    prepared = prepare(springs, params={"k": RATES}, method="rodas5p", backend="jax", device="cpu")
    prepared.upload()
    prepared.run()
    assert_allclose(prepared.download().u[:, -1, 0], np.sin(RATES), atol=1e-2)
    engine = prepared._engine
    in_the_step = sum(node.op == Op.MUL for node in ordered(engine.lowered.program.blocks["advance"].values()))
    (compiled,) = engine._compiled.values()
    assert compiled.as_text().count(" multiply(") < 3 * in_the_step


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_quickly_compiled_jax_rounds_alike_in_batches_of_any_size(dtype):
    problem = ODE(lambda t, u, k=1.0: [u[1], k * (1 - u[0] ** 2) * u[1] - u[0]], [2, 0], (0, 3))
    arguments = {"params": {"k": np.linspace(0.1, 3, 24)}, "dtype": dtype, **on(("jax", "cpu"))}
    assert_array_equal(solve(problem, chunk_size=1, **arguments).u, solve(problem, **arguments).u)
