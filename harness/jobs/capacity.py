"""Cuts a job into chunks that fit in memory, and refuses one that cannot fit in memory or on the disk."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from harness.jobs.job import Job
from solvers.summaries import OF_ENSEMBLE

# By whether a GPU is used: the bytes of a chunk, and the least and most rows that keep the device busy.
_BYTES = {False: 2**24, True: 2**30}
_ROWS = {False: (2**12, 2**18), True: (2**18, 2**22)}
_MOST_ROWS_LEFT_ON_GPU = 2**24  # where the host's part of a chunk is a fixed cost
_PIECES = 16  # at least, in a large job: for the ranks to share, and for a resumed run to keep
_COPIES = 4  # of a chunk, between the solver, the tally and the writer


@dataclass(frozen=True)
class Chunks:
    """A last row joins the chunk before it: the solver would compile anew for an ensemble of one."""

    n: int
    size: int

    def __len__(self) -> int:
        return -(-self.n // self.size) - (self.n % self.size == 1 and self.n > self.size)

    def rows(self, index: int) -> range:
        return range(index * self.size, self.n if index == len(self) - 1 else (index + 1) * self.size)


def chunk_size(job: Job, wanted: int | None, free: int) -> int:
    """A power of two, which depends on free memory only when that is short, and never on the number of ranks."""
    each, fixed = _bytes_in_memory(job), _COPIES * _bytes_of_statistics(job)
    size = min(wanted or 1, job.sweep.n)
    if (needed := fixed + _COPIES * size * each) > free:
        smaller = fixed + _COPIES * each <= free
        what = f"--chunk-size {size:,}" if smaller else "one trajectory with the ensemble's statistics"
        remedy = "lower it or leave it out" if smaller else "save fewer times, or use fewer bins"
        raise ValueError(f"{what} needs {decimal(needed)} of memory, and {decimal(free)} is free; {remedy}")
    if wanted:
        return wanted
    gpu = job.may_use_gpu()
    fewest, most = _ROWS[gpu]
    rows = int(np.clip(job.sweep.n // _PIECES, fewest, _MOST_ROWS_LEFT_ON_GPU if job.stays_on_gpu() else most))
    fitting = min(_BYTES[gpu], (free - fixed) // (2 * _COPIES)) // each
    return 1 << max(min(rows, fitting), 1).bit_length() - 1


def bytes_of_results(job: Job) -> int:
    """For one trajectory."""
    numbers = sum(len(field.labels) * (len(job.times) if field.is_path else 1) for field in job.fields)
    return numbers * np.dtype(job.request.dtype).itemsize


def check_disk(job: Job, output: Path, final: int, stored: int) -> None:
    """`final` is the size of the finished file, and `stored` that of the chunks which an earlier run left."""
    chunks = job.sweep.n * bytes_of_results(job) * job.keeps_rows
    free = shutil.disk_usage(output.parent).free
    if chunks + final - stored > free:
        remedies = ["keep only summaries with -o NAME.json"]
        remedies += ["save fewer times", "add --no-paths"] * (len(job.times) > 1)
        remedies += ["write .parquet"] * (output.suffix.lower() == ".csv")
        raise ValueError(
            f"{output.name} would take about {decimal(final)}, and its chunks {decimal(chunks)} until it is whole, "
            f"but the disk has {decimal(free)} free; {', '.join(remedies)}, or choose another disk"
        )


def _bytes_in_memory(job: Job) -> int:
    request = job.request
    across = [name for name, summary in request.summaries.items() if summary.kind in OF_ENSEMBLE]
    saved = len(job.saves) * (sum(len(job.elements[name]) or 1 for name in across) or 1)
    inputs = len(request.u0) + sum(len(x) for name, x in request.values.items() if not request.is_shared(name))
    return bytes_of_results(job) + np.dtype(request.dtype).itemsize * (saved + inputs)


def _bytes_of_statistics(job: Job) -> int:
    total = 0
    for name, summary in job.request.summaries.items():
        # Quantiles keep only the bins in use: a few thousand, for values within an order of magnitude or two.
        numbers = {"moments": 4, "histogram": summary.bins + 4, "quantiles": 2 * min(job.sweep.n, 2000)}
        total += 8 * numbers.get(summary.kind, 0) * len(job.saves) * (len(job.elements[name]) or 1)
    return total
