"""A hash-consed graph of scalars and vectors: equal expressions are one object, so identity is content.

`operations.Op` lists what a node can be. Building one never reassociates arithmetic.
"""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from solvers.tracing.operations import BITS, BOOL, COMPARISONS, HOST_TYPES, MEANING, REAL, Op
from solvers.validation import Array

if TYPE_CHECKING:
    from solvers.tracing.sparse_lu import Plan

OPEN = -1  # the size of an input whose length is known only at run time; `take` alone can read it
LARGEST_PRODUCT = 8  # a power with a constant exponent up to this is multiplied out
T = TypeVar("T")
_IS_SHARED = operator.attrgetter("shared")
_CONST, _WHERE = Op.CONST, Op.WHERE  # an enum's attributes are slow to read
_HAVE_IDENTITIES = frozenset({Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR})
_SIMPLIFY_ANYWAY = frozenset({Op.NEG, Op.NOT, Op.CAST, Op.WHERE})  # the others need a constant for it


def _binary(op: Op, swap: bool = False) -> Callable[[Node, Any], Node]:
    return lambda self, other: apply(op, other, self) if swap else apply(op, self, other)


class Node:
    """One value. `shared` says that all trajectories and steps see the same one, and that the host can compute it."""

    __slots__ = ("__weakref__", "args", "attr", "dtype", "op", "shared", "size")
    __array_ufunc__ = None

    def __init__(self, op: Op, args: tuple[Node, ...], attr: Any, dtype: str, size: int) -> None:
        self.op, self.args, self.attr, self.dtype, self.size = op, args, attr, dtype, size
        if args:
            self.shared: bool = all(map(_IS_SHARED, args)) and op != Op.LU_FACTOR
        else:
            self.shared = op == Op.CONST or (op == Op.INPUT and attr[1])

    __add__, __radd__ = _binary(Op.ADD), _binary(Op.ADD, swap=True)
    __sub__, __rsub__ = _binary(Op.SUB), _binary(Op.SUB, swap=True)
    __mul__, __rmul__ = _binary(Op.MUL), _binary(Op.MUL, swap=True)
    __truediv__, __rtruediv__ = _binary(Op.TRUEDIV), _binary(Op.TRUEDIV, swap=True)
    __lt__, __gt__ = _binary(Op.LT), _binary(Op.LT, swap=True)
    __le__, __ge__ = _binary(Op.LE), _binary(Op.LE, swap=True)
    __and__, __or__, __xor__ = _binary(Op.AND), _binary(Op.OR), _binary(Op.XOR)

    def __neg__(self) -> Node:
        return apply(Op.NEG, self)

    def __invert__(self) -> Node:
        return apply(Op.NOT, self)

    def __abs__(self) -> Node:
        return apply(Op.ABS, self)

    def __getitem__(self, index: int) -> Node:
        return gather(self, (index,))

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value; use where()")

    @property
    def values(self) -> Array:
        """A constant's elements."""
        return np.frombuffer(self.attr, HOST_TYPES[self.dtype])

    @property
    def name(self) -> str:
        """Of an input or a variable."""
        name: str = self.attr[0] if self.op == Op.INPUT else self.attr
        return name

    @property
    def picks(self) -> tuple[int, ...]:
        """The indices that a gather reads."""
        picks: tuple[int, ...] = self.attr
        return picks

    @property
    def plan(self) -> Plan:
        """Of LU factors, and of a solve with them."""
        plan: Plan = self.attr
        return plan

    @property
    def sparsity(self) -> Sparsity:
        """Of a sparse product's matrix."""
        sparsity: Sparsity = self.attr
        return sparsity

    def equals(self, number: float) -> bool:
        """Whether this is the scalar constant `number`."""
        return self.op is _CONST and self.size == 1 and self.values.item() == number


class Sparsity(NamedTuple):
    """Where a matrix has its nonzero entries, row by row. Bytes, since they remember their hash."""

    packed_starts: bytes
    packed_columns: bytes

    @property
    def starts(self) -> Array:
        """The number of each row's first entry, and then the number of entries."""
        return np.frombuffer(self.packed_starts, np.int32)

    @property
    def columns(self) -> Array:
        return np.frombuffer(self.packed_columns, np.int32)

    @property
    def rows(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))


Element = tuple[Node, int]
_NODES: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
_ADDING = threading.RLock()  # or two threads could each make a node for one expression


def make(op: Op, args: Sequence[Node], attr: Any, dtype: str, size: int) -> Node:
    key = (op, attr, dtype, size, *map(id, args))
    node = _NODES.get(key)
    if node is None:
        with _ADDING:
            node = _NODES.setdefault(key, Node(op if type(op) is Op else Op(op), tuple(args), attr, dtype, size))
    return node


def const(value: Any, dtype: str = REAL) -> Node:
    array = np.asarray(value, HOST_TYPES[dtype])
    return make(Op.CONST, (), array.tobytes(), dtype, array.size)


def given(name: str, dtype: str = REAL, size: int = 1, shared: bool = True) -> Node:
    """An input of the solve: one value for all trajectories, or one each."""
    return make(Op.INPUT, (), (name, shared), dtype, size)


