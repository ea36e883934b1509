"""The two .cu files without a GPU: compiled for an H100, and run on the host."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness.instruments import fma
from harness.peers.handwritten_peer import SOURCE, Plan
from harness.workload import Outcome
from tests.peers.support import assert_accurate, workload

DTYPES = ["float32", "float64"]


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("g++ is not on PATH")
    libraries = {}

    def launch(source, options, kernel, threads, *arguments):
        if (source, options) not in libraries:
            path, shim = tmp_path_factory.mktemp("host") / "kernel.so", Path(__file__).with_name("host_shim.h")
            command = ["g++", "-shared", "-fPIC", "-include", shim, *options, "-x", "c++", source, "-o", path]
            subprocess.run(command, check=True)
            libraries[source, options] = ctypes.CDLL(path)
        library = libraries[source, options]
        values = [a.ctypes if a.ndim else np.ctypeslib.as_ctypes_type(a.dtype)(a) for a in arguments]
        for thread in range(threads):
            ctypes.c_int.in_dll(library, "blockIdx").value = thread
            library[kernel](*values)

    return launch


def solve_on_host(on_host, task):
    plan, end = Plan(task), np.zeros((3, task.n), task.dtype)
    on_host(SOURCE, plan.options, plan.kernel, task.n + 2, plan.rhos, end, *plan.scalars)
    return Outcome(end.T)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("settings", [{"dt": 0.001}, {"dt": 0.001, "method": "rk4"}, {}], ids=str)
def test_lorenz_reaches_the_outside_answer(on_host, dtype, settings):
    task = workload("lorenz", dtype=dtype, **settings)
    assert_accurate(task, solve_on_host(on_host, task))


def test_step_control_in_float_serves_a_tight_tolerance(on_host):
    task = workload("lorenz", dtype="float64", rtol=1e-11, atol=1e-11)
    assert_accurate(task, solve_on_host(on_host, task))


def test_running_out_of_steps_gives_nan(on_host):
    assert np.isnan(solve_on_host(on_host, workload("lorenz", max_steps=3)).end).all()


def test_the_ceiling_kernel_does_the_work_that_is_counted(on_host):
    sums, one = np.zeros(1, np.float32), np.float32(1)
    on_host(fma.CUDA_SOURCE, fma.cuda_options("float32"), "multiply_add", 1, sums, one, one, np.int32(5))
    assert sums[0] - sum(range(fma.CUDA_CHAINS)) == 5 * fma.CUDA_UNROLL * fma.CUDA_CHAINS


def compile_for_hopper(source, options):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], [])
    flags = [flag.encode() for flag in ("-arch=sm_90", *options)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert not status, log.decode()
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.decode()


@pytest.mark.parametrize("dtype", DTYPES)
def test_lorenz_compiles_into_registers_at_its_own_precision(dtype):
    ptx = compile_for_hopper(SOURCE, Plan(workload("lorenz", dtype=dtype)).options)
    assert ".local" not in ptx
    assert (".f64" in ptx) == (dtype == "float64")


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_compiler_keeps_every_multiply_add(dtype):
    ptx = compile_for_hopper(fma.CUDA_SOURCE, fma.cuda_options(dtype))
    assert ptx.count(f"fma.rn.f{dtype[-2:]}") == fma.CUDA_UNROLL * fma.CUDA_CHAINS
