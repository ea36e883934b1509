"""Fixed steps. The host counts them and places the saves in float64, so the loop is controlled by integers alone."""

from __future__ import annotations

import numpy as np

from solvers.methods.method import Step
from solvers.methods.system import System
from solvers.solution import Status
from solvers.stepping.clock import TRUE, ZERO, Clock
from solvers.stepping.program import Frame
from solvers.tracing.graph import Node, apply, cast, const, where
from solvers.tracing.operations import BITS, INT, REAL, Op


class FixedClock(Clock):
    """`steps` whole steps are done. After an event or a switch inside a step, so is the share `part` of the next."""

    @property
    def _splits(self) -> bool:
        return self.demands.rewinds or bool(self.switches)

    def start(self, v: Frame) -> None:
        v.steps, v.repeats, v.part, v.sound = ZERO, ZERO, const(0), TRUE
        self.switches.start(v)

    def launch(self, v: Frame) -> None:
        """There is nothing to choose."""

    def aim(self, v: Frame) -> None:
        v.target, v.target_share = self.of_save(v, "target_step", INT), self.of_save(v, "target_share")

    def plain_steps(self, v: Frame) -> Node:
        """How many times `cruise` may run before the next step that needs attention."""
        last = v.target
        for limit in (self.of_leg(v, "last_step", INT), self.step_limit() - (v.repeats if self._splits else 0)):
            last = where(limit < last, limit, last)
        steps, stride = last - v.steps - 1, self.system.steps_sharing_noise
        if self.switches:
            before_edge = (v.limit - self.switches.direction * self._time(v)) / abs(self.of_span("dt")) - 1
            before_edge = cast(apply(Op.FMAX, apply(Op.FMIN, apply(Op.FLOOR, before_edge), 2**30), 0), INT)
            steps = where(v.part > 0, 0, where(before_edge < steps, before_edge, steps))
        if stride == 1:
            return steps
        in_phase = apply(Op.EQ, self.steps_taken(v) & stride - 1, 0) & (steps > 0)
        return where(in_phase, cast(apply(Op.MULHI, cast(steps, BITS), 2**32 // stride), INT), 0)

    def cruise(self, v: Frame) -> None:
        system = self.this_leg(v) if self.timing.has_stops or self.switches else self.system
        first, stride = self.steps_taken(v), system.steps_sharing_noise
        for offset in range(stride):
            numbered = system.during(system.times, first, offset if stride > 1 else None)
            self._keep(v, self._step(v, numbered, self._time(v), self.of_span("dt")))

    def step(self, v: Frame) -> None:
        is_last = apply(Op.EQ, v.steps + 1, self.of_leg(v, "last_step", INT))
        t, h = self._time(v), where(is_last, self.of_leg(v, "last_dt"), self.of_span("dt"))
        if self._splits:
            v.part_from, v.part_to = v.part, self._share_before_edge(v, t, h) if self.switches else const(1)
            t, h = t + v.part_from * h, (v.part_to - v.part_from) * h
        system = self.this_leg(v)
        step = self._step(v, system.during(system.times, self.steps_taken(v)), t, h)
        self.remember(v, t, h, step)
        self._keep(v, step)
        v.moved = TRUE
        if self._splits:
            v.part = const(0)
            self._go_back(v, v.part_to < 1, v.part_to)

    def _share_before_edge(self, v: Frame, t: Node, h: Node) -> Node:
        """An edge within rounding of the grid is on it."""
        share = (v.edge - self.switches.direction * t) / abs(h)
        rounding = 2 * self.switches.margin(v) / abs(h)
        v.on_edge = share <= 1 + rounding
        return where(share < 1 - rounding, apply(Op.FMAX, share, v.part + self.system.eps), 1)

    def reaches_edge(self, v: Frame, ends: Node) -> Node:
        return ends & v.on_edge

    def steps_taken(self, v: Frame) -> Node:
        return v.steps + v.repeats if self._splits else v.steps

    def _time(self, v: Frame) -> Node:
        done = v.steps - self.of_leg(v, "first_step_number", INT) if self.timing.has_stops else v.steps
        return self.of_leg(v, "leg_start") + cast(done, REAL) * self.of_span("dt")

    def _step(self, v: Frame, system: System, t: Node, h: Node) -> Step:
        # Starting afresh costs no more than carrying the last stage, which then goes unused.
        return self.method.step(system, t, v.u, h, system.f(t, v.u))

    def _keep(self, v: Frame, step: Step) -> None:
        v.u, v.steps, v.sound = where(step.sound, step.u, np.nan), v.steps + 1, v.sound & step.sound

    def rewind(self, v: Frame, theta: Node) -> None:
        part = v.part_from + theta * (v.part_to - v.part_from)
        inside = (theta < 1) & (part < v.part_to)
        self._go_back(v, inside & (v.part_to >= 1), part)
        v.part = where(inside, part, v.part)
        if self.switches:
            v.on_edge = v.on_edge & ~inside

    def _go_back(self, v: Frame, unfinished: Node, part: Node) -> None:
        v.part = where(unfinished, part, v.part)
        v.steps, v.repeats = v.steps - cast(unfinished, INT), v.repeats + cast(unfinished, INT)

    def at_leg_end(self, v: Frame) -> Node:
        return v.steps >= self.of_leg(v, "last_step", INT)

    def short_of_target(self, v: Frame) -> Node:
        short = v.steps < v.target
        return short & ((v.steps + 1 < v.target) | (v.part < v.target_share)) if self._splits else short

    def can_go_on(self, v: Frame) -> Node:
        return self.steps_taken(v) < self.step_limit()

    def target_in_step(self, v: Frame) -> tuple[Node, Node]:
        at_end = v.target_share >= 1
        if not self._splits:
            return v.target_share, at_end
        return (v.target_share - v.part_from) / (v.part_to - v.part_from), at_end | apply(Op.EQ, v.part, v.target_share)

    def why_short(self, v: Frame) -> Node:
        return const(Status.MAX_STEPS, INT)

    def step_counts(self, v: Frame) -> tuple[Node, Node]:
        return self.steps_taken(v), ZERO
