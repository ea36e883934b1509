"""`odefleet bench`."""

from __future__ import annotations

import argparse
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.cli import INTERRUPTED, advise, options, sweeps
from harness.cli.record import destination, record
from harness.experiments import bench, report
from harness.experiments.plan import SUITES, Selection, Task, plan
from harness.results import printing, provenance
from harness.results.loading import OUR_BACKENDS, load_runs, results_folder, scratch_folder
from harness.results.records import UNCHECKED, Run
from harness.workers import contenders
from harness.workers.pool import require_workers
from problems import own

_FOR_A_CORPUS = ("models", "states", "stratified", "per_band", "end", "references", "references_only")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    suites = parser.add_mutually_exclusive_group()
    for name, purpose in (
        ("quick", "about a minute: two sizes, torch uncompiled, kept out of the history"),
        ("paper", "the paper's workloads at the paper's sizes, with peers"),
        ("all", "every experiment, with peers"),
    ):
        suites.add_argument(f"--{name}", dest="suite", action="store_const", const=name, help=purpose)
    parser.set_defaults(suite="default")
    options.add_selection(parser)
    options.add_contender(parser)
    options.add_workers(parser)
    flag = parser.add_argument
    flag("--peers", action=argparse.BooleanOptionalAction, help="time other packages too")
    flag("--budget", type=options.positive, metavar="SECONDS", help="skip a size whose solve would take longer")
    flag("--processes", type=options.whole, metavar="N", help="time each cell in this many (default: 3; quick 1)")
    flag("--time-limit", type=options.positive, metavar="SECONDS", help="then stop, and store what was measured")
    flag("--checkpoint", type=Path, metavar="FOLDER", help="where each record is kept as soon as it is measured")
    flag("--resume", action="store_true", help="go on from the checkpoint, trying failed cells again")
    flag("--only-missing", action="store_true", help="leave out cells stored for this hardware at any commit")
    flag("--results", type=Path, metavar="FOLDER", help="store here instead")
    flag("--no-check", action="store_true", help="leave out the cross-check; each cell's error is still checked")
    flag("--no-record", action="store_true", help="stop at the checkpoint, for `odefleet record` to store later")
    flag("--list", action="store_true", help="print the cells and measure nothing")
    advise.add_arguments(parser)
    _add_corpus(parser)


def _add_corpus(parser: argparse.ArgumentParser) -> None:
    purpose = "It also takes --error, --method, --budget, --sizes, --time-limit, --resume, --results and --list."
    flag = parser.add_argument_group("a folder of models", purpose).add_argument
    flag("--corpus", type=Path, metavar="FOLDER", help="measure every model file in it; or print a stored corpus run")
    flag("--models", type=options.listed, action="extend", metavar="IDS", help="only these; * matches any")
    interval = sweeps.argument_type(lambda text: sweeps.numbers(text, "LOW:HIGH"))
    flag("--states", type=interval, metavar="LOW:HIGH", help="only models of about this size")
    flag("--stratified", action="store_true", help="only a fixed sample, of six models from each band of sizes")
    flag("--per-band", type=options.whole, metavar="N", help="that sample, with this many from each band")
    flag("--end", type=options.positive, metavar="TIME", help="of the span (default: 100)")
    flag("--references", type=Path, metavar="FOLDER", help="where reference answers are kept, or were put")
    flag("--references-only", action="store_true", help="make the references, for a machine without libRoadRunner")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.list:
        require_workers()
    if arguments.corpus:
        from harness.cli import corpus  # it imports SciPy's integrators, which take a second

        return corpus.run(arguments)
    options.refuse(arguments, _FOR_A_CORPUS, "{} needs --corpus FOLDER")
    if advise.is_asked_for(arguments):
        return advise.run(arguments)
    start = time.monotonic()
    selection = _selection(arguments)
    measured, tasks, checkpoint = _prepare(arguments, selection)
    if arguments.list:
        printing.say("\n".join(report.name_of(task.cell) for task in tasks))
        return 0
    interrupted = False
    try:
        _measure(arguments, measured, tasks, checkpoint, start, selection.modules)
    except KeyboardInterrupt:
        interrupted = True
    cells = [task.cell for task in tasks]
    report.summary(measured, cells)
    if not set(cells) <= {r.cell for r in measured.records}:
        printing.say("To go on, repeat the command with --resume.")
    if arguments.no_record:
        printing.say(f"The measurements are in {checkpoint}.")
    elif measured.records:
        aside = "a quick run" if arguments.suite == "quick" else None
        if not record(measured, arguments.results or destination(measured, aside)):
            return 1
    return INTERRUPTED if interrupted else _status(measured, tasks)


