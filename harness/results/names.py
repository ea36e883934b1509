"""Users name their problems and solvers freely. These forms of a name are safe where it cannot be escaped."""

from __future__ import annotations

import hashlib
import re

__all__ = ["identifier", "without_markup"]

_LONGEST = 60


def identifier(name: str) -> str:
    """For a file or a class, on any file system. Different names stay different."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:_LONGEST]
    return plain if plain == name else f"{plain}_{_tag(name)}"


def without_markup(name: str) -> str:
    """For asv's site, which puts names into its pages as HTML. Different names stay different."""
    plain = re.sub(r"""[<>&"'`\\\x00-\x1f]""", "_", name)
    return plain if plain == name else f"{plain} {_tag(name)}"


def _tag(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
