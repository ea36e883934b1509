"""What a benchmark run prints: progress, and tables of results."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from harness.experiments.measure import code_of
from harness.results.printing import duration, number, say, size, table
from harness.results.records import Cell, Record, Run

__all__ = ["Progress", "check_summary", "name_of", "summary"]


_COLUMNS = ("latency", "n", "time", "spread", "solves/s", "error", "ceiling", "first", "transfer", "call", "MB")


def name_of(cell: Cell) -> str:
    return f"{cell.entrant} {cell.workload.label} n={size(cell.workload.n)}"


class Progress:
    """A line for each cell that ran. Nothing is redrawn in the background, which would disturb the timings."""

    def __init__(self, total: int) -> None:
        self._total, self._seen, self._start = total, set[Cell](), time.monotonic()

    def show(self, record: Record) -> None:
        repeated = record.cell in self._seen
        self._seen.add(record.cell)
        if record.status == "skipped":
            return
        if record.status != "ok":
            result = f"FAILED: {record.reason}"
        elif record.processes > 1:
            result = f"{duration(record.process_seconds[-1])} in process {record.processes}"
        elif repeated:
            result = record.reason or f"{record.launches} kernel launches"
        else:
            result = f"{duration(record.seconds)}, error {number(record.error_worst)}"
        elapsed = time.monotonic() - self._start
        say(f"[{len(self._seen)}/{self._total} {elapsed:.0f} s] {name_of(record.cell)}: {result}")


def check_summary(rows: Sequence[Mapping[str, Any]]) -> None:
    counts = Counter(row["status"] for row in rows)
    say(f"Cross-check: {counts['ok']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    for row in rows:
        if row["status"] == "failed":
            say(f"  FAILED {row['backend']}/{row['device']} {row['case']}: {row['reason']}")


def summary(run: Run, cells: Sequence[Cell]) -> None:
    """A table for each workload among `cells`, then what failed, was skipped or was not reached."""
    found = {record.cell: record for record in run.records}
    records = [found[cell] for cell in cells if cell in found]
    series: dict[str, dict[str, list[Record]]] = {}
    for record in sorted((r for r in records if r.status == "ok"), key=lambda r: r.cell.workload.n):
        series.setdefault(record.cell.workload.label, {}).setdefault(record.cell.entrant, []).append(record)
    for label in dict.fromkeys(cell.workload.label for cell in cells):
        if label in series:
            best_first = sorted(series[label].values(), key=lambda measured: -_throughput(measured[-1]))
            table(label, ("", *_COLUMNS), (_row(run, measured) for measured in best_first))
    if series:
        say("\nlatency: time for 8 trajectories. The other columns are for the largest size measured, n.")
        say("spread: range over processes. error: worst against the reference. call: the whole one, NumPy to NumPy.")
        say("first: time to the first answer, from cold caches, at the smallest size.")
        say("ceiling: share of the device's multiply-add rate or, with saves, of its memory bandwidth.")

    for status in ("skipped", "failed"):
        reasons = Counter(
            (
                r.cell.entrant if status == "skipped" else name_of(r.cell),
                r.reason.partition("over budget")[1] or r.reason,
            )
            for r in records
            if r.status == status
        )
        if reasons:
            say(f"\n{status.capitalize()}:")
        for (who, reason), count in reasons.items():
            say(f"  {who}: {reason}" + (f" ({count} cells)" if count > 1 else ""))
    counts = Counter(record.status for record in records)
    missing = f", {len(cells) - len(records)} not reached" if len(records) < len(cells) else ""
    say(f"\n{counts['ok']} cells measured, {counts['failed']} failed, {counts['skipped']} skipped{missing}.")


def _throughput(record: Record) -> float:
    return record.cell.workload.n / record.seconds


def _row(run: Run, measured: Sequence[Record]) -> list[str]:
    last, cell = measured[-1], measured[-1].cell
    latency = next((r.seconds for r in measured if r.cell.workload.n == 8), None)
    seconds, ends = last.seconds, last.seconds_range
    spread = (ends[1] - ends[0]) / seconds if ends else None
    firsts = (r.first_answer_seconds for r in run.records if code_of(r.cell) == code_of(cell))
    return [
        cell.entrant + ("" if last.method_used == cell.workload.method else f" ({last.method_used})"),
        duration(latency),
        size(cell.workload.n),
        duration(seconds),
        number(spread, ".0%"),
        number(_throughput(last), ".2e"),
        number(last.error_worst),
        number(run.bandwidth_share(last) or run.ceiling_share(last), ".1%"),
        duration(next(filter(None, firsts), None)),
        duration(math.fsum(filter(None, (last.upload_seconds, last.download_seconds)))),
        duration(last.solve_seconds),
        number(last.peak_bytes and last.peak_bytes / 1e6, ".1f"),
    ]
