"""Less work for the CPU in a reaction network, whose slope is a constant sparse matrix times the rates."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from solvers.lowering.statements import Writer
from solvers.stepping.program import Block, Program
from solvers.tracing.graph import Node, Sparsity, concat, fold, gather, ordered, rebuild, sparse_matvec, spread
from solvers.tracing.operations import MEANING, REAL, Op
from solvers.validation import Array

_MOST_WRITTEN_OUT = 1000  # terms of a sparse product, beyond which compiling takes too long
_MOST_RATES = 1500  # operations for a product's vector, likewise
_LONG_SUM, _CHAINS = 16, 4  # a long sum is added up in several chains, so as not to wait for each term


def with_net_rates(program: Program) -> Program:
    """A reaction and its reverse get one rate, their difference, which nearly halves the terms of the sums."""
    return program.rewritten(lambda nodes: fold(nodes, _with_net_rates))


def _with_net_rates(node: Node, args: list[Node]) -> Node:
    if node.op != Op.SPARSE_MATVEC or args[1].op != Op.MUL or node.shared:
        return rebuild(node, args)
    (entries, rates), sparsity = args, node.sparsity
    forward, backward = _opposite_columns(entries, sparsity)
    if 8 * len(forward) < rates.size:
        return rebuild(node, args)
    single = np.setdiff1d(np.arange(rates.size), np.r_[forward, backward])
    parts = [spread(_picked(rates, forward) - _picked(rates, backward), len(forward))]
    parts += [spread(_picked(rates, single), len(single))] if len(single) else []
    places = np.full(rates.size, -1)
    places[np.r_[forward, single]] = np.arange(len(forward) + len(single))
    columns = places[sparsity.columns]
    kept = columns >= 0
    return sparse_matvec(sparsity.rows[kept], columns[kept], entries.values[kept], node.size, concat(parts))


@functools.lru_cache(maxsize=16)
def _opposite_columns(entries: Node, sparsity: Sparsity) -> tuple[Array, Array]:
    """Pairs of columns that differ only in sign."""
    contents: dict[int, list[tuple[int, float]]] = {}
    for row, column, entry in zip(
        sparsity.rows.tolist(), sparsity.columns.tolist(), entries.values.tolist(), strict=True
    ):
        contents.setdefault(column, []).append((row, entry))
    unpaired: dict[tuple[tuple[int, float], ...], list[int]] = {}
    pairs = []
    for column, content in sorted(contents.items()):
        if partners := unpaired.get(tuple((row, -entry) for row, entry in content)):
            pairs.append((partners.pop(), column))
        else:
            unpaired.setdefault(tuple(content), []).append(column)
    first, second = np.array(pairs, int).reshape(-1, 2).T
    return first, second


def _picked(rates: Node, picks: Array) -> Node:
    """Some of the rates, without the others being worked out. One number may stand for all."""
    if rates.size == 1:
        return rates
    if rates.op == Op.MUL:
        return _picked(rates.args[0], picks) * _picked(rates.args[1], picks)
    picked = _without_unused_parts(gather(rates, picks))
    return picked[0] if picked.op == Op.CONST and len(set(picked.values)) == 1 else picked


def _without_unused_parts(picked: Node) -> Node:
    """What is left of a factor is often shared, or a plain 1."""
    if picked.op != Op.GATHER or picked.args[0].op != Op.CONCAT:
        return picked
    parts, picks = picked.args[0].args, list(picked.picks)
    part_of = np.repeat(np.arange(len(parts)), [part.size for part in parts])
    used = np.unique(part_of[picks])
    places = np.isin(part_of, used).cumsum() - 1
    return gather(concat([parts[i] for i in used]), places[picks])


def is_worth_writing_out(node: Node) -> bool:
    return (
        node.op == Op.SPARSE_MATVEC
        and node.size > 1
        and node.args[0].op == Op.TABLE
        and node.args[0].size <= _MOST_WRITTEN_OUT
    )


def rates_of(products: Collection[Node], block: Block) -> set[Node]:
    """The vectors that need no place in memory, since the products can work their elements out as they go.

    These are gathers, and arithmetic on them that only one product reads. So a stage's state is not among them.
    """
    nodes, gathered = ordered(block.values()), set()
    for node in nodes:
        is_arithmetic = node.op in MEANING or node.op == Op.CONCAT
        if node.op == Op.GATHER or (is_arithmetic and all(x in gathered or _is_given(x) for x in node.args)):
            gathered.add(node)
    readers: dict[Node, set[Node | None]] = defaultdict(set, {value: {None} for value in block.values()})
    rates = set()  # `None` stands for any reader that needs the whole vector in memory
    for node in reversed(nodes):
        own = readers[node]
        if node.size > 1 and node in gathered and None not in own and (len(own) == 1 or node.op == Op.GATHER):
            rates.add(node)
        for arg in node.args:
            readers[arg] |= {node} if node in products else own if node in rates and node.op != Op.GATHER else {None}
    return rates if sum(node.size for node in rates if node.op in MEANING) <= _MOST_RATES * len(products) else set()


def _is_given(node: Node) -> bool:
    return node.size == 1 or node.op in (Op.TABLE, Op.COLUMN)


def write_out(w: Writer, product: Node, rates: Collection[Node]) -> str:
    """A sparse product with no tables of indices. Each element of `rates` is worked out at its first use.

    It is a loop of one pass, since a step's stages share their loops' code.
    """
    name, (entries, vector) = w.scratch(product), product.args
    weights, columns = w.lowered.tables[entries.attr].values.tolist(), product.sparsity.columns.tolist()
    factors, starts = {1: "", -1: "-"}, product.sparsity.starts.tolist()

    let = functools.cache(w.let)

    @functools.cache
    def element(node: Node, index: int) -> str:
        if node not in rates:
            return w.at(node, index)
        if node.op == Op.GATHER:
            return w.at(node.args[0], node.picks[index])
        if node.op == Op.CONCAT:
            for part in node.args:
                if index < part.size:
                    return element(part, index)
                index -= part.size
        return let(node.dtype, w.operation(node.op, node.dtype, [element(arg, index) for arg in node.args]))

    def term(k: int) -> str:
        factor = factors[weights[k]] if weights[k] in factors else f"{w.literal(weights[k], REAL)} * "
        return factor + element(vector, columns[k])

    with w.loop(0, 1):
        for row in range(product.size):
            w.set(w.element(name, row), _sum([*map(term, range(starts[row], starts[row + 1]))]) or w.literal(0, REAL))
    return name


def _sum(terms: Sequence[str]) -> str:
    if len(terms) < _LONG_SUM:
        return " + ".join(terms)
    return " + ".join(f"({_sum(terms[chain::_CHAINS])})" for chain in range(_CHAINS))
