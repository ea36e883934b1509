"""One page that needs no other file: what was found, a ranking for the visitor's question, and the evidence."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import resources

import jinja2

from harness.dashboard import rankings
from harness.dashboard.plots import plot
from harness.figures import answer, drawing, summary, words
from harness.figures.catalogue import Findings
from harness.figures.chart import Chart, Table, where
from harness.results.records import CAVEATS, Run

_CHECK_HEADINGS = ("Case", "Back end", "Device", "Status", "Error", "Limit", "Gap to the others", "Reference", "Reason")


def render(found: Sequence[Findings], site: str | None) -> str:
    """`site` is the address of asv's pages, if there are any."""
    from plotly.offline import get_plotlyjs

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.dashboard", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    templates.globals.update(plot=plot, picture=_picture, checks=_checks, provenance=_provenance, where=where)
    templates.globals.update(Table=Table, summary=summary, rankings=rankings)
    own_script = resources.files("harness.dashboard").joinpath("report.js").read_text(encoding="utf-8")
    scripts = [get_plotlyjs(), own_script]
    return templates.get_template("report.html.j2").render(
        found=found,
        site=site,
        sentences=list(answer.sentences(found)),
        lead=_lead(found),
        questions=rankings.questions(found),
        scripts=scripts,
        digests=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    )


def _lead(found: Sequence[Findings]) -> Chart | None:
    """The headline, or where the results lack it, such as those of a user's model, a work-precision figure."""
    charts = [chart for chart in found[0].charts if chart.sources]
    return min(charts, key=lambda chart: (chart.name != "headline", "precision" not in chart.name), default=None)


def _picture(chart: Chart) -> str:
    with drawing.drawn(chart) as figure:
        return "data:image/png;base64," + base64.b64encode(drawing.encode(figure, "png", 130)).decode()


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
