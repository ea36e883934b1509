"""What the model's own code is doing at this moment, read from the call stack."""

from __future__ import annotations

import dis
import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any

_OURS = f"{Path(__file__).parents[1]}{os.sep}"


def _frames(outermost: Callable[..., Any] | None = None) -> Iterator[FrameType]:
    """The frames of other code than ours, innermost first, as far as a call of `outermost`."""
    frame: FrameType | None = sys._getframe()
    while frame and not (outermost and frame.f_code is outermost.__code__):
        if not frame.f_code.co_filename.startswith(_OURS):
            yield frame
        frame = frame.f_back


def traceback_within(outermost: Callable[..., Any]) -> TracebackType | None:
    traceback = None
    for frame in _frames(outermost):
        traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno)
    return traceback


def has_handler_within(outermost: Callable[..., Any]) -> bool:
    return any(_has_handler(frame.f_code, frame.f_lasti) for frame in _frames(outermost))


@functools.lru_cache(maxsize=4096)
def _has_handler(code: CodeType, offset: int) -> bool:
    """Whether the instruction is inside a `try`, or a `with` that may suppress errors."""
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        if entry.start <= offset < entry.end:
            first, second = (dis.opname[code.co_code[entry.target + step]] for step in (0, 2))
            if first == "PUSH_EXC_INFO" and (second != "WITH_EXCEPT_START" or "suppress" in code.co_names):
                return True
            return _has_handler(code, entry.target)
    return False


def is_formatting() -> bool:
    """Whether the innermost code is at a `%`. It would not ask for a plain number there unless it made text."""
    frame = next(_frames())
    return any(step.offset == frame.f_lasti and step.argrepr == "%" for step in dis.get_instructions(frame.f_code))


@functools.lru_cache(maxsize=1024)
def tests_identity_of_booleans(code: CodeType) -> bool:
    """Whether the code has both `is` and a literal True or False, as `x is True` and `case True` do."""
    constants = code.co_consts
    if any(x is True or x is False for x in constants) and dis.opmap["IS_OP"] in code.co_code[::2]:
        steps = list(dis.get_instructions(code))
        for index, step in enumerate(steps):
            if step.opname == "IS_OP" and any(type(x.argval) is bool for x in steps[max(index - 2, 0) : index]):
                return True
    return any(tests_identity_of_booleans(inner) for inner in constants if isinstance(inner, CodeType))


def matches_classes(code: CodeType) -> bool:
    return dis.opmap["MATCH_CLASS"] in code.co_code[::2]
