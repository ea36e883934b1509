"""Teams of GPU threads that share one trajectory."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import solve_ivp

import problems
from solvers import ODE, SDE, Event, Status, Summary, prepare, solve
from solvers.lowering.lower import hoisted
from solvers.lowering.teams.board import with_board
from solvers.lowering.teams.dealing import Team, dealt
from tests.solvers.stand_ins import HostEngine
from tests.solvers.test_back_ends import FEATURES, assert_same, available

RANDOM = np.random.default_rng(0)
DENSE, ODD = RANDOM.normal(size=(2, 12, 12)) / 4, RANDOM.normal(size=(7, 11)) / 4
SPARSE = RANDOM.normal(size=(11, 11)) * (RANDOM.random((11, 11)) < 0.2) * (np.arange(11) != 4)[:, None]
GAINS = np.array([0.5, 1.0, 3.0])


def pairs(t, u, k=1.0):
    pull = k * np.sin(u[:, None] - u[None, :])
    return u[::-1] / 10 - pull.mean(axis=1)


MODELS = {
    "neighbours": (11, lambda t, u, k=1.0: (np.roll(u, -1) - np.roll(u, 2)) * np.roll(u, 1) - u + k),
    "dense": (12, lambda t, u, k=1.0, W=DENSE[0]: W @ np.tanh(k * (DENSE[1] @ u)) - u),
    "odd shapes": (11, lambda t, u, k=1.0: ODD.T @ np.tanh(k * (ODD @ u)) - (u @ u) * u / 10),
    "sparse": (11, lambda t, u, k=1.0: k * (SPARSE @ u)),
    "pairs": (5, pairs),
    "pieces": (9, lambda t, u, k=1.0: np.concatenate([[k * u[8], 1.0, np.sin(t)], u[:5] - u.max(), [-u.sum()]])),
    "one entry": (4, lambda t, u, k=1.0, a=0.3: np.broadcast_to(a, (4, 4)) @ u - k * u),
    "own matrix": (4, lambda t, u, k=1.0: np.cos(np.outer(u, k * u)) @ u),
}


@pytest.fixture(params=["kernel-on-host", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "numba"))])
def team_of(request, stand_in, kernel_on_host):
    if request.param == "kernel-on-host":
        return lambda threads: stand_in(functools.partial(HostEngine.create, threads=threads))
    return lambda threads: available(request.param, "cuda", team=threads)


def scipy_paths(rhs, u0, times):
    solutions = (solve_ivp(rhs, (0, 1), u0, "DOP853", times, args=(k,), rtol=1e-12, atol=1e-12) for k in GAINS)
    return [solution.y.T for solution in solutions]


@pytest.mark.parametrize("name", MODELS)
def test_a_team_gives_scipys_answer(team_of, name):
    size, rhs = MODELS[name]
    u0, times = np.cos(np.arange(size)), [0.3, 1]
    sol = solve(ODE(rhs, u0, (0, 1)), params={"k": GAINS}, saveat=times, rtol=1e-9, atol=1e-9, **team_of(3))
    assert_allclose(sol.u, scipy_paths(rhs, u0, times), atol=1e-6)


def test_any_team_gives_what_one_thread_gives(stand_in, kernel_on_host):
    @settings(max_examples=12)
    @given(st.sampled_from(list(MODELS)), st.integers(2, 13), st.booleans())
    def check(name, members, cyclic):
        def create(program):
            team = Team(members, cyclic)
            program, board = with_board(dealt(program, team), team, most_lanes=2)
            return HostEngine(hoisted(program, flat=True, board=board))

        size, rhs = MODELS[name]
        arguments = {"params": {"k": GAINS}, "u0": np.cos(np.outer(GAINS, range(size))), "method": "euler", "dt": 0.25}
        problem = ODE(rhs, np.zeros(size), (0, 1))
        expected = solve(problem, **arguments, **stand_in(HostEngine.create)).u
        assert_allclose(solve(problem, **arguments, **stand_in(create)).u, expected, atol=1e-12)

    check()


@pytest.mark.parametrize("feature", ["fixed", "noise", "events"])
def test_a_team_has_every_feature(team_of, feature):
    problem, arguments = FEATURES[feature]
    assert_same(solve(problem, **arguments, **team_of(2)), solve(problem, **arguments, **team_of(1)))


def test_a_team_with_doses_sensitivities_and_summaries(team_of, stand_in):
    problem = ODE(MODELS["neighbours"][1], np.cos(range(5)), (0, 1))
    arguments = {
        "params": {"k": GAINS},
        "tspan": [(0, 1), (0, 0.7), (0.2, 0.9)],
        "events": {"dose": Event.at([0.4], lambda t, u: u + 1)},
        "summaries": {"mean": Summary.mean(), "top": Summary.maximum(lambda t, u: u[:3])},
        "sensitivities": ["k"],
        "method": "bs3",
    }
    found, expected = (
        solve(problem, **arguments, **team_of(4)),
        solve(problem, **arguments, **stand_in(HostEngine.create)),
    )
    assert_same(found, expected)
    assert_allclose(found.sensitivities["k"], expected.sensitivities["k"], atol=1e-6)


def test_a_team_draws_the_same_noise(team_of):
    problem = SDE(lambda t, u: np.roll(u, 1) - u, lambda t, u: u / 5, np.ones(10), (0, 1))
    assert_same(*(solve(problem, n=3, dt=0.1, **team_of(threads)) for threads in (4, 1)))


def test_a_large_team_sums_in_two_rounds(team_of):
    rates = np.linspace(0, 2, 90)
    sol = solve(ODE(lambda t, u: u.mean() - u, rates, (0, 1)), n=3, method="bs3", **team_of(37))
    assert_allclose(sol.u[:, 0], [1 + (rates - 1) / np.e] * 3, atol=1e-5)


@pytest.mark.filterwarnings("ignore::solvers.SolverWarning")
def test_a_failure_leaves_the_other_teams_alone(team_of):
    u0 = np.full((5, 6), 0.5)
    u0[1, 5], u0[3, 0] = 4, np.nan
    sol = solve(ODE(lambda t, u: u**2, np.ones(6), (0, 1)), u0=u0, **team_of(4))
    assert sol.status.tolist() == [0, Status.STEP_TOO_SMALL, 0, Status.NOT_FINITE, 0]
    assert_allclose(sol.u[::2], 1, rtol=1e-5)
    assert np.isnan(sol.u[1::2]).all()


def test_one_stiff_state_refuses_a_team(team_of):
    with pytest.raises(ValueError, match=r"'team'.*only one state"):
        solve(ODE(lambda t, u: -u, [1], (0, 1)), method="rodas5p", **team_of(2))


@pytest.mark.parametrize(("name", "members"), list(zip(MODELS, [3, 4, 2, 18, 5, 4, 2, 3], strict=True)))
def test_a_stiff_team_gives_scipys_answer(team_of, name, members):
    size, rhs = MODELS[name]
    u0, times = np.cos(np.arange(size)), [0.3, 1]
    settings = {"method": "rodas4", "rtol": 1e-8, "atol": 1e-8, **team_of(members)}
    sol = solve(ODE(rhs, u0, (0, 1)), params={"k": GAINS}, saveat=times, **settings)
    assert_allclose(sol.u, scipy_paths(rhs, u0, times), atol=1e-5)


def test_a_stiff_team_has_every_feature(team_of):
    def rhs(t, u, k=1.0):
        return [k * (t % 0.4 < 0.1) - u[0], u[0] - u[1], u[2] - u[0] * u[1]]

    events = {
        "up": Event(lambda t, u: u[1] - 0.4, record=2),
        "down": Event(lambda t, u: u[0] - 0.1),
        "refill": Event.whenever(lambda t, u: u[0] < 0.3, lambda t, u: [1, u[1], u[2]], record=3),
    }
    arguments = {"params": {"k": GAINS}, "events": events, "saveat": [1, 3], "method": "rosenbrock23", "rtol": 1e-4}
    problem = ODE(rhs, [1, 0, 0], (0, 3), mass=[1, 1, 0])
    assert_same(*(solve(problem, **arguments, **team_of(threads)) for threads in (4, 1)))


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_a_network_with_hubs_outgrows_shared_memory(team_of, method):
    random, size = np.random.default_rng(1), 90
    a, b, c = (size * random.random((3, 2500)) ** 3).astype(int)
    places = np.r_[a, b, c, c], np.tile(np.arange(2500), 4)
    changes = sparse.csr_array((np.repeat([-1.0, -1, 1, 1], 2500), places), shape=(size, 2500))

    def rhs(t, u, k=1.0):
        return changes @ (k / 100 * u[a] * u[b])

    sol = solve(ODE(rhs, np.ones(size), (0, 1)), params={"k": GAINS}, method=method, **team_of(16))
    assert_allclose(sol.u, scipy_paths(rhs, np.ones(size), [1]), rtol=2e-5)


@pytest.mark.parametrize(
    ("name", "teamed"),
    [("lorenz", False), ("lorenz96:16", False), ("hires", False), ("pleiades", True), ("lorenz96:256", True)],
)
def test_only_a_model_that_outgrows_a_thread_gets_a_team(kernel_on_host, name, teamed):
    benchmark = problems.get(name)
    prepared = prepare(benchmark.problem, **benchmark.sweep(2), **benchmark.settings, **kernel_on_host)
    assert (prepared._engine.lowered.board is not None) == teamed
