"""The solution between steps."""

from __future__ import annotations

import functools

from solvers.methods import philox
from solvers.methods.method import interpolate
from solvers.stepping.clock import Clock
from solvers.stepping.program import Frame
from solvers.tracing.graph import Node, apply, const, gather, ordered, spread, stack, substitute, variable, where
from solvers.tracing.operations import REAL, Op
from solvers.tracing.scalarize import scalarize
from solvers.tracing.trace import TIME, state
from solvers.tracing.vectorize import vectorize

_TIMES_OF, _STATES_OF = (functools.partial(variable, name, REAL) for name in ("separate_times", "separate_states"))


class DenseOutput:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.terms = 0

    @property
    def names(self) -> list[str]:
        """Of the variables that hold the coefficients."""
        return [f"q{m}" for m in range(self.terms)]

    def step_taken(self, v: Frame) -> None:
        """Forget the last step."""

    def prepare(self, v: Frame) -> None:
        q = self.clock.interpolant(v)
        self.terms = len(q)
        for m, coefficient in enumerate(q):
            v[f"q{m}"] = coefficient

    def state(self, v: Frame, theta: Node) -> Node:
        return interpolate(v.u_from, v.u_to, [v[name] for name in self.names], theta)

    def observe_each(self, v: Frame, theta: Node, expression: Node) -> Node:
        """A vector's elements, each at its own share of the step unless `theta` is one for all."""
        system = self.clock.last_step(v)
        if theta.size == 1:
            return system.at(v.t_from + theta * v.length, self.state(v, theta), expression)[0]
        separate, elements, states = _separated(expression, system.size)
        values = {_TIMES_OF(theta.size): system.clamped(v.t_from + theta * v.length)}
        if states:
            start, end, *q = (gather(v[name], states) for name in ("u_from", "u_to", *self.names))
            values[_STATES_OF(len(states))] = interpolate(start, end, q, gather(theta, elements))
        return substitute([separate], values)[0]

    def save(self, v: Frame, theta: Node) -> Node:
        return self.state(v, theta)


@functools.lru_cache(maxsize=16)
def _separated(expression: Node, size: int) -> tuple[Node, list[int], list[int]]:
    """The expression with a time and copies of the states for each element; and each copy's element and state."""
    (scalars,), (state_of,) = scalarize([expression]), scalarize([state(size)])
    position = {x: i for i, x in enumerate(state_of)}
    read = [[position[x] for x in ordered([scalar], position.__contains__) if x in position] for scalar in scalars]
    elements, states = [k for k, own in enumerate(read) for _ in own], [i for own in read for i in own]
    copies = iter(scalarize([_STATES_OF(len(states))])[0])
    separate = [
        substitute([scalar], {TIME: _TIMES_OF(len(scalars))[k]} | {state_of[i]: next(copies) for i in read[k]})[0]
        for k, scalar in enumerate(scalars)
    ]
    return vectorize([stack(separate)])[0], elements, states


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
