"""Puts the scripts and styles that asv's page takes from CDNs beside it, from their npm packages."""

from __future__ import annotations

import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

_PLUGINS = ("time", "selection", "categories")
_FONTS = tuple(f"dist/fonts/glyphicons-halflings-regular.{form}" for form in ("woff", "ttf"))
PACKAGES = {
    "jquery@3.3.1": ("dist/jquery.min.js",),
    "flot@0.8.3": ("jquery.flot.js", *(f"jquery.flot.{plugin}.js" for plugin in _PLUGINS)),
    "flot-orderbars@1.0.0": ("js/jquery.flot.orderBars.js",),
    "stupid-table-plugin@1.1.3": ("stupidtable.min.js",),
    "blueimp-md5@2.19.0": ("js/md5.min.js",),
    "bootstrap@3.1.1": ("dist/js/bootstrap.min.js", "dist/css/bootstrap.min.css", *_FONTS),
}
_REMOTE_TAG = re.compile(r'<(?:script|link)\b[^>]*?\b(?:src|href)="((?:https?:)?//[^"]+)"[^>]*>')


def bundle(site: Path, cache: Path) -> None:
    """`cache` keeps the packages, so only the first call needs npm and a network."""
    for package, members in PACKAGES.items():
        archive = _fetch(package, cache)
        try:
            with tarfile.open(archive) as files:
                for member in members:
                    target = site / _place(package, member)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    if (source := files.extractfile(f"package/{member}")) is None:
                        raise KeyError(member)
                    target.write_bytes(source.read())
        except (tarfile.TarError, KeyError, EOFError) as error:
            raise ValueError(f"{archive} is damaged; delete it and try again: {error}") from error
    index = site / "index.html"
    index.write_text(localise(index.read_text(encoding="utf-8")), encoding="utf-8")


def localise(page: str) -> str:
    """Point every script and style sheet of asv's page at its bundled copy."""
    places = {_plain(member): _place(package, member) for package, members in PACKAGES.items() for member in members}

    def local(tag: re.Match[str]) -> str:
        if (place := places.get(_plain(tag[1]))) is None:
            raise ValueError(f"asv's page loads {tag[1]}, which has no bundled copy")
        # The integrity hashes are those of the CDNs' builds, so they go.
        return f'<script src="{place}">' if place.endswith(".js") else f'<link rel="stylesheet" href="{place}">'

    return _REMOTE_TAG.sub(local, page)


def _place(package: str, member: str) -> str:
    return f"vendor/{package.partition('@')[0]}/{member}"


def _plain(path: str) -> str:
    """A file's name without its version and without `.min`."""
    return re.sub(r"-\d+\.\d+\.\d+|\.min", "", PurePosixPath(path).name)


def _fetch(package: str, cache: Path) -> Path:
    archive = cache / f"{package.replace('@', '-')}.tgz"
    if archive.exists():
        return archive
    if (npm := shutil.which("npm")) is None:
        raise ValueError(f"--offline needs npm on PATH, or {archive}")
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        done = subprocess.run([npm, "pack", "--ignore-scripts", package], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise ValueError(f"npm could not fetch {package}:\n{done.stderr[-1000:]}")
        Path(folder, archive.name).replace(archive)
    return archive
