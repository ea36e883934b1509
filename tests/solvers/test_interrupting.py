"""Ctrl-C, in solves that would otherwise take hours."""

import ctypes
import dataclasses
import os
import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from solvers import ODE, SolverWarning, cuda_driver, differentiable, prepare, solve
from solvers.columns import copied
from solvers.lowering.lower import lower
from solvers.lowering.warps import STOP, is_brief
from tests.solvers.stand_ins import HostEngine

SPRINGS = ODE(lambda t, u, k=1.0: k * np.roll(u, 1) * [1, -1], [0, 1], (0, 1))
SWEEP = {"params": {"k": [1.0, 2, 3, 4]}, "method": "bs3", "max_steps": 2 * 10**9}
LONG = {"adaptive": {"tspan": (0, 1e7)}, "fixed": {"tspan": (0, 1e7), "dt": 0.01}}


def assert_stops(run):
    pressed = []

    def press():
        pressed.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.2, press).start()
    with pytest.raises(KeyboardInterrupt):
        run()
    stopped = time.process_time()
    assert stopped - pressed[0] < 2
    time.sleep(0.3)
    assert time.process_time() - stopped < 0.15, "the work goes on behind the scenes"


@pytest.mark.parametrize("steps", LONG)
def test_ctrl_c_stops_four_long_trajectories(target, steps):
    if target["backend"] == "stand-in":
        pytest.skip("the stand-in has no driver")
    prepared = prepare(SPRINGS, **SWEEP, **LONG[steps], **target)
    prepared.upload()
    for _ in range(2):  # the second run must not find the first one's request to stop
        assert_stops(prepared.run)
    short = solve(SPRINGS, **SWEEP, **(LONG[steps] | {"tspan": (0, 1)}), **target)
    assert_allclose(short.u[:, 0, 0], np.sin([1, 2, 3, 4]), atol=1e-4)


def test_ctrl_c_stops_every_thread(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr("solvers.numba_kernel.cpu_engine._most_threads", lambda: 3)
    prepared = prepare(
        SPRINGS, **(SWEEP | {"params": {"k": np.ones(999)}}), tspan=(0, 1e7), backend="numba", device="cpu"
    )
    prepared._engine.seconds_per_row = 1.0
    prepared.upload()
    assert_stops(prepared.run)


class HostDriver:
    """Enough of NVIDIA's driver for a device that is a thread, with the host's memory."""

    kernel = None

    def launch(self, function):
        self.kernel = threading.Thread(target=function)
        self.kernel.start()

    def cuStreamQuery(self, _):
        return 600 if self.kernel.is_alive() else 0

    def cuMemcpyHtoDAsync_v2(self, target, source, size, _):
        ctypes.memmove(target, source, size.value)

    def __getattr__(self, name):
        return lambda *_: 0


@pytest.fixture
def launch(monkeypatch):
    """Runs an uploaded solve of the stand-in as the GPU back ends run theirs."""
    driver = HostDriver()
    monkeypatch.setattr(cuda_driver, "_driver", lambda: driver)

    def stoppable(prepared, has_watchdog=False):
        gpu = cuda_driver.Gpu.__wrapped__(0)
        gpu.has_watchdog = has_watchdog
        prepared.upload()
        signals = prepared._engine.signals.ctypes.data
        return cuda_driver.StoppableKernel(gpu, signals, lambda _: driver.launch(prepared.run))

    return stoppable


@pytest.mark.parametrize(
    ("team", "refill", "arguments"),
    [
        (1, None, LONG["fixed"]),
        (1, True, LONG["adaptive"]),
        *((1, refill, {**LONG["adaptive"], "saveat": [1e7]}) for refill in (False, True)),
        (2, None, LONG["adaptive"]),
    ],
    ids=["fixed", "refilling", "ring", "parting", "team"],
)
def test_each_cuda_loop_stops_when_asked(kernel_on_host, stand_in, launch, team, refill, arguments):
    target = stand_in(lambda program: HostEngine.create(program, team, refill))
    prepared = prepare(SPRINGS, **SWEEP, **arguments, **target)
    kernel = launch(prepared)
    for _ in range(2):
        assert_stops(lambda: kernel(0))
        assert prepared._engine.signals[STOP]


def test_a_long_kernel_on_a_display_gpu_warns(kernel_on_host, launch, monkeypatch):
    monkeypatch.setattr(cuda_driver, "_WATCHDOG_SECONDS", 0.01)
    kernel = launch(prepare(SPRINGS, **SWEEP, **LONG["fixed"], **kernel_on_host), has_watchdog=True)
    with pytest.warns(SolverWarning, match="drives a display"):
        assert_stops(lambda: kernel(0))


@pytest.mark.parametrize(
    ("changes", "brief"),
    [({}, True), ({"dt": 1e-7}, False), ({"dt": None}, False), ({"dtype": "float64"}, False), ({"n": 2**30}, False)],
    ids=["brief", "many steps", "adaptive", "float64", "many trajectories"],
)
def test_only_a_kernel_that_is_surely_brief_does_without_polling(stand_in, changes, brief):
    def create(program):
        return SimpleNamespace(lowered=lower(program, True), working_bytes=0, column=copied, compile=id)

    arguments = {"method": "bs3", "dt": 1e-3, "dtype": "float32", "n": 4} | changes
    prepared = prepare(SPRINGS, **(arguments | {"n": 4}), **stand_in(create))
    batch = dataclasses.replace(prepared._first, n=arguments["n"])
    assert is_brief(prepared._engine.lowered, batch, multiprocessors=132) == brief


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cupy", "numba"])
@pytest.mark.parametrize("n", [4, 2**21], ids=["scratch memory", "overlapped parts"])
def test_ctrl_c_stops_a_solve_that_goes_straight_to_the_host(backend, n):
    arguments = SWEEP | {"params": {"k": np.ones(n)}, "backend": backend, "device": "cuda"}
    for _ in range(2):
        assert_allclose(solve(SPRINGS, **arguments).u[:, 0, 0], np.sin(1), atol=1e-4)
        assert_stops(lambda: solve(SPRINGS, **arguments, tspan=(0, 1e7)))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cupy", "numba"])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_ctrl_c_stops_a_long_differentiated_solve_after_brief_ones(backend, mode):
    torch = pytest.importorskip("torch")
    f = differentiable(SPRINGS, backend=backend, mode=mode, method="bs3", max_steps=2 * 10**9)
    rates = torch.ones(4, dtype=torch.float64, device="cuda", requires_grad=True)
    for _ in range(3):
        assert_allclose(torch.autograd.grad(f({"k": rates})[:, 0, 0].sum(), rates)[0].cpu(), np.cos(1), atol=1e-4)
    assert_stops(lambda: f({"k": 1e7 * rates}))
