"""Gathers like scalar operations into vector ones, so that a long model written element by element stays compact."""

from __future__ import annotations

from collections.abc import Sequence

from solvers.tracing.graph import Element, Node, apply, ordered, pack, rebuild
from solvers.tracing.operations import MEANING, Op

_WORTH_GROUPING = 48  # scalar operations


def vectorize(outputs: Sequence[Node]) -> list[Node]:
    """The same values, with scalar operations of one kind and depth done together, if that shrinks the graph."""
    nodes = ordered(outputs, lambda node: node.shared)
    if sum(map(_groupable, nodes)) < _WORTH_GROUPING:
        return list(outputs)
    depth: dict[Node, int] = {}
    groups: dict[tuple[object, ...], list[Node]] = {}
    for node in nodes:
        depth[node] = 0 if node.shared else max((depth[arg] + 1 for arg in node.args), default=0)
        kind = (node.op, node.dtype, node.args[-1].dtype) if _groupable(node) else (node,)
        groups.setdefault((depth[node], *kind), []).append(node)

    place: dict[Node, list[Element]] = {}

    def whole(node: Node) -> Node:
        return node if node.shared or not node.args else pack(place[node])

    def elements(node: Node) -> list[Element]:
        return place[node] if node in place else [(node, i) for i in range(node.size)]

    for group in sorted(groups.values(), key=lambda group: depth[group[0]]):
        first = group[0]
        if first.shared or not first.args:
            continue
        if _groupable(first):
            columns = zip(*(node.args for node in group), strict=True)
            args = [whole(c[0]) if len(set(c)) == 1 else pack([elements(arg)[0] for arg in c]) for c in columns]
            result = apply(first.op, *args, dtype=first.dtype)
            place.update({node: [(result, i)] for i, node in enumerate(group)})
        elif first.op == Op.GATHER:
            source = first.args[0]
            place[first] = [place[source][i] if source in place else (source, i) for i in first.picks]
        elif first.op == Op.CONCAT:
            place[first] = [element for part in first.args for element in elements(part)]
        else:
            place[first] = elements(rebuild(first, [whole(arg) for arg in first.args]))
    grouped = [whole(node) for node in outputs]
    return grouped if len(ordered(grouped, lambda node: node.shared)) < len(nodes) else list(outputs)


def _groupable(node: Node) -> bool:
    return node.op in MEANING and node.size == 1 and not node.shared
