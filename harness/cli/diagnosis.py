"""What this installation can do, and how to get the rest.

Each package is tried in a process of its own, where a broken one can crash or hang without harm.
"""

from __future__ import annotations

import importlib
import os
import platform
import shutil
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
import psutil

import solvers
from harness import contenders
from harness.peers import PEERS
from harness.storage import provenance
from harness.workers.pool import Pool, WorkerError, WorkerLost
from solvers.cache import cache_folder

__all__ = ["Finding", "examine", "machine"]

TIMEOUT = 120.0
# What it is for: the module that it needs, and the extra that installs it.
FEATURES = {
    "Parquet": ("pyarrow", None),
    "NetCDF": ("h5netcdf", "data"),
    "to_xarray": ("xarray", "data"),
    "plots": ("matplotlib", "figures"),
    "MPI": ("mpi4py", "mpi"),
}


@dataclass(frozen=True)
class Finding:
    group: str
    name: str
    works: bool
    detail: str  # versions and devices, or what to do


def machine() -> list[str]:
    gpu, cache = provenance.find_gpu(), cache_folder("")
    lines = [
        f"Python {platform.python_version()}, {provenance.cores()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory"
    ]
    if gpu is None:
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ and shutil.which("nvidia-smi")
        lines += ["No GPU: " + ("CUDA_VISIBLE_DEVICES hides them" if hidden else "nvidia-smi is missing or finds none")]
    else:
        memory = f", {gpu.memory_bytes / 2**30:.0f} GiB" if gpu.memory_bytes else ""
        lines += [f"{gpu.name}{memory}, driver {gpu.driver}"]
        if gpu.cuda:
            major = min(int(gpu.cuda.partition(".")[0]), 13)
            extra = f"the extra cuda{major} suits it" if major >= 12 else "the back ends need a driver for 12 or later"
            lines[-1] += f" for CUDA {gpu.cuda}: {extra}"
    writable = os.access(next(folder for folder in (cache, *cache.absolute().parents) if folder.exists()), os.W_OK)
    return [*lines, f"Cache: {cache}" + ("" if writable else " cannot be written; set ODEFLEET_CACHE")]


def examine(devices: Sequence[str], jobs: int) -> list[Finding]:
    questions: list[tuple[str, str, str, str, Sequence[object]]] = [
        ("Back ends", f"{name}/{device}", device, "try_backend", (name, device))
        for device in devices
        for name in solvers.BACKENDS
        if (name, device) != ("cupy", "cpu") or "cuda" not in devices
    ]
    questions += [("Peers, for benchmarks", name, devices[0], "try_peer", (name, devices)) for name in PEERS]
    questions += [("Files and clusters", name, "cpu", "try_feature", (name,)) for name in FEATURES]
    with tempfile.TemporaryDirectory(prefix="odefleet-") as folder, ThreadPoolExecutor(jobs) as threads:
        pool = Pool(Path(folder), keep_caches=True)
        try:
            return list(threads.map(lambda question: _ask(pool, *question), questions))
        finally:
            pool.stop.set()


def _ask(pool: Pool, group: str, name: str, device: str, function: str, arguments: Sequence[object]) -> Finding:
    try:
        with pool.worker(device) as worker:
            return Finding(group, name, *worker.call("invoke", f"{__name__}:{function}", *arguments, timeout=TIMEOUT))
    except (WorkerError, WorkerLost) as error:
        return Finding(group, name, False, f"installed but broken: {error}")


def try_backend(name: str, device: str) -> tuple[bool, str]:
    """Solves u' = -u, since a back end can import and still fail to compile."""
    if reason := solvers.why_unavailable(name, device):
        return False, reason
    problem, options = solvers.ODE(lambda t, u: -u, [1], (0, 1)), {"compile": False} if name == "torch" else {}
    end = solvers.solve(problem, backend=name, device=device, method="rk4", dt=0.1, backend_options=options).u.item()
    if not abs(end - np.exp(-1)) < 1e-5:
        return False, f"it solves u' = -u wrongly: {end} for {np.exp(-1)}"
    if name == "torch" and not shutil.which(os.environ.get("CXX", "c++")):
        return True, f"{_version(name)}, but only with backend_options={{'compile': False}}: install a C++ compiler"
    return True, _version(name)


def try_peer(name: str, devices: Sequence[str]) -> tuple[bool, str]:
    reasons = {device: contenders.load(name).why_unavailable(device) for device in devices}
    if usable := [device for device, reason in reasons.items() if reason is None]:
        return True, f"{_version(name)} on {' and '.join(usable)}".strip()
    return False, str(reasons[devices[0]])


def try_feature(name: str) -> tuple[bool, str]:
    module, extra = FEATURES[name]
    try:
        importlib.import_module(module)
    except ModuleNotFoundError:
        remedy = f"install odefleet with the extra {extra}" if extra else f"pip install {module}"
        return False, f"{module} is not installed; {remedy}"
    return _try_mpi() if name == "MPI" else (True, f"{module} {_version(module)}")


def _try_mpi() -> tuple[bool, str]:
    remedy = "load your cluster's MPI, or install the extra mpich"
    importlib.import_module("mpi4py").rc.initialize = False
    try:
        library, version = importlib.import_module("mpi4py.MPI").get_vendor()
    except (ImportError, RuntimeError):
        return False, f"mpi4py finds no MPI library; {remedy}"
    found = f"mpi4py {_version('mpi4py')} with {library} {'.'.join(map(str, version))}"
    launcher = (
        shutil.which("mpiexec") or shutil.which("srun") or shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    )
    return (True, f"{found}, started by {launcher}") if launcher else (False, f"{found}, but no mpiexec; {remedy}")


def _version(module: str) -> str:
    for name in (module, f"{module}-cuda13x", f"{module}-cuda12x"):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return ""
