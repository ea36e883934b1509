"""Compiles Numba's CUDA kernel for sm_90, which needs no GPU."""

import functools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from solvers import ODE, SDE, Event, backends, prepare, solve
from solvers.lowering.gpu import lower_for_gpu
from solvers.tracing.operations import FUNCTIONS
from tests.solvers.test_gradients import NETWORK, TRAINING, gradient_of, random_cotangents
from tests.solvers.test_specialised_teams import pathway

pytest.importorskip("numba_cuda")

from solvers.numba_kernel.cuda_operations import cuda  # isort: skip (it mends NumPy for numba-cuda)
from numba.cuda import codegen, dispatcher

from solvers.numba_kernel.cuda_compiling import cached_kernel
from solvers.numba_kernel.cuda_engine import Arguments
from solvers.numba_kernel.cuda_source import CudaPythonSource

SM_90 = (9, 0)
DENSE = ODE(lambda t, u, k=1.0: (np.eye(4) + 1) @ u * np.where([True, False, True, k > 0], k, u), np.ones(4), (0, 1))


def every_function(t, u, k=0.5):
    binary = ("pow", "atan2", "hypot", "fmod", "copysign")
    return sum(getattr(np, name)(*(u, k * u)[: 1 + (name in binary)]) for name in FUNCTIONS)


def reactions_one_by_one(t, u, k=1.0):
    random, change = np.random.default_rng(0), [0.0] * len(u)
    for a, b, c in random.integers(len(u), size=(290, 3)):
        rate = k * u[a] * u[b]
        change[a], change[b], change[c] = change[a] - rate, change[b] - rate, change[c] + rate
    return change


class ProgramBuiltError(Exception):
    pass


@pytest.fixture
def source_of(monkeypatch):
    def hand_over(backend, device, program, options):
        raise ProgramBuiltError(program)

    def source(problem, team=1, refill=None, **arguments):
        with monkeypatch.context() as patch, pytest.raises(ProgramBuiltError) as built:
            patch.setattr(backends, "choose", hand_over)
            prepare(problem, **arguments)
        (program,) = built.value.args
        return CudaPythonSource(lower_for_gpu(program, team), refill)

    return source


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Gives the kernel's PTX. Only loading it onto a device is left out."""
    monkeypatch.setenv("ODEFLEET_CACHE", str(tmp_path))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=SM_90))
    monkeypatch.setattr(codegen.CUDACodeLibrary, "_ensure_cc", lambda *_: SM_90)
    monkeypatch.setattr(dispatcher._Kernel, "bind", lambda _: None)

    def ptx(source):
        try:
            (kernel,) = cached_kernel(source, SM_90).overloads.values()
        except cuda.cudadrv.error.NvvmSupportError:
            pytest.skip("needs NVVM")
        return kernel.inspect_asm(SM_90)

    return ptx


@pytest.mark.parametrize(
    ("problem", "arguments", "expected"),
    [
        (DENSE, {}, "atom."),
        (DENSE, {"saveat": [0.5], "dtype": "float32"}, ".shared"),
        (DENSE, {"saveat": [0.5], "refill": True}, "atom."),
        (DENSE, {"saveat": [0.5], "team": 2}, "ld.global.nc.v2"),
        (DENSE, {"events": {"e": Event(lambda t, u: u[0] - 2, record=3)}, "dt": 0.1}, "exit;"),
        (SDE(lambda t, u: -u, lambda t, u: u, [1], (0, 1)), {"method": "em", "dt": 0.1}, "mul.wide.u32"),
        (ODE(every_function, [0.5], (0, 1)), {"method": "euler", "dt": 0.1}, "rsqrt.approx.ftz.f64"),
        (ODE(every_function, [0.5], (0, 1)), {"method": "euler", "dt": 0.1, "dtype": "float32"}, "sqrt.rn.f32"),
        (ODE(lambda t, u: -u[::-1], np.ones(3000), (0, 1)), {}, "st.global.f64"),
        (ODE(lambda t, u: -u[::-1], np.ones(900), (0, 1)), {"method": "rosenbrock23", "team": 64}, "bar.sync"),
    ],
    ids=[
        "refilling",
        "ring",
        "parting",
        "team",
        "events",
        "noise",
        "functions",
        "float32 functions",
        "workspace",
        "pooled",
    ],
)
def test_the_kernel_compiles(source_of, compiled, problem, arguments, expected):
    source = source_of(problem, **{"method": "bs3", **arguments})
    ptx, layout = compiled(source), Arguments(source.lowered).layout
    assert expected in ptx
    declared = re.findall(r"\.param \.[a-z](\d+)", ptx.partition(".entry")[2].partition(")")[0])
    packed = [8 * layout[name].base.itemsize for name in layout.names for _ in range(layout[name].shape[0])]
    assert list(map(int, declared)) == packed


def test_flags_too_many_for_local_memory_join_the_workspace(source_of, compiled):
    source = source_of(ODE(lambda t, u: -u[::-1], np.ones(40_000), (0, 1)), method="bs3")
    assert ("bool", 40_000) in [source.arrays[name] for name in source.workspace]
    assert all(int(size) < 1000 for size in re.findall(r"__local_depot\d+\[(\d+)\]", compiled(source)))


def test_a_stiff_network_written_as_a_loop_over_reactions(source_of, compiled):
    assert ".entry" in compiled(source_of(ODE(reactions_one_by_one, np.ones(66), (0, 1)), None, method="rosenbrock23"))


def test_a_team_that_sums_products_compiles(compiled):
    gradient = gradient_of(NETWORK, "reverse", **TRAINING | {"method": "bs3", "rtol": 1e-3})
    gradient.pull_back(None, random_cotangents(gradient))
    (adjoint,) = (program for program in gradient._runner._engines if program.products)
    lowered = lower_for_gpu(adjoint, 4)
    assert lowered.sums_products
    assert "fma.rn.f64" in compiled(CudaPythonSource(lowered))


def test_a_specialised_team_compiles(source_of, compiled):
    assert "bar.sync 1, 64" in compiled(source_of(pathway(26, 0), None, saveat=[0.5]))


@pytest.mark.gpu
def test_that_network_on_a_gpu():
    on = functools.partial(solve, ODE(reactions_one_by_one, np.ones(66), (0, 1)), method="rodas5p", backend="numba")
    assert_allclose(on(device="cuda").u, on(device="cpu").u, rtol=1e-5, atol=1e-8)


def test_a_kernel_is_kept_on_disk_and_a_damaged_one_compiled_again(source_of, compiled, tmp_path, monkeypatch):
    source = source_of(DENSE, method="euler", dt=0.1)
    ptx = compiled(source)
    with monkeypatch.context() as patch:
        patch.delattr(dispatcher, "compile_cuda")
        assert compiled(source) == ptx
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(path.read_bytes()[:1000])
    assert ".entry" in compiled(source)
    assert path.stat().st_size > 1000
