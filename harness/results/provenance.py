"""The commit, hardware and versions behind a result, with no path and no host name."""

from __future__ import annotations

import contextlib
import csv
import json
import os
import platform
import re
import subprocess
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import psutil

from harness.results import source
from harness.results.loading import ROOT, in_checkout
from harness.results.records import Provenance

__all__ = ["Gpu", "collect", "cores", "find_gpu", "git", "has_history", "scrub", "source_digest"]

PACKAGES = (
    *("odefleet", "numpy", "scipy", "jax", "jaxlib", "torch", "triton", "numba", "llvmlite", "numba-cuda"),
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "diffrax", "torchdiffeq", "torchode", "cubie", "gradsolve"),
    *("python-libsbml", "libroadrunner", "heyoka", "scikit-sundae", "warp-lang", "modax-solvers"),
)
COMMIT, COMMIT_DATE = "ODEFLEET_COMMIT", "ODEFLEET_COMMIT_DATE"


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int | None
    driver: str
    cuda: str | None  # the newest CUDA that the driver supports


def collect() -> Provenance:
    gpu, cpu = find_gpu(), _cpu_name()
    commit, date, dirty = _commit()
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return Provenance(
        machine="_".join([*([_slug(gpu.name)] if gpu else []), _slug(f"{cpu} {cores()}core")]),
        commit=commit,
        commit_date=date,
        dirty=dirty,
        cpu=cpu,
        cores=cores(),
        memory_bytes=psutil.virtual_memory().total,
        os=f"{platform.system()} {platform.machine()}",
        gpu=gpu.name if gpu else None,
        gpu_memory_bytes=gpu.memory_bytes if gpu else None,
        driver=gpu.driver if gpu else None,
        cuda=gpu.cuda if gpu else None,
        versions=versions,
        source_digest=source_digest(),
    )


def source_digest() -> str:
    """Of the source on disk now."""
    return source.digest_of_folder(ROOT)


def has_history() -> bool:
    """Whether this source tree is itself a git checkout, and not merely lying inside one."""
    return in_checkout() and git("rev-parse", "--show-prefix") == ""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_gpu() -> Gpu | None:
    """The first GPU that CUDA_VISIBLE_DEVICES leaves, according to nvidia-smi."""
    query = "--query-gpu=index,uuid,name,memory.total,driver_version"
    table = _output("nvidia-smi", query, "--format=csv,noheader,nounits") or ""
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    for row in csv.reader(table.splitlines(), skipinitialspace=True):
        if len(row) == 5 and wanted and (wanted == row[0] or row[1].startswith(wanted) or wanted.startswith("MIG-")):
            name, mebibytes, driver = row[2:]
            cuda = re.search(r"CUDA (?:UMD )?Version: *([\d.]+)", _output("nvidia-smi") or "")
            return Gpu(name, int(mebibytes) * 2**20 if mebibytes.isdigit() else None, driver, cuda and cuda[1])
    return None


def git(*arguments: str) -> str | None:
    """Git's output for the checkout, or None if the command fails."""
    return _output("git", "-C", str(ROOT), *arguments)


def scrub(text: str) -> str:
    """One short line of an error message, fit to store: folders and the host's name are taken out."""
    line = re.sub(r"(?<![\w.)\]])(?:/[^/\s'\"]+)+/(?=[^/\s'\"])", "", " ".join(text.split()))
    if len(host := platform.node()) > 3:
        line = re.sub(rf"\b{re.escape(host)}\b", "<host>", line)
    return line if len(line) <= 300 else line[:297] + "..."


def _commit() -> tuple[str, int, bool]:
    """Hash, date and dirtiness: from git, or else from the environment or the installed package."""
    if has_history() and (head := git("log", "-1", "--format=%H %ct")):
        commit, date = head.split()
        return commit, int(date), git("status", "--porcelain", "--", ".", ":!results") != ""
    if COMMIT in os.environ:
        commit, date = os.environ[COMMIT], os.environ.get(COMMIT_DATE, "")
        if not (re.fullmatch("[0-9a-f]{40}", commit) and date.isdecimal()):
            raise ValueError(f"{COMMIT} and {COMMIT_DATE} must hold the two words of `git log -1 --format='%H %ct'`")
        return commit, int(date), False
    if in_checkout():
        return "unknown", int(time.time()), True
    installed = metadata.distribution("odefleet")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    commit = origin.get("vcs_info", {}).get("commit_id", f"v{installed.version}")
    return commit, int(Path(__file__).stat().st_mtime), False


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        details = Path("/proc/cpuinfo").read_text()
        if found := re.search(r"^model name\s*: (.+)$", details, re.MULTILINE):
            # Virtual machines give one name to generations whose vectors differ in width.
            narrow = " avx2" in details and " avx512f" not in details
            return " ".join(found[1].split()) + " (AVX2)" * narrow
    return _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()


def _slug(name: str) -> str:
    plain = re.sub(r"\((r|tm)\)|\b(cpu|processor|\d+-core)\b|@ *[\d.]+ *ghz", " ", name.lower())
    return "-".join(re.findall(r"[a-z0-9]+", plain))


def _output(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
