"""Has a block of dealt teams sum a program's `products` itself, so that their factors never reach the device's memory.

At each slot the teams put `saved` on the board, and every thread adds the terms of a group of lanes to its own tile of
one product. In the end `saved` holds each group's sums.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from solvers.lowering.teams.board import MOST_BYTES, Board, Tile
from solvers.stepping.program import Program
from solvers.tracing.graph import Node, const, variable
from solvers.tracing.operations import INT, REAL, Op

if TYPE_CHECKING:
    from solvers.lowering.teams.writing import TeamWriter

_TILES, _LARGE_TILES = ((2, 2), (3, 2), (3, 3)), ((4, 3), (4, 4))  # whose sums take registers
_RESIDENT = 384  # threads, which leaves each the registers for that
_LANES_AT_ONCE = 8


def with_products(program: Program, board: Board) -> tuple[Program, Board]:
    """They are unchanged if the factors do not fit on the board, or the sums in registers."""
    places = math.ceil(program.rows("saved") * _pitch(board) / board.lanes)
    if not program.products or places * board.lanes * np.dtype(program.dtype).itemsize > MOST_BYTES:
        return program, board
    if not (tiles := _fitting(program, board, _TILES) or _fitting(program, board, _LARGE_TILES)):
        return program, board
    tile = min(tiles, key=lambda tile: (tile.down + tile.across) / tile.groups)  # the fewest reads
    start = program.blocks["start"] | dict.fromkeys(_sums(tile).values(), const(0))
    program = dataclasses.replace(program, blocks={**program.blocks, "start": start})
    return program, dataclasses.replace(board, places=max(board.places, places), resident=_RESIDENT, tile=tile)


def shape_of_sums(program: Program, board: Board, n: int) -> tuple[int, int]:
    """The groups of `n` trajectories, and the room for each one's sums, which is as much for each of its lanes."""
    assert board.tile
    elements = sum(each.rows * each.columns for each in program.products)
    return math.ceil(n / board.lanes) * board.tile.groups, math.ceil(elements / board.lanes) * board.lanes


def adding(writer: TeamWriter, n: str) -> list[str]:
    """The statements of one slot. `n` is the kernel's name for the number of trajectories."""
    board = writer.lowered.board
    assert board and board.tile
    pitch, (down, across, groups) = _pitch(board), board.tile
    posting = writer.store("saved", writer.element("board", f"{{}} * {pitch} + lane"))
    lines, span = writer.fresh_lines(), board.lanes // groups
    group, left, right, _, _ = _own_tile(writer, board)
    remaining = f"({n} - {_first_row(board)} - {group} * {span})"  # the lanes past the last trajectory repeat it
    choices = [writer.operation(Op.CAST, INT, [remaining]), writer.literal(span, INT)]
    lanes = writer.integer(writer.operation(Op.WHERE, INT, [f"({remaining} < {span})", *choices]))
    left, right = (writer.integer(f"{first} * {pitch} + {group} * {span}") for first in (left, right))
    with writer.loop(0, lanes, unroll=min(span, _LANES_AT_ONCE)) as k:
        lefts, rights = (
            [writer.let(REAL, writer.element("board", f"{first} + {k} + {i * pitch}")) for i in range(count)]
            for first, count in ((left, down), (right, across))
        )
        for (i, j), total in _sums(board.tile).items():
            writer.set(writer.variable(total), f"{writer.variable(total)} + {lefts[i]} * {rights[j]}")
    return [writer.wait(), *posting, writer.wait(), *lines]


def storing(writer: TeamWriter, saved: str) -> list[str]:
    """The statements after the last slot. `saved` is the kernel's name for that output."""
    board = writer.lowered.board
    assert board and board.tile
    lines, (groups, room) = writer.fresh_lines(), shape_of_sums(writer.lowered.program, board, board.lanes)
    group, _, _, corner, width = _own_tile(writer, board)
    first = f"{_first_row(board)} * {groups * room // board.lanes} + {group} * {room} + {corner}"
    for (i, j), total in _sums(board.tile).items():
        writer.set(writer.element(saved, f"{first} + {width} * {i} + {j}"), writer.variable(total))
    return lines


def _fitting(program: Program, board: Board, shapes: tuple[tuple[int, int], ...]) -> list[Tile]:
    """Each with as many groups as there are threads for."""
    narrowest, tiles = min(min(each.rows, each.columns) for each in program.products), []
    for down, across in shapes:
        count = sum(math.ceil(each.rows / down) * math.ceil(each.columns / across) for each in program.products)
        if down <= narrowest and count <= board.threads:
            tiles.append(Tile(down, across, min(board.lanes, 1 << (board.threads // count).bit_length() - 1)))
    return tiles


def _pitch(board: Board) -> int:
    return board.lanes + 1  # which spreads a tile's rows over the banks


def _first_row(board: Board) -> str:
    return f"(row - (row & {board.lanes - 1}))"


def _sums(tile: Tile) -> dict[tuple[int, int], Node]:
    return {(i, j): variable(f"product{i}_{j}") for i, j in np.ndindex(tile.down, tile.across)}


def _own_tile(writer: TeamWriter, board: Board) -> list[str]:
    """The thread's group, its first row of either factor, its first place among the sums, and its product's width.

    The last tile along each side overlaps its neighbour, and spare threads repeat the last of all.
    """
    assert board.tile
    (down, across, groups), corners, place = board.tile, [], 0
    for left, right, rows, columns in writer.lowered.program.products:
        starts = itertools.product(_starts(rows, down), _starts(columns, across))
        corners += [(left + i, right + j, place + i * columns + j, columns) for i, j in starts]
        place += rows * columns
    tiles = [(group, *corner) for group in range(groups) for corner in corners]
    tiles += tiles[-1:] * (board.threads - len(tiles))
    return [writer.integer(writer.listed(column, f"member * {board.lanes} + lane")) for column in np.array(tiles).T]


def _starts(size: int, side: int) -> list[int]:
    return [min(start, size - side) for start in range(0, size, side)]
