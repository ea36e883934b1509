"""Writes a program's blocks as statements of a kernel: one per scalar operation, and a loop per vector.

Nothing of the user's text reaches the code: names are numbered or ours, and constants are numbers.
"""

from __future__ import annotations

import abc
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from solvers.lowering import linear_algebra
from solvers.lowering.lower import Lowered, is_extension, lower, size_of
from solvers.stepping.program import Block, Program
from solvers.tracing.graph import Node, ordered
from solvers.tracing.operations import INT, MEANING, Op
from solvers.validation import Array

IDENTITIES = {Op.ADD: 0, Op.MUL: 1, Op.MAXIMUM: -np.inf, Op.MINIMUM: np.inf, Op.AND: True, Op.OR: False}
_DEEPEST = 12  # nesting of one expression


def lower_for_kernel(program: Program, budget: int) -> Lowered:
    """As scalars if no block has more than `budget` of them, and otherwise as loops."""
    return lower(program, flat=size_of(program) <= budget, sparse=True)


class Writer(abc.ABC):
    """A subclass supplies the language. `arrays` and `indices` are complete once all blocks are written."""

    rows_at_once = 8  # of a matrix product; they share each load of the vector
    sparse_rows_at_once = 1
    team_size = 1  # the threads that share out the loops
    gathers_again = False  # at each use, rather than keep a copy

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self.arrays = {self.variable(v): (v.dtype, v.size) for v in lowered.program.variables if v.size > 1}
        self._offsets: dict[bytes, int] = {}
        self._listed = 0
        self._scratch: list[str] = []
        self._count = 0
        self._homes: dict[Node, Node] = {}  # the vector in whose memory each node of a block lies, at the start
        self._extending: set[Node] = set()  # the vectors whose first part is already in place

    @abc.abstractmethod
    def literal(self, value: Any, dtype: str) -> str: ...

    @abc.abstractmethod
    def operation(self, op: Op, dtype: str, args: Sequence[str]) -> str: ...

    @abc.abstractmethod
    def read(self, leaf: Node, index: str) -> str:
        """An element of a value, a table or a column, or the trajectory's row."""

    @abc.abstractmethod
    def index_table(self, position: str) -> str: ...

    @abc.abstractmethod
    def declaration(self, name: str, dtype: str, value: str) -> str: ...

    @abc.abstractmethod
    def assignment(self, target: str, value: str) -> str: ...

    @abc.abstractmethod
    def loop_lines(
        self, index: str, start: int | str, stop: int | str, unroll: int, step: int
    ) -> tuple[str, str | None]: ...

    def element(self, array: str, index: int | str) -> str:
        return f"{array}[{index}]"

    def variable(self, node: Node) -> str:
        return f"v_{node.name}"

    @property
    def indices(self) -> Array:
        """The constant table that loops read their indices from."""
        return np.frombuffer(b"".join([*self._offsets, bytes(4)]), np.int32).copy()

    def listed(self, numbers: Sequence[int] | Array, position: str) -> str:
        """`numbers[position]`."""
        return self.index_table(f"{self.offset_of(np.asarray(numbers, np.int32))} + {position}")

    def offset_of(self, words: Array) -> int:
        """Where `indices` has these."""
        packed = words.tobytes()
        if packed not in self._offsets:
            self._offsets[packed] = self._listed
            self._listed += len(words)
        return self._offsets[packed]

    def fresh_lines(self) -> list[str]:
        """The list that statements go to from now on."""
        self._lines: list[str] = []
        self._depth = 0
        self._names: dict[Node, str] = {}
        return self._lines

    def emit(self, statement: str) -> None:
        self._lines.append("    " * self._depth + statement)

    def fresh_name(self, prefix: str = "x") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def let(self, dtype: str, value: str, prefix: str = "x") -> str:
        name = self.fresh_name(prefix)
        self.emit(self.declaration(name, dtype, value))
        return name

    def set(self, target: str, value: str) -> None:
        self.emit(self.assignment(target, value))

    @contextlib.contextmanager
    def loop(self, start: int | str, stop: int | str, unroll: int = 4, step: int = 1) -> Iterator[str]:
        index = self.fresh_name("i")
        header, footer = self.loop_lines(index, start, stop, unroll, step)
        self.emit(header)
        self._depth += 1
        yield index
        self._depth -= 1
        if footer:
            self.emit(footer)

    # For one thread, these are trivial. A team whose vectors are in memory gives them their meaning.

    def shared_loop(self, start: int | str, stop: int | str, axis: int | None = None) -> AbstractContextManager[str]:
        """A loop whose passes may go to different threads. Two that are nested each name an `axis`."""
        return self.loop(start, stop)

    def barrier(self) -> None:  # noqa: B027
        """What any thread has written before it, all can read after it."""

    def set_once(self, target: str, value: str) -> None:
        """Store a value that every thread has."""
        self.set(target, value)

    def set_if(self, condition: str, target: str, value: str) -> None:
        """Only a team has a use for it."""
        raise NotImplementedError

    def total(self, op: Op, dtype: str, count: int, term: Callable[[str], str]) -> str:
        """The terms combined with `op`, for every thread."""
        return self.combined(op, dtype, count, term)

    def combined(self, op: Op, dtype: str, count: int, term: Callable[[str], str]) -> str:
        total = self.let(dtype, self.literal(IDENTITIES[op], dtype))
        with self.loop(0, count) as i:
            self.set(total, self.operation(op, dtype, [total, f"({term(i)})"]))
        return total

    def block(self, block: Block) -> list[str]:
        self.fresh_lines()
        self._free = list(self._scratch)
        nodes = ordered(block.values())
        if waypoints := self.lowered.program.waypoints:
            nodes = list(filter(set(nodes).__contains__, ordered([*waypoints, *nodes])))
        stored = self._stored(nodes, block)
        self._homes, self._extending = {node: node for node in nodes}, set()
        for node in filter(is_extension, reversed(nodes)):
            if self._homes[node.args[0]] is node.args[0]:
                self._homes[node.args[0]] = self._homes[node]
                self._extending.add(node)
        inputs = {node: self._inputs(node, stored) for node in stored}
        read = [*inputs.values(), *(self._inputs(value, stored) | {value} for value in block.values())]
        readers = Counter(self._homes[arg] for args in read for arg in args)
        for node in filter(stored.__contains__, nodes):
            self._names[node] = self.compute(node)
            for arg in sorted(inputs[node], key=self._names.__getitem__):
                readers[self._homes[arg]] -= 1
                if not readers[self._homes[arg]] and arg.size > 1:
                    self.release(self._names[arg])
        self._assign(block)
        return self._lines

    def _stored(self, nodes: list[Node], block: Block) -> frozenset[Node]:
        """The nodes that get a name. The others are written out inside their only user."""
        users: dict[Node, list[Node]] = {node: [] for node in nodes}
        for node in nodes:
            for arg in node.args:
                users[arg].append(node)
        results, waypoints = Counter(block.values()), set(self.lowered.program.waypoints)
        stored, depth = set(), dict.fromkeys(nodes, 0)
        for node in nodes:
            if not node.args:
                continue
            depth[node] = 1 + max(depth[arg] for arg in node.args)
            # Variables change element by element at the end, so a gather must have read them before.
            simple = (
                node.op in MEANING or node.op == Op.TAKE or (node.op == Op.GATHER and node.args[0].op != Op.VARIABLE)
            )
            same_loop = all(
                user.op == Op.CONCAT or (user.op in MEANING and user.size == node.size) for user in users[node]
            )
            is_cheap = len(users[node]) + results[node] == 1 or (
                self.gathers_again and node.op == Op.GATHER and node.size > 1
            )
            if node in waypoints or not (simple and same_loop and is_cheap and depth[node] < _DEEPEST):
                stored.add(node)
                depth[node] = 0
        return frozenset(stored)

    def _inputs(self, node: Node, stored: frozenset[Node]) -> frozenset[Node]:
        return frozenset(stored.intersection(ordered(node.args, stored.__contains__)))

    def at(self, node: Node, index: int | str = 0) -> str:
        """An expression for one element."""
        if node in self._names or node.op == Op.VARIABLE:
            name = self._names.get(node) or self.variable(node)
            return name if node.size == 1 else self.element(name, index)
        if node.op == Op.CONST:
            return self.literal(node.values[0], node.dtype)
        if not node.args:
            return self.read(node, "0" if node.size == 1 else str(index))
        return self._expression(node, index)

    def _expression(self, node: Node, index: int | str) -> str:
        if node.op == Op.TAKE:
            start = self.at(node.args[1])
            return self.at(node.args[0], start if node.size == 1 else f"({start} + {index})")
        if node.op != Op.GATHER:
            return self.operation(node.op, node.dtype, [self.at(arg, index) for arg in node.args])
        source, picks = node.args[0], node.picks
        if len(set(picks)) == 1:
            return self.at(source, picks[0])
        is_run = picks == tuple(range(picks[0], picks[0] + len(picks)))
        return self.at(source, f"{picks[0]} + {index}" if is_run else self.listed(picks, str(index)))

    def compute(self, node: Node) -> str:
        """Write the statements for a node, and give its name."""
        if node.op in linear_algebra.WRITERS:
            name = self.scratch(node) if node.size > 1 else self.let(node.dtype, self.literal(0, node.dtype))
            linear_algebra.WRITERS[node.op](self, node, lambda i: name if node.size == 1 else self.element(name, i))
        elif node.size == 1:
            name = self.let(node.dtype, self._expression(node, 0))
        else:
            parts = node.args if node.op == Op.CONCAT else (node,)
            if node in self._extending:
                name, offset, parts = self._names[parts[0]], parts[0].size, parts[1:]
            else:
                name, offset = self.scratch(self._homes[node]), 0
            for part in parts:
                with self._each_element(part.size) as (i, store):
                    store(self.element(name, f"{offset} + {i}" if offset else i), self.at(part, i))
                offset += part.size
        return name

    def scratch(self, node: Node) -> str:
        name = next((name for name in reversed(self._free) if self.arrays[name] == (node.dtype, node.size)), None)
        if name:
            self._free.remove(name)
            return name
        self._scratch.append(f"scratch{len(self._scratch)}")
        self.arrays[self._scratch[-1]] = (node.dtype, node.size)
        return self._scratch[-1]

    def release(self, scratch: str) -> None:
        self._free.append(scratch)

    @contextlib.contextmanager
    def _each_element(self, size: int) -> Iterator[tuple[str, Callable[[str, str], None]]]:
        """The index, and how to store there."""
        if size == 1:
            yield "0", self.set_once
            return
        with self.shared_loop(0, size) as i:
            yield i, self.set

    def _assign(self, block: Block) -> None:
        self.barrier()
        scalars = {
            target: self.let(target.dtype, self.at(value)) for target, value in block.items() if target.size == 1
        }
        self.barrier()
        for size in dict.fromkeys(target.size for target in block if target.size > 1):
            with self.shared_loop(0, size) as i:
                new = {t: self.let(t.dtype, self.at(value, i)) for t, value in block.items() if t.size == size}
                for target, name in new.items():
                    self.set(self.element(self.variable(target), i), name)
        for target, name in scalars.items():
            self.set(self.variable(target), name)
        self.barrier()

    def store(self, output: str, place: str) -> list[str]:
        """Statements that copy an output to `place`, in which `{}` stands for the row."""
        lines, row = self.fresh_lines(), 0
        for part in self.lowered.program.outputs[output]:
            with self._each_element(part.size) as (i, store):
                store(place.format(row if part.size == 1 else f"({row} + {i})"), self.at(part, i))
            row += part.size
        return lines

    def integer(self, value: str) -> str:
        """Names an index that is the same for all trajectories."""
        return self.let(INT, value, prefix="k")
