"""Has a block of dealt teams sum a program's `products` itself, so that their factors never reach the device's memory.

At each slot the teams put `saved` on the board, and every thread adds all lanes' terms to its own tile of one product.
In the end `saved` holds each block's sums.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from solvers.lowering.teams.board import MOST_BYTES, Board
from solvers.stepping.program import Program
from solvers.tracing.graph import Node, const, variable
from solvers.tracing.operations import INT, REAL, Op

if TYPE_CHECKING:
    from solvers.lowering.teams.writing import TeamWriter

_TILES = ((1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (4, 3), (4, 4))  # rows and columns, all of which take registers
_LANES_AT_ONCE = 4


def with_products(program: Program, board: Board) -> tuple[Program, Board]:
    """They are unchanged if the factors do not fit on the board, or the sums in registers."""
    places = math.ceil(program.rows("saved") * _pitch(board) / board.lanes)
    if not program.products or places * board.lanes * np.dtype(program.dtype).itemsize > MOST_BYTES:
        return program, board
    narrowest = min(min(each.rows, each.columns) for each in program.products)
    fitting = (tile for tile in _TILES if max(tile) <= narrowest and len(_corners(program, tile)) <= board.threads)
    if (tile := next(fitting, None)) is None:
        return program, board
    start = program.blocks["start"] | dict.fromkeys(_sums(tile).values(), const(0))
    program = dataclasses.replace(program, blocks={**program.blocks, "start": start})
    return program, dataclasses.replace(board, places=max(board.places, places), tile=tile)


def room_for_sums(program: Program, board: Board) -> int:
    """The numbers that a block's sums take for each of its lanes."""
    return math.ceil(sum(each.rows * each.columns for each in program.products) / board.lanes)


def adding(writer: TeamWriter, n: str) -> list[str]:
    """The statements of one slot. `n` is the kernel's name for the number of trajectories."""
    board = writer.lowered.board
    assert board and board.tile
    pitch, (down, across) = _pitch(board), board.tile
    posting = writer.store("saved", writer.element("board", f"{{}} * {pitch} + lane"))
    lines = writer.fresh_lines()
    left, right, _, _ = _own_tile(writer, board)
    remaining = f"({n} - {_first_row(board)})"  # the lanes past the last trajectory repeat it
    choices = [writer.operation(Op.CAST, INT, [remaining]), writer.literal(board.lanes, INT)]
    lanes = writer.integer(writer.operation(Op.WHERE, INT, [f"({remaining} < {board.lanes})", *choices]))
    with writer.loop(0, lanes, unroll=_LANES_AT_ONCE) as k:
        lefts, rights = (
            [writer.let(REAL, writer.element("board", f"({first} + {i}) * {pitch} + {k}")) for i in range(count)]
            for first, count in ((left, down), (right, across))
        )
        for (i, j), total in _sums(board.tile).items():
            writer.set(writer.variable(total), f"{writer.variable(total)} + {lefts[i]} * {rights[j]}")
    return [writer.wait(), *posting, writer.wait(), *lines]


def storing(writer: TeamWriter, saved: str) -> list[str]:
    """The statements after the last slot. `saved` is the kernel's name for that output."""
    program, board = writer.lowered.program, writer.lowered.board
    assert board and board.tile
    lines = writer.fresh_lines()
    _, _, corner, width = _own_tile(writer, board)
    for (i, j), total in _sums(board.tile).items():
        place = f"{_first_row(board)} * {room_for_sums(program, board)} + {corner} + {width} * {i} + {j}"
        writer.set(writer.element(saved, place), writer.variable(total))
    return lines


def _pitch(board: Board) -> int:
    return board.lanes + 1  # which spreads a tile's rows over the banks


def _first_row(board: Board) -> str:
    return f"(row - (row & {board.lanes - 1}))"


def _sums(tile: tuple[int, int]) -> dict[tuple[int, int], Node]:
    return {(i, j): variable(f"product{i}_{j}") for i, j in np.ndindex(tile)}


def _corners(program: Program, tile: tuple[int, int]) -> list[tuple[int, int, int, int]]:
    """For each tile: its first row of either factor, its first place among the sums, and its product's width.

    The last along each side overlaps its neighbour, whose sums it repeats.
    """
    corners, place = [], 0
    for left, right, rows, columns in program.products:
        starts = (
            [min(start, size - side) for start in range(0, size, side)]
            for size, side in zip((rows, columns), tile, strict=True)
        )
        corners += [(left + i, right + j, place + i * columns + j, columns) for i, j in itertools.product(*starts)]
        place += rows * columns
    return corners


def _own_tile(writer: TeamWriter, board: Board) -> list[str]:
    """Spare threads repeat the last."""
    assert board.tile
    corners = _corners(writer.lowered.program, board.tile)
    corners += corners[-1:] * (board.threads - len(corners))
    return [writer.integer(writer.listed(column, f"member * {board.lanes} + lane")) for column in np.array(corners).T]
