"""Which values of a step XLA should keep in memory on a CPU.

There each fused loop has one output, so a value that several outputs need is worked out again for each of them.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import jax.numpy as jnp

from solvers.jax_vmap.loop import Rule
from solvers.stepping.program import Block, Program
from solvers.tracing.graph import Node, ordered
from solvers.tracing.operations import REAL, ROUGH, Op

_WORTH_KEEPING = 12  # operations, which take about as long as a pass through memory
_FEW_STATES = 3  # repeating the stages for so few costs no more than keeping them


def barriers(program: Program, stiff_states: int) -> set[Node]:
    """The error's norm, on which every variable depends, and a stiff step's costly values that have several uses."""
    steps = [program.blocks[name] for name in ("cruise", "advance", "save") if name in program.blocks]
    nodes = ordered(value for step in steps for value in step.values())
    roundings = (node for node in nodes if node.op == Op.CAST and node.dtype == ROUGH)
    norms = {node for node in roundings if len(ordered([node])) >= _WORTH_KEEPING}
    return norms.union(*map(_costly_and_shared, steps)) if stiff_states > _FEW_STATES else norms


def with_barriers(rule: Rule, kept: set[Node], row: Any) -> Rule:
    """On a CPU, XLA drops `optimization_barrier` before it fuses. But it never repeats a division, even one by 1."""
    if not kept:
        return rule
    one = jnp.minimum(row + 1, 1)  # for each row, or else XLA would multiply by the reciprocal

    def divided(node: Node, args: list[Any]) -> Any:
        result = rule(node, args)
        return result / one.astype(result.dtype) if node in kept else result

    return divided


def _costly_and_shared(block: Block) -> set[Node]:
    nodes = ordered(block.values())
    uses = Counter([*block.values(), *(arg for node in nodes for arg in node.args)])
    kept: set[Node] = set()
    repeated: dict[Node, int] = {}  # a bit for each operation that a use of the node would repeat
    for index, node in enumerate(nodes):
        repeated[node] = 1 << index if node.args else 0
        for arg in node.args:
            repeated[node] |= repeated[arg]
        if uses[node] > 1 and node.dtype in (REAL, ROUGH) and repeated[node].bit_count() >= _WORTH_KEEPING:
            kept.add(node)
            repeated[node] = 0
    return kept
