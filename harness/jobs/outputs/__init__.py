"""Writes a job's results, in the format that the output's suffix names."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from harness.jobs import capacity
from harness.jobs.job import Chunk, Job
from harness.jobs.outputs.result import Result, to_json

__all__ = ["SUFFIXES", "check_place", "expected_bytes", "files_of", "keeps_rows", "publish", "require"]

SUFFIXES = (".csv", ".parquet", ".nc", ".json")
_CHARACTERS = {"float32": 11, "float64": 20}  # of a number in CSV, with its comma


def keeps_rows(output: Path | None) -> bool:
    return output is not None and output.suffix.lower() != ".json"


def files_of(output: Path) -> dict[str, Path]:
    """By content. The output itself is last, so that it appears only when the others are in place."""
    suffix, files = output.suffix.lower(), {}
    if suffix in (".csv", ".parquet"):
        files["ensemble"] = output.with_suffix(f".ensemble{output.suffix}")
    if suffix == ".csv":
        files["report"] = output.with_name(f"{output.name}.json")
    return files | {"report" if suffix == ".json" else "rows": output}


def check_place(option: str, path: Path, suffixes: Collection[str], inputs: Iterable[Path]) -> None:
    """Refuse now what would fail, or do harm, at the end of the run."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{option} {path.name}: the name must end in one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ValueError(f"{option}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ValueError(f"{option}: {path} exists, and is not a file")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{option}: {path.name} is an input of this job, and would be overwritten")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise ValueError(f"{option}: {path} cannot be written")


def require(purpose: str, extra: str, *packages: str) -> None:
    if missing := [package for package in packages if importlib.util.find_spec(package) is None]:
        raise ValueError(f"{purpose} needs {' and '.join(missing)}: install odefleet with the extra {extra}")


def expected_bytes(job: Job, output: Path) -> int:
    """Before any compression."""
    inputs = len(job.sweep.varied) + 1
    if output.suffix.lower() == ".csv":
        columns = sum(len(field.labels) for field in job.fields)
        return (
            job.sweep.n * len(job.times) * (columns * _CHARACTERS[job.request.dtype] + inputs * _CHARACTERS["float64"])
        )
    return job.sweep.n * (capacity.bytes_of_results(job) + 8 * inputs) * job.keeps_rows


def publish(result: Result, chunks: Iterable[tuple[range, Chunk]], output: Path, staged: Callable[[str], Path]) -> None:
    """Write every file aside, and only then move them into place."""
    suffix, files = output.suffix.lower(), files_of(output)
    if suffix == ".nc":
        from harness.jobs.outputs import netcdf

        netcdf.write(result, chunks, staged("rows"))
    elif suffix != ".json":
        from harness.jobs.outputs import tabular

        tabular.write(result, tabular.rows(result.job, chunks), staged("rows"), suffix)
        tabular.write(result, tabular.ensemble(result), staged("ensemble"), suffix)
    if "report" in files:
        staged("report").write_text(to_json(result.report(with_summaries=suffix == ".json")) + "\n")
    for content in files:
        with staged(content).open("rb+") as file:
            os.fsync(file.fileno())
    for content, path in files.items():
        staged(content).replace(path)
