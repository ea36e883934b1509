"""Worker processes that compile side by side, and take turns at being timed while all the others are paused."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from harness.results.loading import ROOT
from harness.workload import Unsupported, Workload

__all__ = [
    "TIMEOUT",
    "Pool",
    "Stopped",
    "Worker",
    "WorkerError",
    "WorkerHung",
    "WorkerLost",
    "open_pool",
    "python_path",
    "require_workers",
]

CACHES = (
    "ODEFLEET_CACHE",
    "CUBIE_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
TIMEOUT = 300.0  # seconds after which, by default, a compilation or a solve has hung
POLL = 0.2  # seconds between looks at the clock while waiting for an answer
GPU_TURN = 15.0  # seconds after which a first run on the GPU is taken to be compiling, and gives up its turn
SETTLE = 0.003  # seconds for a pause to take hold


class Stopped(Exception):
    """The run was interrupted or reached its time limit."""


class WorkerError(Exception):
    """A call raised in the worker, which lives on."""


class WorkerLost(Exception):
    """The worker crashed or hung."""


class WorkerHung(WorkerLost):
    """It gave no answer in time, and was killed."""


class FirstSolve(NamedTuple):
    """Seconds for each step, and the peak memory as a field of a `Record`."""

    loading: float
    building: float
    running: float
    memory: dict[str, Any]


def python_path(*first: Path) -> str:
    """Puts this copy of odefleet before any `problems.py` or `solvers.py` on the user's path."""
    return os.pathsep.join(filter(None, [*map(str, first), str(ROOT), os.environ.get("PYTHONPATH")]))


def require_workers() -> None:
    if not hasattr(signal, "SIGSTOP"):
        raise ValueError(
            "checks and benchmarks need SIGSTOP and inherited sockets, which Windows lacks; use WSL. "
            "solve and doctor work here"
        )


@contextlib.contextmanager
def open_pool(jobs: int = 1, keep_caches: bool = False) -> Iterator[tuple[Pool, ThreadPoolExecutor]]:
    """A pool with `jobs` threads to drive its workers. Leaving the block ends them all."""
    with tempfile.TemporaryDirectory(prefix="odefleet-", ignore_cleanup_errors=True) as folder:
        pool = Pool(Path(folder), jobs > 1, keep_caches)
        with ThreadPoolExecutor(jobs) as threads:
            try:
                yield pool, threads
            finally:
                pool.stop.set()


class Pool:
    """Keeps the workers out of each other's timings. Each worker is driven by a thread of its own."""

    def __init__(self, shared: Path, parallel: bool = False, keep_caches: bool = False) -> None:
        require_workers()
        self.shared = shared  # a folder for what the workers have in common
        self.parallel, self.keep_caches = parallel, keep_caches
        self.stop = threading.Event()
        self.turn = threading.RLock()  # held by whoever times, warms up on the GPU, starts or ends a process
        self._workers: set[Worker] = set()

    @contextlib.contextmanager
    def worker(self, device: str, library: Sequence[Path] = ()) -> Iterator[Worker]:
        """A fresh process, with empty compiler caches unless they are kept. `library` goes first on its import path."""
        folder = Path(tempfile.mkdtemp(dir=self.shared))
        with self.turn:
            if self.stop.is_set():
                raise Stopped
            worker = Worker(self, folder, device, self._environment(device, folder, library))
            self._workers.add(worker)
        try:
            yield worker
        finally:
            with self.turn:
                self._workers.remove(worker)
                worker.close()
                shutil.rmtree(folder, ignore_errors=True)

    @contextlib.contextmanager
    def quiet(self, worker: Worker) -> Iterator[None]:
        """Pause every other worker, with its compilers, and stop its clock."""
        with self.turn:
            others = self._workers - {worker}
            for other in others:
                other.pause()
            try:
                time.sleep(SETTLE if others else 0)
                yield
            finally:
                for other in others:
                    other.resume()

    @contextlib.contextmanager
    def stopping_after(self, seconds: float | None) -> Iterator[None]:
        timer = threading.Timer(seconds or 0, self.stop.set)
        try:
            if seconds is not None:
                timer.start()
            yield
        finally:
            timer.cancel()

    def turn_to_run(self, device: str) -> contextlib.AbstractContextManager[object]:
        """Pausing a process does not stop the kernels that it has queued, so runs on a GPU take turns with timings."""
        return self.turn if device == "cuda" else contextlib.nullcontext()

    def _environment(self, device: str, folder: Path, library: Sequence[Path]) -> dict[str, str]:
        environment = {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # number the GPUs as nvidia-smi does
            **os.environ,
            "PYTHONPATH": python_path(*library),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        if not self.keep_caches:
            environment.update({name: str(folder / name.lower()) for name in CACHES})
            environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        if self.parallel:
            environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the other cores have workers of their own
        if device == "cpu":
            environment.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
        return environment


class Worker:
    """The parent's handle on one `harness.workers.session` process."""

    def __init__(self, pool: Pool, folder: Path, device: str, environment: Mapping[str, str]) -> None:
        self._pool, self.device = pool, device
        self._stop, self._log = pool.stop, folder / "output"
        self._lost: tuple[float, float | None] = (0.0, None)  # seconds spent paused; when the present pause began
        ours, theirs = socket.socketpair()
        with theirs, self._log.open("wb") as log:
            # -P keeps the working directory off the import path. A group of its own shields it from Ctrl-C.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "harness.workers.session", str(theirs.fileno()), str(pool.shared)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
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

    def call(self, step: str, *arguments: Any, timeout: float) -> Any:
        """Run a method of `session.Session` and return its result."""
        self.send(step, *arguments)
        return self.receive(step, timeout)

    def solve(self, workload: Workload, options: Mapping[str, Any], timeout: float) -> FirstSolve:
        """Take a workload through every step once, after `start`."""
        loading, building = self.build(workload, options, timeout)
        with self._pool.turn_to_run(self.device):
            start = self.clock()
            self.send("first_run")
            if self.device == "cuda":
                self.answers_within(min(timeout, GPU_TURN))
        memory = self.receive("first_run", timeout)
        running = self.clock() - start
        self.call("download", timeout=timeout)  # the first one may compile a copy
        return FirstSolve(loading, building, running, memory)

    def build(self, workload: Workload, options: Mapping[str, Any], timeout: float) -> tuple[float, float]:
        """Returns the seconds to load the model, and to compile it."""
        self.call("release", timeout=timeout)
        start = self.clock()
        self.call("load", workload, timeout=timeout)
        loaded = self.clock()
        self.call("build", options, timeout=timeout)
        return loaded - start, self.clock() - loaded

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

    def receive(self, step: str, timeout: float) -> Any:
        if not self.answers_within(timeout):
            self._signal(signal.SIGKILL)
            raise WorkerHung(f"hung: no answer to '{step}' within {timeout:.0f} s")
        try:
            kind, value = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerLost(self._death()) from None
        if kind != "result":
            raise (Unsupported if kind == "unsupported" else WorkerError)(value)
        return value

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.wait()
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
