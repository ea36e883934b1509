"""Which back end `backend="auto"` expects to be fastest. docs/findings.md has the measurements behind the rule."""

from __future__ import annotations

import functools

from solvers.lowering.gpu import FLAT_BUDGET, lower_for_gpu
from solvers.lowering.lower import size_of
from solvers.stepping.program import Program
from solvers.tracing.graph import ordered
from solvers.tracing.operations import FUNCTIONS, SPECIAL_FUNCTIONS, Op

_WIDE_MATRIX = {"cuda": 96 * 96, "cpu": 256 * 256}  # beyond it the libraries' matrix products win
_IN_LANES = ("sqrt", "floor", "copysign", "exp", "expm1", "tanh", "log", "log1p", "log2", "log10", "pow", "sin", "cos")
_LIBRARY_CALLS = frozenset(FUNCTIONS + SPECIAL_FUNCTIONS) - set(_IN_LANES)  # Numba makes them one lane at a time


@functools.lru_cache(maxsize=128)
def by_expected_speed(program: Program, device: str) -> tuple[str, ...]:
    return ("jax", "torch", "cupy", "numba") if _arrays_win(program, device) else ("cupy", "numba", "jax", "torch")


def _arrays_win(program: Program, device: str) -> bool:
    nodes = ordered(program.blocks["advance"].values(), lambda node: node.shared)
    if any(node.op in (Op.LU_FACTOR, Op.MULHI) for node in nodes):  # stiff or stochastic
        return False
    dense = [node.args[0] for node in nodes if node.op == Op.MATVEC and node.size > 1 and node.args[0].shared]
    if any(matrix.size > _WIDE_MATRIX[device] for matrix in dense):
        return True
    if device == "cuda":
        return size_of(program) > FLAT_BUDGET and _is_loops_of_one_thread(program)
    return bool(dense) and any(node.op in _LIBRARY_CALLS and not node.shared for node in nodes)


def _is_loops_of_one_thread(program: Program) -> bool:
    lowered = lower_for_gpu(program)
    return lowered.board is None and not lowered.flat
