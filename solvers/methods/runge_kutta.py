"""Explicit Runge-Kutta methods."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from solvers.methods.coefficients import Numbers, Rows
from solvers.methods.method import Method, Step, centred, combine, combine_to_scale
from solvers.methods.system import System
from solvers.tracing.graph import Node, spread


@dataclass(frozen=True, kw_only=True, eq=False)
class RungeKutta(Method):
    """`k[i] = f(t + c[i] h, u + h Σ a[i-1][j] k[j])`; the step is `h Σ b k` and its error `h Σ e k`.

    The interpolant is `u + h Σ k[i] p[i][m] θ^(m+1)`. Stages beyond those of `b` serve it alone.
    """

    family = "explicit"
    c: Numbers
    a: Rows
    b: Numbers
    e: Numbers = ()
    p: Rows

    @property
    def first_same_as_last(self) -> bool:
        return len(self.b) > 1 and (*self.a[len(self.b) - 2], 0) == self.b

    def step(self, system: System, t: Node, u: Node, h: Node, slope: Node) -> Step:
        return self.from_stages(u, h, self._stages(system, t, u, h, [slope], len(self.b)))

    def from_stages(self, u: Node, h: Node, k: Sequence[Node]) -> Step:
        error = _change(h, self.e, k) if self.e else None
        return Step(_advance(u, h, self.b, k), error, k, k[-1] if self.first_same_as_last else None)

    def next_point(self, t: Node, u: Node, h: Node, k: Sequence[Node]) -> tuple[Node, Node]:
        """The time and the state for the stage after `k`."""
        if not k:
            return t, u
        return t + float(self.c[len(k)]) * h, _advance(u, h, self.a[len(k) - 1], k)

    @property
    def bends(self) -> list[list[Fraction]]:
        """Each stage's weight in each of the interpolant's coefficients."""
        # Taking away the chord and dividing by θ (1 - θ) leaves these tail sums.
        return [centred([-sum(row[m:], Fraction()) for m in range(1, len(row))]) for row in self.p]

    def interpolant(self, system: System, t: Node, u: Node, h: Node, stages: Sequence[Node]) -> list[Node]:
        k = self._stages(system, t, u, h, list(stages), len(self.p))
        return [spread(h * combine(weights, k), u.size) for weights in zip(*self.bends, strict=True)]

    def _stages(self, system: System, t: Node, u: Node, h: Node, k: list[Node], count: int) -> list[Node]:
        while len(k) < count:
            k.append(system.f(*self.next_point(t, u, h, k)))
        return k


def _advance(u: Node, h: Node, weights: Numbers, k: Sequence[Node]) -> Node:
    # The host multiplies a shared step into the weights.
    return combine(weights, k, onto=u, scale=h) if h.shared else u + _change(h, weights, k)


def _change(h: Node, weights: Numbers, k: Sequence[Node]) -> Node:
    unit, total = combine_to_scale(weights, k)
    return (unit * h) * total
