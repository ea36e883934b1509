"""Every operation has a derivative, a rule for its jumps and one for its bounds, and each is right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from solvers import ODE, lookup, solve
from solvers.tracing.derivatives import differentiate
from solvers.tracing.graph import apply, cast, const, given, make, ordered, variable, where
from solvers.tracing.interpreter import evaluate
from solvers.tracing.intervals import enclose
from solvers.tracing.jumps import switches_of
from solvers.tracing.operations import CHOICES, COMPARISONS, IN_MODELS, INFIX, REAL, Op, complete

CPU = {"backend": "numba", "device": "cpu"}
BINARY = {*INFIX, *CHOICES, Op.QUOTIENT, Op.POW, Op.FMOD, Op.HYPOT, Op.COPYSIGN, Op.ATAN2}
EACH = pytest.mark.parametrize("op", sorted(IN_MODELS))


def expression(op, a, b):
    """A number that `op` makes of two others."""
    if op in (Op.AND, Op.OR, Op.XOR, Op.NOT, Op.CAST, *COMPARISONS):
        logical = {Op.NOT: ~(a < b), Op.CAST: a < b}.get(op)
        if logical is None:
            logical = apply(op, a, b) if op in COMPARISONS else apply(op, a < b, b < 0)
        return cast(logical, REAL) * a
    if op == Op.WHERE:
        return where(a < b, a * a, a * b)
    return apply(op, a, b) if op in BINARY else apply(op, a)


def points(count):
    return np.random.default_rng(0).uniform(-2.5, 2.5, (count, 2))


def test_an_unknown_operation_and_a_missing_rule_are_errors():
    with pytest.raises(ValueError, match="gamma"):
        make("gamma", (const(1),), None, REAL, 1)
    with pytest.raises(NotImplementedError, match="copysign"):
        complete(dict.fromkeys(IN_MODELS - {Op.COPYSIGN}))


@EACH
@pytest.mark.parametrize("shared", [True, False], ids=["shared", "swept"])
def test_the_derivative_is_the_finite_difference(op, shared):
    a, b = (given(name, shared=shared) for name in "ab")
    y, step, checked = expression(op, a, b), 1e-6, 0
    (tangent,) = differentiate([y], {a: {0: const(1)}, b: {1: const(1)}})
    for point in points(30):
        slopes = evaluate([tangent.get(k, const(0)) for k in range(2)], dict(zip((a, b), point, strict=True)))
        for slope, move in zip(slopes, step * np.eye(2), strict=True):
            above, below = (evaluate([y], dict(zip((a, b), x, strict=True)))[0] for x in (point + move, point - move))
            if np.isfinite(above - below):
                assert_allclose(slope, (above - below) / (2 * step), rtol=1e-5, atol=1e-8)
                checked += 1
    assert checked > 8


@EACH
def test_it_is_smooth_and_within_its_bounds_until_it_switches(op):
    t, far, start, checked = variable("t"), variable("far"), variable("start"), 0
    a, b = start + t, start * start - 1.5 - 0.7 * t
    y = expression(op, a, b)
    switches = [switch for node in ordered([y]) for switch in switches_of(node)]
    ((low, high),) = enclose([y], t, (t, far))
    for first, _ in points(12):
        at_start = {start: first, t: 0.0, far: 0.6}
        bounds = evaluate([low, high], at_start)
        walls = [evaluate([s.x - s.down, s.x + s.up], at_start) for s in switches]
        for time in np.linspace(0, 0.6, 13):
            value, *xs = evaluate([y, *(s.x for s in switches)], {start: first, t: time})
            if not all(down <= x <= up for x, (down, up) in zip(xs, walls, strict=True)):
                break
            if not np.isnan([value, *bounds]).any():
                assert bounds[0] - 1e-12 <= value <= bounds[1] + 1e-12
                checked += 1
    assert checked > 10


KNOTS, HEIGHTS = np.array([0.0, 1, 3]), np.array([1.0, 4, 2])
TABLES = {
    "scaled values": lambda t, u, k=2.0: np.interp(t, KNOTS, k * HEIGHTS),
    "one value": lambda t, u, k=2.0: np.interp(t, KNOTS, [0, k, 0]),
    "grid": lambda t, u, k=2.0: np.interp(t, [0, k, 4], HEIGHTS),
    "point": lambda t, u, k=2.0: np.interp(k * u[0], KNOTS, HEIGHTS),
    "two axes": lambda t, u, k=2.0: lookup([KNOTS, KNOTS], k * np.outer(HEIGHTS, HEIGHTS), t, 0.5),
    "product": lambda t, u, k=2.0: (np.array([[k, 1], [0, k * k]]) @ [t, u[0]]).sum() / 10,
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("k", [2.0, [2.0, 2.0]], ids=["shared", "swept"])
def test_sensitivities_reach_into_tables(name, k):
    problem, tight = ODE(TABLES[name], [0.1], (0, 3)), {"rtol": 1e-13, "atol": 1e-13, **CPU}
    found = solve(problem, params={"k": k}, sensitivities=["k"], **tight).sensitivities["k"]
    above, below = solve(problem, params={"k": [2.001, 1.999]}, **tight).u[:, 0, 0]
    assert_allclose(found, (above - below) / 2e-3, rtol=1e-5)


@pytest.mark.parametrize("jump", [lambda x: np.copysign(1, x), np.sign, np.floor, lambda x: x % 1, lambda x: x > 0])
def test_a_jump_that_moves_with_the_parameter(jump):
    found = solve(ODE(lambda t, u, k=0.5: 1.0 * jump(k - t), [0], (0, 1)), sensitivities=["k"], **CPU).sensitivities
    assert_allclose(found["k"], float(jump(0.5)) - float(jump(-0.5)), atol=1e-9)
