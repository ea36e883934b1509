"""Shares the states among a team's members, so that those that act on each other mostly have the same one.

It cuts the elimination tree into connected pieces. A path from a leaf to the root then changes hands only a few times,
and each change costs a triangular solve one barrier.
"""

from __future__ import annotations

import heapq
from collections import Counter
from itertools import islice

import numpy as np

from solvers.lowering.teams.dealing import Team
from solvers.tracing.sparse_lu import Plan


def team_for(plan: Plan, members: int) -> Team:
    tree = _Tree(plan)
    room = [len(range(member, plan.size, members)) for member in range(members)]
    hands: list[list[int]] = [[] for _ in room]
    owners: dict[int, int] = {}
    pending = [(-tree.sizes[root], root) for root in tree.roots]
    heapq.heapify(pending)
    while pending:
        _, root = heapq.heappop(pending)
        piece, rest = tree.top(root, max(room))
        links = Counter(owners[other] for k in piece for other in tree.later[k] if other in owners)
        member = max((m for m in range(members) if room[m] >= len(piece)), key=lambda m: (links[m], -room[m]))
        hands[member] += piece
        room[member] -= len(piece)
        owners |= dict.fromkeys(piece, member)
        for child in rest:
            heapq.heappush(pending, (-tree.sizes[child], child))
    dealt = [hands[position % members][position // members] for position in range(plan.size)]
    return Team(members, cyclic=True, order=tuple(plan.order[dealt].tolist()))


def team_for_copies(plan: Plan, members: int, copies: int) -> Team:
    """For a state and its tangents. A member gets the same states of every copy, as far as it has room."""
    size = plan.size * copies
    first = team_for(plan, members)
    wanted = np.tile([first.place(plan.size, state)[0] for state in range(plan.size)], copies)
    hands = [np.flatnonzero(wanted == member).tolist() for member in range(members)]
    rooms = [len(range(member, size, members)) for member in range(members)]
    spare = iter([state for hand, room in zip(hands, rooms, strict=True) for state in hand[room:]])
    hands = [[*hand[:room], *islice(spare, max(room - len(hand), 0))] for hand, room in zip(hands, rooms, strict=True)]
    order = tuple(hands[position % members][position // members] for position in range(size))
    return Team(members, cyclic=True, order=order)


class _Tree:
    """A pivot's parent is the first later one that it or any of its descendants is coupled to."""

    def __init__(self, plan: Plan) -> None:
        self.later = [set(np.r_[below, right].tolist()) for below, right in zip(plan.below, plan.right, strict=True)]
        self.children: list[list[int]] = [[] for _ in self.later]
        self.sizes, self.heights, self.roots = [1] * plan.size, [0] * plan.size, []
        for k, later in enumerate(self.later):
            if not later:
                self.roots.append(k)
                continue
            parent = min(later)
            self.later[parent] |= later - {parent}
            self.children[parent].append(k)
            self.sizes[parent] += self.sizes[k]
            self.heights[parent] = max(self.heights[parent], self.heights[k] + 1)

    def top(self, root: int, count: int) -> tuple[list[int], list[int]]:
        """Up to `count` pivots from the root down the longest branches, and the roots of what is left."""
        piece, frontier = list[int](), [root]
        while frontier and len(piece) < count:
            piece.append(max(frontier, key=self.heights.__getitem__))
            frontier.remove(piece[-1])
            frontier += self.children[piece[-1]]
        return piece, frontier
