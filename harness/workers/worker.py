"""The child's side of a worker: it holds one contender, and does what `pool.Worker` asks, step by step."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any

import solvers
from harness import accuracy, contenders, instruments
from harness.measuring import memory, timing
from harness.workload import Contender, Outcome, Solve, Unsupported, Workload

SLOWEST_REPEATED = 0.02  # seconds, of a transfer or a whole solve
SLOWEST_WHOLE_SOLVE = 0.15  # seconds; beyond this its steps tell the same


class Session:
    """Each method is one step. Those that return a dict give fields of a `Record`."""

    contender: Contender
    solve: Solve
    workload: Workload
    outcome: Outcome

    def __init__(self, shared: str) -> None:
        self.shared = shared

    def start(self, name: str, device: str, modules: Mapping[str, str]) -> None:
        """Import the contender and wake the device, so that neither counts as compile time."""
        self.contender, self.device = contenders.load(name, modules), device
        if reason := self.contender.why_unavailable(device):
            raise Unsupported(reason)
        for package in dict.fromkeys((self.contender.FRAMEWORK, name)):
            with contextlib.suppress(ImportError):  # a contender need not be a package
                _wake(package, device)
        gc.freeze()  # `release` then need not walk the framework's objects

    def release(self) -> None:
        """Free the last cell's memory, which would count towards the next one's peak."""
        vars(self).pop("solve", None)
        vars(self).pop("outcome", None)
        gc.collect()

    def build(self, workload: Workload, options: Mapping[str, Any]) -> None:
        self.workload, self.solve = workload, self.contender.build(workload, self.device, options)

    def first_run(self) -> dict[str, Any]:
        peak = memory.watch(self.contender.FRAMEWORK, self.device)
        self.solve.upload()
        self.solve.run()
        return {"peak_bytes": peak()}

    def measure(self, duration: float) -> dict[str, Any]:
        samples, runs = timing.sample(self.solve.run, duration)
        download, upload, whole = _median(self.download), _median(self.solve.upload), None
        if (solve := getattr(self.solve, "solve", None)) and upload + min(samples) + download < SLOWEST_WHOLE_SOLVE:
            solve()
            whole = _median(solve)
        return {
            "samples": tuple(float(f"{value:.5g}") for value in samples),
            "runs_per_sample": runs,
            "download_seconds": download,
            "upload_seconds": upload,
            "solve_seconds": whole,
        }

    def sample(self, runs: int) -> float:
        return timing.seconds(self.solve.run, runs)

    def download(self) -> None:
        self.outcome = self.solve.download()

    def judge(self) -> dict[str, Any]:
        """Check the output of the last timed run."""
        workload, outcome = self.workload, self.outcome
        settings = workload.settings()
        if self.solve.method in solvers.METHODS:  # a peer's nearest method is held to its own order
            settings["method"] = self.solve.method
        own_cache = os.environ["ODEFLEET_CACHE"]
        os.environ["ODEFLEET_CACHE"] = self.shared  # references are shared; compiled code is not
        try:
            standard = accuracy.standard_for(workload.benchmark, workload.inputs(), settings)
        finally:
            os.environ["ODEFLEET_CACHE"] = own_cache
        verdict = standard.judge(outcome.end, outcome.ok)
        return {
            "reason": verdict.reason,
            "saved_bytes": outcome.end.nbytes if workload.saves else None,
            "method_used": self.solve.method,
            "error_median": float(verdict.median),
            "error_worst": float(verdict.worst),
            "steps_mean": None if outcome.steps is None else float(outcome.steps.mean(dtype=float)),
            "steps_max": None if outcome.steps is None else int(outcome.steps.max()),
            "operations_per_step": getattr(self.solve, "operations_per_step", None),
        }

    def count_launches(self) -> int:
        return instruments.count_launches(self.contender.FRAMEWORK, self.solve.run)

    def invoke(self, target: str, *arguments: Any) -> Any:
        """Call the function named `module:function` in this process."""
        return pkgutil.resolve_name(target)(*arguments)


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
