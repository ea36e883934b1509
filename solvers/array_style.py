"""How an array back end lays a program out. docs/array-back-ends.md gives the reasons."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from solvers.engine import Device
from solvers.lowering.lower import Lowered, size_of
from solvers.stepping.program import Program
from solvers.tracing.graph import ordered
from solvers.tracing.operations import Op

ARRAY_OPTIONS: dict[str, Any] = {
    "layout": ("components", "array"),
    "unroll": range(1, 65),
    "lu": ("unrolled", "dense"),
    "scatter": (True, False),
}
MOST_DENSE_STATES = 512
_SHORT_STEP, _TINY_STEP = 400, 100  # scalar operations


class Budgets(NamedTuple):
    """The most that a compiler takes in reasonable time."""

    components: int  # scalar operations in a block
    stiff_components: int  # the same, where the alternative is much slower
    lu: int  # operations in an unrolled factorisation
    matrix: float = math.inf  # entries of a dense product in components


class Style(NamedTuple):
    flat: bool  # one array per component, which lets a small step fuse into one kernel
    unroll: int  # fixed steps in one pass
    unrolls_lu: bool  # of the array layout, which otherwise uses the library's dense LU
    scatter: bool | None  # as `lowering/scattering.py` takes it
    stiff_states: int  # none with an explicit method


def choose_style(
    program: Program, device: Device, options: Mapping[str, Any], backend: str, budgets: Budgets, fuses_steps: bool
) -> Style:
    _check_dense_factors(program, backend)
    nodes = ordered(program.expressions(), lambda node: node.shared)
    plans = [node.plan for node in nodes if node.op == Op.LU_FACTOR]
    lu_operations = max((plan.operations for plan in plans), default=0)
    budget = budgets.stiff_components if lu_operations else budgets.components
    if any(node.op == Op.MATVEC and not node.shared and node.args[0].size > budgets.matrix for node in nodes):
        budget = 0
    flat = options["layout"] == "components" if "layout" in options else size_of(program) <= budget
    unrolls_lu = options["lu"] == "unrolled" if "lu" in options else lu_operations <= budgets.lu
    unroll = options.get("unroll", _steps_in_a_pass(size_of(program), device) if fuses_steps and flat else 1)
    scatter = options.get("scatter", None if device.kind == "cuda" else False)
    return Style(flat, unroll, unrolls_lu, scatter, max((plan.size for plan in plans), default=0))


def _steps_in_a_pass(operations: int, device: Device) -> int:
    """Enough that the arithmetic outlasts reading and writing the state."""
    if operations <= _TINY_STEP and device.kind == "cuda":
        return 8
    return 4 if operations < _SHORT_STEP else 1


def _check_dense_factors(program: Program, backend: str) -> None:
    """The array back ends give a large model to their library's dense LU."""
    size = max((node.plan.size for node in ordered(program.expressions()) if node.op == Op.LU_FACTOR), default=0)
    if size > MOST_DENSE_STATES:
        raise ValueError(
            f"stiff methods on {backend} are limited to {MOST_DENSE_STATES} states, since each trajectory factors a "
            f"dense matrix, and this model has {size:,}; use cupy or numba, whose factors are sparse"
        )


def array_working_bytes(lowered: Lowered) -> int:
    """A generous estimate of what an array back end holds per trajectory: its variables twice, and a step's stages."""
    program = lowered.program
    sizes = [node.size for node in ordered(program.blocks["advance"].values()) if node.op not in (Op.TABLE, Op.COLUMN)]
    matrices = [node.plan.size**2 for node in ordered(program.expressions()) if node.op == Op.LU_FACTOR]
    stages = len(sizes) // 4 if lowered.flat else 24 * max(sizes) + 4 * sum(matrices)
    return int(np.dtype(program.dtype).itemsize) * (3 * sum(variable.size for variable in program.variables) + stages)
