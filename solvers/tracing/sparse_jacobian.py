"""The Jacobian of a vector graph, as a vector graph of its nonzero entries.

Each operation on a vector becomes a few on the entries, so the work and the code grow no faster than the model.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from solvers.tracing.derivatives import STEPWISE, choice_of, finite_product, partials_of
from solvers.tracing.graph import Node, apply, concat, const, fold, gather, sparse_matvec, spread, where
from solvers.tracing.operations import CHOICES, INT, MEANING, REAL, Op
from solvers.validation import Array

MOST_TERMS = 4_000_000
_WIDTH = 2**32  # packs a row and a column into one number


class Entries(NamedTuple):
    """In order of rows, and then of columns, unless they are terms that are yet to be added up."""

    rows: Array
    columns: Array
    values: Node

    @property
    def keys(self) -> Array:
        return self.rows * _WIDTH + self.columns

    def at(self, keys: Array) -> Node:
        """The values at these places, and zero where there is none."""
        found = np.minimum(np.searchsorted(self.keys, keys), len(self.rows) - 1)
        present = self.keys[found] == keys
        if present.all():
            return gather(self.values, found)
        return gather(concat([self.values, const(0)]), np.where(present, found, len(self.rows)))


def key_of(rows: Array, columns: Array) -> Array:
    return rows.astype(np.int64) * _WIDTH + columns


def sparse_jacobian(vector: Node, arguments: Sequence[Node]) -> Entries | None:
    """By the elements of `arguments`, laid end to end. None if it is zero."""
    seeds: dict[Node, Entries | None] = {}
    first = 0
    for argument in arguments:
        numbers = np.arange(argument.size)
        seeds[argument] = Entries(numbers, numbers + first, const(np.ones(argument.size)))
        first += argument.size
    return _differentiated(vector, seeds)


def _differentiated(vector: Node, seeds: Mapping[Node, Entries | None]) -> Entries | None:
    return fold([vector], _rule, seeds)[0]


def _rule(node: Node, args: list[Entries | None]) -> Entries | None:
    if node.dtype != REAL or node.op in STEPWISE or not any(args):
        return None
    if node.op in MEANING:
        args = [
            of_arg and (of_arg if arg.size == node.size else _picked(of_arg, np.zeros(node.size, int)))
            for arg, of_arg in zip(node.args, args, strict=True)
        ]
        return _of_choice(node, *args[-2:]) if node.op in CHOICES else _of_function(node, args)
    first, last = args[0], args[-1]
    match node.op:
        case Op.GATHER if first:
            return _picked(first, np.array(node.picks))
        case Op.CONCAT:
            starts = np.cumsum([0, *(part.size for part in node.args)])
            return _summed([x._replace(rows=x.rows + start) for x, start in zip(args, starts, strict=False) if x])
        case Op.TAKE if first:
            chosen = where(apply(Op.EQ, const(first.rows, INT), node.args[1]), first.values, 0)
            return _summed([Entries(0 * first.rows, first.columns, chosen)])
        case Op.REDUCE if first:
            return _of_reduction(node, first)
        case Op.SPARSE_MATVEC if last:
            return _of_sparse_product(node, last)
        case Op.MATVEC:
            matrix, vector = node.args
            terms = matrix * gather(vector, np.tile(np.arange(vector.size), node.size))
            of_terms = _differentiated(terms, {matrix: first, vector: last})
            return of_terms and _summed([of_terms._replace(rows=of_terms.rows // vector.size)])
    raise NotImplementedError(f"there is no derivative of {node.op}")


def _of_function(node: Node, args: list[Entries | None]) -> Entries | None:
    terms = []
    for partial, of_arg in zip(partials_of(node), args, strict=True):
        if of_arg and not partial.equals(0):
            factor = partial if partial.size == 1 else gather(partial, of_arg.rows)
            terms.append(of_arg._replace(values=finite_product(node, of_arg.values, factor, args[-1] is not None)))
    return _summed(terms)


def _of_choice(node: Node, yes: Entries | None, no: Entries | None) -> Entries | None:
    if not (yes or no):
        return None
    keys = np.unique(np.concatenate([side.keys for side in (yes, no) if side]))
    rows, columns = np.divmod(keys, _WIDTH)
    first = gather(spread(choice_of(node), node.size), rows)
    return Entries(rows, columns, where(first, yes.at(keys) if yes else 0, no.at(keys) if no else 0))


def _of_reduction(node: Node, of_terms: Entries) -> Entries | None:
    (terms,) = node.args
    width = terms.size // node.size
    if node.attr == Op.ADD:
        return _summed([of_terms._replace(rows=of_terms.rows // width)])
    columns = (gather(terms, range(j, terms.size, width)) for j in range(width))
    return _differentiated(functools.reduce(functools.partial(apply, node.attr), columns), {terms: of_terms})


def _of_sparse_product(node: Node, of_vector: Entries) -> Entries | None:
    entries, sources = _places(of_vector, node.sparsity.columns)
    if not len(entries):
        return None
    keys, targets = np.unique(key_of(node.sparsity.rows[entries], of_vector.columns[sources]), return_inverse=True)
    values = sparse_matvec(targets, sources, node.args[0].values[entries], len(keys), of_vector.values)
    return Entries(*np.divmod(keys, _WIDTH), values)


def _places(entries: Entries, rows: Array) -> tuple[Array, Array]:
    """For each entry in each of `rows`: which of those rows it is in, and its own number."""
    starts, stops = (np.searchsorted(entries.rows, rows, side) for side in ("left", "right"))
    counts = stops - starts
    if counts.sum() > MOST_TERMS:
        raise ValueError(f"the model's Jacobian needs more than the limit of {MOST_TERMS:,} terms")
    return np.repeat(np.arange(len(rows)), counts), np.arange(counts.sum()) + np.repeat(stops - counts.cumsum(), counts)


def _picked(entries: Entries, rows: Array) -> Entries | None:
    new_rows, sources = _places(entries, rows)
    return Entries(new_rows, entries.columns[sources], gather(entries.values, sources)) if len(sources) else None


def _summed(terms: list[Entries]) -> Entries | None:
    if not terms:
        return None
    every = np.concatenate([term.keys for term in terms])
    keys, targets = np.unique(every, return_inverse=True)
    if all(np.array_equal(term.keys, keys) for term in terms):
        values = functools.reduce(Node.__add__, (term.values for term in terms))
    elif len(keys) == len(every):
        values = gather(concat([term.values for term in terms]), np.argsort(every))
    else:
        joined = concat([term.values for term in terms])
        values = sparse_matvec(targets, np.arange(len(every)), np.ones(len(every)), len(keys), joined)
    return Entries(*np.divmod(keys, _WIDTH), values)
