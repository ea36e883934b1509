"""Forward sensitivities, against closed forms and central differences of SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm, expm_frechet

from solvers import ODE, SDE, Event, Summary, solve
from solvers.lowering.teams.specialised import lower_specialised
from solvers.methods import rosenbrock
from tests.solvers.stand_ins import TEAM_LANES, HostEngine

CPU = {"backend": "numba", "device": "cpu"}
TIGHT = {"rtol": 1e-10, "atol": 1e-12, **CPU}
SAVES = np.array([0, 0.3, 1.0])


def differences(function, x, step=1e-5):
    """The derivatives of `function` by each element of `x`, on the last axes."""
    x = np.asarray(x, float)
    moves = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = [(function(x + move) - function(x - move)) / (2 * step) for move in moves]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)


def decay(t, u, k=0.5):
    return -k * u


@pytest.mark.parametrize("is_swept", [False, True])
def test_by_a_matrix_and_the_start(is_swept):
    A, u0 = np.array([[-1, 2], [-0.5, 0.1]]), np.array([1.0, 2.0])
    problem = ODE(lambda t, u, A=A: A @ u, {"x": 1, "y": 2}, (0, 1))
    params = {"A": [2 * A, A]} if is_swept else None
    found = solve(problem, params=params, sensitivities=["A", "u0", "u0.y"], **TIGHT).sensitivities
    by_matrix = [expm_frechet(A, unit.reshape(2, 2))[1] @ u0 for unit in np.eye(4)]
    assert_allclose(found["A"][-1, 0], np.transpose(by_matrix).reshape(2, 2, 2), atol=1e-9)
    assert_allclose(found["u0"][-1, 0], expm(A), atol=1e-9)
    assert_allclose(found["u0.y"][-1, 0], expm(A)[:, 1], atol=1e-9)


def test_by_the_amounts_of_doses_in_the_order_given():
    times = np.array([[1.5, 0, 1], [0.5, 3, np.nan]])
    dose = Event.at(times, lambda t, u, amount: u + amount**2, values={"amount": [9, 9, 9]})
    arguments = {"events": {"dose": dose}, "sensitivities": "dose.amount", "params": {"dose.amount": [1, 2, 3]}}
    sol = solve(ODE(decay, [0], (0, 2)), **arguments, **TIGHT)
    left = np.where(times <= 2, np.exp(-0.5 * (2 - times)), 0)
    assert_allclose(sol.u[:, 0, 0], left @ [1, 4, 9], rtol=1e-8)
    assert_allclose(sol.sensitivities["dose.amount"][:, 0, 0], left * [2, 4, 6], rtol=1e-8)


def test_of_outputs_integrals_and_means():
    problem = ODE(decay, [3], (0, 1), outputs={"level": lambda t, u, volume=2.0: u[0] / volume})
    summaries = {"area": Summary.integral(), "late": Summary.mean(lambda t, u, k: k * u[0], window=(0.5, 1))}
    sol = solve(problem, saveat=SAVES, summaries=summaries, sensitivities=["k", "volume"], **TIGHT)
    level, area, late = sol.output_sensitivities["level"], *sol.summary_sensitivities.values()
    assert_allclose(level["k"][0], -1.5 * SAVES * np.exp(-0.5 * SAVES), atol=1e-8)
    assert_allclose(level["volume"][0], -0.75 * np.exp(-0.5 * SAVES), atol=1e-8)
    assert_allclose(area["k"], [[differences(lambda k: 3 * (1 - np.exp(-k)) / k, 0.5)]], rtol=1e-7)
    assert_allclose(late["k"], [differences(lambda k: 6 * (np.exp(-k / 2) - np.exp(-k)), 0.5)], rtol=1e-7)
    assert_allclose(area["volume"], 0)


@pytest.mark.parametrize("shape", [(3, 2), (4, 3, 2)], ids=["shared", "own"])
def test_a_sum_of_squares_with_gaps_and_weights(shape):
    observed, weights = np.random.default_rng(0).uniform(size=shape), np.array([1, 4.0])
    observed[..., 1, 0] = np.nan
    k, saves = np.linspace(0.5, 2, 4), SAVES / 2

    def loss(k):
        paths = np.exp(-np.multiply.outer(k, saves))[..., None] * [1, 2]
        return np.nansum(weights * (paths - observed) ** 2, axis=(1, 2))

    arguments = {"summaries": {"loss": Summary.squares(observed, weights=weights)}, "keep_paths": False, **TIGHT}
    sol = solve(ODE(decay, [1, 2], (0, 1)), params={"k": k}, saveat=saves, sensitivities="k", **arguments)
    assert_allclose(sol.summaries["loss"], loss(k), rtol=1e-8)
    assert_allclose(sol.summary_sensitivities["loss"]["k"], np.diag(differences(loss, k)), rtol=1e-7)


def test_observations_give_the_trajectories_and_follow_their_saves():
    loss = Summary.squares([[1, 2, 3], [1, 5, 3]], of=lambda t, u: u[0] + t)
    sol = solve(ODE(decay, [0], (0, 3)), saveat=[[0, 1, 2], [1, np.nan, 3]], summaries={"loss": loss}, **CPU)
    assert_allclose(sol.summaries["loss"], [3, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observed": [1, 2]}, "there are 3 saves"),
        ({"observed": np.ones((3, 4))}, "has 2 values at a save, but observed has 4"),
        ({"observed": [1, np.inf, 2]}, "finite numbers"),
        ({"observed": np.ones((3, 2)), "weights": [1, 2, 3]}, "weights has shape"),
        ({"observed": np.ones((3, 2)), "weights": -1}, "not negative"),
    ],
)
def test_observations_that_do_not_fit(arguments, message):
    with pytest.raises(ValueError, match=message):
        solve(ODE(decay, [1, 2], (0, 1)), saveat=SAVES, summaries={"loss": Summary.squares(**arguments)})


def robertson(t, y, scales=(1.0, 1.0, 1.0)):
    slow, fast, back = 0.04 * scales[0] * y[0], 3e7 * scales[1] * y[1] ** 2, 1e4 * scales[2] * y[1] * y[2]
    return [back - slow, slow - back - fast, fast]


def constrained(t, y, scales=(1.0, 1.0, 1.0)):
    return [*robertson(t, y, scales)[:2], y[0] + y[1] + y[2] - 1]


@pytest.fixture(scope="module")
def by_scales():
    def by_scipy(scales):
        settings = {"t_eval": [1, 40], "args": (scales,), "rtol": 1e-12, "atol": 1e-16}
        return solve_ivp(robertson, (0, 40), [1, 0, 0], "LSODA", **settings).y.T

    return differences(by_scipy, np.ones(3), 1e-4)


@pytest.mark.parametrize(
    "problem", [ODE(robertson, [1, 0, 0], (0, 40)), ODE(constrained, [1, 0, 0], (0, 40), mass=[1, 1, 0])]
)
def test_stiff_sensitivities_count_towards_no_limit(problem, by_scales, monkeypatch):
    monkeypatch.setattr(rosenbrock, "MOST_STATES", 3)
    sol = solve(problem, method="rodas5p", saveat=[1, 40], sensitivities="scales", rtol=1e-8, atol=1e-12, **CPU)
    assert_allclose(sol.sensitivities["scales"][0], by_scales, rtol=1e-4)
    assert sol.n_accepted[0] < 300


def test_warps_share_stiff_sensitivities(by_scales, stand_in, kernel_on_host):
    team = stand_in(lambda program: HostEngine(lower_specialised(program.rolled(), 2, TEAM_LANES)))
    settings = {"method": "rodas4", "saveat": [1, 40], "rtol": 1e-8, "atol": 1e-12, **team}
    sol = solve(ODE(robertson, [1, 0, 0], (0, 40)), sensitivities="scales", **settings)
    assert_allclose(sol.sensitivities["scales"][0], by_scales, rtol=1e-4)


def test_an_algebraic_state_has_its_sensitivity_from_the_start():
    problem = ODE(lambda t, u, c=2.0: [-u[1], u[1] - c * u[0]], [1, 2], (0, 1), mass=[1, 0])
    sol = solve(problem, method="rodas4", saveat=SAVES, sensitivities="c", **TIGHT)
    expected = differences(lambda c: np.outer(np.exp(-c * SAVES), [1, c]), 2.0)
    assert_allclose(sol.sensitivities["c"][0], expected, atol=1e-7)


def test_a_dae_takes_doses_and_resets():
    def rhs(t, u, c=2.0):
        return [-u[0], u[1] - c * u[0] ** 2]

    problem, dose = ODE(rhs, [1, 2], (0, 1), mass=[1, 0]), Event.at([0.3], lambda t, u, size=1.0: [u[0] + size, u[1]])
    sol = solve(problem, method="rodas4", saveat=SAVES[1:], events={"dose": dose}, sensitivities="size", **TIGHT)
    x, left = np.exp(-SAVES[1:]) * (1 + np.exp(0.3)), np.exp(0.3 - SAVES[1:])
    assert_allclose(sol.u[0], np.c_[x, 2 * x**2], rtol=1e-7)
    assert_allclose(sol.sensitivities["size"][0], np.c_[left, 4 * x * left], rtol=1e-7)
    refill = Event(lambda t, u: u[1] - 1, direction=-1, action=lambda t, u: [1, u[1]], record=3)
    log = solve(problem, method="rodas4", events={"refill": refill}, **TIGHT).events["refill"]
    assert_allclose(log.t[0], np.log(2) / 2 * np.array([1, 2, np.nan]), rtol=1e-7)


def test_a_noisy_path_is_differentiated_with_its_noise_held():
    problem = SDE(lambda t, u, rate=0.3: rate * u, lambda t, u, spread=0.4: spread * u, [1, 2], (0, 1))
    settings = {"dt": 0.01, "n": 3, "saveat": [0.505, 1], "method": "siea", **CPU}
    found = solve(problem, sensitivities=["spread", "u0"], **settings)
    expected = differences(lambda x: solve(problem, params={"spread": float(x)}, **settings).u, 0.4)
    assert_allclose(found.sensitivities["spread"], expected, rtol=1e-7)
    assert_allclose(found.sensitivities["u0"][..., 0, 0], found.u[..., 0], rtol=1e-12)
