"""Powers whose exponents are shared parameters."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from solvers import ODE, SDE, prepare, solve
from solvers.lowering.fast_math import with_fast_math
from solvers.tracing.graph import ordered
from solvers.tracing.operations import Op
from tests.solvers.stand_ins import HostEngine
from tests.solvers.test_back_ends import available
from tests.solvers.test_kernel_arithmetic import KERNELS

CPU = {"backend": "numba", "device": "cpu"}
DECAY = ODE(lambda t, u, n=2.0, k=1.0: -k * u**n, [0.5], (0, 1))


def decayed(n, k=1.0):
    return (0.5 ** (1 - n) + (n - 1) * k) ** (1 / (1 - n))


def powers_in(prepared):
    return sum(node.op == Op.POW for node in ordered(prepared._engine.lowered.program.expressions()))


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_each_value_of_an_exponent_gets_its_own_answer(target, method):
    for n in (2, 2.5, 3.0, 2):
        sol = solve(DECAY, params={"n": n, "k": [1, 2]}, method=method, rtol=1e-9, atol=1e-12, **target)
        assert_allclose(sol.u[:, 0, 0], decayed(n, np.array([1, 2])), rtol=1e-7)


def test_only_small_whole_values_are_compiled_in():
    square, *others = (prepare(DECAY, params={"n": n}, **CPU) for n in (2, 2.1, 0.7, 40))
    assert not powers_in(square) and powers_in(others[0])
    assert len({id(prepared._engine) for prepared in others}) == 1
    assert prepare(DECAY, params={"n": 2.0, "k": 3}, **CPU)._engine is square._engine
    assert powers_in(prepare(DECAY, params={"n": [2, 2]}, **CPU))


@settings(max_examples=25)
@given(st.lists(st.sampled_from([-9, -2, 0, 1, 1.5, 2, 3, 8, 9]), min_size=4, max_size=4), st.booleans())
def test_exponents_of_any_mix_of_kinds_give_numpys_powers(exponents, one_base):
    def powers(u, n):
        return (u[0] if one_base else u) ** n + (-u) ** np.floor(n[1] + 1)

    u0, n = np.array([0.4, 1.3, 2, 0.9]), np.array(exponents, float)
    problem = ODE(lambda t, u, n=None: powers(u, n), u0, (0, 1), params={"n": n})
    assert_allclose(solve(problem, method="euler", dt=1, **CPU).u[0, 0], u0 + powers(u0, n), rtol=1e-13, atol=1e-14)


def test_a_whole_exponent_keeps_its_derivative(target):
    for name, step in (("n", {"n": 2 + 1e-20j}), ("k", {"n": 2, "k": 1 + 1e-20j})):
        sol = solve(DECAY, sensitivities=[name], rtol=1e-9, atol=1e-12, **target)
        assert_allclose(sol.sensitivities[name].ravel(), decayed(**step).imag * 1e20, rtol=1e-6)


def test_an_sde_has_the_paths_of_its_written_out_twin():
    general = SDE(lambda t, u, n=3: -(u**n), lambda t, u, m=2: 0.1 * u**m, [0.5], (0, 1))
    written = SDE(lambda t, u: -u * u * u, lambda t, u: 0.1 * u * u, [0.5], (0, 1))
    found, wanted = (solve(problem, n=8, dt=0.1, seed=1, **CPU).u for problem in (general, written))
    assert_allclose(found, wanted, rtol=1e-13)


@pytest.mark.parametrize("kernel", KERNELS)
def test_fast_math_minds_signs_wherever_an_exponent_is_whole(kernel, kernel_on_host, stand_in):
    if kernel == "kernel-on-host":
        arguments = stand_in(lambda program: HostEngine.create(with_fast_math(program)))
        arguments |= {"backend_options": {"fast_math": True}}
    else:
        arguments = available(kernel, "cuda", fast_math=True)
    problem = ODE(lambda t, u, n=1.0: [0, u[0] ** n], [1, 0], (0, 1))
    for n, bases in ((1.7, [0, 0.3, 2]), (9, [0, -1.1, 2]), (10, [0, -1.1, 2]), (0, [0, -1, 2])):
        sol = solve(problem, u0=np.c_[bases, [0] * 3], params={"n": n}, method="euler", dt=1, dtype="f4", **arguments)
        assert_allclose(sol.u[:, 0, 1], np.float32(bases) ** np.float32(n), rtol=1e-5)
