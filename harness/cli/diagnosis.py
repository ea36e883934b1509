"""What this installation can do, and how to get the rest.

Each package is tried in a process of its own, where a broken one can crash or hang without harm.
"""

from __future__ import annotations

import importlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata

import numpy as np
import psutil

import solvers
from harness.cli import installing
from harness.peers import PEERS
from harness.results import provenance
from harness.workers import contenders
from harness.workers.pool import python_path
from solvers.cache import cache_folder
from solvers.host_memory import available_bytes

__all__ = ["Finding", "cautions", "examine", "machine"]

TIMEOUT = 120.0
_ANSWER = "odefleet finds: "  # sets it apart from what a package prints
# What it is for: the module that it needs, and the extra that installs it.
FEATURES = {
    "SBML": ("libsbml", "sbml"),
    ".xlsx": ("openpyxl", None),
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
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory, "
        f"{available_bytes() / 2**30:.0f} GiB free"
    ]
    if gpu is None:
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ and shutil.which("nvidia-smi")
        lines += ["No GPU: " + ("CUDA_VISIBLE_DEVICES hides them" if hidden else "nvidia-smi is missing or finds none")]
    else:
        memory = f", {gpu.memory_bytes / 2**30:.0f} GiB" if gpu.memory_bytes else ""
        lines += [f"{gpu.name}{memory}, driver {gpu.driver}"]
        lines[-1] += f" for CUDA {gpu.cuda}" if gpu.cuda else ""
    writable = os.access(next(folder for folder in (cache, *cache.absolute().parents) if folder.exists()), os.W_OK)
    return [*lines, f"Cache: {cache}" + ("" if writable else " cannot be written; set ODEFLEET_CACHE")]


def cautions(gpus: Sequence[installing.Gpu]) -> Iterator[str]:
    """What would surprise a user of this machine."""
    cuda = installing.cuda_version(gpus)
    for gpu in dict.fromkeys(gpus):
        if not installing.cuda_version([gpu]):
            yield f"{gpu.name} cannot be used: the back ends need driver 525 and compute capability 5.0, or later."
        elif gpu.capability and gpu.capability < installing.OLDEST[13].capability:
            yield f"{gpu.name} has compute capability {gpu.capability}, which CUDA 13 dropped; it needs CUDA 12."
        if gpu.drives_display:
            yield (
                f"{gpu.name} drives a display, so a watchdog may end any kernel that runs for more than a few seconds. "
                "If a solve fails so, lower chunk_size or use another GPU."
            )
    if cuda and os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() not in ("false", "0"):
        yield (
            "If your program starts JAX before odefleet does, JAX takes 75% of the GPU's memory. To leave room for "
            "other back ends, set XLA_PYTHON_CLIENT_PREALLOCATE=false."
        )
    if not hasattr(signal, "SIGSTOP"):
        yield "check, bench, compare and reproduce need SIGSTOP, which Windows lacks; run them under WSL."


def examine(devices: Sequence[str], jobs: int) -> list[Finding]:
    questions: list[tuple[str, str, str, Callable[..., tuple[bool, str]], Sequence[object]]] = [
        ("Back ends", f"{name}/{device}", device, try_backend, (name, device))
        for device in devices
        for name in solvers.BACKENDS
        if (name, device) != ("cupy", "cpu") or "cuda" not in devices
    ]
    questions += [("Peers, for benchmarks", name, devices[0], try_peer, (name, devices)) for name in PEERS]
    questions += [("Files and clusters", name, "cpu", try_feature, (name,)) for name in FEATURES]
    threads = ThreadPoolExecutor(jobs)
    try:
        return list(threads.map(lambda question: _ask(*question), questions))
    finally:
        threads.shutdown(cancel_futures=True)


def _ask(group: str, name: str, device: str, trial: Callable[..., object], arguments: Sequence[object]) -> Finding:
    environment = {**os.environ, "PYTHONPATH": python_path(), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if device == "cpu":
        environment.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    command = [sys.executable, "-P", "-m", __name__, trial.__name__, json.dumps(arguments)]
    try:
        done = subprocess.run(
            command, env=environment, input="", capture_output=True, text=True, errors="replace", timeout=TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return Finding(group, name, False, f"installed but broken: no answer within {TIMEOUT:.0f} s")
    if answer := re.search(f"{_ANSWER}(.*)", done.stdout):
        return Finding(group, name, *json.loads(answer[1]))
    cause = f"exit status {done.returncode}" if done.returncode >= 0 else signal.Signals(-done.returncode).name
    last_words = done.stderr.strip().splitlines()[-1:]
    return Finding(group, name, False, ": ".join([f"installed but broken: crashed with {cause}", *last_words]))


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
    for name in (module, f"{module}-cuda13x", f"{module}-cuda12x", f"python-{module}", f"lib{module}"):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return ""


if __name__ == "__main__":
    print(_ANSWER + json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
