"""Each function gets the values that it would get in plain Python."""

import argparse
import dataclasses
import inspect
import types
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import odeint, solve_ivp

from solvers import ODE, SDE, Event, SolverWarning, Summary, prepare, solve
from solvers.fields import fields_of, with_fields

CPU = {"backend": "numba", "device": "cpu"}
TIGHT = {"rtol": 1e-10, "atol": 1e-12, **CPU}


def still(t, u):
    return 0 * u


def doses(*amounts):
    return {f"dose{i}": Event.at([0.2 * i], lambda t, u, amount=a: u + amount) for i, a in enumerate(amounts)}


def test_functions_that_share_a_name_keep_their_own_defaults():
    problem = ODE(still, [0, 1], (0, 1))
    maxima = {f"u{i}": Summary.maximum(lambda t, u, i=i: u[i]) for i in range(2)}
    sol = solve(problem, events=doses(100, 25), summaries=maxima, **CPU)
    assert [sol.summaries[name].item() for name in maxima] == [125, 126]
    assert solve(problem, events=doses(3, 3), **CPU).u[0, 0, 0] == 6
    assert solve(ODE(still, [0], (0, 1), events=doses(1, 2)), **CPU).u.item() == 3


def test_params_sets_a_name_for_all_functions():
    problem = ODE(still, [0], (0, 1), events=doses(100, 25))
    assert solve(problem, params={"amount": [1, 2]}, **CPU).u.ravel().tolist() == [2, 4]
    assert solve(ODE(still, [0], (0, 1), {"amount": 100}, events=doses(100, 25)), **CPU).u.item() == 200
    with pytest.raises(ValueError, match="different defaults"):
        solve(problem, sensitivities="amount", **CPU)
    assert solve(problem, params={"amount": 1}, sensitivities="amount", **CPU).sensitivities["amount"].item() == 2


@pytest.mark.parametrize(
    ("action", "end"), [(lambda t, u, k: u + k, 4), (lambda t, u, k=None: u + k, 4), (lambda t, u, k=5: u + k, 7)]
)
def test_a_function_without_a_default_gets_the_models_value(action, end):
    problem = ODE(lambda t, u, k=2.0: k, [0], (0, 1), outputs={"out": action})
    sol = solve(problem, events={"e": Event.at([0.5], action)}, **CPU)
    assert_allclose([sol.u.item(), sol["out"].item(), problem.call(action, 0, 2)], [end, 2 * end - 2, end])


def test_odeints_order():
    def logistic(y, t):
        return y * (1 - y / 10)

    events = {"half": Event(lambda y, t: y[0] - 5, record=1), "ours": Event(lambda t, u: u[0] - 5, record=1)}
    summaries = {"top": Summary.maximum(lambda n, _: n)}
    sol = solve(ODE(logistic, [1], (0, 5)), events=events, summaries=summaries, **TIGHT)
    assert_allclose([sol.u.item(), sol.summaries["top"].item()], 10 / (1 + 9 * np.exp(-5)))
    assert_allclose([log.t.item() for log in sol.events.values()], np.log(9))


@pytest.mark.parametrize(
    ("rhs", "tfirst"), [(lambda a, b: b, False), (lambda x, t: x, True), (lambda y, time: time, None)]
)
def test_tfirst(rhs, tfirst):
    assert_allclose(solve(ODE(rhs, [0], (0, 4), tfirst=tfirst), **CPU).u.item(), 8)
    noisy = SDE(rhs, lambda y, t: 0 * y, [0], (0, 4), tfirst=tfirst)
    assert solve(noisy, dt=1, **CPU).u.item() == 0 + 1 + 2 + 3


def pendulum(y, t, b, c):
    theta, omega = y
    return [omega, -b * omega - c * np.sin(theta)]


def starred(y, t, *args):
    return pendulum(y, t, *args)


def packed(y, t, p, /):
    return pendulum(y, t, *p)


