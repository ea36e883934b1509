"""`solve` with the arrays of other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from solvers import BACKENDS, ODE, SolverWarning, device_arrays, prepare, rows, solve, why_unavailable

DECAY = ODE(
    lambda t, u, k=1.0, w=(1.0, 1.0): [-k * w[0] * u[0], -k * w[1] * u[1]],
    [1, 2],
    (0, 1),
    outputs={"rate": lambda t, u, k: k * u[0]},
)
RATES = np.linspace(0.5, 2, 5000, dtype=np.float32).astype(float)
STARTS = np.column_stack([RATES, 3 - RATES])


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def maker(library, device):
    if library == "dlpack":
        return lambda x: OnlyDLPack(np.array(x) if device == "cpu" else maker("cupy", device)(x))
    module = pytest.importorskip(library)
    if library == "jax":
        return lambda x: module.device_put(np.asarray(x, np.float32), module.devices(device)[0])
    return module.array if library == "cupy" else lambda x: module.tensor(x, device=device)


ON_GPU = [
    pytest.param((library, "cuda", backend), marks=pytest.mark.gpu, id=f"{library} to {backend}")
    for library in ("cupy", "torch", "jax", "dlpack")
    for backend in BACKENDS
]


@pytest.fixture(params=[*((name, "cpu", "numba") for name in ("torch", "jax", "dlpack")), "as if", *ON_GPU], ids=str)
def case(request, monkeypatch):
    """How to make an array, and where to solve."""
    library, device, backend = ("torch", "cpu", "numba") if request.param == "as if" else request.param
    if request.param == "as if":
        monkeypatch.setattr(rows, "gpu_of", lambda _: 0)
    if reason := why_unavailable(backend, device):
        pytest.skip(reason)
    options = {"compile": False} if backend == "torch" else None
    return maker(library, device), {"backend": backend, "device": device, "backend_options": options, "method": "bs3"}


@pytest.mark.parametrize("chunk_size", [None, 4500])
def test_any_argument_may_be_another_librarys_array(case, chunk_size):
    array, where = case
    params = {"k": array(RATES), "w": array(np.array([1.0, 2.0]))}
    sol = solve(DECAY, params=params, u0=array(STARTS), saveat=array(np.ones(1)), chunk_size=chunk_size, **where)
    expected = STARTS * np.exp(-np.outer(RATES, [1, 2]))
    assert_allclose(sol.u[:, 0], expected, rtol=1e-4)
    assert_allclose(sol["rate"][:, 0], RATES * expected[:, 0], rtol=1e-4)


def test_prepare_lets_go_of_the_callers_array(case):
    array, where = case
    rates = array(RATES)
    prepared = prepare(DECAY, params={"k": rates}, **where)
    if device_arrays.library_of(rates) in ("cupy", "torch"):
        rates *= 0
    prepared.upload()
    prepared.run()
    assert_allclose(prepared.download().u[:, 0, 0], np.exp(-RATES), rtol=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_number_that_float32_loses_is_found_on_the_device(device):
    rates = maker("torch", device)(np.append(RATES, 1e-60))
    with pytest.warns(SolverWarning, match="float32 cannot hold 1e-60"):
        solve(DECAY, params={"k": rates}, dtype="float32", rtol=1e-3, method="bs3", backend="numba", device=device)


def test_a_tracked_array_is_sent_to_differentiable():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    with pytest.raises(ValueError, match=r"params\['k'\].*odefleet.differentiable"):
        solve(DECAY, params={"k": torch.ones(3, requires_grad=True)})
    with pytest.raises(ValueError, match=r"u0.*odefleet.differentiable"):
        jax.grad(lambda u0: solve(DECAY, u0=u0).u.sum())(np.ones(2))


@pytest.mark.gpu
@pytest.mark.parametrize("borrower", ["cupy", "torch"])
def test_work_on_a_converted_array_outlives_its_source(borrower):
    """Both libraries use the default stream, which is kept busy while JAX hands out the source's memory again."""
    torch, jnp, xp = (pytest.importorskip(name) for name in ("torch", "jax.numpy", borrower))
    on_gpu = maker("jax", "cuda")
    for _ in range(3):  # the first round compiles, and so waits
        array = device_arrays.converted(on_gpu(RATES) + 0, xp)
        torch.cuda._sleep(10**8)
        doubled = array * 2
        del array
        others = [jnp.negative(on_gpu(RATES)) for _ in range(8)]
        others[-1].block_until_ready()
        assert_allclose(device_arrays.to_numpy(doubled), 2 * RATES)
