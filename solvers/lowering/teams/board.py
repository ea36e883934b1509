"""Orders a dealt program's traffic into rounds, each of which writes to the board, waits for the team, and reads.

post            writes its arguments; it also depends on the last round's reads, so that they are done by then
collect         reads one place
board_product   a member's rows of a shared matrix, times a vector on the board
"""

from __future__ import annotations

import dataclasses
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from solvers.lowering.teams.dealing import MEMBER, Team, UnsuitedError
from solvers.stepping.program import Block, Program
from solvers.tracing.graph import Node, const, make, ordered, substitute, take
from solvers.tracing.operations import HOST_TYPES, INT, REAL, Op

MOST_BYTES = 48 * 1024  # the shared memory that any CUDA device gives a block
MOST_THREADS = 512  # which leaves each 128 registers
WARP = 32


class Tile(NamedTuple):
    """Each thread's part of an outer product, which it sums over one of `groups` of the lanes."""

    down: int
    across: int
    groups: int


@dataclass(frozen=True)
class Board:
    team: Team
    lanes: int  # trajectories in a block
    places: int  # numbers for each of them
    resident: int = MOST_THREADS  # threads that should share a multiprocessor, and so its registers
    specialised: tuple[str, ...] = ()  # the blocks after which each member runs one of its own; all come masked
    tile: Tile | None = None  # if the block sums the program's `products`

    @property
    def threads(self) -> int:
        return self.lanes * self.team.members

    @property
    def blocks_at_once(self) -> int:
        """How many blocks should share a multiprocessor, so that one can work while another waits."""
        return max(1, self.resident // self.threads)


def whole_warps(threads: int) -> int:
    return -(-threads // WARP) * WARP


def block_name(name: str, member: int) -> str:
    """Of a member's own part of a specialised block."""
    return f"{name}_by{member}"


class Post(NamedTuple):
    """The attribute of `post`."""

    places: tuple[tuple[int, int], ...]  # for each value, member 0's place and the distance to the next member's
    overwrites: bool  # whether others may still be reading there


def rounds(block: Block) -> list[list[Node]]:
    """The block's fetches, grouped so that each depends only on those of earlier groups."""
    groups: dict[int, list[Node]] = {}
    depth: dict[Node, int] = {}
    for node in ordered(block.values(), lambda node: node.shared):
        depth[node] = 0 if node.shared else max((depth[arg] for arg in node.args), default=0)
        if node.op in (Op.FETCH, Op.FETCH_PRODUCT):
            groups.setdefault(depth[node], []).append(node)
            depth[node] += 1
    return [groups[level] for level in sorted(groups)]


def posted(fetches: list[Node]) -> list[tuple[Node, ...]]:
    """What a round writes: single values, and whole vectors for the products."""
    singles = ((value,) for node in fetches if node.op == Op.FETCH for value in node.args[1:])
    return list(dict.fromkeys([*singles, *(node.args[2:] for node in fetches if node.op == Op.FETCH_PRODUCT)]))


def with_board(program: Program, team: Team, most_lanes: int = WARP) -> tuple[Program, Board]:
    needs = [[_places(fetches, team) for fetches in rounds(block)] for block in program.blocks.values()]
    widest = max(itertools.chain(*needs), default=1)
    room = MOST_BYTES // np.dtype(program.dtype).itemsize
    fitting = min(most_lanes, MOST_THREADS // team.members, room // widest)
    if not fitting:
        raise UnsuitedError("its vectors do not fit in shared memory")
    lanes = 1 << fitting.bit_length() - 1
    # Where there is room, rounds take turns at the two ends, which saves a wait.
    pairs = [a + b for sizes in needs for a, b in itertools.pairwise(sizes) if a + b <= room // lanes]
    board = Board(team, lanes, max([widest, *pairs]))
    blocks = {name: scheduled(block, board) for name, block in program.blocks.items()}
    return with_member_tables(dataclasses.replace(program, blocks=blocks)), board


def places_needed(block: Block, team: Team) -> int:
    return max((_places(fetches, team) for fetches in rounds(block)), default=0)


def _places(fetches: list[Node], team: Team) -> int:
    return sum(map(len, posted(fetches))) * team.members


def scheduled(block: Block, board: Board) -> Block:
    team, done, reads, last = board.team, dict[Node, Node](), list[Node](), board.places
    for number, fetches in enumerate(rounds(block)):
        size, starts, places = _places(fetches, team), {}, []
        start = board.places - size if number % 2 else 0
        for values in posted(fetches):
            starts[values] = start
            across, along = team.strides(len(values) * team.members)
            places += [(start + slot * along, across) for slot in range(len(values))]
            start += len(values) * team.members
        written = substitute([value for values in starts for value in values], done)
        post = make(Op.POST, (MEMBER, *written, *reads), Post(tuple(places), size + last > board.places), INT, 1)
        reads, last = [_read(node, post, starts, team) for node in fetches], size
        done.update(zip(fetches, reads, strict=True))
    return dict(zip(block, substitute(list(block.values()), done), strict=True))


def _read(node: Node, post: Node, starts: dict[tuple[Node, ...], int], team: Team) -> Node:
    if node.op == Op.FETCH_PRODUCT:
        return make(Op.BOARD_PRODUCT, (post, node.args[1]), (starts[node.args[2:]], node.attr), REAL, node.size)
    places = {m: starts[node.args[1 + value],] + owner for m, value, owner in node.attr}
    # Counted from the lowest, so that reads of one pattern share their table.
    lowest = min(places.values())
    return make(Op.COLLECT, (post, team.by_member({m: at - lowest for m, at in places.items()}, INT)), lowest, REAL, 1)


def with_member_tables(program: Program) -> Program:
    """With the members' constants in one table for each type."""
    pools: dict[str, list[Node]] = {}
    for node in ordered(program.expressions()):
        if node.op == Op.BY_MEMBER:
            pools.setdefault(node.dtype, []).append(node)
    reads: dict[Node, Node] = {}
    for dtype, nodes in pools.items():
        table = const(np.frombuffer(b"".join(node.attr for node in nodes), HOST_TYPES[dtype]), dtype)
        reads |= {node: take(table, MEMBER + i * (table.size // len(nodes))) for i, node in enumerate(nodes)}
    return program.rewritten(lambda nodes: substitute(nodes, reads))
