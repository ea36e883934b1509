"""Large models whose equations all differ."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from solvers import ODE, solve
from solvers.tracing.graph import ordered
from solvers.tracing.interpreter import evaluate
from solvers.tracing.layers import compacted, in_layers
from solvers.tracing.sparse_jacobian import sparse_jacobian
from solvers.tracing.trace import TIME, state
from tests.solvers.traces import called, graph_of, value_of

STEPS = [
    lambda a, b, c: a + b - c + 1,
    lambda a, b, c: a - (b - 2 * c) - 0.5 * a * b,
    lambda a, b, c: -a * b,
    lambda a, b, c: a / (1 + b * b),
    lambda a, b, c: (2 + np.sin(a)) ** np.tanh(b),
    lambda a, b, c: np.where((a > 0.1) & (b < 2), c, 0.3),
    lambda a, b, c: np.interp(a, [-9, 0.05, 9], [1, b, 4]),
    lambda a, b, c: np.sum(np.tanh(np.array([a, b, c]))),
    lambda a, b, c: 3.0,
]
PLACE = st.integers(0, 99)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(STEPS), PLACE, PLACE, PLACE), min_size=1, max_size=20), st.integers(0, 100))
def test_layers_keep_a_programs_values_and_derivatives(program, seed):
    def rhs(t, u):
        known = [t, *u]
        for step, *places in program:
            known.append(step(*(known[place % len(known)] for place in places)))
        return known[-5:]

    t, *u = np.random.default_rng(seed).uniform(-1, 1, 5)
    graph = graph_of(rhs, 4)
    assert_allclose(value_of(in_layers(graph), t, u), called(rhs, t, u), rtol=1e-11, atol=1e-12)
    slopes = np.zeros((2, 10, 5))
    for found, vector in zip(slopes, (graph, in_layers(graph)), strict=True):
        if entries := sparse_jacobian(vector, [state(4), TIME]):
            found[entries.rows, entries.columns] = evaluate([entries.values], {state(4): u, TIME: t})[0]
    assert_allclose(*slopes, rtol=1e-10, atol=1e-11)


def metabolism(size):
    """Each rate is a random nest of saturations, inhibitions and products, and one species is a hub."""
    random = np.random.default_rng(size)
    factors = [lambda x, y: x / (0.5 + y), lambda x, y: x * np.exp(-y), lambda x, y: x * y, lambda x, y: x - x * y / 9]
    reactions = [
        (source, (source + 1) % size, 10 ** random.uniform(-1, 1), random.integers(4, size=(random.integers(1, 9), 2)))
        for source in range(size)
    ]

    def rhs(t, u, k=1.0):
        slopes = [0.0] * size
        for source, target, constant, nest in reactions:
            rate = constant * u[source]
            for factor, offset in nest:
                rate = factors[factor](rate, u[(source + offset) % size])
            slopes[source] -= rate
            slopes[target] += k * rate
            slopes[0] += rate / size
        return slopes

    return rhs


def test_the_code_grows_with_the_depth_alone():
    small, large = (len(ordered([compacted(graph_of(metabolism(size), size))])) for size in (200, 600))
    assert large < 1.2 * small < 400


def assert_agrees_with_scipy(**options):
    rhs, start = metabolism(300), np.linspace(0.5, 1, 300)
    sol = solve(ODE(rhs, start, (0, 0.2)), params={"k": [1, 0.5]}, **options)
    expected = solve_ivp(rhs, (0, 0.2), start, "DOP853", args=(0.5,), rtol=1e-10, atol=1e-12).y[:, -1]
    assert_allclose(sol.u[1, 0], expected, rtol=1e-4)


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_a_large_irregular_model(kernel, method):
    assert_agrees_with_scipy(method=method, **kernel)


def test_a_team_appends_in_place(kernel_on_host):
    assert_agrees_with_scipy(method="rodas5p", **kernel_on_host)


@pytest.mark.gpu
def test_so_does_numbas():
    assert_agrees_with_scipy(method="rodas5p", backend="numba", device="cuda")
