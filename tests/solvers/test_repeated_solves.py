"""What a solve reuses from earlier ones must never show in its result."""

import functools
import inspect
import math
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ODE, SDE, Event, SolverWarning, Summary, lookup, memo, model, prepare, solve
from solvers.problem import parameter_defaults
from solvers.request import Request
from solvers.stepping.timetable import timetable_of
from solvers.tracing.interpreter import evaluate
from solvers.tracing.snapshot import MOST_BYTES, snapshot
from solvers.tracing.trace import TIME, state

DEFAULTS = {name: argument.default for name, argument in inspect.signature(prepare).parameters.items()}
RHS = "def rhs(t, u): return {} * u\n".format


def traced(problem, **arguments):
    return model.trace_model(Request(problem, DEFAULTS | arguments))


def rate(problem, **arguments):
    return evaluate([traced(problem, **arguments).system.rhs], {TIME: 0.0, state(1): 1.0})[0]


def script(source):
    """The globals of a user's script, which has a module of its own called `config`."""
    scope = {"np": np, "math": math, "functools": functools, "types": types, "lookup": lookup, "__name__": "script"}
    scope["config"] = types.ModuleType("config")
    exec(source, scope)
    return scope


@pytest.fixture
def traces(monkeypatch):
    """The requests that had to be traced."""
    requests, trace = [], model._trace
    monkeypatch.setattr(model, "_trace", lambda request: requests.append(request) or trace(request))
    return requests


CLOSURE = "def make(k):\n def rhs(t, u): return k * u\n return rhs\nrhs = make(2.0)"
# A script whose rate is 2, and a change that makes it 3.
COMPARABLE = {
    "global": (RHS("k") + "k = 2.0", "k = 3.0"),
    "global in a comprehension": (RHS("sum([k for _ in range(1)])") + "k = 2", "k = 3"),
    "sign of zero": (RHS("(2.5 + math.copysign(0.5, k))") + "k = -0.0", "k = 0.0"),
    "type": (RHS("(2 + isinstance(k, bool))") + "k = 1", "k = True"),
    "cell": (CLOSURE, "rhs.__closure__[0].cell_contents = 3.0"),
    "code": (RHS("2"), "rhs.__code__ = (lambda t, u: 3 * u).__code__"),
    "array": (RHS("k[1]") + "k = np.array([1.0, 2.0])", "k[1] = 3"),
    "array behind a view": (RHS("k[0]") + "whole = np.array([1.0, 2.0]); k = whole[1:]", "whole += 1"),
    "array's shape": (RHS("len(k)") + "k = np.ones((2, 3))", "k.resize(3, 2)"),
    "list": (RHS("k[0]") + "k = [2.0]", "k[0] = 3.0"),
    "list's length": (RHS("len(a)") + "a = [b := [None], None]", "a.append(b.pop())"),
    "nested": (RHS("k['a'][0][0]") + "k = {'a': (np.array([2.0]),)}", "k['a'][0][0] = 3"),
    "dictionary's key": (RHS("k.get('a', 3)") + "k = {'a': 2}", "k['b'] = k.pop('a')"),
    "helper": (RHS("f()") + "def f(): return 2", "def f(): return 3"),
    "helper's global": (RHS("f()") + "def f(): return g()\ndef g(): return k\nk = 2", "k = 3"),
    "helper's default": (RHS("f()") + "def f(k=2): return k", "f.__defaults__ = (3,)"),
    "helper's keyword default": (RHS("f()") + "def f(*, k=2): return k", "f.__kwdefaults__['k'] = 3"),
    "helper in a list": (RHS("fs[0]()") + "fs = [lambda: k]; k = 2", "k = 3"),
    "recursive helper": (RHS("f(2)") + "def f(n): return f(n - 1) if n else k\nk = 2", "k = 3"),
    "partial": (RHS("f()") + "f = functools.partial(lambda k: k[0], k := [2])", "k[0] = 3"),
    "shadowed builtin": (RHS("abs(2)"), "def abs(x): return 3"),
    "library function": (RHS("f(2.5)") + "f = np.floor", "f = np.ceil"),
    "table": (RHS("lookup([[0, 1]], k, t)") + "k = np.array([2.0, 2.0])", "k += 1"),
    "module's attribute": (RHS("np.linalg.norm([config.k])") + "config.k = 2", "config.k = 3"),
    "module's helper": (RHS("config.f()") + "exec('k = 2\\ndef f(): return k', vars(config))", "config.k = 3"),
    "object": (RHS("p.k") + "p = types.SimpleNamespace(k=2)", "p.k = 3"),
    "method": ("class P:\n k = 2\n def f(self, t, u): return self.k * u\nrhs = P().f", "P.k = 3"),
    "instance": (
        RHS("p.f()") + "class P:\n def __init__(s): s.k = [2]\n def f(s): return s.k[0]\np = P()",
        "p.k[0] = 3",
    ),
    "base class": (RHS("p.k") + "class B: k = 2\nclass P(B): pass\np = P()", "B.k = 3"),
    "new attribute": (RHS("p.k") + "class P: k = 2\np = P()", "p.k = 3"),
    "property": (RHS("p.k") + "class P: k = property(lambda s: k)\np = P(); k = 2", "k = 3"),
    "static method": (RHS("p.f()") + "class P: f = staticmethod(lambda: k)\np = P(); k = 2", "k = 3"),
    "callable": ("class P:\n def __call__(s, t, u): return k * u\nrhs = P(); k = 2", "k = 3"),
    "slot": (RHS("p.k") + "class P: __slots__ = ('k',)\np = P(); p.k = 2", "p.k = 3"),
    "named tuple": (RHS("p.k[0]") + "import typing\nclass P(typing.NamedTuple): k: list\np = P([2])", "p.k[0] = 3"),
    "dataclass": (RHS("p.k") + "from dataclasses import *\n@dataclass\nclass P: k: float = 2\np = P()", "p.k = 3"),
}
INCOMPARABLE = {
    "class method": (RHS("p.f()") + "class P: k = 2; f = classmethod(lambda c: c.k)\np = P()", "P.k = 3"),
    "subclass of a list": (RHS("p[0]") + "class P(list): pass\np = P([2])", "p[0] = 3"),
    "deque": (RHS("p[0]") + "import collections\np = collections.deque([2])", "p[0] = 3"),
    "class": (RHS("P.k") + "class P: k = 2", "P.k = 3"),
    "subclass of a number": (RHS("x.k") + "class X(float): k = 2\nx = X()", "X.k = 3"),
    "function's attribute": (RHS("fs[0].k") + "fs = [lambda: 0]; fs[0].k = 2", "fs[0].k = 3"),
    "special attribute": (RHS("fs[0].__globals__['k']") + "fs = [lambda: 0]; k = 2", "k = 3"),
    "view's base": (RHS("k.base[0]") + "whole = np.array([2.0, 0]); k = whole[1:]", "whole[0] = 3"),
    "array of objects": (RHS("k[0][0]") + "k = np.empty(1, object); k[0] = [2]", "k[0][0] = 3"),
    "large array": (RHS("k[0]") + f"k = np.full({MOST_BYTES // 8 + 1}, 2.0)", "k[0] = 3"),
    "long list": (RHS("k[0]") + "k = [2] * 10_000", "k[0] = 3"),
    "module as a value": (RHS("(lambda m: m.k)(config)") + "config.k = 2", "config.k = 3"),
    "module chosen by a test": (RHS("(config if len('a') else np).e") + "config.e = 2", "config.e = 3"),
    "module's __getattr__": (RHS("config.k") + "config.__getattr__ = lambda name: k; k = 2", "k = 3"),
    "getattr": (RHS("getattr(config, 'k')") + "config.k = 2", "config.k = 3"),
    "import": ("def rhs(t, u):\n from config import k\n return k * u\nconfig.k = 2", "config.k = 3"),
    "Python ufunc": (RHS("f(0)") + "f = np.frompyfunc(lambda x: k, 1, 1); k = 2", "k = 3"),
}


