"""Threads that help with the CPU kernel. They sleep and wake in machine code, so none ever queues for Python's lock.

Each has a bell, which is one of CPython's locks, held until someone rings it. A helper that wakes rings two more.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import time
from typing import Any

import numpy as np

from solvers.compiling import ONE_AT_A_TIME
from solvers.host_memory import aligned_bytes
from solvers.numba_kernel.llvm.builder import Function, Module
from solvers.numba_kernel.llvm.machine import Library
from solvers.numba_kernel.llvm.memory import Array, local_variable
from solvers.numba_kernel.llvm.values import Value, constant

_MOST_HELPERS, _PAGE = 1023, 4096
# The crew's 64-bit words: how many helpers are wanted and at work, the job, and each helper's three.
_WANTED, _BUSY, _KERNEL, _WORDS, _REALS, _SIZE, _HELPERS = range(7)
_BELL, _RUNG, _WORKSPACE = _EACH = range(3)
_SPINS, _LATENESS, _LONGEST_SLEEP = 2**19, 0.01, 0.02  # the second is the share of a wait that sleeping may add


class Helpers:
    """The helpers of one solve. The process has one crew, so a caller who finds it taken works alone for a while."""

    def __init__(self, kernel: int, arguments: tuple[int, int, int], workspace_bytes: int, memory: object) -> None:
        """`arguments` are the kernel's words, reals and size, and `memory` keeps alive all that it touches."""
        self._job, self._memory = (kernel, *arguments), [memory]
        self._stride = -(-workspace_bytes // _PAGE) * _PAGE  # so that no two threads write to one line of the cache
        self._crew: _Crew | None = None
        self._count = 0

    def __enter__(self) -> Helpers:
        return self

    def __exit__(self, *_: object) -> None:
        if self._crew:
            try:
                self.wait()
            finally:
                self._crew.lock.release()

    def grow_to(self, count: int) -> bool:
        """Whether there are now that many."""
        count = min(count, _MOST_HELPERS)
        if count <= self._count:
            return True
        if not self._crew:
            crew = _crew_of(os.getpid())  # threads do not survive a fork
            if not crew.lock.acquire(blocking=False):
                return False
            self._crew = crew
            crew.dismiss()  # in case Ctrl-C cut the last caller's wait short
            crew.words[_KERNEL:_HELPERS], crew.memory = self._job, self._memory
        workspaces = aligned_bytes((count - self._count) * self._stride, _PAGE)
        self._memory.append(workspaces)
        self._crew.wake(self._count, range(start := workspaces.ctypes.data, start + len(workspaces), self._stride))
        self._count = count
        return True

    def wait(self) -> None:
        if self._crew:
            self._crew.dismiss()


class _Crew:
    def __init__(self) -> None:
        self.lock, self._started, self._native = threading.Lock(), 0, _Native()
        self.words = np.zeros(_HELPERS + len(_EACH) * _MOST_HELPERS, np.int64)
        self.memory: object = None  # of the job that helpers may be at
        self._address, self._workspaces = self.words.ctypes.data, self.words[_HELPERS + _WORKSPACE :: len(_EACH)]

    def wake(self, first: int, workspaces: range) -> None:
        count = first + len(workspaces)
        for number in range(self._started, count):
            self._native.hang_bell(self._address, number)
            self._started += 1  # first, so that no Ctrl-C can leave two helpers with one number
            threading.Thread(target=self._serve, name=f"odefleet-{number}", args=[number], daemon=True).start()
        self._workspaces[first:count] = workspaces
        self._native.want(self._address, first, count)

    def dismiss(self) -> None:
        """Waits for the helpers that have begun, and for no others."""
        start, spins = time.perf_counter(), _SPINS
        while self.memory and self._native.dismiss(self._address, spins):
            time.sleep(min(_LATENESS * (time.perf_counter() - start), _LONGEST_SLEEP))
            spins = 0
        self.memory = None

    def _serve(self, number: int) -> None:
        self._native.serve(self._address, number)


@functools.cache
def _crew_of(process: int) -> _Crew:
    with ONE_AT_A_TIME.held:
        return _Crew()


class _Native:
    """Functions of the crew's address and of numbers."""

    def __init__(self) -> None:
        module = Module()
        for write in (_write_hang_bell, _write_serve, _write_want, _write_dismiss):
            function = Function(module)
            write(_Words(function))
            module.define(function, "i64", write.__name__.removeprefix("_write_"))
        self._library = Library(module)
        self.hang_bell, self.serve, self.dismiss = (self._bound(name, 2) for name in ("hang_bell", "serve", "dismiss"))
        self.want = self._bound("want", 3)

    def _bound(self, name: str, arguments: int) -> Any:
        return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (arguments + 1))(self._library.address(name))


