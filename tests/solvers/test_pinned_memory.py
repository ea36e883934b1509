"""The pool of host arrays, with the driver's part recorded."""

import numpy as np
import pytest

from solvers import ODE, SolverWarning, pinned_memory, solve

MEGABYTE = 2**20


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(pinned_memory, "_MOST_PINNED", 4 * MEGABYTE)
    pinned = {}
    pool = pinned_memory.PinnedPool(
        lambda x: pinned.update({x.ctypes.data: x.size}), lambda x: pinned.pop(x.ctypes.data)
    )
    pool.pinned = pinned
    return pool


def test_memory_is_used_again_only_when_no_view_of_it_is_left(pool):
    first = pool.empty((2, MEGABYTE // 8), np.float32)
    address, view = first.ctypes.data, first.T[5:9]
    del first
    second = pool.empty((MEGABYTE,), np.uint8)
    assert not np.shares_memory(second, view)
    del view
    assert pool.empty((MEGABYTE // 8,), np.float64).ctypes.data == address


def test_no_more_than_the_limit_is_pinned(pool):
    kept = [pool.empty((MEGABYTE,), np.uint8) for _ in range(6)]
    assert sum(array.ctypes.data in pool.pinned for array in kept) == 4
    del kept
    assert pool.empty((3 * MEGABYTE,), np.uint8).ctypes.data in pool.pinned
    assert sum(pool.pinned.values()) == 4 * MEGABYTE


def test_large_sweeps_arrive_whole_and_stay_apart(target):
    if target["backend"] == "stand-in" or (target["device"] == "cpu" and target["backend"] != "numba"):
        pytest.skip("slow, and no different")
    ramp, slopes = ODE(lambda t, u, k=1.0: k, [0], (0, 1)), np.arange(2**21 + 3.0)
    arguments = {"method": "euler", "dt": 1, "dtype": "float32", **target}
    first = solve(ramp, params={"k": slopes}, **arguments)
    with pytest.warns(SolverWarning, match="float32"):
        second = solve(ramp, params={"k": np.append(-slopes[:-1], 1e-46)}, **arguments)
    assert (first.u.ravel() == slopes).all()
    assert (second.u.ravel()[:-1] == -slopes[:-1]).all()
