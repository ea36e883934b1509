"""Puts a model, a method and a clock together as a `Program`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from solvers.methods import Method, control
from solvers.methods.system import jacobian
from solvers.model import Model
from solvers.solution import Status
from solvers.stepping.adaptive import AdaptiveClock
from solvers.stepping.clock import FALSE, TRUE, ZERO, Timing
from solvers.stepping.dense import BrownianBridge, DenseOutput
from solvers.stepping.events import Events
from solvers.stepping.fixed import FixedClock
from solvers.stepping.program import Block, Frame, Program, block_of
from solvers.stepping.summaries import Summaries
from solvers.tracing.graph import Node, apply, concat, const, gather, given, is_finite, reduce, where
from solvers.tracing.operations import INT, Op


@functools.lru_cache(maxsize=64)
def build_program(model: Model, method: Method, timing: Timing, u0_varies: bool, keep_paths: bool) -> Program:
    method.check(model.system)
    return _Builder(model, method, timing, u0_varies, keep_paths).program()


class _Builder:
    """One method per block. `halt` is the status of a trajectory that something other than its steps has ended."""

    def __init__(self, model: Model, method: Method, timing: Timing, u0_varies: bool, keep_paths: bool) -> None:
        self.model, self.timing, self.u0_varies, self.keep_paths = model, timing, u0_varies, keep_paths
        stochastic = model.system.noise is not None
        has_conditions = any(event.condition is not None for event in model.events)
        self.searches = has_conditions and not stochastic
        self.clock = (AdaptiveClock if timing.adaptive else FixedClock)(model.system, method, timing, self.searches)
        self.dense = (BrownianBridge if stochastic else DenseOutput)(self.clock)
        self.events = Events(model.events, self.dense)
        self.summaries = Summaries(model.summaries, self.dense)
        self.watches_steps = has_conditions or bool(self.summaries.signs)
        self.cruises = not (timing.adaptive or timing.spans_vary or timing.saves_vary or self.watches_steps)
        self.outputs: list[str] = []

    def program(self) -> Program:
        declared: dict[str, Node] = {}
        parts: dict[str, Callable[[Frame], None]] = {"start": self.start, "aim": self.aim, "advance": self.advance}
        detours = {"bisect": "searching", "fire": "firing", "settle": "settling"} if self.searches else {}
        if self.searches:
            parts |= {"bisect": self.events.bisect, "fire": self.events.fire, "settle": self.settle}
        if self.cruises:
            assert isinstance(self.clock, FixedClock)
            parts["cruise"] = self.clock.cruise
        if self.timing.has_saves and not self.watches_steps:
            parts["dense"] = self.prepare_dense
        blocks: dict[str, Block] = {}
        for name, part in (parts | {"sample": self.sample, "finish": self.finish}).items():
            frame = Frame(declared)
            part(frame)
            blocks[name] = block_of(frame)
        flags = tuple((declared[flag], name) for name, flag in detours.items())
        outputs = {name: (declared[name],) for name in self.outputs}
        system, timing = self.model.system, self.timing
        stride = system.steps_sharing_noise
        return Program(system.dtype, blocks, flags, outputs, timing.adaptive, timing.has_saves, stride).pruned()

    def start(self, v: Frame) -> None:
        system = self.model.system
        v.u = given("u0", size=system.size, shared=not self.u0_varies)
        if self.model.initial is not None:
            v.u = system.at(self.clock.of_span("t0"), v.u, self.model.initial)[0]
        v.slot, v.leg, v.halt, v.halt_time = const(-1, INT), ZERO, ZERO, self.clock.of_span("t1")
        self.events.start(v)
        if system.algebraic:
            consistent = self._consistent(v)
            v.halt, v.u = where(consistent, 0, Status.INCONSISTENT, INT), where(consistent, v.u, np.nan)
        self.summaries.start(v)
        self.clock.start(v)

    def _consistent(self, v: Frame) -> Node:
        """Whether each algebraic residual is no more than a few tolerances' change of the states could cause."""
        system, consistent = self.model.system, TRUE
        slack = 10 * control.tolerance(abs(v.u))
        for i in sorted(system.algebraic):
            row = {j: slope for j, slope in jacobian(system.rhs, system.size)[i].items() if j < system.size}
            residual, *slopes = system.at(self.clock.of_span("t0"), v.u, system.rhs[i], *row.values())
            allowed = sum((abs(slope) * slack[j] for j, slope in zip(row, slopes, strict=True)), const(0))
            consistent = consistent & ~(abs(residual) > allowed)
        return consistent

    def aim(self, v: Frame) -> None:
        v.slot = v.slot + 1
        self.clock.aim(v)
        self._look_ahead(v)

    def _look_ahead(self, v: Frame) -> None:
        v.behind = self.clock.short_of_target(v) & self.clock.can_go_on(v)
        if self.events.conditions:
            v.behind = v.behind & apply(Op.EQ, v.halt, 0)
        v.stepping = v.behind
        if self.cruises:
            assert isinstance(self.clock, FixedClock)
            v.plain = self.clock.plain_steps(v)

    def advance(self, v: Frame) -> None:
        self.clock.step(v)
        self.dense.step_taken(v)
        v.stale = TRUE
        if self.watches_steps:
            self.dense.prepare(v)
        if self.searches:
            self.events.scan(v)
            v.settling = TRUE
            return
        self.events.between_steps(v)
        self.settle(v)

    def settle(self, v: Frame) -> None:
        self.summaries.after_step(v, v.high if self.searches else const(1))
        if self.timing.has_stops:
            arrived = v.moved & self.clock.at_leg_end(v)
            self.events.at_stop(v, arrived & apply(Op.EQ, v.halt, 0) if self.events.conditions else arrived)
            v.leg = where(arrived, v.leg + 1, v.leg)
        v.settling = FALSE
        self._look_ahead(v)

    def prepare_dense(self, v: Frame) -> None:
        self.dense.prepare(v)
        v.stale = FALSE

    def sample(self, v: Frame) -> None:
        u, short = v.u, self.clock.short_of_target(v)
        if self.timing.has_saves:
            theta, exact = self.clock.target_in_step(v)
            u = where(exact | short, u, self.dense.save(v, theta))
        held = apply(Op.EQ, v.halt, Status.STOPPED) if self.events.conditions else FALSE
        u = where((~short | held) & reduce(Op.AND, is_finite(u)), u, np.nan)
        kept = gather(u, range(self.model.kept))
        rows = [*([kept] if self.keep_paths else []), *self.summaries.of_save(self.clock.of_save(v, "save_time"), u)]
        self._output(v, "saved", concat(rows or [const(0)]))
        if not self.keep_paths:
            self._output(v, "last_save", kept)

    def finish(self, v: Frame) -> None:
        arrived = where(reduce(Op.AND, is_finite(v.u)), v.halt, Status.NOT_FINITE)
        status = where(self.clock.short_of_target(v), self.clock.why_short(v), arrived)
        if not self.timing.adaptive:
            status = where(v.sound, status, Status.BAD_PIVOT)
        stopped = apply(Op.EQ, v.halt, Status.STOPPED)
        status = where(stopped, arrived, where(v.halt > 0, v.halt, status))
        self._output(v, "status", status)
        for name, count in zip(("n_accepted", "n_rejected"), self.clock.step_counts(v), strict=True):
            self._output(v, name, count)
        ok = apply(Op.EQ, status, Status.SUCCESS) | apply(Op.EQ, status, Status.STOPPED)
        for i, value in self.summaries.of_path(v).items():
            self._output(v, f"summary{i}", where(ok, value, np.nan))
        for i, event in enumerate(self.model.events):
            self.outputs += [f"count{i}", f"times{i}"] if event.record else [f"count{i}"]

    def _output(self, v: Frame, name: str, value: Node) -> None:
        v[name] = value
        self.outputs.append(name)
