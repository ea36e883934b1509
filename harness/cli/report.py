"""`odefleet report`."""

from __future__ import annotations

import argparse
import importlib.util
from pathlib import Path

from harness.figures import command
from harness.results.loading import results_folder
from harness.results.printing import say

SITE = "dashboard"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_inputs(parser)
    flag = parser.add_argument
    flag("--out", type=Path, default=Path("odefleet-report"), metavar="FOLDER", help="default: %(default)s")
    flag("--offline", action="store_true", help="bundle the scripts that asv's site takes from CDNs; needs npm")


def run(arguments: argparse.Namespace) -> int:
    command.require("matplotlib", "jinja2", "plotly")
    from harness.dashboard import report
    from harness.figures import output

    results, out = arguments.results or results_folder(), arguments.out
    found = command.findings_for(arguments)
    if not found[0].machine.runs:
        raise ValueError(f"{results} holds no results; run `odefleet bench --problem NAME` first, or give --results")
    out.mkdir(parents=True, exist_ok=True)
    if machines := [findings.machine.name for findings in found if findings.machine.cells]:
        no_site = _build_site(results.resolve(), (out / SITE).resolve(), arguments.offline, machines)
    else:
        no_site = "There is no dashboard, since asv does not track corpus runs."
    output.write(found, out / "figures")
    page = report.render(found, None if no_site else f"{SITE}/index.html")
    (out / "report.html").write_text(page, encoding="utf-8")
    say(no_site or f"asv's history by commit is in {out / SITE}; `python -m http.server --bind 127.0.0.1` serves it.")
    say(f"The report is {out / 'report.html'}.")
    return 0


def _build_site(results: Path, folder: Path, offline: bool, machines: list[str]) -> str | None:
    """Why there is no site, if so. The figures and the page come from the records, and are whole without it."""
    if importlib.util.find_spec("asv") is None:
        return "There is no dashboard, since asv is not installed."
    if not (results / "benchmarks.json").is_file():
        return f"There is no dashboard, since asv has not recorded these results: `odefleet record {results}` does."
    from harness.dashboard import site

    site.check_replaceable(folder, results)
    try:
        site.build(results, folder, None, offline, "../report.html", machines)
    except site.SiteError as error:
        return str(error)
    return None
