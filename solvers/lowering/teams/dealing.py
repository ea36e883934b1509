"""Deals a program's vectors out to the members of a team, which leaves scalar code that they all run.

The result has three operations of its own, which `board` then replaces:

    by_member       a constant that differs between members
    fetch           for each member, one of the arguments as some member computed it
    fetch_product   a member's rows of a shared matrix, times the vector that the team holds in the other arguments
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.stepping.program import Block, Program
from solvers.tracing.graph import (
    OPEN,
    Element,
    Node,
    apply,
    cast,
    const,
    is_spread,
    make,
    ordered,
    sparse_rows,
    take,
    variable,
    where,
)
from solvers.tracing.operations import BITS, BOOL, INT, MEANING, REAL, Op
from solvers.tracing.scalarize import components, in_memory

MEMBER = make(Op.MEMBER, (), None, INT, 1)
_MOST_SELECTED = 3  # values that a member chooses among, beyond which a trip over the board is cheaper
_MOST_PARTS = 32  # of a reduction, that every member reads
_ZERO: Element = (const(0), 0)


class UnsuitedError(Exception):
    """A team cannot run this program."""


@dataclass(frozen=True)
class Team:
    members: int
    cyclic: bool  # neighbouring elements go to neighbouring members, rather than to the same one
    order: tuple[int, ...] = ()  # vectors of this length are dealt in this order

    def slots(self, size: int) -> int:
        return -(-size // self.members)

    def strides(self, size: int) -> tuple[int, int]:
        """How far the element moves from one member to the next, and from one slot to the next."""
        return (1, self.members) if self.cyclic else (self.slots(size), 1)

    def place(self, size: int, index: int) -> tuple[int, int]:
        """The member and the slot that hold an element."""
        index = self._positions[index] if size == len(self.order) else index
        return (index % self.members, index // self.members) if self.cyclic else divmod(index, self.slots(size))

    def hands(self, size: int) -> list[dict[int, int]]:
        """For each slot, the element of each member. One that is left out holds rubbish there."""
        across, along = self.strides(size)
        order = self.order if size == len(self.order) else range(size)
        return [
            {m: order[position] for m in range(self.members) if (position := m * across + slot * along) < size}
            for slot in range(self.slots(size))
        ]

    @functools.cached_property
    def _positions(self) -> list[int]:
        return sorted(range(len(self.order)), key=self.order.__getitem__)

    def variables(self, whole: Node) -> list[Node]:
        return components(variable(whole.name, whole.dtype, self.slots(whole.size)))

    def by_member(self, values: dict[int, Any], dtype: str) -> Node:
        """`values[member]`; a member that is left out gets one of the others' values."""
        first = next(iter(values.values()))
        if len({repr(value) for value in values.values()}) == 1:
            return const(first, dtype)
        if dtype == BOOL:
            return apply(Op.NE, self.by_member({m: int(value) for m, value in values.items()}, INT), 0)
        row = [values.get(m, first) for m in range(self.members)]
        if dtype == INT and len(set(np.diff(row))) == 1:
            return MEMBER * (row[1] - row[0]) + row[0]
        return make(Op.BY_MEMBER, (), const(row, dtype).attr, dtype, 1)


def dealt(program: Program, team: Team) -> Program:
    """The program of one member. Its outputs still name the whole vectors."""
    dealer = Dealer(team)
    blocks = {name: dealer.block(block) for name, block in program.blocks.items()}
    held = {name: tuple(v for part in parts for v in team.variables(part)) for name, parts in program.outputs.items()}
    return dataclasses.replace(
        dataclasses.replace(program, blocks=blocks, outputs=held).pruned(), outputs=program.outputs
    )


