"""Reads the cells of a Parquet file."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness.jobs.tables.header import Names
from harness.jobs.tables.sheet import Sheet


def read(file: Path, names: Names, skipped: Collection[int]) -> Sheet:
    try:
        with pq.ParquetFile(file) as source:
            table = source.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file.name} is a damaged Parquet file: {error}") from None
    # pandas stores an unnamed index under a name of its own.
    order = sorted(range(table.num_columns), key=lambda i: not table.column_names[i].startswith("__index_level_"))
    headings = ["" if name.startswith("__index_level_") else name.strip() for name in table.select(order).column_names]
    layout = names.layout(headings or [""], file.name)
    rows: Sequence[int] = range(1, table.num_rows + 1)
    if skipped:
        rows = [row for row in rows if row not in skipped]
        table = table.take(pa.array([row - 1 for row in rows], pa.int64()))
    cells = {}
    for i in layout.columns:
        if i not in (*layout.inputs.values(), layout.id, *layout.unknown):
            continue
        column = table.column(order[i])
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        numeric = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        try:
            cells[i] = column.cast(pa.float64() if numeric and i != layout.id else pa.string(), safe=not numeric)
        except pa.ArrowException:
            wrong_kind = f"{file.name}, column {headings[i]!r} holds {kind}, not numbers or text"
            raise ValueError(layout.unknown.get(i, wrong_kind)) from None
    return Sheet(file.name, layout, cells, rows, separator=",")
