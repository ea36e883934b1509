"""What every back end's compilation shares: one at a time, a word on the terminal if it is long, and Ctrl-C."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 3.0
_WAIT_SECONDS = 0.2  # Windows does not interrupt a wait for a lock


class Lock:
    """Re-entrant, and free in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.held = threading.RLock()


ONE_AT_A_TIME = Lock()  # the frameworks' imports and compilers are not safe from several threads


@contextlib.contextmanager
def compiling(backend: str) -> Iterator[None]:
    with ONE_AT_A_TIME.held:
        if sys.stderr is None or not sys.stderr.isatty():
            yield
            return
        start = time.monotonic()
        notice = threading.Timer(_QUIET_SECONDS, _say, [f"odefleet: compiling the model for {backend}..."])
        notice.daemon = True
        notice.start()
        try:
            yield
        finally:
            notice.cancel()
        if (seconds := time.monotonic() - start) > _QUIET_SECONDS:
            _say(f"odefleet: compiled in {seconds:.0f} s")


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def interruptibly(function: Callable[[], T], stop: Callable[[], None] | None = None) -> T:
    """Runs native code on another thread, since Python notices Ctrl-C only between its own instructions.

    After Ctrl-C, `stop` asks the function to end and that is waited for. Without one, it is left to end by itself.
    """
    if threading.current_thread() is not threading.main_thread():
        return function()
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name="odefleet", daemon=True)
    try:
        thread.start()
        _wait_for(outcome)
    except BaseException:
        if stop and thread.ident:
            stop()
            _wait_for(outcome)
        raise
    return outcome.result()


def _wait_for(outcome: Future[T]) -> None:
    while not wait([outcome], _WAIT_SECONDS).done:
        pass
