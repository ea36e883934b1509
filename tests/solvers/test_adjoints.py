"""Random graphs, whose tangents must match differences, and whose adjoints must be the tangents' transposes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from solvers import ODE, Event
from solvers.tracing.adjoints import pull_back
from solvers.tracing.graph import (
    apply,
    cast,
    concat,
    const,
    gather,
    matvec,
    reduce,
    sparse_matvec,
    take,
    variable,
    where,
)
from solvers.tracing.interpreter import evaluate
from solvers.tracing.operations import INT, Op
from solvers.tracing.tangents import along, along_each
from tests.solvers.test_gradients import MODES, gradient_of, random_cotangents

X, P = variable("x", size=4), variable("p", size=3)


def resized(node, size, random):
    return gather(node, random.integers(node.size, size=size))


# Each makes a node from two others of one size.
RULES = [
    lambda a, b, random: a * b - a,
    lambda a, b, random: a[0] * b + b[a.size - 1],
    lambda a, b, random: a / (2 + b * b),
    lambda a, b, random: apply(Op.TANH, a) + apply(Op.POW, 1 + a * a, apply(Op.SIN, b)),
    lambda a, b, random: where(a > 0.01, b * apply(Op.SQRT, a), apply(Op.MAXIMUM, b, 0.3)),
    lambda a, b, random: resized(concat([a, const([1.5, 2]), b]), 5, random),
    lambda a, b, random: reduce(list(map(Op, ["add", "mul", "maximum"]))[random.integers(3)], concat([a, b + 0.1]), 2),
    lambda a, b, random: matvec(resized(a, 3 * b.size, random), b),
    lambda a, b, random: sparse_matvec(random.integers(3, size=5), random.integers(a.size, size=5), np.arange(5), 3, a),
    lambda a, b, random: take(concat([a, b]), cast(b[0] > 0.02, INT)),
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(RULES), min_size=1, max_size=6), st.integers(0, 2**32))
def test_tangents_and_adjoints_of_random_graphs(rules, seed):
    random, nodes = np.random.default_rng(seed), [X, P]
    for rule in rules:
        nodes.append(rule(nodes[-1], resized(nodes[random.integers(len(nodes))], nodes[-1].size, random), random))
    output = concat(nodes[2:])
    point, rates = ({leaf: random.normal(size=leaf.size) for leaf in (X, P)} for _ in range(2))
    weights = random.normal(size=output.size)

    def value(node, length=0.0):
        return np.atleast_1d(evaluate([node], {leaf: point[leaf] + length * rates[leaf] for leaf in point})[0])

    tangent = value(along(output, {leaf: const(rate) for leaf, rate in rates.items()}))
    assert_allclose(tangent, (value(output, 1e-6) - value(output, -1e-6)) / 2e-6, rtol=1e-5, atol=1e-6)
    cotangents = pull_back([(output, const(weights))], [X, P]).of
    assert_allclose(sum(value(node) @ rates[leaf] for leaf, node in cotangents.items()), weights @ tangent, atol=1e-10)
    of_state = np.outer([1 / rates[P][0], 0, 0], rates[X])
    each = value(along_each(output, X, const(of_state), [(P, i) for i in range(3)]))
    assert_allclose(rates[P] @ each.reshape(3, -1), tangent, atol=1e-9)


@pytest.mark.parametrize("x", [-1.0, 0.0, 800.0])
def test_what_is_undefined_or_infinite_but_does_not_matter_leaves_no_nan(x):
    output = where(X[0] > 0, P[0] * (1 + apply(Op.SQRT, X[0])), P[1]) + 1 / (1 + P[2] * apply(Op.EXP, X[0]))
    found = evaluate([pull_back([(output, const(1))], [P]).of[P]], {X: [x] * 4, P: [1, 1, 1]})[0]
    assert_allclose(found, [1 + np.sqrt(x), 0, 0] if x > 0 else [0, 1, -np.exp(x) / (1 + np.exp(x)) ** 2])


def pendulum(t, u, k=(1.0, 0.1, 0.5)):
    return [u[1], -k[0] * np.sin(u[0]) - k[1] * u[1] + k[2] * np.cos(t)]


WALL = {"wall": Event(lambda t, u, k: u[0] + k[1], direction=-1, action=lambda t, u, k: [u[0], 0.2 - k[2] * u[1]])}


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([-4.0, 5.0]))
def test_the_two_modes_agree_to_rounding_with_fixed_steps(seed, end):
    random = np.random.default_rng(seed)
    arguments = {
        "params": {"k": random.uniform([0.5, 0, 0.3], [2, 0.3, 0.9], (6, 3))},
        "u0": random.uniform(0.2, 1, (6, 2)),
        "saveat": np.sort(random.uniform(size=(6, 5))) * end,
        "events": WALL if end > 0 else None,
    }
    problem, settings = ODE(pendulum, [0, 0], (0, end)), {"method": "rk4", "dt": 0.1, "sensitivities": ["k", "u0"]}
    forward, reverse = (gradient_of(problem, mode, **arguments, **settings) for mode in MODES)
    expected, found = (gradient.pull_back(None, random_cotangents(forward)) for gradient in (forward, reverse))
    for name in expected:
        assert_allclose(found[name], expected[name], rtol=1e-9, atol=1e-11)
