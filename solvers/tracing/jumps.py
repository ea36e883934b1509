"""Where each operation stops being smooth."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from solvers.tracing.graph import Node, apply, where
from solvers.tracing.operations import BOOL, COMPARISONS, MEANING, REAL, Op, complete, named


class Switch(NamedTuple):
    """An operation keeps to one smooth branch until `x` has risen by `up` or fallen by `down`."""

    x: Node
    up: Node
    down: Node
    at_zero: bool = False  # whether that is all there is to it


class _Rule(NamedTuple):
    switches: Callable[..., Sequence[Switch]] = lambda *_: ()  # given the arguments
    jumps_with: tuple[int, ...] = ()  # the arguments through which the value can jump, and not merely bend


def _at_zero(x: Node) -> Switch:
    return Switch(x, where(x <= 0, -x, np.inf), where(x >= 0, x, np.inf), at_zero=True)


def _where_equal(a: Node, b: Node) -> list[Switch]:
    never = a is b or a.dtype != REAL or any(x.equals(np.inf) or x.equals(-np.inf) for x in (a, b))
    return [] if never else [_at_zero(a - b)]


def _at_whole_numbers(x: Node) -> list[Switch]:
    below = apply(Op.FLOOR, x)
    return [Switch(x, below + 1 - x, x - below)]


def _at_multiples(a: Node, b: Node) -> list[Switch]:
    share = apply(Op.FMOD, a, b) / abs(b)
    below = where(a < 0, share + 1, share)
    return [Switch(a / abs(b), 1 - below, below)]


_SMOOTH = named(
    "add sub mul truediv quotient neg sqrt exp expm1 log log2 log10 log1p pow hypot "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc"
)
_RULES = complete(
    {
        **dict.fromkeys((*_SMOOTH, Op.AND, Op.OR, Op.XOR, Op.NOT), _Rule()),
        **dict.fromkeys((*COMPARISONS, Op.MAXIMUM, Op.MINIMUM, Op.FMAX, Op.FMIN), _Rule(_where_equal)),
        # These two switch when the comparisons in their first argument do, and make numbers of them.
        **dict.fromkeys((Op.WHERE, Op.CAST), _Rule(jumps_with=(0,))),
        Op.ABS: _Rule(lambda x: [_at_zero(x)]),
        Op.FLOOR: _Rule(_at_whole_numbers, (0,)),
        Op.FMOD: _Rule(_at_multiples, (0, 1)),
        Op.COPYSIGN: _Rule(lambda a, b: [_at_zero(a), _at_zero(b)], (1,)),
        Op.ATAN2: _Rule(lambda y, x: [_at_zero(y)]),  # a model rarely lets the cut show
    }
)


def switches_of(node: Node) -> Sequence[Switch]:
    return _RULES[node.op].switches(*node.args) if node.op in MEANING else ()


def may_switch(op: Op) -> bool:
    return op in MEANING and _RULES[op].switches is not _Rule().switches


def jumps_with(node: Node) -> tuple[int, ...]:
    """The arguments through which a number can jump."""
    if node.op not in MEANING or node.dtype == BOOL:
        return ()
    test = node.args[0]
    if node.op == Op.WHERE and test.op in COMPARISONS and set(test.args) == set(node.args[1:]):
        return ()  # the larger or the smaller of two
    if node.op == Op.WHERE and any(x.op == Op.CONST and np.isnan(x.values).all() for x in node.args[1:]):
        return ()  # the edge of a domain, beyond which the trajectory fails
    return _RULES[node.op].jumps_with
