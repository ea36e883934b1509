"""Adaptive steps. Time is counted from the start of the span, forwards, which keeps its digits where they matter."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from solvers.methods import control
from solvers.methods.method import Step
from solvers.methods.system import System
from solvers.solution import Status
from solvers.stepping.clock import TRUE, ZERO, Clock
from solvers.stepping.program import Frame
from solvers.tracing.graph import Node, apply, cast, const, given, is_finite, reduce, where
from solvers.tracing.operations import INT, ROUGH, Op

_INNER_TOLERANCES = 3  # allowed between the ends of a step, which bring errors of their own
_MOST_EVEN_STEPS, _ROUNDING = 64, 1e-4  # to a save; and the share of one that their count may be off by


class AdaptiveClock(Clock):
    def start(self, v: Frame) -> None:
        v.elapsed, v.attempts, v.accepted, v.sound = const(0), ZERO, ZERO, TRUE
        v.control_memory, v.error = control.first_memory(self.method), const(0, ROUGH)
        v.h, v.slope, v.blur = const(0), v.u, const(0)
        self.switches.start(v)

    def launch(self, v: Frame) -> None:
        system = self.this_leg(v)
        v.slope = system.f(self.of_span("t0"), v.u)
        self.set_out(v, system.f(*self.first_step(v).probe))

    def first_step(self, v: Frame) -> control.FirstStep:
        t0, direction = self.of_span("t0"), self.of_span("direction")
        return control.FirstStep(self.system, t0, v.u, v.slope, direction, self.of_leg(v, "leg_end"))

    def set_out(self, v: Frame, at_probe: Node) -> None:
        """The rest of `launch`, given the model at the start and at the first step's probe."""
        chooses = self.timing.chooses_first_step
        h = self.first_step(v).chosen(self.method, at_probe) if chooses else given("first_step")
        usable = reduce(Op.AND, is_finite(v.u) & is_finite(v.slope))
        v.h = where(usable, apply(Op.FMIN, h, given("max_step")), 0)
        v.error = where(usable, 0, np.nan, ROUGH)

    def aim(self, v: Frame) -> None:
        v.target = self.of_save(v, "target")

    def plan(self, v: Frame) -> None:
        """Where the next step is to end. Steps that must land on a save share the way there evenly."""
        stop, length = self._next_stop(v), v.h
        if self.demands.lands_on_saves:
            rest = stop - v.elapsed
            count = -apply(Op.FLOOR, _ROUNDING - rest * apply(Op.FAST_RECIPROCAL, v.h))
            even = rest * apply(Op.RECIPROCAL, apply(Op.FMIN, count, _MOST_EVEN_STEPS))
            length = where((count > 1) & (even < v.h), even, v.h)
        v.reach = apply(Op.FMIN, v.elapsed + length, stop)

    def attempt(self, v: Frame) -> tuple[System, Node, Node]:
        """The system, time and signed length of the next step, as time really takes it after rounding."""
        direction = self.of_span("direction")
        return self.this_leg(v), self.of_span("t0") + direction * v.elapsed, direction * (v.reach - v.elapsed)

    def _next_stop(self, v: Frame) -> Node:
        stop = self.of_leg(v, "leg_end")
        stop = apply(Op.FMIN, v.target, stop) if self.demands.lands_on_saves else stop
        return apply(Op.FMIN, self._edge(v), stop) if self.switches else stop

    @property
    def _has_stops(self) -> bool:
        return self.timing.has_stops or bool(self.switches) or self.demands.lands_on_saves

    @property
    def keeps_slope(self) -> bool:
        """Whether the slope at the end of one step is that at the start of the next."""
        return not (self._has_stops or self.demands.rewinds)

    def step(self, v: Frame) -> None:
        self.plan(v)
        system, t, h = self.attempt(v)
        step = self.method.step(system, t, v.u, h, v.slope)
        if step.slope is None or not self.keeps_slope:
            step = self.method.step(system, t, v.u, h, system.f(t, v.u))
        checks = self.method.inner_errors(system, t, v.u, h, step) if self.demands.reads_between_steps else []
        self.waypoints = self.method.waypoints(system, t, v.u, h, step)
        self.conclude(v, step, checks)

    def conclude(self, v: Frame, step: Step, inner_errors: Sequence[Node]) -> None:
        """Accept or reject the attempt, and choose the next."""
        system, t, signed = self.attempt(v)
        reached = v.reach
        h = reached - v.elapsed
        v.error = where(step.sound, self._error(v, h, step, inner_errors), np.inf)
        v.sound, v.moved = step.sound, v.error <= system.size
        log_error = control.log_norm(v.error, system.size)
        factor, v.control_memory = control.step_factor(self.method, h, log_error, v.control_memory, v.moved)
        proposed = h * factor
        if self._has_stops:  # a step cut short by a stop says little about the next
            proposed = where(v.moved & (reached >= self._next_stop(v)), apply(Op.FMAX, proposed, v.h), proposed)
        v.h = apply(Op.FMIN, proposed, given("max_step"))

        self.remember(v, t, signed, step)
        v.elapsed_from = v.elapsed
        v.elapsed, v.u = where(v.moved, reached, v.elapsed), where(v.moved, step.u, v.u)
        if step.slope is not None:
            v.slope = where(v.moved, step.slope, v.slope)
        v.attempts, v.accepted = v.attempts + 1, v.accepted + cast(v.moved, INT)

    def _error(self, v: Frame, h: Node, step: Step, inner_errors: Sequence[Node]) -> Node:
        assert step.error is not None
        magnitude = apply(Op.MAGNITUDE, v.u, step.u)
        error = control.squared_norm(step.error, magnitude)
        # No interpolant follows a jump, so a step near the resolution of time passes without its check.
        checked = h > 100 * self.system.eps * v.elapsed
        for inner in inner_errors:
            size = control.squared_norm(inner, magnitude) * _INNER_TOLERANCES**-2
            error = where(checked, apply(Op.MAXIMUM, error, size), error)
        return error

    def _edge(self, v: Frame) -> Node:
        return v.edge - self.switches.start_time

    def reaches_edge(self, v: Frame, ends: Node) -> Node:
        """A save within rounding of the edge then counts as on it, and sees the events there."""
        arrived = ends & (v.elapsed >= self._edge(v) - self.switches.margin(v))
        v.blur = where(arrived, self.switches.margin(v), where(v.moved, 0, v.blur))
        return arrived

    def rewind(self, v: Frame, theta: Node) -> None:
        v.elapsed = where(theta < 1, apply(Op.FMIN, v.elapsed_from + theta * abs(v.length), v.elapsed), v.elapsed)

    def at_leg_end(self, v: Frame) -> Node:
        return v.elapsed >= self.of_leg(v, "leg_end")

    def short_of_target(self, v: Frame) -> Node:
        return (v.elapsed + v.blur if self.switches else v.elapsed) < v.target

    def can_go_on(self, v: Frame) -> Node:
        # Any shorter, and a rejected step could round back to its old length for ever.
        shortest = 6 * self.system.eps * v.elapsed + float(np.finfo(self.system.dtype).tiny)
        return (v.h > shortest) & (v.attempts < self.step_limit())

    def target_in_step(self, v: Frame) -> tuple[Node, Node]:
        exact = abs(v.elapsed - v.target) <= v.blur if self.switches else apply(Op.EQ, v.elapsed, v.target)
        return (v.target - v.elapsed_from) * apply(Op.RECIPROCAL, abs(v.length)), exact

    def why_short(self, v: Frame) -> Node:
        cause = where(apply(Op.EQ, v.error, v.error), Status.STEP_TOO_SMALL, Status.NOT_FINITE, INT)
        return where(v.attempts < self.step_limit(), where(v.sound, cause, Status.BAD_PIVOT), Status.MAX_STEPS)

    def step_counts(self, v: Frame) -> tuple[Node, Node]:
        return v.accepted, v.attempts - v.accepted
