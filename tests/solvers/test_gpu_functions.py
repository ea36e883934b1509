"""The GPU kernels' own functions, and the rewritings that spare a model its dearest operations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from solvers import ODE, solve
from solvers.tracing.angles import with_addition_theorems
from solvers.tracing.graph import apply, gather, ordered, variable
from solvers.tracing.interpreter import evaluate
from solvers.tracing.operations import Op
from solvers.tracing.quotients import with_quotients
from tests.solvers.test_back_ends import available
from tests.solvers.test_elementary import edges
from tests.solvers.test_kernel_arithmetic import KERNELS, one_step

FUNCTIONS = {
    "exp": lambda x, y: np.exp(x),
    "log": lambda x, y: np.log(x),
    "pow": lambda x, y: x**y,
    "sin": lambda x, y: np.sin(x),
    "cos": lambda x, y: np.cos(x),
    "tanh": lambda x, y: np.tanh(x),
    "sqrt": lambda x, y: np.sqrt(x),
}
NAN, INFINITE = -7.0, 1.79e308  # stand for what would fail a trajectory


@pytest.fixture(params=KERNELS)
def kernel(request, kernel_on_host):
    return kernel_on_host if request.param == "kernel-on-host" else available(request.param, "cuda")


def finite(x):
    return np.where(np.isnan(x), NAN, np.clip(x, -INFINITE, INFINITE))


def functions_in(kernel, x, y):
    def rhs(t, u, x, y):
        return [finite(function(x, y)) for function in FUNCTIONS.values()]

    found = one_step(rhs, np.zeros((len(x), len(FUNCTIONS))), params={"x": x, "y": y}, **kernel)
    return dict(zip(FUNCTIONS, found.T, strict=True))


def test_functions_of_doubles_are_within_2_ulp(kernel):
    if np.finfo(np.longdouble).nmant <= np.finfo(float).nmant:
        pytest.skip("needs a long double wider than a double")
    random, n = np.random.default_rng(0), 2**14
    near_one = 1 + random.normal(size=n) * 10 ** random.uniform(-9, -1, n)
    x = np.r_[random.uniform(-1, 3, n), random.uniform(-800, 800, n), 2 ** random.uniform(-1074, 1023, n), near_one]
    x = np.r_[x, np.floor(2 ** random.uniform(0, 32, n)) * (np.pi / 2)]  # where sines cancel
    x = np.r_[x, random.uniform(-0.05, 0.05, n)]  # where tanh does
    y = random.uniform(-20, 20, len(x)) * random.choice([0.03, 1], len(x))
    special = edges(np.float64)[~np.isnan(edges(np.float64))]
    x, y = (np.r_[z, grid.ravel()] for z, grid in zip((x, y), np.meshgrid(special, special), strict=True))
    for name, found in functions_in(kernel, x, y).items():
        with np.errstate(all="ignore"):
            exact = finite(FUNCTIONS[name](x.astype(np.longdouble), y.astype(np.longdouble)))
        wrong = abs(found - exact) > 2 * np.spacing(abs(exact.astype(float)))
        assert not wrong.any(), (name, x[wrong], y[wrong], found[wrong])


def test_float32_sines_are_within_2_ulp(kernel):
    random = np.random.default_rng(0)
    x = np.r_[0, random.uniform(-9, 9, 2**14), 2 ** random.uniform(-120, 127, 2**12), np.arange(2**16) * (np.pi / 2)]
    x = x.astype(np.float32)
    waves = lambda t, u, x: [np.sin(x), np.cos(x)]  # noqa: E731
    found = one_step(waves, np.zeros((len(x), 2)), params={"x": x}, dtype="float32", **kernel)
    exact = np.transpose(waves(0, 0, x.astype(float)))
    assert (abs(found - exact) <= 2 * np.spacing(abs(exact).astype(np.float32))).all()


def test_whole_powers_of_whole_numbers_are_exact(kernel):
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(1.0, 90), np.arange(9.0)))
    assert_array_equal(functions_in(kernel, x, y)["pow"], x.astype(int) ** y.astype(int))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_quotient_is_within_2_ulp_and_keeps_its_limits(kernel, dtype):
    def slopes(x, k):
        return [x / (k + x), 1 / (1 + k / x), 1 / (1 + np.exp(x)), x / k]

    x, k = (10 ** np.random.default_rng(0).uniform(-12, 12, (2, 2000))).astype(dtype)
    x[0] = 0
    u0 = np.c_[x, np.zeros((len(x), 4))]
    found = one_step(lambda t, u, k: [0, *slopes(u[0], k)], u0, params={"k": k}, dtype=dtype, **kernel)
    with np.errstate(all="ignore"):
        expected = np.transpose(slopes(x, k))
    assert_allclose(found[:, 1:], expected, rtol=4 * np.finfo(dtype).eps, atol=2 * np.finfo(dtype).tiny)


X, Y = variable("x"), variable("y")
EXACT = {
    "a comparison": lambda: apply(Op.WHERE, X / 49 < 1, X, Y),
    "a floor": lambda: apply(Op.FLOOR, X / 49),
    "the edge of a root's domain": lambda: apply(Op.SQRT, 1 - X / 49),
    "the edge of an arcsine's": lambda: apply(Op.ASIN, X / 49),
    "two that may both vanish": lambda: X / (X + Y),
    "two that may both be huge": lambda: apply(Op.EXP, X) / (1 + apply(Op.EXP, X)),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_division_stays_exact_where_its_rounding_or_range_could_show(name):
    assert with_quotients(EXACT[name]()) is EXACT[name]()


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(2, 9), st.sampled_from([Op.SIN, Op.COS]), st.sampled_from([Op.ADD, Op.SUB]))
def test_addition_theorems_keep_the_values_with_two_functions_an_angle(seed, size, wave, combine):
    random, angles = np.random.default_rng(seed), variable("u", size=size)
    (first, second), u = random.integers(size, size=(2, 5 * size)), random.uniform(-9, 9, size)
    rewritten = with_addition_theorems(apply(wave, apply(combine, gather(angles, first), gather(angles, second)) - 0.3))
    assert sum(node.size for node in ordered([rewritten]) if node.op in (Op.SIN, Op.COS)) == 2 * size
    expected = getattr(np, wave)(u[first] + (1 if combine == Op.ADD else -1) * u[second] - 0.3)
    assert_allclose(evaluate([rewritten], {angles: u})[0], expected, atol=1e-14)


def test_coupled_oscillators_written_pair_by_pair_agree_with_scipy():
    def rhs(t, u):
        return [0.2 * i + 0.3 * sum(np.sin(other - own - 0.1) for other in u) for i, own in enumerate(u)]

    u0, tight = np.arange(7.0), {"rtol": 1e-11, "atol": 1e-11}
    found = solve(ODE(rhs, u0, (0, 5)), backend="numba", device="cpu", **tight).u[0, 0]
    assert_allclose(found, solve_ivp(rhs, (0, 5), u0, "DOP853", **tight).y[:, -1], rtol=1e-8)
