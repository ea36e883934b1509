"""`python -m harness.dashboard`."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from asv import util
from asv.config import Config

from harness.dashboard import assets, report
from harness.dashboard.losses import losses
from harness.figures import command
from harness.printing import say
from harness.storage.results import ROOT, results_folder, scratch_folder

_LAST_TAB = '<li id="nav-li-graphdisplay">'


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 1 if asv would drop a result or failed, 2 for bad input."""
    parser = command.parser_for("dashboard", "Build asv's site and the report page from stored results.")
    parser.add_argument("--out", type=Path, default=Path("html"), metavar="FOLDER", help="replaced; default: html")
    parser.add_argument("--repo", type=Path, default=ROOT, metavar="FOLDER", help="the git history of the results")
    parser.add_argument("--offline", action="store_true", help="bundle the scripts that asv takes from CDNs; needs npm")
    return command.run(parser, _build, argv)


def _build(arguments: argparse.Namespace) -> int:
    results, out, repo = (p.resolve() for p in (arguments.results or results_folder(), arguments.out, arguments.repo))
    found = command.findings_for(arguments)
    _check_inputs(results, out, repo)
    with tempfile.TemporaryDirectory() as temporary:
        site, file = Path(temporary, "site"), Path(temporary, "asv.conf.json")
        settings = {"version": 1, "project": "odefleet", "repo": str(repo), "dvcs": "git", "branches": ["HEAD"]}
        file.write_text(json.dumps({**settings, "results_dir": str(results), "html_dir": str(site)}))
        try:
            lost = list(losses(Config.load(str(file))))
        except (util.UserError, util.ProcessError) as error:
            raise ValueError(f"asv cannot use these results or this repository: {error}") from error
        if lost:
            print("The dashboard would drop stored results, so it was not built:", *lost, sep="\n  ", file=sys.stderr)
            return 1
        publish = [sys.executable, "-m", "asv", "publish", "--no-pull"]
        done = subprocess.run(publish, cwd=temporary, capture_output=True, text=True)
        if done.returncode:
            print(f"asv publish failed:\n{(done.stdout + done.stderr)[-3000:]}", file=sys.stderr)
            return 1
        _link_report(site / "index.html")
        if arguments.offline:
            assets.bundle(site, scratch_folder() / "npm")
        (site / "report.html").write_text(report.render(found), encoding="utf-8")
        if out.exists():
            shutil.rmtree(out)
        shutil.move(site, out)
    say(f"The report is {arguments.out / 'report.html'}. To serve it with asv's site:")
    say(f"  python -m http.server --bind 127.0.0.1 --directory {arguments.out}")
    return 0


def _check_inputs(results: Path, out: Path, repo: Path) -> None:
    if not any(results.rglob("*.json*")):
        raise ValueError(f"{results} holds no results; run `nox -s bench` first")
    if not (repo / ".git").exists():
        raise ValueError(f"{repo} is not a git checkout, and asv orders results by their history; give --repo")
    earlier_site = (out / "asv.js").exists() and (out / "index.json").exists()
    if out in (results, repo, *results.parents, *repo.parents) or (
        out.exists() and any(out.iterdir()) and not earlier_site
    ):
        raise ValueError(f"--out replaces its folder, and {out} holds something other than an earlier site")


def _link_report(index: Path) -> None:
    tab = '<li id="nav-li-report"><a href="report.html">Report</a></li>\n'
    index.write_text(index.read_text(encoding="utf-8").replace(_LAST_TAB, tab + _LAST_TAB), encoding="utf-8")


if __name__ == "__main__":
    sys.exit(main())
