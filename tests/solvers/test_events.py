import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

from solvers import ODE, SDE, Event, SolverWarning, Status, prepare, solve
from solvers.tracing.scalarize import scalar_cost

STEPPING = pytest.mark.parametrize("steps", [{"dt": 0.13}, {"rtol": 1e-10, "atol": 1e-12}], ids=["fixed", "adaptive"])
BALL = ODE(lambda t, u: [u[1], -9.81], [1, 0], (0, 2))
BOUNCE = Event(lambda t, u: u[0], direction=-1, action=lambda t, u: [u[0], -0.8 * u[1]], record=4)
BOUNCE_TIMES = [0.4515236410, 1.1739614666, 1.7519117270, np.nan]


@STEPPING
def test_a_save_at_a_dose_sees_the_dose(target, steps):
    dose = Event.at([0, 24, 48, 100], lambda t, y, amount=10.0: y + amount, record=4)
    arguments = {"saveat": [12, 24, 36, 48, 72], "events": {"dose": dose}, "params": {"amount": [10, 20]}}
    sol = solve(ODE(lambda t, y: -0.1 * y, [0], (0, 72)), **arguments, **steps, **target)
    expected = np.array([3.0119421191, 10.9071795329, 3.2851793436, 10.9894770034, 0.9969428615])
    assert_allclose(sol.u[..., 0], [expected, 2 * expected], rtol=1e-9)
    assert sol.events["dose"].count.tolist() == [3, 3]
    assert_allclose(sol.events["dose"].t[0], [0, 24, 48, np.nan])


@STEPPING
def test_doses_at_rounded_times_and_at_the_ends(kernel_on_host, steps):
    events = {"a": Event.at(np.arange(11) * 0.1, lambda t, y: y + 1), "b": Event.at([0.3], lambda t, y: 2 * y)}
    arguments = {
        "events": events,
        "tspan": [[0, 1], [0.25, 0.7], [0.7, 0.25]],
        "saveat": [[0.3, 1], [0.3, 0.7], [0.3, 0.25]],
    }
    sol = solve(ODE(lambda t, y: 0, [0], (0, 1)), **arguments, **steps, **kernel_on_host)
    assert sol.u[..., 0].tolist() == [[8, 15], [2, 6], [10, 10]]


def test_one_step_may_cover_several_crossings(target):
    problem = ODE(lambda t, y: 3 * t**2 - 12 * t + 11, [-6], (0, 4))
    events = {name: Event(lambda t, y: y, direction=d, record=3) for name, d in [("any", 0), ("up", 1), ("down", -1)]}
    sol = solve(problem, events=events, first_step=3.7, **target)
    assert_allclose(
        [sol.events[name].t[0] for name in events], [[1, 2, 3], [1, 3, np.nan], [2, np.nan, np.nan]], atol=1e-12
    )
    assert_allclose(sol.u[0, 0], 6)


@settings(max_examples=30)
@given(st.lists(st.integers(-5, 25), min_size=3, max_size=3))
def test_each_event_fires_at_its_own_crossing_alone(kernel_on_host, twentieths):
    levels = np.array(twentieths) / 20 + 0.013
    events = {str(i): Event(reaching(i), record=1) for i in range(3)}
    sol = solve(ODE(lambda t, y: 1, [0], (0, 1)), params={"levels": levels}, events=events, **kernel_on_host)
    crossed = (levels > 0) & (levels < 1)
    assert [log.count[0] for log in sol.events.values()] == crossed.tolist()
    assert_allclose([log.t.item() for log in sol.events.values()], np.where(crossed, levels, np.nan))


def reaching(i):
    return lambda t, y, levels=(0.0, 0.0, 0.0): y - levels[i]


