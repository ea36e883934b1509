"""Readies a program for a back end: splits it into scalars if it is small, and moves shared work to the host.

What is left reads three kinds of input: `value`s (shared scalars, numbered within their type), `table`s (shared
vectors) and `column`s (rows x trajectories).
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from solvers.columns import Column, copied
from solvers.compiling import no_garbage_collection
from solvers.device_arrays import contiguous
from solvers.lowering.teams.board import Board
from solvers.lowering.teams.products import shape_of_sums
from solvers.memo import MOST_BYTES, Memo
from solvers.stepping.program import Program
from solvers.tracing.graph import (
    Node,
    apply,
    cast,
    concat,
    const,
    fold,
    gather,
    is_spread,
    make,
    ordered,
    rebuild,
    substitute,
)
from solvers.tracing.interpreter import Schedule
from solvers.tracing.operations import BITS, BOOL, INT, REAL, ROUGH, Op, numpy_types
from solvers.tracing.quotients import as_products
from solvers.tracing.scalarize import components, scalar_cost, scalarize
from solvers.validation import Array

VALUE_TYPES = (REAL, ROUGH, INT, BITS)
_MOST_DENSE = 2**21  # elements of a matrix
MOST_REAL_VALUES = 192  # a kernel's arguments are limited in size, so further values go into a table


@dataclass(frozen=True)
class Batch:
    """The inputs of `n` trajectories, as contiguous arrays of their final types."""

    n: int
    slots: int
    values: dict[str, Array]
    tables: list[Array]
    columns: list[Array]
    lost: tuple[str, ...] = ()  # the inputs with a number too large or too small for their column's type
    steps: int | None = None  # the most fixed steps in a trajectory's span

    def resized(self, n: int) -> Batch:
        """The first `n` trajectories, with the last repeated if there are fewer."""
        rows = np.minimum(np.arange(n), self.n - 1)
        columns = [x.take(rows, axis=1) if isinstance(x, np.ndarray) else contiguous(x[:, rows]) for x in self.columns]
        return dataclasses.replace(self, n=n, columns=columns)

    def padded(self, n: int) -> Batch:
        return self if self.n >= n else self.resized(n)


@dataclass(frozen=True, eq=False)
class Lowered:
    program: Program
    flat: bool
    values: Mapping[str, list[Node]]  # these three in terms of the solve's inputs
    tables: list[Node]
    columns: list[Node]
    board: Board | None  # if a team of threads shares each trajectory

    @property
    def sums_products(self) -> bool:
        """Whether `saved` holds sums of the program's `products`, end to end, as partial sums x elements x 1."""
        return bool(self.board and self.board.tile)

    @property
    def sums_for_each(self) -> int:
        """How many numbers of those partial sums come to a trajectory."""
        if not (self.board and self.sums_products):
            return 0
        return math.prod(shape_of_sums(self.program, self.board, self.board.lanes)) // self.board.lanes

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        return numpy_types(self.program.dtype)

    @functools.cached_property
    def _schedules(self) -> tuple[Schedule, Schedule]:
        return Schedule([node for dtype in VALUE_TYPES for node in self.values[dtype]]), Schedule(self.tables)

    @functools.cached_property
    def _outputs(self) -> list[tuple[str, int, Any]]:
        program = self.program
        return [(name, program.rows(name), self.types[parts[0].dtype]) for name, parts in program.outputs.items()]

    @functools.cached_property
    def _known_values(self) -> Memo[dict[str, Array]]:
        return Memo()

    @functools.cached_property
    def _value_inputs(self) -> list[str]:
        return [leaf.name for leaf in self._schedules[0].inputs]

    def _values_given(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Later batches share these arrays, so nothing may write to them."""
        arrays = [inputs[name] for name in self._value_inputs]
        key = tuple(map(np.ndarray.tobytes, arrays))  # an input's name decides its type
        values = self._known_values.get(key)
        if values is None:
            with np.errstate(all="ignore"):
                results = iter(self._schedules[0](arrays))
                # Each ends with a zero, since an array may not be empty in C.
                values = {d: np.array([*islice(results, len(self.values[d])), 0], self.types[d]) for d in VALUE_TYPES}
            if sum(map(len, key)) <= MOST_BYTES:
                self._known_values.keep(key, values)
        return values

    @np.errstate(all="ignore")
    def _tables_given(self, inputs: Mapping[str, Array]) -> list[Array]:
        schedule = self._schedules[1]
        results = schedule([inputs[leaf.name] for leaf in schedule.inputs])
        return [np.array(x, self.types[node.dtype]).ravel() for node, x in zip(self.tables, results, strict=True)]

    def batch(
        self,
        inputs: Mapping[str, Array],
        rows: slice,
        slots: int,
        copy: Callable[[Array, int, Any], Column] = copied,
        steps: int | None = None,
    ) -> Batch:
        """The trajectories `rows` of `inputs`, whose arrays are elements x (1 or trajectories)."""
        types, n = self.types, rows.stop - rows.start
        tables, columns, lost = self._tables_given(inputs) if self.tables else [], [], []
        for column in self.columns:
            array = inputs[column.name]
            numbers, is_whole = copy(array[:, rows] if array.shape[1] > n else array, n, types[column.dtype])
            columns.append(numbers)
            if not is_whole:
                lost.append(column.name)
        return Batch(n, slots, self._values_given(inputs), tables, columns, tuple(lost), steps)

    def output_shapes(self, batch: Batch) -> dict[str, tuple[tuple[int, ...], Any]]:
        """Each output's type and shape: rows x trajectories, after the slots of `saved` or the entries of `logged`."""
        leading = {"saved": (batch.slots,), "logged": (self.program.log_entries,)}
        shapes = {name: ((*leading.get(name, ()), rows, batch.n), dtype) for name, rows, dtype in self._outputs}
        if self.board and self.sums_products:
            shapes["saved"] = (*shape_of_sums(self.program, self.board, batch.n), 1), self.types[REAL]
        return shapes


@functools.lru_cache(maxsize=128)
def size_of(program: Program) -> int:
    """The scalar operations of the largest block."""
    return max(scalar_cost(block.values()) + sum(target.size for target in block) for block in program.blocks.values())


@functools.lru_cache(maxsize=128)
@no_garbage_collection()  # which would walk the growing graph again and again
def lower(program: Program, flat: bool, sparse: bool = False) -> Lowered:
    """Unless `flat` or `sparse`, sparse matrices of a modest size become dense, which suits the array libraries."""
    if flat:
        return hoisted(_flattened(program), flat)
    program = program.rewritten(lambda nodes: fold(nodes, single_gather))
    if not sparse:
        program = program.rewritten(lambda nodes: fold(nodes, _dense_product))
    return hoisted(program, flat)


def _flattened(program: Program) -> Program:
    values = iter(scalarize([*program.expressions(), *program.waypoints], split_variables=True))
    blocks = {
        name: {part: value for target in block for part, value in zip(components(target), next(values), strict=True)}
        for name, block in program.blocks.items()
    }
    outputs = {name: tuple(c for part in parts for c in components(part)) for name, parts in program.outputs.items()}
    waypoints = tuple(element for vector in values for element in vector)
    return dataclasses.replace(program, blocks=blocks, outputs=outputs, waypoints=waypoints).pruned()


def single_gather(node: Node, args: list[Node]) -> Node:
    """Gathers from the sources of joined gathers, if those are shorter, as a network's species are."""
    if node.op != Op.GATHER or args[0].op != Op.CONCAT or node.shared or is_extension(args[0]):
        return rebuild(node, args)
    starts: dict[Node, int] = {}
    places, size = [], 0
    for part in args[0].args:
        source, picks = part, np.arange(part.size)
        if part.op == Op.GATHER:
            source, picks = part.args[0], np.array(part.picks)
        elif part.op == Op.CONST:
            _, firsts, picks = np.unique(part.values.view(f"V{part.values.itemsize}"), True, True)
            source = gather(part, firsts)
        if source not in starts:
            starts[source], size = size, size + source.size
        places.append(starts[source] + picks)
    if size >= args[0].size:
        return rebuild(node, args)
    return gather(concat(list(starts)), np.concatenate(places)[list(node.picks)])


def is_extension(node: Node) -> bool:
    """Whether it appends to a joined vector, which a kernel does in place."""
    return node.op == Op.CONCAT and node.args[0].op == Op.CONCAT and not node.args[0].shared


def _dense_product(node: Node, args: list[Node]) -> Node:
    if node.op != Op.SPARSE_MATVEC or node.size * args[1].size > _MOST_DENSE or args[1].size == 1:
        return rebuild(node, args)
    matrix = np.zeros((node.size, args[1].size))
    np.add.at(matrix, (node.sparsity.rows, node.sparsity.columns), args[0].values)
    return make(Op.MATVEC, (const(matrix), args[1]), None, REAL, node.size)


def _on_host(node: Node) -> bool:
    return node.shared and not is_spread(node)  # a repeated scalar is cheaper as a scalar


def with_constants_as_values(lowered: Lowered) -> Lowered:
    """A GPU loads a kernel's argument with one instruction, and builds a double that its code spells out with two."""
    program, reals = lowered.program, lowered.values[REAL]
    constants = [node for node in ordered(program.expressions()) if node.op == Op.CONST and node.dtype == REAL]
    long = [node for node in constants if node.size == 1 and node.values.view(np.uint64)[0] % 2**32]
    long = long[: max(MOST_REAL_VALUES - len(reals), 0)]
    leaves = {node: make(Op.VALUE, (), i, REAL, 1) for i, node in enumerate(long, len(reals))}
    program = program.rewritten(lambda nodes: substitute(nodes, leaves))
    return dataclasses.replace(lowered, program=program, values={**lowered.values, REAL: [*reals, *long]})


def hoisted(program: Program, flat: bool, board: Board | None = None) -> Lowered:
    values: dict[str, list[Node]] = {dtype: [] for dtype in VALUE_TYPES}
    tables: list[Node] = []
    columns: list[Node] = []
    spilled: list[Node] = []
    leaves: dict[Node, Node] = {}

    def numbered(op: Op, group: list[Node], node: Node) -> Node:
        group.append(node)
        return make(op, (), len(group) - 1, node.dtype, node.size)

    nodes = ordered(program.expressions(), _on_host)
    if any(node.op == Op.QUOTIENT for node in nodes):
        program = program.rewritten(as_products)
        nodes = ordered(program.expressions(), _on_host)
    for node in nodes:
        if node.op == Op.INPUT and not node.shared:
            leaves[node] = numbered(Op.COLUMN, columns, node)
        elif not _on_host(node) or (node.op == Op.CONST and node.size == 1):
            continue
        elif node.size != 1:
            leaves[node] = numbered(Op.TABLE, tables, node)
        elif node.dtype == BOOL:
            leaves[node] = apply(Op.NE, numbered(Op.VALUE, values[INT], cast(node, INT)), 0)
        elif node.dtype == REAL and len(values[REAL]) >= MOST_REAL_VALUES:
            spilled.append(node)
        else:
            leaves[node] = numbered(Op.VALUE, values[node.dtype], node)
    if spilled:
        table = numbered(Op.TABLE, tables, concat([*spilled, spilled[0]]))  # a table has at least two elements
        leaves |= {node: table[i] for i, node in enumerate(spilled)}
    return Lowered(program.rewritten(lambda nodes: substitute(nodes, leaves)), flat, values, tables, columns, board)
