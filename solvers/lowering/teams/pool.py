"""Gives each of a team's vectors a place: in shared memory if there is room, and otherwise in the device's memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple


class Lifetime(NamedTuple):
    size: int
    start: float = 0
    end: float = math.inf

    def overlaps(self, other: Lifetime) -> bool:
        return self.start < other.end and other.start < self.end


class Pool:
    """Vectors that are never alive together may share a place. `size` is how far the places reach."""

    def __init__(self, capacity: float = math.inf) -> None:
        self.capacity, self.size = capacity, 0
        self.offsets: dict[str, int] = {}
        self._taken: list[tuple[int, Lifetime]] = []

    def place(self, name: str, vector: Lifetime) -> bool:
        """At the lowest free offset, if the vector fits."""
        offset = 0
        for start, other in sorted(entry for entry in self._taken if vector.overlaps(entry[1])):
            if offset + vector.size <= start:
                break
            offset = max(offset, start + other.size)
        if offset + vector.size > self.capacity:
            return False
        self._taken.append((offset, vector))
        self.offsets[name], self.size = offset, max(self.size, offset + vector.size)
        return True


def placed(vectors: Mapping[str, Lifetime], worth: Mapping[str, float], capacity: int) -> tuple[Pool, Pool]:
    """The shared pool and the global one. Those with the most `worth` choose first."""
    near, far = Pool(capacity), Pool()
    for name in sorted(vectors, key=lambda name: (-worth[name], -vectors[name].size)):
        if not near.place(name, vectors[name]):
            far.place(name, vectors[name])
    return near, far