class Dealer:
    def __init__(self, team: Team) -> None:
        self.team = team
        self._hands: dict[Node, list[Node]] = {}
        self._origins: dict[Node, list[Element]] = {}

    def block(self, block: Block) -> Block:
        for node in ordered(block.values(), lambda node: node.shared):
            if not (in_memory(node) or node.op in (Op.GATHER, Op.CONCAT)):
                self._hand(node)  # in this order, so that it never recurses far
        pairs = (zip(self.team.variables(target), self._hand(value), strict=True) for target, value in block.items())
        return dict(pair for group in pairs for pair in group)

    def _hand(self, node: Node) -> list[Node]:
        """The scalar in each slot."""
        if node not in self._hands:
            self._hands[node] = self._deal(node)
        return self._hands[node]

    def _deal(self, node: Node) -> list[Node]:
        if node.op == Op.VARIABLE:
            return self.team.variables(node)
        if node.size == 1 and (node.shared or not node.args):
            return [node]
        if in_memory(node) or node.op in (Op.GATHER, Op.CONCAT):
            return self._arranged(self._elements(node))
        if node.op in MEANING:
            slots = self.team.slots(node.size)
            hands = [self._hand(arg) * (slots if arg.size == 1 else 1) for arg in node.args]
            return [apply(node.op, *row, dtype=node.dtype) for row in zip(*hands, strict=True)]
        if node.op == Op.TAKE and in_memory(node.args[0]):
            (start,) = self._hand(node.args[1])
            return [take(node.args[0], start + self.team.by_member(hand, INT)) for hand in self._hands_of(node.size)]
        if node.op == Op.REDUCE:
            return self._reduced(functools.partial(apply, node.attr), node.args[0], node.size)
        if node.op == Op.SPARSE_MATVEC:
            rows = sparse_rows(node)
            shares = [{m: rows[i] for m, i in hand.items()} for hand in self._hands_of(node.size)]
            return [self._sparse_rows(share, node.args[1]) for share in shares]
        if node.op == Op.MATVEC:
            return self._product(*node.args)
        raise UnsuitedError("it factors a matrix" if node.op.startswith("lu_") else "it indexes by a computed number")

    def _elements(self, node: Node) -> list[Element]:
        """Where each element was computed, before any rearranging."""
        if node not in self._origins:
            assert node.size != OPEN
            if is_spread(node) or (node.op == Op.GATHER and not node.shared):
                source = self._elements(node.args[0])
                self._origins[node] = [source[i] for i in node.picks]
            elif node.op == Op.CONCAT and not node.shared:
                self._origins[node] = [element for part in node.args for element in self._elements(part)]
            else:
                self._origins[node] = [(node, i) for i in range(node.size)]
        return self._origins[node]

    def _hands_of(self, size: int) -> list[dict[int, int]]:
        return [dict.fromkeys(range(self.team.members), 0)] if size == 1 else self.team.hands(size)

    def _arranged(self, elements: Sequence[Element]) -> list[Node]:
        return [self._routed({m: elements[i] for m, i in hand.items()}) for hand in self._hands_of(len(elements))]

    def _routed(self, wanted: dict[int, Element]) -> Node:
        """The scalar that gives each member the element it wants."""
        sources: dict[int, tuple[Node, int]] = {}  # the scalar, and the member that has it
        tables: dict[Node, dict[int, int]] = {}
        constants = {}
        for m, (node, index) in wanted.items():
            if node.op == Op.CONST:
                constants[m] = node.values[index].item()
            elif node.size == 1:
                sources[m] = self._hand(node)[0], m
            elif in_memory(node):
                tables.setdefault(node, {})[m] = index
            else:
                owner, slot = self.team.place(node.size, index)
                sources[m] = self._hand(node)[slot], owner
        if constants:
            value = self.team.by_member(constants, wanted[next(iter(constants))][0].dtype)
            sources |= {m: (value, m) for m in constants}
        for table, indices in tables.items():
            position = self.team.by_member(indices, INT)
            value = table[position.values[0]] if position.op == Op.CONST else take(table, position)
            sources |= {m: (value, m) for m in indices}

        chosen, *others = dict.fromkeys(value for value, _ in sources.values())
        if len(others) >= _MOST_SELECTED or any(owner != m for m, (_, owner) in sources.items()):
            return _fetched(sources)
        for other in others:
            chosen = where(self.team.by_member({m: x is other for m, (x, _) in sources.items()}, BOOL), other, chosen)
        return chosen

    def _reduced(self, combine: Callable[[Node, Node], Node], x: Node, rows: int) -> list[Node]:
        if rows > 1:
            elements, width = self._elements(x), x.size // rows
            columns = [self._arranged(elements[j::width]) for j in range(width)]
            return [functools.reduce(combine, row) for row in zip(*columns, strict=True)]
        hands, everyone = self.team.hands(x.size), range(self.team.members)
        own, owners = self._folded(combine, self._hand(x), hands), len(hands[0])
        if owners > _MOST_PARTS:  # a few members first combine the parts of many
            hands = Team(math.isqrt(owners), cyclic=True).hands(owners)
            parts = [_fetched({m: (own, owner) for m, owner in hand.items()}) for hand in hands]
            own, owners = self._folded(combine, parts, hands), len(hands[0])
        # All members combine the parts in one order, and so take the same decisions.
        return [functools.reduce(combine, (_fetched(dict.fromkeys(everyone, (own, m))) for m in range(owners)))]

    def _folded(self, combine: Callable[[Node, Node], Node], values: list[Node], hands: list[dict[int, int]]) -> Node:
        """Each member's values, combined without the rubbish."""
        total = values[0]
        for value, hand in zip(values[1:], hands[1:], strict=True):
            total = where(self.team.by_member({m: m in hand for m in hands[0]}, BOOL), combine(total, value), total)
        return total

    def _product(self, matrix: Node, vector: Node) -> list[Node]:
        rows = matrix.size // vector.size
        if rows == 1:
            return self._reduced(Node.__add__, matrix * vector, 1)
        if matrix.shared and not is_spread(matrix):  # or it is in no table
            slots = self.team.slots(rows)
            product = make(Op.FETCH_PRODUCT, (MEMBER, matrix, *self._hand(vector)), vector.size, REAL, slots)
            return [product[slot] for slot in range(slots)]
        entries, totals = self._elements(matrix), [const(0)] * self.team.slots(rows)
        for j, element in enumerate(self._elements(vector)):
            (x,), column = self._arranged([element]), self._arranged(entries[j :: vector.size])
            totals = [total + entry * x for total, entry in zip(totals, column, strict=True)]
        return totals

    def _sparse_rows(self, rows: dict[int, list[tuple[int, float]]], vector: Node) -> Node:
        elements, total = self._elements(vector), const(0)
        for k in range(max(map(len, rows.values()))):
            entries = {m: row[k][1] for m, row in rows.items() if k < len(row)}
            x = self._routed({m: elements[row[k][0]] if k < len(row) else _ZERO for m, row in rows.items()})
            total = total + self.team.by_member(entries, REAL) * x
        return total


def _fetched(sources: dict[int, tuple[Node, int]]) -> Node:
    values = {value: i for i, value in enumerate(dict.fromkeys(value for value, _ in sources.values()))}
    dtype = next(iter(values)).dtype
    if dtype in (INT, BITS):
        raise UnsuitedError("it rearranges whole numbers")
    picks = tuple((m, values[value], owner) for m, (value, owner) in sources.items())
    fetched = make(Op.FETCH, (MEMBER, *(cast(value, REAL) for value in values)), picks, REAL, 1)
    return apply(Op.NE, fetched, 0) if dtype == BOOL else cast(fetched, dtype)
