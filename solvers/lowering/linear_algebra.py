"""Reductions and products as loops, for programs too large to unroll."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from solvers.lowering.lu_loops import Result, lu_factor, lu_solve, lu_sound
from solvers.tracing.graph import Node
from solvers.tracing.operations import REAL, Op

if TYPE_CHECKING:
    from solvers.lowering.statements import Writer


def _reduce(w: Writer, node: Node, result: Result) -> None:
    (x,) = node.args
    width = x.size // node.size
    if node.size == 1:
        w.set(result(0), w.total(node.attr, node.dtype, width, lambda i: w.at(x, i)))
        return
    with w.shared_loop(0, node.size) as row:
        w.set(result(row), w.combined(node.attr, node.dtype, width, lambda i: w.at(x, f"{row} * {width} + {i}")))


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

    if node.size == 1:
        w.set(result(0), w.total(Op.ADD, REAL, vector.size, lambda j: f"{w.at(matrix, j)} * {w.at(vector, j)}"))
        return
    groups, rest = divmod(node.size, w.rows_at_once)
    if groups:
        with w.shared_loop(0, groups) as group:
            rows(f"{group} * {w.rows_at_once}", w.rows_at_once)
    if rest:
        rows(str(node.size - rest), rest)


def _sparse_matvec(w: Writer, node: Node, result: Result) -> None:
    entries, vector = node.args
    starts, columns = node.sparsity.starts.tolist(), node.sparsity.columns.tolist()
    is_in_order, is_plain_sum = columns == list(range(len(columns))), entries.equals(1)

    def add_product(total: str, k: str) -> None:
        term = w.at(vector, k if is_in_order else w.listed(columns, k))
        w.set(total, f"{total} + {term}" if is_plain_sum else f"{total} + {w.at(entries, k)} * {term}")

    def finish(row: str, total: str, first: str) -> None:
        with w.loop(first, w.listed(starts, f"{row} + 1")) as k:
            add_product(total, k)
        w.set(result(row), total)

    if w.sparse_rows_at_once == 1:
        with w.shared_loop(0, node.size) as row:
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


WRITERS: dict[Op, Callable[[Writer, Node, Result], None]] = {
    Op.REDUCE: _reduce,
    Op.MATVEC: _matvec,
    Op.SPARSE_MATVEC: _sparse_matvec,
    Op.LU_FACTOR: lu_factor,
    Op.LU_SOLVE: lu_solve,
    Op.LU_SOUND: lu_sound,
}
