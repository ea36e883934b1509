"""CSV and Parquet: a row per trajectory and save, and beside it a row per number that describes the ensemble."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from harness.jobs.fields import is_status, real_columns
from harness.jobs.inputs import unique
from harness.jobs.job import Chunk, Job
from harness.jobs.outputs.result import Result, to_json
from solvers import Status

_CELLS = 2**20  # in memory at once
_STATUSES = pa.array([status.name for status in Status])


def write(result: Result, tables: Iterator[pa.Table], path: Path, suffix: str) -> None:
    if suffix == ".csv":
        tables = map(_for_spreadsheets, tables)
    first = next(tables)
    if suffix == ".csv":
        writer = pyarrow.csv.CSVWriter(path, first.schema)
    else:
        schema = first.schema.with_metadata({"odefleet": to_json(result.header())})
        repeating = [name for name in schema.names if 2 * pc.count_distinct(first[name]).as_py() <= len(first)]
        writer = pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=repeating)  # the rest would grow by half
    with writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def rows(job: Job, chunks: Iterable[tuple[range, Chunk]]) -> Iterator[pa.Table]:
    step = max(_CELLS // (len(job.times) * sum(len(field.labels) for field in job.fields)), 1)
    for numbers, chunk in chunks:
        for start in range(0, len(numbers), step):
            part = slice(start, start + step)
            yield _rows(job, numbers[part], [array[part] for array in chunk.arrays])


def ensemble(result: Result) -> Iterator[pa.Table]:
    for statistic in result.statistics():
        for name, values in statistic.arrays.items():
            save, element, *further = np.indices(values.shape).reshape(values.ndim, -1)
            columns = {
                "summary": pa.repeat(statistic.name, values.size),
                "element": pa.array(statistic.elements).take(element),
                "t": statistic.t[save],
                "statistic": pa.repeat(name, values.size),
            }
            for key in ("level", "bin_from", "bin_to"):
                used = further and key in statistic.axis
                columns[key] = statistic.axis[key][further[0]] if used else pa.nulls(values.size, pa.float64())
            yield pa.table(columns | {"value": values.ravel().astype(float)})


def _rows(job: Job, numbers: range, arrays: list[Any]) -> pa.Table:
    n, saves = len(numbers), len(job.times)
    each = np.repeat(np.arange(n), saves)
    inputs = {label: x[each] for label, x in real_columns(job.sweep.values(numbers)).items()}
    results = {}
    for field, array in zip(job.fields, arrays, strict=True):
        values = array.reshape(n * saves, -1) if field.is_path else array.reshape(n, -1)[each]
        for label, column in zip(field.labels, values.T, strict=True):
            results[label] = _STATUSES.take(column) if is_status(field) else column
    taken = {*inputs, *results}
    columns = {unique("trajectory", taken): numbers.start + each}
    if (ids := job.sweep.ids(numbers)) is not None:
        columns[unique("id", taken)] = pa.array(ids.tolist(), pa.string()).take(each)
    times = job.times_of(numbers).ravel()
    table = pa.table(columns | inputs | {unique("t", taken): times} | results)
    return table.filter(~np.isnan(times)) if job.has_own_times else table


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """An empty cell for NaN, and an apostrophe before text that a spreadsheet would run as a formula."""
    columns = []
    for column in table.columns:
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        columns.append(_inert(column) if pa.types.is_string(column.type) else column)
    return pa.table(columns, names=_inert(pa.array(table.column_names)).to_pylist())


def _inert(texts: Any) -> Any:
    risky = pc.match_substring_regex(texts, r"^([\t\r]|\s*[-+=@])")
    if not pc.any(risky).as_py():
        return texts
    risky = pc.and_not(risky, pc.match_substring_regex(texts, r"^-\d+$"))
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)
