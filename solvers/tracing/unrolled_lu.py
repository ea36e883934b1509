"""LU factors and solves as scalar operations, for one thread or for several that each own some pivots."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from solvers.tracing.graph import Node, any_of, apply, const
from solvers.tracing.operations import BOOL, Op
from solvers.tracing.sparse_lu import Plan


@functools.lru_cache(maxsize=16)
def slots_around_pivots(plan: Plan) -> list[tuple[int, list[int], list[int]]]:
    """For each pivot, its own slot, those of its column below it, and those of its row to its right."""
    return [
        (int(plan.slot(k, k)), plan.slot(plan.below[k], k).tolist(), plan.slot(k, plan.right[k]).tolist())
        for k in range(plan.size)
    ]


class UnrolledLu:
    """`owners` has a thread for each state. It computes that pivot's row and column, and the products that they give.

    Products for another's element are added up first, and handed over as one number. `homes` gathers where each
    node that another thread may want is to be computed.
    """

    def __init__(self, owners: Sequence[int] = ()) -> None:
        self._owners = owners
        self.homes: dict[Node, int] = {}

    def owners_of_pivots(self, plan: Plan) -> list[int]:
        return [self._owners[state] for state in plan.order] if self._owners else [0] * plan.size

    def owners_of_slots(self, plan: Plan) -> list[int]:
        """The last is the record of soundness."""
        owners = [0] * (plan.slots + 1)
        for owner, (pivot, below, right) in zip(self.owners_of_pivots(plan), slots_around_pivots(plan), strict=True):
            for slot in (pivot, *below, *right):
                owners[slot] = owner
        return owners

    def factor(self, plan: Plan, entries: Sequence[Node], floor: Sequence[Node], ceiling: Sequence[Node]) -> list[Node]:
        given = [const(0)] * plan.slots
        for slot, entry in zip(plan.slot(plan.rows, plan.columns).tolist(), entries, strict=True):
            given[slot] = entry
        factors, owners = _Remainders(given, self.owners_of_slots(plan), self.homes), self.owners_of_pivots(plan)
        bad = dict.fromkeys(owners, const(False, BOOL))
        for k, (owner, (slot, below, right)) in enumerate(zip(owners, slots_around_pivots(plan), strict=True)):
            pivot = factors.total(slot)
            # NaN is not bad here: it spreads to the result and is reported as what it is.
            bad[owner] = bad[owner] | (abs(pivot) <= floor[k])
            if pivot is not given[slot]:
                bad[owner] = bad[owner] | (abs(pivot) > ceiling[k])
            inverse = factors.settle(slot, apply(Op.RECIPROCAL, pivot))
            row = [factors.settle(upper, factors.total(upper)) for upper in right]
            for lower, targets in zip(below, plan.slot(plan.below[k][:, None], plan.right[k]).tolist(), strict=True):
                multiplier = factors.settle(lower, factors.total(lower) * inverse)
                for target, upper in zip(targets, row, strict=True):
                    factors.subtract(target, multiplier * upper, owner)
        self.homes |= {flag: owner for owner, flag in bad.items()}
        return [*factors.values, ~any_of(bad.values())]

    def solve(self, plan: Plan, factors: Sequence[Node], right_side: Sequence[Node]) -> list[Node]:
        owners, pivots = self.owners_of_pivots(plan), list(enumerate(slots_around_pivots(plan)))
        x = _Remainders(right_side, owners, self.homes)
        for k, (_, below, _) in pivots:
            known = x.settle(k, x.total(k))
            for slot, row in zip(below, plan.below[k].tolist(), strict=True):
                x.subtract(row, factors[slot] * known, owners[k])
        for k, (pivot, _, right) in reversed(pivots):
            # The last columns are known first.
            for slot, column in zip(right[::-1], plan.right[k][::-1].tolist(), strict=True):
                x.subtract(k, factors[slot] * x.values[column], owners[k])
            x.settle(k, x.values[k] * factors[pivot])
        return x.values


class _Remainders:
    """Numbers from which products are taken."""

    def __init__(self, values: Sequence[Node], owners: Sequence[int], homes: dict[Node, int]) -> None:
        self.values, self._owners, self._homes = list(values), owners, homes
        self._from_others: list[dict[int, Node]] = [{} for _ in values]

    def subtract(self, i: int, product: Node, thread: int) -> None:
        if thread == self._owners[i]:
            self.values[i] = self.values[i] - product
        else:
            self._from_others[i][thread] = self._from_others[i].get(thread, const(0)) + product

    def total(self, i: int) -> Node:
        total = self.values[i]
        for thread, part in self._from_others[i].items():
            self._homes.setdefault(part, thread)
            total = total - part
        return total

    def settle(self, i: int, value: Node) -> Node:
        self.values[i] = value
        self._homes.setdefault(value, self._owners[i])
        return value
