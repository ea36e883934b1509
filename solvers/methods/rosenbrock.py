"""Rosenbrock methods, in the transformed variables of Hairer and Wanner (Solving ODEs II, section IV.7)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from solvers.methods.coefficients import Numbers, Rows
from solvers.methods.method import Method, Step, centred, combine, combine_to_scale
from solvers.methods.system import System
from solvers.tracing.graph import Node, apply
from solvers.tracing.operations import Op
from solvers.tracing.sparse_lu import lu_sound

MOST_STATES = 2048
_CROWDED_STAGES = range(513, 1600)  # bytes. Fewer fit in a GPU thread's registers anyway, and more never do.
_CHECKED_POINTS = (0.27, 0.71)  # two, since the error changes sign within a step


Factored = tuple[Node, Node | None]  # the factors, and ∂f/∂t


class Pass(NamedTuple):
    """The coefficients of one linear solve."""

    c: float
    d: float
    a: list[float]
    coupling: list[float]


@dataclass(frozen=True, kw_only=True, eq=False)
class Rosenbrock(Method):
    """`(M / (h γ) - J) U[i] = f(t + c[i] h, u + Σ a[i-1][j] U[j]) + M Σ coupling[i-1][j] U[j] / h + h d[i] ∂f/∂t`.

    The step is `Σ b U` and its error `Σ e U`. The interpolant is the chord plus `θ (1 - θ) Σ θ^m dense[m][i] U[i]`.
    """

    family = "stiff"
    gamma: float
    c: Numbers
    d: Numbers
    a: Rows
    coupling: Rows
    b: Numbers
    e: Numbers
    dense: Rows

    def check(self, system: System) -> None:
        if (size := system.without_tangents.size) > MOST_STATES:
            raise ValueError(
                f"method {self.name!r} is limited to {MOST_STATES:,} states, since each trajectory factors a matrix of "
                f"its own, and this model has {size:,}; reduce it, or use an explicit method if it is not stiff"
            )

    def step(self, system: System, t: Node, u: Node, h: Node, slope: Node) -> Step:
        factors = self.factor(system, t, u, h)
        stages: list[Node] = []
        for each in self.passes(with_checks=False):
            stages.append(self._solved(system, t, u, h, factors, each, stages, None if stages else slope))
        return Step(combine(self.b, stages, onto=u), combine(self.e, stages), stages, sound=lu_sound(factors[0]))

    def inner_errors(self, system: System, t: Node, u: Node, h: Node, step: Step) -> list[Node]:
        checks = self.passes(with_checks=True)[len(self.c) :]
        factors = self.factor(system, t, u, h)
        return [self._solved(system, t, u, h, factors, each, step.stages) for each in checks]

    def waypoints(self, system: System, t: Node, u: Node, h: Node, step: Step) -> list[Node]:
        """Once the later stages need fewer sums than there are earlier ones, it keeps those sums in their place."""
        passes, stages = self.passes(with_checks=False), step.stages
        if len(stages) * u.size * np.dtype(system.dtype).itemsize not in _CROWDED_STAGES:
            return []
        waypoints = [self.factor(system, t, u, h)[0]]
        for done, stage in enumerate(stages, 1):
            sums = [combine_to_scale(each.coupling, stages[:done])[1] for each in passes[done:]]
            sums = list(dict.fromkeys(sums + [combine(each.a, stages[:done], onto=u) for each in passes[done:]]))
            waypoints.append(stage)
            if len(sums) < done:
                waypoints += [total[k] for k in range(u.size) for total in sums if total.size > k]
        return waypoints

    def factor(self, system: System, t: Node, u: Node, h: Node) -> Factored:
        return system.factor(t, u, apply(Op.RECIPROCAL, h) * (1 / self.gamma))

    def _solved(
        self,
        system: System,
        t: Node,
        u: Node,
        h: Node,
        factored: Factored,
        each: Pass,
        stages: Sequence[Node],
        slope: Node | None = None,
    ) -> Node:
        (factors, by_time), right_side = factored, slope
        if right_side is None:
            right_side = system.f(t + each.c * h, combine(each.a, stages, onto=u))
            unit, coupled = combine_to_scale(each.coupling, stages)
            right_side = right_side + (unit * apply(Op.RECIPROCAL, h)) * system.times_mass(coupled)
        if by_time is not None:
            right_side = combine([each.d], [by_time], onto=right_side, scale=h)
        return system.solve(t, u, factors, right_side)

    def passes(self, with_checks: bool) -> list[Pass]:
        """The stages, and then the estimates of the interpolant's error, which have the same form.

        A stiff or algebraic state ends on its slow solution however long the step, so the step's own estimate misses
        it. Solving for the interpolant's defect at a point gives its distance from that solution there.
        """

        def padded(weights: Numbers) -> list[float]:
            return [*map(float, weights), *[0.0] * (len(self.c) - len(weights))]

        rows = zip(self.c, self.d, [(), *self.a], [(), *self.coupling], strict=True)
        passes = [Pass(float(c), float(d), padded(a), padded(coupling)) for c, d, a, coupling in rows]
        theta = Polynomial([0, 1])
        weights = [
            theta * (float(b) + (1 - theta) * Polynomial([float(x) for x in bend]))
            for b, bend in zip(self.b, zip(*self.dense, strict=True), strict=True)
        ]
        for point in _CHECKED_POINTS if with_checks else ():
            passes.append(Pass(point, 0.0, [w(point) for w in weights], [-w.deriv()(point) for w in weights]))
        return passes

    @property
    def bends(self) -> list[list[Fraction]]:
        """For each stage, its weight in each coefficient of the interpolant."""
        return [centred(powers) for powers in zip(*self.dense, strict=True)]

    def interpolant(self, system: System, t: Node, u: Node, h: Node, stages: Sequence[Node]) -> list[Node]:
        return [combine(weights, stages) for weights in zip(*self.bends, strict=True)]
