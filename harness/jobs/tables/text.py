"""Reads the cells of a text table, finding its encoding, separator and header."""

from __future__ import annotations

import array
import codecs
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from harness.jobs.tables.header import Layout, Names, Sheet

_SEPARATORS = ("\t", ";", ",", "|", " ")  # a lone column takes the first, which leaves its decimal commas alone
_HEADER_WITHIN = 200  # lines
_NUMBER = re.compile(r"[-+]?[.,]?\d")
_BLOCK = 2**14  # rows held as Python strings
_MARKS = {  # UTF-32's marks start like UTF-16's
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_INVISIBLE = str.maketrans("", "", "\ufeff\u200b\x1a")  # stray marks, and the end of file of MS-DOS


def read(file: Path, names: Names) -> Sheet:
    for encoding in _encodings(file):
        try:
            with file.open(encoding=encoding) as stream:
                return _read_lines(file.name, (line.translate(_INVISIBLE) for line in stream), names)
        except UnicodeError:
            continue
    raise ValueError(f"{file.name} is not text in UTF-8, UTF-16 or Windows-1252, nor a Parquet file")


def _encodings(file: Path) -> Sequence[str]:
    with file.open("rb") as stream:
        start = stream.read(256)
    for encoding, marks in _MARKS.items():
        if start.startswith(marks):
            return [encoding]
    if b"\0" in start:
        return ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    return ["utf-8"] if start.startswith(codecs.BOM_UTF8) else ["utf-8", "cp1252"]


def _read_lines(name: str, lines: Iterator[str], names: Names) -> Sheet:
    top = list(itertools.islice(lines, _HEADER_WITHIN))
    if not any(line.strip() for line in top):
        raise ValueError(f"{name} is empty")
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', top[0], re.IGNORECASE)
    if declared:
        top[0] = "\n"
    at, separator = _find_header(top, [declared[1]] if declared else _SEPARATORS, names)
    headings = _headings(top[at], separator)
    if all(_NUMBER.match(heading) for heading in headings):
        raise ValueError(f"{name}, row {at + 1} holds numbers; put a row of names above it")
    layout = names.layout(headings, f"{name}, row {at + 1}")
    used = [*layout.inputs.values(), *([] if layout.id is None else [layout.id])]
    blocks: dict[int, list[pa.Array]] = {column: [] for column in used}
    numbers = array.array("q")
    rows = _rows(name, itertools.chain(top[at + 1 :], lines), at + 2, separator, layout)
    while block := list(itertools.islice(rows, _BLOCK)):
        numbers.extend(number for number, _ in block)
        for column in used:
            blocks[column].append(pa.array([cells[column] for _, cells in block], pa.string()))
    cells = {column: pa.chunked_array(parts, pa.string()) for column, parts in blocks.items()}
    titled = any(line.strip(f" \n{separator}") for line in top[:at])
    notes = (f"{name}: row {at + 1} is the header, and the text above it is not used",) * titled
    return Sheet(name, layout, cells, numbers, separator, notes)


def _headings(line: str, separator: str) -> list[str]:
    line = line.removeprefix("#")  # as NumPy writes it
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        cells = []
    return [cell.strip() for cell in cells] or [""]


def _find_header(lines: Sequence[str], separators: Sequence[str], names: Names) -> tuple[int, str]:
    """The line and separator that give the most known names. With none, the line that looks most like a header."""

    def merit(choice: tuple[int, str]) -> tuple[int, ...]:
        at, separator = choice
        headings = list(filter(None, _headings(lines[at], separator)))
        known = sum(map(names.knows, headings))
        has_id = any(map(names.could_be_id, headings))
        unknown = len(headings) - known - has_id
        if separator == " " and unknown and len(separators) > 1:
            return (-1,)  # a sentence
        words = not any(_NUMBER.match(heading) for heading in headings)
        return (
            (known, words, -unknown)
            if known
            else (0, words and bool(headings), len(headings) + has_id, at if words else -at)
        )

    return max(itertools.product(range(len(lines)), separators), key=merit)


def _rows(
    name: str, lines: Iterable[str], first: int, separator: str, layout: Layout
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its number."""
    headings, source = layout.headings, list[str]()
    width = max(i for i, heading in enumerate(headings) if heading) + 1
    unnamed = [i for i in range(1, width) if not headings[i]]

    def remembered() -> Iterator[str]:
        for line in lines:
            source.append(line)
            yield line

    number = first
    try:
        for raw in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            cells, text = [cell.strip() for cell in raw], "".join(source)
            if len(source) > 1 and (text.count('"') % 2 or "\n" in "".join(cells[layout.id :][:1])):
                raise csv.Error("a quotation mark is not closed")
            if any(cells) or (width == 1 and text.strip() == '""'):  # a lone column's missing value
                if len(cells) < width:
                    raise csv.Error(f"it ends before column {headings[width - 1]!r}; leave an empty cell for a gap")
                for i in (*unnamed, *range(width, len(cells))):
                    if cells[i]:
                        hint = "; with decimal commas, separate the columns by semicolons" * (separator == ",")
                        raise ValueError(f"{name}, row {number}, column {i + 1}: {cells[i]!r} has no heading{hint}")
                yield number, cells
            number += len(source)
            source.clear()
    except csv.Error as error:
        raise ValueError(f"{name}, row {number}: {error}") from None