def variable(name: str, dtype: str = REAL, size: int = 1) -> Node:
    return make(Op.VARIABLE, (), name, dtype, size)


ROW = make(Op.ROW, (), None, BITS, 1)


def apply(op: Op, *operands: Any, dtype: str | None = None) -> Node:
    """An elementwise operation. Plain numbers take the type of the nodes beside them."""
    common = dtype or REAL
    for x in operands[op == _WHERE :]:
        if isinstance(x, Node):
            common = x.dtype
            break
    args = [x if isinstance(x, Node) else const(x, common) for x in operands]
    return _applied(op, args, dtype or (BOOL if op in COMPARISONS else common))


def _applied(op: Op, args: Sequence[Node], dtype: str) -> Node:
    size, constants = OPEN, 0
    for arg in args:
        size = arg.size if arg.size > size else size
        constants += arg.op is _CONST
    if constants == len(args):
        with np.errstate(all="ignore"):
            return const(np.asarray(MEANING[op](*(arg.values for arg in args))).astype(HOST_TYPES[dtype]), dtype)
    simpler = _simplify(op, args, dtype) if constants or op in _SIMPLIFY_ANYWAY else None
    return make(op, args, None, dtype, size) if simpler is None else spread(simpler, size)


def _simplify(op: Op, args: Sequence[Node], dtype: str) -> Node | None:
    first, last = args[0], args[-1]
    if op in _HAVE_IDENTITIES:
        for a, b in (args, args[::-1]):
            if a.op is not _CONST:
                continue
            if a.equals(op in (Op.MUL, Op.AND)) and (op != Op.AND or dtype == BOOL):
                return b
            if op == Op.MUL and a.equals(-1):
                return -b
            if op in (Op.AND, Op.OR) and dtype == BOOL and a.equals(op == Op.OR):
                return a
    elif (op == Op.SUB and last.equals(0)) or (op == Op.TRUEDIV and last.equals(1)):
        return first
    elif op in (Op.NEG, Op.NOT) and first.op == op:
        return first.args[0]
    elif op == Op.CAST and first.dtype == dtype:
        return first
    elif op == Op.WHERE and (first.equals(True) or args[1] is last):
        return args[1]
    elif op == Op.WHERE and first.equals(False):
        return last
    elif op == Op.POW and last.op == Op.CONST and last.size == 1:
        return _small_power(first, float(last.values[0]))
    return None


def _small_power(base: Node, exponent: float) -> Node | None:
    if not (abs(exponent) <= LARGEST_PRODUCT and (2 * exponent).is_integer()):
        return None
    if exponent < 0:
        return 1 / apply(Op.POW, base, -exponent)
    if exponent <= 1:
        return {0: const(1), 0.5: apply(Op.SQRT, base), 1: base}[exponent]
    part = exponent % 1 or exponent // 2
    return apply(Op.POW, base, exponent - part) * apply(Op.POW, base, part)


def where(condition: Node, yes: Any, no: Any, dtype: str | None = None) -> Node:
    return apply(Op.WHERE, condition, yes, no, dtype=dtype)


def cast(x: Node, dtype: str) -> Node:
    return x if x.dtype == dtype else apply(Op.CAST, x, dtype=dtype)


def any_of(flags: Iterable[Node]) -> Node:
    total = const(False, BOOL)
    for flag in dict.fromkeys(flags):
        total = total | flag
    return total


def is_finite(x: Node) -> Node:
    return abs(x) < np.inf


def spread(x: Node, size: int) -> Node:
    return x if x.size == size else gather(x, (0,) * size)


def is_spread(x: Node) -> bool:
    """Whether it is one scalar, repeated."""
    return x.op == Op.GATHER and x.args[0].size == 1


def gather(source: Node, indices: Iterable[int]) -> Node:
    picks = tuple(map(int, indices))
    if len(picks) == source.size and picks == tuple(range(source.size)):
        return source
    if source.op == Op.CONST:
        return const(source.values[list(picks)], source.dtype)
    if source.op == Op.GATHER:
        return gather(source.args[0], (source.picks[i] for i in picks))
    if source.op == Op.CONCAT and len(picks) == 1:
        index = picks[0]
        for part in source.args:
            if index < part.size:
                return part[index]
            index -= part.size
    return make(Op.GATHER, (source,), picks, source.dtype, len(picks))


def concat(parts: Sequence[Node]) -> Node:
    if len(parts) == 1:
        return parts[0]
    if all(part.op == Op.CONST for part in parts):
        return const(np.concatenate([part.values for part in parts]), parts[0].dtype)
    return make(Op.CONCAT, parts, None, parts[0].dtype, sum(part.size for part in parts))