@pytest.mark.parametrize(
    ("rhs", "args", "sweep"),
    [
        (pendulum, (0.25, 5), {"c": [5, 2]}),
        (starred, (0.25, 5), {"args[1]": [5, 2]}),
        (packed, ([0.25, 5],), {"p": [[0.25, 5], [0.25, 2]]}),
    ],
)
def test_args(rhs, args, sweep):
    expected = [odeint(pendulum, [3, 0], [0, 2], (0.25, c), rtol=1e-11, atol=1e-12)[-1] for c in (5, 2)]
    problem = ODE(rhs, [3, 0], (0, 2), args=args)
    assert_allclose(solve(problem, **TIGHT).u[0, 0], expected[0], rtol=1e-7)
    assert_allclose(solve(problem, params=sweep, **TIGHT).u[:, 0], expected, rtol=1e-7)


@pytest.mark.parametrize(
    "condition",
    [lambda t, y, _, level: y[0] - level, lambda t, y, *args: y[0] - args[1], lambda t, y, floor: y[0] - floor],
)
def test_events_get_args_as_in_scipy(condition):
    problem = ODE(lambda t, y, k, floor: -k * y, [1], (0, 2), args=(2.0, 0.25))
    sol = solve(problem, events={"low": Event(condition, record=1)}, **TIGHT)
    assert_allclose(sol.events["low"].t.item(), np.log(4) / 2)


def test_wrong_args():
    with pytest.raises(TypeError, match="args has 3 values, but rhs takes 2"):
        ODE(pendulum, [3, 0], (0, 2), args=(1, 2, 3))
    with pytest.raises(TypeError, match=r"args=\(value,\)"):
        ODE(pendulum, [3, 0], (0, 2), args=1.0)
    with pytest.raises(ValueError, match="both args and params"):
        ODE(pendulum, [3, 0], (0, 2), {"b": 1}, args=(1, 2))
    with pytest.raises(TypeError, match="by position as args"):
        ODE(pendulum, [3, 0], (0, 2), (1, 2))


@pytest.mark.parametrize(
    ("rhs", "end"),
    [
        (lambda t, u, k: k + [2.0], [1, 2]),  # noqa: RUF005
        (lambda t, u, k: 2 * k, [1, 1]),
        (lambda t, u, k: -k * np.ones(2), [-1, -1]),  # which only an array can do
        (lambda t, u, k: [*(3 * k), 0], [3, 0]),
    ],
)
def test_a_list_stays_a_list_if_it_can(rhs, end):
    problem = ODE(rhs, [0, 0], (0, 1), {"k": [1.0]})
    assert_allclose(solve(problem, **CPU).u[0, 0], end)
    assert_allclose(solve(problem, params={"k": np.ones((3, 1))}, **CPU).u[:, 0], [end] * 3)


def test_a_list_for_an_array_is_an_array():
    problem = ODE(lambda t, u, k: (2 * k)[:2], [0, 0], (0, 1), {"k": np.zeros(2)})
    assert_allclose(solve(problem, params={"k": [1, 2]}, **CPU).u[0, 0], [2, 4])


def test_a_count_among_other_numbers():
    problem = ODE(lambda t, u, p: sum(p[1] for _ in range(p[0])), [0], (0, 1), args=([3, 0.5],))
    assert_allclose(solve(problem, **CPU).u.item(), 1.5)


class Pair(NamedTuple):
    k: float = 1.0
    level: float = 0.0


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    k: float = 1.0
    level: float = 0.0


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


def by_attribute(t, u, p):
    return p.level - p.k * u


def by_key(t, u, p):
    return p["level"] - p["k"] * u


@pytest.mark.parametrize(
    "kind", [dict, Pair, Frozen, types.SimpleNamespace, argparse.Namespace, Attributes], ids=lambda kind: kind.__name__
)
def test_fields_are_set_swept_and_differentiated(kind):
    p, k = kind(k=1.0, level=0.0), np.array([1.0, 2.0])
    problem = ODE(by_key if kind is dict else by_attribute, [1, 1], (0, 1), args=(p,))
    sol = solve(problem, params=pd.DataFrame({"p.k": k}), sensitivities=["p.k", "p.level"], **TIGHT)
    assert_allclose(sol["u0"][:, 0], np.exp(-k))
    assert_allclose(sol.sensitivities["p.k"][:, 0, 0], -np.exp(-k))
    assert_allclose(sol.sensitivities["p.level"][:, 0, 0], (1 - np.exp(-k)) / k)
    assert_allclose(solve(problem, params={"p": kind(k=k, level=0.0)}, **TIGHT).u[:, 0], np.exp([-k, -k]).T)
    assert_allclose(solve(problem, params={"p.k": 3}, **TIGHT).u, np.exp(-3))
    assert problem.call("rhs", 0, 1, {"p.k": 5}) == -5
    assert problem.call("rhs", 0, 1) == -1


