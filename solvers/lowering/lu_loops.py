"""LU factors and solves as loops, which one thread runs alone or a team shares.

The head goes level by level through lists of its products. Each target has one owner in a level, so none is raced for.
The `dense_tail` needs no lists.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.lowering.dense_tail import DenseTail, reciprocal
from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, REAL, Op
from solvers.tracing.sparse_lu import Plan
from solvers.validation import Array

if TYPE_CHECKING:
    from solvers.lowering.statements import Writer

Result = Callable[[int | str], str]  # names an element of the result
_LEVELS_AT_ONCE = 8


class Sums(NamedTuple):
    """Products to take from targets, grouped by level and then by target."""

    level_starts: Array
    targets: Array
    term_starts: Array
    left: Array
    right: Array


def _sums(count: int, levels: Array, targets: Array, left: Array, right: Array, also: Array | None = None) -> Sums:
    """`also` has the level of each target that is visited even without a product."""
    width = int(max(targets.max(initial=0), 0 if also is None else len(also))) + 1
    keys = levels * width + targets
    order = np.argsort(keys, kind="stable")
    groups = np.unique(keys if also is None else np.r_[keys, also * width + np.arange(len(also))])
    term_starts = np.r_[np.searchsorted(keys[order], groups), len(keys)]
    level_starts = np.searchsorted(groups, np.arange(count + 1) * width)
    return Sums(level_starts, groups % width, term_starts, left[order], right[order])


def _pairs(lists: Sequence[Array]) -> tuple[Array, Array]:
    """Each list's number, beside each of its members."""
    return np.repeat(np.arange(len(lists)), [len(x) for x in lists]), np.concatenate([np.empty(0, int), *lists])