@STEPPING
def test_a_bouncing_ball(target, steps):
    sol = solve(BALL, events={"bounce": BOUNCE}, saveat=[0.45, 0.46, 2], **steps, **target)
    assert_allclose(sol.events["bounce"].t[0], BOUNCE_TIMES, atol=1e-9)
    after = 0.46 - BOUNCE_TIMES[0]
    assert_allclose(
        sol.u[0, :, 0],
        [1 - 4.905 * 0.45**2, (7.848 * BOUNCE_TIMES[0] - 4.905 * after) * after, 0.2607417283],
        atol=1e-9,
    )
    with pytest.warns(SolverWarning, match="again and again"):
        sol = solve(BALL, events={"bounce": BOUNCE}, tspan=(0, 5), saveat=[2, 4.5, 5], **steps, **target)
    assert sol.status[0] == Status.EVENTS_PILE_UP
    assert_allclose(sol.u[0, :, 0], [0.2607417283, np.nan, np.nan], atol=1e-9)


@pytest.mark.parametrize("settings", [{"dtype": "float32", "rtol": 1e-5}, {"method": "rodas5p"}, {"method": "vern7"}])
def test_a_bounce_in_either_direction_happens_once(kernel_on_host, settings):
    bounce = Event(BOUNCE.condition, action=BOUNCE.action, record=4)
    sol = solve(BALL, events={"bounce": bounce}, **settings, **kernel_on_host)
    assert_allclose(sol.events["bounce"].t[0], BOUNCE_TIMES, atol=1e-5)
    with pytest.warns(SolverWarning):
        assert not solve(BALL, events={"bounce": bounce}, tspan=(0, 5), **settings, **kernel_on_host).ok[0]


def test_a_reset_fires_again_and_again(kernel_on_host):
    spike = Event(lambda t, v: v - 1, direction=1, action=lambda t, v: 0, record=2)
    sol = solve(ODE(lambda t, v: 2 - v, [0], (0, 100)), events={"spike": spike}, rtol=1e-10, **kernel_on_host)
    assert sol.events["spike"].count[0] == int(100 / np.log(2))
    assert_allclose(sol.events["spike"].t[0], np.log([2, 4]))


@STEPPING
def test_a_terminal_event_holds_the_state(target, steps):
    events = {"ground": Event(lambda t, u: u[0], terminal=True)}
    sol = solve(BALL, u0=[[1, 0], [100, 0]], events=events, saveat=[0.2, 1, 2], **steps, **target)
    assert sol.status.tolist() == [Status.STOPPED, Status.SUCCESS]
    assert sol.ok.all()
    assert_allclose(sol.events["ground"].t, [[BOUNCE_TIMES[0]], [np.nan]])
    assert_allclose(sol.u[:, :, 1], -9.81 * np.array([[0.2, BOUNCE_TIMES[0], BOUNCE_TIMES[0]], [0.2, 1, 2]]))


def test_first_passage_of_a_wiener_process(target):
    events, dt, n = {"hit": Event(lambda t, u: u - 1, terminal=True)}, 0.01, 20_000
    sol = solve(SDE(lambda t, u: 0, lambda t, u: 1, [0], (0, 1)), dt=dt, n=n, events=events, **target)
    # The reflection principle, with the barrier shift of Broadie, Glasserman and Kou (1997) for looking only at steps.
    for t in (0.5, 1):
        chance = 2 * norm.sf((1 + 0.5826 * np.sqrt(dt)) / np.sqrt(t))
        assert abs((sol.events["hit"].t <= t).mean() - chance) < 5 * np.sqrt(chance * (1 - chance) / n)
    assert ((sol.u[:, 0, 0] >= 1) == (sol.status == Status.STOPPED)).all()


def test_unused_features_leave_no_trace_in_the_program(kernel_on_host):
    program = prepare(BALL, dt=0.1, **kernel_on_host)._engine.lowered.program
    assert not program.detours
    assert {target.attr for target in program.blocks["cruise"]} == {"u_0", "u_1", "steps"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Event(lambda t, u: u[0], direction=2), "direction"),
        (lambda: Event(lambda t, u: u[0], record=-1), "record"),
        (lambda: Event.at([np.nan], lambda t, u: u), "times"),
        (lambda: Event(lambda t, u: u), "condition of 'e' returned 2 values"),
        (lambda: Event(lambda t, u: u[0] < 0), "must return a number that crosses zero"),
        (lambda: Event.at([1], lambda t, u: u[0]), "action of 'e' returned 1 values"),
        (lambda: Event.at([1, 1], lambda t, u: u), "time 1 twice"),
    ],
)
def test_a_wrong_event_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        solve(BALL, events={"e": make()})


