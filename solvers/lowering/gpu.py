"""Chooses the layout of a program for either GPU kernel."""

from __future__ import annotations

from solvers.lowering.lower import Lowered, size_of
from solvers.lowering.statements import lower_for_kernel
from solvers.lowering.teams.board import WARP
from solvers.lowering.teams.choice import lower_for_team
from solvers.stepping.program import Program
from solvers.tracing.graph import ordered

# Scalar operations in a block, beyond which the compiler takes too long. A stage loop keeps more of them alive.
FLAT_BUDGET, _ROLLED_BUDGET = 16_000, 7000
_MOST_UNROLLED_VECTORS = 1000  # operations in a step, each of which becomes a loop


def lower_for_gpu(program: Program, team: int | None = None, lanes: int = WARP) -> Lowered:
    """One thread's scalars as far as they compile, since that is several times quicker than the other layouts."""
    budget = FLAT_BUDGET
    if program.rolled is not None and size_of(program) > FLAT_BUDGET:
        vectors = ordered(program.blocks["advance"].values(), lambda node: node.shared)
        if len(vectors) > _MOST_UNROLLED_VECTORS or size_of(program.rolled()) <= _ROLLED_BUDGET:
            program, budget = program.rolled(), _ROLLED_BUDGET
    return lower_for_team(program, budget, team, lanes) or lower_for_kernel(program, budget)
