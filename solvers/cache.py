"""Where things worth keeping between runs go. A cache that is damaged or cannot be written costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder(name: str) -> Path:
    """The folder `name` under `$ODEFLEET_CACHE`, or under the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("ODEFLEET_CACHE") or platformdirs.user_cache_path("odefleet")) / name


def cached_bytes(folder: str, key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key in any process, if that is still on disk and whole; or else what it gives now."""
    digest = hashlib.sha256(key.encode()).digest()
    path = cache_folder(folder) / f"{digest.hex()[:32]}.bin"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(digest + content).digest():
            return content
    content = make()
    with contextlib.suppress(OSError):
        _write_atomically(path, hashlib.sha256(digest + content).digest() + content)
    return content


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
