import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import problems
from problems.own.rows import Rows
from solvers import ODE

DECAY = "def decay(t, u, k=1.0):\n    return -k * u\n"
PROBLEM = DECAY + "problem = ODE(decay, {'x': 1}, (0, 2))\n"
NETWORK = """
begin parameters
1 k 2.0
end parameters
begin species
1 A() 3
2 B() 0
end species
begin reactions
1 1 2 k
end reactions
"""


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (PROBLEM, "modle.py:problem", "no file modle.py .* did you mean model.py"),
        (PROBLEM, "model.py:problm", "did you mean 'problem'"),
        (PROBLEM, "model.py:decay", "decay is a function.* use model.py:problem"),
        (DECAY, "model.py:decay", r"problem = ODE\(decay, u0="),
        (DECAY, "model.py", "defines no ODE or SDE"),
        (PROBLEM + "other = problem", "model.py", "name one: model.py:problem, model.py:other"),
        ("x = 1\nx / 0", "model.py:x", r"model.py, line 3: ZeroDivisionError.*\n    x / 0"),
        ("def f(:", "model.py:f", "model.py, line 2: SyntaxError"),
        ("raise SystemExit(0)", "model.py:f", "line 2: the file exits.*__main__"),
        (DECAY + "p = ODE(decay, [1], (0,))", "model.py:p", "line 4: ValueError: tspan"),
        ("job = {'events': {}}", "model.py:job", "under the key 'problem'"),
        (PROBLEM + "job = dict(problem=problem, event={})", "model.py:job", "did you mean 'events'"),
        (PROBLEM + "job = dict(problem=problem, rtol=1)", "model.py:job", "goes on the command line"),
        (PROBLEM + "job = dict(problem=problem, events=[decay])", "model.py:job", "names to Event"),
        (PROBLEM + "job = dict(problem=problem, params={'K': 1})", "model.py:job", "did you mean 'k'"),
        (PROBLEM + "job = dict(problem=problem, params={'k': [1, 2]}, n=3)", "model.py:job", "k has 2, n has 3"),
    ],
)
def test_a_fault_is_named(write, text, name, message):
    write(text)
    with pytest.raises(ValueError, match=message):
        problems.get(name)


def test_a_dictionary_offers_events_and_a_sweep(write):
    write(
        PROBLEM + "dose = Event.at([1], lambda t, u, amount=1.0: u + amount)\n"
        "job = dict(problem=problem, events={'dose': dose}, params={'amount': [1, 2, 3], 'k': 4}, u0={'x': 5})\n"
        "if __name__ == '__main__':\n    raise SystemExit"
    )
    benchmark = problems.get("model.py:job")
    inputs = benchmark.sweep(2)
    assert benchmark.sizes == (3,) and list(benchmark.extras["events"]) == ["dose"]
    assert inputs["params"]["amount"].tolist() == [1, 3] and inputs["params"]["k"] == 4 and inputs["u0"] == [5]


def test_an_edited_file_is_read_again(write):
    write(PROBLEM)
    assert problems.get("model.py").problem is problems.get("model.py:problem").problem
    write(PROBLEM.replace("(0, 2)", "(0, 3)"))
    assert problems.get("model.py").problem.tspan == (0, 3)


def test_neighbours_may_share_our_names(write):
    write(DECAY, "problems.py")
    write("raise SystemExit('not the library')", "solvers.py")
    write("from problems import decay\nproblem = ODE(decay, [7], (0, 1))")
    assert problems.get("model.py").problem.u0 == [7] and sys.modules["problems"] is problems


def test_a_network_takes_its_span_from_its_name(write):
    write(NETWORK, "chain.net")
    benchmark = problems.get("chain.net:1:5")
    assert benchmark.problem.tspan == (1, 5) and problems.get("chain.net:1e2").problem.tspan == (0, 100)
    assert benchmark.problem.rhs(0, benchmark.problem.u0).tolist() == [-6, 6]
    for name in ("chain.net", "chain.net:soon", "chain.net:1:2:3", "chain.net:inf"):
        with pytest.raises(ValueError, match=r"chain\.net:100"):
            problems.get(name)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 40), st.integers(2, 90))
def test_resizing_keeps_each_row_whole_and_both_ends(rows, size):
    problem = ODE(lambda t, u, k=1.0, table=(0, 0): u, [0, -1], (0, 1))
    k = np.arange(rows, dtype=float)
    inputs = {"params": {"k": k, "table": np.column_stack([k, -k])}, "u0": {"u0": 2 * k}}
    found = Rows(problem, inputs, {}).resized(size)
    k = found["params"]["k"]
    assert (len(k), k[0], k[-1]) == (size, 0, rows - 1) and (np.diff(k) >= 0).all()
    assert (found["params"]["table"][:, 1] == -k).all() and found["u0"].tolist() == [[2 * x, -1] for x in k]
