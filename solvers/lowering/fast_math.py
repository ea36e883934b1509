"""The option `fast_math`: a step's float32 functions of the state, as a GPU's approximate instructions.

Functions of time and the parameters alone stay exact, and so do the conditions of events and the search for switches.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

from solvers.stepping.program import Block, Program
from solvers.tracing.graph import Node, apply, fold, rebuild, stack, where
from solvers.tracing.operations import REAL, Op

_STEPS = ("cruise", "advance", "stage")
_STATES = ("u", "argument")


def _fractional_power(base: Node, exponent: Node) -> Node:
    return apply(Op.FAST_EXP2, exponent * apply(Op.FAST_LOG2, base))


def _power(base: Node, exponent: Node) -> Node:
    if exponent.op == Op.CONST and (exponent.values % 1).all():
        return _fractional_power(base, exponent)
    # Sums and products in place of choices, since the compiler would branch on a shared exponent.
    size = abs(base) + where(apply(Op.EQ, exponent, 0), 1, 0)
    rest = exponent - 2 * apply(Op.FLOOR, 0.5 * exponent)
    sign = where(apply(Op.EQ, rest, 0), 1, where(apply(Op.EQ, rest, 1), -1, math.nan))
    return where(base < 0, sign, 1) * apply(Op.FAST_EXP2, exponent * apply(Op.FAST_LOG2, size))


def _scaled(x: Node, factor: float) -> Node:
    """`factor * x`, with no further product if `x` has a shared factor already."""
    source, picks = (x.args[0], x.picks) if x.op == Op.GATHER else (x, range(x.size))
    if source.op not in (Op.MUL, Op.QUOTIENT):
        return x * factor
    pairs = [[arg[i % arg.size] for arg in source.args] for i in picks]
    if source.op == Op.MUL:
        pairs = [sorted(pair, key=lambda operand: operand.shared) for pair in pairs]
    varying, other = (stack(side) for side in zip(*pairs, strict=True))
    return varying * apply(source.op, factor, other) if other.shared else x * factor


_APPROXIMATIONS: dict[Op, Callable[..., Node]] = {
    Op.TRUEDIV: lambda a, b: a * apply(Op.FAST_RECIPROCAL, b),
    Op.FAST_RECIPROCAL: lambda x: apply(Op.ROUGH_RECIPROCAL, x),  # the error's weights, off the busy unit for functions
    Op.SQRT: lambda x: apply(Op.FAST_SQRT, x),
    Op.EXP: lambda x: apply(Op.FAST_EXP2, _scaled(x, math.log2(math.e))),
    Op.LOG: lambda x: apply(Op.FAST_LOG2, x) * math.log(2),
    Op.LOG2: lambda x: apply(Op.FAST_LOG2, x),
    Op.LOG10: lambda x: apply(Op.FAST_LOG2, x) * math.log10(2),
    Op.POW: _power,
    Op.SIN: lambda x: apply(Op.FAST_SIN, x),  # a GPU takes any angle, with an error that grows with it
    Op.COS: lambda x: apply(Op.FAST_COS, x),
}


@functools.lru_cache(maxsize=64)
def with_fast_math(program: Program) -> Program:
    if program.dtype != "float32":
        raise ValueError("backend_options['fast_math'] needs dtype='float32', since a GPU approximates only those")
    return _approximated(program, program.fractional_exponents)


def _approximated(program: Program, fractions: frozenset[Node]) -> Program:
    steps = {name: _approximated_step(block, fractions) for name, block in program.blocks.items() if name in _STEPS}
    exact = program.rolled
    rolled = exact and functools.cache(lambda: _approximated(exact(), fractions))
    return dataclasses.replace(program, blocks={**program.blocks, **steps}, rolled=rolled)


def _approximated_step(block: Block, fractions: frozenset[Node]) -> Block:
    of_state: set[Node] = set()

    def rule(node: Node, args: list[Node]) -> Node:
        if not (of_state.intersection(node.args) or (node.op == Op.VARIABLE and node.name in _STATES)):
            return node
        of_state.add(node)
        if node.op == Op.POW and node.args[1] in fractions:
            return _fractional_power(*args)
        is_approximate = node.op in _APPROXIMATIONS and node.dtype == REAL
        return _APPROXIMATIONS[node.op](*args) if is_approximate else rebuild(node, args)

    return dict(zip(block, fold(list(block.values()), rule), strict=True))
