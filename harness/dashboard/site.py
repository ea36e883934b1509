"""asv's site, built from stored results."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from asv import util
from asv.config import Config

from harness.dashboard import assets
from harness.dashboard.history import asv_timeline
from harness.dashboard.losses import losses
from harness.results.loading import scratch_folder
from harness.workers.pool import python_path

__all__ = ["SiteError", "build", "check_replaceable"]

_LAST_TAB = '<li id="nav-li-graphdisplay">'


class SiteError(Exception):
    """asv failed, or would have left out a stored result."""


def check_replaceable(out: Path, *inputs: Path) -> None:
    earlier_site = (out / "asv.js").exists() and (out / "index.json").exists()
    holds_input = any(path.is_relative_to(out) for path in inputs)
    if holds_input or (out.exists() and any(out.iterdir()) and not earlier_site):
        raise ValueError(f"the site replaces its folder, and {out} holds something other than an earlier site")


def build(results: Path, out: Path, repo: Path | None, offline: bool, report: str) -> None:
    """Replace `out` after a complete build. Without `repo`, commits go by date. `report` is its link to the report."""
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
        index, tab = site / "index.html", f'<li id="nav-li-report"><a href="{report}">Report</a></li>\n'
        index.write_text(index.read_text(encoding="utf-8").replace(_LAST_TAB, tab + _LAST_TAB), encoding="utf-8")
        _hide_unmeasured(site)
        if offline:
            assets.bundle(site, scratch_folder() / "npm")
        if out.exists():
            shutil.rmtree(out)
        shutil.move(site, out)


def _hide_unmeasured(site: Path) -> None:
    """A user's few benchmarks would be lost among a hundred empty tiles."""
    index = json.loads((site / "index.json").read_text())
    graphs = {path.stem for path in (site / "graphs" / "summary").glob("*.json")}
    index["benchmarks"] = {name: benchmark for name, benchmark in index["benchmarks"].items() if name in graphs}
    (site / "index.json").write_text(json.dumps(index))
