"""The graph must mean what the Python means. NumPy on the untraced function is the oracle."""

import collections
import functools
import math
from math import exp

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import zeros
from numpy.testing import assert_allclose

from solvers import ODE, SolverWarning, TraceError, solve
from solvers.methods.system import jacobian
from solvers.problem import parameter_defaults
from solvers.tracing.graph import const, stack
from solvers.tracing.interpreter import evaluate
from solvers.tracing.scalarize import scalarize
from solvers.tracing.trace import TIME, Parameter, Tracer, state
from solvers.tracing.vectorize import vectorize

MATRIX = np.array([[2, 0, -1], [0.5, 3, 0], [0, 1, 4]])
POINTS = np.random.default_rng(0).uniform(-2, 2, (12, 3))
Rates = collections.namedtuple("Rates", "up down")


def assigned(t, u):
    du = zeros(3)
    du[0], du[1:] = exp(u[1]), u[:2] * t
    du += 1
    du[u < 0] = 7
    return du


def branching(t, u):
    if u[0] > 0 and not u[1] > 1:
        return u
    if u[2] == u[1] or 0 < u[2] < 1:
        return [1, 2, 3]
    return [max(u[0], u[1], 0), min(u), abs(u[2]) if t else 0]


def looping(t, u, count=3, order=(2, 0, 1), k=(1.0, 2.0, 3.0)):
    return [k[i] * u[order[i]] for i in range(count)]


def importing(t, u):
    import math as m

    from numpy import array

    return array([m.sin(u[0]), m.log(2 + u[1] ** 2, 3), float(u[2])], dtype=float)


def scattering(t, u):
    du = np.empty_like(u)
    du[:] = 0
    np.add.at(du, [0, 0, 2], u)
    scale = MATRIX[0].copy()
    scale *= u
    return du + scale


def hill(x, n=2.5):
    return math.pow(abs(x), n) / (1 + math.fabs(x) ** n)


class Model:
    gain = 3.0

    def part(self, x):
        return math.tanh(self.gain * x)

    def __call__(self, t, u):
        return np.array([self.part(x) for x in u])


def closure(k):
    def helper(x):
        return math.cos(k * x)

    return lambda t, u: [helper(x) for x in u]


MODELS = [
    assigned,
    branching,
    looping,
    importing,
    scattering,
    Model(),
    Model().__call__,
    closure(2),
    functools.partial(looping, count=3),
    lambda t, u, p=Rates(1, 2), mode="up": getattr(p, mode) * u,  # noqa: B008
    lambda t, u: [hill(x) for x in u],
    lambda t, u: MATRIX @ u + u @ MATRIX + MATRIX.dot(u) + np.dot(u, u) + u.dot(MATRIX),
    lambda t, u, W=MATRIX: np.tanh(W @ np.tanh(W.T @ u)) + (W @ W)[0],
    lambda t, u: np.roll(u, 1) * u[::-1] - u[[0, 0, 2]] + np.diff(u, prepend=0) + np.cumsum(u),
    lambda t, u: (u[:, None] - u[None, :]).sum(axis=0) + np.outer(u, u).mean(axis=1) + u.prod() + np.max(u) + np.var(u),
    lambda t, u: np.concatenate([[t], u[1:]]) + np.hstack([u[0], u[:2]]) + np.r_[u[1:], 1] + np.append(u[:2], t),
    lambda t, u: np.stack([u, 2 * u]).T.reshape(-1)[:3] + np.pad(u[:1], 1) + np.tile(u[0], 3) + np.full(3, u[1]),
    lambda t, u: (
        np.where(u > 0, u, 0.1 * u) + np.clip(u, -1, 1) + u.clip(min=0) + np.select([u < -1, u > 1], [u, -u], 5)
    ),
    lambda t, u: (
        (u > 0) * 2 + (u > 1).astype(float) - ((u > 0) & ~(u > 1)) + np.sum(u > 0) + np.any(u > 1) + np.all(u > -1)
    ),
    lambda t, u: (
        u % 0.7 + u % -0.7 + u // 0.3 + np.sign(u) + np.ceil(u) + np.round(3 * u) + np.trunc(u) + round(u[0], 1)
    ),
    lambda t, u: u**2 + u**-3 + abs(u) ** 1.5 + abs(u) ** -0.5 + 2**u + u**0 + np.cbrt(u) + np.square(u) + (+u),
    lambda t, u: np.linalg.norm(u) + np.linalg.norm([u[0], 1], 1) + np.cross(u, MATRIX[0]) + np.polyval([1, 2, 3], u),
    lambda t, u: np.linalg.solve(MATRIX + np.diag(u), u) + np.linalg.inv(MATRIX) @ u + np.einsum("ij,j->i", MATRIX, u),
    lambda t, u: (
        scipy.special.erf(u) + scipy.special.expit(u) + np.logaddexp(u, 1) + np.heaviside(u, 0.5) + np.deg2rad(u)
    ),
    lambda t, u: np.interp(u, [-1, 0, 1.5], [3, 1, 2], left=-5) + np.interp(0.3, [0, 1, 2], u),
    lambda t, u: np.sin([u[0], u[1], 1]) + np.sum([u[0], t]) + sum(u) + np.float64(u[0]) + np.arange(3, dtype=float),
    lambda t, u: (
        np.divide(1, u, out=np.zeros_like(u), where=u > 0) + np.fmax(u, np.nan) + np.asarray(u) + np.atleast_1d(t)
    ),
]


