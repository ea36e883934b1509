"""Reads the cells of a Parquet file."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness.jobs.tables.header import Names, Sheet


def read(file: Path, names: Names) -> Sheet:
    try:
        with pq.ParquetFile(file) as source:
            table = source.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file.name} is a damaged Parquet file: {error}") from None
    # pandas stores an unnamed index under a name of its own.
    order = sorted(range(table.num_columns), key=lambda i: not table.column_names[i].startswith("__index_level_"))
    headings = ["" if name.startswith("__index_level_") else name.strip() for name in table.select(order).column_names]
    layout = names.layout(headings or [""], file.name)
    cells = {}
    for i in (*layout.inputs.values(), *([] if layout.id is None else [layout.id])):
        column = table.column(order[i])
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        numeric = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        try:
            cells[i] = column.cast(pa.float64() if numeric and i != layout.id else pa.string(), safe=not numeric)
        except pa.ArrowException:
            raise ValueError(f"{file.name}, column {headings[i]!r} holds {kind}, not numbers or text") from None
    return Sheet(file.name, layout, cells, range(1, table.num_rows + 1), separator=",")
