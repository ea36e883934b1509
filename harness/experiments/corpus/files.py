"""Finds a folder's models, and a fixed sample of them, without loading any."""

from __future__ import annotations

import bisect
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from problems.own import SBML

__all__ = ["BANDS", "PER_BAND", "ModelFile", "band_of", "find_models", "stratified"]

BANDS = (8, 16, 32, 64, 128)  # the most states of each band but the last
PER_BAND = 6


@dataclass(frozen=True)
class ModelFile:
    id: str
    path: Path
    digest: str  # the start of the file's SHA-256
    size: int  # about its number of states, counted in its text; 0 for Python

    def name(self, end: float) -> str:
        """As `problems.get` takes it. A Python model has its own span."""
        return str(self.path) if self.path.suffix.lower() == ".py" else f"{self.path}:{end!r}"


def band_of(states: int) -> int:
    return bisect.bisect_left(BANDS, states)


def find_models(folder: Path, suffixes: Sequence[str] = (*SBML, ".net", ".py")) -> list[ModelFile]:
    """A model that is alone in a subfolder takes its name, since BioModels names the folders by id."""
    if not folder.is_dir():
        raise ValueError(f"--corpus: {folder} is not a folder")
    found = []
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in suffixes and path.is_file():
            text = path.read_bytes()
            if (size := _size(text, path.suffix.lower())) is not None:
                found.append((path, hashlib.sha256(text).hexdigest()[:16], size))
    folders = Counter(path.parent for path, _, _ in found)
    names = Counter(parent.name for parent in folders)

    def id_of(path: Path) -> str:
        is_alone = path.parent != folder and folders[path.parent] == names[path.parent.name] == 1
        return path.parent.name if is_alone else path.relative_to(folder).as_posix()

    return [ModelFile(id_of(path), path.resolve(), digest, size) for path, digest, size in found]


def _size(text: bytes, suffix: str) -> int | None:
    """None for a file that holds no model."""
    if suffix == ".py":
        return 0 if re.search(rb"\bODE\(", text) else None
    if suffix == ".net":
        species = re.search(rb"begin species(.*?)end species", text, re.DOTALL)
        return len(re.findall(rb"(?m)^\s*\d", species[1])) if species else 0
    if not re.search(rb"<(\w+:)?sbml[\s>]", text):
        return None
    ruled = set(re.findall(rb'<(?:assignment|rate)Rule\s[^>]*?variable="([^"]*)"', text))
    free = [
        tag for tag in re.findall(rb"<species\s[^>]*>", text) if not re.search(rb'(Condition|constant)="true"', tag)
    ]
    ids = {id_ for tag in free for id_ in re.findall(rb'\sid="([^"]*)"', tag)}
    return len(ids - ruled) + text.count(b"<rateRule")


def stratified(models: Sequence[ModelFile], count: int | None = PER_BAND) -> list[ModelFile]:
    """The first `count` of each band by the digest of their id, taking the bands in turn.

    So a run that is cut short has covered them evenly, and a folder that holds only the sample gives the same one.
    """
    shuffled = sorted(models, key=lambda model: hashlib.sha256(model.id.encode()).digest())
    bands = [[model for model in shuffled if band_of(model.size) == band][:count] for band in range(len(BANDS) + 1)]
    return [model for turn in itertools.zip_longest(*reversed(bands)) for model in turn if model]
