"""The parent's side of a worker: a process that can be paused, asked for a step, and killed."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from harness.workload import Unsupported, Workload

__all__ = ["FirstSolve", "Stopped", "Worker", "WorkerError", "WorkerHung", "WorkerLost"]

POLL = 0.2  # seconds between looks at the clock while waiting for an answer
GPU_TURN = 15.0  # seconds after which a first run on the GPU is taken to be compiling, and gives up its turn


class Stopped(Exception):
    """The run was interrupted or reached its time limit."""


class WorkerError(Exception):
    """A step failed. Unless this is a `WorkerLost`, it raised in the worker, which lives on."""


class WorkerLost(WorkerError):
    """The worker crashed or hung."""


class WorkerHung(WorkerLost):
    """It gave no answer in time, and was killed."""

    def __init__(self, step: str, timeout: float) -> None:
        super().__init__(f"hung: no answer to '{step}' within {timeout:.0f} s")
        self.step = step


class FirstSolve(NamedTuple):
    """Seconds for each step, the peak memory, and the method that ran."""

    loading: float
    building: float
    running: float
    downloading: float
    peak_bytes: int | None
    method: str

    @property
    def seconds(self) -> float:
        return self.loading + self.building + self.running + self.downloading


class Worker:
    """One `harness.workers.session` process. A step that takes over `timeout` seconds has hung."""

    def __init__(
        self,
        log: Path,
        references: Path,
        environment: Mapping[str, str],
        timeout: float,
        stop: threading.Event,
        gpu_turn: contextlib.AbstractContextManager[object] | None,
    ) -> None:
        self.timeout, self._log, self._stop, self._gpu_turn = timeout, log, stop, gpu_turn
        self._lost: tuple[float, float | None] = (0.0, None)  # seconds spent paused; when the present pause began
        ours, theirs = socket.socketpair()
        with theirs, log.open("wb") as output:
            # -P keeps the working directory off the import path. A group of its own shields it from Ctrl-C.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "harness.workers.session", str(theirs.fileno()), str(references)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                process_group=0,
            )
        self._connection = Connection(ours.detach())

    def clock(self) -> float:
        """Seconds, standing still while this worker is paused."""
        lost, since = self._lost
        return (time.monotonic() if since is None else since) - lost

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)
        self._lost = (self._lost[0], time.monotonic())

    def resume(self) -> None:
        self._lost = (time.monotonic() - self.clock(), None)
        self._signal(signal.SIGCONT)

    def call(self, step: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Run a method of `session.Session` and return its result."""
        self.send(step, *arguments)
        return self.receive(step, timeout or self.timeout)

    def solve(self, workload: Workload, run_limit: float | None = None) -> FirstSolve:
        """Take a workload through every step once. `run_limit` replaces the timeout for the run alone."""
        limit = run_limit or self.timeout
        self.call("release")
        loading, building = self._seconds("load", workload), self._seconds("build")
        # Pausing a process does not stop the kernels that it has queued, so runs on a GPU take turns with timings.
        with self._gpu_turn or contextlib.nullcontext():
            start = self.clock()
            self.send("first_run")
            if self._gpu_turn:
                self.answers_within(min(limit, GPU_TURN))
        peak_bytes = self.receive("first_run", limit, since=start)
        running = self.clock() - start
        downloading = self._seconds("download")  # the first one may compile a copy
        return FirstSolve(loading, building, running, downloading, peak_bytes, self.call("method"))

    def _seconds(self, step: str, *arguments: Any) -> float:
        start = self.clock()
        self.call(step, *arguments)
        return self.clock() - start

    def send(self, step: str, *arguments: Any) -> None:
        if self._stop.is_set():
            raise Stopped
        with contextlib.suppress(OSError):  # `receive` reports a worker that has died
            self._connection.send((step, arguments))

    def answers_within(self, timeout: float) -> bool:
        deadline = self.clock() + timeout
        while not self._connection.poll(POLL):
            if self._stop.is_set():
                raise Stopped
            if self._process.poll() is not None:  # a child of its own may keep the socket open
                raise WorkerLost(self._death())
            if self.clock() > deadline:
                return False
        return True

    def receive(self, step: str, timeout: float, since: float | None = None) -> Any:
        if not self.answers_within(timeout - (0 if since is None else self.clock() - since)):
            self.kill()
            raise WorkerHung(step, timeout)
        try:
            kind, value = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerLost(self._death()) from None
        if kind != "result":
            raise (Unsupported if kind == "unsupported" else WorkerError)(value)
        return value

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def wait(self) -> None:
        self._process.wait()

    def close(self) -> None:
        self._connection.close()

    def _death(self) -> str:
        try:
            code = self._process.wait(10)
        except subprocess.TimeoutExpired:
            return "crashed: it closed its connection"
        cause = f"exit status {code}" if code >= 0 else signal.Signals(-code).name
        hint = " (most likely out of memory)" if code == -signal.SIGKILL else ""
        last_words = self._log.read_text(errors="replace").strip().splitlines()[-1:]
        return ": ".join([f"crashed with {cause}{hint}", *last_words])

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
