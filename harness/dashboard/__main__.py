"""`python -m harness.dashboard`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from harness.dashboard import report, site
from harness.figures import command
from harness.results.loading import ROOT, results_folder
from harness.results.printing import say


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 1 if asv would drop a result or failed, 2 for bad input."""
    parser = command.parser_for("dashboard", "Build asv's site and the report page from stored results.")
    parser.add_argument("--out", type=Path, default=Path("html"), metavar="FOLDER", help="replaced; default: html")
    parser.add_argument("--repo", type=Path, default=ROOT, metavar="FOLDER", help="the git history of the results")
    parser.add_argument("--offline", action="store_true", help="bundle the scripts that asv takes from CDNs; needs npm")
    return command.run(parser, _build, argv)


def _build(arguments: argparse.Namespace) -> int:
    results, out, repo = (p.resolve() for p in (arguments.results or results_folder(), arguments.out, arguments.repo))
    command.require("plotly")
    found = command.findings_for(arguments)
    if not any(results.rglob("*.json*")):
        raise ValueError(f"{results} holds no results; run `nox -s bench` first")
    if not (repo / ".git").exists():
        raise ValueError(f"{repo} is not a git checkout; give --repo, or use `odefleet report`, which needs none")
    site.check_replaceable(out, results, repo)
    try:
        site.build(results, out, repo, arguments.offline, "report.html", [each.machine.name for each in found])
    except site.SiteError as error:
        print(error, file=sys.stderr)
        return 1
    (out / "report.html").write_text(report.render(found, "index.html"), encoding="utf-8")
    say(f"The report is {arguments.out / 'report.html'}. To serve it with asv's site:")
    say(f"  python -m http.server --bind 127.0.0.1 --directory {arguments.out}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
