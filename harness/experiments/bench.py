"""A benchmark run from start to end: cross-check, ceilings and cells, with a checkpoint after each."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import psutil

from harness import instruments
from harness.experiments import report
from harness.experiments.measure import measure
from harness.experiments.plan import Task
from harness.results import printing
from harness.results.loading import OUR_BACKENDS
from harness.results.records import BUSY, Record, Run
from harness.workers.pool import Options, open_pool
from harness.workers.worker import WorkerError

__all__ = ["conditions", "cross_check", "fill"]

_KIND = {"DAE": "stiff", "high-order": "explicit"}  # of method, for the families of cases that are not named after one


def cross_check(run: Run, tasks: Sequence[Task], jobs: int) -> None:
    """Check the back ends that `tasks` time, unless the run already holds their rows."""
    from harness import crosscheck

    checked = {(row["backend"], row["device"]) for row in run.checks}
    wanted = {(t.cell.contender, t.cell.device) for t in tasks if t.cell.contender in OUR_BACKENDS}
    if wanted <= checked:
        return
    backends, devices = (sorted(set(names)) for names in zip(*wanted, strict=True))
    printing.say(f"Cross-checking {', '.join(backends)} on {' and '.join(devices)}")
    rows = crosscheck.check(
        backends=backends, devices=devices, quick=True, jobs=jobs, on_progress=printing.count_on_terminal
    )
    run.checks = [row for row in run.checks if row["backend"] not in backends or row["device"] not in devices]
    run.checks += map(asdict, rows)
    report.check_summary(run.checks)


def conditions() -> tuple[str, ...]:
    """The caveats that the machine's present state puts on a timing, after a warning."""
    busy = psutil.cpu_percent(interval=0.2) * psutil.cpu_count() / 100
    if busy <= 0.5:
        return ()
    printing.say(f"Warning: other programs keep {busy:.1f} cores busy, which will disturb the timings.")
    return (BUSY,)


def fill(run: Run, tasks: Sequence[Task], options: Options, checkpoint: Path, caveats: tuple[str, ...] = ()) -> None:
    """Measure `tasks` into `run`. Each record is in the file `checkpoint` from the moment that it is known."""
    start = time.monotonic()
    caveats = (*conditions(), *caveats) if tasks else caveats
    _measure_ceilings(run, tasks, options)
    if options.time_limit is not None:
        options = replace(options, time_limit=max(options.time_limit - (time.monotonic() - start), 0))
    run.write(checkpoint)
    progress = report.Progress(len(tasks))
    with checkpoint.open("a", encoding="utf-8") as file:
        new: list[Record] = []

        def keep(record: Record) -> None:
            record = replace(record, caveats=tuple(dict.fromkeys((*record.caveats, *caveats))))
            new.append(record)
            print(record.to_json(), file=file, flush=True)
            progress.show(record)

        faults = {
            (r["backend"], r["device"], _KIND.get(r["family"], r["family"])): r
            for r in run.checks
            if r["status"] == "failed"
        }
        sound = []
        for task in tasks:
            cell = task.cell
            if fault := faults and faults.get((cell.contender, cell.device, cell.workload.family)):
                reason = f"failed the cross-check on {fault['case']}: {fault['reason']}"
                keep(Record(cell, "failed", reason, task.experiments))
            else:
                sound.append(task)
        try:
            measure(sound, options, keep, run.records)
        finally:
            run.put(new)


def _measure_ceilings(run: Run, tasks: Sequence[Task], options: Options) -> None:
    """The multiply-add rate, and the bandwidth for saves, on each device where we need them."""
    cells = [task.cell for task in tasks if task.cell.contender in OUR_BACKENDS]
    for device in dict.fromkeys(cell.device for cell in cells):
        wanted: list[tuple[str, dict[str, float], tuple[str, ...]]]
        wanted = [("fma_rate", run.fma_rates, (device, dtype)) for dtype in ("float32", "float64")]
        if any(cell.workload.saves for cell in cells if cell.device == device):
            wanted.append(("copy_rate", run.copy_rates, (device,)))
        if not (missing := [(name, rates, where) for name, rates, where in wanted if " ".join(where) not in rates]):
            continue
        with open_pool(Options(timeout=options.timeout)) as pool, pool.worker(device) as worker:
            for name, rates, where in missing:
                try:
                    rates[" ".join(where)] = float(worker.call("invoke", getattr(instruments, name), *where))
                except WorkerError as error:
                    printing.say(f"The {name} of {' '.join(where)} was not measured: {error}")