def _selection(arguments: argparse.Namespace) -> Selection:
    files = list(dict.fromkeys(filter(own.is_file, arguments.problem)))
    if sweeps.has_sweep(arguments) and len(arguments.problem) + len(arguments.problems) > 1:
        raise ValueError("a sweep is for one model, as in `odefleet bench --problem model.py:name --grid ...`")
    if files and arguments.experiment:
        raise ValueError(f"--experiment: {files[0]} gets experiments of its own")
    if len(set(arguments.dtype or ())) > 1:
        raise ValueError("--dtype: a model is recorded at one precision at a time")
    models = [options.ensemble_of(arguments, name) for name in files]
    for model in (model for model in models if not (model.survey.varies or model.stochastic)):
        printing.say(f"{model.name} varies nothing, so its trajectories are all alike; see --grid and --sample.")
    dtype = (arguments.dtype or ["float64"])[0]
    return replace(
        options.selection_of(arguments, files=True), models=models, methods=arguments.method or (), dtype=dtype
    )


def _say_who_is_left_out(selection: Selection, tasks: Sequence[Task]) -> None:
    """Of those that were asked for, and are chosen by what they can solve."""
    asked = [
        *selection.guests,
        *selection.contenders,
        *(selection.modules if selection.peers and selection.models else ()),
    ]
    for name in dict.fromkeys(asked) if tasks else ():
        if all(task.cell.contender != name for task in tasks):
            reason = contenders.why_unsupported(name, tasks[0].cell.workload, selection.modules)
            printing.say(f"{name} is left out: {reason or 'it takes no part in this selection, on this device'}.")


def _prepare(arguments: argparse.Namespace, selection: Selection) -> tuple[Run, list[Task], Path]:
    suite, facts = SUITES[arguments.suite], provenance.collect()
    suite = replace(suite, budget=arguments.budget or suite.budget, processes=arguments.processes or suite.processes)
    tasks = plan(suite, selection, options.device_of(arguments, facts.gpu))
    if not tasks:
        raise ValueError("no cell matches this selection; `odefleet bench --all --list` shows them all")
    _say_who_is_left_out(selection, tasks)
    for folder in filter(None, (arguments.results, arguments.checkpoint)):
        folder.mkdir(parents=True, exist_ok=True)  # a folder that cannot be made fails now, not after the run

    measured = Run(facts)
    checkpoint = (arguments.checkpoint or scratch_folder() / "checkpoint") / facts.file
    if arguments.resume and checkpoint.exists():
        measured = Run.read(checkpoint)
        if not measured.provenance.versions.items() <= facts.versions.items():
            raise ValueError(f"--resume: {checkpoint} was measured with other package versions")
        if measured.provenance.source_digest not in (None, facts.source_digest):
            raise ValueError(f"--resume: odefleet's source has changed since {checkpoint} was measured")
    elif arguments.resume:
        printing.say(f"There is no checkpoint of this commit and machine at {checkpoint}, so the run starts afresh.")
    if arguments.only_missing:
        tasks = _missing(tasks, measured, [arguments.results or results_folder(), checkpoint.parent.parent])
    return measured, tasks, checkpoint


def _missing(tasks: list[Task], measured: Run, folders: Sequence[Path]) -> list[Task]:
    """Those without a time, or a skip for its cost, on the same kind of device."""
    here = measured.provenance
    done = {
        record.cell
        for folder in filter(Path.exists, folders)
        for stored in load_runs(folder)
        for record in stored.records
        if (record.status == "ok" or record.reason.startswith("over budget"))
        and (stored.provenance.gpu, stored.provenance.cores) == (here.gpu, here.cores)
        and (record.cell.device == "cuda" or stored.provenance.cpu == here.cpu)
    }
    return [task for task in tasks if task.cell not in done]


def _measure(
    arguments: argparse.Namespace,
    measured: Run,
    tasks: list[Task],
    checkpoint: Path,
    start: float,
    modules: Mapping[str, str],
) -> None:
    done = {record.cell: record.processes for record in measured.records}
    tasks = [task for task in tasks if done.get(task.cell, 0) < task.processes]
    facts = measured.provenance
    printing.say(f"{len(tasks)} cells on {facts.machine}, commit {facts.short_commit}")
    if not arguments.no_check:
        bench.cross_check(measured, tasks, arguments.jobs)
    settings = options.workers_of(arguments, modules, start)
    try:
        bench.fill(measured, tasks, settings, checkpoint, (UNCHECKED,) * arguments.no_check)
    finally:
        if facts.source_digest not in (None, provenance.source_digest()):  # each worker imports it anew
            printing.say("odefleet's source changed during the run.")
            measured.provenance = replace(facts, dirty=True, source_digest=None)
            measured.write(checkpoint)


def _status(measured: Run, tasks: Sequence[Task]) -> int:
    """1 if one of our back ends failed or nothing could be measured. A peer's failure is a finding, not a fault."""
    cells = {task.cell for task in tasks}
    records = [record for record in measured.records if record.cell in cells]
    ours_failed = any(r.status == "failed" and r.cell.contender in OUR_BACKENDS for r in records)
    check_failed = any(row["status"] == "failed" for row in measured.checks)
    return int(ours_failed or check_failed or (bool(tasks) and all(r.status != "ok" for r in records)))
