"""LU factors of a sparse matrix, with the pivots ordered once, from its pattern alone.

A fixed order can meet a bad pivot, so each is held between a floor and a ceiling, and `lu_sound` says whether all
were. A back end that factors with row exchanges instead need only report a zero pivot.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from solvers.tracing.graph import Node, gather, make
from solvers.tracing.operations import BOOL, REAL, Op
from solvers.validation import Array

PANEL = 4  # pivots of the dense tail that are eliminated together
_LISTED_COST, _SOLVES, _LEVEL_COST = 4, 8, 32  # beside one multiply-add of the tail


@dataclass(frozen=True, eq=False)
class Plan:
    """Rows and columns are numbered in the order of elimination.

    The last `tail` of them fill in so far that loops treat them as dense. In the factors, the head's nonzeros come row
    by row, and then the tail's square. A pivot is stored as its reciprocal.
    """

    order: Array  # the original number of each
    rows: Array  # of the matrix's own entries
    columns: Array
    below: tuple[Array, ...]  # for each pivot, the rows of its multipliers
    right: tuple[Array, ...]  # and the columns of its upper factor

    @property
    def size(self) -> int:
        return len(self.order)

    @functools.cached_property
    def _counts(self) -> Array:
        return np.array([[len(x) for x in part] for part in (self.below, self.right)])

    @functools.cached_property
    def nonzeros(self) -> int:
        return self.size + int(self._counts.sum())

    @functools.cached_property
    def operations(self) -> int:
        return self.nonzeros + int(self._counts.prod(axis=0).sum())

    @functools.cached_property
    def levels(self) -> Array:
        """Pivots of one level do not depend on each other."""
        levels = np.zeros(self.size, int)
        for k, later in enumerate(map(np.union1d, self.below, self.right)):
            levels[later] = np.maximum(levels[later], levels[k] + 1)
        return levels

    @functools.cached_property
    def tail(self) -> int:
        work = self._counts.prod(axis=0) + _SOLVES * self._counts.sum(axis=0)
        heads = _LISTED_COST * np.cumsum(work) + _SOLVES * _LEVEL_COST * np.maximum.accumulate(self.levels)
        tails = np.arange(0, self.size + 1, PANEL)
        costs = np.r_[0, heads][self.size - tails] + tails**3 / 3 + _SOLVES * tails * (tails + _LEVEL_COST / PANEL)
        return int(tails[costs.argmin()])

    @property
    def head(self) -> int:
        return self.size - self.tail

    @property
    def stride(self) -> int:
        """From one row of the tail to the next: odd, so that a column is spread over the banks of shared memory."""
        return self.tail + 1

    @functools.cached_property
    def _head_keys(self) -> Array:
        size = self.size
        keys = [np.r_[k * size + k, k * size + self.right[k], self.below[k] * size + k] for k in range(self.head)]
        return np.sort(np.concatenate([np.empty(0, int), *keys]))

    @property
    def tail_start(self) -> int:
        return len(self._head_keys)

    @property
    def slots(self) -> int:
        return self.tail_start + self.tail * self.stride

    def slot(self, rows: Array | int, columns: Array | int) -> Array:
        """Where the factors hold these elements."""
        in_tail = self.tail_start + (rows - self.head) * self.stride + columns - self.head
        in_head = np.searchsorted(self._head_keys, np.add(rows * self.size, columns))
        return np.where(np.minimum(rows, columns) < self.head, in_head, in_tail)

    @functools.cached_property
    def dense_order(self) -> list[int]:
        """For each element of the dense matrix the number of its entry, or that of the entries for a zero."""
        numbers = np.full((self.size, self.size), len(self.rows))
        numbers[self.rows, self.columns] = np.arange(len(self.rows))
        order: list[int] = numbers.ravel().tolist()
        return order


def plan(size: int, rows: Array, columns: Array, last: frozenset[int] = frozenset()) -> Plan:
    """Order diagonal pivots by Markowitz's rule (least possible fill first), with those in `last` at the end.

    The entries must include the diagonal.
    """
    filled = np.zeros((size, size), bool)
    filled[rows, columns] = True
    np.fill_diagonal(filled, False)
    in_row, in_column = filled.sum(axis=1), filled.sum(axis=0)
    delay = np.zeros(size)
    delay[sorted(last)] = size * size
    order, below, right = [], [], []
    for _ in range(size):
        k = int((delay + in_row * in_column).argmin())
        down, across = np.flatnonzero(filled[:, k]), np.flatnonzero(filled[k])
        block = np.ix_(down, across)
        new = ~filled[block] & (block[0] != block[1])
        filled[block] |= new
        filled[k], filled[:, k], delay[k] = False, False, np.inf
        in_row[down] += new.sum(axis=1) - 1
        in_column[across] += new.sum(axis=0) - 1
        order.append(k)
        below.append(down)
        right.append(across)
    rank = np.argsort(order)
    lower, upper = (tuple(np.sort(rank[numbers]) for numbers in part) for part in (below, right))
    return Plan(np.array(order), rank[rows], rank[columns], lower, upper)


def lu_factor(order: Plan, entries: Node, floor: Node, ceiling: Node) -> Node:
    """The factors, followed by one more element that records whether the pivots were sound."""
    bounds = (gather(bound, order.order) for bound in (floor, ceiling))
    return make(Op.LU_FACTOR, (entries, *bounds), order, REAL, order.slots + 1)


def lu_solve(factors: Node, right_side: Node, order: Plan | None = None) -> Node:
    """Factors that are held in a variable do not know their plan."""
    order = order or factors.plan
    solution = make(Op.LU_SOLVE, (factors, gather(right_side, order.order)), order, REAL, right_side.size)
    return gather(solution, np.argsort(order.order))


def lu_transposed(factors: Node) -> Node:
    """The factors of the transposed matrix, which spare the back ends a transposed solve."""
    return make(Op.LU_FACTOR, factors.args, _transposed(factors.plan), REAL, factors.size)


@functools.lru_cache(maxsize=16)
def _transposed(order: Plan) -> Plan:
    return replace(order, rows=order.columns, columns=order.rows, below=order.right, right=order.below)


def lu_sound(factors: Node) -> Node:
    return make(Op.LU_SOUND, (factors,), None, BOOL, 1)