def pack(elements: Sequence[Element]) -> Node:
    """The vector of `elements`, in few operations: one gather from each source, then at most one reordering."""
    elements = [(n.args[0], n.picks[i]) if n.op == Op.GATHER else (n, i) for n, i in elements]
    positions: dict[Node | None, list[int]] = {}
    for position, (node, _) in enumerate(elements):
        positions.setdefault(None if node.op == Op.CONST else node, []).append(position)
    parts = []
    for source, group in positions.items():
        picked = [elements[position] for position in group]
        if source is None:
            parts.append(const([node.values[i] for node, i in picked], picked[0][0].dtype))
        else:
            parts.append(gather(source, (i for _, i in picked)))
    return gather(concat(parts), np.argsort([position for group in positions.values() for position in group]))


def stack(scalars: Sequence[Node]) -> Node:
    return pack([(scalar, 0) for scalar in scalars])


def runs(indices: Sequence[int]) -> list[slice]:
    """`indices` as slices of consecutive elements."""
    groups = [list(group) for _, group in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    return [slice(group[0][1], group[-1][1] + 1) for group in groups]


def take(source: Node, index: Node) -> Node:
    return source if source.size == 1 else make(Op.TAKE, (source, index), None, source.dtype, 1)


def take_run(source: Node, start: Node, size: int) -> Node:
    """`size` consecutive elements of an input."""
    return make(Op.TAKE, (source, start), None, source.dtype, size)


def reduce(op: Op, x: Node, rows: int = 1) -> Node:
    """Combine each row with `op`: add, mul, maximum, minimum, and, or."""
    return x if x.size == rows else make(Op.REDUCE, (x,), op, x.dtype, rows)


def matvec(matrix: Node, vector: Node) -> Node:
    if vector.size == 1:
        return matrix * vector
    size = matrix.size // vector.size
    if matrix.op == Op.CONST and 2 * np.count_nonzero(matrix.values) < matrix.size:
        dense = matrix.values.reshape(size, -1)
        rows, columns = np.nonzero(dense)
        return sparse_matvec(rows, columns, dense[rows, columns], size, vector)
    return make(Op.MATVEC, (matrix, vector), None, REAL, size)


def sparse_matvec(rows: Array, columns: Array, entries: Array, size: int, vector: Node) -> Node:
    """The product with a constant matrix of `size` rows, given as coordinates. Entries in one place add up."""
    if not len(entries):
        return const(np.zeros(size))
    order = np.lexsort((columns, rows))
    starts = np.searchsorted(rows[order], np.arange(size + 1))
    sparsity = Sparsity(starts.astype(np.int32).tobytes(), columns[order].astype(np.int32).tobytes())
    return make(Op.SPARSE_MATVEC, (const(entries[order]), vector), sparsity, REAL, size)


def sparse_rows(product: Node) -> list[list[tuple[int, float]]]:
    """The column and the value of each entry in each row of a sparse product's matrix."""
    entries = list(zip(product.sparsity.columns.tolist(), product.args[0].values.tolist(), strict=True))
    return [entries[start:stop] for start, stop in pairwise(product.sparsity.starts.tolist())]


def ordered(outputs: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """All that `outputs` depend on, arguments first, without looking inside nodes where `stop` holds."""
    done: dict[Node, None] = {}
    waiting: list[tuple[Node, Iterator[Node]]] = []  # each node on the way down, and those that come after it
    siblings = iter(outputs)
    while True:
        for node in siblings:
            if node in done:
                continue
            if node.args and not (stop and stop(node)):
                waiting.append((node, siblings))
                siblings = iter(node.args)
                break
            done[node] = None
        else:
            if not waiting:
                return list(done)
            node, siblings = waiting.pop()
            done[node] = None


def fold(outputs: Sequence[Node], rule: Callable[[Node, list[T]], T], known: Mapping[Node, T] | None = None) -> list[T]:
    """Compute `rule(node, results for its arguments)` once per node, starting from `known`."""
    results = dict(known or {})
    for node in ordered(outputs, results.__contains__):
        if node not in results:
            results[node] = rule(node, [results[arg] for arg in node.args])
    return [results[node] for node in outputs]


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments."""
    if tuple(args) == node.args:
        return node
    if node.op in MEANING:
        return _applied(node.op, args, node.dtype)
    if node.op == Op.GATHER:
        return gather(args[0], node.picks)
    return concat(args) if node.op == Op.CONCAT else make(node.op, args, node.attr, node.dtype, node.size)


def known_zeros(vector: Node) -> Array:
    """Which elements are zero whatever the inputs, as far as constants and empty rows show."""

    def rule(node: Node, args: list[Array]) -> Array:
        zeros: Array = np.zeros(max(node.size, 1), bool)
        match node.op:
            case Op.CONST:
                return zeros | (node.values == 0)
            case Op.GATHER:
                return args[0][list(node.picks)]
            case Op.CONCAT:
                return np.concatenate(args)
            case Op.SPARSE_MATVEC:
                return zeros | (np.diff(node.sparsity.starts) == 0)
            case Op.ADD | Op.SUB:
                return zeros | (args[0] & args[1])
            case Op.WHERE:
                return zeros | (args[1] & args[2])
            case Op.MUL:
                return args[0] | args[1]
            case Op.NEG | Op.TRUEDIV | Op.QUOTIENT:
                return zeros | args[0]
        return zeros

    return fold([vector], rule)[0]


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    return fold(outputs, rebuild, replacements)
