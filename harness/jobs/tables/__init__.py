"""Tables of parameters and initial states, as people save them: CSV, TSV, .xlsx or Parquet."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.jobs.inputs import Input, Inputs
from solvers import ODE, SDE, Event, Summary
from solvers.validation import Array

if TYPE_CHECKING:  # the readers import PyArrow, which a job without a table does not need
    from harness.jobs.tables.header import Names
    from harness.jobs.tables.sheet import Sheet

__all__ = ["Table", "read_table"]


@dataclass(frozen=True, eq=False)
class Table:
    """A column of numbers per input, NaN where a value is missing. `notes` say what a reader should be told."""

    name: str
    columns: Mapping[Input, Array]
    ids: Array | None = None
    notes: tuple[str, ...] = ()

    @property
    def n(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def params(self) -> dict[str, Array]:
        """For `solve(params=...)`."""
        return {target.name: column for target, column in self.columns.items() if not target.is_state}

    @property
    def u0(self) -> dict[str, Array]:
        """For `solve(u0=...)`."""
        return {target.name: column for target, column in self.columns.items() if target.is_state}

    @functools.cached_property
    def missing(self) -> Array:
        """Which rows lack a value."""
        return np.asarray(np.any([np.isnan(x).reshape(self.n, -1).any(axis=1) for x in self.columns.values()], axis=0))

    @functools.cached_property
    def incomplete(self) -> bool:
        return bool(self.missing.any())

    def describe(self) -> dict[str, Any]:
        """The digest is of the values, so it does not depend on how the file was saved."""
        digest = hashlib.sha256()
        for column in self.columns.values():
            digest.update(np.where(np.isnan(column), np.nan, column).tobytes())
        for text in () if self.ids is None else self.ids:
            digest.update(text.encode() + b"\0")
        labels = [target.label for target in self.columns]
        return {"name": self.name, "rows": self.n, "columns": labels, "sha256": digest.hexdigest()}


def read_table(
    path: str | os.PathLike[str],
    problem: ODE | SDE,
    *,
    events: Mapping[str, Event] | None = None,
    summaries: Mapping[str, Summary] | None = None,
    id_column: str | None = None,
    ignore: Collection[str] = (),
    decimal: str | None = None,
    sheet: str | None = None,
    skip_rows: Collection[int] = (),
    keep_rows: Collection[int] = (),
) -> Table:
    """Read a file with a column per parameter or initial state of `problem`, its `events` or its `summaries`.

    `decimal` is "." or ",", for a file that does not show which it uses, and `sheet` names a workbook's sheet.
    Whatever could be read in two ways raises a `ValueError` that names the row and column. So does a row that looks
    like a total or units, unless its number is in `skip_rows` or `keep_rows`. docs/jobs.md lists what is accepted.
    """
    from harness.jobs.tables import header, numerals, stray_rows

    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    file = Path(path)
    if not file.is_file():
        raise ValueError(f"the table {file} is not a file" if file.exists() else f"there is no table {file}")
    names = header.Names(Inputs(problem, {"events": events or {}, "summaries": summaries or {}}), id_column, ignore)
    cells = _read_cells(file, names, frozenset(skip_rows), sheet)
    if not len(cells.rows):
        raise ValueError(f"{cells.name} has a header but no rows")
    notes = [*cells.notes, *cells.notes_on_text_columns()]
    columns = numerals.numbers_of(cells, decimal)
    notes += [*stray_rows.require_data(cells, columns, keep_rows), *cells.note_on_missing(columns)]
    return Table(file.name, columns, cells.id_texts(), tuple(notes))


def _read_cells(file: Path, names: Names, skipped: Collection[int], sheet: str | None) -> Sheet:
    """By the file's first bytes, whatever its name."""
    from harness.jobs.tables import parquet, text

    with file.open("rb") as stream:
        start = stream.read(4)
    if start == b"PK\x03\x04":
        from harness.jobs.tables import workbook

        return workbook.read(file, names, skipped, sheet)
    if start.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(
            f"{file.name} is an archive, or an old or encrypted workbook; save the table as CSV, .xlsx or Parquet"
        )
    if sheet is not None:
        raise ValueError(f"--sheet: {file.name} is not a workbook")
    return (parquet if start == b"PAR1" else text).read(file, names, skipped)
