"""Which back end `backend="auto"` expects to be fastest. docs/findings.md has the measurements behind the rule."""

from __future__ import annotations

import functools

from solvers.cupy_fused.engine import FLAT_BUDGET
from solvers.lowering.lower import size_of
from solvers.stepping.program import Program
from solvers.tracing.graph import ordered
from solvers.tracing.operations import FUNCTIONS, SPECIAL_FUNCTIONS

_WIDE_MATRIX = 256 * 256  # beyond it JAX is as fast, and Numba's lanes may outgrow the stack
_IN_LANES = ("sqrt", "floor", "copysign", "exp", "expm1", "tanh", "log", "log1p", "log2", "log10", "pow", "sin", "cos")
_LIBRARY_CALLS = frozenset(FUNCTIONS + SPECIAL_FUNCTIONS) - set(_IN_LANES)  # Numba makes them one lane at a time


@functools.lru_cache(maxsize=128)
def by_expected_speed(program: Program, device: str) -> tuple[str, ...]:
    return ("jax", "torch", "cupy", "numba") if _arrays_win(program, device) else ("cupy", "numba", "jax", "torch")


def _arrays_win(program: Program, device: str) -> bool:
    nodes = ordered(program.blocks["advance"].values(), lambda node: node.shared)
    if any(node.op in ("lu_factor", "mulhi") for node in nodes):  # stiff or stochastic
        return False
    if device == "cuda":
        return size_of(program) > FLAT_BUDGET
    matrices = [node.args[0] for node in nodes if node.op == "matvec" and node.size > 1 and node.args[0].shared]
    dense = [matrix for matrix in matrices if matrix.op != "const" or (matrix.values != 0).mean() > 0.5]
    calls_library = any(node.op in _LIBRARY_CALLS and not node.shared for node in nodes)
    return any(calls_library or matrix.size > _WIDE_MATRIX for matrix in dense)
