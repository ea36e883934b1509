"""Python's `if` on traced values: run the function once per path, then merge the results with selects."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from solvers.tracing.graph import Node, where
from solvers.tracing.operations import Op

MOST_PATHS = 256


@dataclass
class _Run:
    taken: dict[Node, bool]
    paths: int  # known so far
    met: list[Node] = field(default_factory=list)


_RUN: ContextVar[_Run] = ContextVar("run")


def decide(condition: Node) -> bool:
    """Which way this run goes. A new condition goes the false way first, which also ends a `while` loop."""
    if condition.op == Op.CONST:
        return bool(condition.values[0])
    run = _RUN.get()
    if condition not in run.taken:
        run.taken[condition] = False
        run.met.append(condition)
        if run.paths + len(run.met) > MOST_PATHS:
            raise TypeError(
                f"its branches and loops on traced values give more than {MOST_PATHS} paths; "
                "write `np.where(test, a, b)` for an `if`, and give a loop a fixed number of rounds"
            )
    return run.taken[condition]


def in_branch() -> bool:
    return bool(_RUN.get().taken)


def explore(function: Callable[[], Node | None]) -> Node | None:
    """The merged result of every path. A path may give None, which becomes NaN."""
    paths = 1

    def follow(taken: dict[Node, bool]) -> Node | None:
        nonlocal paths
        run = _Run(dict(taken), paths)
        token = _RUN.set(run)
        try:
            result = function()
        finally:
            _RUN.reset(token)
        paths += len(run.met)
        for count in reversed(range(len(run.met))):
            condition = run.met[count]
            other = follow({**taken, **dict.fromkeys(run.met[:count], False), condition: True})
            if other is not None or result is not None:
                yes, no = (float("nan") if x is None else x for x in (other, result))
                result = where(condition, yes, no)
        return result

    return follow({})