def _adding(state, amount):
    return lambda t, u: u + amount * np.eye(len(u))[state]


def test_many_timed_events_act_in_their_order_on_their_own_states(target):
    """Some share a time or a state, one changes every state, and one takes values."""
    times = [0.1 * (1 + i % 5) for i in range(10)]
    events = {f"e{i}": Event.at([time], _adding(i % 4, i + 1.0)) for i, time in enumerate(times)}
    events["double"] = Event.at([0.3], lambda t, u: 2 * u, record=1)
    events["own"] = Event.at([[0.3, 0.6], [0.2, np.nan]], lambda t, u, x: u + x * np.eye(8)[7], {"x": [[1, 2], [3, 0]]})
    sol = solve(ODE(lambda t, u: -u, np.zeros(8), (0, 1)), events=events, rtol=1e-9, **target)
    expected = np.zeros((2, 8))
    for i, time in enumerate(times):
        expected[:, i % 4] += (i + 1) * np.exp(time - 1) * (2 if time < 0.35 else 1)
    expected[:, 7] = np.exp(-0.7) + 2 * np.exp(-0.4), 2 * 3 * np.exp(-0.8)
    assert_allclose(sol.u[:, 0], expected, rtol=1e-7)
    assert [log.count.tolist() for log in sol.events.values()] == [[1, 1]] * 11 + [[2, 1]]
    assert_allclose(sol.events["double"].t, 0.3)


def _mixing(i):
    """Two forms in turn, whose numbers include 0 and 1. One entry of a matrix differs in the first."""
    corner = np.diag([0, 0, 0.5 + i // 28])
    return (lambda t, u: (1 - i / 40) * u[::-1] + i * t + corner @ u) if i % 3 < 2 else (lambda t, u: u / i - 0.25)


def test_actions_of_one_form_each_keep_their_own_numbers(target):
    times = np.random.default_rng(0).permutation(30) / 30 + 0.01
    events = {f"e{i}": Event.at([time], _mixing(i)) for i, time in enumerate(times)}
    events["last"] = Event.at([0.995], lambda t, u: -u)
    sol = solve(ODE(lambda t, u: 0 * u, [1, 2, 3], (0, 1)), events=events, **target)
    expected = np.array([1.0, 2, 3])
    for i in np.argsort(times):
        expected = _mixing(int(i))(times[i], expected)
    assert_allclose(sol.u[0, 0], -expected, rtol=1e-12)


def test_actions_of_one_form_are_compiled_once():
    def dose(amount):
        return Event.at([amount / 100], lambda t, u: u + amount)

    def size(count):
        doses = {f"e{i}": dose(i + 2) for i in range(count)}
        prepared = prepare(ODE(lambda t, u: -u, np.ones(9), (0, 1)), events=doses, backend="numba", device="cpu")
        return scalar_cost(prepared._engine.lowered.program.blocks["fire"].values())

    assert size(40) - size(10) < 30 * 9


def test_a_nan_that_is_no_padding_is_skipped_with_a_warning():
    with pytest.warns(SolverWarning, match="NaN before a time in row 1"):
        dose = Event.at([[0.5, np.nan], [np.nan, 0.5]], lambda t, u: u + 1)
    with pytest.warns(SolverWarning, match="tstops has NaN before a time in row 0"):
        sol = solve(BALL, events={"dose": dose}, tstops=[[np.nan, 1], [1, 1.5]], backend="numba", device="cpu")
    assert sol.events["dose"].count.tolist() == [1, 1]
