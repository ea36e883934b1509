"""asv's site, built from stored results."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from asv import util
from asv.config import Config

from harness.dashboard import assets, views
from harness.dashboard.history import asv_timeline
from harness.dashboard.losses import losses
from harness.results.loading import scratch_folder
from harness.workers.pool import python_path

__all__ = ["SiteError", "build", "check_replaceable"]


class SiteError(Exception):
    """asv failed, or would have left out a stored result."""


def check_replaceable(out: Path, *inputs: Path) -> None:
    earlier_site = (out / "asv.js").exists() and (out / "index.json").exists()
    holds_input = any(path.is_relative_to(out) for path in inputs)
    if holds_input or (out.exists() and any(out.iterdir()) and not earlier_site):
        raise ValueError(f"the site replaces its folder, and {out} holds something other than an earlier site")


def build(results: Path, out: Path, repo: Path | None, offline: bool, report: str, machines: Sequence[str]) -> None:
    """Replace `out` after a complete build. Without `repo`, commits go by date.

    `report` is its link to the report, and `machines` are those that its pages should open on, the main one first.
    """
    with tempfile.TemporaryDirectory() as temporary:
        site, file = Path(temporary, "site"), Path(temporary, "asv.conf.json")
        settings = {"version": 1, "project": "odefleet", "branches": ["HEAD"], "results_dir": str(results)}
        settings |= {"html_dir": str(site), "repo": str(repo or results), "dvcs": "git" if repo else "timeline"}
        file.write_text(json.dumps({**settings, "plugins": [f".{asv_timeline.__name__}"]}))
        try:
            lost = list(losses(Config.load(str(file))))
        except (util.UserError, util.ProcessError) as error:
            raise ValueError(f"asv cannot use these results or this repository: {error}") from error
        if lost:
            raise SiteError("\n  ".join(["The dashboard would drop stored results, so it was not built:", *lost]))
        publish = [sys.executable, "-m", "asv", "publish", "--no-pull"]
        environment = {**os.environ, "PYTHONPATH": python_path()}
        done = subprocess.run(publish, cwd=temporary, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SiteError(f"asv publish failed:\n{(done.stdout + done.stderr)[-3000:]}")
        views.adapt(site, report, machines)
        if offline:
            assets.bundle(site, scratch_folder() / "npm")
        if out.exists():
            shutil.rmtree(out)
        shutil.move(site, out)