def test_nested_fields_and_the_problems_own():
    p = {"cell": Frozen(), "weights": np.array([1.0, 2.0]), "name": "a"}
    problem = ODE(
        lambda t, u, p=p: p["weights"] * p["cell"].k * len(p["name"]),
        [0, 0],
        (0, 1),
        {"p.cell.k": 3},
        outputs={"k": lambda t, u, p: p["cell"].k},
    )
    assert_allclose(solve(problem, **CPU).u[0, 0], [3, 6])
    sol = solve(problem, params={"p.cell.k": [1, 2], "p.weights": [5, 7], "p.name": "ab"}, **CPU)
    assert_allclose(sol.u[:, 0], [[10, 14], [20, 28]])
    assert sol["k"].tolist() == [[1], [2]]
    with pytest.raises(ValueError, match=r"did you mean 'p\.cell\.k'"):
        solve(problem, params={"p.cell.K": 1})
    with pytest.raises(ValueError, match=r"did you mean 'p\.weights'"):
        solve(problem, params={"weights": 1})


def test_what_a_dataclass_derives_follows_its_fields():
    @dataclasses.dataclass
    class Drug:
        clearance: float = 2.0
        k: float = dataclasses.field(init=False)

        def __post_init__(self):
            self.k = self.clearance / 4

    @dataclasses.dataclass
    class Converted:
        k: float = 1.0

        def __post_init__(self):
            self.k *= 60

    problem = ODE(lambda t, u, p: p.k, [0], (0, 1), args=(Drug(),))
    assert_allclose(solve(problem, params={"p.clearance": [4, 8]}, **CPU).u.ravel(), [1, 2])
    with pytest.raises(TypeError, match="'k' changes when a Converted is constructed"):
        solve(problem, params={"p": Converted(), "p.k": 2}, **CPU)


def test_an_array_in_a_container_without_a_default_warns():
    with pytest.warns(SolverWarning, match=r"'p\.k'"):
        solve(ODE(by_key, [1, 1], (0, 1)), params={"p": {"k": np.array([1.0, 2.0]), "level": 0}}, **CPU)


RISING = ODE(lambda t, u, k=0.0, level=0.0: [k, level], {"a": 0, "b": 0}, (0, 1))


def test_labels_name_states_and_parameters():
    sol = solve(RISING, u0=pd.Series({"b": 20, "a": 10}), params=pd.Series({"level": 2, "k": 1}), **CPU)
    assert_allclose(sol.u[0, 0], [11, 22])
    assert ODE(still, pd.Series({"b": 20, "a": 10}), (0, 1)).states == ("b", "a")
    assert prepare(RISING, atol=pd.Series({"b": 2, "a": 1}), **CPU)._request.atol.tolist() == [1, 2]
    assert ODE(still, {"a": 0, "b": 0}, (0, 1), mass=pd.Series({"b": 2, "a": 1})).mass.tolist() == [[1, 0], [0, 2]]
    with pytest.raises(ValueError, match="unknown name 'c'"):
        solve(RISING, u0=pd.Series({"c": 20, "a": 10}))


def test_a_series_may_still_hold_one_states_trajectories():
    assert solve(ODE(still, {"x": 0}, (0, 1)), u0=pd.Series({"ann": 1, "bo": 2}), **CPU).u.ravel().tolist() == [1, 2]


