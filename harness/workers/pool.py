"""Worker processes that compile side by side, and take turns at being timed while all the others are paused."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import ParamSpec

from harness.peers import PEERS
from harness.results.loading import ROOT
from harness.workers.entrants import Entrant
from harness.workers.worker import Stopped, Worker
from solvers.cache import cache_folder

__all__ = ["TIMEOUT", "Options", "Pool", "one_at_a_time", "open_pool", "python_path", "require_workers"]

P = ParamSpec("P")
CACHES = (
    "ODEFLEET_CACHE",
    "CUBIE_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "JAX_COMPILATION_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
TIMEOUT = 300.0  # seconds after which, by default, a compilation or a solve has hung
SETTLE = 0.003  # seconds for a pause to take hold


@dataclass(frozen=True)
class Options:
    jobs: int = 1  # workers alive at once
    timeout: float = TIMEOUT
    time_limit: float | None = None  # seconds after which every worker raises `Stopped`
    modules: Mapping[str, str] = field(default_factory=lambda: PEERS)  # of each contender that is not ours
    keep_caches: bool = False  # otherwise each worker compiles from nothing


def python_path(*first: Path) -> str:
    """Puts this copy of odefleet before any `problems.py` or `solvers.py` on the user's path."""
    return os.pathsep.join(filter(None, [*map(str, first), str(ROOT), os.environ.get("PYTHONPATH")]))


def require_workers() -> None:
    if not hasattr(signal, "SIGSTOP"):
        raise ValueError(
            "checks and benchmarks need SIGSTOP and inherited sockets, which Windows lacks; use WSL. "
            "solve and doctor work here"
        )


def one_at_a_time(function: Callable[P, None]) -> Callable[P, None]:
    """For the threads that drive the workers to report through."""
    lock = threading.Lock()

    def alone(*arguments: P.args, **keywords: P.kwargs) -> None:
        with lock:
            function(*arguments, **keywords)

    return alone


@contextlib.contextmanager
def open_pool(options: Options) -> Iterator[Pool]:
    """Leaving the block ends every worker."""
    require_workers()
    with (
        tempfile.TemporaryDirectory(prefix="odefleet-", ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(options.jobs) as threads,
    ):
        pool = Pool(options, Path(folder), threads)
        timer = threading.Timer(options.time_limit or 0, pool.stop.set)
        try:
            if options.time_limit is not None:
                timer.start()
            yield pool
        finally:
            timer.cancel()
            pool.stop.set()


class Pool:
    """Keeps the workers out of each other's timings. Each worker is driven by one of `threads`."""

    def __init__(self, options: Options, shared: Path, threads: ThreadPoolExecutor) -> None:
        self.options, self.threads = options, threads
        self.shared = shared  # a folder for what the workers have in common
        self.stop = threading.Event()
        self._turn = threading.RLock()  # held by whoever times, or warms up on the GPU
        self._roster = threading.RLock()  # held by whoever times, and for a moment to start or kill a process
        self._workers: set[Worker] = set()
        self._dying: set[Worker] = set()  # giving up a GPU takes a while, and would disturb a timing

    @contextlib.contextmanager
    def started(self, entrant: Entrant, caches: Path | None = None) -> Iterator[Worker]:
        """A worker that holds this contender. Raises `Unsupported` if it is not available."""
        with self.worker(entrant.device, caches=caches) as worker:
            worker.call("start", entrant, self.options.modules)
            yield worker

    @contextlib.contextmanager
    def worker(self, device: str, library: Sequence[Path] = (), caches: Path | None = None) -> Iterator[Worker]:
        """A fresh process. `library` goes first on its import path, and compiled code to `caches` if it is to last."""
        folder = Path(tempfile.mkdtemp(dir=self.shared))
        environment, gpu_turn = (
            self._environment(device, caches or folder, library),
            self._turn if device == "cuda" else None,
        )
        with self._roster:
            if self.stop.is_set():
                raise Stopped
            worker = Worker(folder / "output", cache_folder(""), environment, self.options.timeout, self.stop, gpu_turn)
            self._workers.add(worker)
        try:
            yield worker
        finally:
            with self._roster:
                self._workers.remove(worker)
                self._dying.add(worker)
                worker.kill()
            worker.wait()
            with self._roster:
                self._dying.remove(worker)
                worker.close()
                shutil.rmtree(folder, ignore_errors=True)

    @contextlib.contextmanager
    def quiet(self, worker: Worker) -> Iterator[None]:
        """Pause every other worker, with its compilers, and stop its clock."""
        with self._turn, self._roster:
            for dying in self._dying:
                dying.wait()
            others = self._workers - {worker}
            for other in others:
                other.pause()
            try:
                time.sleep(SETTLE if others else 0)
                yield
            finally:
                for other in others:
                    other.resume()

    def _environment(self, device: str, folder: Path, library: Sequence[Path]) -> dict[str, str]:
        environment = {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # number the GPUs as nvidia-smi does
            **os.environ,
            "PYTHONPATH": python_path(*library),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        if not self.options.keep_caches:
            environment.update({name: str(folder / name.lower()) for name in CACHES})
            environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
        if self.options.jobs > 1:
            environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the other cores have workers of their own
        if device == "cpu":
            environment.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
        return environment
