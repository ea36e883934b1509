"""The child's side of a worker: it holds one contender, and does what `worker.Worker` asks, step by step.

Checks, benchmarks and recommendations all take these steps. `compare` runs them on an older `solvers` and `problems`,
so whatever needs today's is imported by the steps that judge.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import math
import os
import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

import solvers
from harness import instruments
from harness.instruments import memory, timing
from harness.peers import PEERS
from harness.workers import contenders
from harness.workers.entrants import Entrant
from harness.workload import Contender, Outcome, Solve, Unsupported, Workload

SLOWEST_REPEATED = 0.02  # seconds, of a transfer or a whole solve
SLOWEST_WHOLE_SOLVE = 0.5  # seconds, of a run; beyond this the transfers hardly count


class Session:
    """Each method is one step. Those that return a dict give fields of a `Record`."""

    contender: Contender
    solve: Solve
    workload: Workload
    outcome: Outcome

    def __init__(self, references: str) -> None:
        self.references = references  # the cache of the process that started this one

    def start(self, entrant: Entrant, modules: Mapping[str, str]) -> None:
        """Import the contender and wake the device, so that neither counts as compile time."""
        name, device = entrant.contender, entrant.device
        self.contender, self.device, self.options = contenders.load(name, modules), device, entrant.options
        if reason := self.contender.why_unavailable(device):
            raise Unsupported(reason)
        # A back end or a peer is named after its package, if it has one.
        packages = [name] if name not in modules or name in PEERS else []
        for package in dict.fromkeys((self.contender.FRAMEWORK, *packages)):
            with contextlib.suppress(ImportError):
                _wake(package, device)
        self.name = name
        gc.freeze()  # `release` then need not walk the framework's objects

    def release(self) -> None:
        """Free the last cell's memory, which would count towards the next one's peak."""
        vars(self).pop("solve", None)
        vars(self).pop("outcome", None)
        gc.collect()

    def load(self, workload: Workload) -> None:
        """Read the model, which is no part of compiling it."""
        self.workload, _ = workload, workload.benchmark

    def build(self) -> None:
        self.solve = self.contender.build(self.workload, self.device, self.options)

    def processor_time(self) -> float:
        """Of this process and its compilers."""
        return sum(os.times()[:4])

    def first_run(self) -> int | None:
        """Returns the peak memory."""
        frameworks = {self.contender.FRAMEWORK, getattr(self.solve, "caller", self.contender.FRAMEWORK)}
        # XLA's own peak cannot be reset, and compiling may have set it.
        planned = getattr(self.solve, "planned_bytes", None) if self.device == "cuda" else None
        peak = memory.watch(frameworks - {"jax"} if planned else frameworks, self.device)
        self.solve.upload()
        self.solve.run()
        return (peak() or 0) + planned if planned else peak()

    def measure(self, duration: float) -> dict[str, Any]:
        if self.workload.gradient:  # the second may take another way than the first, and compile for it
            self.solve.run()
        samples, runs = timing.sample(self.solve.run, duration)
        download, upload, whole = _median(self.download), _median(self.solve.upload), None
        if min(samples) < SLOWEST_WHOLE_SOLVE:
            if solve := getattr(self.solve, "solve", None):
                solve()
            whole = _median(solve or self._all_steps)
        return {
            "samples": _rounded(samples),
            "runs_per_sample": runs,
            "download_seconds": download,
            "upload_seconds": upload,
            "solve_seconds": whole,
        }

    def _all_steps(self) -> None:
        self.solve.upload()
        self.solve.run()
        self.solve.download()

    def measure_calls(self, duration: float) -> tuple[float, float]:
        """Seconds for a run, and for what every call adds to it: the transfers and, for ours, the preparation."""
        around = (self.solve.download, self.solve.upload, getattr(self.solve, "prepare", None))
        run = statistics.median(self.samples(duration))
        return run, sum(timing.median_of_few(call, duration) for call in around if call)

    def samples(self, duration: float) -> tuple[float, ...]:
        return _rounded(timing.sample(self.solve.run, duration)[0])

    def sample(self, runs: int) -> float:
        return timing.seconds(self.solve.run, runs)

    def download(self) -> None:
        self.outcome = self.solve.download()

    def method(self) -> str:
        return self.solve.method

    def facts(self) -> dict[str, Any]:
        """Of the last run."""
        steps = self.outcome.steps
        return {
            "saved_bytes": self.outcome.end.nbytes if self.workload.saves else None,
            "method_used": self.solve.method,
            "steps_mean": None if steps is None else float(steps.mean(dtype=float)),
            "steps_max": None if steps is None else int(steps.max()),
            "operations_per_step": getattr(self.solve, "operations_per_step", None),
        }

    def failures(self, most: int) -> tuple[int, dict[int, str]]:
        """How many rows failed in the last run, and some of them with the contender's reason."""
        ok, solution = self.outcome.ok, getattr(self.solve, "solution", None)
        failed = np.flatnonzero(~np.asarray(True if ok is None else ok))
        some = np.random.default_rng(0).permutation(failed)[:most].tolist()
        return failed.size, {row: solvers.Status(solution.status[row]).name if solution else "failed" for row in some}

    def answer(self, everything: bool = False) -> Outcome:
        """The last run's outcome. `everything` adds a back end's other outputs, and confirms its statistics."""
        solution = getattr(self.solve, "solution", None)
        if not (everything and solution):
            return self.outcome
        from harness.accuracy.outputs import outputs_of
        from harness.accuracy.statistics import confirm_statistics

        problem = self.workload.benchmark.problem
        if solution.ok.all():
            confirm_statistics(problem, self.workload.rows(), solution)
        return replace(self.outcome, outputs=outputs_of(solution, problem))

    def judge(self) -> dict[str, Any]:
        """Check the output of the last timed run."""
        from harness.accuracy import verdict_on

        own_cache = os.environ["ODEFLEET_CACHE"]
        os.environ["ODEFLEET_CACHE"] = self.references  # references are shared; compiled code is not
        try:
            return verdict_on(self.workload, self.solve.method, self.outcome)
        finally:
            os.environ["ODEFLEET_CACHE"] = own_cache

    def outputs(self) -> dict[str, Any]:
        """The last run's, by name. A peer gives the states alone."""
        from harness.accuracy.outputs import outputs_of

        if solution := getattr(self.solve, "solution", None):
            return outputs_of(solution, self.workload.benchmark.problem)
        end = self.outcome.end
        return {"states": end if end.ndim == 3 else end[:, None]}

    def error(self, reference: Any, rows: slice = slice(None)) -> float:
        """Of these rows of the last run, by `reference.error`; infinite if any row failed."""
        if self.outcome.ok is not None and not self.outcome.ok.all():
            return math.inf
        return float(reference.error({name: values[rows] for name, values in self.outputs().items()}))

    def count_launches(self) -> int:
        solve = self.solve
        if self.name == "jax":  # its loops run inside a CUDA graph, where the profiler sees no kernels
            solve = self.contender.build(self.workload, self.device, {**self.options, "cuda_graphs": False})
            solve.upload()
            solve.run()
        return instruments.count_launches(self.contender.FRAMEWORK, solve.run)

    def invoke(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call it in this process."""
        return function(*arguments)


def _rounded(samples: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(float(f"{seconds:.5g}") for seconds in samples)


def _median(call: Callable[[], object]) -> float:
    return float(f"{timing.median_of_few(call, SLOWEST_REPEATED):.5g}")


def _wake(name: str, device: str) -> None:
    framework = importlib.import_module(name)
    if name == "jax":
        framework.devices()
    elif device == "cuda" and name == "torch":
        framework.cuda.synchronize()
    elif device == "cuda" and name == "cupy":
        framework.cuda.runtime.deviceSynchronize()
    elif device == "cuda" and name == "numba" and "numba.cuda" in sys.modules:  # cubie brings a copy of its own
        framework.cuda.synchronize()


def serve(connection: Connection, session: Session) -> None:
    while True:
        try:
            step, arguments = connection.recv()
        except EOFError:
            return
        try:
            answer = ("result", getattr(session, step)(*arguments))
        except Unsupported as error:
            answer = ("unsupported", str(error))
        except Exception as error:
            answer = ("error", f"{type(error).__name__}: {error}")
        connection.send(answer)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), Session(sys.argv[2]))
