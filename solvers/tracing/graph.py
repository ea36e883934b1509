"""A hash-consed graph of scalars and vectors: equal expressions are one object, so identity is content.

Beside the elementwise operations (whose arguments have one size, or size 1) there are:

    const, input, variable, row     leaves: literals, the solve's inputs, the loop's state, the trajectory's row
    gather, concat                  rearrangements known while tracing
    take                            one element, at an index known only at run time
    reduce, matvec                  along the rows of a matrix, which is a vector in row-major order
    lu_factor, lu_solve, lu_sound   see `sparse_lu`

Arithmetic is never reassociated.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from solvers.tracing.operations import BITS, BOOL, COMPARISONS, HOST_TYPES, MEANING, REAL
from solvers.validation import Array

OPEN = -1  # the size of an input whose length is known only at run time; `take` alone can read it
T = TypeVar("T")


def _binary(op: str, swap: bool = False) -> Callable[[Node, Any], Node]:
    return lambda self, other: apply(op, other, self) if swap else apply(op, self, other)


class Node:
    """One value. `shared` says that all trajectories and steps see the same one, and that the host can compute it."""

    __slots__ = ("__weakref__", "args", "attr", "dtype", "op", "shared", "size")
    __array_ufunc__ = None

    def __init__(self, op: str, args: tuple[Node, ...], attr: Any, dtype: str, size: int) -> None:
        self.op, self.args, self.attr, self.dtype, self.size = op, args, attr, dtype, size
        leaf_is_shared = op == "const" or (op == "input" and attr[1])
        self.shared: bool = op != "lu_factor" and all(arg.shared for arg in args) if args else leaf_is_shared

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("truediv"), _binary("truediv", swap=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __invert__(self) -> Node:
        return apply("not", self)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __getitem__(self, index: int) -> Node:
        return gather(self, (index,))

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value; use where()")

    @property
    def values(self) -> Array:
        """A constant's elements."""
        return np.frombuffer(self.attr, HOST_TYPES[self.dtype])

    def equals(self, number: float) -> bool:
        """Whether this is the scalar constant `number`."""
        return self.op == "const" and self.size == 1 and bool(self.values[0] == number)


Element = tuple[Node, int]
_NODES: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()


def make(op: str, args: Sequence[Node], attr: Any, dtype: str, size: int) -> Node:
    key = (op, attr, dtype, size, *map(id, args))
    node = _NODES.get(key)
    if node is None:
        node = _NODES[key] = Node(op, tuple(args), attr, dtype, size)
    return node


def const(value: Any, dtype: str = REAL) -> Node:
    array = np.asarray(value, HOST_TYPES[dtype])
    return make("const", (), array.tobytes(), dtype, array.size)


def given(name: str, dtype: str = REAL, size: int = 1, shared: bool = True) -> Node:
    """An input of the solve: one value for all trajectories, or one each."""
    return make("input", (), (name, shared), dtype, size)


def variable(name: str, dtype: str = REAL, size: int = 1) -> Node:
    return make("variable", (), name, dtype, size)


ROW = make("row", (), None, BITS, 1)


def apply(op: str, *operands: Any, dtype: str | None = None) -> Node:
    """An elementwise operation. Plain numbers take the type of the nodes beside them."""
    typed = [x for x in operands[op == "where" :] if isinstance(x, Node)]
    common = typed[0].dtype if typed else dtype or REAL
    args = [x if isinstance(x, Node) else const(x, common) for x in operands]
    dtype = dtype or (BOOL if op in COMPARISONS else common)
    size = max(arg.size for arg in args)
    if all(arg.op == "const" for arg in args):
        with np.errstate(all="ignore"):
            return const(np.asarray(MEANING[op](*(arg.values for arg in args))).astype(HOST_TYPES[dtype]), dtype)
    simpler = _simplify(op, args, dtype)
    return make(op, args, None, dtype, size) if simpler is None else spread(simpler, size)


def _simplify(op: str, args: list[Node], dtype: str) -> Node | None:
    first, last = args[0], args[-1]
    if op in ("add", "mul", "and", "or", "xor"):
        for a, b in (args, args[::-1]):
            if a.equals(op in ("mul", "and")) and (op != "and" or dtype == BOOL):
                return b
            if op == "mul" and a.equals(-1):
                return -b
            if op in ("and", "or") and dtype == BOOL and a.equals(op == "or"):
                return a
    elif (op == "sub" and last.equals(0)) or (op == "truediv" and last.equals(1)):
        return first
    elif op in ("neg", "not") and first.op == op:
        return first.args[0]
    elif op == "cast" and first.dtype == dtype:
        return first
    elif op == "where" and (first.equals(True) or args[1] is last):
        return args[1]
    elif op == "where" and first.equals(False):
        return last
    elif op == "pow" and last.op == "const" and last.size == 1:
        return _small_power(first, float(last.values[0]))
    return None


