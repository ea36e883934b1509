"""One page that needs no other file: verdicts, figures, the cross-check and provenance."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import jinja2

from harness.figures import page, summary, words
from harness.figures.catalogue import Findings
from harness.figures.chart import Chart, Table, where
from harness.figures.corpus import Corpus
from harness.results.records import CAVEATS, Run

DPI = 130
_CHECK_HEADINGS = ("Case", "Back end", "Device", "Status", "Error", "Limit", "Gap to the others", "Reference", "Reason")


def render(found: Sequence[Findings], corpora: Sequence[Corpus], site: str | None) -> str:
    """`site` is the address of asv's pages, if there are any."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.dashboard", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = {"picture": _picture, "checks": _checks, "provenance": _provenance, "points": _points, "where": where}
    content = {"found": [findings for findings in found if findings.machine.runs], "corpora": corpora, "site": site}
    return templates.get_template("report.html.j2").render(summary_note=summary.NOTE, **content, **helpers)


def _picture(chart: Chart) -> str:
    with page.drawn(chart) as figure:
        return "data:image/png;base64," + base64.b64encode(page.encode(figure, "png", DPI)).decode()


def _points(chart: Chart) -> Table:
    rows = []
    for timing in dict.fromkeys(chart.sources):
        what = [timing.name, timing.hardware, words.workload(timing.workload), words.size(timing.n)]
        rows.append([*what, timing.time.as_time(), words.error(timing.record.error_worst)])
    return Table(("Contender", "Hardware", "Workload", "Trajectories", "Time", "Worst error"), rows)


def _checks(run: Run) -> Table:
    rows = []
    for check in run.checks:
        variant = check.get("variant", "default")
        backend = check["backend"] + ("" if variant == "default" else f" [{variant}]")
        figures = [
            "–" if check.get(key) is None else words.error(check[key]) for key in ("error", "limit", "disagreement")
        ]
        notes = [check.get("reference", ""), check.get("reason", "")]
        rows.append([check["case"], backend, check["device"], check["status"], *figures, *notes])
    return Table(_CHECK_HEADINGS, rows)


def _provenance(run: Run) -> Table:
    facts, counts = run.provenance, Counter(record.status for record in run.records)
    caveats = Counter(caveat for record in run.records for caveat in record.caveats)
    ceilings = [f"{kind}: {words.digits(rate / 1e9)} billion a second" for kind, rate in sorted(run.fma_rates.items())]
    copies = [f"{device}: {words.digits(rate / 1e9)} GB/s" for device, rate in sorted(run.copy_rates.items())]
    rows = [
        ["Machine", facts.machine],
        ["Commit", facts.commit + ", with uncommitted changes" * facts.dirty],
        ["Source digest", facts.source_digest or "not recorded"],
        ["Commit date", f"{datetime.fromtimestamp(facts.commit_date, UTC):%Y-%m-%d %H:%M} UTC"],
        ["CPU", f"{words.processor(facts.cpu, facts.cores)}, {facts.memory_bytes / 2**30:.0f} GiB, {facts.os}"],
        ["GPU", f"{facts.gpu}, driver {facts.driver}, CUDA {facts.cuda}" if facts.gpu else "none"],
        ["Multiply-adds", "; ".join(ceilings) or "not measured"],
        ["Memory bandwidth", "; ".join(copies) or "not measured"],
        ["Cells", f"{counts['ok']} measured, {counts['failed']} failed, {counts['skipped']} skipped"],
        ["Caveats", "; ".join(f"{count} cells {CAVEATS.get(name, name)}" for name, count in caveats.items()) or "none"],
        ["Versions", ", ".join(f"{package} {version}" for package, version in facts.versions.items())],
    ]
    return Table(("Item", "Value"), rows)
