"""The checkout's commits: their source, and which of them a run measured."""

from __future__ import annotations

import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.results import provenance, source
from harness.results.provenance import git
from harness.results.records import Provenance

__all__ = ["digest_of", "export", "identify", "stamped"]


def digest_of(commit: str) -> str | None:
    """The digest of a commit's source, or None if the checkout lacks that commit."""
    listing = git("ls-tree", "-r", "-z", "--end-of-options", f"{commit}^{{commit}}", *source.PACKAGES)
    if listing is None:
        return None
    entries = (entry.partition("\t") for entry in listing.split("\0") if entry)
    return source.digest_of_blobs({path: details.split()[2] for details, _, path in entries})


def identify(facts: Provenance) -> str | None:
    """The commit whose source a run measured, whichever it names; None if there is none.

    asv shows only the first-parent history of HEAD, so a commit there is preferred to one that was rebased away.
    """
    history = (git("rev-list", "--first-parent", "HEAD") or "").split()
    changes = (git("rev-list", "--first-parent", "HEAD", "--", *source.PACKAGES) or "").split()
    candidates = [facts.commit, *changes] if facts.commit in history else [*changes, facts.commit]
    return next((commit for commit in candidates if digest_of(commit) == facts.source_digest), None)


def stamped(facts: Provenance, commit: str) -> Provenance:
    """`facts`, for a run that is known to have measured `commit` as it was committed."""
    full, date = (git("log", "-1", "--format=%H %ct", commit, "--") or "").split()
    return replace(facts, commit=full, commit_date=int(date), dirty=False, source_digest=digest_of(commit))


def export(name: str, folder: Path, paths: Sequence[str]) -> str:
    """Copy `paths` of a commit into `folder`, and return its hash."""
    commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    if not commit:
        raise ValueError(f"{name!r} is not a commit of the odefleet checkout")
    with tempfile.TemporaryFile() as archive:
        command = ["git", "-C", str(provenance.ROOT), "archive", commit, *paths]
        if subprocess.run(command, stdout=archive, stderr=subprocess.DEVNULL).returncode:
            raise ValueError(f"commit {name!r} lacks {' or '.join(paths)}")
        archive.seek(0)
        with tarfile.open(fileobj=archive) as files:
            files.extractall(folder, filter="data")
    return commit
