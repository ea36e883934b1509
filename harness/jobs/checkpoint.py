"""The folder `OUTPUT.partial`, which keeps each chunk as it is solved, until the output is whole."""

from __future__ import annotations

import contextlib
import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from harness.jobs import tally
from harness.jobs.job import Chunk

# Format 1 held a digest of the traced graph as that release built it, which no other can compute.
FORMAT = 2
_PATIENCE = 5.0  # seconds, for a run that was just killed to let go


class Checkpoint:
    def __init__(self, output: Path) -> None:
        self.folder = output.with_name(f"{output.name}.partial")
        self.manifest = self.folder / "job.manifest"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out. The folder goes at the end unless it has chunks to resume from."""
        self.folder.mkdir(exist_ok=True)
        lock = filelock.FileLock(self.folder / "job.lock", timeout=_PATIENCE)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ValueError(
                f"another run is writing {self.folder.stem}; wait for it, or choose another name"
            ) from None
        except NotImplementedError:  # some clusters' file systems have no locks
            pass
        try:
            yield
        finally:
            self._remove("*.writing")
            if not self.stored_bytes():
                self._remove("job.manifest", "job.lock")
            lock.release()
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def earlier(self) -> dict[str, Any] | None:
        """The manifest of a run that left chunks here."""
        if not self.stored_bytes():
            return None
        try:
            return dict(json.loads(self.manifest.read_text()))
        except (OSError, ValueError, TypeError):
            raise ValueError(f"{self.folder.name} is damaged; add --restart to discard it") from None

    def require_same(
        self, earlier: Mapping[str, Any], job: Mapping[str, Any], solves_alike: Callable[[], bool]
    ) -> None:
        """`solves_alike` says whether a stored chunk comes out the same again, in place of format 1's digest."""
        present = json.loads(json.dumps({"format": FORMAT, **job}))
        if earlier.get("format") == 1:
            differences = list(_differences(*_comparable(earlier, present)))
            if not differences and not solves_alike():
                differences = ["the model has changed, or this release gives other results for it"]
        else:
            differences = list(_differences(earlier, present))
        if differences:
            raise ValueError(
                f"{self.folder.name} holds part of a different job:\n  " + "\n  ".join(differences[:8]) + "\n"
                "Repeat the earlier command to finish that job, or add --restart to discard it."
            )

    def start(self, job: Mapping[str, Any]) -> None:
        self.clear()
        with open(self.manifest, "w") as file:
            json.dump({"format": FORMAT, **job}, file, indent=1)
            file.flush()
            os.fsync(file.fileno())

    def clear(self) -> None:
        self._remove("*.chunk", "*.writing")

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("*.chunk"))

    def save(self, index: int, chunk: Chunk) -> None:
        staged = self.staged(str(index))
        arrays: dict[str, Any] = tally.to_arrays(chunk.tally)
        with staged.open("wb") as file:
            np.savez(file, *chunk.arrays, **arrays)
        staged.replace(self._path(index))

    def load(self, index: int) -> Chunk | None:
        """None if the chunk is absent, or if its checksums show that a crash damaged it."""
        try:
            with self._path(index).open("rb") as stream, np.load(stream) as file:
                arrays = dict(file)
            fields = [array for name, array in arrays.items() if name.startswith("arr_")]
            return Chunk(tally.from_arrays(arrays), fields)
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError, KeyError):
            return None

    def staged(self, name: str) -> Path:
        """Where to write a file until it is whole, under a name that no reader would take for a result."""
        return self.folder / f"{name}.writing"

    def _path(self, index: int) -> Path:
        return self.folder / f"{index:06}.chunk"

    def _remove(self, *patterns: str) -> None:
        for path in [path for pattern in patterns for path in self.folder.glob(pattern)]:
            path.unlink(missing_ok=True)


def _comparable(earlier: Mapping[str, Any], present: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parts of a manifest of format 1 and of a present one that mean the same."""
    old, new = ({key: x.get(key) for key in ("sweep", "chunk_size", "map")} for x in (earlier, present))
    old["settings"] = earlier["settings"]
    new["settings"] = {key: present["settings"].get(key) for key in earlier["settings"]}
    for part in ("parameters", "initial_state"):
        names = earlier["model"][part].keys() & present["model"][part].keys()
        old[part], new[part] = ({name: x["model"][part][name] for name in sorted(names)} for x in (earlier, present))
    return old, new


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), f"{name} {key}".strip())
    elif json.dumps(old) != json.dumps(new):
        if name.endswith("sha256"):
            yield f"the {name.split()[-2]} has changed"
        else:
            yield f"{name} was {json.dumps(old)[:80]}, and is now {json.dumps(new)[:80]}"
