"""Python's control flow on traced values: run the function once per path, then merge the results with selects.

An error that Python would raise for some values is one more branch, wherever the model could catch it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

from solvers.tracing import frames
from solvers.tracing.feasibility import is_impossible
from solvers.tracing.graph import Node, ordered, where
from solvers.tracing.operations import Op

MOST_PATHS = 256
FEW_PATHS = 8  # with more, it pays to rewrite the source
MOST_RESTARTS = 16
MERGED_CHOICES = "merged choices"  # a lesson: whether to run both sides of simple choices in one call
KEPT = "kept:"  # begins the name of a variable that stands for what an earlier call left behind
TWIN = "\0"  # ends a name that something else has too
_TOO_MANY_PATHS = (
    f"its branches and loops on traced values give more than {MOST_PATHS} paths; "
    "write `np.where(test, a, b)` for an `if` or a `try`, and give a loop a fixed number of rounds"
)


def keeping(what: str) -> str:
    return (
        f"it keeps {what.replace(TWIN, '')} between calls, but a model must depend on its arguments alone; make that a "
        "state, and change it in the right-hand side or in an event's action"
    )


@dataclass
class Run:
    """One call of the function."""

    taken: dict[Node, bool]
    paths: int  # known so far
    lessons: dict[Hashable, Any]  # what earlier calls showed about the function; a new one restarts the exploration
    met: list[Node] = field(default_factory=list)
    errors: dict[Node, Exception] = field(default_factory=dict)  # what Python raises where a condition holds
    required: list[Node] = field(default_factory=list)
    choices: list[tuple[Node | bool, bool]] = field(default_factory=list)  # tests and sides; see `merging`
    refusal: TypeError | None = None
    learnt: bool = False
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    surroundings: Any = None  # see `rebinding`


_RUN: ContextVar[Run] = ContextVar("run")


def current() -> Run:
    """The call in progress. Outside any, one that nothing remembers."""
    return _RUN.get(None) or Run({}, 1, {})


def learn(topic: Hashable, lesson: Any = True) -> None:
    run = current()
    if run.lessons.get(topic) != lesson:
        run.lessons[topic], run.learnt = lesson, True


def refuse(message: str) -> NoReturn:
    """Give up on the trace, even if the model catches the error."""
    run = current()
    run.refusal = TypeError(message).with_traceback(frames.traceback_within(_call))
    raise TypeError(message)


def decide(condition: Node) -> bool:
    """Which way this run goes. A new condition goes the false way first, which also ends a `while` loop."""
    if condition.op == Op.CONST:
        return bool(condition.values[0])
    run = _RUN.get()
    if condition not in run.taken:
        run.taken[condition] = False
        run.met.append(condition)
        paths = run.paths + len(run.met) - len(run.errors)
        if paths > FEW_PATHS and MERGED_CHOICES not in run.lessons:
            learn(MERGED_CHOICES)
        if paths > MOST_PATHS:
            refuse(_TOO_MANY_PATHS)
    return run.taken[condition]


def in_branch() -> bool:
    return bool(current().taken)


def guard() -> Node | None:
    """Where Python would run this code, if both sides of a choice are running."""
    tests = [test if side else ~test for test, side in current().choices if isinstance(test, Node)]
    return functools.reduce(operator.and_, tests) if tests else None


def in_try() -> bool:
    """Whether the model might catch an error raised here."""
    return frames.has_handler_within(_call)


def may_raise(condition: Node, error: Exception) -> None:
    """Python raises `error` where `condition` holds. If nothing catches it, the graph's infinity or NaN stands."""
    if in_try():
        run = current()
        if run.taken.get(condition, True):
            run.errors[condition] = error
        if decide(condition):
            raise error


def require(condition: Node, error: Exception) -> None:
    """Python raises `error` unless `condition` holds. Unless the model catches it, the whole result is NaN."""
    may_raise(~condition, error)
    running = guard()
    current().required.append(condition if running is None else condition | ~running)


class _Restart(Exception):
    """The function must be traced in another way."""


class _Uncaught(Exception):
    """The path ends in the error that `may_raise` began it with."""


def _call(function: Callable[[], Node | None], run: Run) -> Node | None:
    token = _RUN.set(run)
    try:
        result = function()
        for task in run.afterwards:
            task()
    except Exception as error:
        if not (run.learnt or run.refusal):
            is_implied = run.taken and error in run.errors.values()
            if is_implied and not run.met:
                raise _Uncaught from error
            if not (is_implied or is_impossible(run.taken)):
                raise
        result = None
    finally:
        _RUN.reset(token)
    if run.learnt:
        raise _Restart
    if run.refusal:
        raise run.refusal
    if result is None or not run.required:
        return result
    return where(functools.reduce(operator.and_, dict.fromkeys(run.required)), result, float("nan"))


def _merge_paths(function: Callable[[], Node | None], lessons: dict[Hashable, Any]) -> Node | None:
    paths = 1

    def follow(taken: dict[Node, bool]) -> Node | None:
        nonlocal paths
        run = Run(dict(taken), paths, lessons)
        result = _call(function, run)
        paths += sum(condition not in run.errors for condition in run.met)
        for count in reversed(range(len(run.met))):
            condition = run.met[count]
            try:
                other = follow({**taken, **dict.fromkeys(run.met[:count], False), condition: True})
            except _Uncaught:
                if condition in run.errors:
                    continue
                other = None
            paths += condition in run.errors
            if paths > MOST_PATHS:
                raise TypeError(_TOO_MANY_PATHS)
            if other is not None or result is not None:
                yes, no = (float("nan") if x is None else x for x in (other, result))
                result = where(condition, yes, no)
        return result

    return follow({})


def explore(function: Callable[[], Node | None]) -> Node | None:
    """The merged result of every path. A path may give None, which becomes NaN."""
    lessons: dict[Hashable, Any] = {}
    merging_failed: Exception | None = None
    for _ in range(MOST_RESTARTS):
        try:
            result = _merge_paths(function, lessons)
        except _Restart:
            continue
        except Exception as error:
            if not lessons.get(MERGED_CHOICES):
                raise merging_failed if merging_failed and str(error) == _TOO_MANY_PATHS else error  # noqa: B904
            lessons[MERGED_CHOICES], merging_failed = False, error  # a merged number may have been a count
            continue
        for node in ordered([result]) if lessons and result is not None else ():
            if node.op == Op.VARIABLE and node.name.startswith(KEPT):
                raise TypeError(keeping(node.name.removeprefix(KEPT)))
        return result
    raise TypeError(keeping("more and more"))
