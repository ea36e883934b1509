"""Which packages suit this machine's GPUs, and the command that installs them.

noxfile.py reads this file before anything is installed, so it imports only the standard library.
"""

from __future__ import annotations

import csv
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

_TORCH_BUILDS = "https://download.pytorch.org/whl"


class Needs(NamedTuple):
    driver: int
    capability: float


OLDEST = {13: Needs(580, 7.5), 12: Needs(525, 5.0)}  # by version of CUDA; 13 dropped Maxwell, Pascal and Volta


class Gpu(NamedTuple):
    name: str
    driver: int
    capability: float | None
    drives_display: bool


def find_gpus() -> list[Gpu]:
    """All that nvidia-smi lists. A driver too old to know these fields is too old for CUDA 12."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap,display_active", "--format=csv,noheader"]
    try:
        table = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
        return [
            Gpu(name, int(driver.split(".")[0]), float(level) if level[:1].isdigit() else None, display == "Enabled")
            for name, driver, level, display in csv.reader(table.splitlines(), skipinitialspace=True)
        ]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def cuda_version(gpus: Sequence[Gpu]) -> int | None:
    """The newest that serves every GPU, leaving out those that none serves."""
    return min(filter(None, map(_newest_cuda, gpus)), default=None)


def _newest_cuda(gpu: Gpu) -> int | None:
    for version, (driver, capability) in OLDEST.items():
        if gpu.driver >= driver and (gpu.capability is None or gpu.capability >= capability):
            return version
    return None


def extras(cuda: int | None) -> list[str]:
    """Those that bring every back end."""
    return {None: ["cpu"], 12: ["cuda12", "torch"], 13: ["cuda13"]}[cuda]


def torch_index(cuda: int | None) -> str | None:
    """Where torch's build is, if not on PyPI, whose own needs CUDA 13 on Linux and uses no GPU elsewhere."""
    if cuda is None:
        return f"{_TORCH_BUILDS}/cpu" if sys.platform == "linux" else None
    if cuda == 12:
        return f"{_TORCH_BUILDS}/cu126"
    return None if sys.platform == "linux" else f"{_TORCH_BUILDS}/cu130"


def pip_commands(cuda: int | None) -> list[str]:
    """torch comes first and alone, so that nothing else is looked for on its index."""
    install, index = "pip install -c constraints.txt", torch_index(cuda)
    first = [f"{install} --no-deps --index-url {index} torch"] if index else []
    return [*first, f'{install} ".[{",".join(extras(cuda))}]"']
