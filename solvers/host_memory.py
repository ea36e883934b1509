"""The host's memory and cores: how much of them this process may take."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import psutil

from solvers.validation import Array

# For each version of Linux's control groups: the limit, the use, and the line of memory.stat for files held in memory.
_VERSION_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
_VERSION_2 = "memory.max", "memory.current", ("active_file", "inactive_file")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def aligned_bytes(size: int, alignment: int) -> Array:
    array = np.empty(size + alignment, np.uint8)
    return array[-array.ctypes.data % alignment :][:size]


def available_bytes(root: Path = Path("/")) -> int:
    """What the machine has free, or less if a container or a scheduler sets a limit."""
    return max(0, min([int(psutil.virtual_memory().available), *_room_under_limits(root)]))


def _room_under_limits(root: Path) -> Iterator[int]:
    for folder, (limit, usage, cached) in _groups(root):
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            room = int((folder / limit).read_text())
            with contextlib.suppress(OSError, ValueError):
                room -= int((folder / usage).read_text())
                statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                room += sum(int(statistics.get(name, 0)) for name in cached)  # the kernel drops these when it must
            yield room


def _groups(root: Path) -> Iterator[tuple[Path, tuple[str, str, tuple[str, str]]]]:
    """The process's groups and all above them. In a container, its own group may be mounted as the top one."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = PurePosixPath(name.lstrip("/"))
        for path in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / path, _VERSION_1 if controllers else _VERSION_2
