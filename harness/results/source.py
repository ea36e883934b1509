"""A digest of odefleet's source, which is the same for a folder, an installed wheel and a git commit."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

__all__ = ["PACKAGES", "digest_of_blobs", "digest_of_folder"]

PACKAGES = ("harness", "odefleet", "problems", "solvers")
_SUFFIXES = (".py", ".c", ".cu", ".cuh", ".json")


def digest_of_folder(root: Path) -> str:
    names = (path.relative_to(root).as_posix() for package in PACKAGES for path in (root / package).rglob("*"))
    return digest_of_blobs({name: _blob_id(root / name) for name in names if _is_source(name)})


def digest_of_blobs(blobs: Mapping[str, str]) -> str:
    """`blobs` maps each file's path to git's name for its content, so a commit is digested without reading it."""
    listing = "".join(f"{blobs[name]} {name}\n" for name in sorted(blobs) if _is_source(name))
    return hashlib.sha256(listing.encode()).hexdigest()


def _is_source(name: str) -> bool:
    """Editors and notebooks keep their copies in hidden files and folders."""
    path = PurePosixPath(name)
    return path.suffix in _SUFFIXES and not any(part.startswith(".") for part in path.parts)


def _blob_id(path: Path) -> str:
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
