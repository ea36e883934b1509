"""Two ways to undo a step: from the cotangents of its start, its end and its interpolant to that of the state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from solvers.gradients.tape import afterwards
from solvers.methods.method import combine
from solvers.methods.runge_kutta import RungeKutta
from solvers.methods.system import System
from solvers.stepping.clock import Clock
from solvers.stepping.fixed import FixedClock
from solvers.stepping.program import Block, Frame
from solvers.tracing.graph import Node, const, spread, take, variable
from solvers.tracing.operations import INT, REAL
from solvers.tracing.scalarize import scalar_cost
from solvers.tracing.tangents import is_zero

PASS = variable("pass", INT)  # counts the slots that one entry of the tape takes
WORTH_TAPING = 24  # operations of the model for each state

Pull = Callable[[Iterable[tuple[Node, Node]], Node], tuple[Node, Block]]  # a node's cotangent, and the totals' block


class Reversal(NamedTuple):
    block: Block
    cotangent: Node  # once all passes are done
    points: Sequence[Node] = ()  # for the tape. In each pass, `point_of_pass` stands for one of them.


def point_of_pass(size: int) -> Node:
    return variable("point_of_pass", REAL, size)


def reversed_step(clock: Clock, v: Frame, bars: Sequence[Node], pull: Pull) -> Reversal:
    system = clock.system.during(
        (afterwards(v.earliest), afterwards(v.latest)), clock.steps_taken(v) if isinstance(clock, FixedClock) else None
    )
    method, t, h = clock.method, afterwards(v.t_from), afterwards(v.length)
    if isinstance(method, RungeKutta) and scalar_cost([system.rhs]) >= WORTH_TAPING * system.size:
        return _stage_by_stage(method, system, v, bars, pull)
    step = method.step(system, t, v.u, h, system.f(t, v.u))
    computed = v.u, step.u, *method.interpolant(system, t, v.u, h, step.stages)
    cotangent, block = pull(zip(computed, bars, strict=False), v.u)
    return Reversal(block, cotangent)


def _stage_by_stage(method: RungeKutta, system: System, v: Frame, bars: Sequence[Node], pull: Pull) -> Reversal:
    """One pass for each stage, the last first, with its state from the tape.

    Nothing is computed again, and a pass needs no more registers than a step forwards.
    """
    of_start, of_end, *of_interpolant = bars
    t, u, h = afterwards(v.t_from), afterwards(v.u_from), afterwards(v.length)
    reads_interpolant = not all(map(is_zero, of_interpolant))
    count = len(method.p) if reads_interpolant else max(i for i, weight in enumerate(method.b, 1) if weight)
    stages, points = [afterwards(v[f"stage{i}"]) for i in range(len(method.b))], []
    for i in range(count):
        time, point = method.next_point(t, u, h, stages[:i])
        points.append(point)
        if i == len(stages):  # one that serves the interpolant alone
            stages.append(system.f(time, point))

    def of_pass(by_stage: Sequence[Fraction]) -> Node:
        return take(const([float(by_stage[i]) if i < len(by_stage) else 0 for i in reversed(range(count))]), PASS)

    # The cotangents of the later stages' states, the nearest first.
    later = [variable(f"later{gap}", REAL, system.size) for gap in range(1, count)]
    of_stage = of_pass(method.b) * of_end
    if reads_interpolant:
        for weights, bar in zip(zip(*method.bends, strict=True), of_interpolant, strict=True):
            of_stage = of_stage + of_pass(weights) * bar
    for gap, bar in enumerate(later, 1):
        of_stage = of_stage + of_pass([method.a[i + gap - 1][i] for i in range(count - gap)]) * bar

    point = point_of_pass(system.size)
    own, block = pull([(system.f(t + of_pass(method.c) * h, point), spread(h * of_stage, system.size))], point)
    block |= dict(zip(later, [own, *later], strict=False))
    return Reversal(block, combine([1] * (count + 1), [of_start, own, *later], onto=of_end), points[::-1])
