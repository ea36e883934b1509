"""Forward differentiation of a vector graph, which stays a vector graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from solvers.tracing.derivatives import STEPWISE, choice_of, finite_product, partials_of
from solvers.tracing.graph import (
    Node,
    apply,
    concat,
    const,
    fold,
    gather,
    matvec,
    ordered,
    rebuild,
    reduce,
    sparse_matvec,
    spread,
    take,
    where,
)
from solvers.tracing.operations import CHOICES, MEANING, REAL, Op
from solvers.tracing.scalarize import scalar_cost
from solvers.tracing.sparse_jacobian import Entries, sparse_jacobian

_MOST_SEPARATE = 32  # directions, each of which would get code of its own


def zeros(size: int) -> Node:
    return const(np.zeros(size))


def is_zero(node: Node) -> bool:
    return node.op == Op.CONST and not node.values.any()


def along(output: Node, seeds: Mapping[Node, Node]) -> Node:
    """The derivative of `output` as each leaf in `seeds` moves at the given rate."""
    known: dict[Node, Node | None] = {leaf: None if is_zero(rate) else rate for leaf, rate in seeds.items()}
    (tangent,) = fold([output], _tangent, known)
    return zeros(output.size) if tangent is None else tangent


def _tangent(node: Node, tangents: list[Node | None]) -> Node | None:
    if node.dtype != REAL or node.op in STEPWISE or all(x is None for x in tangents):
        return None
    tangent = spread(_rule(node, tangents), node.size)
    return None if is_zero(tangent) else tangent


def _rule(node: Node, tangents: list[Node | None]) -> Node:
    if node.op in CHOICES:
        yes, no = (0 if x is None else x for x in tangents[-2:])
        return where(choice_of(node), yes, no)
    if node.op in MEANING:
        moving = [(x, slope) for x, slope in zip(tangents, partials_of(node), strict=True) if x is not None]
        terms = [finite_product(node, x, slope, tangents[-1] is not None) for x, slope in moving if not slope.equals(0)]
        return sum(terms, const(0))
    first, last = tangents[0], tangents[-1]
    match node.op:
        case Op.CONCAT:
            return concat([zeros(part.size) if x is None else x for part, x in zip(node.args, tangents, strict=True)])
        case Op.GATHER if first is not None:
            return gather(first, node.picks)
        case Op.TAKE if first is not None:
            return take(first, node.args[1])
        case Op.REDUCE if first is not None and node.attr == Op.ADD:
            return reduce(Op.ADD, first, node.size)
        case Op.REDUCE if first is not None:
            return along(pairwise_reduction(node), {node.args[0]: first})
        case Op.SPARSE_MATVEC if last is not None:
            return rebuild(node, [node.args[0], last])
        case Op.MATVEC:
            matrix, vector = node.args
            by_matrix = const(0) if first is None else matvec(first, vector)
            return by_matrix if last is None else by_matrix + matvec(matrix, last)
    raise NotImplementedError(f"there is no derivative of {node.op}")


def pairwise_reduction(node: Node) -> Node:
    """A reduction as elementwise operations."""
    (terms,) = node.args
    width = terms.size // node.size
    columns = (gather(terms, range(j, terms.size, width)) for j in range(width))
    return functools.reduce(functools.partial(apply, node.attr), columns)


def along_each(output: Node, state: Node, rates: Node, elements: Sequence[tuple[Node, int]]) -> Node:
    """The derivatives of `output` by each of the `elements` of some leaves, one after another.

    `rates` has the derivatives of `state`, in the same order.
    """
    count = len(elements)
    is_dense = count < state.size and any(node.op == Op.MATVEC for node in ordered([output]))
    if count > 1 and not is_dense:
        separately = 4 * count * scalar_cost([output]) if count <= _MOST_SEPARATE else math.inf
        together = _through_jacobian(output, state, rates, elements)
        if together is not None and scalar_cost([together]) <= separately:
            return together
    tangents = []
    for k, (leaf, index) in enumerate(elements):
        own = gather(rates, range(k * state.size, (k + 1) * state.size))
        tangents.append(along(output, {state: own, leaf: const(np.arange(leaf.size) == index)}))
    return concat(tangents)


def _through_jacobian(output: Node, state: Node, rates: Node, elements: Sequence[tuple[Node, int]]) -> Node | None:
    """One Jacobian serves all directions, and the code does not grow with them. None if it is too large."""
    leaves = [state, *dict.fromkeys(leaf for leaf, _ in elements)]
    try:
        entries = sparse_jacobian(output, leaves)
    except ValueError:
        return None
    if entries is None:
        return zeros(len(elements) * output.size)
    starts = dict(zip(leaves, np.cumsum([0, *(leaf.size for leaf in leaves)]).tolist(), strict=False))
    columns = np.array([starts[leaf] + index for leaf, index in elements])
    wanted = Entries(np.tile(np.arange(output.size), len(columns)), np.repeat(columns, output.size), const(0))
    direct = entries.at(wanted.keys) if np.isin(wanted.keys, entries.keys).any() else const(0)

    by_state = np.flatnonzero(entries.columns < state.size)
    if not by_state.size:
        return spread(direct, len(wanted.rows))
    direction, entry = np.repeat(np.arange(len(columns)), len(by_state)), np.tile(by_state, len(columns))
    terms = gather(entries.values, entry) * gather(rates, direction * state.size + entries.columns[entry])
    return direct + summed_at(direction * output.size + entries.rows[entry], terms, len(wanted.rows))


def summed_at(places: np.ndarray, terms: Node, size: int) -> Node:
    """The vector of `size` elements that has each of `terms` added at its place."""
    if len(np.unique(places)) < len(places):
        if size == 1:
            return reduce(Op.ADD, terms)
        return sparse_matvec(places, np.arange(len(places)), np.ones(len(places)), size, terms)
    picks = np.full(size, len(places))
    picks[places] = np.arange(len(places))
    return gather(terms if len(places) == size else concat([terms, const(0)]), picks)
