"""Decides whether a program needs a team, and which."""

from __future__ import annotations

import functools
import math
from collections import Counter

import numpy as np

from solvers.lowering.counting import cost_of, step_cost
from solvers.lowering.lower import Lowered, hoisted, size_of
from solvers.lowering.teams import registers
from solvers.lowering.teams.board import MOST_THREADS, WARP, posted, rounds, whole_warps, with_board
from solvers.lowering.teams.dealing import Dealer, Team, UnsuitedError, dealt
from solvers.lowering.teams.pooled import lower_pooled
from solvers.lowering.teams.products import with_products
from solvers.stepping.program import Block, Program
from solvers.tracing.graph import Node, ordered
from solvers.tracing.operations import Op

TEAM_SIZES = range(1, MOST_THREADS + 1)
_ONE_THREAD, _ONE_MEMBER = 320, 144  # registers' worth of vectors that each holds without harm
_ONE_HAND = 32  # a member's registers for any one vector
_LONGEST, _LONGEST_TWICE = 4000, 1500  # operations in a member's step, and in one that also gets a `cruise`
_TRIP, _WAIT = 6, 40  # the cost of a trip to or from the board and of a wait
_SPILLING, _SLOWEST = 450, 16  # beyond these registers one thread slows about as their square, up to this factor
_SIZES_TRIED = 3
_POOLED_BLOCK = 128  # threads
SHARED_FACTORS, _HUGE_FACTORS = 4096, 2**16  # numbers
_FEW_SCALARS, _CROWDED = 400, 1152  # a program with so few can do with 56 registers, so this many threads fit


@functools.lru_cache(maxsize=128)
def lower_for_team(program: Program, budget: int, threads: int | None = None, lanes: int = WARP) -> Lowered | None:
    """The program for `threads` threads a trajectory, or for as many as suit it; None if that is one.

    `budget` is the most scalar operations that the compiler takes in one block.
    """
    if threads == 1 or (threads is None and size_of(program) <= budget and registers.demand(program) <= _ONE_THREAD):
        return None
    try:
        return _in_registers(program, budget, threads, lanes) or _in_memory(program, budget, threads, lanes)
    except UnsuitedError as reason:
        if threads is None:
            return None
        raise ValueError(f"backend_options['team']: threads cannot share this model, since {reason}") from None


def _in_registers(program: Program, budget: int, threads: int | None, lanes: int) -> Lowered | None:
    if _factors(program):
        return None
    try:
        if not (best := _best(program, budget, threads)):
            return None
        team, length = best
        program = program.without_cruise() if length > _LONGEST_TWICE else program
        dealt_program, board = with_products(*with_board(dealt(program, team), team, lanes))
    except UnsuitedError:
        return None
    return hoisted(dealt_program, flat=True, board=board)


def _factors(program: Program) -> list[Node]:
    return [node for node in ordered(program.blocks["advance"].values(), _is_shared) if node.op == Op.LU_FACTOR]


