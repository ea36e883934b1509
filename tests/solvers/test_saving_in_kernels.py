"""How the GPU kernels make and write the saves of adaptive steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ODE, Event, SolverWarning, solve
from solvers.lowering.gpu import lower_for_gpu
from solvers.lowering.warps import own_loop
from tests.solvers.stand_ins import HostEngine
from tests.solvers.test_back_ends import available
from tests.solvers.test_kernel_arithmetic import KERNELS

TIMES = np.linspace(0, 1, 12)


def rotations(pairs):
    def rhs(t, u, speed=1.0):
        return speed * np.concatenate([-u[pairs:], u[:pairs]])

    return ODE(rhs, np.repeat([1.0, 0.0], pairs), (0, 1))


def rotated(pairs, speeds):
    angles = np.outer(speeds, TIMES)
    return np.repeat(np.stack([np.cos(angles), np.sin(angles)], axis=-1), pairs, axis=-1)


@pytest.fixture(params=KERNELS)
def kernel_with(request, stand_in, kernel_on_host):
    def target(refill):
        if request.param != "kernel-on-host":
            return available(request.param, "cuda", refill=refill)
        return stand_in(lambda program: HostEngine.create(program, refill=refill))

    return target


@pytest.mark.parametrize(
    ("pairs", "method"), [(1, "tsit5"), (1, "rodas5p"), (7, "dp5")], ids=["coefficients", "landing", "stages"]
)
def test_a_warp_that_goes_apart_gives_the_same_saves(kernel_with, pairs, method):
    on_host = kernel_with(True)["device"] == "cpu"
    speeds = np.resize([1.0, 200.0, 0.5, 3.0, 2.0, 90.0, 1.5], 61 if on_host else 400_003)
    arguments = {"params": {"speed": speeds}, "saveat": TIMES, "method": method, "rtol": 1e-7, "atol": 1e-7}
    apart, together = (solve(rotations(pairs), **arguments, **kernel_with(refill)) for refill in (True, False))
    assert np.abs(apart.u - rotated(pairs, speeds)).max() < 1e-4
    assert np.abs(apart.u - together.u).max() < 1e-9
    assert_array_equal(apart.n_accepted, together.n_accepted)


def test_a_thread_that_is_refilled_forgets_its_events_and_its_failure(kernel_with):
    speeds = np.resize([4.0, 150.0, np.nan, 1.0, 10.0], 43)
    events = {"level": Event(lambda t, u: u[0], record=2)}
    with pytest.warns(SolverWarning):
        sol = solve(rotations(1), params={"speed": speeds}, saveat=TIMES, events=events, **kernel_with(True))
    assert_array_equal(sol.ok, ~np.isnan(speeds))
    assert_allclose(sol.u[sol.ok], rotated(1, speeds[sol.ok]), atol=1e-4)
    crossings = np.pi * np.array([0.5, 1.5]) / speeds[:, None]
    assert_allclose(sol.events["level"].t, np.where(crossings < 1, crossings, np.nan), rtol=1e-5)


@pytest.mark.parametrize(
    ("pairs", "method", "saves", "is_direct"),
    [
        (1, "tsit5", 20, False),
        (4, "tsit5", 20, True),
        (4, "dp5", 20, True),
        (4, "tsit5", 40, False),
        (4, "vern7", 9, False),
    ],
)
def test_a_save_comes_straight_from_the_stages_where_that_is_cheaper(
    stand_in, kernel_on_host, pairs, method, saves, is_direct
):
    programs = []
    target = stand_in(lambda program: programs.append(lower_for_gpu(program).program) or HostEngine.create(program))
    problem = ODE(lambda t, u: np.r_[-(u[:-1] ** 2), 0], 1 + np.arange(2 * pairs), (0, 1))
    times = np.linspace(0, 1, saves)
    sol = solve(problem, saveat=times, method=method, rtol=1e-8, **target)
    assert ("dense" not in programs[0].blocks) == is_direct
    assert_allclose(sol.u[0, :, :-1], 1 / (1 / problem.u0[:-1] + times[:, None]), rtol=1e-6)
    assert_array_equal(sol.u[0, :, -1], 2 * pairs)


def test_a_step_that_is_rejected_leaves_no_trace_in_saves_from_the_stages(kernel_with):
    speeds = np.array([3.0, 40, np.inf])
    with pytest.warns(SolverWarning, match="1 of 3"):
        sol = solve(rotations(2), params={"speed": speeds}, saveat=TIMES, first_step=1, **kernel_with(False))
    assert sol.n_rejected[:2].all() and np.isnan(sol.u[2, 1:]).all()
    assert_allclose(sol.u[:2], rotated(2, speeds[:2]), atol=1e-4)


@pytest.mark.parametrize(
    ("pairs", "arguments", "loop"),
    [
        (2, {}, "ring"),
        (3, {"method": "rodas5p"}, "parting"),
        (3, {"method": "rodas5p", "saveat": np.linspace(0, 1, 99)}, "ring"),
        (7, {}, "parting"),
        (2, {"saveat": None}, "refilling"),
    ],
    ids=["cheap step", "costly step", "many saves", "no room for a ring", "one save"],
)
def test_the_loop_follows_from_the_costs_of_a_step_and_a_save(stand_in, kernel_on_host, pairs, arguments, loop):
    loops = []
    target = stand_in(lambda x: loops.append(own_loop(lower_for_gpu(x), 128, None)) or HostEngine.create(x))
    sol = solve(rotations(pairs), **{"saveat": TIMES} | arguments, **target)
    assert loops == [loop]
    assert_allclose(sol.u[:, -1], rotated(pairs, [1])[:, -1], atol=1e-5)
