"""The equations that a peer is given are the problem's own: compared with the model on plain NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.peers.common import Arrays
from harness.peers.cubie_text import write_equations
from harness.peers.modax_peer import python_rhs
from harness.peers.on_jax import jax_model
from harness.peers.on_torch import torch_field
from tests.peers.support import workload

EXPLICIT = ["lorenz", "van_der_pol", "arenstorf", "pleiades", "lorenz96:12", "neural:3"]
EXPLICIT += ["duffing", "hodgkin_huxley", "kuramoto", "repressilator"]
STIFF = ["robertson", "hires", "pollu", "van_der_pol_stiff"]


def through_jax(name, arrays):
    jax = pytest.importorskip("jax")

    @jax.jit
    def slopes(u, swept):
        model = jax_model(arrays)
        return jax.vmap(lambda *inputs: jax.numpy.asarray(model(0.0, *inputs)), -1, -1)(u, swept)

    return jax.enable_x64(True)(lambda u: np.asarray(slopes(u, arrays.swept)))


def through_torch(name, arrays, state_axis=0):
    torch = pytest.importorskip("torch")
    field = torch_field(arrays, "cpu", state_axis)
    swept = {name: torch.tensor(values) for name, values in arrays.swept.items()}
    return lambda u: (
        field(torch.zeros(()).double(), torch.tensor(u).movedim(0, state_axis), swept).movedim(state_axis, 0).numpy()
    )


def through_torch_transposed(name, arrays):
    return through_torch(name, arrays, state_axis=1)


def through_cubie_text(name, arrays):
    pytest.importorskip("sympy")
    code = compile("\n".join(write_equations(arrays)), "equations", "exec")
    names = [f"u{i:0{len(str(arrays.states))}}" for i in range(arrays.states)]
    (values,) = arrays.swept.values()

    def slopes(u, parameter):
        scope = {**vars(math), "t": 0.0, "p0": parameter, **dict(zip(names, u, strict=True))}
        exec(code, scope)
        return [scope[f"d{name}"] for name in names]

    return lambda u: np.transpose([slopes(*inputs) for inputs in zip(u.T, values, strict=True)])


def through_cubie_trace(name, arrays):
    arrays.from_file = True
    return through_cubie_text(name, arrays)


def through_modax(name, arrays):
    rhs = python_rhs(arrays)
    return lambda u: np.transpose([rhs(y, 0.0, p) for y, p in zip(u.T, arrays.swept_table().T, strict=True)])


@pytest.mark.parametrize(
    ("route", "name"),
    [(route, name) for route in (through_torch, through_torch_transposed) for name in EXPLICIT]
    + [(route, name) for route in (through_jax, through_cubie_text) for name in EXPLICIT + STIFF]
    + [(route, name) for route in (through_cubie_trace, through_modax) for name in EXPLICIT + STIFF],
)
def test_equals_the_model_on_numpy(route, name):
    arrays = Arrays(workload(name, 3, dtype="float64"))  # as many trajectories as some have states
    translated = route(name, arrays)

    @settings(max_examples=5, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, 2**32))
    def check(seed):
        u = np.random.default_rng(seed).uniform(0.1, 2, (arrays.states, 3))
        for row, slopes in enumerate(translated(u).T):
            params = {**arrays.shared, **{key: values[row] for key, values in arrays.swept.items()}}
            np.testing.assert_allclose(slopes, arrays.problem.call("rhs", 0.0, u[:, row], params), rtol=1e-11)

    check()


def test_cubie_gets_no_linear_line_that_it_could_take_for_a_constraint():
    sympy, arrays = pytest.importorskip("sympy"), Arrays(workload("hires", 3, dtype="float64"))
    arrays.from_file = True
    helpers = [sympy.sympify(line.split("=")[1]) for line in write_equations(arrays) if line.startswith("w")]
    assert helpers and all(sympy.total_degree(helper) > 1 for helper in helpers)


def test_torch_compile_sees_the_converted_constants():
    torch = pytest.importorskip("torch")
    field = torch_field(Arrays(workload("pleiades")), "cpu", 0)
    inputs = (0.0, torch.arange(56.0).double().reshape(28, 2), {"gravity": torch.ones(2).double()})
    torch.testing.assert_close(torch.compile(field, backend="eager", fullgraph=True)(*inputs), field(*inputs))
