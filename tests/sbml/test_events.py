import numpy as np
import pytest
from numpy.testing import assert_allclose

from solvers import Event, SolverWarning, Status
from tests.sbml.support import assign, compartment, constant, event, rate, reaction, run, species, variable

CLOCK = variable("x", 0), rate("x", "1")
LOG = variable("log", 0)


def note(digit):
    """Appends a digit to `log`, which then shows the order of the executions."""
    return {"log": f"10 * log + {digit}"}


def test_doses_cascade_into_a_delayed_change_of_parameter(load, target):
    problem = load(
        compartment("cell", 2),
        species("A", initialConcentration=0),
        *(variable("k", 0), variable("doses", 0), constant("period", 1), constant("lag", 0.25)),
        reaction("J", {"A": 1}, {}, "cell * k * A"),
        event("dose", "time >= period * (doses + 1) && doses < 3", {"A": "A + 1", "doses": "doses + 1"}),
        event("clear", "A > 2.5", {"k": "A / 3"}, delay="lag"),
        max_pending=1,
    )
    period, lag = np.array([1, 2.5]), np.array([0.25, 1])
    sol = run(problem, [2.75, 10], params={"period": period, "lag": lag}, **target)
    assert sol.u.shape == (2, 2, 3)
    assert_allclose(sol["A"][:, 0], [4, 2])
    assert_allclose(sol["[A]"][:, 1], 3 * np.exp(3 * period + lag - 10), 1e-7)
    assert sol.events["dose"].count.tolist() == [3, 3]


@pytest.mark.parametrize(("initial", "expected"), [(True, 0), (False, 1)])
def test_a_trigger_that_starts_true_fires_only_if_it_was_false_before(load, initial, expected):
    assert run(load(LOG, event("e", "true", note(1), initial=initial)), [0, 1])["log"].tolist() == [[expected] * 2]


@pytest.mark.parametrize("trigger", ["time == 5", "time > 5 && time < 5.000001", "x > 5 && x < 5.001", "5 < x < 5.001"])
def test_a_brief_trigger_is_seen(load, trigger):
    assert run(load(*CLOCK, LOG, event("e", trigger, note(1))), [10])["log"] == 1


def test_a_save_sees_an_event_at_its_own_time_but_not_one_just_after(load):
    problem = load(LOG, event("a", "time > 5", note(2)), event("b", "time >= 5", note(1)))
    assert run(problem, [4, 5, 6])["log"].tolist() == [[0, 1, 12]]


@pytest.mark.parametrize(("at_trigger", "expected"), [(True, [2, 1]), (False, [2, 2])])
def test_simultaneous_events_read_the_values_of_their_own_moment(load, at_trigger, expected):
    first = event("first", "time >= 1", {"a": "b"}, priority="2", at_trigger=at_trigger)
    second = event("second", "time >= 1", {"b": "a"}, priority="1", at_trigger=at_trigger)
    assert run(load(variable("a", 1), variable("b", 2), second, first), [2]).u[0, 0].tolist() == expected


def test_priorities_are_weighed_again_after_each_execution(load):
    priorities = {1: "p", 2: "5", 3: "log"}
    events = [event(f"e{i}", "time >= 1", note(i), priority=p, at_trigger=False) for i, p in priorities.items()]
    assert run(load(LOG, constant("p", 1), *events), [2], params={"p": [1, 3, 9]})["log"].tolist() == [
        [231],
        [213],
        [123],
    ]


def test_tied_priorities_win_equally_often(load):
    events = [
        event(f"wins_{x}", "time >= round", {"round": "round + 1", x: f"{x} + 1"}, priority="1", persistent=False)
        for x in "abc"
    ]
    problem = load(*(variable(x, 0) for x in "abc"), variable("round", 1), *events, tspan=(0, 900.5))
    wins = run(problem, [900.5]).u[0, 0, :3]
    assert wins.sum() == 900
    assert abs(wins - 300).max() < 4 * np.sqrt(200)


@pytest.mark.parametrize(("persistent", "expected"), [(True, 1), (False, 0)])
def test_only_a_persistent_event_outlasts_its_trigger(load, persistent, expected):
    problem = load(*CLOCK, LOG, event("e", "x > 1 && x < 2", note(1), delay="3", persistent=persistent))
    assert run(problem, [10])["log"] == expected


def test_pending_executions_run_in_the_order_of_their_times(load):
    tick = event("tick", "x >= 1 && n < 4", {"x": "0", "n": "n + 1"})
    # Triggered at 1.5, 2.5, 3.5 and 4.5, and due at 8.5, 7.5, 6.5 and 5.5.
    late = event("late", "x > 0.5 && n > 0", {"log": "n"}, delay="9 - 2 * n")
    parts = *CLOCK, LOG, variable("n", 0), tick, late
    assert run(load(*parts), [5, 6, 7, 8, 9])["log"].tolist() == [[0, 4, 3, 2, 1]]
    with pytest.warns(SolverWarning):
        assert not run(load(*parts, max_pending=3), [9]).ok.any()


def test_amounts_outlast_a_change_of_volume(load):
    problem = load(
        compartment("cell", None, constant=False),
        *(species(name, initialConcentration=1) for name in ("plain", "ruled", "set")),
        variable("size", 2),
        assign("cell", "size"),
        rate("ruled", "1"),
        event("grow", "time >= 1", {"size": "8", "set": "3"}),
    )
    sol = run(problem, [2])
    assert_allclose([sol[name].item() for name in ("[plain]", "[ruled]", "set")], [0.25, 1.5, 6])


def test_an_endless_cascade_is_flagged(load):
    up, down = event("up", "x < 1 && time > 1", {"x": "1"}), event("down", "x > 0", {"x": "0"})
    with pytest.warns(SolverWarning):
        assert run(load(variable("x", 0), up, down), [2]).status == Status.EVENTS_PILE_UP


def test_a_trigger_is_not_worked_out_again_in_an_action(load):
    """A product that is fused into a sum in the test alone would leave the two at odds for ever."""
    problem = load(*CLOCK, LOG, constant("k", 0.3), event("e", "k * x + 0.7 * x * x >= 2", note(1)))
    assert not any("k" in each.action.defaults for each in problem.events.values())
    assert (run(problem, [10], params={"k": np.linspace(0.1, 1, 500)})["log"] == 1).all()


def test_a_users_event_can_trigger_the_models(load):
    problem = load(*CLOCK, LOG, event("e", "x > 50", {"log": "time"}))
    jump = Event.at([3], lambda t, u: u + np.array([100, 0]))
    assert_allclose(run(problem, [10], events={"jump": jump})["log"], 3)


def test_a_plain_event_costs_one_hidden_state(load):
    assert load(*CLOCK, event("reset", "x > 1", {"x": "x / 2"})).hidden.size == 1
