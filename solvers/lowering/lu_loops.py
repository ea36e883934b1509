"""LU factors and solves as loops, which one thread runs alone or a team shares.

The head goes level by level through lists of its products. Each target has one owner in a level, so none is raced for.
The dense tail needs no lists, and goes a panel of pivots at a time, which reads and writes it that much less often.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, REAL, Op
from solvers.tracing.sparse_lu import PANEL, Plan
from solvers.validation import Array

if TYPE_CHECKING:
    from solvers.lowering.statements import Writer

Result = Callable[[int | str], str]  # names an element of the result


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

    def __init__(self, plan: Plan) -> None:
        head, levels = plan.head, plan.levels[: plan.head]
        self.count = int(levels.max(initial=-1)) + 1
        self.diagonal = plan.slot(np.arange(plan.size), np.arange(plan.size))

        pivots, rows = _pairs(plan.below[:head])
        lower = plan.slot(rows, pivots)
        self.multipliers = _sums(self.count, levels[pivots], lower, self.diagonal[pivots], lower)
        repeats = np.array([len(x) for x in plan.right], int)[pivots]
        k, i = np.repeat(pivots, repeats), np.repeat(rows, repeats)
        j = _pairs([plan.right[pivot] for pivot in pivots])[1]
        self.updates = _sums(self.count, levels[k], plan.slot(i, j), np.repeat(lower, repeats), plan.slot(k, j))

        self.forwards = _sums(self.count, levels[pivots], rows, lower, pivots)
        pivots, columns = _pairs(plan.right[:head])
        late = self.count - 1 - levels
        self.backwards = _sums(self.count, late[pivots], pivots, plan.slot(pivots, columns), columns, also=late)


schedule_of = functools.lru_cache(maxsize=16)(Schedule)


def _targets(w: Writer, sums: Sums, level: str) -> Iterator[tuple[str, str]]:
    """Writes the loop over a level's targets, and gives each one's number and place."""
    with w.shared_loop(w.listed(sums.level_starts, level), w.listed(sums.level_starts, f"{level} + 1")) as i:
        yield i, w.integer(w.listed(sums.targets, i))
    w.barrier()


def _subtract(w: Writer, sums: Sums, level: str, lu: Result, x: Result, scales: Array | None = None) -> None:
    for i, target in _targets(w, sums, level):
        rest = w.let(REAL, x(target))
        with w.loop(w.listed(sums.term_starts, i), w.listed(sums.term_starts, f"{i} + 1"), unroll=2) as k:
            w.set(rest, f"{rest} - {lu(w.listed(sums.left, k))} * {x(w.listed(sums.right, k))}")
        w.set(x(target), rest if scales is None else f"{rest} * {lu(w.listed(scales, target))}")


def _reciprocal(w: Writer, x: str) -> str:
    return w.operation(Op.RECIPROCAL, REAL, [x])


def _in_tail(plan: Plan, lu: Result) -> Callable[[int | str, int | str], str]:
    return lambda i, j: lu(f"{plan.tail_start} + ({i}) * {plan.stride} + {j}")


def lu_factor(w: Writer, node: Node, lu: Result) -> None:
    (entries, floor, ceiling), plan = node.args, node.plan
    schedule, zero = schedule_of(plan), w.literal(0, REAL)
    with w.shared_loop(0, plan.slots) as i:
        w.set(lu(i), zero)
    w.barrier()
    with w.shared_loop(0, entries.size) as i:
        w.set(lu(w.listed(plan.slot(plan.rows, plan.columns), i)), w.at(entries, i))
    w.barrier()
    with w.loop(0, schedule.count, unroll=1) as level:
        for i, target in _targets(w, schedule.multipliers, level):
            w.set(lu(target), f"{lu(target)} * {_reciprocal(w, lu(w.listed(schedule.multipliers.left, i)))}")
        _subtract(w, schedule.updates, level, lu, lu)
    if plan.tail:
        _factor_tail(w, plan.tail, _in_tail(plan, lu))

    def is_bad(k: str) -> str:
        pivot = lu(w.integer(w.listed(schedule.diagonal, k)))
        size = w.let(REAL, w.operation(Op.ABS, REAL, [pivot]))
        w.set(pivot, _reciprocal(w, pivot))
        bad = w.let(BOOL, f"({size} <= {w.at(floor, k)}) | ({size} > {w.at(ceiling, k)})")
        return w.operation(Op.WHERE, REAL, [bad, w.literal(1, REAL), zero])

    bad_pivots = w.total(Op.ADD, REAL, plan.size, is_bad)
    w.set_once(lu(plan.slots), bad_pivots)


def _factor_tail(w: Writer, size: int, a: Callable[[int | str, int | str], str]) -> None:
    panel = range(PANEL)
    with w.loop(0, size // PANEL, unroll=1) as number:
        first = w.integer(f"{number} * {PANEL}")
        at, rest = [f"{first} + {b}" for b in panel], f"{first} + {PANEL}"
        # Every thread factors the panel's own square, which is quicker than waiting for one to.
        square = [[w.let(REAL, a(i, j)) for j in at] for i in at]
        inverses = []
        for k in panel:
            inverses.append(w.let(REAL, _reciprocal(w, square[k][k])))
            for i in panel[k + 1 :]:
                w.set(square[i][k], f"{square[i][k]} * {inverses[k]}")
                for j in panel[k + 1 :]:
                    w.set(square[i][j], f"{square[i][j]} - {square[i][k]} * {square[k][j]}")
        with w.shared_loop(rest, size) as other:
            lower: list[str] = []
            upper: list[str] = []
            for k in panel:
                left = "".join(f" - {lower[j]} * {square[j][k]}" for j in range(k))
                above = "".join(f" - {square[k][j]} * {upper[j]}" for j in range(k))
                lower.append(w.let(REAL, f"({a(other, at[k])}{left}) * {inverses[k]}"))
                upper.append(w.let(REAL, f"{a(at[k], other)}{above}"))
                w.set(a(other, at[k]), lower[k])
                w.set(a(at[k], other), upper[k])
        w.barrier()
        for i in panel[1:]:
            for j in panel:
                w.set_once(a(at[i], at[j]), square[i][j])
        with w.shared_loop(rest, size, axis=0) as row:
            lower = [w.let(REAL, a(row, k)) for k in at]
            with w.shared_loop(rest, size, axis=1) as column:
                products = (f" - {x} * {a(k, column)}" for x, k in zip(lower, at, strict=True))
                w.set(a(row, column), a(row, column) + "".join(products))
        w.barrier()


def lu_solve(w: Writer, node: Node, x: Result) -> None:
    (factors, right_side), plan = node.args, node.plan
    schedule, lu = schedule_of(plan), functools.partial(w.at, factors)
    with w.shared_loop(0, node.size) as i:
        w.set(x(i), w.at(right_side, i))
    w.barrier()
    with w.loop(0, schedule.count, unroll=1) as level:
        _subtract(w, schedule.forwards, level, lu, x)
    for forwards in (True, False) if plan.tail else ():
        _solve_tail(w, plan.tail, _in_tail(plan, lu), lambda i: x(f"{plan.head} + {i}"), forwards)
    with w.loop(0, schedule.count, unroll=1) as level:
        _subtract(w, schedule.backwards, level, lu, x, schedule.diagonal)


def _solve_tail(w: Writer, size: int, a: Callable[[int | str, int | str], str], x: Result, forwards: bool) -> None:
    with w.loop(0, size // PANEL, unroll=1) as number:
        first = w.integer(f"{number} * {PANEL}" if forwards else f"{size - PANEL} - {number} * {PANEL}")
        known: dict[str, str] = {}

        def remainder(i: str) -> str:
            return x(i) + "".join(f" - {a(i, k)} * {value}" for k, value in known.items())

        for k in (f"{first} + {b}" for b in range(PANEL)[:: 1 if forwards else -1]):
            known[k] = w.let(REAL, remainder(k) if forwards else f"({remainder(k)}) * {a(k, k)}")
        w.barrier()
        for k, value in known.items():
            w.set_once(x(k), value)
        with w.shared_loop(f"{first} + {PANEL}" if forwards else 0, size if forwards else first) as i:
            w.set(x(i), remainder(i))
        w.barrier()


def lu_sound(w: Writer, node: Node, result: Result) -> None:
    (lu,) = node.args
    w.set(result(0), f"{w.at(lu, lu.size - 1)} <= {w.literal(0, REAL)}")