def trace(function):
    defaults = parameter_defaults(function, "rhs")
    parameters = {
        name: Parameter(value) if isinstance(value, (str, Rates)) else Parameter.numeric(name, value, shared=True)
        for name, value in defaults.items()
    }
    node, _ = Tracer(np.ones(3), (0, 1), parameters)("rhs", function, list(defaults))
    return node, {p.node: p.example for p in parameters.values() if p.node is not None}


@pytest.mark.parametrize("function", MODELS)
def test_what_scipy_users_write(function):
    node, known = trace(function)
    scalars = stack(scalarize([node])[0])
    for u in POINTS:
        for found in evaluate([node, scalars, *vectorize([scalars])], {**known, TIME: 0.4, state(3): u}):
            assert_allclose(found, function(np.float64(0.4), u.copy()), rtol=1e-12, atol=1e-14)


def test_tracing_patches_no_module():
    trace(assigned)
    assert (exp, zeros, math.sin.__module__) == (math.exp, np.zeros, "math")


def test_array_expressions_stay_array_operations():
    node, _ = trace(lambda t, u, W=MATRIX: np.tanh(W @ np.roll(u, 1)))
    assert (node.op, node.args[0].op, node.args[0].args[1].op) == ("tanh", "matvec", "gather")


def test_arithmetic_is_not_reassociated():
    node, _ = trace(lambda t, u: ((t + u) - t) - u)
    assert (evaluate([node], {TIME: 1e17, state(3): np.ones(3)})[0] == -1).all()


UNARY = "sqrt exp expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh abs floor"


def every_function(t, u):
    x, y = u[:2]
    unary = [getattr(np, name)(x) for name in UNARY.split()] + [np.arccosh(1 + x), math.erf(x), math.erfc(x), -x]
    binary = [f(x, y) for f in (np.power, np.hypot, np.arctan2, np.fmod, np.maximum, np.minimum, np.fmax, np.fmin)]
    return [*unary, *binary, np.copysign(x, -y), x / y, 3 / y, (x < y) ^ (x > 0.5), max(x, 0.5), min(x, np.inf)]


@pytest.mark.parametrize(("dtype", "rounding"), [("float32", 1e-6), ("float64", 1e-14)])
def test_every_operation_on_every_back_end(target, dtype, rounding):
    points = np.array([[0.25, 0.75], [0.625, 0.5]])
    size = len(every_function(0, points[0]))
    problem = ODE(lambda t, u, at=(0.5, 0.25): every_function(t, at), np.zeros(size), (0, 1))
    sol = solve(problem, params={"at": points}, method="euler", dt=1, dtype=dtype, **target)
    assert_allclose(sol.u[:, 0], np.array([every_function(0, point) for point in points], float), rtol=rounding)


