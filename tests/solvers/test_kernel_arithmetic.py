"""Arithmetic that the GPU kernels do in their own way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from solvers import ODE, solve
from solvers.lowering.fast_math import with_fast_math
from solvers.lowering.teams.even_sums import with_even_sums
from solvers.tracing.graph import sparse_matvec, variable
from solvers.tracing.interpreter import evaluate
from tests.solvers.stand_ins import HostEngine
from tests.solvers.test_back_ends import available

KERNELS = ["kernel-on-host", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "numba"))]


def one_step(rhs, u0, **arguments):
    """Euler's, of length 1, which adds the slopes to states that start at zero."""
    return solve(ODE(rhs, u0[0], (0, 1)), u0=u0, method="euler", dt=1, **arguments).u[:, 0]


@pytest.mark.parametrize("kernel", KERNELS)
def test_division_of_doubles_rounds_as_numpys(kernel, kernel_on_host):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 20_000)) * 2.0 ** random.integers(-480, 480, (2, 20_000))
    edges = [(1e-310, 3e-312), (1e308, 1.7e308), (1e-300, 1e-320), (1, np.inf), (0, 2), (72, 24), (-0.3, 0.1)]
    a, b = np.r_[np.c_[a, b], edges].T
    arguments = kernel_on_host if kernel == "kernel-on-host" else available(kernel, "cuda")
    found = one_step(lambda t, u, a, b: [a / b], np.zeros((len(a), 1)), params={"a": a, "b": b}, **arguments)
    assert_array_equal(found[:, 0], a / b)


@pytest.mark.parametrize("kernel", KERNELS)
def test_fast_math_keeps_five_digits(kernel, kernel_on_host, stand_in):
    def functions(x, y, scale=1.3):
        powers = [x**1.7, x**y, (-x) ** np.floor(y), (0 * x) ** np.floor(y)]
        decays = [np.exp(-x), np.exp(-x / 3), np.exp(0.7 * y), np.exp(y / scale)]
        return [*decays, np.log(x), np.log10(x), np.sqrt(x), y / x, np.sin(3 * x), np.cos(x), *powers]

    x, y = np.random.default_rng(0).uniform(0.1, 4, (2, 500)).astype(np.float32)
    u0 = np.c_[x, y, np.zeros((500, 14))]
    if kernel == "kernel-on-host":
        arguments = stand_in(lambda program: HostEngine.create(with_fast_math(program)))
    else:
        arguments = available(kernel, "cuda", fast_math=True)
    found = one_step(lambda t, u, scale=1.3: [0, 0, *functions(u[0], u[1], scale)], u0, dtype="float32", **arguments)
    assert_allclose(found[:, 2:].T, functions(*u0.T[:2]), rtol=1e-5, atol=2e-6)
    with pytest.raises(ValueError, match=r"'fast_math'.*float32"):
        one_step(lambda t, u: u, u0, **arguments)


@pytest.mark.parametrize("kernel", KERNELS)
def test_fast_math_controls_steps_alike_at_any_scale(kernel, kernel_on_host, stand_in):
    if kernel == "kernel-on-host":
        arguments = stand_in(lambda program: HostEngine.create(with_fast_math(program)))
    else:
        arguments = available(kernel, "cuda", fast_math=True)
    u0 = np.c_[np.geomspace(1e-20, 1e30, 41), np.zeros(41)]
    inputs = {"u0": u0, "rtol": 1e-5, "atol": 1e-30, "dtype": "float32"}
    decay = ODE(lambda t, u: -u, [1, 0], (0, 9))
    found, exact = solve(decay, **inputs, **arguments), solve(decay, **inputs, backend="numba", device="cpu")
    assert_allclose(found.u[:, 0], u0 * np.exp(-9), rtol=1e-4)
    assert_allclose(found.n_accepted, exact.n_accepted, atol=1)


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from([5, 300, 7000]), st.sampled_from([1, 3, 99]))
def test_even_sums_give_the_sparse_product(seed, size, width, kinds):
    random = np.random.default_rng(seed)
    count = random.integers(1, 600)
    rows, columns = (size * random.random(count) ** 4).astype(int), random.integers(width, size=count)
    entries, x = random.integers(kinds, size=count) + 1.0, random.normal(size=width)
    vector = variable("x", size=width)
    product = with_even_sums(sparse_matvec(rows, columns, entries, size, vector), banks=16)
    expected = sparse.coo_array((entries, (rows, columns)), shape=(size, width)) @ x
    assert_allclose(evaluate([product], {vector: x})[0], expected, atol=1e-9)
