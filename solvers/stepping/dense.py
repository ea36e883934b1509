"""The solution between steps."""

from __future__ import annotations

from solvers.methods import philox
from solvers.methods.method import interpolate
from solvers.stepping.clock import Clock
from solvers.stepping.program import Frame
from solvers.tracing.graph import Node, apply, const, spread, where
from solvers.tracing.operations import Op


class DenseOutput:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.terms = 0

    def step_taken(self, v: Frame) -> None:
        """Forget the last step."""

    def prepare(self, v: Frame) -> None:
        q = self.clock.interpolant(v)
        self.terms = len(q)
        for m, coefficient in enumerate(q):
            v[f"q{m}"] = coefficient

    def state(self, v: Frame, theta: Node) -> Node:
        return interpolate(v.u_from, v.u_to, [v[f"q{m}"] for m in range(self.terms)], theta)

    def observe(self, v: Frame, theta: Node, *expressions: Node) -> list[Node]:
        return self.clock.last_step(v).at(v.t_from + theta * v.length, self.state(v, theta), *expressions)

    def save(self, v: Frame, theta: Node) -> Node:
        return self.state(v, theta)


class BrownianBridge(DenseOutput):
    """The chord has too little variance, so a save adds the noise's bridge, given its value at the previous save."""

    def step_taken(self, v: Frame) -> None:
        system = self.clock.system
        v.bridge, v.bridged = spread(const(0), system.noises or system.size), const(0)

    def save(self, v: Frame, theta: Node) -> Node:
        system = self.clock.last_step(v)
        left = where(theta < 1, (1 - theta) / (1 - v.bridged), 0)
        deviation = apply(Op.SQRT, abs(v.length * (theta - v.bridged) * left))
        v.bridge = left * v.bridge + deviation * system.during(None, v.slot).normals(philox.SAVES)
        v.bridged = theta
        return self.state(v, theta) + system.times_noise(system.g(v.t_from, v.u_from), v.bridge)