def test_division_and_roots_are_correctly_rounded(target):
    random = np.random.default_rng(0)
    quotients, b = random.normal(size=(2, 20_000)) * 10.0 ** random.integers(
        [[-90], [-195]], [[90], [195]], (2, 20_000)
    )
    a = quotients * b * random.random(b.size)
    a[:8], b[:8] = [0, 1, -1, 1, 4, 1e-300, 1e300, 0], [1, 0, 0, np.inf, 1e-300, 1e-305, 1e305, 0]

    def rhs(t, u, a=1.0, b=1.0):  # infinity and NaN would fail the trajectory
        return [np.where(np.isnan(x), -7, np.clip(x, -1e305, 1e305)) for x in (a / b, np.sqrt(b))]

    sol = solve(ODE(rhs, [0, 0], (0, 1)), params={"a": a, "b": b}, method="euler", dt=1, **target)
    with np.errstate(all="ignore"):
        expected = np.transpose(rhs(0, 0, a, b))
    # The array libraries answer for their own rounding.
    assert_allclose(sol.u[:, 0], expected, rtol=5e-16 if target["backend"] in ("jax", "torch") else 0)


def test_float32_arithmetic_stays_float32(target):
    problem = ODE(lambda t, u: (u * 0.5 + 2.0**-30) - u * 0.5, [1], (0, 2**30))
    assert solve(problem, method="euler", dt=2**30, dtype="float32", **target).u.item() == 1


def slopes(node, u):
    rows = jacobian(node, 3)
    return evaluate([stack([row.get(j, const(0)) for row in rows for j in range(3)])], {TIME: 0.0, state(3): u})[0]


def test_every_derivative_against_differences():
    node, _ = trace(every_function)
    u, step = np.array([0.3, 0.7, 0]), 1e-6
    differences = [np.array(every_function(0, u + d), float) - every_function(0, u - d) for d in step * np.eye(3)]
    assert_allclose(slopes(node, u).reshape(-1, 3), np.transpose(differences) / (2 * step), atol=1e-8)


expressions = st.recursive(
    st.sampled_from(["x", "y", "z", "2", "0.5", "1", "0"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("({} / (2 + sin({})))".format, inner, inner)
        | st.builds("{}({})".format, st.sampled_from(["sin", "cos", "tanh", "atan", "-"]), inner)
    ),
    max_leaves=12,
)


@settings(max_examples=40)
@given(st.lists(expressions, min_size=3, max_size=3))
def test_random_expressions_and_their_derivatives_against_sympy(texts):
    sympy = pytest.importorskip("sympy")
    node, _ = trace(eval(f"lambda t, u: (lambda x, y, z: [{', '.join(texts)}])(*u)", dict(vars(math))))
    symbols, matrix = sympy.symbols("x y z"), sympy.Matrix(sympy.sympify(texts))
    point = dict(zip(symbols, POINTS[0], strict=True))
    assert_allclose(evaluate([node], {state(3): POINTS[0]})[0], np.array(matrix.subs(point), float).ravel(), atol=1e-12)
    assert_allclose(slopes(node, POINTS[0]), np.array(matrix.jacobian(symbols).subs(point), float).ravel(), atol=1e-12)


def test_a_guard_that_raises_fails_only_its_trajectories(kernel_on_host):
    def guarded(t, y):
        if y[0] < 0:
            raise ValueError(f"negative: {y[0]:.3f}")
        return -y

    with pytest.warns(SolverWarning):
        assert solve(ODE(guarded, [1], (0, 1)), u0=[1, -1], **kernel_on_host).ok.tolist() == [True, False]


def endless(t, u):
    x = u[0]
    while x > 1:
        x = x / 2
    return x * u


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (endless, r"line \d+, `while x > 1:`.*more than 256 paths.*np.where"),
        (lambda t, u: MATRIX[t], r"table\[int\(x\)\]"),
        (lambda t, u: scipy.special.zeta(u), "zeta is not supported"),
        (lambda t, u: np.linalg.eigvalsh(np.diag(u)), "eigvalsh is not supported"),
        (lambda t, u: u * np.random.default_rng().random(), "random numbers"),
        (lambda t, u: u * 1j, "complex"),
        (lambda t, u: None, "returned None"),
        (lambda t, u: u[3], "out of bounds"),
    ],
)
def test_what_cannot_be_traced_names_the_line_and_a_rewrite(function, message):
    with pytest.raises(TraceError, match=message):
        trace(function)


def test_names_never_reach_the_generated_code(kernel_on_host):
    name = '"); system("x"); //\n'
    sol = solve(ODE(lambda t, u, int=1.0: -int * u, {name: 1}, (0, 1)), params={"int": [1, 2]}, **kernel_on_host)
    assert_allclose(sol.to_pandas()[name], np.exp([-1, -2]), rtol=1e-5)
