"""What fixed and adaptive steps have in common.

Stops cut the span into legs, and no step crosses from one leg to the next. `timetable` supplies the inputs read here.
"""

from __future__ import annotations

import abc
from dataclasses import dataclass

from solvers.methods import Method
from solvers.methods.method import Step
from solvers.methods.system import System
from solvers.stepping.program import Frame
from solvers.tracing.graph import OPEN, Node, const, given, take
from solvers.tracing.operations import BOOL, INT, REAL

TRUE, FALSE, ZERO = const(True, BOOL), const(False, BOOL), const(0, INT)


@dataclass(frozen=True)
class Timing:
    """The facts about a solve's times that change its code. The times themselves are inputs."""

    adaptive: bool
    chooses_first_step: bool
    has_stops: bool
    has_saves: bool
    spans_vary: bool
    saves_vary: bool


class Clock(abc.ABC):
    """Moves a trajectory through time. `t_from`, `u_from`, `length`, `u_to` and the stages describe its last step."""

    def __init__(self, system: System, method: Method, timing: Timing, interrupted: bool) -> None:
        self.system, self.method, self.timing, self.interrupted = system, method, timing, interrupted
        self.stage_count = 0

    def of_span(self, name: str, dtype: str = REAL) -> Node:
        return given(name, dtype, shared=not self.timing.spans_vary)

    def of_leg(self, v: Frame, name: str, dtype: str = REAL) -> Node:
        if not self.timing.has_stops:
            return self.of_span(name, dtype)
        return take(given(name, dtype, OPEN, shared=not self.timing.spans_vary), v.leg)

    def of_save(self, v: Frame, name: str, dtype: str = REAL) -> Node:
        if not self.timing.has_saves:
            return self.of_span(name, dtype)
        return take(given(name, dtype, OPEN, shared=not self.timing.saves_vary), v.slot)

    def this_leg(self, v: Frame) -> System:
        """The system, kept just inside the leg so that a step never sees the far side of a discontinuity."""
        return self.system.during((self.of_leg(v, "earliest"), self.of_leg(v, "latest")))

    def last_step(self, v: Frame) -> System:
        return self.system.during((v.earliest, v.latest))

    def remember(self, v: Frame, t: Node, h: Node, step: Step) -> None:
        v.t_from, v.u_from, v.length, v.u_to = t, v.u, h, step.u
        v.earliest, v.latest = self.of_leg(v, "earliest"), self.of_leg(v, "latest")
        self.stage_count = len(step.stages)
        for i, stage in enumerate(step.stages):
            v[f"stage{i}"] = stage

    def interpolant(self, v: Frame) -> list[Node]:
        stages = [v[f"stage{i}"] for i in range(self.stage_count)]
        return self.method.interpolant(self.last_step(v), v.t_from, v.u_from, v.length, stages)

    @abc.abstractmethod
    def start(self, v: Frame) -> None: ...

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