class Schedule:
    """The lists for a plan's head."""

    def __init__(self, plan: Plan, for_team: bool) -> None:
        head, levels = plan.head, plan.levels[: plan.head]
        self.count = int(levels.max(initial=-1)) + 1
        self.diagonal = plan.slot(np.arange(plan.size), np.arange(plan.size))

        pivots, rows = _pairs(plan.below[:head])
        lower = plan.slot(rows, pivots)
        self.multipliers = _sums(self.count, levels[pivots], lower, self.diagonal[pivots], lower)
        repeats = np.array([len(x) for x in plan.right], int)[pivots]
        k, i = np.repeat(pivots, repeats), np.repeat(rows, repeats)
        j = _pairs([plan.right[pivot] for pivot in pivots])[1]
        # An element takes several levels' products at one visit, unless its own pivot needs it sooner.
        needed = np.r_[levels, np.full(plan.tail, self.count)][np.minimum(i, j)]
        delayed = np.minimum(needed - 1, levels[k] // _LEVELS_AT_ONCE * _LEVELS_AT_ONCE + _LEVELS_AT_ONCE - 1)
        self.updates = _sums(self.count, delayed, plan.slot(i, j), np.repeat(lower, repeats), plan.slot(k, j))

        self.forwards = _sums(self.count, levels[pivots], rows, lower, pivots)
        pivots, columns = _pairs(plan.right[:head])
        late = self.count - 1 - levels
        # One thread adds a row's products all at once. A team takes each when it can, or all would wait for that row.
        due = np.r_[late + 1, np.zeros(plan.tail, int)][columns] if for_team else late[pivots]
        self.backwards = _sums(self.count, due, pivots, plan.slot(pivots, columns), columns, also=late)
        visits = np.repeat(np.arange(self.count), np.diff(self.backwards.level_starts))
        self.finishing = visits == late[self.backwards.targets]  # the visits that end with a division by the pivot


schedule_of = functools.lru_cache(maxsize=16)(Schedule)


def _targets(w: Writer, sums: Sums, level: str) -> Iterator[tuple[str, str]]:
    """Writes the loop over a level's targets, and gives each one's number and place."""
    with w.shared_loop(w.listed(sums.level_starts, level), w.listed(sums.level_starts, f"{level} + 1")) as i:
        yield i, w.integer(w.listed(sums.targets, i))
    w.barrier()


def _subtract(
    w: Writer, sums: Sums, level: str, lu: Result, x: Result, scale: Callable[[str, str], str] | None = None
) -> None:
    for i, target in _targets(w, sums, level):
        rest = w.let(REAL, x(target))
        with w.loop(w.listed(sums.term_starts, i), w.listed(sums.term_starts, f"{i} + 1"), unroll=4) as k:
            w.set(rest, f"{rest} - {lu(w.listed(sums.left, k))} * {x(w.listed(sums.right, k))}")
        w.set(x(target), rest if scale is None else f"{rest} * {scale(i, target)}")


def _tail_of(w: Writer, plan: Plan, lu: Result) -> DenseTail:
    return DenseTail(w, plan.tail, lambda i, j: lu(f"{plan.tail_start} + ({i}) * {plan.stride} + {j}"))


def lu_factor(w: Writer, node: Node, lu: Result) -> None:
    (entries, floor, ceiling), plan = node.args, node.plan
    schedule, zero = schedule_of(plan, w.team_size > 1), w.literal(0, REAL)
    with w.shared_loop(0, plan.slots) as i:
        w.set(lu(i), zero)
    w.barrier()
    with w.shared_loop(0, entries.size) as i:
        w.set(lu(w.listed(plan.slot(plan.rows, plan.columns), i)), w.at(entries, i))
    w.barrier()
    with w.loop(0, schedule.count, unroll=1) as level:
        for i, target in _targets(w, schedule.multipliers, level):
            w.set(lu(target), f"{lu(target)} * {reciprocal(w, lu(w.listed(schedule.multipliers.left, i)))}")
        _subtract(w, schedule.updates, level, lu, lu)
    tail, pivots = _tail_of(w, plan, lu), schedule.diagonal.copy()
    if tail.is_inverted:
        pivots[plan.head :] = plan.tail_start + np.arange(plan.tail) * plan.stride + plan.tail
    tail.factor()

    def is_bad(k: str) -> str:
        pivot = lu(w.integer(w.listed(pivots, k)))
        size = w.let(REAL, w.operation(Op.ABS, REAL, [pivot]))
        w.set(pivot, reciprocal(w, pivot))
        bad = w.let(BOOL, f"({size} <= {w.at(floor, k)}) | ({size} > {w.at(ceiling, k)})")
        return w.operation(Op.WHERE, REAL, [bad, w.literal(1, REAL), zero])

    bad_pivots = w.total(Op.ADD, REAL, plan.size, is_bad)
    w.set_once(lu(plan.slots), bad_pivots)


def lu_solve(w: Writer, node: Node, x: Result) -> None:
    (factors, right_side), plan = node.args, node.plan
    schedule, lu = schedule_of(plan, w.team_size > 1), functools.partial(w.at, factors)
    with w.shared_loop(0, node.size) as i:
        w.set(x(i), w.at(right_side, i))
    w.barrier()
    with w.loop(0, schedule.count, unroll=1) as level:
        _subtract(w, schedule.forwards, level, lu, x)
    _tail_of(w, plan, lu).solve(lambda i: x(f"{plan.head} + {i}"))

    def scale(visit: str, row: str) -> str:
        inverse = lu(w.listed(schedule.diagonal, row))
        if schedule.finishing.all():
            return inverse
        return w.operation(
            Op.WHERE, REAL, [f"({w.listed(schedule.finishing, visit)} > 0)", inverse, w.literal(1, REAL)]
        )

    with w.loop(0, schedule.count, unroll=1) as level:
        _subtract(w, schedule.backwards, level, lu, x, scale)


def lu_sound(w: Writer, node: Node, result: Result) -> None:
    (lu,) = node.args
    w.set(result(0), f"{w.at(lu, lu.size - 1)} <= {w.literal(0, REAL)}")
