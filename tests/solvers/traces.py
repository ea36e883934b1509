"""Compares a function with its graph, through the interpreter and with no solve."""

import linecache
import warnings

import numpy as np
from numpy.testing import assert_allclose

from solvers.tracing import branches
from solvers.tracing.conversion import from_value, to_parts
from solvers.tracing.derivatives import differentiate
from solvers.tracing.graph import concat, const, stack
from solvers.tracing.interpreter import evaluate
from solvers.tracing.rebinding import rebind
from solvers.tracing.scalarize import scalarize
from solvers.tracing.trace import TIME, state


def script(source, scope):
    """Run `source` as a notebook runs a cell, so that its lines can be found."""
    name = f"<cell {hash(source)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return scope


def graph_of(function, size):
    """The real parts of `function(t, u)`, then the imaginary ones. Unlike a solve, this does not check the trace."""
    return branches.explore(
        lambda: concat(to_parts(rebind(function)(from_value(TIME, ()), from_value(state(size), (size,)))))
    )


def value_of(node, t, u):
    real, imag = np.split(evaluate([node], {TIME: t, state(len(u)): u})[0], 2)
    return real + 1j * imag if np.nan_to_num(imag).any() else real


def called(function, t, u):
    with warnings.catch_warnings(action="ignore"):
        return np.ravel(np.asarray(function(np.float64(t), np.array(u, float)))) * 1.0


def assert_same(function, points, rtol=1e-12, atol=1e-13):
    """Each point is a time and then a state."""
    node = graph_of(function, len(points[0]) - 1)
    for t, *u in points:
        assert_allclose(value_of(node, t, u), called(function, t, u), rtol=rtol, atol=atol, err_msg=f"at {t}, {u}")


def assert_same_slope(function, times, step=1e-5, rtol=1e-6, atol=1e-8):
    """Of a function of time alone, against central differences."""
    elements = scalarize([graph_of(lambda t, u: function(t), 1)])[0]
    slopes = stack([slope.get(0, const(0)) for slope in differentiate(elements, {TIME: {0: const(1)}})])
    for t in times:
        difference = (np.ravel(function(t + step)) - np.ravel(function(t - step))) / (2 * step)
        assert_allclose(value_of(slopes, t, [0]), difference, rtol=rtol, atol=atol, err_msg=f"at {t}")
