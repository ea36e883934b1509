"""Puts a model, a method and a clock together as a `Program`.

After a step, these detours run in this order, each only where the model has a use for it:

    scan, bisect    find the first point of the step at which something happens
    settle          move there, or to the step's end, and note what is due
    cross           with derivatives: take in the jumps of the model that the step went over
    seek            find the next switch in time
    switch          with derivatives: take in the jumps at a stop
    project         solve a DAE's algebraic equations again
    fire            apply one event
    resume          take in what the events did, or go on scanning if they only recorded
    launch          choose the first step, once the events at the start are done
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from solvers.methods import Method
from solvers.solution import Status
from solvers.stepping import constraints
from solvers.stepping.adaptive import AdaptiveClock
from solvers.stepping.clock import FALSE, TRUE, ZERO, Demands, Timing
from solvers.stepping.crossings import Crossings
from solvers.stepping.dense import BrownianBridge, DenseOutput
from solvers.stepping.events import Events
from solvers.stepping.fixed import FixedClock
from solvers.stepping.program import Block, Frame, Program, block_of
from solvers.stepping.shifts import Shifts
from solvers.stepping.stages import can_loop, stage_loop
from solvers.stepping.summaries import Summaries
from solvers.traced_model import Model
from solvers.tracing.graph import Node, any_of, apply, concat, const, gather, given, is_finite, reduce, where
from solvers.tracing.operations import INT, Op

Part = Callable[[Frame], None]


@functools.lru_cache(maxsize=64)
def build_program(model: Model, method: Method, timing: Timing, u0: Node, keep_paths: bool) -> Program:
    method.check(model.system)
    program = Builder(model, method, timing, u0, keep_paths).program()
    if not (can_loop(method) and timing.adaptive):
        return program
    rolled = functools.cache(lambda: Builder(model, method, timing, u0, keep_paths, rolled=True).program())
    return dataclasses.replace(program, rolled=rolled)


class Builder:
    """One method per block. `halt` is the status of a trajectory that something other than its steps has ended."""

    def __init__(
        self, model: Model, method: Method, timing: Timing, u0: Node, keep_paths: bool, rolled: bool = False
    ) -> None:
        self.model, self.timing, self.u0, self.keep_paths = model, timing, u0, keep_paths
        system, events = model.system, model.events
        watched = [event for event in events if event.condition is not None or event.test is not None]
        extremes = [summary.expression for summary in model.summaries if summary.kind in ("minimum", "maximum")]
        self.searches = bool(watched) and system.noise is None
        self.watches_steps = bool(watched or extremes)
        self.lands = timing.can_land_on_saves and not self.watches_steps
        demands = Demands(
            expressions=(*model.continuous_expressions, *extremes),
            rewinds=self.searches and any(event.interrupts for event in watched),
            reads_between_steps=self.watches_steps or (timing.saves_between_steps and not self.lands),
            lands_on_saves=self.lands,
        )
        self.clock = (AdaptiveClock if timing.adaptive else FixedClock)(system, method, timing, demands)
        self.switches = self.clock.switches
        self.stages = stage_loop(self.clock, method) if rolled and isinstance(self.clock, AdaptiveClock) else None
        self.dense = (DenseOutput if system.noise is None else BrownianBridge)(self.clock)
        self.crossings = Crossings(events, self.dense) if watched else None
        self.shifts = Shifts(model, self.clock, self.crossings) if model.varied else None
        self.events = Events(events, self.clock, self.crossings, model.own, self.shifts)
        self.summaries = Summaries(model.summaries, self.dense)

        self.acts_at_stops = any(event.condition is None for event in events)
        self.has_stops = timing.has_stops or bool(self.switches)
        checks_interpolant = timing.adaptive and demands.reads_between_steps  # which a rough start would fail
        self.projects = bool(system.algebraic) and (
            self.has_stops or self.acts_at_stops or self.events.looks_again or checks_interpolant
        )
        self.launches = timing.adaptive and not rolled and (self.acts_at_stops or self.projects or bool(self.switches))
        self.halts = bool(watched) or self.projects
        keeps_in_step = not (timing.adaptive or timing.spans_vary or timing.saves_vary or self.watches_steps)
        self.cruises = keeps_in_step and self.switches.shared and not self.projects
        self.cruises &= not (self.shifts and self.shifts.crosses)
        self.detours = self._detours()
        self.outputs: list[str] = []

    def _detours(self) -> dict[str, tuple[str, Part]]:
        """Each block's flag and builder."""
        detours: dict[str, tuple[str, Part]] = {}
        if self.crossings and self.searches:
            detours["scan"], detours["bisect"] = ("scanning", self.crossings.scan), ("searching", self.crossings.bisect)
            detours["settle"] = "settling", self.settle
        if self.shifts and self.shifts.crosses:
            detours["cross"] = "crossing", self.cross
        if self.switches:
            detours["seek"] = "seeking", self.seek
        if self.shifts and self.shifts.switches:
            detours["switch"] = "switching", self.switch
        if self.projects:
            detours["project"] = "projecting", self.project
        if self.model.events:
            detours["fire"] = "firing", self.fire
        if self.crossings:
            detours["resume"] = "resuming", self.resume
        if self.launches:
            detours["launch"] = "launching", self.launch
        return detours

    def _passes(self) -> dict[str, Part]:
        """What follows each pass of a loop over the stages."""
        if not self.stages:
            return {}
        counts = range(self.stages.known + 1, self.stages.count)
        passes = {f"after{done}": functools.partial(self.stages.go_on, done=done) for done in counts}
        return {**passes, "conclude": self.conclude}

    def program(self) -> Program:
        return self.with_all_variables().pruned()

    def with_all_variables(self) -> Program:
        declared: dict[str, Node] = {}
        parts: dict[str, Part] = {"start": self.start, "aim": self.aim, "advance": self.advance}
        passes = self._passes()
        if self.stages:
            parts |= {"stage": self.stages.take_stage, **passes, "probe": self.stages.probe, "launch": self.launch}
        parts |= {name: part for name, (_, part) in self.detours.items()}
        if self.cruises:
            assert isinstance(self.clock, FixedClock)
            parts["cruise"] = self.clock.cruise
        if self.timing.has_saves and not (self.watches_steps or self.lands):
            parts["dense"] = self.prepare_dense
        blocks: dict[str, Block] = {}
        for name, part in (parts | {"sample": self.sample, "finish": self.finish}).items():
            frame = Frame(declared)
            part(frame)
            blocks[name] = block_of(frame)
        flags = tuple((declared[flag], name) for name, (flag, _) in self.detours.items())
        outputs = {name: (declared[name],) for name in self.outputs}
        system, timing = self.model.system, self.timing
        return Program(
            system.dtype,
            blocks,
            flags,
            outputs,
            timing.adaptive,
            timing.has_saves,
            system.steps_sharing_noise,
            self.events.log_entries,
            self.switches.fixed_times,
            passes=tuple(passes),
            waypoints=() if self.watches_steps or "dense" in blocks else tuple(self.clock.waypoints),
            has_many_saves=timing.has_many_saves,
        )

    def start(self, v: Frame) -> None:
        model, system, t0 = self.model, self.model.system, self.clock.of_span("t0")
        v.u = system.with_consistent_tangents(t0, system.at(t0, self.u0, model.start(self.u0))[0])
        v.u = where(model.meets_nan, np.nan, v.u)
        v.slot, v.leg, v.halt, v.halt_time = const(-1, INT), ZERO, ZERO, self.clock.of_span("t1")
        if system.algebraic:
            consistent = constraints.hold(system, t0, v.u)
            v.halt, v.u = where(consistent, 0, Status.INCONSISTENT, INT), where(consistent, v.u, np.nan)
            constraints.start(v)
        for flag, _ in self.detours.values():
            v[flag] = FALSE
        v.now, v.u_found, v.interrupted, v.launching = t0, v.u, TRUE, TRUE
        v.saving, v.saved_all = TRUE, FALSE
        self.events.start(v)
        if self.crossings:
            self.crossings.start(v)
        self.summaries.start(v)
        if self.shifts:
            self.shifts.start(v)
        self.clock.start(v)
        if self.stages:
            self.stages.start(v)
        elif not self.launches:
            self.clock.launch(v)
        self._attend(v, stop=apply(Op.EQ, v.halt, 0), crossing=FALSE)

    def aim(self, v: Frame) -> None:
        if self.stages:
            v.saved_all = v.slot + 1 >= given("slots", INT)
        v.slot = where(v.saved_all, v.slot, v.slot + 1) if self.stages else v.slot + 1
        self.clock.aim(v)
        self._look_ahead(v)

    def _look_ahead(self, v: Frame) -> None:
        busy = any_of(v[flag] for flag, _ in self.detours.values())
        v.stepping = ~busy & self.clock.short_of_target(v) & self.clock.can_go_on(v)
        if self.halts:
            v.stepping = v.stepping & apply(Op.EQ, v.halt, 0)
        if self.stages:
            v.stepping = v.stepping | (v.probing & ~busy)
        v.behind = v.stepping | busy
        v.saving = ~(v.behind | v.saved_all)
        if self.cruises:
            assert isinstance(self.clock, FixedClock)
            v.plain = where(busy, 0, self.clock.plain_steps(v))

    def advance(self, v: Frame) -> None:
        if self.stages:
            self.stages.clock.plan(v)
            self.stages.begin(v)
        else:
            self.clock.step(v)
            self._after_attempt(v)

    def conclude(self, v: Frame) -> None:
        assert self.stages
        self.stages.conclude(v)
        self._after_attempt(v)

    def _after_attempt(self, v: Frame) -> None:
        self.dense.step_taken(v)
        v.stale = TRUE
        if self.watches_steps:
            self.dense.prepare(v)
        if self.searches:
            v.scanning, v.low = v.moved, const(0)
        elif self.crossings:
            self.crossings.on_chord(v)
            v.halt = where(self.crossings.is_undefined(v), Status.NOT_FINITE, v.halt)
            self.events.note_crossings(v, TRUE)
            self._end_step(v, v.moved, const(1), v.found)
        else:
            self._end_step(v, v.moved, const(1), FALSE)
        self._look_ahead(v)

    def settle(self, v: Frame) -> None:
        assert self.crossings
        piling = self.crossings.accept(v, v.t_from + v.high * v.length)
        undefined = self.crossings.is_undefined(v)
        v.halt = where(undefined, Status.NOT_FINITE, where(piling, Status.EVENTS_PILE_UP, v.halt))
        self.events.note_crossings(v, ~(piling | undefined))
        # An event that only records leaves the step whole.
        v.interrupted = ~v.found | self.crossings.interrupts(v) | undefined | (v.high >= 1)
        if self.clock.demands.rewinds:
            self.clock.rewind(v, where(v.interrupted, v.high, 1))
        v.u = where(undefined, np.nan, v.u_found)
        self._end_step(v, v.interrupted, v.high, v.found)
        v.settling = FALSE
        self._look_ahead(v)

    def _end_step(self, v: Frame, ends: Node, reach: Node, crossing: Node) -> None:
        """Where the step `ends`, it does so at its share `reach`. Either way `now` is the time there."""
        self.summaries.after_step(v, ends, reach)
        v.now, stop = self.clock.last_step(v).clamped(v.t_from + reach * v.length), FALSE
        if self.switches:
            stop = self.clock.reaches_edge(v, ends)
            v.now = where(stop, self.switches.direction * v.edge, v.now)
            self.switches.pass_edge(v, stop)
        if self.timing.has_stops:
            arrived = ends & self.clock.at_leg_end(v)
            v.now, v.leg = where(arrived, self.clock.of_leg(v, "stop"), v.now), where(arrived, v.leg + 1, v.leg)
            stop = stop | arrived
        v.u_found = v.u
        if self.shifts:
            self.shifts.after_step(v, ends, stop)
        self._attend(v, stop, crossing)

    def _attend(self, v: Frame, stop: Node, crossing: Node) -> None:
        v.firing = crossing | stop if self.acts_at_stops else crossing
        if self.projects:
            v.projecting, v.fire_next, v.firing = stop, v.firing, v.firing & ~stop

    def seek(self, v: Frame) -> None:
        self.switches.seek(v)
        self._look_ahead(v)

    def cross(self, v: Frame) -> None:
        assert self.shifts
        self.shifts.cross(v)
        if self.timing.adaptive:
            v.slope = self.clock.this_leg(v).f(v.now, v.u)
        self._look_ahead(v)

    def switch(self, v: Frame) -> None:
        assert self.shifts
        self.shifts.switch(v)
        self._look_ahead(v)

    def project(self, v: Frame) -> None:
        done = constraints.project(v, self.clock.this_leg(v))
        v.projecting, v.firing = ~done, done & v.fire_next
        self._look_ahead(v)

    def fire(self, v: Frame) -> None:
        more = self.events.fire(v)
        v.firing, v.resuming = more, ~more
        if self.switches.read_states:
            self.switches.look_again(v, v.interrupted, v.now)
        if self.projects and self.events.looks_again:
            v.projecting, v.fire_next = more & v.interrupted, more
            v.firing = more & ~v.projecting
        self._look_ahead(v)

    def resume(self, v: Frame) -> None:
        assert self.crossings
        self.crossings.after_actions(v, v.now, can_rest=self.searches)
        if self.searches:
            v.u, v.low, v.scanning = where(v.interrupted, v.u, v.u_to), v.high, ~v.interrupted
        v.resuming = FALSE
        self._look_ahead(v)

    def launch(self, v: Frame) -> None:
        (self.stages or self.clock).launch(v)
        v.launching = FALSE
        self._look_ahead(v)

    def prepare_dense(self, v: Frame) -> None:
        self.dense.prepare(v)
        v.stale = FALSE

    def state_at_save(self, v: Frame) -> Node:
        if self.lands or not self.timing.has_saves:
            return v.u
        theta, exact = self.clock.target_in_step(v)
        return where(exact | self.clock.short_of_target(v), v.u, self.dense.save(v, theta))

    def sample(self, v: Frame) -> None:
        u, short = self.state_at_save(v), self.clock.short_of_target(v)
        held = apply(Op.EQ, v.halt, Status.STOPPED) if self.crossings else FALSE
        u = where((~short | held) & reduce(Op.AND, is_finite(u)), u, np.nan)
        kept = gather(u, self.model.kept)
        rows = [*([kept] if self.keep_paths else []), *self.summaries.of_save(v, self.clock.of_save(v, "save_time"), u)]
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
        if self.model.events:
            self.outputs.append("counts")
        if self.events.log_entries:
            self.outputs.append("logged")

    def _output(self, v: Frame, name: str, value: Node) -> None:
        v[name] = value
        self.outputs.append(name)
