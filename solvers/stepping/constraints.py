"""A DAE's algebraic equations: checked at the start, and solved again wherever they may have jumped."""

from __future__ import annotations

import numpy as np

from solvers.methods import control
from solvers.methods.system import System, jacobian
from solvers.solution import Status
from solvers.stepping.clock import TRUE, ZERO
from solvers.stepping.program import Frame
from solvers.tracing.graph import Node, const, gather, reduce, spread, where
from solvers.tracing.operations import Op

_MOST_ITERATIONS = 200


def hold(system: System, t: Node, u: Node) -> Node:
    """Whether each algebraic residual is no more than a few tolerances' change of the states could cause."""
    slack, consistent = 10 * control.tolerance(abs(u)), TRUE
    system = system.without_tangents
    u = gather(u, range(system.size))
    for i in sorted(system.algebraic):
        row = {j: slope for j, slope in jacobian(system.rhs, system.size)[i].items() if j < system.size}
        residual, *slopes = system.at(t, u, system.rhs[i], *row.values())
        allowed = sum((abs(slope) * slack[j] for j, slope in zip(row, slopes, strict=True)), const(0))
        consistent = consistent & ~(abs(residual) > allowed)
    return consistent


def start(v: Frame) -> None:
    v.iterations, v.correction = ZERO, spread(const(0), v.u.size)
    v.last_residual = v.last_length = const(0)


def project(v: Frame, system: System) -> Node:
    """One iteration of Newton's method, or half of the last one taken back if it did not help. True when done."""
    correction = system.towards_constraints(v.now, v.u)
    residual = reduce(Op.ADD, abs(gather(system.f(v.now, v.u), sorted(system.algebraic))))
    length = reduce(Op.ADD, abs(correction))
    converged = control.squared_norm(correction, abs(v.u)) <= 1
    # The rounding of one equation can hide the progress of a smaller one, which the corrections still show.
    helped = converged | (v.iterations <= 0) | (residual < v.last_residual) | (length < 0.25 * v.last_length)
    v.correction = where(helped, correction, 0.5 * v.correction)
    v.u = where(helped, v.u + v.correction, v.u - v.correction)
    v.last_residual, v.last_length = where(helped, residual, v.last_residual), where(helped, length, v.last_length)

    failed = ~converged & (v.iterations >= _MOST_ITERATIONS)
    v.halt, v.u = where(failed, Status.INCONSISTENT, v.halt), where(failed, np.nan, v.u)
    done = converged | failed
    v.u = where(done, system.with_consistent_tangents(v.now, v.u), v.u)
    v.iterations = where(done, 0, v.iterations + 1)
    return done
