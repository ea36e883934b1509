"""Finds the rows that would pass for trajectories but are not: totals, statistics, units and footnotes.

A word alone is weak evidence, since a patient may be called Max and a treatment Total. So a row is judged by its label
together with its place in the table, or with its numbers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.jobs.inputs import Input
from harness.jobs.tables.sheet import Sheet
from solvers.validation import Array

_SUM = "(grand |sub-?)?totals?|sum|summe|gesamt(ergebnis|summe)?|somme|totale|totaal|suma|σ|合計|合计"
_MEAN = "mean|average|avg|mittelwert|moyenne|promedio"
_DEVIATION = r"s\.?d|st(andar)?d?[. _]*(dev(iation)?)|std"
_STATISTICS: dict[str, Callable[[Array], float]] = {
    _SUM: np.sum,
    _MEAN: np.mean,
    "median": np.median,
    "min(imum)?": np.min,
    "max(imum)?": np.max,
    "n|count": len,
    _DEVIATION: lambda x: np.std(x, ddof=1),
    "var(iance)?": lambda x: np.var(x, ddof=1),
    "sem?": lambda x: np.std(x, ddof=1) / np.sqrt(len(x)),
}
_ANY_STATISTIC = rf"(?i)(^|[\s(])({'|'.join(_STATISTICS)})($|[\s:.(])"
_CLOSING = re.compile(rf"(?i)({_SUM}|{_MEAN}|median|{_DEVIATION})\s*[:.]?\s*(\(.*\))?")  # enough at a table's foot
_UNITS = re.compile(r"(?i)[#(\[]?\s*(units?|einheit(en)?|unit[ée]s?|unidad(es)?)\s*[:)\]]?")
_DASHES = re.compile(r"[(\[]?-+[)\]]?|\(.*\)|\[.*\]")
_FOOTNOTE = re.compile(r"(?is)[*†#]+\s*\D.*|(notes?|sources?|end)\b.*|\S+(\s+\S+){3,}")
_ROUNDING = 5e-3  # of a statistic as it was typed
_MOST_JUDGED = 200  # labelled rows; a table with more uses those words in its ids


def require_data(sheet: Sheet, columns: Mapping[Input, Array], kept: Collection[int]) -> Iterator[str]:
    """Refuses the first stray row whose number is not in `kept`. Yields a note on one that is only in doubt."""
    values = list(columns.values())
    for index, kind in sorted([*_statistics(sheet, values), *_margins(sheet, values)]):
        if (row := sheet.rows[index]) not in kept:
            label = f" ({labels[0][:40]!r})" if (labels := _labels(sheet, index)) else ""
            raise ValueError(
                f"{sheet.name}, row {row}{label} looks like {kind}, not a trajectory; delete it or add "
                f"--skip-row {row}, or else add --keep-row {row}"
            )
    last = len(sheet.rows) - 1
    if last >= 3 and sheet.rows[last] not in kept and _is(np.sum, values, last, np.arange(last)):
        row = sheet.rows[last]
        yield f"{sheet.name}: row {row} is the sum of the rows above it; if it is no trajectory, add --skip-row {row}"


def _statistics(sheet: Sheet, values: list[Array]) -> Iterator[tuple[int, str]]:
    labelled = np.zeros(len(sheet.rows), bool)
    for column in _label_columns(sheet):
        labelled |= pc.match_substring_regex(sheet.cells[column], _ANY_STATISTIC).fill_null(False).to_numpy()
    plain, suspects = np.flatnonzero(~labelled), np.flatnonzero(labelled)
    if not plain.size:
        return
    previous = -1
    for index in suspects[-_MOST_JUDGED:].tolist():
        labels, at_foot = _labels(sheet, index), index > plain[-1]
        named = [f for words, f in _STATISTICS.items() if any(re.search(rf"(?i)\b({words})\b", x) for x in labels)]
        since_previous = plain[(plain > previous) & (plain < index)]
        is_subtotal = np.sum in named and _is(np.sum, values, index, since_previous)
        # Three scenarios may well be called low, mean and high.
        is_overall = (at_foot or plain.size > 2) and any(_is(f, values, index, plain) for f in named)
        if is_subtotal or is_overall or (at_foot and _CLOSING.fullmatch(labels[0])):
            yield index, "a total" if np.sum in named else "a statistic of the other rows"
        previous = index


def _margins(sheet: Sheet, values: list[Array]) -> Iterator[tuple[int, str]]:
    """Stray rows just under the header, and at the foot."""
    filled = np.flatnonzero(~np.all([np.isnan(column) for column in values], axis=0))
    if not filled.size:
        return
    first = _labels(sheet, 0)
    dashed = all(_DASHES.fullmatch(str(cells[0].as_py() or "-")) for cells in sheet.cells.values())
    if (first and _UNITS.fullmatch(first[0])) or (filled[0] > 0 and dashed and len(sheet.cells) > 1):
        yield 0, "a row of units"
    last = int(filled[-1])
    for index in range(last + 1, len(sheet.rows))[:_MOST_JUDGED]:
        if len(labels := _labels(sheet, index)) == 1 and _FOOTNOTE.fullmatch(labels[0]):
            yield index, "a footnote"
    if first and not _labels(sheet, last) and _is(np.sum, values, last, np.arange(last)):
        yield last, "a total"


def _is(statistic: Callable[[Array], float], values: list[Array], index: int, others: Array) -> bool:
    """Whether each number in a row is the statistic of its column over `others`. Zeros alone prove nothing."""
    pairs = [(column[index], column[others]) for column in values if np.isfinite(column[index])]
    pairs = [(value, column[np.isfinite(column)]) for value, column in pairs]
    if not any(value for value, _ in pairs) or any(len(column) < 2 for _, column in pairs):
        return False
    with np.errstate(all="ignore"):
        return all(np.isclose(value, statistic(column), rtol=_ROUNDING, atol=0) for value, column in pairs)


def _label_columns(sheet: Sheet) -> list[int]:
    """The id first, then any other text."""
    inputs = set(sheet.layout.inputs.values())
    columns = [i for i, cells in sheet.cells.items() if i not in inputs and cells.type == pa.string()]
    return sorted(columns, key=lambda i: i != sheet.layout.id)


def _labels(sheet: Sheet, index: int) -> list[str]:
    return [label.strip() for i in _label_columns(sheet) if (label := sheet.cells[i][index].as_py())]
