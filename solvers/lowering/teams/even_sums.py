"""Rewrites a sparse product as sums of one length, so that no member of a team waits for a long row.

The terms of one sum have the same coefficient, so each costs only its index. They are ordered so that neighbouring
members read different banks of shared memory.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from solvers.tracing.graph import Node, concat, const, gather, rebuild, reduce, sparse_matvec
from solvers.tracing.operations import Op
from solvers.validation import Array

_WIDTHS = (2, 3, 4, 6, 8)  # terms of a sum that one pass adds
_LONGEST_ROW = 12  # of terms, that one member adds alone
_FEW_COEFFICIENTS = 32
_MOST_IN_BANKS = 6000  # numbers; a longer vector is not in shared memory
_PIECE = 3  # the cost of storing a sum and adding it in, beside that of a term


def with_even_sums(product: Node, banks: int) -> Node:
    """`banks` is how many members read shared memory at once, if each has a bank to itself."""
    (entries, vector), sparsity = product.args, product.sparsity
    lengths = np.diff(sparsity.starts)
    if lengths.max() == 1:
        at = np.minimum(sparsity.starts[:-1], entries.size - 1)
        padded = concat([vector, const(0)]) if lengths.min() == 0 else vector
        terms = gather(padded, np.where(lengths > 0, sparsity.columns[at], vector.size))
        return terms if (entries.values == 1).all() else const(entries.values[at]) * terms
    if product.size == 1:
        return reduce(Op.ADD, entries * gather(vector, sparsity.columns))
    if lengths.max() <= _LONGEST_ROW:  # a single 1 for the entries tells the writer that it need not load them
        return rebuild(product, [const(1), vector]) if (entries.values == 1).all() else product
    if len(np.unique(entries.values)) > _FEW_COEFFICIENTS:  # so they go into the terms
        terms = entries * gather(vector, sparsity.columns)
        return with_even_sums(_row_sums(sparsity.rows, terms, product.size), banks)
    keys, groups = np.unique(np.c_[sparsity.rows, entries.values], axis=0, return_inverse=True)
    sizes = np.bincount(groups.ravel())
    width = min(_WIDTHS, key=lambda width: int((-(-sizes // width)).sum()) * (width + _PIECE))
    of_piece = np.repeat(np.arange(len(keys)), -(-sizes // width))
    if vector.size <= _MOST_IN_BANKS:
        picks = _spread_over_banks(groups.ravel(), sparsity.columns, of_piece, width, banks, vector.size)
    else:
        picks = _in_order(groups.ravel(), sparsity.columns, of_piece, width, vector.size)
    padded = concat([vector, const(0)])
    pieces = sum((gather(padded, column) for column in picks.T), const(0))
    rows, coefficients = keys[of_piece].T
    scaled = pieces if (coefficients == 1).all() else const(coefficients) * pieces
    return with_even_sums(_row_sums(rows.astype(int), scaled, product.size), banks)


def _row_sums(rows: Array, terms: Node, size: int) -> Node:
    return sparse_matvec(rows, np.arange(terms.size), np.ones(terms.size), size, terms)


def _in_order(groups: Array, columns: Array, of_piece: Array, width: int, zero: int) -> Array:
    """Each piece's terms, taken from those of its group, and then `zero`."""
    order = np.argsort(groups, kind="stable")
    groups = groups[order]
    places_in_group = np.arange(len(groups)) - np.searchsorted(groups, groups)
    picks = np.full(len(of_piece) * width, zero)
    picks[width * np.searchsorted(of_piece, groups) + places_in_group] = columns[order]
    return picks.reshape(-1, width)


def _spread_over_banks(groups: Array, columns: Array, of_piece: Array, width: int, banks: int, zero: int) -> Array:
    """As `_in_order`, but each piece takes the term whose bank its neighbours read least."""
    left: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(groups.max() + 1)]
    for group, column in zip(groups.tolist(), columns.tolist(), strict=True):
        left[group][column % banks].append(column)
    picks = np.full((len(of_piece), width), zero)
    for first in range(0, len(of_piece), banks):
        neighbours = list(enumerate(of_piece[first : first + banks].tolist(), first))
        for term in range(width):
            reads = [0] * banks
            # Those with the least choice go first.
            for piece, group in sorted(neighbours, key=lambda pair: len(left[pair[1]])):
                if by_bank := left[group]:
                    bank = min(by_bank, key=lambda bank: (reads[bank], -len(by_bank[bank])))
                    picks[piece, term] = by_bank[bank].pop()
                    reads[bank] += 1
                    if not by_bank[bank]:
                        del by_bank[bank]
    return picks
