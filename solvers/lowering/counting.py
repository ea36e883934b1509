"""Counts the arithmetic in a step, to compare a measured time with the device's ceiling."""

from __future__ import annotations

from collections import Counter

from solvers.lowering.lower import lower, size_of
from solvers.stepping.program import Program
from solvers.tracing.graph import Node, ordered
from solvers.tracing.operations import FUNCTIONS, MEANING, REAL, Op

_MOST_COUNTED = 20_000
_FUNCTION, _QUOTIENT = 16, 6  # instructions
# Other units do these.
_FREE = (Op.NEG, Op.ABS, Op.WHERE, Op.CAST, Op.FMIN, Op.FMAX, Op.MAGNITUDE, Op.FAST_RECIPROCAL)


def cost_of(node: Node) -> int:
    """About how many instructions each element takes."""
    if node.shared or node.op not in MEANING:
        return 0
    if node.op == Op.QUOTIENT and not node.args[1].shared:
        return _QUOTIENT
    return _FUNCTION if node.op in (*FUNCTIONS, Op.TRUEDIV) else 1


def step_cost(program: Program) -> int:
    """The program's size, with each function in its step counted at its cost."""
    nodes = ordered(program.blocks["advance"].values(), lambda node: node.shared)
    return size_of(program) + sum(node.size * (cost_of(node) - 1) for node in nodes if cost_of(node))


def operations_per_step(program: Program) -> int | None:
    """Arithmetic instructions at the working precision in one attempted step: a product used once by a sum is fused
    with it, signs and choices are free, and any function counts as one. None if fixed steps have more to do than to
    step, if events are searched for, or if the program is too large to split up."""
    name = "advance" if program.adaptive and not program.detours else "cruise"
    if name not in program.blocks or size_of(program) > _MOST_COUNTED:
        return None
    block = lower(program, flat=True).program.blocks[name]
    nodes = ordered(block.values())
    uses = Counter([*(arg for node in nodes for arg in node.args), *block.values()])
    counted = [node for node in nodes if node.op in MEANING and node.dtype == REAL and node.op not in _FREE]
    fused = sum(
        n.op in (Op.ADD, Op.SUB) and any(arg.op == Op.MUL and uses[arg] == 1 for arg in n.args) for n in counted
    )
    return round((len(counted) - fused) / program.stride)