def _in_memory(program: Program, budget: int, threads: int | None, most_lanes: int) -> Lowered | None:
    if threads is None and size_of(program) <= budget:
        return None
    members, lanes, resident = _pooled_shape(program)
    if threads:
        members, lanes = threads, max(1, _POOLED_BLOCK // threads)
    return lower_pooled(program, members, min(lanes, most_lanes), resident)


def _pooled_shape(program: Program) -> tuple[int, int, int]:
    """Members of a team, teams in a block, and threads on a multiprocessor.

    Teams of one block share their indices. A member for each state keeps the stages in registers.
    """
    states = next(whole.size for whole in program.variables if whole.name == "u")
    one_each = min(whole_warps(states), MOST_THREADS)
    if factors := _factors(program):
        plan = factors[0].plan
        if plan.slots > _HUGE_FACTORS:
            return 128, 2, 2 * MOST_THREADS
        if plan.slots > SHARED_FACTORS:
            return 32, 4, MOST_THREADS
        is_mostly_dense = plan.tail**3 / 3 > plan.operations / 2 and plan.tail >= WARP
        return (one_each, 1, MOST_THREADS) if is_mostly_dense else (16, 8, MOST_THREADS)
    nodes = [node for node in ordered(program.expressions(), _is_shared) if not node.shared]
    longest = max(node.size for node in nodes)
    members = max(int(np.clip(2 ** (longest // 16).bit_length(), 16, 256)), one_each if states > WARP else 0)
    has_few_scalars = sum(node.size == 1 for node in nodes) < _FEW_SCALARS
    return members, max(1, _POOLED_BLOCK // members), _CROWDED if has_few_scalars else MOST_THREADS


def _best(program: Program, budget: int, threads: int | None) -> tuple[Team, int] | None:
    """The cheapest team and the length of its code, unless one thread is cheaper still."""
    step, size = program.blocks["advance"], size_of(program)
    nodes = ordered(step.values(), _is_shared)
    work = Counter[int]()  # by the length of the vectors
    for node in nodes:
        work[node.size] += cost_of(node)

    def padded_work(members: int) -> int:
        return sum(weight * members * -(-length // members) for length, weight in work.items())

    fewest = _fewest_members(program, nodes)
    sizes = [threads] if threads else range(min(fewest, MOST_THREADS // 2), min(2 * fewest, MOST_THREADS) + 1)
    sizes = [members for members in sorted(sizes, key=padded_work) if padded_work(members) <= budget * members]
    if not sizes:
        raise UnsuitedError("it is too large")

    alone = step_cost(program)
    # The compiler overlaps long functions, which takes more registers still.
    crowding = registers.demand(program) * alone / size / _SPILLING
    alone = int(alone * (min(crowding**2, _SLOWEST) if size <= budget else _SLOWEST))
    longest_rows = sum(map(_longest_sparse_row, nodes))
    if longest_rows > _LONGEST or (not threads and min(sizes) * _TRIP * longest_rows > alone / 2):
        return None  # the others would wait for the member with that row
    costs: dict[Team, tuple[int, int]] = {}
    for members in sizes[:_SIZES_TRIED]:
        costs |= {team: _cost(team, step) for team in (Team(members, False), Team(members, True))}
        if min(costs.values())[0] > 1.25 * alone:
            break  # other sizes will not make up for that
    best = min(costs, key=costs.__getitem__)
    cost, length = costs[best]
    return (best, length) if threads or (cost <= alone and length <= budget) else None


def _fewest_members(program: Program, nodes: list[Node]) -> int:
    loads = 4 * max((node.size for node in nodes if _is_dense_product(node)), default=0)
    # A lane that sits a step out keeps the last one's stages.
    kept = sum(registers.words(target, program) for target in program.blocks["advance"] if target not in nodes)
    widest = max(registers.words(node, program) for node in nodes if not node.shared)
    length = sum(node.size * cost_of(node) for node in nodes)
    needs = ((registers.for_vectors(program) + loads + kept) / _ONE_MEMBER, widest / _ONE_HAND, length / _LONGEST)
    return math.ceil(max(2, *needs))


def _is_shared(node: Node) -> bool:
    return node.shared


def _is_dense_product(node: Node) -> bool:
    return node.op == Op.MATVEC and not node.shared and node.args[0].shared


def _longest_sparse_row(node: Node) -> int:
    return int(np.diff(node.sparsity.starts).max()) if node.op == Op.SPARSE_MATVEC and not node.shared else 0


def _cost(team: Team, step: Block) -> tuple[int, int]:
    """What a step costs the whole team, and its length as code."""
    block = Dealer(team).block(step)
    nodes, plan = ordered(block.values(), _is_shared), rounds(block)
    trips = sum(len(fetches) + sum(map(len, posted(fetches))) for fetches in plan)
    products = sum(node.attr * (2 * node.size + _TRIP) for node in nodes if node.op == Op.FETCH_PRODUCT)
    arithmetic = sum(map(cost_of, nodes))
    return team.members * (arithmetic + products + _TRIP * trips + _WAIT * len(plan)), arithmetic + trips
