import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ODE, SDE, Event, SolverWarning, Summary, model, outputs, solve
from solvers.loaded import Declared, LoadedODE

TIMES = np.array([0.0, 0.5, 1.0])


def decay(t, u, k=1.0):
    return -k * u


def test_states_and_outputs_by_name(target):
    named = {"level": lambda t, u, k, volume=2.0: k * u[0] / volume + t, "both": lambda t, u: np.cumsum(u)}
    problem = ODE(decay, {"a": 1, "b": 3}, (0, 1), outputs=named)
    k = np.array([1.0, 2.0])
    a = np.exp(-k[:, None] * TIMES)
    expected = k[:, None] * a / [[4], [5]] + TIMES
    sol = solve(problem, params={"k": k, "volume": [4, 5]}, saveat=TIMES, rtol=1e-9, on_device=True, **target)
    k[:] = sol.t[:] = 0
    assert_allclose(sol["level"], expected, rtol=1e-7)
    assert_allclose(sol["both"], a[..., None] * [1, 4], rtol=1e-7)
    assert bool((sol["b"] == sol.u[..., 1]).all())


def test_an_output_may_use_all_that_a_model_may(kernel_on_host, monkeypatch):
    monkeypatch.setattr(outputs, "_MOST_NUMBERS", 1)

    def mixed(t, u, W, table, shared):
        level = np.interp(t, [0, 0.7, 1], table) if u[0] > 0.5 else u.max()
        return np.concatenate(
            [
                W @ u,
                shared @ u,
                np.array([[0, 2], [0, 0], [3, 0], [0, 0]]) @ u,
                [level, np.interp(u[0], [0, 1], [5, 7]), 1],
            ]
        )

    random = np.random.default_rng(0)
    W, table, saveat = random.random((4, 2, 2)), random.random((4, 3)), np.sort(random.random((4, 5)))
    params = {"W": np.eye(2), "table": np.zeros(3), "shared": np.array([[1.0, 2], [3, 4]])}
    problem = ODE(decay, [1, 3], (0, 1), params, outputs={"mixed": mixed})
    sol = solve(problem, params={"W": W, "table": table}, saveat=saveat, **kernel_on_host)
    expected = [
        [mixed(t, u, W[i], table[i], params["shared"]) for t, u in zip(saveat[i], sol.u[i], strict=True)]
        for i in range(4)
    ]
    assert_allclose(sol["mixed"], expected, rtol=1e-13)


def test_an_output_is_traced_when_it_is_read(kernel_on_host):
    named = {"broken": lambda t, u: u[7], "one": lambda t, u: 1.0}
    with pytest.warns(SolverWarning):
        sol = solve(ODE(decay, {"x": 1}, (0, 1), outputs=named), params={"k": [1, np.nan]}, **kernel_on_host)
    assert_array_equal(sol["one"], [[1], [np.nan]])
    assert ("broken" in sol, "x" in sol, "y" in sol) == (True, True, False)
    with pytest.raises(TypeError, match="the output 'broken'"):
        sol["broken"]
    with pytest.raises(KeyError, match="did you mean 'one'"):
        sol["One"]


def test_a_solution_with_outputs_can_be_copied_and_pickled(kernel_on_host):
    sol = solve(ODE(decay, [1], (0, 1), outputs={"twice": lambda t, u: 2 * u[0]}), **kernel_on_host)
    for other in (copy.deepcopy(sol), pickle.loads(pickle.dumps(sol))):
        assert_allclose(other["twice"], [[2 / np.e]], rtol=1e-6)


def test_a_solve_adds_to_the_events_of_its_problem(kernel_on_host):
    dose = Event.at([0.5], lambda t, u, amount=1.0: u + amount)
    problem = SDE(lambda t, u: 0 * u, lambda t, u: 0 * u, [0], (0, 1), {"amount": 3}, events={"dose": dose})
    assert solve(problem, dt=0.1, events={"more": Event.at([0.7], lambda t, u: 2 * u)}, **kernel_on_host).u.item() == 6
    with pytest.raises(ValueError, match="already has an event called 'dose'"):
        solve(problem, dt=0.1, events={"dose": dose})


def loaded():
    """x' = -lambda x and y' = R1.k, from x = 2 t and y = x + 1, with a hidden clock that starts at 10."""

    def rhs(t, u, values):
        return [-values["lambda"] * u[0], values.get("R1.k", 0.25), 1]

    def initial(overridden):
        def start(t, u, values):
            x = u[0] if "x" in overridden else 2 * values["t"]
            return [2 * values["t"], x + 1, u[2]]

        return Declared(start, {"t": 1.0})

    return LoadedODE(
        Declared(rhs, ["lambda", "R1.k"]),
        {"x": 2, "y": 3},
        (0, 1),
        {"lambda": 1.0},
        constants={"R1.k": 0.25},
        initial=initial,
        hidden=[10],
        outputs={"clock": Declared(lambda t, u, values: u[2] * values["t"], ["t"])},
    )


def test_initial_values_follow_a_sweep(target):
    sol = solve(loaded(), params={"t": [1, 4]}, saveat=[0, 1], sensitivities=["t", "R1.k"], rtol=1e-9, **target)
    assert_allclose(sol.u, [[[2, 3], [2 / np.e, 3.25]], [[8, 9], [8 / np.e, 9.25]]], rtol=1e-7)
    assert_allclose(sol.sensitivities["t"], [[[2, 2], [2 / np.e, 2]]] * 2, rtol=1e-7)
    assert_allclose(sol.sensitivities["R1.k"], [[[0, 0], [0, 1]]] * 2, atol=1e-9)
    assert_allclose(sol["clock"], [[10, 11], [40, 44]])


@pytest.mark.parametrize(("u0", "start"), [(None, [8, 9]), ({"x": 5}, [5, 6]), ({"y": 0}, [8, 0]), ([1, 7], [1, 7])])
def test_states_that_are_set_win(kernel_on_host, u0, start):
    problem = loaded()
    assert solve(problem, params={"t": 4.0}, u0=u0, saveat=[0], **kernel_on_host).u.ravel().tolist() == start
    assert problem.start({"t": 4.0}, u0).tolist() == [*start, 10]


def test_a_users_functions_see_no_hidden_state(kernel_on_host):
    events = {"swap": Event.at([0], lambda t, u: u[::-1])}
    sol = solve(loaded(), events=events, summaries={"top": Summary.maximum()}, **kernel_on_host)
    assert_allclose(sol.summaries["top"], [[3, 2.25]])
    assert_allclose(sol["clock"], [[11]])


def test_a_declared_function_is_traced_once(kernel_on_host, monkeypatch):
    problem = loaded()
    solve(problem, **kernel_on_host)
    monkeypatch.delattr(model, "_trace")
    assert_allclose(solve(problem, params={"lambda": 2.0}, **kernel_on_host)["x"], 2 * np.exp(-2), rtol=1e-5)
    assert problem.call("rhs", 0, np.ones(3), {"R1.k": 7}) == [-1, 7, 1]
