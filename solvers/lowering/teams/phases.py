"""Splits a block of scalar operations among a team's members, as phases of their own code with a barrier after each.

A value is computed by the members that need it. One that several need, and that is dear, is computed by one of them
and posted on the board.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from solvers.lowering.counting import cost_of
from solvers.lowering.teams.board import Post
from solvers.lowering.teams.dealing import MEMBER, UnsuitedError
from solvers.stepping.program import Block
from solvers.tracing.graph import Node, apply, cast, const, make, ordered, rebuild, variable
from solvers.tracing.operations import BITS, BOOL, INT, REAL, Op

LAST_POST = variable("last_post", INT)  # a member's block sets it, so that it reaches every barrier
_WORTH_POSTING, _PER_PHASE = 6, 4  # operations saved; and how much more it takes for each phase that this adds
_LONG_FUNCTION = {Op.EXP: 2, Op.SIN: 3, Op.COS: 3, Op.LOG: 3, Op.TANH: 2, Op.POW: 10}  # beside a division


class Held(NamedTuple):
    """An element of a vector variable: the member that has it, and the scalar variable there."""

    member: int
    register: Node


class Phases:
    """`held` places the variables that only one member has, and `homes` the nodes that only one may compute."""

    def __init__(self, block: Block, members: int, held: Mapping[Node, Held], homes: Mapping[Node, int]) -> None:
        self._block, self._members, self._held = block, members, held
        self._nodes = [node for node in ordered(block.values(), lambda node: node.shared) if not node.shared]
        self._computers = self._placed(homes)
        self._phases: list[dict[Node, int]] = [{} for _ in range(members)]  # in which each first has a node
        self._reads: list[dict[Node, int]] = [{} for _ in range(members)]  # and in which it reads one from the board
        self._schedule()
        self.count = 1 + max((phase for reads in self._reads for phase in reads.values()), default=0)
        self._places = self._places_on_board()
        self.places = 1 + max(self._places.values(), default=-1)

    def _wanting(self, target: Node) -> Collection[int]:
        return [self._held[target].member] if target in self._held else range(self._members)

    def _placed(self, homes: Mapping[Node, int]) -> dict[Node, tuple[int, ...]]:
        """The members that compute each node."""
        work = self._work_behind(homes)
        needers: dict[Node, set[int]] = defaultdict(set)
        posts_after: dict[Node, int] = defaultdict(int)
        for target, value in self._block.items():
            needers[value].update(self._wanting(target))
        computers, loads = {}, Counter[int]()
        for node in reversed(self._nodes):
            members, posts = sorted(needers[node]), posts_after[node]
            if node in self._held:
                members = [self._held[node].member]
            elif node in homes and node in work:
                members = [homes[node]]
            elif work.get(node, 0) * (len(members) - 1) > _WORTH_POSTING * _PER_PHASE**posts and _fits_board(node):
                members, posts = [min(members, key=loads.__getitem__)], posts + 1
                loads[members[0]] += round(work[node])
            computers[node] = tuple(members)
            for arg in node.args:
                needers[arg].update(members)
                posts_after[arg] = max(posts_after[arg], posts)
        return computers

    def _work_behind(self, homes: Mapping[Node, int]) -> dict[Node, float]:
        """For the nodes that depend on a variable: their operations, with an even share of their arguments'."""
        uses = Counter(arg for node in self._nodes for arg in node.args)
        work: dict[Node, float] = {}
        for node in self._nodes:
            if node.op == Op.VARIABLE or any(arg in work for arg in node.args):
                shares = (work[arg] / uses[arg] for arg in node.args if arg in work and arg not in homes)
                work[node] = cost_of(node) * _LONG_FUNCTION.get(node.op, 1) + sum(shares)
        return work

    def _schedule(self) -> None:
        for node in self._nodes:
            for member in self._computers[node]:
                phase = max((self._ready(arg, member) for arg in node.args), default=0)
                self._phases[member][node] = phase
                for arg in node.args:
                    self._use(arg, member, phase)
        for target, value in self._block.items():
            for member in self._wanting(target):
                self._use(value, member, self._ready(value, member))

    def _ready(self, node: Node, member: int) -> int:
        if node.shared:
            return 0
        return self._phases[member][node] if member in self._computers[node] else self._posted_in(node) + 1

    def _posted_in(self, node: Node) -> int:
        return self._phases[self._computers[node][0]][node]

    def _use(self, node: Node, member: int, phase: int) -> None:
        if not (node.shared or member in self._computers[node]):
            self._reads[member][node] = min(phase, self._reads[member].get(node, phase))

    def _places_on_board(self) -> dict[Node, int]:
        """A place is free again in the phase after its last read."""
        last_read: dict[Node, int] = {}
        for reads in self._reads:
            last_read |= {node: max(phase, last_read.get(node, 0)) for node, phase in reads.items()}
        places, taken = {}, list[tuple[int, int]]()
        for node in sorted(last_read, key=self._posted_in):
            if not _fits_board(node):
                raise UnsuitedError("it rearranges whole numbers")
            is_free = taken and taken[0][0] < self._posted_in(node)
            places[node] = heapq.heappop(taken)[1] if is_free else len(taken)
            heapq.heappush(taken, (last_read[node], places[node]))
        return places

    def block_of(self, member: int) -> Block:
        by_phase: list[list[Node]] = [[] for _ in range(self.count)]
        for node, phase in [*self._reads[member].items(), *self._phases[member].items()]:
            by_phase[phase].append(node)
        wanted = {target: value for target, value in self._block.items() if member in self._wanting(target)}
        lasting = set(wanted.values())
        for node, phase in self._phases[member].items():
            lasting.update(arg for arg in node.args if self._has_before(arg, member, phase))

        own: dict[Node, Node] = {}
        post = MEMBER
        for phase, nodes in enumerate(by_phase):
            for node in nodes:
                if node in self._reads[member]:
                    own[node] = _collected(post, self._places[node], node.dtype)
                elif node in self._held:
                    own[node] = self._held[node].register
                else:
                    own[node] = rebuild(node, [own.get(arg, arg) for arg in node.args])
            if phase < self.count - 1:
                posted = [node for node in nodes if node in self._places and node not in self._reads[member]]
                # As arguments, what later phases use is computed now, while the others are busy too.
                early = [own[node] for node in nodes if node in lasting and node.args and node.size == 1]
                early += [own[node] for node in nodes if node in self._reads[member]]
                places = Post(tuple((self._places[node], 0) for node in posted), overwrites=phase == 0)
                post = make(Op.POST, (post, *(cast(own[node], REAL) for node in posted), *early), places, INT, 1)
        block = {LAST_POST: post}
        for target, value in wanted.items():
            block[self._held[target].register if target in self._held else target] = own.get(value, value)
        return block

    def _has_before(self, node: Node, member: int, phase: int) -> bool:
        return self._phases[member].get(node, phase) < phase


def _fits_board(node: Node) -> bool:
    return node.dtype not in (INT, BITS)


def _collected(post: Node, place: int, dtype: str) -> Node:
    value = make(Op.COLLECT, (post, const(0, INT)), place, REAL, 1)
    return apply(Op.NE, value, 0) if dtype == BOOL else cast(value, dtype)
