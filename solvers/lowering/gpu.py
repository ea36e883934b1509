"""Chooses the layout of a program for either GPU kernel, from counts of its registers and operations."""

from __future__ import annotations

import contextlib
import functools

import numpy as np

from solvers.lowering.counting import cost_of, step_cost
from solvers.lowering.direct_saves import with_direct_saves
from solvers.lowering.lower import Lowered, size_of, with_constants_as_values
from solvers.lowering.statements import lower_for_kernel
from solvers.lowering.teams.board import MOST_BYTES, WARP
from solvers.lowering.teams.choice import SHARED_FACTORS, lower_for_team
from solvers.lowering.teams.dealing import UnsuitedError
from solvers.lowering.teams.specialised import lower_specialised
from solvers.stepping.program import Program
from solvers.tracing.graph import Node, ordered, runs
from solvers.tracing.operations import REAL, Op
from solvers.tracing.scalarize import in_memory, scalar_cost

FLAT_BUDGET = 16_000  # scalar operations in a block, beyond which the compiler takes too long
_SPECIALISED_BUDGET = 20_000  # likewise, in all of a team's own code
_MOST_UNROLLED_VECTORS = 1000  # operations in a step, each of which becomes a loop
# Words of a step's variables that suit one thread. Not all are alive at once, so this exceeds its 255 registers.
_THREAD_WORDS = 470
_STIFF_THREAD_WORDS = 380  # a stiff step needs nearly all of its own to the end
_WITH_WAYPOINTS, _LIGHT_STEP = 500, 5300  # words and operations, if it keeps a few sums in place of its stages
_WITH_SEARCH = 1.5  # times the words, where a team must keep its last step to search it for events
_WARPS = (2, 4, 8)  # in a specialised team; eight of them fill a multiprocessor's registers
_LONG_VECTOR, _FEW_RUNS = 8, 3


@functools.lru_cache(maxsize=128)
def lower_for_gpu(
    program: Program, team: int | None = None, lanes: int = WARP, shared_bytes: int = MOST_BYTES
) -> Lowered:
    """`shared_bytes` is the most shared memory that the device gives a block."""
    lowered = _laid_out(with_direct_saves(program), team, lanes, shared_bytes)
    reads_tableau = lowered.flat and not lowered.board and "cruise" not in program.blocks
    return with_constants_as_values(lowered) if reads_tableau and program.dtype == "float64" else lowered


def _laid_out(program: Program, team: int | None, lanes: int, shared_bytes: int) -> Lowered:
    # A step has more operations than words, so a short one fits, and its rolled twin need not be built.
    if program.rolled is None or size_of(program) <= _THREAD_WORDS:
        return lower_for_team(program, FLAT_BUDGET, team, lanes) or lower_for_kernel(program, FLAT_BUDGET)
    if team is None and (specialised := _specialised(program, _rolled(program), lanes, shared_bytes)):
        return specialised
    if size_of(program) > FLAT_BUDGET and _is_slow_to_compile(_nodes(program, "advance")):
        program = _rolled(program)
    return lower_for_team(program, FLAT_BUDGET, team, lanes) or lower_for_kernel(program, FLAT_BUDGET)


def _rolled(program: Program) -> Program:
    assert program.rolled
    return with_direct_saves(program.rolled())


def _specialised(unrolled: Program, rolled: Program, lanes: int, shared_bytes: int) -> Lowered | None:
    """None where the unrolled step fits a thread, where members can all run the same code, and past the budget."""
    factors = [node for node in rolled.blocks["advance"].values() if node.op == Op.LU_FACTOR]
    words = _step_words(rolled, factors)
    most = _STIFF_THREAD_WORDS if factors else _THREAD_WORDS
    if unrolled.waypoints and step_cost(unrolled) <= _LIGHT_STEP:
        most = _WITH_WAYPOINTS
    if words <= most and size_of(unrolled) <= FLAT_BUDGET:
        return None
    if not factors and _is_regular(_nodes(rolled, "stage")):
        return None
    if is_too_long_for_registers(rolled):
        return None
    held = words * (_WITH_SEARCH if "scan" in rolled.blocks else 1)
    warps = next((warps for warps in _WARPS if held <= warps * _THREAD_WORDS), _WARPS[-1])
    with contextlib.suppress(UnsuitedError):
        return lower_specialised(rolled, warps, lanes, shared_bytes // np.dtype(rolled.dtype).itemsize // lanes)
    return None


def is_too_long_for_registers(rolled: Program) -> bool:
    """Whether its code as scalars would be past the budget, so that its vectors stay in memory."""
    plans = [node.plan for node in rolled.blocks["advance"].values() if node.op == Op.LU_FACTOR]
    stage = rolled.blocks["stage"]
    # The rest of the code grows with the stage, most of all where there is a Jacobian. Tangents lengthen the stage
    # much more than the rest.
    has_tangents = any(target.size > plan.size for target in stage for plan in plans)
    stages = 1.5 if has_tangents else 3 if plans else 2
    return stages * scalar_cost(stage.values()) + sum(2 * plan.operations for plan in plans) > _SPECIALISED_BUDGET


def _is_slow_to_compile(step: list[Node]) -> bool:
    return len(step) > _MOST_UNROLLED_VECTORS or any(n.op == Op.LU_FACTOR and n.size > SHARED_FACTORS for n in step)


def _nodes(program: Program, block: str) -> list[Node]:
    return [node for node in ordered(program.blocks[block].values(), lambda node: node.shared) if not node.shared]


def _step_words(rolled: Program, factors: list[Node]) -> int:
    targets = {
        target
        for name in ("advance", *rolled.passes)
        for target, value in rolled.blocks[name].items()
        if target.dtype == REAL and target.size > 1 and value not in factors
    }
    numbers = sum(target.size for target in targets) + sum(node.plan.nonzeros for node in factors)
    return numbers * np.dtype(rolled.dtype).itemsize // 4


def _is_regular(model: list[Node]) -> bool:
    """Whether it is mostly arithmetic on long vectors, with few of their elements rearranged."""
    arithmetic = sum(node.size for node in model if cost_of(node))
    scattered = sum(
        node.size
        for node in model
        if node.op == Op.GATHER and not in_memory(node.args[0])  # which each member reads for itself
        if len(set(node.picks)) > 1 and len(runs(node.picks)) > _FEW_RUNS
    )
    has_dense_product = any(node.op == Op.MATVEC and node.size > 1 for node in model)
    return has_dense_product or arithmetic >= max(_LONG_VECTOR * len(model), 2 * scattered)
