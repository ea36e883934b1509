"""Evaluates a large model whose equations all differ as a few long vector operations.

`vectorize` would give hundreds of short ones, each gathering from many others. Here every result is appended to one
vector, so an operand is a single gather, and the code grows with the model's depth alone. Long sums are reordered.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from solvers.tracing.graph import Element, Node, apply, concat, ordered, pack, rebuild, sparse_matvec
from solvers.tracing.operations import MEANING, REAL, Op
from solvers.tracing.quotients import kept_exact
from solvers.tracing.scalarize import scalar_cost, scalarize
from solvers.tracing.vectorize import vectorize

_MANY_VECTORS = 300  # operations, each of which a kernel would compile as a loop
_SHORT_VECTORS = 64  # elements of those, on average
_LONG_SUM = 4  # terms

Terms = list[tuple[float, Node]]


def compacted(rhs: Node) -> Node:
    """`rhs` as vector operations, in layers if there would otherwise be many short ones."""
    (grouped,) = vectorize([rhs])
    count = len(ordered([grouped], lambda node: node.shared))
    return in_layers(rhs) if count > _MANY_VECTORS and scalar_cost([grouped]) < _SHORT_VECTORS * count else grouped


def in_layers(vector: Node) -> Node:
    (outputs,) = scalarize([vector])
    nodes = ordered(outputs, _is_leaf)
    sums = _long_sums(nodes, outputs)

    def operands(node: Node) -> Sequence[Node]:
        return [term for _, term in sums[node]] if node in sums else node.args

    def kind(node: Node) -> object:
        if node in sums:
            return Op.SPARSE_MATVEC
        return (node.op, node.dtype, *((arg.dtype, arg.shared) for arg in node.args)) if node.op in MEANING else node

    results = _Results([node for node in nodes if _is_leaf(node) and not node.shared and node.size == 1])
    for layer in _layers(nodes, outputs, operands, kind):
        results.add([(group, _computed(group, sums, results)) for group in layer])
    return results.gathered(outputs)


def _is_leaf(node: Node) -> bool:
    return node.shared or not node.args or node.op == Op.GATHER


def _long_sums(nodes: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, Terms]:
    """The terms of each, without looking into a partial sum that has another use."""
    uses = Counter([*outputs, *(arg for node in nodes if not _is_leaf(node) for arg in node.args)])
    exact = kept_exact(ordered(outputs, lambda node: node.shared))
    sums: dict[Node, Terms] = {}

    def terms(node: Node) -> Terms:
        if node in sums and uses[node] == 1:
            return sums.pop(node)
        if node.op == Op.MUL and uses[node] == 1 and not node.shared:
            for factor, other in (node.args, node.args[::-1]):
                if factor.op == Op.CONST:
                    return [(factor.values.item(), other)]
        return [(1.0, node)]

    for node in nodes:
        if node.op in (Op.ADD, Op.SUB, Op.NEG) and node.dtype == REAL and node not in exact:
            total = [] if node.op == Op.NEG else terms(node.args[0])
            total += [(c if node.op == Op.ADD else -c, term) for c, term in terms(node.args[-1])]
            sums[node] = total
    return {node: total for node, total in sums.items() if len(total) >= _LONG_SUM}


def _layers(
    nodes: Sequence[Node],
    outputs: Sequence[Node],
    operands: Callable[[Node], Sequence[Node]],
    kind: Callable[[Node], object],
) -> Iterator[list[list[Node]]]:
    """Groups of one kind. A kind waits until one of its operations would hold up the end, so that it gathers more."""
    heights = dict.fromkeys(outputs, 0)
    users: dict[Node, list[Node]] = {}
    missing: dict[Node, int] = {}
    for node in reversed(nodes):
        if node in heights and not _is_leaf(node):
            awaited = [arg for arg in dict.fromkeys(operands(node)) if not _is_leaf(arg)]
            missing[node] = len(awaited)
            for arg in awaited:
                heights[arg] = max(heights.get(arg, 0), heights[node] + 1)
                users.setdefault(arg, []).append(node)
    ready: dict[object, list[Node]] = {}
    fresh = [node for node in reversed(missing) if not missing[node]]
    for height in range(max(heights.values()), -1, -1):
        for node in fresh:
            ready.setdefault(kind(node), []).append(node)
        due = [key for key, group in ready.items() if any(heights[node] == height for node in group)]
        layer, fresh = [ready.pop(key) for key in due], []
        yield layer
        for user in (user for group in layer for node in group for user in users.get(node, ())):
            missing[user] -= 1
            if not missing[user]:
                fresh.append(user)


def _computed(group: Sequence[Node], sums: Mapping[Node, Terms], results: _Results) -> Node:
    first = group[0]
    if first in sums:
        rows = np.repeat(np.arange(len(group)), [len(sums[node]) for node in group])
        coefficients, terms = zip(*(term for node in group for term in sums[node]), strict=True)
        column_of = {term: column for column, term in enumerate(dict.fromkeys(terms))}
        columns = np.array([column_of[term] for term in terms])
        return sparse_matvec(rows, columns, np.array(coefficients), len(group), results.gathered(list(column_of)))
    if first.op not in MEANING:
        return rebuild(first, [arg if _is_leaf(arg) else results.gathered([arg]) for arg in first.args])
    operands = zip(*(node.args for node in group), strict=True)
    args = [results.gathered(column[:1] if len(set(column)) == 1 else column) for column in operands]
    return apply(first.op, *args, dtype=first.dtype)


class _Results:
    """Real numbers are in one vector, which grows. The few others stay where they were computed."""

    def __init__(self, leaves: Sequence[Node]) -> None:
        self._vector: Node | None = None
        self._places: dict[Node, int] = {}
        self._others: dict[Node, Element] = {}
        by_source: dict[Node, list[Node]] = {}
        for leaf in leaves:
            by_source.setdefault(leaf.args[0] if leaf.args else leaf, []).append(leaf)
        self.add([(group, pack([(leaf, 0) for leaf in group])) for group in by_source.values()])

    def add(self, computed: Sequence[tuple[Sequence[Node], Node]]) -> None:
        parts = [] if self._vector is None else [self._vector]
        for group, vector in computed:
            if vector.dtype == REAL:
                self._places |= {node: place for place, node in enumerate(group, len(self._places))}
                parts.append(vector)
            else:
                self._others |= {node: (vector, i) for i, node in enumerate(group)}
        self._vector = concat(parts) if parts else None

    def gathered(self, nodes: Sequence[Node]) -> Node:
        return pack(list(map(self._element, nodes)))

    def _element(self, node: Node) -> Element:
        if self._vector is not None and node in self._places:
            return self._vector, self._places[node]
        return self._others.get(node, (node, 0))
