"""The vector forms of the C library's functions, which the CPU kernel's lanes call."""

import ctypes
import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from solvers import ranking
from solvers.tracing.operations import MEANING

pytest.importorskip("llvmlite")

from solvers.numba_kernel.llvm import builder, machine, memory, operations
from solvers.numba_kernel.llvm.elementary import FORMULAS

LANES = 8
BINARY = ("pow", "atan2", "hypot", "fmod")
each_formula = pytest.mark.parametrize(("name", "dtype"), list(itertools.product(FORMULAS, [np.float32, np.float64])))


@functools.cache
def loop_of(name, dtype):
    function = builder.Function(builder.Module())
    pointer = "float*" if dtype == np.float32 else "double*"
    result, x, y = (memory.Array(function, function.parameter(pointer), dtype.name, LANES, LANES) for _ in range(3))
    with function.loop(0, function.value_parameter("int64")) as i:
        arguments = (x.load(i), y.load(i)) if name in BINARY else (x.load(i),)
        result.store(i, operations.on_cpu(machine.has_fma())[name](*arguments))
    function.leave()
    function.module.define(function, name="loop")
    return machine.Library(function.module)


def in_lanes(name, x, y):
    packs = -(-len(x) // LANES)
    arrays = [np.resize(array, packs * LANES) for array in (x, x, y)]
    loop = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(loop_of(name, x.dtype).address("loop"))
    loop(*(array.ctypes.data for array in arrays), packs)
    return arrays[0][: len(x)]


def assert_within_2_ulp(name, x, y):
    wider = np.float64 if x.dtype == np.float32 else np.longdouble
    if np.finfo(wider).nmant <= np.finfo(x.dtype).nmant:
        pytest.skip("needs a long double wider than a double")
    found = in_lanes(name, x, y)
    with np.errstate(all="ignore"):
        exact = MEANING[name](*(argument.astype(wider) for argument in ((x, y) if name in BINARY else (x,))))
        rounded = exact.astype(x.dtype)
        close = abs(found - exact) <= 2 * np.spacing(abs(rounded))
    right = (close | (found == rounded)) & (np.signbit(found) == np.signbit(rounded))
    wrong = ~np.where(np.isnan(exact), np.isnan(found), right)
    assert not wrong.any(), (x[wrong], y[wrong], found[wrong], rounded[wrong])


def edges(dtype):
    limits = np.finfo(dtype)
    extremes = [limits.smallest_subnormal, limits.tiny, limits.eps, limits.max]
    sizes = np.array(
        [0, 0.5, 0.55, 1, 2, 3, 32, 2**17, 2**39, 1e22, np.inf, np.nan, *extremes, *np.log(extremes)], dtype
    )
    with np.errstate(over="ignore"):
        near = np.concatenate([sizes, np.nextafter(sizes, dtype(0)), np.nextafter(sizes, dtype(np.inf))])
    return np.concatenate([near, -near])


@each_formula
def test_edge_values(name, dtype):
    assert_within_2_ulp(name, *(grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))))


@each_formula
def test_the_whole_range(name, dtype):
    random, n = np.random.default_rng(0), 2**13
    ranges = [
        random.uniform(-2, 2, n),
        random.uniform(-1.2, 1.2, n) * np.log(np.finfo(dtype).max),
        random.choice([-1, 1], n) * 2 ** random.uniform(-60, 60, n),
        np.floor(2 ** random.uniform(0, 42, n)) * np.arccos(np.longdouble(0)),  # where sines cancel
    ]
    any_bits = np.frombuffer(random.bytes(8 * n), dtype)
    x = np.concatenate([*(values.astype(dtype) for values in ranges), any_bits])
    assert_within_2_ulp(name, x, (random.uniform(-40, 40, len(x)) * random.choice([0.03, 1], len(x))).astype(dtype))


@each_formula
@settings(max_examples=15)
@given(data=st.data())
def test_any_numbers_whatever_their_neighbours(name, dtype, data):
    numbers = st.floats(width=np.finfo(dtype).bits)
    x, y = np.array(data.draw(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=8)), dtype).T
    assert_within_2_ulp(name, x, y)
    assert_array_equal(in_lanes(name, x, y), [in_lanes(name, x[[i]], y[[i]])[0] for i in range(len(x))])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", sorted(ranking._LIBRARY_CALLS))
def test_the_other_functions_go_lane_by_lane(name, dtype):
    assert name not in FORMULAS
    x, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, LANES)).astype(dtype) + (name == "acosh")
    expected = MEANING[name](*((x, y) if name in BINARY else (x,)))
    assert_allclose(in_lanes(name, x, y), expected, rtol=8 * np.finfo(dtype).eps)
