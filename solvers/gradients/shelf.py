"""Keeps a solve's tape for the pull-back that follows it.

A device keeps only its latest, so memory stays bounded however many solves come before a backward pass. The
pull-back of an earlier one writes its tape again.
"""

from __future__ import annotations

import itertools

from solvers.gradients.sweeps import Taped

NO_TICKET = 0
_LAST_TICKET = 2**31 - 1  # JAX carries them as int32
_COUNT = itertools.count()
_KEPT: dict[str, dict[int, Taped]] = {}  # by device and ticket


def keep(device: str, taped: Taped) -> int:
    ticket = next(_COUNT) % _LAST_TICKET + 1
    _KEPT[device] = {ticket: taped}
    return ticket


def take(device: str, ticket: int) -> Taped | None:
    return _KEPT.get(device, {}).pop(ticket, None)


def clear(device: str) -> None:
    _KEPT.pop(device, None)