def test_tables_are_paired_by_their_indexes():
    params, u0 = pd.DataFrame({"k": [1, 2]}, ["x", "y"]), pd.DataFrame({"a": [20, 10]}, ["y", "x"])
    assert_allclose(solve(RISING, params=params, u0=u0, **CPU)["a"].ravel(), [11, 22])
    assert_allclose(solve(RISING, params=params, u0=u0.reset_index(drop=True), **CPU)["a"].ravel(), [21, 12])
    with pytest.warns(SolverWarning, match="different indexes"):
        solve(RISING, params=params, u0=u0.set_axis(["y", "z"]), **CPU)
    with pytest.raises(ValueError, match="same index in different orders"):
        solve(RISING, params=params.set_axis([0, 1]), u0=u0.set_axis([1, 0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"t_eval": [1], "args": (1,)}, r"(?s)'t_eval'; use saveat=.*ODE\(f, u0, tspan, args="),
        ({"y0": [1]}, "use u0="),
        ({"dense_output": True}, "saveat="),
        ({"method": "RK45"}, "use 'dp5'"),
        ({"method": "LSODA"}, "use 'auto'"),
        ({"savet": [1]}, "did you mean 'saveat'"),
        ({"events": [still]}, r"\{'name': Event"),
    ],
)
def test_scipys_arguments_point_to_ours(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        solve(RISING, **arguments)


def test_a_call_shaped_as_scipys_points_to_ode():
    assert solve_ivp(still, (0, 1), [1]).success
    with pytest.raises(TypeError, match=r"solve\(ODE\(f, u0, tspan"):
        solve(still, (0, 1), [1])


def test_solve_shows_and_describes_its_arguments():
    arguments = dict(inspect.signature(solve).parameters)
    assert all(f"\n    {name}: " in inspect.getdoc(solve) for name in arguments)
    del arguments["on_device"]
    assert arguments == inspect.signature(prepare).parameters


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_stays_a_matrix():
    swap = np.array([[0.0, 1], [1, 0]])
    problem = ODE(lambda t, u, A: np.asarray(A * A)[0], [0, 0], (0, 1), {"A": swap.view(np.matrix)})
    assert_allclose(solve(problem, **CPU).u[0, 0], [1, 0])
    assert_allclose(solve(problem, params={"A": [swap, 2 * swap]}, **CPU).u[:, 0], [[1, 0], [4, 0]])


def test_what_a_library_needs_is_compiled_in_and_followed():
    problem = ODE(lambda t, u, A, k: k * scipy.linalg.expm(A)[0, 0], [0], (0, 1), args=(np.zeros((2, 2)), 1.0))
    for a in (0.0, 1.0):
        assert_allclose(
            solve(problem, params={"A": a * np.eye(2), "k": [1, 2]}, **CPU).u.ravel(), np.exp(a) * np.r_[1, 2]
        )


@settings(max_examples=30)
@given(st.data())
def test_setting_fields_changes_them_alone(data):
    kinds = st.sampled_from([dict, Pair, Frozen, types.SimpleNamespace])
    containers = st.recursive(
        st.integers(),
        lambda inner: st.builds(lambda kind, k, level: kind(k=k, level=level), kinds, inner, inner),
        max_leaves=6,
    )
    p = {"inner": data.draw(containers)}
    before = fields_of("p", p)
    new = data.draw(st.dictionaries(st.sampled_from(sorted(before)), st.integers()))
    assert fields_of("p", with_fields("p", p, new)) == before | new
    assert fields_of("p", p) == before


@pytest.mark.parametrize(
    ("rhs", "function"),
    [
        (lambda x, y: y, lambda t, x: x),
        (lambda t, x: x, lambda x, u: u),
        (lambda t, u: u, lambda y, t: y),
        (lambda y, t: y, lambda _, y: y),
        (lambda y, t: y, lambda a, b: a),
    ],
)
def test_which_argument_is_the_state(rhs, function):
    assert ODE(rhs, [1], (0, 1)).call(function, "time", "state") == "state"


def test_none_is_a_default_of_its_own_unless_the_model_has_the_name():
    sums = {f"s{i}": Summary.maximum(lambda t, u, i=i: u[:i].sum()) for i in (1, None)}
    found = solve(ODE(still, [1, 2], (0, 1)), summaries=sums, **CPU).summaries
    assert [found[name].item() for name in sums] == [1, 3]


def test_one_branch_may_return_a_number_for_one_state():
    problem = ODE(lambda n, t: 1.0 if n <= 0 else -n, [1], (0, 1))
    assert_allclose(solve(problem, u0=[-3, 1], **TIGHT).u.ravel(), [-2, np.exp(-1)])
