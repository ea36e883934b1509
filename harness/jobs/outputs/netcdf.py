"""NetCDF-4, laid out as `Solution.to_xarray` is, with the ensemble's statistics in the same file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

from harness.jobs.fields import is_status, real_columns
from harness.jobs.inputs import unique
from harness.jobs.job import Chunk, Job
from harness.jobs.outputs.result import Described, Result, to_json
from solvers import Status
from solvers.validation import Array

_TEXT = h5py.string_dtype()


def write(result: Result, chunks: Iterable[tuple[range, Chunk]], path: Path) -> None:
    job = result.job
    with h5netcdf.File(path, "w", locking=False) as file:
        file.attrs["odefleet"] = to_json(result.header())
        file.dimensions["trajectory"] = job.sweep.n
        if job.has_own_times:
            file.dimensions["save"] = len(job.times)
            times = file.create_variable("t", ["trajectory", "save"], float)
        else:
            _coordinate(file, "t", job.times)
        _coordinate(file, "state", job.states)
        variables: list[Any] = []
        for rows, chunk in chunks:
            if job.has_own_times:
                times[rows.start : rows.stop] = job.times_of(rows)
            parts = _parts(job, rows, chunk)
            variables = variables or [_variable(file, job, *part) for part in parts]
            for variable, (_, _, values) in zip(variables, parts, strict=True):
                variable[rows.start : rows.stop] = values.reshape(len(rows), *variable.shape[1:])
        for statistic in result.statistics():
            _statistic(file, statistic, job)


def _parts(job: Job, rows: range, chunk: Chunk) -> list[tuple[str, Any, Array]]:
    """Each variable's name, its field if it has one, and its values. Results come first, to keep their names."""
    parts: list[tuple[str, Any, Array]] = [(f.name, f, x) for f, x in zip(job.fields, chunk.arrays, strict=True)]
    if (ids := job.sweep.ids(rows)) is not None:
        parts.append(("id", None, ids.astype(object)))
    return parts + [(label, None, x) for label, x in real_columns(job.sweep.values(rows)).items()]


def _variable(file: Any, job: Job, name: str, field: Any, values: Array) -> Any:
    axes = ["trajectory"]
    if field and field.is_path:
        axes.append("save" if job.has_own_times else "t")
    if field and field.elements:
        axes.append(_elements(file, job, name, field.elements))
    variable = file.create_variable(_free(file, name), axes, _TEXT if values.dtype == object else values.dtype)
    if field and field.is_path and job.has_own_times:
        variable.attrs["coordinates"] = "t"
    if field and is_status(field):
        variable.attrs["flag_values"] = np.array(list(Status), values.dtype)
        variable.attrs["flag_meanings"] = " ".join(status.name for status in Status)
    return variable


def _statistic(file: Any, statistic: Described, job: Job) -> None:
    axes: list[str] = []
    index: tuple[Any, ...] = (0,)
    if statistic.kind != "overview":
        same = not job.has_own_times and np.array_equal(statistic.t, job.times)
        axes, index = ["t" if same else _coordinate(file, f"{statistic.name}_t", statistic.t)], (slice(None),)
    if any(statistic.elements):
        axes.append(_elements(file, job, statistic.name, statistic.elements))
    else:
        index += (0,)
    further: list[str] = []
    for key, values in statistic.axis.items():
        if further:
            file.create_variable(_free(file, f"{statistic.name}_{key}"), further, data=values)
        else:
            further = [_coordinate(file, f"{statistic.name}_{key}", values)]
    for key, values in statistic.arrays.items():
        name = _free(file, f"{statistic.name}_{key}")
        file.create_variable(name, axes + further * (values.ndim - 2), data=values[index])


def _elements(file: Any, job: Job, name: str, elements: Sequence[str]) -> str:
    return "state" if list(elements) == job.states else _coordinate(file, f"{name}_element", elements)


def _coordinate(file: Any, name: str, values: Sequence[str] | Array) -> str:
    name = _free(file, name)
    file.dimensions[name] = len(values)
    numeric = isinstance(values, np.ndarray)
    file.create_variable(name, [name], float if numeric else _TEXT)[:] = values if numeric else np.array(values, object)
    return name


def _free(file: Any, name: str) -> str:
    """A name that NetCDF allows and that is not in use."""
    return unique(re.sub(r"^\W|[/\x00-\x1f]|\s$", "_", name) or "_", {*file.variables, *file.dimensions})
