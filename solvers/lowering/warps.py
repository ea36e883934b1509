"""Keeps a warp's threads busy when their trajectories take different steps. Both GPU kernels follow it.

A warp runs as long as its slowest thread, so adaptive steps have three loops of their own:

    refilling   For one save. Threads stay on the device, and one that has finished takes the next row from a counter.
    ring        For several. Threads step together, since a slot is written fastest by all at once. Those that are ahead
                hold their saves in a ring in shared memory.
    parting     For a few, where a step costs far more than a save. Each thread writes its own as they fall due. The
                warp takes neighbouring rows together, whose writes the cache joins, until its threads have waited for
                longer than scattered writes would take. From then on they are refilled a few at a time.
"""

from __future__ import annotations

import functools

import numpy as np

from solvers.lowering.counting import step_cost
from solvers.lowering.lower import Batch, Lowered, size_of
from solvers.lowering.teams.board import MOST_BYTES, WARP
from solvers.tracing.graph import ordered
from solvers.tracing.operations import FUNCTIONS, SPECIAL_FUNCTIONS

TAKING_ROWS = ("refilling", "parting")
PATIENCE = 16  # bursts that its threads sit out, in all, before a refill is worth its cost
PATIENCE_TOGETHER, PATIENCE_APART = 256, 64  # likewise in steps, before a warp has gone apart and afterwards
_SCATTERED_NUMBER = 160  # float64 operations, which take as long as writing one number on its own
# Host and kernel share a few words: the count of rows taken and, in a cache line of its own, the request to stop.
TAKEN, STOP, SIGNALS = 0, 32, 64
_BEFORE_POLLING, _BETWEEN_POLLS = 2**14, 2**18  # operations
_BRIEF_THREAD, _BRIEF_MULTIPROCESSOR = 2**22, 2**34  # operations, which take either a few tenths of a second at most
_MOST_RESIDENT = 2048  # threads on a multiprocessor
_WORTH_THINNING = range(2, 8)  # warps whose spills fill the cache
_SHORT_STEP, _COSTLY_STEP, _LONG_STEP = 600, 700, 2500  # operations
_STEP_FOR_A_NUMBER = 120  # operations for each that is saved, beside which a save at every step is cheap
_RINGS = (16, 8, 4)  # slots


def own_loop(lowered: Lowered, block_size: int, refill: bool | None) -> str | None:
    """The name of one of the loops above; None for the plain one."""
    program = lowered.program
    if not program.adaptive or program.passes or lowered.board:
        return None
    if _is_worth_refilling(lowered, block_size) if refill is None else refill:
        return "parting" if program.has_saves else "refilling"
    return "ring" if ring_slots(lowered, block_size) else None


def _is_worth_refilling(lowered: Lowered, block_size: int) -> bool:
    """Its bookkeeping shows beside a short step. With saves, some thread of the warp has one due at most steps."""
    program = lowered.program
    if not program.has_saves:
        return program.dtype == "float64" or size_of(program) > _SHORT_STEP
    if program.has_many_saves or not lowered.flat:
        return False
    if program.dtype == "float64" and not ring_slots(lowered, block_size):
        return True
    return step_cost(program) > max(_COSTLY_STEP, _STEP_FOR_A_NUMBER * program.rows("saved"))


def cost_of_scattered_save(lowered: Lowered) -> int:
    """In steps of a thread, if all of a warp's write one."""
    program = lowered.program
    operations = _SCATTERED_NUMBER * (2 if program.dtype == "float32" else 1)
    return WARP * program.rows("saved") * operations // step_cost(program)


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