class _Words:
    """The crew's words, as a function's first parameter. Every thread sees all accesses in one order."""

    def __init__(self, function: Function) -> None:
        self.function, self._memory = function, Array(function, function.parameter("i64*"), "int64")

    def read(self, word: Value | int) -> Value:
        return self.function.value("int64", 1, f"load atomic i64, {self._place(word)} seq_cst, align 8")

    def change(self, word: Value | int, how: str, number: Value | int) -> Value:
        """Gives the old value."""
        operand = self.function.integer(number).typed
        return self.function.value("int64", 1, f"atomicrmw {how} {self._place(word)}, {operand} seq_cst")

    def wait_for_bell(self, helper: Value) -> None:
        blocks = constant(self.function, 1, "int32")
        self.function.call_external("PyThread_acquire_lock", [self.read(_of(helper, _BELL)), blocks], "int32")

    def ring(self, first: Value, stop: Value) -> None:
        with (
            self.function.loop(first, stop) as helper,
            self.function.only_if(helper < self.read(_WANTED)),
            self.function.only_if(self.change(_of(helper, _RUNG), "xchg", 1).equals(0)),
        ):
            self.function.call_procedure("PyThread_release_lock", self.read(_of(helper, _BELL)))

    def _place(self, word: Value | int) -> str:
        return f"i64* {self._memory.shifted(word).pointer}"


def _of(helper: Value, word: int) -> Value:
    return helper * len(_EACH) + (_HELPERS + word)


def _write_hang_bell(words: _Words) -> None:
    function, helper = words.function, words.function.value_parameter("int64")
    words.change(_of(helper, _BELL), "xchg", function.call_external("PyThread_allocate_lock", [], "int64"))
    words.wait_for_bell(helper)  # a new lock is free, so this takes it at once
    function.leave(helper)


def _write_serve(words: _Words) -> None:
    function, helper = words.function, words.function.value_parameter("int64")
    with function.as_long_as(lambda: constant(function, True, "bool")):
        words.wait_for_bell(helper)
        words.change(_of(helper, _RUNG), "xchg", 0)
        words.change(_BUSY, "add", 1)  # first, so that the caller cannot leave between the test and the work
        with function.only_if(helper < words.read(_WANTED)):
            words.ring(helper * 2 + 2, helper * 2 + 4)
            given = [words.read(word) for word in (_WORDS, _of(helper, _WORKSPACE), _REALS, _SIZE)]
            arguments = [*given, function.integer(2**31), function.integer(False)]
            kinds = ", ".join(argument.type for argument in arguments)
            kernel = function.named(f"inttoptr {words.read(_KERNEL).typed} to i64 ({kinds})*")
            function.named(f"call i64 {kernel}({', '.join(argument.typed for argument in arguments)})")
        words.change(_BUSY, "sub", 1)
    function.leave(helper)


def _write_want(words: _Words) -> None:
    before, count = (words.function.value_parameter("int64") for _ in range(2))
    words.change(_WANTED, "xchg", count)
    words.ring(before, before * 2 + 2)  # those whom no new helper will ring
    words.function.leave(count)


def _write_dismiss(words: _Words) -> None:
    function = words.function
    spins = local_variable(function.value_parameter("int64"))
    words.change(_WANTED, "xchg", 0)
    with function.as_long_as(lambda: (words.read(_BUSY) > 0) & (spins.load() > 0)):
        spins.store(0, spins.load() - 1)
    function.leave(words.read(_BUSY))
