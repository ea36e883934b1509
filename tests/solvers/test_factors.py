"""Gathering a model's constant factors."""

import operator
from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ODE, solve
from solvers.tracing import graph
from solvers.tracing.factors import with_gathered_factors
from solvers.tracing.interpreter import evaluate
from solvers.tracing.quotients import with_quotients
from solvers.tracing.scalarize import scalar_cost
from tests.solvers.test_sensitivities import CPU

U, SHARED, SWEPT = graph.variable("u", size=2), graph.given("shared"), graph.given("swept", shared=False)
NUMBERS = {"a": 0.7, "b": 1.9, "shared": 0.3, "swept": 2.3, "volume": 1e-3}
NODES = {"a": U[0], "b": U[1], "shared": SHARED, "swept": SWEPT, "volume": graph.const(NUMBERS["volume"])}
INPUTS = {U: np.array([NUMBERS["a"], NUMBERS["b"]]), SHARED: np.array([0.3]), SWEPT: np.array([2.3])}


def minus_negated(a, b):
    return a - (-b)


def both_negated(a, b):
    return -(-a + -b)


# All values are positive, so that no sum cancels.
OPERATIONS = st.sampled_from([operator.mul, operator.mul, operator.truediv, operator.add, minus_negated, both_negated])
TREES = st.recursive(st.sampled_from(list(NUMBERS)), lambda trees: st.tuples(OPERATIONS, trees, trees), max_leaves=12)


def value_of(tree, leaves):
    return leaves[tree] if isinstance(tree, str) else tree[0](value_of(tree[1], leaves), value_of(tree[2], leaves))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(TREES, min_size=1, max_size=3))
def test_it_gives_the_exact_value_to_a_few_roundings(trees):
    gathered = with_gathered_factors(with_quotients(graph.stack([value_of(tree, NODES) for tree in trees])))
    exact = [float(value_of(tree, {name: Fraction(x) for name, x in NUMBERS.items()})) for tree in trees]
    assert_allclose(evaluate([gathered], INPUTS)[0], exact, rtol=3e-15)


def test_a_rate_law_in_concentrations_takes_two_products():
    volume = NODES["volume"]
    rate = with_quotients(volume * SHARED * (U[0] / volume) * (U[1] / volume))
    assert (scalar_cost([rate]), scalar_cost([with_gathered_factors(rate)])) == (4, 2)


def test_what_a_comparison_reads_is_left_alone():
    problem = ODE(lambda t, u, k=0.1: [0 * u[0], 2 * (3 * u[0]) * (u[0] * k * 3 > u[0] * (k * 3))], [0.0, 0.0], (0, 1))
    starts = np.linspace(1, 2, 50)
    sol = solve(problem, u0=np.c_[starts, 0 * starts], method="euler", dt=1, **CPU)
    assert_array_equal(sol.u[:, 0, 1] > 0, starts * 0.1 * 3 > starts * (0.1 * 3))


def test_float32_keeps_the_order_that_keeps_its_terms_in_range():
    problem = ODE(lambda t, u, k=1e-24: -(k * u[0]) * u[0] * 2, [1e23], (0, 1))
    assert_allclose(solve(problem, dtype="float32", rtol=1e-5, **CPU).u.item(), 1e23 / 1.2, rtol=1e-4)
