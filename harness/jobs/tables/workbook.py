"""Reads the cells of an Excel workbook, as the text that the other readers would find."""

from __future__ import annotations

import contextlib
import decimal
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.utils.exceptions import InvalidFileException

from harness.jobs.tables.header import HEADER_WITHIN, Layout, Names
from harness.jobs.tables.sheet import Sheet, gather
from solvers.validation import unknown_name

# What openpyxl lets through from a damaged archive; XML's errors are SyntaxErrors.
_DAMAGE = (zipfile.BadZipFile, zlib.error, InvalidFileException, KeyError, IndexError, SyntaxError, TypeError, OSError)
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")


def read(file: Path, names: Names, skipped: Collection[int], wanted: str | None) -> Sheet:
    try:
        with _opened(file, formulas=False) as book, _opened(file, formulas=True) as formulas:
            page = _choose(file.name, book, names, wanted)
            name = file.name + f", sheet {page.title!r}" * (len(book.sheetnames) > 1)
            return _read_page(name, page, formulas[page.title], names, skipped)
    except _DAMAGE as error:
        raise ValueError(
            f"{file.name} is damaged, or is no .xlsx workbook ({error}); save the table as CSV, .xlsx or Parquet"
        ) from None


@contextlib.contextmanager
def _opened(file: Path, formulas: bool) -> Iterator[Any]:
    with file.open("rb") as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it would not save
        book = openpyxl.load_workbook(stream, read_only=True, data_only=not formulas, keep_links=False)
        for page in book.worksheets:
            page.reset_dimensions()  # many programs state them wrongly
        with contextlib.closing(book):
            yield book


def _choose(name: str, book: Any, names: Names, wanted: str | None) -> Any:
    """The sheet that was asked for, or the only visible one with a column of inputs."""
    pages = {page.title: page for page in book.worksheets}
    if wanted is not None:
        if found := [page for title, page in pages.items() if title.strip().casefold() == wanted.strip().casefold()]:
            return found[0]
        raise ValueError(unknown_name(f"{name}: --sheet", wanted, pages))
    tops = {
        title: [[_text(cell) for cell in row] for row in itertools.islice(page.rows, HEADER_WITHIN)]
        for title, page in pages.items()
        if page.sheet_state == "visible"
    }
    filled = [title for title, top in tops.items() if any(map(any, top))]
    if not filled:
        raise ValueError(f"{name} is empty")
    fitting = [title for title in filled if names.has_inputs(max(tops[title], key=names.merit))]
    if len(fitting) > 1:
        raise ValueError(f"{name} has inputs on the sheets {', '.join(map(repr, fitting))}; choose one with --sheet")
    return pages[(fitting or filled)[0]]


def _read_page(name: str, page: Any, formulas: Any, names: Names, skipped: Collection[int]) -> Sheet:
    rows = _rows(page, formulas)
    top = list(itertools.islice(rows, HEADER_WITHIN))
    texts = [[_text(cell) for cell in row] for row in top]
    if not any(map(any, texts)):
        raise ValueError(f"{name} is empty")
    at = names.find_header(texts)
    # A table may start in any column, but only its own first can hold unnamed ids.
    margin = min(next(i for i, text in enumerate(row) if text) for row in texts[at:] if any(row))
    layout = names.layout(texts[at], f"{name}, row {at + 1}", first=margin)
    numbered = enumerate(itertools.chain(top[at + 1 :], rows), at + 2)
    body = ((number, _cells(name, number, row, layout)) for number, row in numbered if number not in skipped)
    titled = any(map(any, texts[:at]))
    return gather(name, layout, (row for row in body if any(row[1])), "\t", at + 1 if titled else None)


def _rows(page: Any, formulas: Any) -> Iterator[list[Any]]:
    """A merged cell stands in each row that it spans. A formula stands for itself if no value was saved with it."""
    with page._get_source() as stream:  # the streaming reader does not offer the merged ranges
        source = stream.read()
    spans: dict[int, list[tuple[int, int]]] = {}
    for reference in _MERGED.findall(source):
        column, top, _, bottom = range_boundaries(reference.decode())
        spans.setdefault(top, []).append((column - 1, bottom))
    written = formulas.rows if _FORMULA.search(source) else itertools.repeat(())
    del source
    held: list[tuple[int, int, Any]] = []
    for number, (values, sources) in enumerate(zip(page.rows, written, strict=False), 1):
        row = list(values)
        for i, cell in enumerate(sources):
            if cell.data_type == "f" and row[i].value is None and row[i].data_type != "str":
                row[i] = cell
        held = [(column, bottom, cell) for column, bottom, cell in held if bottom >= number]
        held += [(column, bottom, row[column]) for column, bottom in spans.get(number, ()) if column < len(row)]
        for column, _, cell in held:
            row += [None] * (column + 1 - len(row))
            row[column] = cell
        yield row


def _cells(name: str, number: int, row: list[Any], layout: Layout) -> list[str]:
    cells = [_text(cell) for cell in row]
    for i in (*layout.inputs.values(), layout.id):
        if i is None or i >= len(row) or row[i] is None:
            continue
        if row[i].data_type == "f":
            raise ValueError(
                f"{name}, row {number}, column {layout.headings[i]!r}: the formula has no saved value; "
                "open the workbook in a spreadsheet program and save it again"
            )
        if i != layout.id and isinstance(row[i].value, int | float):
            cells[i] = _without_a_mark(row[i].value)
    return cells


def _text(cell: Any) -> str:
    if cell is None or cell.value is None:
        return ""
    if type(cell.value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))  # an id shown as 007
    return str(cell.value).removesuffix(" 00:00:00" if cell.is_date else "").strip()


def _without_a_mark(number: float) -> str:
    """1.234 as 1234e-3: it is exact, and says nothing about the decimal mark of the numbers that are stored as text."""
    sign, digits, exponent = decimal.Decimal(repr(number + 0)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
