"""A team whose vectors stay in memory: its members share out the passes of each loop.

This suits what registers cannot hold: LU factors, and networks whose rates are gathered from tables. Every member
computes every scalar, in the same order, so all take the same decisions.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from solvers.lowering import linear_algebra
from solvers.lowering.lower import Lowered, hoisted, single_gather
from solvers.lowering.statements import IDENTITIES, Writer
from solvers.lowering.teams.board import MOST_BYTES, MOST_THREADS, Board
from solvers.lowering.teams.dealing import Team, UnsuitedError
from solvers.lowering.teams.even_sums import with_even_sums
from solvers.lowering.teams.pool import Lifetime, placed
from solvers.lowering.teams.writing import TeamWriter
from solvers.stepping.program import Block, Program
from solvers.tracing.graph import Node, fold, ordered
from solvers.tracing.operations import BITS, BOOL, MEANING, REAL, Op

_BANK_BYTES = 128  # that shared memory serves at once
_MOST_PARTS = 32  # of a reduction, that every member reads
_WIDEST = 16  # members along a row of a matrix
_PLACE = re.compile(r"<<(\d+)>>")


@functools.lru_cache(maxsize=128)
def lower_pooled(program: Program, members: int, lanes: int, resident: int = MOST_THREADS) -> Lowered:
    nodes = ordered(program.expressions(), lambda node: node.shared)
    if any(node.dtype == BITS and node.size > 1 and not node.shared for node in nodes):
        raise UnsuitedError("it draws many random numbers")
    if any(node.op == Op.LU_SOLVE and node.size == 1 for node in nodes):
        raise UnsuitedError("it has only one state")
    banks = max(1, _BANK_BYTES // np.dtype(program.dtype).itemsize // lanes)

    def for_a_team(node: Node, args: list[Node]) -> Node:
        node = single_gather(node, args)
        return with_even_sums(node, banks) if node.op == Op.SPARSE_MATVEC and not node.shared else node

    program = program.without_cruise().rewritten(lambda nodes: fold(nodes, for_a_team))
    return hoisted(program, flat=False, board=Board(Team(members, cyclic=True), lanes, 0, resident))


class PooledWriter(TeamWriter):
    """For a GPU, with any kind of team or none. With vectors in memory, the kernel also defines the array `pool`."""

    def __init__(self, lowered: Lowered) -> None:
        super().__init__(lowered)
        board = lowered.board
        self.is_pooled = board is not None and not lowered.flat
        self.board_size = board.places * board.lanes if board else 0
        if board and self.is_pooled:
            self.team_size, self._lane_count, self.rows_at_once = board.team.members, board.lanes, 1
            self.gathers_again = True
            self._vectors = {name: Lifetime(size) for name, (_, size) in self.arrays.items()}
            self._vectors["parts"] = Lifetime(_MOST_PARTS)
            self._worth = dict.fromkeys(self._vectors, 0.0) | {"parts": np.inf}
            self._own_indices: set[str] = set()  # the counters of loops in which each member has one element at most
            self._exchanged = {"parts"}  # the vectors that are read or written at any other index
            self._places: list[tuple[str, int | str]] = []  # the vector and index of each placeholder
            self._clock = 1  # counts barriers
            self._written: dict[Node, bool] = {}  # since the last one, and whether each member wrote its own elements

    @property
    def shared_bytes(self) -> int:
        """What a launch must ask for: a board that is too large to be declared."""
        size = self.board_size * np.dtype(self.lowered.program.dtype).itemsize
        return size if size > MOST_BYTES else 0

    def with_places(self, parts: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """All the statements, once they are written, with each vector's place filled in."""
        if not self.is_pooled:
            return dict(parts)
        lanes = self._lane_count
        in_memory = {name: vector for name, vector in self._vectors.items() if name in self._exchanged}
        near, far = placed(in_memory, self._worth, MOST_BYTES // np.dtype(self.lowered.program.dtype).itemsize // lanes)
        self.board_size = near.size * lanes
        self.arrays = {"pool": (REAL, -(-far.size // self.team_size))} if far.size else {}
        self.workspace = dict.fromkeys(self.arrays, 0)
        self.arrays |= {name: (REAL, 1) for name in self._vectors if name not in in_memory}  # which become registers

        def place(placeholder: re.Match[str]) -> str:
            name, index = self._places[int(placeholder[1])]
            if name not in in_memory:
                return f"{name}[0]"
            array, pool = ("board", near) if name in near.offsets else ("pool", far)
            return f"{array}[{pool.offsets[name] * lanes} + lane + ({filled(str(index))}) * {lanes}]"

        def filled(line: str) -> str:
            return _PLACE.sub(place, line)

        return {name: list(map(filled, lines)) for name, lines in parts.items()}

    def block_of(self, name: str) -> Block:
        alone = self.is_pooled and self._lane_count == 1
        return self.lowered.program.blocks[name] if alone else super().block_of(name)

    def block(self, block: Block) -> list[str]:
        lines = super().block(block)
        if self.is_pooled:
            for node, name in self._names.items():
                if node.size > 1 and self._vectors[name].end == np.inf:
                    self._vectors[name] = self._vectors[name]._replace(end=self._clock)
        return lines

    def element(self, array: str, index: int | str) -> str:
        if not (self.is_pooled and array in self._vectors):
            return super().element(array, index)
        if index not in self._own_indices:
            self._exchanged.add(array)
        self._places.append((array, index))
        return f"<<{len(self._places) - 1}>>"

    def at(self, node: Node, index: int | str = 0) -> str:
        text = super().at(node, index)
        if self.is_pooled and node.op == Op.GATHER and node.size > 1 and node not in self._names:
            self._count_scattered(node.args[0])
        in_pool = self.is_pooled and node.size > 1 and (node in self._names or node.op == Op.VARIABLE)
        return self._typed(text, node.dtype) if in_pool else text

    def _count_scattered(self, source: Node) -> None:
        """Reads from all over a vector are slow from the device's memory."""
        name = self._names.get(source, self.variable(source) if source.op == Op.VARIABLE else "")
        if name in self._worth:
            self._worth[name] = max(self._worth[name], 1.5)

    def scratch(self, node: Node) -> str:
        if not self.is_pooled:
            return super().scratch(node)
        name = self.fresh_name("scratch")
        self._vectors[name] = Lifetime(node.size, self._clock)
        # A solve waits for its vector at every level.
        self._worth[name] = {Op.LU_SOLVE: 3, Op.LU_FACTOR: 2}.get(node.op, 1)
        return name

    def release(self, scratch: str) -> None:
        if not self.is_pooled:
            super().release(scratch)
            return
        # Others may read it until the next barrier.
        self._vectors[scratch] = self._vectors[scratch]._replace(end=self._clock + 1)

    def compute(self, node: Node) -> str:
        if not self.is_pooled:
            return super().compute(node)
        if node.op in linear_algebra.WRITERS or self._reads_news(node, node.op != Op.CONCAT and node.size > 1):
            self.barrier()
        name = super().compute(node)
        if node.size > 1:
            self._written[node] = node.op in (*MEANING, Op.GATHER, Op.SPARSE_MATVEC, Op.MATVEC)
        return name

    def _reads_news(self, node: Node, own_elements: bool) -> bool:
        """Whether a member would read what another has written since the last barrier."""
        own_elements &= node.op in MEANING
        for arg in node.args:
            aligned = own_elements and arg.size == node.size
            if arg in self._written and not (aligned and self._written[arg]):
                return True
            if arg not in self._names and self._reads_news(arg, aligned):
                return True
        return False

    def barrier(self) -> None:
        if not self.is_pooled:
            return
        if not self._lines or self._lines[-1] != "    " * self._depth + self.wait():
            self.emit(self.wait())
        if not self._depth:  # one inside a loop might not be reached
            self._clock += 1
            self._written.clear()

    @contextlib.contextmanager
    def shared_loop(self, start: int | str, stop: int | str, axis: int | None = None) -> Iterator[str]:
        if not self.is_pooled:
            loop = super().shared_loop(start, stop, axis)
        elif axis is None:
            is_short = isinstance(stop, str) or stop <= 2 * self.team_size
            loop = self.loop(f"{start} + member", stop, 1 if is_short else 4, self.team_size)
        else:
            width = max(size for size in range(1, _WIDEST + 1) if self.team_size % size == 0)
            offset = self.listed(np.divmod(np.arange(self.team_size), width)[axis], "member")
            loop = self.loop(f"{start} + {offset}", stop, (1, 2)[axis], (self.team_size // width, width)[axis])
        with loop as index:
            if self.is_pooled and (start, axis) == (0, None) and isinstance(stop, int) and stop <= self.team_size:
                self._own_indices.add(index)
            yield index

    def set_if(self, condition: str, target: str, value: str) -> None:
        self.emit(self.only_if(condition, self.assignment(target, value)))

    def set_once(self, target: str, value: str) -> None:
        if self.is_pooled:
            self.set_if("member == 0", target, value)
        else:
            self.set(target, value)

    def total(self, op: Op, dtype: str, count: int, term: Callable[[str], str]) -> str:
        if not self.is_pooled:
            return super().total(op, dtype, count, term)
        parts = min(self.team_size, _MOST_PARTS, int(np.ceil(np.sqrt(count))))
        with self.shared_loop(0, parts) as part:
            own = self.let(dtype, self.literal(IDENTITIES[op], dtype))
            with self.loop(part, count, 2, parts) as i:
                self.set(own, self.operation(op, dtype, [own, f"({term(i)})"]))
            self.set(self.element("parts", part), own)
        self.barrier()
        return self.combined(op, dtype, parts, lambda i: self._typed(self.element("parts", i), dtype))

    def _typed(self, real: str, dtype: str) -> str:
        """A pool holds nothing but reals."""
        if dtype == BOOL:
            return f"({real} > {self.literal(0, REAL)})"
        return real if dtype == REAL else self.operation(Op.CAST, dtype, [real])

    def store(self, output: str, place: str) -> list[str]:
        return Writer.store(self, output, place) if self.is_pooled else super().store(output, place)
