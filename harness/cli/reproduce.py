"""`odefleet reproduce`."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from harness.cli import INTERRUPTED, options
from harness.experiments import report
from harness.experiments.compare import less_accurate
from harness.experiments.measure import measure
from harness.experiments.plan import Selection, Task
from harness.results import printing, provenance
from harness.results.loading import OUR_BACKENDS, load_runs
from harness.results.records import SUFFIX, Provenance, Record, Run
from harness.workers import contenders

NOISE = 1.1  # the same code in another process differs by up to this factor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "result", type=Path, metavar="RESULT", help="a run's file, or a machine's folder for its newest"
    )
    options.add_selection(parser)
    options.add_contender(parser)
    options.add_workers(parser)
    parser.add_argument("--time-limit", type=options.positive, metavar="SECONDS", help="then stop and report")


def run(arguments: argparse.Namespace) -> int:
    """Fails if a cell no longer passes or has lost accuracy. Times depend on the machine, and are only reported."""
    stored, selection, here = _load(arguments.result), options.selection_of(arguments), provenance.collect()
    modules = {**contenders.known(), **selection.modules}
    before = {r.cell: r for r in stored.records if r.status == "ok" and _selected(r, selection, arguments.device)}
    # A model file's sweep and floors are not stored, and a solver's file must be given again.
    away = {cell for cell in before if cell.workload.digest or cell.contender not in (*OUR_BACKENDS, *modules)}
    if away:
        printing.say(f"{len(away)} cells of model files and other solvers are left out.")
    before = {cell: record for cell, record in before.items() if cell not in away}
    if not before:
        raise ValueError(f"{arguments.result} holds no measured cell that matches the selection")
    if changes := differences(stored.provenance, here):
        printing.table("The environment differs", ("", "stored", "now"), changes, left=3)
    else:
        printing.say("The commit, hardware and versions are the same.")

    again, progress, status = Run(here), report.Progress(len(before)), 0

    def keep(record: Record) -> None:
        again.put([record])
        progress.show(record)

    tasks = [Task(cell, math.inf) for cell in before]
    try:
        measure(tasks, options.workers_of(arguments, modules), keep)
    except KeyboardInterrupt:
        status = INTERRUPTED
    pairs = sorted(((before[r.cell], r) for r in again.records), key=lambda pair: list(before).index(pair[0].cell))
    headings = ("", "verdict", "stored", "now", "now / stored", "stored error", "error now")
    printing.table("Now against the stored result", headings, (_row(*pair) for pair in pairs), left=2)
    for reason in dict.fromkeys(f"{new.cell.entrant}: {new.reason}" for _, new in pairs if new.reason):
        printing.say(reason)
    worse = sum(verdict(*pair).isupper() for pair in pairs)
    rerun = sum(new.status != "skipped" for _, new in pairs)
    printing.say(f"\n{rerun} of {len(before)} cells were rerun; {worse} failed or lost accuracy.")
    return status or int(worse > 0 or not rerun)


def differences(stored: Provenance, now: Provenance) -> list[tuple[str, str, str]]:
    def facts(of: Provenance) -> dict[str, object]:
        hardware = {name: getattr(of, name) for name in ("cpu", "cores", "os", "gpu", "driver", "cuda")}
        return {"commit": of.short_commit, **hardware, "memory": f"{of.memory_bytes / 2**30:.0f} GiB", **of.versions}

    old, new = facts(stored), facts(now)
    changed = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return [(name, str(old.get(name) or "none"), str(new.get(name) or "none")) for name in changed]


def verdict(old: Record, new: Record) -> str:
    """In capitals where the stored result did not hold."""
    if new.status != "ok":
        return "FAILED" if new.status == "failed" else "skipped"
    if less_accurate(old.error_worst, new.error_worst, old.cell.workload.dtype):
        return "LESS ACCURATE"
    if min(new.samples) > max(old.samples) and new.seconds > NOISE * old.seconds:
        return "slower"
    if max(new.samples) < min(old.samples) and old.seconds > NOISE * new.seconds:
        return "faster"
    return "same"


def _load(path: Path) -> Run:
    if path.name.endswith("-default.json"):  # asv's file for a run lies beside its records
        path = path.with_name(path.name.removesuffix("-default.json") + SUFFIX)
    runs = load_runs(path)
    machines = sorted({found.provenance.machine for found in runs})
    if len(machines) != 1:
        raise ValueError(f"{path} must hold the results of one machine, but holds: {', '.join(machines) or 'none'}")
    return runs[-1]


def _selected(record: Record, selection: Selection, device: str | None) -> bool:
    cell, n = record.cell, record.cell.workload.n
    wishes = (
        (selection.experiments, record.experiments),
        (selection.problems, [cell.workload.problem]),
        (selection.contenders, [cell.contender]),
        (selection.sizes, [n]),
    )
    matches = all(not wanted or any(value in wanted for value in values) for wanted, values in wishes)
    return matches and n <= (selection.max_size or n) and device in (None, cell.device)


def _row(old: Record, new: Record) -> list[str]:
    now = new.seconds if new.samples else None
    times = [printing.duration(old.seconds), printing.duration(now), printing.number(now and now / old.seconds, ".2f")]
    return [
        report.name_of(old.cell),
        verdict(old, new),
        *times,
        *map(printing.number, (old.error_worst, new.error_worst)),
    ]
