"""Sparse Jacobians and factors, from a few states to beyond a thousand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.sparse.linalg import expm_multiply

from solvers import ODE, solve
from solvers.model import trace_model
from solvers.request import Request
from solvers.tracing.interpreter import evaluate
from solvers.tracing.sparse_jacobian import sparse_jacobian
from solvers.tracing.trace import TIME, state
from tests.solvers.test_repeated_solves import DEFAULTS

MATRIX = np.random.default_rng(0).normal(size=(4, 4))
PIECES = [
    lambda t, x: np.roll(x, 1) * x,
    lambda t, x: np.tanh(MATRIX @ x),
    lambda t, x: sparse.csr_array(np.triu(MATRIX, 2)) @ x + x[0],
    lambda t, x: np.outer(x, x[::-1]) @ x,
    lambda t, x: x / (1 + np.sum(x**2)),
    lambda t, x: x * np.prod(x) + np.max(x),
    lambda t, x: np.where(x > 0, np.sin(t * x), 2.0),
    lambda t, x: np.array([t, x[3], 1, abs(x[0] - x[1])]),
    lambda t, x: x + np.interp(t, [0, 1, 2, 3], x),
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4), st.integers(0, 100))
def test_the_jacobian_is_the_finite_difference(pieces, seed):
    def rhs(t, u):
        for piece in pieces:
            u = piece(t, u)
        return u

    point = np.random.default_rng(seed).uniform([-1, -1, -1, -1, 0.1], [1, 1, 1, 1, 2.9])
    graph = trace_model(Request(ODE(rhs, point[:4], (0, 3)), DEFAULTS)).system.rhs
    found = np.zeros((4, 5))
    if entries := sparse_jacobian(graph, [state(4), TIME]):
        found[entries.rows, entries.columns] = evaluate([entries.values], {state(4): point[:4], TIME: point[4]})[0]
    slopes = [
        (rhs(a[4], a[:4]) - rhs(b[4], b[:4])) / 2e-6
        for a, b in zip(*(point + s * np.eye(5) for s in (1e-6, -1e-6)), strict=True)
    ]
    assert_allclose(found, np.transpose(slopes), rtol=1e-5, atol=1e-7)


def kinetics(size, links):
    """First-order reactions between random species, with rates over six decades."""
    random = np.random.default_rng(size)
    places = random.integers(size, size=(2, int(links * size)))
    rates = sparse.csr_array((10 ** random.uniform(-2, 4, places.shape[1]), tuple(places)), shape=(size, size))
    return sparse.csr_array(rates - sparse.diags_array(rates.sum(axis=0)))


@pytest.mark.parametrize(("size", "links"), [(30, 3), (60, 20), (150, 3), (1200, 1.3)])
def test_a_stiff_network_agrees_with_the_matrix_exponential(kernel, size, links):
    matrix, start = kinetics(size, links), np.linspace(1, 2, size)
    problem = ODE(lambda t, u, k=1.0: k * (matrix @ u), start, (0, 0.1))
    sol = solve(problem, params={"k": [1, 0.5, 0.1]}, method="rodas5p", saveat=[0.05, 0.1], **kernel)
    assert_allclose(sol.u[0, 0], expm_multiply(0.05 * matrix, start), rtol=1e-4, atol=1e-7)
    assert_allclose(sol.u[1, 1], sol.u[0, 0], rtol=1e-4, atol=1e-7)


def test_a_reaction_diffusion_line_agrees_with_radau(target):
    def rhs(t, u):
        return 1e3 * np.diff(np.concatenate([[1], u, [0]]), 2) + u * (1 - u)

    sol = solve(ODE(rhs, np.zeros(140), (0, 1)), method="rodas4", **target)
    pattern = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(140, 140))
    expected = solve_ivp(rhs, (0, 1), np.zeros(140), "Radau", jac_sparsity=pattern, rtol=1e-8, atol=1e-10).y[:, -1]
    assert_allclose(sol.u[0, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("backend", "size", "limit"), [("numba", 2049, "2,048"), ("jax", 513, "512"), ("torch", 513, "512")]
)
def test_each_limit_is_named(backend, size, limit):
    with pytest.raises(ValueError, match=f"limited to {limit} states"):
        solve(ODE(lambda t, u: -u, np.ones(size), (0, 1)), method="rodas5p", backend=backend, device="cpu")
