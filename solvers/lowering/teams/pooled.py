"""A team whose vectors stay in memory: its members share out the passes of each loop.

This suits what registers cannot hold: LU factors, and networks whose rates are gathered from tables. Every member
computes every scalar, in the same order, so all take the same decisions.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

import numpy as np

from solvers.lowering import linear_algebra
from solvers.lowering.lower import Lowered, hoisted
from solvers.lowering.statements import IDENTITIES, Writer
from solvers.lowering.teams.board import MOST_BYTES, Board
from solvers.lowering.teams.dealing import Team, UnsuitedError
from solvers.lowering.teams.pool import Lifetime, placed
from solvers.lowering.teams.writing import TeamWriter
from solvers.stepping.program import Block, Program
from solvers.tracing.graph import Node, const, fold, gather, ordered, rebuild, reduce, sparse_matvec
from solvers.tracing.operations import BITS, BOOL, MEANING, REAL, Op

_PIECES = (1, 2, 3, 4, 6, 8)  # terms of a sum that one pass adds
_LONGEST_ROW = 16  # of pieces, that one member adds alone
_MOST_PARTS = 32  # of a reduction, that every member reads
_WIDEST = 16  # members along a row of a matrix
_PLACE = re.compile(r"<(\w+)>")


@functools.lru_cache(maxsize=128)
def lower_pooled(program: Program, members: int, lanes: int) -> Lowered:
    nodes = ordered(program.expressions(), lambda node: node.shared)
    if any(node.dtype == BITS and node.size > 1 and not node.shared for node in nodes):
        raise UnsuitedError("it draws many random numbers")
    if any(node.op == Op.LU_SOLVE and node.size == 1 for node in nodes):
        raise UnsuitedError("it has only one state")
    program = program.without_cruise().rewritten(lambda nodes: fold(nodes, _with_even_sums))
    return hoisted(program, flat=False, board=Board(Team(members, cyclic=True), lanes, places=0))


def _with_even_sums(node: Node, args: list[Node]) -> Node:
    node = rebuild(node, args)
    return _in_pieces(node) if node.op == Op.SPARSE_MATVEC and not node.shared else node


def _in_pieces(product: Node) -> Node:
    """A sparse product as sums of one length, so that no member waits for a long row."""
    (entries, vector), (starts, columns) = product.args, (product.sparsity.starts, product.sparsity.columns)
    lengths = np.diff(starts)

    def pieces_in_rows(width: int) -> np.ndarray:
        return np.maximum(-(-lengths // width), 1)

    def cost(width: int) -> int:
        return int(pieces_in_rows(width).sum() * (width + 1 + 3 * (lengths.max() > width)))

    width = min(_PIECES if lengths.max() == 1 else _PIECES[1:], key=cost)
    counts = pieces_in_rows(width)
    rows = np.repeat(np.arange(product.size), counts)
    firsts = starts[rows] + width * (np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts))
    pieces = const(0)
    for term in range(width):
        present = firsts + term < starts[rows + 1]
        at = np.where(present, firsts + term, np.minimum(firsts, len(columns) - 1))
        pieces = pieces + const(np.where(present, entries.values[at], 0)) * gather(vector, columns[at])
    if product.size == 1:
        return reduce(Op.ADD, pieces)
    if counts.max() == 1:
        return pieces
    sums = sparse_matvec(rows, np.arange(len(rows)), np.ones(len(rows)), product.size, pieces)
    return _in_pieces(sums) if counts.max() > _LONGEST_ROW else sums


class PooledWriter(TeamWriter):
    """For a GPU, with any kind of team or none. With vectors in memory, the kernel also defines the array `pool`."""

    def __init__(self, lowered: Lowered) -> None:
        super().__init__(lowered)
        board = lowered.board
        self.is_pooled = board is not None and not lowered.flat
        self.board_size = board.places * board.lanes if board else 0
        if board and self.is_pooled:
            self._team_size, self._lane_count, self.rows_at_once = board.team.members, board.lanes, 1
            self._vectors = {name: Lifetime(size) for name, (_, size) in self.arrays.items()}
            self._vectors["parts"] = Lifetime(_MOST_PARTS)
            self._worth = dict.fromkeys(self._vectors, 0.0) | {"parts": np.inf}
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
        room = MOST_BYTES // np.dtype(self.lowered.program.dtype).itemsize // self._lane_count
        near, far = placed(self._vectors, self._worth, room)
        places = {name: f"board[{offset * self._lane_count}" for name, offset in near.offsets.items()}
        places |= {name: f"pool[{offset * self._lane_count}" for name, offset in far.offsets.items()}
        self.board_size = near.size * self._lane_count
        self.arrays = {"pool": (REAL, -(-far.size // self._team_size))} if far.size else {}
        self.workspace = dict.fromkeys(self.arrays, 0)
        return {name: [_PLACE.sub(lambda m: places[m[1]], line) for line in lines] for name, lines in parts.items()}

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
        return f"<{array}> + lane + ({index}) * {self._lane_count}]"

    def at(self, node: Node, index: int | str = 0) -> str:
        text = super().at(node, index)
        in_pool = self.is_pooled and node.size > 1 and (node in self._names or node.op == Op.VARIABLE)
        return self._typed(text, node.dtype) if in_pool else text

    def scratch(self, node: Node) -> str:
        if not self.is_pooled:
            return super().scratch(node)
        name = self.fresh_name("scratch")
        self._vectors[name] = Lifetime(node.size, self._clock)
        # A solve waits for its vector at every level, and a gather scatters its reads.
        self._worth[name] = {Op.LU_SOLVE: 3, Op.LU_FACTOR: 2}.get(node.op, 1 if node.size > self._team_size else 1.5)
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

    def shared_loop(self, start: int | str, stop: int | str, axis: int | None = None) -> AbstractContextManager[str]:
        if not self.is_pooled:
            return super().shared_loop(start, stop, axis)
        members = self._team_size
        if axis is None:
            is_short = isinstance(stop, str) or stop <= 8 * members
            return self.loop(f"{start} + member", stop, 1 if is_short else 4, members)
        width = max(size for size in range(1, _WIDEST + 1) if members % size == 0)
        offset = self.listed(np.divmod(np.arange(members), width)[axis], "member")
        return self.loop(f"{start} + {offset}", stop, (1, 2)[axis], (members // width, width)[axis])

    def set_once(self, target: str, value: str) -> None:
        statement = self.assignment(target, value)
        self.emit(self.only_if("member == 0", statement) if self.is_pooled else statement)

    def total(self, op: Op, dtype: str, count: int, term: Callable[[str], str]) -> str:
        if not self.is_pooled:
            return super().total(op, dtype, count, term)
        parts = min(self._team_size, _MOST_PARTS, int(np.ceil(np.sqrt(count))))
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
