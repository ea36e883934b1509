"""Contenders that misbehave on purpose, and ready-made records."""

import os
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.results.records import Cell, Provenance, Record, Run
from harness.workload import Outcome, Unsupported, Workload

WORKLOAD = Workload("lorenz", "rk4", "float64", 8, dt=1e-2)
PROVENANCE = Provenance(
    "test-gpu_test-cpu-4core",
    "1234567890" * 4,
    1_700_000_000,
    False,
    "Test CPU",
    4,
    2**34,
    "Linux x86_64",
    "Test GPU",
    2**33,
    "580.1",
    "13.0",
    {"python": "3.12.3", "numpy": "2.5.2"},
)


def cell(contender, n=8, **changes):
    return Cell(contender, "default", "cpu", replace(WORKLOAD, n=n, **changes))


def measured(of, seconds=1e-3, error=1e-6, **more):
    fields = {"compile_seconds": 2.0, "upload_seconds": 1e-4, "download_seconds": 2e-4, "peak_bytes": 4096, **more}
    samples = (0.9 * seconds, seconds, 1.2 * seconds)
    return Record(of, "ok", method_used=of.workload.method, samples=samples, error_worst=error, **fields)


def run_of(*records, **changes):
    return Run(replace(PROVENANCE, **changes), list(records))


@dataclass
class Fake:
    """Classical Runge-Kutta in NumPy, which goes wrong from 32 trajectories on."""

    fault: str = ""
    FRAMEWORK = "numpy"
    method = "rk4"
    operations_per_step = 50

    def why_unavailable(self, device):
        return "fake is not installed" if self.fault == "missing" else None

    def build(self, workload, device, options):
        self.workload, self.runs = workload, 0
        self.now = self.fault if workload.n >= 32 else ""
        if self.now == "unsupported":
            raise Unsupported("too many for the fake")
        return self

    def upload(self):
        self.rho = self.workload.inputs()["params"]["rho"]

    def run(self):
        self.runs += 1
        if self.now == "crash":
            print("last words", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        if self.now == "hang":
            time.sleep(1000)
        if self.now == "memory":
            raise MemoryError(f"no room in {Path.home()}/lib/fake.py")
        u, h = np.outer([1.0, 0, 0], np.ones_like(self.rho)), self.workload.dt
        for _ in range(round(1 / h)):
            a = self.slope(u)
            b = self.slope(u + h / 2 * a)
            c = self.slope(u + h / 2 * b)
            u = u + h / 6 * (a + 2 * b + 2 * c + self.slope(u + h * c))
        spoilt = self.now == "wrong" or (self.now == "unrepeatable" and self.runs > 1)
        self.end = u.T * (1.1 if spoilt else 1)

    def slope(self, u):
        x, y, z = u
        return np.array([10 * (y - x), x * (self.rho - z) - y, x * y - 8 / 3 * z])

    def download(self):
        return Outcome(self.end, steps=np.full(len(self.end), round(1 / self.workload.dt)))


FAULTS = ("sound", "missing", "unsupported", "crash", "hang", "memory", "wrong", "unrepeatable")
globals().update({fault: Fake(fault) for fault in FAULTS})
MODULES = {fault: f"{__name__}:{fault}" for fault in FAULTS}


def tick(path):
    """Append to a file for ever, as a sign of life."""
    while True:
        with open(path, "a") as file:
            file.write(".")
        time.sleep(0.001)
