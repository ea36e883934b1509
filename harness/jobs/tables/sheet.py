"""The cells under a table's header, from any kind of file."""

from __future__ import annotations

import array
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.jobs.inputs import Input
from harness.jobs.tables.header import Layout
from solvers.validation import Array

MISSING = r"(?i)^(|na|n/a|#n/a|<na>|-?nan|null|none|missing|\.|-|\?)$"
_QUANTITY = r"^[-+−<>~]?\s*[.,]?\d[\d.,'\s\x{a0}\x{202f}]*([eE][-+]?\d+)?\s*([^\s\d:/-]\S*)?$"  # perhaps with a unit
_DOTTED_DATE = r"^\d{1,2}\.\d{1,2}\.\d\d"
_BLOCK = 2**14  # rows held as Python strings


@dataclass(frozen=True)
class Sheet:
    """Columns of text or numbers, with the number of each row as an editor would show it."""

    name: str
    layout: Layout
    cells: Mapping[int, pa.ChunkedArray]
    rows: Sequence[int]
    separator: str | None = None
    notes: tuple[str, ...] = ()

    def place(self, index: int, column: int) -> str:
        return f"row {self.rows[index]}, column {self.layout.headings[column]!r}"

    def id_texts(self) -> Array | None:
        if self.layout.id is None:
            return None
        chunks = self.cells[self.layout.id].cast(pa.string()).fill_null("").chunks
        ids = np.concatenate([np.array(chunk.to_pylist(), np.dtypes.StringDType()) for chunk in chunks])
        return ids if (ids != "").any() else None

    def notes_on_text_columns(self) -> Iterator[str]:
        """A column of numbers under an unknown heading is refused, since it may be a misspelt input."""
        for column, refusal in self.layout.unknown.items():
            cells = self.cells[column].cast(pa.string()).drop_null()
            filled = cells.filter(pc.invert(pc.match_substring_regex(cells, MISSING)))
            quantities = _count(filled, _QUANTITY) - _count(filled, _DOTTED_DATE)
            if quantities > 0 and 2 * quantities >= len(filled):
                raise ValueError(refusal)
            kind = "holds text" if len(filled) else "is empty"
            yield f"{self.name}: column {self.layout.headings[column]!r} {kind} and names no input, so it is left out"

    def note_on_missing(self, columns: Mapping[Input, Array]) -> Iterator[str]:
        gaps = np.array([np.isnan(column) for column in columns.values()])
        if (incomplete := np.flatnonzero(gaps.any(axis=0))).size:
            first = self.place(incomplete[0], self.layout.inputs[list(columns)[gaps[:, incomplete[0]].argmax()]])
            yield (
                f"{self.name}: values are missing in {incomplete.size:,} of {len(self.rows):,} rows, first in {first}; "
                "those trajectories are flagged NOT_FINITE"
            )


def _count(texts: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(texts, pattern), min_count=0).as_py())


def gather(
    name: str, layout: Layout, rows: Iterable[tuple[int, list[str]]], separator: str, titled_until: int | None
) -> Sheet:
    """`rows` are numbered. `titled_until` is the header's number, if there is text above it."""
    blocks: dict[int, list[pa.Array]] = {column: [] for column in layout.columns}
    numbers, checked = array.array("q"), _under_headings(name, layout, rows, separator)
    while block := list(itertools.islice(checked, _BLOCK)):
        numbers.extend(number for number, _ in block)
        for column, parts in blocks.items():
            parts.append(pa.array([cells[column] for _, cells in block], pa.string()))
    cells = {column: pa.chunked_array(parts, pa.string()) for column, parts in blocks.items()}
    notes = (f"{name}: row {titled_until} is the header, and the text above it is not used",) if titled_until else ()
    return Sheet(name, layout, cells, numbers, separator, notes)


def _under_headings(
    name: str, layout: Layout, rows: Iterable[tuple[int, list[str]]], separator: str
) -> Iterator[tuple[int, list[str]]]:
    width = max(layout.columns) + 1
    unnamed = [i for i in range(width) if i not in layout.columns]
    for number, cells in rows:
        cells += [""] * (width - len(cells))
        for i in (*unnamed, *range(width, len(cells))):
            if cells[i]:
                hint = "; with decimal commas, separate the columns by semicolons" * (separator == ",")
                raise ValueError(f"{name}, row {number}, column {i + 1}: {cells[i]!r} has no heading{hint}")
        yield number, cells
