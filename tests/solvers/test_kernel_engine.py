"""The memory and launches of the GPU kernels, with a driver whose device is the host."""

import ctypes
import functools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ODE, SDE, Event, SolverWarning, Summary, columns, cuda_driver, kernel_engine, prepare, solve
from solvers.kernel_engine import Kernel, KernelEngine
from solvers.numba_kernel.cuda_engine import BlockPool
from tests.solvers.stand_ins import MOST_REFILLED_BLOCKS, HostEngine

DECAY = ODE(lambda t, u, k=1.0: -k * u, [1, 2], (0, 1))


class HostDriver:
    """It runs a kernel to its end within the launch."""

    def __init__(self):
        self.functions, self.memory = {}, []

    def cuLaunchKernel(self, function, blocks, *rest):
        self.functions[function.value](ctypes.c_void_p.from_address(rest[-2].value), blocks)
        return 0

    def cuMemAlloc_v2(self, address, size):
        self.memory.append(np.full(size.value, 77, np.uint8))
        address._obj.value = self.memory[-1].ctypes.data
        return 0

    def copy(self, target, source, size, _):
        ctypes.memmove(target, source, size.value)
        return 0

    cuMemcpyHtoDAsync_v2 = cuMemcpyDtoHAsync_v2 = copy

    def __getattr__(self, name):
        return lambda *_: 0


class EngineOnHost(KernelEngine):
    xp, argument_offsets = np, np.zeros(1, np.uint64)

    def __init__(self, program, driver):
        built = HostEngine.create(program)
        self.lowered, self.source, self.gpu = built.lowered, built.source, cuda_driver.Gpu.__wrapped__(0)
        driver.functions[id(built)] = built.library.launch
        blocks = MOST_REFILLED_BLOCKS if self.source.takes_rows else 2**31
        self.kernel = Kernel(id(built), built, self.source.threads, self.source.lanes, blocks)
        self.set_up_memory()

    def kernel_for(self, batch):
        return self.kernel

    def allocate(self, size):
        array = np.full(size, 77, np.uint8)
        return SimpleNamespace(ptr=array.ctypes.data, array=array)

    def pack(self, batch, addresses):
        return self.source.pack(batch, addresses)

    def stream(self):
        return 0


@pytest.fixture
def driver(monkeypatch):
    driver = HostDriver()
    monkeypatch.setattr(cuda_driver, "_driver", lambda: driver)
    return driver


@pytest.fixture(params=["host", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "numba"))])
def where(request, stand_in):
    if request.param != "host":
        return {"backend": request.param, "device": "cuda"}
    request.getfixturevalue("kernel_on_host")
    driver = request.getfixturevalue("driver")
    return stand_in(functools.cache(lambda program: EngineOnHost(program, driver)))


@pytest.fixture
def small_parts(monkeypatch):
    """Gives the list of the ensembles that were solved in parts."""
    monkeypatch.setattr(kernel_engine, "_PART_BYTES", 1)
    monkeypatch.setattr(kernel_engine, "_PART_ROWS", 10)
    sizes, original = [], KernelEngine.solve_in_parts
    monkeypatch.setattr(KernelEngine, "solve_in_parts", lambda *given: sizes.append(given[2]) or original(*given))
    return sizes


@pytest.mark.parametrize("n", [3, 100_001])
def test_small_and_large_batches_arrive_and_return(where, n):
    rates = np.linspace(0, 2, n)
    assert_allclose(solve(DECAY, params={"k": rates}, **where).u[:, 0], np.outer(np.exp(-rates), [1, 2]), rtol=1e-5)


def test_small_solves_share_their_memory_and_nothing_else(where):
    cases = [(rates, end) for end in (1, 2) for rates in ([1.0, 2.0], [3.0, 0.5], np.linspace(0, 1, 99))]
    solutions = [solve(DECAY, params={"k": rates}, tspan=(0, end), **where) for rates, end in cases]
    for sol, (rates, end) in zip(solutions, cases, strict=True):
        assert_allclose(sol.u[:, 0, 0], np.exp(-end * np.array(rates)), rtol=1e-5)


@pytest.mark.parametrize("keep_paths", [True, False])
def test_overlapped_parts_give_what_one_launch_gives(where, small_parts, keep_paths):
    problem = SDE(lambda t, u, k=1.0: -k * u, lambda t, u: 0.1 * u, [1, 2], (0, 1))
    arguments = {"params": {"k": np.linspace(1, 2, 103)}, "dt": 0.1, "saveat": [0.2, 0.5], "keep_paths": keep_paths}
    arguments |= {"events": {"e": Event.at([0.3], lambda t, u: 2 * u)}, "summaries": {"top": Summary.maximum()}}
    parts, whole = solve(problem, **arguments, **where), solve(problem, **arguments, **where, chunk_size=102)
    assert small_parts == [103]
    assert_array_equal(parts.u, whole.u)
    assert_array_equal(parts.summaries["top"], whole.summaries["top"])
    assert_array_equal(parts.events["e"].count, np.ones(103))


def test_a_failure_in_the_last_part_is_reported(where, small_parts):
    with pytest.warns(SolverWarning, match="1 of 50"):
        sol = solve(DECAY, params={"k": np.append(np.ones(49), np.nan)}, **where)
    assert small_parts == [50]
    assert sol.ok.tolist() == [True] * 49 + [False]


def test_threads_share_out_a_scan_and_a_copy(monkeypatch):
    monkeypatch.setattr(columns, "_WORTH_A_THREAD", 4)
    monkeypatch.setattr(columns, "usable_cores", lambda: 3)
    for position in range(17):
        numbers = np.where(np.arange(17) == position, 1e-60, 0)
        assert columns.any_nonzero(numbers)
        assert not columns.copied(numbers[None], 17, np.float32).is_whole
        assert_array_equal(columns.copied(numbers[None], 17, np.float64).array[0], numbers)
    assert not columns.any_nonzero(np.zeros(17))


def test_a_block_is_lent_again_only_once_it_is_back():
    addresses = iter(range(1, 99))
    pool = BlockPool(lambda size: SimpleNamespace(device_pointer_value=next(addresses)))
    first, second = pool.lend(256), pool.lend(256)
    del first
    assert [second.ptr, pool.lend(256).ptr, pool.lend(512).ptr, pool.lend(256).ptr] == [2, 1, 3, 4]


def test_work_is_queued_behind_a_kernel_only_once_it_has_been_brief(kernel_on_host, driver, stand_in, monkeypatch):
    prepared, calls = prepare(DECAY, **stand_in(lambda program: EngineOnHost(program, driver))), []
    engine, driver.cuStreamQuery = prepared._engine, lambda _: calls.append("wait") or 0

    def order(brief_seconds, brief_in=None):
        calls.clear()
        monkeypatch.setattr(kernel_engine, "_BRIEF_SECONDS", brief_seconds)
        return engine.run_once(prepared._first, lambda _: calls.append("follow"), brief_in), *calls

    assert order(np.inf) == (0, "wait", "follow")
    assert order(np.inf, brief_in=0) == (0, "follow", "wait")
    engine.frees_in_stream_order = True
    assert order(np.inf, brief_in=0) == (None, "follow")
    assert order(0, brief_in=5) == (None, "follow", "wait")
    assert order(0) == (None, "wait", "follow")
