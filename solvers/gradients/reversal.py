"""Three ways to undo a step: from the cotangents of its start, its end and its interpolant to that of the state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from solvers.gradients.tape import afterwards
from solvers.methods.method import combine
from solvers.methods.rosenbrock import Rosenbrock
from solvers.methods.runge_kutta import RungeKutta
from solvers.methods.system import System
from solvers.stepping.clock import Clock
from solvers.stepping.fixed import FixedClock
from solvers.stepping.program import Block, Frame, then
from solvers.tracing.graph import Node, apply, const, gather, spread, take, variable
from solvers.tracing.operations import INT, REAL, Op
from solvers.tracing.scalarize import scalar_cost
from solvers.tracing.sparse_lu import lu_solve, lu_transposed
from solvers.tracing.tangents import is_zero

PASS = variable("pass", INT)  # counts the slots that one entry of the tape takes
WORTH_TAPING = 24  # operations of the model for each state
CROWDING_STAGES = range(33, 200)  # numbers in a stiff step's stages. Fewer fit in registers anyway, and more never do.

Pull = Callable[[Iterable[tuple[Node, Node]], Node], tuple[Node, Block]]  # a node's cotangent, and the totals' block


class Reversal(NamedTuple):
    block: Block
    cotangent: Node  # once all passes are done
    points: Sequence[Node] = ()  # for the tape. In each pass, `point_of_pass` stands for one of them.
    waypoints: Sequence[Node] = ()  # as in a `Program`


def point_of_pass(size: int) -> Node:
    return variable("point_of_pass", REAL, size)


def reversed_step(clock: Clock, v: Frame, bars: Sequence[Node], pull: Pull) -> Reversal:
    system = clock.system.during(
        (afterwards(v.earliest), afterwards(v.latest)), clock.steps_taken(v) if isinstance(clock, FixedClock) else None
    )
    method, t, h = clock.method, afterwards(v.t_from), afterwards(v.length)
    if isinstance(method, RungeKutta) and scalar_cost([system.rhs]) >= WORTH_TAPING * system.size:
        return _stage_by_stage(method, system, v, bars, pull)
    if isinstance(method, Rosenbrock) and len(method.c) * system.size in CROWDING_STAGES:
        return _in_few_registers(method, system, v, bars, pull)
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


def _in_few_registers(method: Rosenbrock, system: System, v: Frame, bars: Sequence[Node], pull: Pull) -> Reversal:
    """The stages are computed again, and then undone one by one, the last first.

    The plain pull-back keeps each stage's state and the matrix's cotangent throughout, and a GPU waits for its spills.
    """
    of_start, of_end, *of_interpolant = bars
    t, u, h, passes = afterwards(v.t_from), v.u, afterwards(v.length), method.passes(with_checks=False)
    stages, (factors, by_time) = method.step(system, t, u, h, system.f(t, u)).stages, method.factor(system, t, u, h)
    # The plan numbers its entries' rows and columns in the order of elimination.
    rows, columns = (factors.plan.order[places] for places in (factors.plan.rows, factors.plan.columns))
    of_stages = [
        spread(combine([b, *bends], [of_end, *of_interpolant]), u.size)
        for b, bends in zip(method.b, method.bends, strict=True)
    ]
    total, block, waypoints = of_start + of_end, Block(), list(stages)
    for i, each in reversed(list(enumerate(passes))):
        of_side = lu_solve(lu_transposed(factors), of_stages[i])
        seeds = [(factors.args[0], gather(-of_side, rows) * gather(stages[i], columns))]
        seeds += [] if by_time is None else [(by_time, h * each.d * of_side)]
        through_matrix, sums = pull(seeds, u)
        total, block = total + through_matrix, then(block, sums)
        waypoints += [of_side, spread(total, u.size), *block.values()]

        point = combine(each.a[::-1], stages[::-1], onto=u)  # in another order, or the compiler would keep the first
        of_point, sums = pull([(system.f(t + each.c * h, point), of_side)], point)
        total, block = total + of_point, then(block, sums)
        waypoints += [total, *block.values()]

        terms = of_point, apply(Op.RECIPROCAL, h) * of_side
        of_stages = [combine([each.a[j], each.coupling[j]], terms, onto=of_stages[j]) for j in range(i)]
        if 3 * i <= 2 * len(passes):  # until then, the later stages' terms are fewer than the earlier ones' sums
            waypoints += [vector[k] for k in range(u.size) for vector in of_stages]
    return Reversal(block, total, waypoints=waypoints)
