"""Decides whether a program needs a team, and which."""

from __future__ import annotations

import functools
import math
from collections import Counter

import numpy as np

from solvers.lowering.lower import Lowered, hoisted, size_of
from solvers.lowering.teams.board import MOST_THREADS, WARP, posted, rounds, with_board
from solvers.lowering.teams.dealing import Dealer, Team, UnsuitedError, dealt
from solvers.stepping.program import Block, Program
from solvers.tracing.graph import Node, ordered
from solvers.tracing.operations import MEANING, REAL

THREADS = range(1, MOST_THREADS + 1)
_ONE_THREAD, _ONE_MEMBER = 320, 144  # registers' worth of vectors that each holds without harm
_TRIP, _WAIT = 6, 40  # the cost of a trip to or from the board and of a wait, in arithmetic operations
_MOST_OVERHEAD = 12  # about what a thread pays for keeping all its vectors in memory
_SIZES_TRIED = 3


@functools.lru_cache(maxsize=128)
def lower_for_team(program: Program, budget: int, threads: int | None = None, lanes: int = WARP) -> Lowered | None:
    """The program for `threads` threads a trajectory, or for as many as suit it; None if that is one.

    `budget` is the most scalar operations that the compiler takes in one block.
    """
    if threads == 1 or (threads is None and size_of(program) <= budget and _demand(program) <= _ONE_THREAD):
        return None
    program = program.without_cruise()
    try:
        team = _best(program, budget, threads)
        if team is None:
            return None
        dealt_program, board = with_board(dealt(program, team), team, lanes)
    except UnsuitedError as reason:
        if threads is None:
            return None
        raise ValueError(f"backend_options['threads']: threads cannot share this model, since {reason}") from None
    return hoisted(dealt_program, flat=True, board=board)


def _best(program: Program, budget: int, threads: int | None) -> Team | None:
    step, size = program.blocks["advance"], size_of(program)
    vectors = Counter(node.size for node in ordered(step.values(), _is_shared) if _is_work(node))
    fewest = min(max(2, math.ceil(_registers(program) / _ONE_MEMBER)), MOST_THREADS)
    sizes = [threads] if threads else range(fewest, min(2 * fewest, MOST_THREADS) + 1)

    def padded_work(members: int) -> int:
        return sum(count * members * -(-length // members) for length, count in vectors.items())

    sizes = [members for members in sorted(sizes, key=padded_work) if padded_work(members) <= budget * members]
    if not sizes:
        raise UnsuitedError("it is too large")
    teams = [Team(members, cyclic) for members in sizes[:_SIZES_TRIED] for cyclic in (False, True)]
    costs = {team: _cost(Dealer(team).block(step)) for team in teams}
    best = min(teams, key=lambda team: team.members * costs[team][0])
    cost, length = costs[best]
    overhead = min(2 * _demand(program) / _ONE_THREAD, _MOST_OVERHEAD) if size <= budget else _MOST_OVERHEAD
    return best if threads or (best.members * cost <= overhead * size and length <= budget) else None


def _is_shared(node: Node) -> bool:
    return node.shared


def _is_work(node: Node) -> bool:
    return node.op in MEANING and not node.shared


def _cost(block: Block) -> tuple[int, int]:
    """What a dealt block costs one member, and its length as code."""
    nodes, plan = ordered(block.values(), _is_shared), rounds(block)
    trips = sum(len(fetches) + sum(map(len, posted(fetches))) for fetches in plan)
    products = sum(node.attr * (2 * node.size + _TRIP) for node in nodes if node.op == "fetch_product")
    arithmetic = sum(map(_is_work, nodes))
    return arithmetic + products + _TRIP * trips + _WAIT * len(plan), arithmetic + trips


@functools.lru_cache(maxsize=128)
def _demand(program: Program) -> int:
    """The registers of one thread, in which the compiler would also keep the entries of shared matrices."""
    nodes = ordered(program.blocks["advance"].values(), _is_shared)
    matrices = {node.args[0] for node in nodes if node.op == "matvec" and not node.shared}
    return _registers(program) + sum(matrix.size for matrix in matrices if matrix.shared and matrix.op != "const")


def _registers(program: Program) -> int:
    """About how many 32-bit registers one thread needs for a step's vectors."""
    block = program.blocks["advance"]
    nodes = [node for node in ordered(block.values(), _is_shared) if not node.shared]
    holders: dict[Node, set[Node]] = {}  # a rearrangement takes no room, but keeps its sources alive
    last_use: dict[Node, int] = {}
    for time, node in enumerate(nodes):
        sources = set().union(*(holders.get(arg, ()) for arg in node.args))
        holders[node] = sources if node.op in ("gather", "concat") else {node}
        last_use |= dict.fromkeys(sources, time)
    last_use |= {node: len(nodes) for value in block.values() for node in holders.get(value, ())}
    changes = np.zeros(len(nodes) + 1, int)
    for time, node in enumerate(nodes):
        if node in last_use and node.size > 1:
            words = node.size * (np.dtype(program.dtype).itemsize // 4 if node.dtype == REAL else 1)
            changes[0 if node.op == "variable" else time] += words
            changes[last_use[node]] -= words
    return int(changes.cumsum().max())
