"""The statements that only a team needs."""

from __future__ import annotations

import abc
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from solvers.lowering.statements import Writer
from solvers.lowering.teams.board import block_name
from solvers.stepping.program import Block
from solvers.tracing.graph import Node
from solvers.tracing.operations import INT, REAL, Op
from solvers.validation import Array

WIDE_LOAD = 16  # bytes
_MOST_LOCAL_BYTES = 2**16  # CUDA sets this much aside for every thread that the device can hold, and allows 2**19
_PRODUCTS_AT_ONCE = 64  # in one pass of a loop: enough to hide the loads
_MOST_KEPT_BYTES = 256  # of one matrix in a member's registers


class TeamWriter(Writer):
    """For a GPU, with or without a team. The kernel defines `member`, `lane` and the array `board`."""

    @abc.abstractmethod
    def wait(self) -> str:
        """The statement at which a block's threads meet."""

    @abc.abstractmethod
    def only_if(self, condition: str, statement: str) -> str: ...

    @abc.abstractmethod
    def by_cases(self, number: str, cases: Sequence[list[str]]) -> list[str]:
        """Statements that run the case of that number."""

    @abc.abstractmethod
    def read_wide(self, table: Node, index: str, count: int) -> list[str]:
        """Load `WIDE_LOAD` bytes, which start at a multiple of that."""

    @abc.abstractmethod
    def short_index(self, position: str) -> str:
        """An element of `indices`, taken as 16-bit numbers."""

    def listed(self, numbers: Sequence[int] | Array, position: str) -> str:
        """In half the room where they fit, which decides whether a network's tables stay in the cache."""
        halves = np.asarray(numbers).astype(np.uint16)
        if not np.array_equal(halves, numbers):
            return super().listed(numbers, position)
        words = np.pad(halves, (0, len(halves) % 2)).view(np.int32)
        return self.short_index(f"{2 * self.offset_of(words)} + {position}")

    @property
    def is_specialised(self) -> bool:
        return bool(self.lowered.board and self.lowered.board.specialised)

    @functools.cached_property
    def workspace(self) -> dict[str, int]:
        """Where each array starts among a thread's numbers in global memory, if they are too many for local.

        An element of any type has the room of a real. Known once all blocks are written.
        """
        sizes = {name: size for name, (_, size) in self.arrays.items()}
        if sum(sizes.values()) * np.dtype(self.lowered.program.dtype).itemsize <= _MOST_LOCAL_BYTES:
            return {}
        return dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))

    @property
    def workspace_size(self) -> int:
        return sum(self.arrays[name][1] for name in self.workspace)

    @property
    def workspace_bytes(self) -> int:
        """For each thread."""
        return self.workspace_size * np.dtype(self.lowered.program.dtype).itemsize

    def block_of(self, name: str) -> Block:
        """A team's lanes must all reach each wait, so those with nothing to do go through the motions."""
        program = self.lowered.program
        return program.masked(name) if self.lowered.board and not self.is_specialised else program.blocks[name]

    def named_blocks(self) -> dict[str, list[str]]:
        """The statements of each block, with the members' own parts inside."""
        board = self.lowered.board
        blocks = {name: self.named_block(name) for name in self.lowered.program.blocks}
        if board:
            for name in board.specialised:
                cases = [blocks.pop(block_name(name, member)) for member in range(board.team.members)]
                blocks[name] += self.by_cases("member", cases)
        return blocks

    def named_block(self, name: str) -> list[str]:
        return self.block(self.block_of(name))

    def at(self, node: Node, index: int | str = 0) -> str:
        return "member" if node.op == Op.MEMBER else super().at(node, index)

    def compute(self, node: Node) -> str:
        if node.op == Op.POST:
            return self._post(node)
        if node.op == Op.COLLECT:
            return self.let(REAL, self._place(self.at(node.args[1]), node.attr))
        return self._product(node) if node.op == Op.BOARD_PRODUCT else super().compute(node)

    def _place(self, varying: str, fixed: int) -> str:
        assert self.lowered.board
        lanes = self.lowered.board.lanes
        return self.element("board", f"({varying}) * {lanes} + lane + {fixed * lanes}")

    def _post(self, node: Node) -> str:
        if node.attr.overwrites:
            self.emit(self.wait())
        for value, (start, stride) in zip(node.args[1:], node.attr.places, strict=False):
            self.set(self._place(f"member * {stride}", start), self.at(value))
        self.emit(self.wait())
        return self.literal(0, INT)

    def _product(self, node: Node) -> str:
        assert self.lowered.board
        team, matrix, (start, width) = self.lowered.board.team, node.args[1], node.attr
        rows, count = matrix.size // width, WIDE_LOAD // np.dtype(self.lowered.program.dtype).itemsize
        count = 1 if width % count else count
        hands, (across, along) = team.hands(rows), team.strides(rows)
        totals = [self.let(REAL, self.literal(0, REAL)) for _ in hands]
        unroll = _PRODUCTS_AT_ONCE // (count * len(hands))
        if len(hands) * width * np.dtype(self.lowered.program.dtype).itemsize > _MOST_KEPT_BYTES:
            unroll = min(unroll, width // count // 2)  # without a loop, the compiler keeps the entries for each stage
        with self.loop(0, width // count, unroll=max(1, unroll)) as j:
            xs = [self.let(REAL, self._place(f"{j} * {count}", start + k)) for k in range(count)]
            first = self.integer(f"member * {across * width} + {j} * {count}")
            for slot, (total, hand) in enumerate(zip(totals, hands, strict=True)):
                at = f"{first} + {slot * along * width}"
                if len(hand) < team.members:
                    at = self.operation(Op.WHERE, INT, [f"(member < {len(hand)})", at, "0"])
                entries = self.read_wide(matrix, at, count) if count > 1 else [self.at(matrix, at)]
                for entry, x in zip(entries, xs, strict=True):
                    self.set(total, f"{total} + {entry} * {x}")
        if node.size == 1:
            return totals[0]
        name = self.scratch(node)
        for slot, total in enumerate(totals):
            self.set(self.element(name, slot), total)
        return name

    def store(self, output: str, place: str) -> list[str]:
        return list(self._store_own(output, place)) if self.lowered.board else super().store(output, place)

    def _store_own(self, output: str, place: str) -> Iterator[str]:
        assert self.lowered.board
        team, row = self.lowered.board.team, 0
        for part in self.lowered.program.outputs[output]:
            across, along = team.strides(part.size)
            for slot, (held, hand) in enumerate(zip(team.variables(part), team.hands(part.size), strict=True)):
                index = f"{slot * along} + member * {across}"
                if part.size == len(team.order):
                    index = self.listed(list(hand.values()), "member")
                target = place.format(f"({row} + {index})")
                statement = self.assignment(target, self.variable(held))
                yield statement if len(hand) == team.members else self.only_if(f"member < {len(hand)}", statement)
            row += part.size
