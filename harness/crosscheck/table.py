"""Prints the cross-check's rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from harness.crosscheck.verdicts import Row
from harness.results.printing import number, table


def report(rows: Sequence[Row]) -> int:
    """Print the table of errors and every skip and failure. Returns the exit status: 0 only if all that ran passed."""
    ran = [row for row in rows if row.status != "skipped"]
    if ran:
        _print_errors(ran)
    for status in ("skipped", "failed"):
        cases = defaultdict(list)
        for row in rows:
            if row.status == status:
                cases[row.entrant, row.reason].append(row.case)
        for (entrant, reason), names in cases.items():
            where = "" if status == "skipped" else f" on {names[0] if len(names) == 1 else f'{len(names)} cases'}"
            print(f"{entrant} {status}{where}: {reason}")
    counts = Counter(row.status for row in rows)
    print(f"{counts['ok']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    if not ran:
        print("Nothing could be checked.")
    return 1 if counts["failed"] or not ran else 0


def _print_errors(rows: Sequence[Row]) -> None:
    entrants = list(dict.fromkeys(row.entrant for row in rows))
    headers = [entrant.replace("[", "\n").replace("]", "").replace("/", "\n") for entrant in entrants]
    lines = []
    for case in dict.fromkeys(row.case for row in rows):
        found = {row.entrant: row for row in rows if row.case == case}
        errors = [_cell(found[entrant]) if entrant in found else "" for entrant in entrants]
        figures = [(row.limit, row.disagreement, row.disagreement_limit) for row in found.values()]
        lines.append([case, *errors, *map(_largest, zip(*figures, strict=True))])
    title = "Worst error against the outside answer, and the largest gap between a back end and their median"
    table(title, ["case", *headers, "error\nlimit", "gap", "gap\nlimit"], lines)


def _cell(row: Row) -> str:
    return number(row.error) if row.status == "ok" else "FAILED"


def _largest(values: Iterable[float | None]) -> str:
    return number(max((value for value in values if value is not None), default=None))
