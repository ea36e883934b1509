"""What the GPU kernels' refilling loops share.

A warp runs as long as its slowest thread. So where trajectories differ in length, threads stay on the device, and
those that have finished take the next trajectories from a counter.
"""

from __future__ import annotations

from solvers.lowering.lower import Lowered
from solvers.lowering.teams.board import WARP

BURST = 16  # steps between looks at the warp's other threads
PATIENCE = 16  # bursts that its threads sit out, in all, before a refill is worth its cost
_MOST_RESIDENT = 2048  # threads on a multiprocessor
_WORTH_THINNING = range(2, 8)  # warps whose spills fill the cache


def can_refill(lowered: Lowered) -> bool:
    return lowered.program.uneven and lowered.board is None


def resident_grid(block_size: int, spilled_bytes: int, multiprocessors: int, cache_bytes: int) -> tuple[int, int]:
    """The most blocks worth launching, and their size.

    Where threads spill their registers, a few whose spills stay in the cache beat more that wait for memory.
    """
    warps = round(cache_bytes / (WARP * spilled_bytes)) if spilled_bytes else 0
    if warps in _WORTH_THINNING:
        return multiprocessors * warps, WARP
    return multiprocessors * (_MOST_RESIDENT // block_size), block_size
