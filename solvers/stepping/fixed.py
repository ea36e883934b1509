"""Fixed steps. The host counts them and places the saves in float64, so the loop is controlled by integers alone."""

from __future__ import annotations

import numpy as np

from solvers.methods.method import Step
from solvers.methods.system import System
from solvers.solution import Status
from solvers.stepping.clock import TRUE, ZERO, Clock
from solvers.stepping.program import Frame
from solvers.tracing.graph import Node, apply, cast, const, given, where
from solvers.tracing.operations import BITS, INT, REAL, Op


class FixedClock(Clock):
    """`steps` whole steps are done. After an event inside a step, so is the share `part` of the next."""

    def start(self, v: Frame) -> None:
        v.steps, v.repeats, v.part, v.sound = ZERO, ZERO, const(0), TRUE

    def aim(self, v: Frame) -> None:
        v.target, v.target_share = self.of_save(v, "target_step", INT), self.of_save(v, "target_share")

    def plain_steps(self, v: Frame) -> Node:
        """How many times `cruise` may run before the next step that needs attention."""
        last = v.target
        for limit in (self.of_leg(v, "last_step", INT), given("max_steps", INT)):
            last = where(limit < last, limit, last)
        steps, stride = last - v.steps - 1, self.system.steps_sharing_noise
        if stride == 1:
            return steps
        in_phase = apply(Op.EQ, v.steps & stride - 1, 0) & (steps > 0)
        return where(in_phase, cast(apply(Op.MULHI, cast(steps, BITS), 2**32 // stride), INT), 0)

    def cruise(self, v: Frame) -> None:
        system = self.this_leg(v) if self.timing.has_stops else self.system
        first, stride = v.steps, system.steps_sharing_noise
        for offset in range(stride):
            numbered = system.during(system.times, first, offset if stride > 1 else None)
            self._keep(v, self._step(v, numbered, self._time(v), self.of_span("dt")))

    def step(self, v: Frame) -> None:
        is_last = apply(Op.EQ, v.steps + 1, self.of_leg(v, "last_step", INT))
        t, h = self._time(v), where(is_last, self.of_leg(v, "last_dt"), self.of_span("dt"))
        if self.interrupted:
            t, h = t + v.part * h, (1 - v.part) * h
            v.part_from, v.part = v.part, const(0)
        system = self.this_leg(v)
        step = self._step(v, system.during(system.times, v.steps), t, h)
        self.remember(v, t, h, step)
        self._keep(v, step)
        v.moved = TRUE

    def _time(self, v: Frame) -> Node:
        done = v.steps - self.of_leg(v, "first_step_number", INT) if self.timing.has_stops else v.steps
        return self.of_leg(v, "leg_start") + cast(done, REAL) * self.of_span("dt")

    def _step(self, v: Frame, system: System, t: Node, h: Node) -> Step:
        # Starting afresh costs no more than carrying the last stage, which then goes unused.
        return self.method.step(system, t, v.u, h, system.f(t, v.u))

    def _keep(self, v: Frame, step: Step) -> None:
        v.u, v.steps, v.sound = where(step.sound, step.u, np.nan), v.steps + 1, v.sound & step.sound

    def rewind(self, v: Frame, theta: Node) -> None:
        part = v.part_from + theta * (1 - v.part_from)
        inside = (theta < 1) & (part < 1)
        v.part, v.steps, v.repeats = where(inside, part, 0), v.steps - cast(inside, INT), v.repeats + cast(inside, INT)

    def at_leg_end(self, v: Frame) -> Node:
        return v.steps >= self.of_leg(v, "last_step", INT)

    def short_of_target(self, v: Frame) -> Node:
        short = v.steps < v.target
        return short & ((v.steps + 1 < v.target) | (v.part < v.target_share)) if self.interrupted else short

    def can_go_on(self, v: Frame) -> Node:
        return self.step_counts(v)[0] < given("max_steps", INT)

    def target_in_step(self, v: Frame) -> tuple[Node, Node]:
        at_end = v.target_share >= 1
        if not self.interrupted:
            return v.target_share, at_end
        return (v.target_share - v.part_from) / (1 - v.part_from), at_end | apply(Op.EQ, v.part, v.target_share)

    def why_short(self, v: Frame) -> Node:
        return const(Status.MAX_STEPS, INT)

    def step_counts(self, v: Frame) -> tuple[Node, Node]:
        return v.steps + v.repeats if self.interrupted else v.steps, ZERO
