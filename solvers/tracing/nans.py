"""Finds where a comparison would swallow a parameter's NaN, which arithmetic would have passed on to the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.tracing.graph import Node, any_of, apply, const, fold, ordered, where
from solvers.tracing.operations import BOOL, COMPARISONS, REAL, Op

_NO = const(False, BOOL)


class _Taint(NamedTuple):
    is_fixed: bool  # it reads neither time nor state
    is_nan: Node = _NO  # these two are in terms of the parameters
    swallowed: Node = _NO


def swallows_nan(expressions: Sequence[Node]) -> Node:
    """Whether a result hangs on a comparison with a single number that is NaN from the start.

    A model that tests for NaN first is left alone, and so is an array that is padded with it and compared as a whole.
    """
    if not any(node.op in COMPARISONS for node in ordered(expressions)):
        return _NO
    return any_of(taint.swallowed for taint in fold(expressions, _rule))


def _rule(node: Node, args: list[_Taint]) -> _Taint:
    is_fixed = node.op != Op.VARIABLE and all(arg.is_fixed for arg in args)
    is_nan, swallowed = any_of(arg.is_nan for arg in args), any_of(arg.swallowed for arg in args)
    known = [x for x, arg in zip(node.args, args, strict=True) if arg.is_fixed and x.size == 1]
    if node.op in COMPARISONS:
        a, b = node.args
        return _Taint(is_fixed, _NO, swallowed if a is b or b.equals(np.inf) else swallowed | is_nan)
    if node.op == Op.WHERE and node.args[0] in known:
        test, (choice, yes, no) = node.args[0], args
        is_nan, swallowed = where(test, yes.is_nan, no.is_nan), where(test, yes.swallowed, no.swallowed)
        swallowed = swallowed | choice.swallowed
    elif node.op == Op.WHERE:
        is_nan = args[1].is_nan & args[2].is_nan
    elif node.op in (Op.AND, Op.OR) and node.dtype == BOOL:
        for x, arg in zip(node.args, args, strict=True):
            if x in known:  # it may settle the matter alone
                swallowed = arg.swallowed | (swallowed & (x if node.op == Op.AND else ~x))
    if node.op in (Op.FMAX, Op.FMIN) or node.dtype != REAL:
        is_nan = _NO
    elif is_fixed:
        is_nan = apply(Op.NE, node, node) if node.size == 1 and node.op != Op.CONST else _NO
    return _Taint(is_fixed, is_nan, swallowed)
