"""Steps whose stages are a loop, in every layout, and above all in teams of warps that each run their own code."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from solvers import ODE, Event, Status, Summary, prepare, solve
from solvers.lowering.lower import lower
from solvers.lowering.teams.pooled import lower_pooled
from solvers.lowering.teams.specialised import lower_specialised
from tests.solvers.stand_ins import TEAM_LANES, HostEngine
from tests.solvers.test_back_ends import assert_same, available

GAINS = np.array([0.1, 1.0, 30.0])


def laid_out(program, warps, lanes=32):
    if warps == "pooled":
        return lower_pooled(program.rolled(), 16, 2)
    return lower(program.rolled(), flat=True) if warps == 1 else lower_specialised(program.rolled(), warps, lanes)


@pytest.fixture(params=["kernel-on-host", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "numba"))])
def in_warps(request, stand_in, kernel_on_host, monkeypatch):
    def on_gpu(warps):
        module = {"cupy": "solvers.cupy_fused.engine", "numba": "solvers.numba_kernel"}[request.param]
        monkeypatch.setattr(f"{module}.lower_for_gpu", lambda program, *_, **__: laid_out(program, warps))
        return available(request.param, "cuda")

    if request.param == "kernel-on-host":
        return lambda warps: stand_in(lambda program: HostEngine(laid_out(program, warps, TEAM_LANES)))
    return on_gpu


def pathway(size, seed):
    """Binding, saturating conversion and decay between random species, each written out by itself."""
    reactions = np.random.default_rng(seed).integers(size, size=(2 * size, 3)).tolist()

    def rhs(t, u, k=1.0):
        change = [0.1 * np.cos(t) * (i == 0) - 0.1 * u[i] for i in range(size)]
        for number, (a, b, c) in enumerate(reactions):
            rate = [k * u[a] * u[b], u[a] * u[b] / (0.5 + u[a]), k * u[a]][number % 3]
            change[a] -= rate
            change[c] += rate
        return change

    return ODE(rhs, np.linspace(0.5, 1.5, size), (0, 1))


def test_any_team_gives_scipys_answer(in_warps):
    @settings(max_examples=4)
    @given(st.integers(3, 20), st.integers(0, 99), st.integers(1, 8), st.sampled_from(["rodas5p", "rodas4", "tsit5"]))
    def check(size, seed, warps, method):
        problem, times = pathway(size, seed), [0, 0.01, 0.02, 0.5, 1]
        arguments = {"method": method, "saveat": times, "rtol": 1e-8, "atol": 1e-10, **in_warps(warps)}
        found = solve(problem, params={"k": GAINS}, **arguments).u
        for path, k in zip(found, GAINS, strict=True):
            expected = solve_ivp(problem.rhs, (0, 1), problem.u0, "LSODA", times, args=(k,), rtol=1e-11, atol=1e-13)
            assert_allclose(path, expected.y.T, rtol=1e-6, atol=1e-8)

    check()


@pytest.mark.parametrize(("method", "warps"), [("bs3", 1), ("rodas4", 3), ("rosenbrock23", "pooled")])
def test_a_loop_over_stages_has_every_feature(in_warps, method, warps):
    model = pathway(14, 0).rhs
    mass = None if method == "bs3" else [1] * 14 + [0]

    def rhs(t, u, k=1.0):
        return [*model(t, u[:14], k + (t % 0.4 < 0.1)), u[0] * u[1] - u[14]]

    arguments = {
        "params": {"k": GAINS},
        "tspan": [(0, 1), (0, 0.7), (0.2, 0.9)],
        "saveat": [[0.1, 0.5, 1], [0.3, 0.31, 0.32], [0.2, 0.6, 0.9]],
        "events": {
            "low": Event(lambda t, u: u[3] - 0.9, record=2),
            "dose": Event.whenever(lambda t, u: u[0] < 0.45, lambda t, u: u + 0.1 * (np.arange(15) == 0)),
            "end": Event(lambda t, u, k=1.0: k * t - 15, terminal=True),
        },
        "summaries": {"mean": Summary.mean(), "top": Summary.maximum(lambda t, u: u[:3])},
        "method": method,
    }
    problem = ODE(rhs, np.ones(15), (0, 1), mass=mass)
    found = solve(problem, **arguments, **in_warps(warps))
    assert found.status.tolist() == [0, 0, Status.STOPPED]
    assert_same(found, solve(problem, **arguments, backend="numba", device="cpu"))


@pytest.mark.filterwarnings("ignore::solvers.SolverWarning")
@pytest.mark.parametrize("method", ["dp5", "rosenbrock23"])
def test_a_trajectory_that_ends_early_keeps_its_result(in_warps, method):
    u0 = np.full((5, 14), 0.5)
    u0[1, 5], u0[3, 0], u0[4] = 4, np.nan, 0
    problem = ODE(lambda t, u: u**2, np.ones(14), (0, 1))
    sol = solve(problem, u0=u0, method=method, saveat=[0.2, 1], max_steps=3000, **in_warps(2))
    assert (sol.status > 0).tolist() == [False, True, False, True, False]
    assert_allclose(sol.u[[0, 2, 4], 1, 0], [1, 1, 0], rtol=1e-4)
    assert_allclose(sol.u[1, :, 5], [20, np.nan], rtol=1e-3)


@pytest.mark.parametrize(("size", "method", "warps"), [(8, "tsit5", 0), (30, "tsit5", 2), (30, "rosenbrock23", 2)])
def test_a_model_gets_as_many_warps_as_its_variables_need(kernel_on_host, size, method, warps):
    board = prepare(pathway(size, 1), method=method, **kernel_on_host)._engine.lowered.board
    assert (board.team.members if board and board.specialised else 0) == warps
