"""One page that needs no other file: verdicts, figures, the cross-check and provenance."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import jinja2

from harness.figures import page, summary, words
from harness.figures.catalogue import Findings
from harness.figures.chart import Chart, Table
from harness.storage.records import Run

DPI = 130
_CHECK_HEADINGS = ("Case", "Back end", "Device", "Status", "Error", "Limit", "Gap to the others", "Reference", "Reason")


def render(found: Sequence[Findings]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.dashboard", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = {"picture": _picture, "checks": _checks, "provenance": _provenance}
    return templates.get_template("report.html.j2").render(found=found, summary_note=summary.NOTE, **helpers)


def _picture(chart: Chart) -> str:
    with page.drawn(chart) as figure:
        return "data:image/png;base64," + base64.b64encode(page.encode(figure, "png", DPI)).decode()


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
    ceilings = [f"{kind}: {words.digits(rate / 1e9)} billion a second" for kind, rate in sorted(run.fma_rates.items())]
    copies = [f"{device}: {words.digits(rate / 1e9)} GB/s" for device, rate in sorted(run.copy_rates.items())]
    rows = [
        ["Machine", facts.machine],
        ["Commit", facts.commit + ", with uncommitted changes" * facts.dirty],
        ["Commit date", f"{datetime.fromtimestamp(facts.commit_date, UTC):%Y-%m-%d %H:%M} UTC"],
        ["CPU", f"{words.processor(facts.cpu, facts.cores)}, {facts.memory_bytes / 2**30:.0f} GiB, {facts.os}"],
        ["GPU", f"{facts.gpu}, driver {facts.driver}, CUDA {facts.cuda}" if facts.gpu else "none"],
        ["Multiply-adds", "; ".join(ceilings) or "not measured"],
        ["Memory bandwidth", "; ".join(copies) or "not measured"],
        ["Cells", f"{counts['ok']} measured, {counts['failed']} failed, {counts['skipped']} skipped"],
        ["Versions", ", ".join(f"{package} {version}" for package, version in facts.versions.items())],
    ]
    return Table(("Item", "Value"), rows)
