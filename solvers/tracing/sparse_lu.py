"""LU factors of a sparse matrix, with the pivots ordered once, from its pattern alone.

A fixed order can meet a bad pivot, so each is held between a floor and a ceiling, and `lu_sound` says whether all
were. A back end that factors with row exchanges instead need only report a zero pivot.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from solvers.tracing.graph import Node, apply, const, make
from solvers.tracing.operations import BOOL, REAL, Op

Entry = tuple[int, int]


@dataclass(frozen=True)
class Pivot:
    """One elimination. Slots index the factors; slot `i` is the diagonal of row `i`, stored as its reciprocal."""

    row: int
    below: tuple[tuple[int, int], ...]  # (slot, row) of the multipliers
    right: tuple[tuple[int, int], ...]  # (slot, column) of the upper factor
    updates: tuple[tuple[int, int, int], ...]  # slots (target, below, right): target -= below * right


@dataclass(frozen=True, eq=False)
class Plan:
    entries: tuple[Entry, ...]  # the matrix's own, diagonal first; fill-in takes the slots after them
    slots: int
    pivots: tuple[Pivot, ...]

    @property
    def operations(self) -> int:
        return self.slots + sum(len(pivot.updates) for pivot in self.pivots)

    @functools.cached_property
    def dense_order(self) -> list[int]:
        """For each element of the dense matrix its slot, or `len(entries)` for a zero."""
        slot, size = {entry: i for i, entry in enumerate(self.entries)}, len(self.pivots)
        return [slot.get((row, column), len(slot)) for row in range(size) for column in range(size)]


@functools.lru_cache(maxsize=64)
def plan(size: int, pattern: frozenset[Entry], last: frozenset[int] = frozenset()) -> Plan:
    """Order diagonal pivots by Markowitz's rule (least possible fill first), with the rows in `last` at the end."""
    entries = (*((i, i) for i in range(size)), *sorted(entry for entry in pattern if entry[0] != entry[1]))
    slot = {entry: i for i, entry in enumerate(entries)}
    in_row: dict[int, set[int]] = {i: set() for i in range(size)}
    in_column: dict[int, set[int]] = {i: set() for i in range(size)}
    for row, column in entries[size:]:
        in_row[row].add(column)
        in_column[column].add(row)
    pivots = []
    while in_row:
        k = min(in_row, key=lambda i: (i in last, len(in_row[i]) * len(in_column[i])))
        columns, rows = sorted(in_row.pop(k)), sorted(in_column.pop(k))
        for row in rows:
            in_row[row] = in_row[row].union(columns) - {k, row}
        for column in columns:
            in_column[column] = in_column[column].union(rows) - {k, column}
        updates = tuple((slot.setdefault((i, j), len(slot)), slot[i, k], slot[k, j]) for i in rows for j in columns)
        pivots.append(Pivot(k, tuple((slot[i, k], i) for i in rows), tuple((slot[k, j], j) for j in columns), updates))
    return Plan(entries, len(slot), tuple(pivots))


def lu_factor(order: Plan, entries: Node, floor: Node, ceiling: Node) -> Node:
    """The factors, followed by one more element that records whether the pivots were sound."""
    return make(Op.LU_FACTOR, (entries, floor, ceiling), order, REAL, order.slots + 1)


def lu_solve(factors: Node, right_side: Node) -> Node:
    return make(Op.LU_SOLVE, (factors, right_side), factors.plan, REAL, right_side.size)


def lu_sound(factors: Node) -> Node:
    return make(Op.LU_SOUND, (factors,), None, BOOL, 1)


def unrolled_factor(order: Plan, entries: Sequence[Node], floor: Sequence[Node], ceiling: Sequence[Node]) -> list[Node]:
    factors = [*entries, *[const(0)] * (order.slots - len(entries))]
    bad = const(False, BOOL)
    for pivot in order.pivots:
        k = pivot.row
        # NaN is not bad here: it spreads to the result and is reported as what it is.
        bad = bad | (abs(factors[k]) <= floor[k])
        if factors[k] is not entries[k]:
            bad = bad | (abs(factors[k]) > ceiling[k])
        factors[k] = apply(Op.RECIPROCAL, factors[k])
        for slot, _ in pivot.below:
            factors[slot] = factors[slot] * factors[k]
        for target, below, right in pivot.updates:
            factors[target] = factors[target] - factors[below] * factors[right]
    return [*factors, ~bad]


def unrolled_solve(order: Plan, factors: Sequence[Node], right_side: Sequence[Node]) -> list[Node]:
    x = list(right_side)
    for pivot in order.pivots:
        for slot, row in pivot.below:
            x[row] = x[row] - factors[slot] * x[pivot.row]
    for pivot in reversed(order.pivots):
        for slot, column in pivot.right:
            x[pivot.row] = x[pivot.row] - factors[slot] * x[column]
        x[pivot.row] = x[pivot.row] * factors[pivot.row]
    return x
