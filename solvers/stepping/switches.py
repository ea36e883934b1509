"""Finds the times at which the model switches, so that no step crosses one.

A switch in time is an operation with a jump or a kink whose arguments move with time alone. Each trajectory looks for
its own next edge, so periodic and swept ones take no memory. A scout goes ahead of the solution, each time as far as no
switch can reach its edge within a window: the gap divided by a bound on the speed. For a linear argument that is the
edge itself, and otherwise the window shrinks until the bound is tight.

Times here are multiplied by the direction of the solve. The model sees only those from `clear` to `limit`, which keep
off the edges by as much as rounding can move them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.methods.system import System
from solvers.stepping.program import Frame
from solvers.tracing.derivatives import differentiate, roundings
from solvers.tracing.graph import Node, apply, concat, const, fold, ordered, reduce, stack, substitute, variable, where
from solvers.tracing.intervals import enclose, is_point
from solvers.tracing.jumps import Switch, may_switch, switches_of
from solvers.tracing.operations import BOOL, INT, REAL, Op
from solvers.tracing.scalarize import scalarize
from solvers.tracing.trace import TIME, state
from solvers.tracing.vectorize import vectorize

_FAR = variable("far")  # the other end of the scout's window
_HERE = variable("time_of_state")
_MOST_LOOKS = 256  # after which the scout's position serves as an edge, so that `max_steps` bounds the work


class _Reach(NamedTuple):
    """How far ahead of the scout some switches have their edges."""

    least: Node
    estimate: Node  # by Newton's rule, if the speed is nearly constant
    blur: Node  # how far rounding can move them


class Switches:
    def __init__(self, system: System, expressions: Sequence[Node], t0: Node, t1: Node, direction: Node) -> None:
        self.system, self.direction = system, direction
        self.start_time, self.end_time = direction * t0, direction * t1
        self.thresholds, self.others = _found_in(system, expressions)
        leaves = [node for node in ordered([*self.thresholds, *(s.x for s in self.others)]) if not node.args]
        self.read_states = state(system.size) in leaves or _HERE in leaves
        tables = {node.args[0] for node in ordered(self.thresholds) if node.op == Op.TAKE}
        self.fixed_times = tuple(x for x in self.thresholds if all(n.op != Op.VARIABLE for n in ordered([x])))
        self.knots = sum(table.size for table in tables)
        self.shared = all(leaf.shared or leaf is TIME for leaf in leaves)

    def __bool__(self) -> bool:
        return bool(self.thresholds or self.others)

    def start(self, v: Frame) -> None:
        if not self:
            return
        v.clear = v.here = v.scout = self.start_time
        v.window, v.looks = self._span, const(0, INT)
        v.edge = v.limit = const(np.inf)
        v.seeking = const(True, BOOL)

    def times(self, v: Frame) -> tuple[Node, Node]:
        """The earliest and the latest time between the last edge and the next."""
        forwards = self.direction > 0
        return where(forwards, v.clear, -v.limit), where(forwards, v.limit, -v.clear)

    def margin(self, v: Frame) -> Node:
        """How far rounding can move the next edge."""
        return v.edge - v.limit

    def pass_edge(self, v: Frame, arrived: Node) -> None:
        v.clear = where(arrived, v.edge + self.margin(v), v.clear)
        self.look_again(v, arrived, self.direction * v.edge)

    def look_again(self, v: Frame, needed: Node, t: Node) -> None:
        v.here = where(needed, self.direction * t, v.here)
        v.scout = where(needed, apply(Op.FMAX, v.here, v.clear), v.scout)
        v.window, v.looks = where(needed, self._span, v.window), where(needed, 0, v.looks)
        v.seeking = v.seeking | needed

    def seek(self, v: Frame) -> None:
        eps = self.system.eps
        least, estimate, blur = self._reaches(v)
        rounding = 2 * eps * apply(Op.FMAX, abs(v.scout), v.scout - self.start_time) + 1e-3 * eps * self._span
        slack = rounding + blur
        # Some arguments, such as 1 - exp(-t) against 1, stay within rounding of their edge for long. Those only ask
        # for a stop now and then, since keeping off the edge would falsify the time.
        vague = blur > math.sqrt(eps) * abs(v.scout) + 1e3 * eps * self._span
        close = least <= 2 * slack
        at_edge = close & ~vague & ((estimate <= 4 * slack) | (v.window <= 4 * slack))
        safe = _least(where(close & vague, np.inf, apply(Op.FMAX, (1 - 4 * eps) * least - slack, 0)))
        pause = _least(where(close & vague, slack, np.inf))

        found = reduce(Op.OR, at_edge)
        ahead = apply(Op.FMIN, apply(Op.FMIN, safe, pause), v.window)
        ahead = where(found, _least(where(at_edge, where(estimate <= 4 * slack, estimate, 0), np.inf)), ahead)
        margin = apply(Op.FMAX, reduce(Op.MAXIMUM, where(at_edge, slack, 0)), rounding)
        found = found | (pause <= ahead) | (v.looks >= _MOST_LOOKS)
        edge = v.scout + ahead

        passed = found & (edge <= v.here + margin) & (v.looks < _MOST_LOOKS)  # there is no room for a step before it
        v.clear = where(passed, edge + margin, v.clear)
        v.scout = where(passed, v.clear, edge)
        v.window = where(found, self._span, where(safe >= v.window, 2 * v.window, 0.25 * v.window))
        v.looks = v.looks + 1
        v.edge, v.limit = where(found, edge, np.inf), where(found, edge - margin, np.inf)
        v.seeking = where(found, passed, v.scout < self.end_time) & (self._span > 0)

    @property
    def _span(self) -> Node:
        return self.end_time - self.start_time

    def _reaches(self, v: Frame) -> _Reach:
        parts = [self._of_thresholds()] if self.thresholds else []
        parts += self._of_others()
        ends = {TIME: self.direction * v.scout, _FAR: self.direction * (v.scout + v.window)}
        whole = vectorize([concat(field) for field in zip(*parts, strict=True)])
        here = {state(v.u.size): v.u, _clocks(v.u.size): v.u, _HERE: self.direction * v.here}
        return _Reach(*substitute(whole, ends | here))

    def _of_thresholds(self) -> _Reach:
        distance = self.direction * (stack(self.thresholds) - TIME)
        nearest = _least(where(distance >= 0, distance, np.inf))
        return _Reach(nearest, nearest, const(0))

    def _of_others(self) -> list[_Reach]:
        arguments = [switch.x for switch in self.others]
        slopes = [self.direction * slope[0] for slope in differentiate(arguments, {TIME: {0: const(1)}}, finite=False)]
        window = apply(Op.FMIN, TIME, _FAR), apply(Op.FMAX, TIME, _FAR)
        ranges, speeds = enclose(arguments, TIME, window), enclose(slopes, TIME, window)
        reaches = []
        for (x, up, down, _), slope, (low, high), speed, rounding in zip(
            self.others, slopes, ranges, speeds, roundings(arguments, TIME), strict=True
        ):
            least = estimate = _time_to_cover(where(slope > 0, up, down), abs(slope))
            fastest = abs(slope)
            if not is_point(speed):
                rise, fall = (where(bound < np.inf, bound, np.inf) for bound in (speed[1], -speed[0]))
                # Where the value cannot get there, its speed does not matter.
                rising = where(high - x < up, np.inf, _time_to_cover(up, rise))
                falling = where(x - low < down, np.inf, _time_to_cover(down, fall))
                least, fastest = apply(Op.FMIN, rising, falling), apply(Op.FMAX, rise, fall)
                estimate = where(fastest <= 2 * abs(slope), estimate, np.inf)
            blur = self.system.eps * rounding / fastest
            reaches.append(_Reach(least, estimate, where((least < np.inf) & (blur < np.inf), blur, 0)))
        return reaches


def _time_to_cover(gap: Node, speed: Node) -> Node:
    """Infinite also for a gap that is NaN, as in a branch that is not taken."""
    return where((speed > 0) & (gap < np.inf), gap / speed, np.inf)


def _least(x: Node) -> Node:
    return reduce(Op.MINIMUM, x)


def _clocks(size: int) -> Node:
    return variable("clocks", REAL, size)


@functools.lru_cache(maxsize=64)
def with_clocks_as_time(system: System, expression: Node) -> Node:
    """A state with a constant slope tells the time too, so the scout can find where the model switches on it."""
    size, nodes = system.size, ordered([expression], lambda node: node.shared)
    if system.noise is not None or system.mass is not None or not any(may_switch(node.op) for node in nodes):
        return expression
    slopes = {i: slope for i in range(size) if (slope := system.rhs[i]).op == Op.CONST and not slope.equals(0)}
    told = {i: _clocks(size)[i] + slope * (TIME - _HERE) for i, slope in slopes.items()}
    return substitute([expression], {state(size): stack([told.get(i, state(size)[i]) for i in range(size)])})[0]


def _scalar_switches(expressions: Sequence[Node]) -> list[Node]:
    """The scalar operations that read time and can switch."""
    timed: list[Node] = []

    def reads_time(node: Node, args: list[bool]) -> bool:
        if any(args) and may_switch(node.op):
            timed.append(node)
        return any(args) or node is TIME

    fold(expressions, reads_time)
    return list(dict.fromkeys(element for elements in scalarize(timed) for element in elements))


def reads_moving_state(system: System, scalars: Sequence[Node], through_tests: bool = True) -> list[bool]:
    """For each scalar, whether it reads a state that changes between events."""
    constant = system.constant
    elements = {x: i not in constant for i, x in enumerate(scalarize([state(system.size)])[0])}

    def rule(node: Node, args: list[bool]) -> bool:
        return any(moves and (through_tests or arg.dtype == REAL) for arg, moves in zip(node.args, args, strict=True))

    return fold(scalars, rule, elements)


def _found_in(system: System, expressions: Sequence[Node]) -> tuple[list[Node], list[Switch]]:
    """What time itself is compared with, and the other switches in time."""
    candidates = _scalar_switches(expressions)
    if not candidates:
        return [], []
    nodes = [node for node, moves in zip(candidates, reads_moving_state(system, candidates), strict=True) if not moves]
    levels = {switch: _level(switch) for node in nodes for switch in switches_of(node)}
    operands = [*(switch.x for switch in levels), *(level for level in levels.values() if level is not None)]
    slopes = dict(zip(operands, differentiate(operands, {TIME: {0: const(1)}}), strict=True))

    thresholds, others = [], []
    for switch, level in levels.items():
        if level is not None and not slopes[level]:
            thresholds.append(level)
        elif slopes[switch.x]:
            others.append(switch)
    return list(dict.fromkeys(thresholds)), others


def _level(switch: Switch) -> Node | None:
    """What time must equal, if that is all there is to the switch."""
    if switch.at_zero and switch.x is TIME:
        return const(0)
    if switch.at_zero and switch.x.op == Op.SUB and TIME in switch.x.args:
        a, b = switch.x.args
        return b if a is TIME else a
    return None
