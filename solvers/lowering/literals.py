"""Passes a kernel's constant doubles among its arguments.

An instruction holds only a double's high word, so any other takes two more instructions at each use, or two registers.
An argument takes one instruction.
"""

from __future__ import annotations

import dataclasses
from collections import Counter

from solvers.lowering.lower import Lowered
from solvers.tracing.graph import Node, make, ordered
from solvers.tracing.operations import REAL, Op

_MOST_ARGUMENTS = 480  # of 8 bytes, which leaves a few for the loop within CUDA's 4 KiB


def with_literals_passed(lowered: Lowered) -> Lowered:
    program, values = lowered.program, lowered.values
    if program.dtype != "float64":
        return lowered
    uses = Counter(arg for node in ordered(program.expressions()) for arg in node.args if _has_low_word(arg))
    taken = sum(map(len, [*values.values(), lowered.tables, lowered.columns, program.outputs]))
    passed = [literal for literal, _ in uses.most_common(max(_MOST_ARGUMENTS - taken, 0))]
    leaves = {literal: make(Op.VALUE, (), i, REAL, 1) for i, literal in enumerate(passed, len(values[REAL]))}
    return dataclasses.replace(lowered, values={**values, REAL: [*values[REAL], *passed]}, passed_literals=leaves)


def _has_low_word(node: Node) -> bool:
    return node.op == Op.CONST and node.dtype == REAL and node.size == 1 and bool(node.values.view("u8")[0] % 2**32)
