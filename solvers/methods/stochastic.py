"""Methods for Itô equations."""

from __future__ import annotations

from dataclasses import dataclass

from solvers.methods.method import Method, Step
from solvers.methods.system import System
from solvers.tracing.graph import Node, apply
from solvers.tracing.operations import Op


@dataclass(frozen=True, kw_only=True, eq=False)
class EulerMaruyama(Method):
    family = "stochastic"

    def step(self, system: System, t: Node, u: Node, h: Node, slope: Node) -> Step:
        return Step(u + h * slope + system.times_noise(system.g(t, u), apply(Op.SQRT, h) * system.normals()))


@dataclass(frozen=True, kw_only=True, eq=False)
class Siea(Method):
    """The derivative-free scheme of A. Tocino, J. Vigo-Aguiar, SIAM J. Sci. Comput. 24(2) (2002) 507-523."""

    family = "stochastic"

    def check(self, system: System) -> None:
        if not system.has_separate_noise():
            raise ValueError(
                f"method {self.name!r} has weak order 2 only where each state has a noise of its own that depends on "
                "no other state; use 'em' for this diffusion"
            )

    def step(self, system: System, t: Node, u: Node, h: Node, slope: Node) -> Step:
        root = apply(Op.SQRT, h)
        z = system.normals()
        g = system.g(t, u)
        drifted = u + h * slope
        above, below = system.g(t + h, drifted + root * g), system.g(t + h, drifted - root * g)
        drift = slope + system.f(t + h, drifted + g * (root * z))
        noise = (2 * g + above + below) * z + (above - below) * (z * z - 1)
        return Step(u + (0.5 * h) * drift + (0.25 * root) * noise)
