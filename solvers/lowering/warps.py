"""Keeps a warp's threads busy when their trajectories take different steps. Both GPU kernels follow it.

A warp runs as long as its slowest thread. So where trajectories save once, threads stay on the device, and those that
have finished take the next trajectories from a counter. Where they save often, all threads step together and put their
saves in a ring in shared memory, from which the warp writes out each slot once all have filled it.
"""

from __future__ import annotations

import functools

import numpy as np

from solvers.lowering.lower import Batch, Lowered, size_of
from solvers.lowering.teams.board import MOST_BYTES, WARP
from solvers.tracing.graph import ordered
from solvers.tracing.operations import FUNCTIONS, SPECIAL_FUNCTIONS

PATIENCE = 16  # bursts that its threads sit out, in all, before a refill is worth its cost
# Host and kernel share a few words: the count of rows taken and, in a cache line of its own, the request to stop.
TAKEN, STOP, SIGNALS = 0, 32, 64
_BEFORE_POLLING, _BETWEEN_POLLS = 2**14, 2**18  # operations
_BRIEF_THREAD, _BRIEF_MULTIPROCESSOR = 2**22, 2**34  # operations, which take either a few tenths of a second at most
_MOST_RESIDENT = 2048  # threads on a multiprocessor
_WORTH_THINNING = range(2, 8)  # warps whose spills fill the cache
_SHORT_STEP, _LONG_STEP = 600, 2500  # operations
_RINGS = (16, 8, 4)  # slots


def refills(lowered: Lowered, wanted: bool | None) -> bool:
    program = lowered.program
    if wanted is None:  # beside a short float32 step, the bookkeeping shows
        wanted = program.dtype == "float64" or size_of(program) > _SHORT_STEP
    return wanted and program.adaptive and not (program.has_saves or program.passes) and lowered.board is None


def steps_per_poll(lowered: Lowered) -> int:
    """How long a thread goes without looking whether it should stop."""
    return max(1, _BETWEEN_POLLS // size_of(lowered.program))


def steps_to_first_poll(lowered: Lowered) -> int:
    """Few, so that waiting blocks soon end too. The briefest trajectories never look."""
    return 0 if "cruise" in lowered.program.blocks else _BEFORE_POLLING // size_of(lowered.program)


def is_brief(lowered: Lowered, batch: Batch, multiprocessors: int) -> bool:
    """Whether the kernel surely ends so soon that it need not poll, which would cost a very short step up to 5%."""
    if batch.steps is None or not _has_very_short_step(lowered):
        return False
    each = batch.steps * size_of(lowered.program)
    return each <= _BRIEF_THREAD and batch.n * each <= _BRIEF_MULTIPROCESSOR * multiprocessors


@functools.lru_cache(maxsize=128)
def _has_very_short_step(lowered: Lowered) -> bool:
    """One of plain float32 arithmetic, for which counting operations bounds the time on any GPU."""
    program = lowered.program
    if (
        program.dtype != "float32"
        or "cruise" not in program.blocks
        or program.detours
        or size_of(program) > _SHORT_STEP
    ):
        return False
    return not any(node.op in (*FUNCTIONS, *SPECIAL_FUNCTIONS) for node in ordered(program.blocks["cruise"].values()))


def burst(lowered: Lowered) -> int:
    """The steps between a refilled thread's looks at the warp's others, and at whether it should stop."""
    return min(16, steps_per_poll(lowered))


def ring_slots(lowered: Lowered, block_size: int) -> int:
    """How many saves a thread may be ahead of its warp; 0 if there is no use or no room for a ring."""
    program = lowered.program
    if not (program.adaptive and program.has_saves and lowered.flat and lowered.board is None) or program.passes:
        return 0
    each = program.rows("saved") * np.dtype(program.dtype).itemsize * block_size
    return next((slots for slots in _RINGS if slots * each <= MOST_BYTES), 0)


def fewest_blocks(lowered: Lowered) -> int:
    """For the launch bounds: how many blocks must fit on a multiprocessor, or 0 to leave that to the compiler.

    Left to itself, the compiler may give a step that has to spill only 32 registers.
    """
    if lowered.board:
        return lowered.board.blocks_at_once
    return int(lowered.flat and (size_of(lowered.program) > _LONG_STEP or bool(lowered.program.passes)))


def resident_grid(block_size: int, spilled_bytes: int, multiprocessors: int, cache_bytes: int) -> tuple[int, int]:
    """The most blocks worth launching to be refilled, and their size.

    Where threads spill their registers, a few whose spills stay in the cache beat more that wait for memory.
    """
    warps = round(cache_bytes / (WARP * spilled_bytes)) if spilled_bytes else 0
    if warps in _WORTH_THINNING:
        return multiprocessors * warps, WARP
    return multiprocessors * (_MOST_RESIDENT // block_size), block_size
