"""How an array back end lays a program out. docs/architecture.md gives the reasons."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from solvers.engine import Device, check_dense_factors, uses_components
from solvers.lowering.lower import size_of
from solvers.stepping.program import Program
from solvers.tracing.graph import ordered
from solvers.tracing.operations import Op

ARRAY_OPTIONS: dict[str, Any] = {
    "layout": ("components", "array"),
    "unroll": range(1, 65),
    "lu": ("unrolled", "dense"),
    "scatter": (True, False),
}
_SHORT_STEP = 400  # scalar operations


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


def choose_style(
    program: Program, device: Device, options: Mapping[str, Any], backend: str, budgets: Budgets, fuses_steps: bool
) -> Style:
    check_dense_factors(program, backend)
    nodes = ordered(program.expressions(), lambda node: node.shared)
    lu_operations = max((node.plan.operations for node in nodes if node.op == Op.LU_FACTOR), default=0)
    budget = budgets.stiff_components if lu_operations else budgets.components
    if any(node.op == Op.MATVEC and not node.shared and node.args[0].size > budgets.matrix for node in nodes):
        budget = 0
    flat = uses_components(program, options, budget)
    unrolls_lu = options["lu"] == "unrolled" if "lu" in options else lu_operations <= budgets.lu
    unroll = options.get("unroll", 4 if fuses_steps and flat and size_of(program) < _SHORT_STEP else 1)
    scatter = options.get("scatter", None if device.kind == "cuda" else False)
    return Style(flat, unroll, unrolls_lu, scatter)
