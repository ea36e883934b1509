"""Rosenbrock methods, in the transformed variables of Hairer and Wanner (Solving ODEs II, section IV.7)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from solvers.methods.coefficients import Numbers, Rows
from solvers.methods.method import Method, Step, centred, combine, interpolant_slope, interpolate
from solvers.methods.system import System
from solvers.tracing.graph import Node, apply, const
from solvers.tracing.operations import Op
from solvers.tracing.sparse_lu import lu_solve, lu_sound

MOST_STATES = 2048
_CHECKED_POINTS = (0.27, 0.71)  # two, since the error changes sign within a step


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
        if system.size > MOST_STATES:
            raise ValueError(
                f"method {self.name!r} is limited to {MOST_STATES:,} states, since each trajectory factors a matrix of "
                f"its own, and this model has {system.size:,}; reduce it, or use an explicit method if it is not stiff"
            )

    def step(self, system: System, t: Node, u: Node, h: Node, slope: Node) -> Step:
        rate = apply(Op.RECIPROCAL, h)
        factors, time_derivative = self._factor(system, t, u, h)
        stages: list[Node] = []
        for i, (c, d) in enumerate(zip(self.c, self.d, strict=True)):
            right_side = slope
            if i:
                right_side = system.f(t + float(c) * h, combine(self.a[i - 1], stages, onto=u))
                right_side = right_side + rate * system.times_mass(combine(self.coupling[i - 1], stages))
            if time_derivative is not None:
                right_side = combine([d], [time_derivative], onto=right_side, scale=h)
            stages.append(lu_solve(factors, right_side))
        return Step(combine(self.b, stages, onto=u), combine(self.e, stages), stages, sound=lu_sound(factors))

    def _factor(self, system: System, t: Node, u: Node, h: Node) -> tuple[Node, Node | None]:
        return system.factor(t, u, apply(Op.RECIPROCAL, h) * (1 / self.gamma))

    def inner_errors(self, system: System, t: Node, u: Node, h: Node, step: Step) -> list[Node]:
        """A stiff or algebraic state ends on its slow solution however long the step, so `step.error` misses it.

        Solving with the step's factors turns the interpolant's defect into its distance from that solution.
        """
        factors, q = self._factor(system, t, u, h)[0], self.interpolant(system, t, u, h, step.stages)
        errors = []
        for theta in _CHECKED_POINTS:
            slope = interpolant_slope(u, step.u, q, theta) * apply(Op.RECIPROCAL, h)
            defect = system.f(t + theta * h, interpolate(u, step.u, q, const(theta))) - system.times_mass(slope)
            errors.append(lu_solve(factors, defect))
        return errors

    def interpolant(self, system: System, t: Node, u: Node, h: Node, stages: Sequence[Node]) -> list[Node]:
        bends = [centred(powers) for powers in zip(*self.dense, strict=True)]
        return [combine(weights, stages) for weights in zip(*bends, strict=True)]
