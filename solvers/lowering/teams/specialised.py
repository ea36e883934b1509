"""A team of warps that each run code of their own, for models whose equations all differ.

A warp is one member, and its lanes are 32 trajectories, so nothing diverges. It keeps its states' stages and its part
of the LU factors in registers. The blocks that hold the model are split into `phases`; those that treat all states
alike are dealt, and are the same code for every member.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from solvers.compiling import no_garbage_collection
from solvers.lowering.lower import Lowered, hoisted
from solvers.lowering.teams.board import Board, block_name, places_needed, scheduled, with_member_tables
from solvers.lowering.teams.dealing import Dealer, Team, UnsuitedError
from solvers.lowering.teams.partition import team_for, team_for_copies
from solvers.lowering.teams.phases import Held, Phases
from solvers.stepping.program import Block, Program
from solvers.tracing import sparse_lu
from solvers.tracing.graph import Node, apply, const, fold, is_spread, ordered, substitute, variable
from solvers.tracing.operations import MEANING, Op
from solvers.tracing.scalarize import components, in_memory, scalarize
from solvers.tracing.unrolled_lu import UnrolledLu

_FEW = 12  # elements that a dealt block may rearrange


@functools.lru_cache(maxsize=128)
@no_garbage_collection()
def lower_specialised(program: Program, members: int, lanes: int, most_places: float = np.inf) -> Lowered:
    """For a program whose stages are a loop."""
    plan = _coupling(program)
    copies = max(target.size for target in program.blocks["stage"]) // plan.size
    team = team_for(plan, members) if copies == 1 else team_for_copies(plan, members, copies)
    blocks = {name: program.masked(name) for name in program.blocks}
    blocks["start"] = {target: value for target, value in blocks["start"].items() if not _is_zero(value)}
    split = _in_phases({name: block for name, block in blocks.items() if not _is_regular(block)}, program, team)
    dealer = Dealer(team)
    dealt = {name: {} if name in split else dealer.block(block) for name, block in blocks.items()}

    places = max(*(places_needed(block, team) for block in dealt.values()), *(x.places for x in split.values()), 1)
    if places > most_places:
        raise UnsuitedError("what they exchange does not fit in shared memory")
    board = Board(team, lanes, places, resident=0, specialised=tuple(split))
    blocks = {name: scheduled(block, board) for name, block in dealt.items()}
    blocks |= {block_name(name, m): phases.block_of(m) for name, phases in split.items() for m in range(members)}
    whole = dataclasses.replace(program, blocks=blocks)
    used = [*itertools.chain(*blocks.values()), *ordered(whole.expressions(), lambda node: node.shared)]
    used += [held for part in itertools.chain(*program.outputs.values()) for held in team.variables(part)]
    blocks["start"] = {node: const(0, node.dtype) for node in used if node.op == Op.VARIABLE} | blocks["start"]
    return hoisted(with_member_tables(whole), flat=True, board=board)


def _is_zero(value: Node) -> bool:
    return (value.args[0] if is_spread(value) else value).equals(0)


def _is_regular(block: Block) -> bool:
    rearranged = 0
    for node in ordered(block.values(), in_memory):
        if in_memory(node) or not node.args or node.op in MEANING or is_spread(node):
            continue
        if node.op in (Op.GATHER, Op.CONCAT):
            rearranged += node.size
        elif node.size > 1 or not (node.op == Op.REDUCE or in_memory(node.args[0])):
            return False
    return rearranged <= _FEW


def _coupling(program: Program) -> sparse_lu.Plan:
    """The plan of the step's LU or, for an explicit method, the one that its model would have."""
    for value in program.blocks["advance"].values():
        if value.op == Op.LU_FACTOR:
            return value.plan
    (slope,) = program.blocks["stage"].values()
    states = [node for node in ordered([slope], in_memory) if node.op == Op.VARIABLE and node.size == slope.size]
    known = {element: frozenset([i]) for state in states for i, element in enumerate(components(state))}
    (elements,) = scalarize([slope], split_variables=True)
    reads = fold(elements, lambda _, args: frozenset[int]().union(*args), known)
    rows, columns = np.array([(i, j) for i, read in enumerate(reads) for j in read | {i}]).T
    return sparse_lu.plan(slope.size, rows, columns)


def _in_phases(blocks: Mapping[str, Block], program: Program, team: Team) -> dict[str, Phases]:
    size = len(team.order)
    owners = [team.place(size, state)[0] for state in range(size)]
    lu = UnrolledLu(owners)

    def by_owners(node: Node, args: list[list[Node]]) -> list[Node] | None:
        if node.op == Op.LU_FACTOR:
            return lu.factor(node.plan, *args)
        if node.op == Op.LU_SOLVE:
            return lu.solve(node.plan, *args)
        if node.op != Op.REDUCE or node.size > 1 or len(args[0]) != size:
            return None
        combine, hands = functools.partial(apply, node.attr), defaultdict(list)
        for owner, element in zip(owners, args[0], strict=True):
            hands[owner].append(element)
        parts = [functools.reduce(combine, hand) for hand in hands.values()]
        lu.homes.update(zip(parts, hands, strict=True))
        return [functools.reduce(combine, parts)]

    values = iter(scalarize([value for block in blocks.values() for value in block.values()], True, by_owners))
    flat = {
        name: {part: value for target in block for part, value in zip(components(target), next(values), strict=True)}
        for name, block in blocks.items()
    }
    held: dict[Node, Held] = {}
    for whole in program.variables:
        source = program.blocks["advance"].get(whole, whole)
        if source.op == Op.LU_FACTOR:
            held |= _held_factors(whole, lu.owners_of_slots(source.plan), flat, lu.homes)
        elif whole.size > 1:
            registers = team.variables(whole)
            places = (team.place(whole.size, i) for i in range(whole.size))
            held |= {x: Held(m, registers[slot]) for x, (m, slot) in zip(components(whole), places, strict=True)}
    return {name: Phases(block, team.members, held, lu.homes) for name, block in flat.items()}


def _held_factors(factors: Node, owners: list[int], flat: dict[str, Block], homes: dict[Node, int]) -> dict[Node, Held]:
    """Those that all trajectories share need no register, so the stage in `flat` is rewritten to read them directly."""
    advance, parts = flat["advance"], components(factors)
    shared = {part: advance.pop(part) for part in parts if advance[part].shared}
    del advance[parts[-1]]  # the step reads the record of soundness from a variable of its own
    stage, homed = flat["stage"], list(homes)
    rewritten = substitute([*stage.values(), *homed], shared)
    stage.update(zip(list(stage), rewritten, strict=False))
    homes.update(zip(rewritten[len(stage) :], list(homes.values()), strict=True))
    counters: dict[int, itertools.count[int]] = defaultdict(itertools.count)
    return {
        part: Held(owner, variable(f"factor{next(counters[owner])}"))
        for part, owner in zip(parts, owners, strict=True)
        if part in advance
    }
