"""Finds the rows that would pass for trajectories but are not: totals, statistics, units and footnotes.

A word alone is weak evidence, since a patient may be called Max and a treatment Total. So a row is judged by its label
together with its place in the table, or with its numbers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.jobs.inputs import Input
from harness.jobs.tables.sheet import Sheet
from solvers.validation import Array

_SUM = "(grand |sub-?)?totals?|sum|summe|gesamt(ergebnis|summe)?|somme|totale|totaal|suma|σ|合計|合计"
_MEAN = "mean|average|avg|mittelwert|moyenne|promedio"
_DEVIATION = r"s\.?d|st(andar)?d?[. _]*(dev(iation)?)|std"
_CLOSING = rf"({_SUM}|{_MEAN}|median|{_DEVIATION})\s*[:.]?\s*(\(.*\))?"  # enough by itself at a table's foot
# The labels that may name each statistic. A word that is also a name or a code must stand alone.
_STATISTICS: dict[str, Callable[[Array], Any]] = {
    rf"(^|\s)({_SUM})($|[\s:(])": np.sum,
    rf"(^|\s)({_MEAN})($|[\s:.(])": np.mean,
    r"(^|\s)median($|[\s:(])": np.median,
    rf"^({_DEVIATION})($|[\s:.(])": lambda x: np.std(x, ddof=1),
    r"^min(imum)?[:.]?$": np.min,
    r"^max(imum)?[:.]?$": np.max,
    r"^(n|count):?$": len,
    r"^var(iance)?[:.]?$": lambda x: np.var(x, ddof=1),
    r"^sem?:?$": lambda x: np.std(x, ddof=1) / np.sqrt(len(x)),
}
_UNITS = re.compile(r"(?i)[#(\[]?\s*(units?|einheit(en)?|unit[ée]s?|unidad(es)?)\s*[:)\]]?")
_DASHES = re.compile(r"[(\[]?-+[)\]]?|\(.*\)|\[.*\]")
_FOOTNOTE = re.compile(r"(?is)[*†#]+\s*\D.*|(notes?|sources?|end)\b.*|\S+(\s+\S+){4,}")
_ROUNDING = 5e-3  # of a statistic as it was typed
_MOST_JUDGED = 200  # labelled rows; a table with more uses those words in its ids


def require_data(sheet: Sheet, columns: Mapping[Input, Array], kept: Collection[int]) -> Iterator[str]:
    """Refuses the stray rows whose numbers are not in `kept`. Yields a note on one that is only in doubt."""
    values, labels = list(columns.values()), _labels(sheet)
    kinds = dict(sorted([*_statistics(labels, values), *_margins(sheet, labels, values)]))
    if stray := [index for index in kinds if sheet.rows[index] not in kept]:
        first, rows = stray[0], " ".join(str(sheet.rows[index]) for index in stray)
        label = f" ({text[:40]!r})" if (text := labels[first].as_py()) else ""
        raise ValueError(
            f"{sheet.name}, row {sheet.rows[first]}{label} looks like {kinds[first]}, not a trajectory; "
            f"delete it or add --skip-row {rows}, or else add --keep-row {rows}"
        )
    called_total = pc.match_substring_regex(labels, f"^({_SUM}):?$", ignore_case=True).to_numpy()
    if doubtful := [row for index in np.flatnonzero(called_total).tolist() if (row := sheet.rows[index]) not in kept]:
        yield f"{sheet.name}: row {doubtful[0]} is called a total but is not the sum of others, so it is solved"
    last = len(sheet.rows) - 1
    if last >= 3 and sheet.rows[last] not in kept and _is(np.sum, values, last, np.arange(last)):
        row = sheet.rows[last]
        yield f"{sheet.name}: row {row} is the sum of the rows above it; if it is no trajectory, add --skip-row {row}"


def _labels(sheet: Sheet) -> pa.ChunkedArray:
    """Each row's id, or else its first text to the left of the numbers."""
    layout, labels = sheet.layout, pa.chunked_array([pa.repeat("", len(sheet.rows))])
    for i in (layout.id, *range(min(layout.inputs.values()))):
        if i is not None and i in sheet.cells and sheet.cells[i].type == pa.string():
            labels = pc.if_else(pc.equal(labels, ""), pc.utf8_trim_whitespace(sheet.cells[i].fill_null("")), labels)
    return labels


def _statistics(labels: pa.ChunkedArray, values: list[Array]) -> Iterator[tuple[int, str]]:
    labelled = pc.match_substring_regex(labels, "|".join(_STATISTICS), ignore_case=True).to_numpy()
    plain, previous = np.flatnonzero(~labelled), -1
    for index in np.flatnonzero(labelled)[-_MOST_JUDGED:].tolist() if plain.size else ():
        label, at_foot = labels[index].as_py(), index > plain[-1]
        named = [statistic for words, statistic in _STATISTICS.items() if re.search(words, label, re.IGNORECASE)]
        is_subtotal = np.sum in named and _is(np.sum, values, index, plain[(plain > previous) & (plain < index)])
        # Scenarios may well be called low, mean and high, so only a total is looked for among the other rows.
        is_overall = any(_is(statistic, values, index, plain) for statistic in named if at_foot or statistic is np.sum)
        if is_subtotal or is_overall or (at_foot and re.fullmatch(_CLOSING, label, re.IGNORECASE)):
            yield index, "a total" if np.sum in named else "a statistic of the other rows"
        previous = index


def _margins(sheet: Sheet, labels: pa.ChunkedArray, values: list[Array]) -> Iterator[tuple[int, str]]:
    """Stray rows just under the header, and at the foot."""
    filled = np.flatnonzero(~np.all([np.isnan(column) for column in values], axis=0))
    if not filled.size:
        return
    first, last = labels[0].as_py(), int(filled[-1])
    texts = [str(text) for cells in sheet.cells.values() if (text := cells[0].as_py())]
    dashed = len(texts) > 1 and all(map(_DASHES.fullmatch, texts))
    if _UNITS.fullmatch(first) or (filled[0] > 0 and dashed):
        yield 0, "a row of units"
    for index in range(last + 1, len(labels))[:_MOST_JUDGED]:
        if _FOOTNOTE.fullmatch(labels[index].as_py()):
            yield index, "a footnote"
    if first and not labels[last].as_py() and _is(np.sum, values, last, np.arange(last)):
        yield last, "a total"


def _is(statistic: Callable[[Array], Any], values: list[Array], index: int, others: Array) -> bool:
    """Whether each number in a row is the statistic of its column over `others`, unless all rows are alike."""
    pairs = [(column[index], column[others]) for column in values if np.isfinite(column[index])]
    pairs = [(value, column[np.isfinite(column)]) for value, column in pairs]
    if any(len(column) < 2 for _, column in pairs) or all((column == value).all() for value, column in pairs):
        return False
    with np.errstate(all="ignore"):
        return all(np.isclose(value, statistic(column), rtol=_ROUNDING, atol=0) for value, column in pairs)
