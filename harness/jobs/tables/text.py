"""Reads the cells of a text table, finding its encoding, separator and header."""

from __future__ import annotations

import codecs
import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from harness.jobs.tables.header import HEADER_WITHIN, NUMBER, Layout, Names
from harness.jobs.tables.sheet import Sheet, gather

_SEPARATORS = ("\t", ";", ",", "|", " ")  # a lone column takes the first, which leaves its decimal commas alone
_MARKS = {  # UTF-32's marks start like UTF-16's
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_INVISIBLE = str.maketrans("", "", "\ufeff\u200b\x1a")  # stray marks, and the end of file of MS-DOS


def read(file: Path, names: Names, skipped: Collection[int]) -> Sheet:
    for encoding in _encodings(file):
        try:
            with file.open(encoding=encoding) as stream:
                return _read_lines(file.name, _lines(file.name, stream), names, skipped)
        except UnicodeError:
            continue
    raise ValueError(f"{file.name} is not text in UTF-8, UTF-16 or Windows-1252, nor an .xlsx or Parquet file")


def _encodings(file: Path) -> Sequence[str]:
    with file.open("rb") as stream:
        start = stream.read(256)
    for encoding, marks in _MARKS.items():
        if start.startswith(marks):
            return [encoding]
    # Without a mark, UTF-16 shows in the zeros that fill every second byte. A stray zero or a run of them does not.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(odd - even) > max(len(start) // 8, 1):
        return ["utf-16-le" if odd > even else "utf-16-be"]
    return ["utf-8"] if start.startswith(codecs.BOM_UTF8) else ["utf-8", "cp1252"]


def _lines(name: str, stream: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(stream, 1):
        if (at := line.find("\0")) >= 0:
            raise ValueError(
                f"{name}, row {number}: character {at + 1} is a NUL byte (0x00), so the file may be damaged; "
                "remove the byte, or save the table again"
            )
        yield line.translate(_INVISIBLE)


def _read_lines(name: str, lines: Iterator[str], names: Names, skipped: Collection[int]) -> Sheet:
    top = list(itertools.islice(lines, HEADER_WITHIN))
    if not any(line.strip() for line in top):
        raise ValueError(f"{name} is empty")
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', top[0], re.IGNORECASE)
    if declared:
        top[0] = "\n"
    at, separator = _find_header(top, [declared[1]] if declared else _SEPARATORS, names)
    layout = names.layout(_headings(top[at], separator), f"{name}, row {at + 1}")
    rows = _rows(name, itertools.chain(top[at + 1 :], lines), at + 2, separator, layout, skipped)
    titled = any(line.strip(f" \n{separator}") for line in top[:at])
    return gather(name, layout, rows, separator, at + 1 if titled else None)


def _headings(line: str, separator: str) -> list[str]:
    line = line.removeprefix("#")  # as NumPy writes it
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        cells = []
    return [cell.strip() for cell in cells] or [""]


def _find_header(lines: Sequence[str], separators: Sequence[str], names: Names) -> tuple[int, str]:
    choices = list(itertools.product(range(len(lines)), separators))
    rows = []
    for at, separator in choices:
        headings = _headings(lines[at], separator)
        is_sentence = separator == " " and len(separators) > 1 and names.count_unknown(headings)
        rows.append([] if is_sentence else headings)
    return choices[names.find_header(rows)]


def _rows(
    name: str, lines: Iterable[str], first: int, separator: str, layout: Layout, skipped: Collection[int]
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its number."""
    source: list[str] = []
    last = max(*layout.inputs.values(), layout.id or 0)

    def remembered() -> Iterator[str]:
        for line in lines:
            source.append(line)
            yield line

    number = first
    try:
        for raw in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            if len(source) > 1 and _swallows_rows(source, separator, layout):
                raise csv.Error("a quotation mark is not closed")
            cells = [cell.strip() for cell in raw]
            is_lone_gap = len(layout.columns) == 1 and source[0].strip() == '""'
            if (any(cells) or is_lone_gap) and number not in skipped:
                if len(cells) <= last:
                    raise csv.Error(
                        f"it ends before column {layout.headings[last]!r}; leave an empty cell for a gap, "
                        f"or add --skip-row {number} if it is no trajectory"
                    )
                yield number, cells
            number += len(source)
            source.clear()
    except csv.Error as error:
        raise ValueError(f"{name}, row {number}: {error}") from None


def _swallows_rows(lines: Sequence[str], separator: str, layout: Layout) -> bool:
    """Whether stray quotation marks join these lines: they are unpaired, or several lines are rows by themselves."""

    def is_row(line: str) -> bool:
        cells = [cell.strip(' "') for cell in line.split(separator)]
        return len(cells) > max(layout.columns) and all(NUMBER.match(cells[i]) for i in layout.inputs.values())

    return "".join(lines).count('"') % 2 == 1 or sum(map(is_row, lines)) > 1
