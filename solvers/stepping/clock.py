"""What fixed and adaptive steps have in common.

Stops cut the span into legs, and no step crosses from one leg to the next, or an edge that `switches` has found.
`timetable` supplies the inputs read here.
"""

from __future__ import annotations

import abc
from dataclasses import dataclass

from solvers.methods import Method
from solvers.methods.method import Step
from solvers.methods.system import System
from solvers.stepping.program import Frame
from solvers.stepping.switches import Switches, with_clocks_as_time
from solvers.tracing.graph import OPEN, Node, apply, const, given, take
from solvers.tracing.operations import BOOL, INT, REAL, Op

TRUE, FALSE, ZERO = const(True, BOOL), const(False, BOOL), const(0, INT)


@dataclass(frozen=True)
class Timing:
    """The facts about a solve's times that change its code. The times themselves are inputs."""

    adaptive: bool
    chooses_first_step: bool
    has_stops: bool
    has_saves: bool
    saves_between_steps: bool  # said only of a method that has to check its interpolant
    can_land_on_saves: bool  # and such a method does better to end a step on each
    has_many_saves: bool  # said only of adaptive steps
    spans_vary: bool  # or their stops
    saves_vary: bool


@dataclass(frozen=True)
class Demands:
    """What the model and its events ask of a clock."""

    expressions: tuple[Node, ...]  # whose switches in time no step may cross; the right-hand side first
    rewinds: bool  # an event may cut a step short
    reads_between_steps: bool
    lands_on_saves: bool


class Clock(abc.ABC):
    """Moves a trajectory through time. `t_from`, `u_from`, `length`, `u_to` and the stages describe its last step."""

    def __init__(self, system: System, method: Method, timing: Timing, demands: Demands) -> None:
        self.system, self.method, self.timing, self.demands = system, method, timing, demands
        rhs, *others = demands.expressions
        # A stop does not keep a state off its edge as it keeps time, so step control has to do the rest.
        rhs = with_clocks_as_time(system, rhs) if timing.adaptive else rhs
        self.switches = Switches(system, [rhs, *others], *map(self.of_span, ("t0", "t1", "direction")))
        self.stage_count = 0
        self.waypoints: list[Node] = []  # of its step, as the method gives them

    def of_span(self, name: str, dtype: str = REAL) -> Node:
        return given(name, dtype, shared=not self.timing.spans_vary)

    def of_leg(self, v: Frame, name: str, dtype: str = REAL) -> Node:
        if not self.timing.has_stops:
            return self.of_span(name, dtype)
        return self.of_occurrence(name, v.leg, dtype)

    def of_occurrence(self, name: str, number: Node, dtype: str = REAL) -> Node:
        return take(given(name, dtype, OPEN, shared=not self.timing.spans_vary), number)

    def step_limit(self) -> Node:
        """By default it allows for the steps that a table's knots force."""
        limit, knots = given("max_steps", INT), self.switches.knots
        return limit + given("limit_is_default", INT) * (2 * knots) if knots else limit

    def of_save(self, v: Frame, name: str, dtype: str = REAL) -> Node:
        if not self.timing.has_saves:
            return self.of_span(name, dtype)
        return take(given(name, dtype, OPEN, shared=not self.timing.saves_vary), v.slot)

    def this_leg(self, v: Frame) -> System:
        """The system, kept just inside the leg so that a step never sees the far side of a discontinuity."""
        return self.system.during(self._times(v))

    def _times(self, v: Frame) -> tuple[Node, Node]:
        earliest, latest = self.of_leg(v, "earliest"), self.of_leg(v, "latest")
        if not self.switches:
            return earliest, latest
        after_edge, before_edge = self.switches.times(v)
        return apply(Op.FMAX, after_edge, earliest), apply(Op.FMIN, before_edge, latest)

    def last_step(self, v: Frame) -> System:
        return self.system.during((v.earliest, v.latest))

    def remember(self, v: Frame, t: Node, h: Node, step: Step) -> None:
        v.t_from, v.u_from, v.length, v.u_to = t, v.u, h, step.u
        v.earliest, v.latest = self._times(v)
        self.stage_count = len(step.stages)
        for i, stage in enumerate(step.stages):
            v[f"stage{i}"] = stage

    def interpolant(self, v: Frame) -> list[Node]:
        stages = [v[f"stage{i}"] for i in range(self.stage_count)]
        return self.method.interpolant(self.last_step(v), v.t_from, v.u_from, v.length, stages)

    @abc.abstractmethod
    def start(self, v: Frame) -> None: ...

    @abc.abstractmethod
    def launch(self, v: Frame) -> None:
        """Get ready for the first step, from the state as the events at the start have left it."""

    @abc.abstractmethod
    def aim(self, v: Frame) -> None:
        """Take the next save as the target."""

    @abc.abstractmethod
    def step(self, v: Frame) -> None:
        """Try a step, and set `moved` if it was accepted."""

    @abc.abstractmethod
    def rewind(self, v: Frame, theta: Node) -> None:
        """Go back to the share `theta` of the last step."""

    @abc.abstractmethod
    def at_leg_end(self, v: Frame) -> Node: ...

    @abc.abstractmethod
    def reaches_edge(self, v: Frame, ends: Node) -> Node:
        """Whether the last step, where it `ends`, does so on the next switch."""

    @abc.abstractmethod
    def short_of_target(self, v: Frame) -> Node: ...

    @abc.abstractmethod
    def can_go_on(self, v: Frame) -> Node: ...

    @abc.abstractmethod
    def target_in_step(self, v: Frame) -> tuple[Node, Node]:
        """The target's share of the last step, and whether the trajectory stands exactly on it."""

    @abc.abstractmethod
    def why_short(self, v: Frame) -> Node:
        """The status of a trajectory that did not reach its target."""

    @abc.abstractmethod
    def step_counts(self, v: Frame) -> tuple[Node, Node]:
        """Accepted and rejected."""