@pytest.mark.parametrize("case", COMPARABLE | INCOMPARABLE)
def test_a_changed_model_is_traced_again(case, traces, monkeypatch):
    source, change = (COMPARABLE | INCOMPARABLE)[case]
    scope = script(source)
    monkeypatch.setitem(sys.modules, "config", scope["config"])
    problem = ODE(scope["rhs"], [1], (0, 1))
    assert rate(problem) == rate(problem) == 2
    assert len(traces) == (1 if case in COMPARABLE else 2)
    exec(change, scope)
    assert rate(problem) == 3


@pytest.mark.parametrize(
    "source",
    [
        RHS("np.random.rand()"),
        RHS("np.loadtxt('k.txt')"),
        RHS("np.load('k.npy')"),
        RHS("float(open('k.txt').read())"),
        RHS("time.time()") + "import time",
        RHS("random()") + "from random import random",
        RHS("next(k)") + "k = iter([1, 2])",
        RHS("chance.random()") + "import random; chance = random.Random()",
        RHS("chance.random()") + "chance = np.random.default_rng()",
        RHS("next(k)") + "k = (x for x in [1, 2])",
        RHS("undefined"),
        "def rhs(t, u): print(t)",
        "def rhs(t, u):\n global k\n k = 1",
        "def rhs(t, u): config.k = 1",
        "def make(k):\n def rhs(t, u):\n  nonlocal k\n  k += 1\n return rhs\nrhs = make(0)",
    ],
)
def test_a_function_that_touches_the_outside_has_no_snapshot(source):
    assert snapshot([script(source)["rhs"]]) is None


def test_parameters_that_are_compiled_in_are_compared():
    def rhs(t, u, count=2, mode="a", rates=None):
        return sum(u for _ in range(count)) * rates[mode]

    rates = {"a": 1, "b": 10}
    problem = ODE(rhs, [1], (0, 1), {"rates": rates})
    assert [rate(problem, params=params) for params in ({}, {"count": 3}, {"mode": "b"}, {})] == [2, 3, 20, 2]
    rates["a"] = 4
    assert rate(problem) == 8


