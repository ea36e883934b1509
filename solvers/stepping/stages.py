"""An adaptive step as a loop over its stages, so that the model and the linear solve are compiled once, not ten times.

The block `stage` turns `argument` into `solution`. The small blocks between its passes keep that, and combine the
earlier stages into the next argument.
"""

from __future__ import annotations

import abc
from collections.abc import Sequence

from solvers.methods import Method
from solvers.methods.method import Step, combine, combine_to_scale
from solvers.methods.rosenbrock import Rosenbrock
from solvers.methods.runge_kutta import RungeKutta
from solvers.stepping.adaptive import AdaptiveClock
from solvers.stepping.clock import FALSE, TRUE
from solvers.stepping.program import Frame
from solvers.tracing.graph import Node, apply, const, spread, where
from solvers.tracing.operations import Op
from solvers.tracing.sparse_lu import lu_sound


class StageLoop(abc.ABC):
    """Of its `count` stages, the first `known` take no pass."""

    count: int
    known = 0

    def __init__(self, clock: AdaptiveClock) -> None:
        self.clock = clock

    def start(self, v: Frame) -> None:
        v.probing, v.has_slope, v.solution = TRUE, FALSE, spread(const(0), self.clock.system.size)

    def probe(self, v: Frame) -> None:
        """Has the next `stage` evaluate the model for `launch`: first at the start, then at the first step's probe."""
        t, u = self.clock.first_step(v).probe
        v.stage_time, v.argument = where(v.has_slope, t, self.clock.of_span("t0")), where(v.has_slope, u, v.u)

    def launch(self, v: Frame) -> None:
        """`Clock.launch` in two rounds, which needs no copy of the model."""
        evaluated = self._evaluated(v)
        self.clock.set_out(v, evaluated)
        v.slope, v.probing, v.has_slope = where(v.has_slope, v.slope, evaluated), ~v.has_slope, TRUE

    def begin(self, v: Frame) -> None:
        # The last attempt's stages would otherwise count as alive until they are replaced.
        nothing = spread(const(0), self.clock.system.size)
        v.solution = nothing
        for i in range(self.count - 1):
            v[f"stage{i}"] = v.slope if i < self.known else nothing
        self._prepare(v, self._stages(v, self.known))

    def go_on(self, v: Frame, done: int) -> None:
        v[f"stage{done - 1}"] = v.solution
        self._prepare(v, self._stages(v, done))

    def conclude(self, v: Frame) -> None:
        self._conclude(v, [*self._stages(v, self.count - 1), v.solution])

    def _stages(self, v: Frame, count: int) -> list[Node]:
        return [v[f"stage{i}"] for i in range(count)]

    @abc.abstractmethod
    def take_stage(self, v: Frame) -> None: ...

    @abc.abstractmethod
    def _evaluated(self, v: Frame) -> Node:
        """The model's value in the last stage."""

    @abc.abstractmethod
    def _prepare(self, v: Frame, stages: Sequence[Node]) -> None:
        """Set what the stage after these reads."""

    @abc.abstractmethod
    def _conclude(self, v: Frame, stages: Sequence[Node]) -> None: ...


class RungeKuttaStages(StageLoop):
    def __init__(self, clock: AdaptiveClock, method: RungeKutta) -> None:
        super().__init__(clock)
        self.method, self.count = method, len(method.b)
        self.known = int(method.first_same_as_last and clock.keeps_slope)

    def take_stage(self, v: Frame) -> None:
        v.solution = self.clock.this_leg(v).f(v.stage_time, v.argument)

    def _evaluated(self, v: Frame) -> Node:
        return v.solution

    def _prepare(self, v: Frame, stages: Sequence[Node]) -> None:
        _, t, h = self.clock.attempt(v)
        v.stage_time, v.argument = self.method.next_point(t, v.u, h, stages)

    def _conclude(self, v: Frame, stages: Sequence[Node]) -> None:
        self.clock.conclude(v, self.method.from_stages(v.u, self.clock.attempt(v)[2], stages), [])


class RosenbrockStages(StageLoop):
    """The checks of the interpolant count as stages."""

    def __init__(self, clock: AdaptiveClock, method: Rosenbrock) -> None:
        super().__init__(clock)
        self.method, self.passes = method, method.passes(with_checks=clock.demands.reads_between_steps)
        self.count, self.depends_on_time = len(self.passes), False  # as `begin` finds

    def begin(self, v: Frame) -> None:
        system, t, h = self.clock.attempt(v)
        v.factors, by_time = self.method.factor(system, t, v.u, h)
        v.factors_sound = lu_sound(v.factors)
        if by_time is not None:
            v.by_time, self.depends_on_time = by_time, True
        v.per_step = apply(Op.RECIPROCAL, h)
        super().begin(v)

    def take_stage(self, v: Frame) -> None:
        system, t, _ = self.clock.attempt(v)
        v.argument = system.f(v.stage_time, v.argument)  # for `launch`, in a place that has become free
        right_side = v.argument + v.coupling_weight * system.times_mass(v.coupled)
        if self.depends_on_time:
            right_side = right_side + v.time_weight * v.by_time
        v.solution = system.solve(t, v.u, v.factors, right_side)

    def _evaluated(self, v: Frame) -> Node:
        return v.argument

    def _prepare(self, v: Frame, stages: Sequence[Node]) -> None:
        (_, t, h), each = self.clock.attempt(v), self.passes[len(stages)]
        v.stage_time, v.time_weight = t + each.c * h, each.d * h
        v.argument = combine(each.a, stages, onto=v.u)
        unit, coupled = combine_to_scale(each.coupling, stages)
        v.coupling_weight, v.coupled = unit * v.per_step, spread(coupled, v.u.size)

    def _conclude(self, v: Frame, stages: Sequence[Node]) -> None:
        method, count = self.method, len(self.method.c)
        own = stages[:count]
        step = Step(combine(method.b, own, onto=v.u), combine(method.e, own), own, sound=v.factors_sound)
        self.clock.conclude(v, step, stages[count:])


def can_loop(method: Method) -> bool:
    return isinstance(method, (RungeKutta, Rosenbrock))


def stage_loop(clock: AdaptiveClock, method: Method) -> StageLoop:
    if isinstance(method, Rosenbrock):
        return RosenbrockStages(clock, method)
    assert isinstance(method, RungeKutta)
    return RungeKuttaStages(clock, method)
