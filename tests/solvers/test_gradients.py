"""Pull-backs in forward and reverse mode, against closed forms and central differences."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import problems
from solvers import ODE, SDE, Event, SolverWarning, Summary, prepare
from solvers.gradients import NO_TICKET, Gradient, reversal, sweeps
from solvers.gradients.reverse import Reverse
from solvers.request import Request
from solvers.solution import on_host
from tests.solvers.test_sensitivities import CPU, differences
from tests.solvers.test_teams import team_of  # noqa: F401

DEFAULTS = {name: parameter.default for name, parameter in inspect.signature(prepare).parameters.items()}
MODES = ["forward", "reverse"]


def gradient_of(problem, mode, target=CPU, outputs=(), on_failure="nan", **arguments):
    engine = target["backend"], target["device"], target.get("backend_options")
    return Gradient(Request(problem, DEFAULTS | arguments), *engine, mode, outputs, on_failure)


def random_cotangents(gradient):
    random = np.random.default_rng(0)
    return {key: random.normal(size=shape) for key, shape in gradient.shapes.items()}


def check_against_differences(gradient, inputs, step=1e-6, rtol=1e-6):
    """Those of the solver's own values, in one random direction for each input."""
    cotangents, random = random_cotangents(gradient), np.random.default_rng(1)
    found = gradient.forward(inputs).pull_back(cotangents)
    for name, value in inputs.items():
        direction = random.normal(size=np.shape(value))

        def loss(length, name=name, value=value, direction=direction):
            values = gradient.solve(inputs | {name: value + length * direction}).values
            return sum(np.nansum(cotangents[key] * on_host(values[key])) for key in values)

        assert found[name].shape == np.shape(value)
        assert_allclose(np.sum(on_host(found[name]) * direction), differences(loss, 0.0, step), rtol=rtol, err_msg=name)
    if gradient.mode == "reverse":
        check_the_kept_tape(gradient, inputs, cotangents, found)


def check_the_kept_tape(gradient, inputs, cotangents, expected):
    """After one pull-back, a solve takes its values from the tape."""
    taped = gradient.forward(inputs)
    assert taped.ticket != NO_TICKET
    for key, value in gradient.solve(inputs).values.items():
        assert_allclose(on_host(taped.values[key]), on_host(value), rtol=1e-10, atol=1e-13)
    for name, found in taped.pull_back(cotangents).items():
        assert_allclose(on_host(found), on_host(expected[name]), rtol=1e-10, atol=1e-13)


RANDOM = np.random.default_rng(2)
WEIGHTS = {"W1": RANDOM.normal(size=(12, 10)) / 3, "b": RANDOM.normal(size=12), "W2": RANDOM.normal(size=(10, 12)) / 3}
STARTS = RANDOM.normal(size=(5, 10))


def network(t, u, W1, b, W2):
    return W2 @ np.tanh(W1 @ u + b * t) - u


NETWORK = ODE(network, STARTS[0], (0, 1), WEIGHTS)
TRAINING = {"u0": STARTS, "saveat": [0, 0.4, 0.45, 1], "sensitivities": [*WEIGHTS, "u0"], "rtol": 1e-8}


def test_a_network_against_differences_of_scipy(target):
    gradient = gradient_of(NETWORK, "auto", target, **TRAINING | {"method": "bs3", "rtol": 1e-5})
    cotangents = random_cotangents(gradient)
    found = gradient.forward().pull_back(cotangents)
    assert gradient.mode == "reverse"
    if gradient.backend not in ("jax", "torch"):
        check_the_kept_tape(gradient, None, cotangents, found)
    inputs = WEIGHTS | {"u0": STARTS}
    for name, value in inputs.items():
        direction = np.random.default_rng(3).normal(size=value.shape)

        def loss(length, name=name, direction=direction):
            *weights, starts = (inputs | {name: inputs[name] + length * direction}).values()
            settings = {"t_eval": TRAINING["saveat"], "args": weights, "rtol": 1e-10, "atol": 1e-10}
            return np.sum(cotangents["u"] * [solve_ivp(network, (0, 1), u0, **settings).y.T for u0 in starts])

        assert_allclose(np.sum(on_host(found[name]) * direction), differences(loss, 0.0, 1e-4), rtol=1e-3)


LINEAR = ODE(lambda t, u, W1: W1 @ u, STARTS[0], (0, 1), {"W1": WEIGHTS["W1"][:10]})


