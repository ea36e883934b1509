"""Derivatives through events and jumps whose times move with the inputs, against closed forms."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from solvers import ODE, SDE, Event, SolverWarning, Status, Summary, solve
from tests.solvers.test_gradients import MODES, check_the_kept_tape, gradient_of, random_cotangents
from tests.solvers.test_sensitivities import CPU, TIGHT, differences


def check(problem, mode, exact, inputs, rtol=1e-6, **arguments):
    """`exact(*inputs)` gives each value of the one trajectory."""
    steps = {} if "dt" in arguments else {"rtol": 1e-10, "atol": 1e-12}
    gradient = gradient_of(problem, mode, sensitivities=list(inputs), **steps, **arguments)
    cotangents, point = random_cotangents(gradient), np.array(list(inputs.values()))
    linearised = gradient.forward(inputs)

    def loss(point):
        return sum(
            np.sum(weights.ravel() * np.ravel(x)) for weights, x in zip(cotangents.values(), exact(*point), strict=True)
        )

    for found, expected in zip(linearised.values.values(), exact(*point), strict=True):
        assert_allclose(found.ravel(), np.ravel(expected), rtol=rtol, atol=1e-8)
    gradients = linearised.pull_back(cotangents)
    assert_allclose(list(gradients.values()), differences(loss, point), rtol=rtol, atol=1e-7)
    if mode == "reverse":
        check_the_kept_tape(gradient, inputs, cotangents, gradients)


def falling(t, u, g=10.0):
    return [u[1], -g]


BALL = ODE(falling, {"height": 5, "speed": 0}, (0, 2))


@pytest.mark.parametrize(("mode", "steps"), [("forward", {}), ("reverse", {}), ("reverse", {"dt": 0.3})])
def test_a_bounce(mode, steps):
    def exact(g, keep, floor, height):
        landing = np.sqrt(2 * (height - floor) / g)
        flight, speed = 2 - landing, keep * g * landing
        return [
            [[height - g * 0.95**2 / 2, -g * 0.95], [floor + speed * flight - g * flight**2 / 2, speed - g * flight]]
        ]

    bounce = Event(
        lambda t, u, floor=0.0: u[0] - floor, direction=-1, action=lambda t, u, keep=0.8: [u[0], -keep * u[1]]
    )
    inputs = {"g": 9.0, "keep": 0.8, "floor": 0.3, "u0.height": 5.0}
    check(BALL, mode, exact, inputs, events={"bounce": bounce}, saveat=[0.95, 2], **steps)


@pytest.mark.parametrize("mode", MODES)
def test_a_terminal_event_moves_the_last_state_and_the_end_of_a_mean(mode):
    def exact(g, rise):
        landing = (np.sqrt(rise**2 + 10 * g) - rise) / g
        return [[rise * landing, -g * landing], landing, 5 - g * landing**2 / 6]

    events = {"land": Event(lambda t, u, rise=0.0: u[0] - rise * t, terminal=True)}
    summaries = {"time": Summary.integral(lambda t, u: 1.0), "height": Summary.mean(lambda t, u: u[0])}
    check(BALL, mode, exact, {"g": 9.0, "rise": 0.5}, events=events, summaries=summaries)


@pytest.mark.parametrize("mode", MODES)
def test_switches_in_time_that_coincide_or_repeat(mode):
    def pulses(t, u, a=1.0, b=1.0, period=0.7, width=0.2):
        return [u[0] if t < a else 0, 2 * (t >= b), 3 if t % period < width else t]

    def exact(a, b, period, width):
        starts = period * np.arange(3)
        return [[np.exp(a), 2 * (2 - b), 2 + np.sum(3 * width - ((starts + width) ** 2 - starts**2) / 2)]]

    check(ODE(pulses, [1, 0, 0], (0, 2)), mode, exact, {"a": 1.0, "b": 1.0, "period": 0.7, "width": 0.2})


@pytest.mark.parametrize("mode", MODES)
def test_a_model_that_jumps_with_its_state(mode):
    def filling(t, u, level=1.0, k=2.0):
        x = u[0] - 2 * level
        return [k if u[0] < level else 0.5, np.sign(x), np.floor(u[0]), -k * x / abs(x)]

    def exact(level, k):
        full = level / k
        twice, one = full + 2 * level, full + 2 * (1 - level)
        return [[level + 0.5 * (2 - full), 2 - 2 * twice, 2 - one, k * (2 * twice - 2)]]

    check(ODE(filling, [0, 0, 0, 0], (0, 2)), mode, exact, {"level": 0.6, "k": 2.0}, rtol=1e-5)


def test_tests_on_the_state_and_on_time_and_one_that_follows_from_another():
    events = {
        "full": Event.whenever(lambda t, u, top=1.0: u[0] > top, lambda t, u: [0, 1, t + 0.3]),
        "follow": Event.whenever(lambda t, u: u[1] > 0.5, lambda t, u: [u[0] - 3 * t, 0, u[2]]),
        "late": Event.whenever(lambda t, u: t >= u[2], lambda t, u: [2 * u[0], u[1], 99]),
    }

    def exact(top, k):
        full = top / k
        return [[2 * (0.3 * k - 3 * full) + k * (1.7 - full), 0, 99]]

    problem = ODE(lambda t, u, k=1.0: [k, 0, 0], [0, 0, 99], (0, 2))
    check(problem, "auto", exact, {"top": 1.1, "k": 1.3}, events=events)


def test_sliding_along_a_switch_has_no_sensitivities():
    problem = ODE(lambda t, u, k=1.0: -k * np.sign(u), [0.52], (0, 1))
    with pytest.warns(SolverWarning, match="failed"):
        assert solve(problem, dt=0.1, method="euler", sensitivities="k", **CPU).status == Status.NOT_FINITE


@pytest.mark.parametrize("otherwise", [lambda u: 0.1 * u, np.expm1, lambda u: 0])
def test_a_bend_is_no_jump(otherwise):
    problem = SDE(lambda t, u, k=1.0: np.where(u > 0, k * u, otherwise(u)), lambda t, u: 0 * u, [1, 2], (0, 1))
    with warnings.catch_warnings(action="error"):
        assert_allclose(solve(problem, dt=1, sensitivities="k", **CPU).sensitivities["k"], [[[1, 2]]])


def test_a_lagged_table_needs_no_shift():
    knots = np.array([0, 0.4, 1.0])
    problem = ODE(lambda t, u, lag=0.2: np.interp(t - lag, knots, [0, 1, 0]), [0], (0, 1))
    assert_allclose(solve(problem, sensitivities="lag", **TIGHT).sensitivities["lag"], -1 / 3, rtol=1e-7)


@pytest.mark.parametrize(
    "arguments",
    [
        {"problem": SDE(falling, falling, [5, 0], (0, 1)), "events": {"e": Event(lambda t, u: u[0], terminal=True)}},
        {"problem": SDE(falling, lambda t, u, g=10.0: u * (t < g), [5, 0], (0, 1))},
        {"problem": ODE(lambda t, u, g=0.5: [t < g, u[0] - u[1]], [0, 0], (0, 1), mass=[1, 0]), "method": "rodas4"},
    ],
)
def test_moving_times_of_an_sde_or_a_dae_are_refused(arguments):
    with pytest.raises(ValueError, match="time of a jump moves"):
        solve(dt=0.1, sensitivities="g", **arguments)
