"""A file of JSON lines, a header and then rows, which grows during a run and survives a write that is cut short."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

__all__ = ["append", "drop_cut_line", "read"]


def read(path: Path) -> list[Any]:
    """The header and the rows."""
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n")[:-1]]


def append(path: Path, row: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")


def drop_cut_line(path: Path) -> None:
    """Make the file of an earlier run ready for `append`."""
    with path.open("r+b") as file:
        file.truncate(file.read().rfind(b"\n") + 1)
