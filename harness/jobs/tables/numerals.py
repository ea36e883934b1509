"""Turns a table's text into numbers, with one decimal mark for the whole file."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.jobs.inputs import Input
from harness.jobs.tables.sheet import MISSING, Sheet
from solvers.validation import Array

_GAPS = " \u00a0\u202f\u2009'\u2019"  # between thousands, besides the other mark
_OTHER = {".": ",", ",": "."}


@dataclass(frozen=True)
class _Column:
    sheet: Sheet
    number: int
    text: pa.ChunkedArray  # null where missing
    fits: dict[str, Array]  # by decimal mark: whether the cell is a number or missing

    def reads_two_ways(self, mark: str) -> Array:
        """Where `mark` could be the decimal mark or set off thousands, as in 1,234."""
        return self.fits["."] & self.fits[","] & _truth(pc.match_substring(self.text, mark), missing=False)

    def first(self, where: Array) -> str:
        index = int(where.argmax())
        return f"{self.sheet.place(index, self.number)}: {self.text[index].as_py()[:40]!r}"


def numbers_of(sheet: Sheet, decimal: str | None) -> dict[Input, Array]:
    texts = {i: _column(sheet, i) for i in sheet.layout.inputs.values() if sheet.cells[i].type == pa.string()}
    for column in texts.values():
        fits = column.fits[decimal] if decimal else column.fits["."] | column.fits[","]
        if not fits.all():
            kind = f" with the decimal mark {decimal!r}" if decimal else ""
            raise ValueError(f"{sheet.name}, {column.first(~fits)} is not a number{kind}{_hint(sheet, ~fits)}")
    mark = decimal or _decimal_mark(sheet, list(texts.values()))
    numbers = {}
    for target, i in sheet.layout.inputs.items():
        cells = sheet.cells[i]
        if i in texts:
            plain = pc.replace_substring_regex(texts[i].text, f"[+{_GAPS}{_OTHER[mark]}]", "")
            cells = pc.replace_substring(plain, mark, ".").cast(pa.float64())
        numbers[target] = cells.to_numpy()
    return numbers


def _hint(sheet: Sheet, faulty: Array) -> str:
    """For a row that has a bare word for a number, or no number at all."""
    index = int(faulty.argmax())
    cells = [str(sheet.cells[i][index].as_py()) for i in sheet.layout.inputs.values()]
    if any(re.fullmatch(r"[-+\d.,e ]*\d", cell) for cell in cells) and not any(map(str.isalpha, cells)):
        return ""
    return f"; if the row is no trajectory, as with units or totals, delete it or add --skip-row {sheet.rows[index]}"


def _column(sheet: Sheet, number: int) -> _Column:
    text = pc.replace_substring(pc.utf8_trim_whitespace(sheet.cells[number]), "\u2212", "-")
    text = pc.if_else(pc.match_substring_regex(text, MISSING), None, text)
    fits = {}
    for mark, other in _OTHER.items():
        whole = rf"(\d+|[1-9]\d{{0,2}}([{_GAPS}{other}]\d{{3}})+)"
        pattern = rf"(?i)^[-+]?({whole}([{mark}]\d*)?|(\d+[{mark}]?\d*|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
        fits[mark] = _truth(pc.match_substring_regex(text, pattern), missing=True)
    return _Column(sheet, number, text, fits)


def _decimal_mark(sheet: Sheet, columns: list[_Column]) -> str:
    """The mark that some cell proves, or else the one that goes with the separator."""
    proofs: dict[str, str] = {}
    for column in columns:
        for mark, other in _OTHER.items():
            if not column.fits[other].all():
                proofs.setdefault(mark, column.first(~column.fits[other]))
    if len(proofs) > 1:
        raise ValueError(f"{sheet.name}, {proofs[',']} has a decimal comma, but {proofs['.']} has a decimal point")
    mark = next(iter(proofs), "," if sheet.separator == ";" else ".")
    for column in columns:
        groups_thousands = _truth(pc.match_substring_regex(column.text, r",.*\.|\..*,"), missing=False).any()
        if not groups_thousands and (doubtful := column.reads_two_ways(_OTHER[mark])).any():
            raise ValueError(
                f"{sheet.name}, {column.first(doubtful)} could be a decimal or thousands; "
                "name the decimal mark with --decimal . or --decimal ,"
            )
    return mark


def _truth(values: pa.ChunkedArray, missing: bool) -> Array:
    return np.asarray(values.fill_null(missing).to_numpy(), bool)
