"""Reverse differentiation of a vector graph, which stays a vector graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from solvers.tracing.derivatives import POLYNOMIAL, STEPWISE, choice_of, partials_of
from solvers.tracing.graph import (
    Node,
    apply,
    concat,
    const,
    gather,
    is_finite,
    make,
    matvec,
    ordered,
    rebuild,
    reduce,
    sparse_matvec,
    spread,
    substitute,
    variable,
    where,
)
from solvers.tracing.operations import CHOICES, INT, MEANING, REAL, Op, named
from solvers.tracing.sparse_lu import lu_transposed
from solvers.tracing.tangents import is_zero, pairwise_reduction, summed_at
from solvers.validation import Array

_BOUNDED_SLOPES = (*POLYNOMIAL, *named("sin cos tanh atan asinh erf erfc"))
_UNBOUNDED_VALUES = named("exp expm1 pow sinh cosh log log2 log10")


class OuterProduct(NamedTuple):
    """A term of a matrix's cotangent, left as its two factors."""

    matrix: Node
    left: Node
    right: Node


class Cotangents(NamedTuple):
    of: dict[Node, Node]
    products: list[OuterProduct]


def pull_back(
    seeds: Iterable[tuple[Node, Node]],
    sources: Collection[Node],
    stop: Callable[[Node], bool] = lambda _: False,
    is_factored: Callable[[Node], bool] = lambda _: False,
) -> Cotangents:
    """From the cotangents of some nodes to those of the leaves `sources`, or of the nodes on the way that `stop`.

    A matrix product that `is_factored` gives an `OuterProduct` in place of a cotangent of its matrix.
    """
    seeds = list(seeds)
    nodes = ordered(node for node, _ in seeds)
    sweep = _Sweep(nodes, sources, is_factored)
    for node, seed in seeds:
        sweep.add(node, seed)
    found = {}
    for node in reversed(nodes):
        if (cotangent := sweep.total(node)) is None:
            continue
        if node in sources or stop(node):
            found[node] = cotangent
        else:
            sweep.pass_on(node, cotangent)
    return Cotangents(found, sweep.products)


class _Sweep:
    """Collects each node's cotangent from its users.

    As in forward mode, an infinite slope counts as zero, and a branch that is not taken leaves its NaN behind.
    """

    def __init__(self, nodes: list[Node], sources: Collection[Node], is_factored: Callable[[Node], bool]) -> None:
        self.products: list[OuterProduct] = []
        self._is_factored, self._moving = is_factored, set(sources)
        for node in nodes:
            if node.dtype == REAL and node.op not in STEPWISE and not self._moving.isdisjoint(node.args):
                self._moving.add(node)
        self._whole: dict[Node, Node] = {}
        self._scattered: dict[Node, list[tuple[Array, Node]]] = {}
        self._surely_used: set[Node] = set()  # the others may be in a branch that is not taken
        self._in_branch = False

    def add(self, node: Node, term: Node, places: Array | None = None) -> None:
        if node not in self._moving or is_zero(term):
            return
        if not self._in_branch:
            self._surely_used.add(node)
        if places is not None:
            self._scattered.setdefault(node, []).append((places, term))
        else:
            term = reduce(Op.ADD, term) if node.size == 1 else spread(term, node.size)
            self._whole[node] = self._whole[node] + term if node in self._whole else term

    def total(self, node: Node) -> Node | None:
        total = self._whole.pop(node, None)
        if parts := self._scattered.pop(node, []):
            terms = [summed_at(places, term, node.size) for places, term in _in_layers(parts, node.size)]
            total = sum(terms, const(0) if total is None else total)
        return total

    def pass_on(self, node: Node, cotangent: Node) -> None:
        self._in_branch = node not in self._surely_used or node.op in CHOICES
        if node.op in CHOICES:
            first, (yes, no) = choice_of(node), node.args[-2:]
            self.add(yes, where(first, cotangent, 0))
            self.add(no, where(first, 0, cotangent))
        elif node.op in MEANING:
            for arg, slope in zip(node.args, partials_of(node), strict=True):
                if arg in self._moving and not slope.equals(0):
                    self.add(arg, cotangent * self._usable(node, slope))
        else:
            self._structural(node, cotangent)

    def _usable(self, node: Node, slope: Node) -> Node:
        is_safe = node.op in _BOUNDED_SLOPES and slope.op not in _UNBOUNDED_VALUES and not self._in_branch
        return slope if is_safe else where(is_finite(slope), slope, 0)

    def _structural(self, node: Node, cotangent: Node) -> None:
        first, last = node.args[0], node.args[-1]
        match node.op:
            case Op.GATHER:
                self.add(first, cotangent, None if first.size == 1 else np.array(node.picks))
            case Op.CONCAT:
                ends = np.cumsum([part.size for part in node.args]).tolist()
                for part, end in zip(node.args, ends, strict=True):
                    self.add(part, gather(cotangent, range(end - part.size, end)))
            case Op.TAKE:
                self.add(first, where(apply(Op.EQ, const(range(first.size), INT), last), cotangent, 0))
            case Op.REDUCE if node.attr == Op.ADD:
                self.add(first, gather(cotangent, np.arange(first.size) // (first.size // node.size)))
            case Op.REDUCE:
                self._in_branch = True
                terms = pull_back(
                    [(pairwise_reduction(rebuild(node, [_stand_in(first)])), cotangent)], [_stand_in(first)]
                ).of
                self.add(first, substitute([terms[_stand_in(first)]], {_stand_in(first): first})[0])
            case Op.SPARSE_MATVEC:
                places = node.sparsity.columns, node.sparsity.rows
                self.add(last, sparse_matvec(*places, first.values, last.size, cotangent))
            case Op.MATVEC:
                self._product(node, cotangent)
            case Op.LU_SOLVE:
                self._linear_solve(node, cotangent)
            case _:
                raise NotImplementedError(f"there is no derivative of {node.op}")

    def _product(self, node: Node, cotangent: Node) -> None:
        matrix, vector = node.args
        numbers = np.arange(matrix.size).reshape(node.size, vector.size)
        if vector in self._moving:
            self.add(vector, matvec(gather(matrix, numbers.T.ravel()), cotangent))
        if matrix not in self._moving:
            return
        right = where(is_finite(vector), vector, 0) if self._in_branch else vector
        if self._is_factored(node):
            self.products.append(OuterProduct(matrix, cotangent, right))
        else:
            rows, columns = np.divmod(numbers.ravel(), vector.size)
            self.add(matrix, gather(cotangent, rows) * gather(right, columns))

    def _linear_solve(self, node: Node, cotangent: Node) -> None:
        factors, right_side = node.args
        transposed = lu_transposed(factors)
        solution = make(Op.LU_SOLVE, (transposed, cotangent), transposed.plan, REAL, node.size)
        self.add(right_side, solution)
        self.add(factors.args[0], gather(-solution, node.plan.rows) * gather(node, node.plan.columns))


def _stand_in(node: Node) -> Node:
    return variable("reduced", REAL, node.size)


def _in_layers(parts: list[tuple[Array, Node]], size: int) -> list[tuple[Array, Node]]:
    """Joins the parts, but for those that reach each place once, which are cheaper to add as they are."""
    is_whole = [len(places) == size == len(set(places.tolist())) for places, _ in parts]
    layers = [part for part, whole in zip(parts, is_whole, strict=True) if whole]
    if others := [part for part, whole in zip(parts, is_whole, strict=True) if not whole]:
        layers.append((np.concatenate([places for places, _ in others]), concat([term for _, term in others])))
    return layers
