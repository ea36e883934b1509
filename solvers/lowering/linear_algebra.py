"""Reductions, products and LU factors as loops, for programs too large to unroll."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from solvers.tracing.graph import Node
from solvers.tracing.operations import BOOL, REAL, Op

if TYPE_CHECKING:
    from solvers.lowering.statements import Writer

Result = Callable[[int | str], str]  # names an element of the result


def _reduce(w: Writer, node: Node, result: Result) -> None:
    (x,) = node.args
    width = x.size // node.size
    with w.loop(0, node.size) as row:
        total = w.let(node.dtype, w.at(x, f"{row} * {width}"))
        with w.loop(1, width) as i:
            w.set(total, w.operation(node.attr, node.dtype, [total, w.at(x, f"{row} * {width} + {i}")]))
        w.set(result(row), total)


def _matvec(w: Writer, node: Node, result: Result) -> None:
    matrix, vector = node.args

    def rows(first: str, count: int) -> None:
        totals = [w.let(REAL, w.literal(0, REAL)) for _ in range(count)]
        with w.loop(0, vector.size) as j:
            x = w.let(REAL, w.at(vector, j))
            for k, total in enumerate(totals):
                w.set(total, f"{total} + {w.at(matrix, f'({first} + {k}) * {vector.size} + {j}')} * {x}")
        for k, total in enumerate(totals):
            w.set(result(f"{first} + {k}"), total)

    groups, rest = divmod(node.size, w.rows_at_once)
    if groups:
        with w.loop(0, groups) as group:
            rows(f"{group} * {w.rows_at_once}", w.rows_at_once)
    if rest:
        rows(str(node.size - rest), rest)


def _sparse_matvec(w: Writer, node: Node, result: Result) -> None:
    entries, vector = node.args
    starts, columns = node.sparsity.starts.tolist(), node.sparsity.columns.tolist()

    def add_product(total: str, k: str) -> None:
        w.set(total, f"{total} + {w.at(entries, k)} * {w.at(vector, w.listed(columns, k))}")

    def finish(row: str, total: str, first: str) -> None:
        with w.loop(first, w.listed(starts, f"{row} + 1")) as k:
            add_product(total, k)
        w.set(result(row), total)

    if w.sparse_rows_at_once == 1:
        with w.loop(0, node.size) as row:
            finish(row, w.let(REAL, w.literal(0, REAL)), w.listed(starts, row))
        return
    # Rows of like length go side by side, so that no sum waits for its own last term. Each keeps its order.
    count, lengths = w.sparse_rows_at_once, np.diff(starts)
    order = np.argsort(lengths, kind="stable").tolist()
    order = [order[0]] * (-node.size % count) + order
    with w.loop(0, len(order) // count) as group:
        rows = [w.integer(w.listed(order, f"{group} * {count} + {i}")) for i in range(count)]
        firsts = [w.integer(w.listed(starts, row)) for row in rows]
        totals = [w.let(REAL, w.literal(0, REAL)) for _ in rows]
        shortest = w.integer(w.listed(lengths[order[::count]].tolist(), group))
        with w.loop(0, shortest) as j:
            for total, first in zip(totals, firsts, strict=True):
                add_product(total, f"{first} + {j}")
        for row, total, first in zip(rows, totals, firsts, strict=True):
            finish(row, total, f"{first} + {shortest}")


def _each(w: Writer, lists: Sequence[Sequence[tuple[int, ...]]], k: str, body: Callable[..., Any]) -> None:
    """Run `body` on the fields of each tuple in `lists[k]`."""
    starts = [0, *itertools.accumulate(map(len, lists))]
    if starts[-1]:
        with w.loop(w.listed(starts, k), w.listed(starts, f"{k} + 1")) as i:
            body(*(w.integer(w.listed(field, i)) for field in zip(*itertools.chain(*lists), strict=True)))


def _lu_factor(w: Writer, node: Node, lu: Result) -> None:
    (entries, floor, ceiling), plan = node.args, node.plan
    with w.loop(0, entries.size) as i:
        w.set(lu(i), w.at(entries, i))
    with w.loop(entries.size, plan.slots) as i:
        w.set(lu(i), w.literal(0, REAL))
    bad = w.let(BOOL, w.literal(False, BOOL))
    with w.loop(0, len(plan.pivots)) as k:
        row = w.integer(w.listed([pivot.row for pivot in plan.pivots], k))
        size = w.let(REAL, w.operation(Op.ABS, REAL, [lu(row)]))
        w.set(bad, f"{bad} | ({size} <= {w.at(floor, row)}) | ({size} > {w.at(ceiling, row)})")
        reciprocal = w.let(REAL, f"{w.literal(1, REAL)} / {lu(row)}")
        w.set(lu(row), reciprocal)
        _each(w, [p.below for p in plan.pivots], k, lambda slot, _: w.set(lu(slot), f"{lu(slot)} * {reciprocal}"))
        _each(w, [p.updates for p in plan.pivots], k, lambda a, b, c: w.set(lu(a), f"{lu(a)} - {lu(b)} * {lu(c)}"))
    w.set(lu(plan.slots), w.operation(Op.WHERE, REAL, [bad, w.literal(0, REAL), w.literal(1, REAL)]))


def _lu_solve(w: Writer, node: Node, x: Result) -> None:
    (lu, right_side), pivots = node.args, node.plan.pivots
    with w.loop(0, node.size) as i:
        w.set(x(i), w.at(right_side, i))
    with w.loop(0, node.size) as k:
        known = w.let(REAL, x(w.listed([p.row for p in pivots], k)))
        _each(w, [p.below for p in pivots], k, lambda slot, i: w.set(x(i), f"{x(i)} - {w.at(lu, slot)} * {known}"))
    with w.loop(0, node.size) as k:
        row = w.integer(w.listed([p.row for p in pivots[::-1]], k))
        rest = w.let(REAL, x(row))
        _each(w, [p.right for p in pivots[::-1]], k, lambda slot, j: w.set(rest, f"{rest} - {w.at(lu, slot)} * {x(j)}"))
        w.set(x(row), f"{rest} * {w.at(lu, row)}")


def _lu_sound(w: Writer, node: Node, result: Result) -> None:
    (lu,) = node.args
    w.set(result(0), f"{w.at(lu, lu.size - 1)} > {w.literal(0, REAL)}")


WRITERS: dict[Op, Callable[[Writer, Node, Result], None]] = {
    Op.REDUCE: _reduce,
    Op.MATVEC: _matvec,
    Op.SPARSE_MATVEC: _sparse_matvec,
    Op.LU_FACTOR: _lu_factor,
    Op.LU_SOLVE: _lu_solve,
    Op.LU_SOUND: _lu_sound,
}
