"""A Rosenbrock step as a loop over its stages, so that the model and the linear solve are compiled once, not ten times.

It costs more arithmetic, since each pass must treat all earlier stages alike. That pays once the model is large.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from solvers.methods.linearisation import linearised
from solvers.methods.method import Step, combine
from solvers.methods.rosenbrock import Rosenbrock
from solvers.stepping.adaptive import AdaptiveClock
from solvers.stepping.clock import FALSE, TRUE, ZERO
from solvers.stepping.program import Frame
from solvers.tracing.graph import Node, apply, const, spread, take, where
from solvers.tracing.operations import Op
from solvers.tracing.sparse_lu import lu_solve, lu_sound


class StageLoop:
    def __init__(self, clock: AdaptiveClock, method: Rosenbrock) -> None:
        self.clock, self.method = clock, method
        self.count = len(method.c)
        self.passes = method.passes(with_checks=clock.demands.reads_between_steps)

    def begin(self, v: Frame) -> None:
        system, t, h = self.clock.attempt(v)
        v.factors, by_time = self.method.factor(system, t, v.u, h)
        v.factors_sound = lu_sound(v.factors)
        if by_time is not None:
            v.by_time = by_time
        for i in range(len(self.passes)):
            v[f"stage{i}"] = spread(const(0), system.size)  # a weight of zero would not hide the last attempt's NaN
        v.stage, v.staging = ZERO, TRUE

    def take_stage(self, v: Frame) -> None:
        system, t, h = self.clock.attempt(v)
        linear = linearised(system.rhs, system.mass)
        stages = [v[f"stage{i}"] for i in range(self.count)]

        def of_pass(values: Sequence[float]) -> Node:
            return take(const(values), v.stage)

        def combined(rows: Sequence[Sequence[float]], total: Node) -> Node:
            for weights, stage in zip(np.transpose(rows), stages, strict=True):
                total = total + of_pass(weights) * stage if weights.any() else total
            return total

        c, d, a, coupling = zip(*self.passes, strict=True)
        right_side = system.f(t + of_pass(c) * h, combined(a, v.u))
        right_side = right_side + apply(Op.RECIPROCAL, h) * system.times_mass(combined(coupling, const(0)))
        if linear.by_time is not None:
            right_side = right_side + (h * of_pass(d)) * v.by_time
        solution = lu_solve(v.factors, right_side, linear.plan)
        for i in range(len(self.passes)):
            v[f"stage{i}"] = where(apply(Op.EQ, v.stage, i), solution, v[f"stage{i}"])
        v.stage = v.stage + 1
        v.staging, v.concluding = v.stage < len(self.passes), TRUE

    def conclude(self, v: Frame) -> None:
        solutions = [v[f"stage{i}"] for i in range(len(self.passes))]
        stages, method = solutions[: self.count], self.method
        step = Step(combine(method.b, stages, onto=v.u), combine(method.e, stages), stages, sound=v.factors_sound)
        self.clock.conclude(v, step, solutions[self.count :])
        v.concluding = FALSE
