"""Tells a path that no numbers take, as after `if t < 1: ... elif t >= 1: ...`, so that its errors do not count."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from solvers.tracing.graph import Node
from solvers.tracing.operations import Op


def _facts(test: Node, holds: bool) -> list[list[tuple[Node, Node]]]:
    """The ways in which the test can come out so, each as pairs of a smaller and a larger value."""
    if test.op in (Op.LT, Op.LE):
        return [[(test.args[0], test.args[1]) if holds else (test.args[1], test.args[0])]]
    if test.op == Op.NOT:
        return _facts(test.args[0], not holds)
    if test.op in (Op.AND, Op.OR):
        first, second = (_facts(arg, holds) for arg in test.args)
        ways = [a + b for a in first for b in second] if holds == (test.op == Op.AND) else first + second
        return ways if len(ways) <= 16 else [[]]
    return [[]]


def _is_consistent(pairs: list[tuple[Node, Node]]) -> bool:
    if any((large, small) in pairs for small, large in pairs):
        return False
    for x in {node for pair in pairs for node in pair if node.op != Op.CONST}:
        low = max((a.values[0] for a, b in pairs if b is x and a.op == Op.CONST), default=-math.inf)
        high = min((b.values[0] for a, b in pairs if a is x and b.op == Op.CONST), default=math.inf)
        if low >= high:
            return False
    return True


def is_impossible(taken: Mapping[Node, bool]) -> bool:
    """Whether only NaN, or a value right on a threshold, could give these outcomes."""
    tests = [_facts(test, holds) for test, holds in taken.items()]

    def extended(known: list[tuple[Node, Node]], index: int) -> Iterator[bool]:
        if _is_consistent(known):
            if index == len(tests):
                yield True
                return
            for way in tests[index]:
                yield from extended(known + way, index + 1)

    return not any(extended([], 0))