def decay(t, u, k=1.0):
    return -k * u


def low(t, u):
    return u[0] - 0.5


def test_new_numbers_need_no_trace(traces):
    problem = ODE(lambda t, u, k=1.0: -k * np.sin(u), [1], (0, 1))
    for arguments in ({}, {"params": {"k": 2.0}}, {"u0": [[2], [3]]}, {"tspan": (1, 2)}, {"dt": 0.1}, {"rtol": 1e-3}):
        traced(problem, **arguments)
    assert len(traces) == 1


def test_all_that_shapes_a_model_tells_it_from_the_others():
    problem = ODE(decay, [1], (0, 1))
    events = [Event(low), Event(decay), Event(low, direction=1), Event(low, record=1), Event(low, terminal=True)]
    events += [Event(low, action=decay), Event.at([0.5], decay)]
    summaries = [Summary.mean(), Summary.maximum(), Summary.mean(low), Summary.mean(window=(0, 0.5))]
    models = [
        *(traced(problem, **x) for x in ({}, {"dtype": "float32"}, {"params": {"k": [1.0]}}, {"sensitivities": "k"})),
        *(traced(problem, events={"e": event}) for event in events),
        *(traced(problem, summaries={"s": summary}) for summary in summaries),
        traced(ODE(decay, [1, 1], (0, 1))),
        traced(ODE(decay, [1, 1], (0, 1), {"k": [1.0, 2.0]})),
        traced(ODE(decay, [1], (0, 1), mass=[2])),
        traced(SDE(decay, decay, [1], (0, 1)), dt=0.1),
        traced(SDE(decay, low, [1], (0, 1)), dt=0.1),
    ]
    assert len(set(models)) == len(models)


@pytest.mark.parametrize("steps", [{"rtol": 1e-9}, {"dt": 0.01}])
def test_arrays_may_be_changed_between_solves(kernel_on_host, steps):
    k, tspan, saveat = np.array(1.0), np.array([0.0, 2.0]), np.array([0.5, 1.0])
    arguments = {"params": {"k": k}, "tspan": tspan, "saveat": saveat, **steps, **kernel_on_host}
    problem = ODE(decay, [1], (0, 1))
    for array in (k, tspan, saveat, problem.u0):
        for change in (0, 0.25, -0.25):
            array += change
            sol = solve(problem, **arguments)
            assert_array_equal(sol.t, saveat)
            assert_allclose(sol.u[0, :, 0], problem.u0 * np.exp(-k * (saveat - tspan[0])), rtol=1e-7)
            sol.t[:] = sol.u[:] = -1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rtol": 1e-9}, "below what float32 can reach"),
        ({"tstops": [0.5, 0.5 + 1e-9]}, "cannot tell the stop at t = 0.5"),
        ({"tspan": (1e6, 1e6 + 1)}, "holds too coarsely"),
        ({"sensitivities": "k"}, "the model switches"),
    ],
)
def test_a_warning_is_given_every_time(kernel_on_host, arguments, message):
    problem = ODE(lambda t, u, k=1.0: [np.where(u[0] > k, t, 1.0), u[1]], [0, 0], (0, 1), mass=[1, 0])
    for _ in range(2):
        with pytest.warns(SolverWarning, match=message):
            prepare(problem, dtype="float32", method="rodas4", **arguments, **kernel_on_host)


@pytest.mark.parametrize(
    "arguments",
    ["t, u", "t=0, u=1, a=2", "t, u, /, a, b=2, c=3", "t, u, a=1, *rest, **more", "t, u, a=1, *, b, c=3", "t, u, a, b"],
)
def test_defaults_are_read_as_inspect_reads_them(arguments):
    function = script(f"def f({arguments}): local = 1")["f"]
    named = [a for a in inspect.signature(function).parameters.values() if len(a.name) == 1][2:]
    assert list(parameter_defaults(function, "f").items()) == [(a.name, a.default) for a in named]


@pytest.mark.parametrize(("tspan", "kept"), [((0, 1), True), ([(0, 1), (0, 2)], False)])
def test_only_the_timetable_of_a_shared_span_is_kept(tspan, kept):
    first, second = (Request(ODE(decay, [1], (0, 1)), DEFAULTS | {"tspan": tspan}) for _ in range(2))
    assert (timetable_of(first) is timetable_of(second)) == kept


def test_by_value_keeps_its_own_copy_of_small_arrays_only():
    same = memo.by_value(lambda x: x)
    small, large = np.zeros(2), np.zeros(memo.MOST_BYTES)
    kept = same(small)
    small += 1
    assert same(np.zeros(2)) is kept
    assert kept.tolist() == [0, 0]
    assert same(np.zeros((2, 1))).shape == (2, 1)
    assert same(np.zeros(2, int)).dtype == int
    assert same(large) is large


def test_a_memo_stays_small():
    numbers = memo.Memo()
    for i in range(3 * memo.MOST_ENTRIES):
        numbers.keep(i, i)
        assert numbers[i] == i
        assert len(numbers) <= memo.MOST_ENTRIES