@pytest.mark.parametrize(
    ("problem", "members"), [(NETWORK, 9), (NETWORK, 32), (LINEAR, 16)], ids=["large tiles", "groups", "terms"]
)
def test_a_team_sums_the_gradient_of_a_shared_matrix_in_its_kernel(team_of, problem, members):  # noqa: F811
    arguments = {"u0": STARTS, "sensitivities": ["W1", "W2"] if problem is NETWORK else ["W1"], "method": "bs3"}
    alone, team = (gradient_of(problem, "reverse", target, **arguments) for target in (CPU, team_of(members)))
    cotangents = random_cotangents(alone)
    expected, found = (gradient.pull_back(None, cotangents) for gradient in (alone, team))
    assert any(engine.lowered.sums_products for engine in team._runner._engines.values())
    for name, value in expected.items():
        assert_allclose(on_host(found[name]), value, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("fewest_rows", [1, 4], ids=["chunks", "checkpoints"])
def test_little_memory_changes_nothing(kernel, monkeypatch, fewest_rows):
    gradient = gradient_of(NETWORK, "reverse", kernel, **TRAINING | {"method": "bs3", "rtol": 1e-5})
    cotangents = random_cotangents(gradient)
    expected, plans, plan = gradient.pull_back(None, cotangents), [], sweeps.Sweeps.plan
    # A GPU's team stores no factors.
    monkeypatch.setitem(sweeps.MOST_BYTES, kernel["device"], 300_000 if kernel["device"] == "cpu" else 70_000)
    monkeypatch.setitem(sweeps.FEWEST_ROWS, kernel["device"], fewest_rows)
    monkeypatch.setattr(sweeps.Sweeps, "plan", lambda *arguments: plans.append(plan(*arguments)) or plans[-1])
    for name, found in gradient.pull_back(None, cotangents).items():
        assert_allclose(on_host(found), on_host(expected[name]), rtol=1e-10, atol=1e-13)
    assert plans[0].rows < 5
    assert (plans[0].segments > 2) == (fewest_rows > 1)


def uptake(t, u, k=(1.0, 0.4), top=2.0):
    return [-k[0] * u[0], k[0] * u[0] - top * u[1] / (k[1] + u[1]) + 0.1 * np.sin(t) ** 2]


@pytest.mark.parametrize(
    ("mode", "steps"),
    [
        ("forward", {"method": "rk4", "dt": 0.07}),
        ("reverse", {"method": "rk4", "dt": 0.07}),
        ("reverse", {"method": "vern7", "rtol": 1e-11, "atol": 1e-12, "keep_paths": False}),
        ("reverse", {"method": "rosenbrock23", "dt": 0.07}),
        ("reverse", {"method": "rodas5p", "dt": 0.07}),
    ],
)
def test_of_every_kind_of_value_by_every_kind_of_input(mode, steps, monkeypatch):
    monkeypatch.setattr(reversal, "CROWDING_STAGES", range(16, 100))  # which Rodas5P reaches
    monkeypatch.setattr(reversal, "WORTH_TAPING", 0 if steps["method"] == "vern7" else np.inf)
    problem = ODE(uptake, {"gut": 0, "blood": 1}, (0, 2), outputs={"level": lambda t, u, top: u[1] ** 2 / top})
    inputs = {"k": np.array([[1, 0.4], [2, 0.5]]), "top": 1.5, "u0.blood": 0.7, "dose.amount": np.array([2, 1, 3.0])}
    dose = Event.at([[1, 0, 2], [0.5, 0.5, np.nan]], lambda t, u, amount: [u[0] + amount, u[1]], {"amount": [2, 1, 3]})
    summaries = {
        "area": Summary.integral(),
        "late": Summary.mean(lambda t, u, top: top * u[1], window=(0.8, 1.7)),
        "loss": Summary.squares([0.5, np.nan, 1, 2], of=lambda t, u, top: top * u[1], weights=[1, 2, 3, 4]),
    }
    gradient = gradient_of(
        problem,
        mode,
        outputs=["level"],
        params={"k": inputs["k"]},
        events={"dose": dose, "seen": Event(lambda t, u: u[0] - 1, record=1)},
        summaries=summaries,
        saveat=[[0, 0.3, 1, 1.9], [0.5, 0.51, np.nan, 1.2]],
        sensitivities=list(inputs),
        **steps,
    )
    check_against_differences(gradient, inputs, 1e-4, 1e-5)


def test_a_stiff_step_undone_in_few_registers(kernel):
    problem = problems.get("hires_rates").problem
    assert 8 * len(problem.u0) in reversal.CROWDING_STAGES
    inputs = {"k7": np.array([200.0, 300]), "k2": 0.5}
    arguments = {"params": {"k7": inputs["k7"]}, "saveat": [0.33, 2], "tspan": (0, 2), "sensitivities": list(inputs)}
    check_against_differences(
        gradient_of(problem, "reverse", kernel, method="rodas5p", dt=0.05, **arguments), inputs, 1e-4, 1e-5
    )


@pytest.mark.parametrize(
    ("method", "diffusion"),
    [
        ("siea", lambda t, u, size=0.3: size * np.sin(u)),
        ("em", lambda t, u, size=0.3: size * np.outer(u, [1, t, size])),
    ],
)
def test_a_noisy_path_in_reverse(method, diffusion):
    problem = SDE(lambda t, u, k=1.0: -k * u**3, diffusion, [1, 2], (0, 1))
    inputs = {"k": np.array([1, 2, 0.5]), "size": 0.4, "u0": np.array([1, 0.5])}
    arguments = {"params": {"k": inputs["k"]}, "saveat": [0.11, 0.12, 0.5], "first_trajectory": 7, "seed": 3}
    gradient = gradient_of(problem, "reverse", method=method, dt=0.05, sensitivities=list(inputs), **arguments)
    check_against_differences(gradient, inputs)


@pytest.mark.parametrize("mode", MODES)
def test_a_failed_trajectory_never_spoils_a_shared_gradient_silently(mode):
    problem = ODE(lambda t, u, k=1.0: k * u**2, [1], (0, 1))
    starts, weights = np.array([[0.5], [2], [0.25]]), np.array([1.0, 0, 1])[:, None, None]
    arguments = {"u0": starts, "sensitivities": ["k", "u0"], "rtol": 1e-9}
    by_k, by_start = 1 + 1 / 9, [[4], [0], [16 / 9]]
    gradient = gradient_of(problem, mode, **arguments)
    with pytest.warns(SolverWarning, match="1 of 3 trajectories failed"):
        linearised = gradient.forward()
    for found in (linearised.pull_back({"u": weights}), gradient.pull_back(None, {"u": weights})):
        assert_allclose(found["k"], by_k, rtol=1e-6)
        assert_allclose(found["u0"], by_start, rtol=1e-6)
    with pytest.warns(SolverWarning, match="gradients are NaN"):
        found = linearised.pull_back({"u": weights + 1})
    assert np.isnan(found["k"])
    assert_allclose(found["u0"], [[8], [np.nan], [32 / 9]], rtol=1e-6)
    with pytest.warns(SolverWarning, match="left out"):
        found = gradient_of(problem, mode, on_failure="skip", **arguments).pull_back(
            None, {"u": linearised.values["u"] * 0 + 1}
        )
    assert_allclose(found["k"], by_k, rtol=1e-6)


def test_a_solution_at_rest_still_has_accurate_gradients(kernel):
    problem, starts = (
        ODE(lambda t, u, source=0.0: [source - 10 * u[0], 1], [0, 0], (0, 10)),
        [[0, 0], [1, 0], [0, 1], [0, 2]],
    )
    gradient = gradient_of(problem, "reverse", kernel, u0=starts, sensitivities=["source", "u0"])
    found = gradient.pull_back(None, {"u": np.arange(8.0).reshape(4, 1, 2)})
    assert_allclose(on_host(found["source"]), 1.2, rtol=1e-4)
    assert_allclose(on_host(found["u0"]), [[0, 1], [0, 3], [0, 5], [0, 7]], atol=1e-5)


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
@pytest.mark.parametrize(("speed", "rests"), [(1.0, False), (1e-9, True)])
def test_a_state_that_comes_back_to_its_start_has_not_rested(method, speed, rests, monkeypatch):
    there_and_back, probed = ODE(lambda t, u, k=1.0: k * (1 - 2 * t), [1], (0, 1)), []
    monkeypatch.setattr(Reverse, "_with_rested", lambda _, programs, inputs, sums: probed.append(1) or sums)
    settings = {"params": {"k": speed}, "method": method, "first_step": 1, "saveat": [1], "sensitivities": "u0"}
    found = gradient_of(there_and_back, "reverse", **settings).pull_back(None, {"u": [[[1.0]]]})
    assert bool(probed) == rests
    assert rests or found["u0"] == pytest.approx(1)


def test_the_mode_follows_the_number_of_inputs():
    problem = ODE(lambda t, u, w, k=1.0: -k * u * w.sum(), [1, 2], (0, 1), {"w": np.ones(100)})
    assert [gradient_of(problem, "auto", sensitivities=name).mode for name in ("k", "u0", "w")] == ["forward", *MODES]


def test_a_tape_grows_when_the_inputs_need_more_steps():
    gradient = gradient_of(ODE(lambda t, u, w=1.0: np.cos(w * t), [0], (0, 1)), "reverse", sensitivities="w", rtol=1e-9)
    for w in (1.0, 60.0, 2.0):
        result = gradient.forward({"w": w})
        assert_allclose(result.values["u"], np.sin(w) / w, rtol=1e-5)
        assert_allclose(result.pull_back({"u": [[[1.0]]]})["w"], np.cos(w) / w - np.sin(w) / w**2, rtol=1e-5)


@pytest.mark.parametrize(
    ("problem", "arguments", "message"),
    [
        (ODE(uptake, [1, 1], (0, 1)), {"summaries": {"spread": Summary.moments()}}, "no gradient of the moments"),
        (ODE(uptake, [1, 1], (0, 1)), {"outputs": ["level"]}, "outputs"),
        (ODE(uptake, [1, 1], (0, 1), mass=[1, 0]), {"method": "rodas4"}, "does not support a DAE"),
        (ODE(uptake, [1, 1], (0, 1)), {"events": {"e": Event.whenever(lambda t, u: u[0] > 2, uptake)}}, "with a test"),
        (ODE(uptake, [1j, 1], (0, 1)), {}, "real numbers"),
    ],
)
def test_what_has_no_reverse_gradient_is_refused(problem, arguments, message):
    with pytest.raises(ValueError, match=message):
        gradient_of(problem, "reverse", sensitivities="top", **arguments)