def _small_power(base: Node, exponent: float) -> Node | None:
    if not (abs(exponent) <= 8 and (2 * exponent).is_integer()):
        return None
    if exponent < 0:
        return 1 / apply("pow", base, -exponent)
    if exponent <= 1:
        return {0: const(1), 0.5: apply("sqrt", base), 1: base}[exponent]
    part = exponent % 1 or exponent // 2
    return apply("pow", base, exponent - part) * apply("pow", base, part)


def where(condition: Node, yes: Any, no: Any, dtype: str | None = None) -> Node:
    return apply("where", condition, yes, no, dtype=dtype)


def cast(x: Node, dtype: str) -> Node:
    return x if x.dtype == dtype else apply("cast", x, dtype=dtype)


def is_finite(x: Node) -> Node:
    return abs(x) < np.inf


def spread(x: Node, size: int) -> Node:
    return x if x.size == size else gather(x, (0,) * size)


def is_spread(x: Node) -> bool:
    """Whether it is one scalar, repeated."""
    return x.op == "gather" and x.args[0].size == 1


def gather(source: Node, indices: Iterable[int]) -> Node:
    picks = tuple(map(int, indices))
    if len(picks) == source.size and picks == tuple(range(source.size)):
        return source
    if source.op == "const":
        return const(source.values[list(picks)], source.dtype)
    if source.op == "gather":
        return gather(source.args[0], (source.attr[i] for i in picks))
    if source.op == "concat" and len(picks) == 1:
        index = picks[0]
        for part in source.args:
            if index < part.size:
                return part[index]
            index -= part.size
    return make("gather", (source,), picks, source.dtype, len(picks))


def concat(parts: Sequence[Node]) -> Node:
    if len(parts) == 1:
        return parts[0]
    if all(part.op == "const" for part in parts):
        return const(np.concatenate([part.values for part in parts]), parts[0].dtype)
    return make("concat", parts, None, parts[0].dtype, sum(part.size for part in parts))


def pack(elements: Sequence[Element]) -> Node:
    """The vector of `elements`, in few operations: one gather from each source, then at most one reordering."""
    elements = [(n.args[0], n.attr[i]) if n.op == "gather" else (n, i) for n, i in elements]
    positions: dict[Node | None, list[int]] = {}
    for position, (node, _) in enumerate(elements):
        positions.setdefault(None if node.op == "const" else node, []).append(position)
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
    return source if source.size == 1 else make("take", (source, index), None, source.dtype, 1)


def reduce(op: str, x: Node, rows: int = 1) -> Node:
    """Combine each row with `op`: add, mul, maximum, minimum, and, or."""
    return x if x.size == rows else make("reduce", (x,), op, x.dtype, rows)


def matvec(matrix: Node, vector: Node) -> Node:
    if vector.size == 1:
        return matrix * vector
    return make("matvec", (matrix, vector), None, REAL, matrix.size // vector.size)


def is_dense(matrix: Node) -> bool:
    """Whether all trajectories share the matrix, and it is not known to be mostly zeros."""
    return matrix.shared and (matrix.op != "const" or 2 * int(np.count_nonzero(matrix.values)) >= matrix.size)


def ordered(outputs: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """All that `outputs` depend on, arguments first, without looking inside nodes where `stop` holds."""
    done: dict[Node, None] = {}
    pending = [(node, False) for node in reversed(list(outputs))]
    while pending:
        node, expanded = pending.pop()
        if node in done:
            continue
        if expanded or not node.args or stop(node):
            done[node] = None
        else:
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return list(done)


def fold(outputs: Sequence[Node], rule: Callable[[Node, list[T]], T], known: Mapping[Node, T] | None = None) -> list[T]:
    """Compute `rule(node, results for its arguments)` once per node, starting from `known`."""
    results = dict(known or {})
    for node in ordered(outputs, results.__contains__):
        if node not in results:
            results[node] = rule(node, [results[arg] for arg in node.args])
    return [results[node] for node in outputs]


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments."""
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    if node.op in MEANING:
        return apply(node.op, *args, dtype=node.dtype)
    if node.op == "gather":
        return gather(args[0], node.attr)
    return concat(args) if node.op == "concat" else make(node.op, args, node.attr, node.dtype, node.size)


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    return fold(outputs, rebuild, replacements)
