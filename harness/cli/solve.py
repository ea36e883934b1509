"""`odefleet solve`."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import problems
from harness.cli import INTERRUPTED, solving, sweeps
from harness.jobs import outputs
from harness.jobs.fields import Wanted
from harness.jobs.job import Job
from harness.jobs.maps import MOST_PANELS, ParameterMap
from harness.jobs.outputs import terminal
from harness.jobs.outputs.result import Result
from harness.jobs.ranks import REFUSALS, Ranks, RefusedError, join
from harness.jobs.runner import Plan, Runner
from harness.results import printing
from problems import own
from solvers import ODE, SDE, SolverWarning
from solvers.loaded import LoadedODE
from solvers.validation import unknown_name

_PICTURES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "odefleet solve MODEL [options]"
    parser.epilog = "Example: odefleet solve lorenz --grid rho=0:28:1000 --saveat 0:1:51 -o lorenz.parquet"
    parser.add_argument(
        "model", metavar="MODEL", help=f"model.py:name, model.xml:END, network.net:END, or {', '.join(problems.NAMES)}"
    )
    sweeps.add_sweep(parser)
    solving.add_settings(parser)
    solving.add_summaries(parser)
    group = parser.add_argument_group(
        "output", "A run with -o that was cut short resumes when the command is repeated."
    )
    flag = group.add_argument
    flag("-o", "--output", type=Path, metavar="FILE", help=".csv, .parquet or .nc; .json keeps only summaries")
    flag("--paths", action=argparse.BooleanOptionalAction, help="write the states at every save, or only at the end")
    flag("--outputs", nargs="*", action="extend", metavar="NAME", help="the model's named outputs; with no NAME, all")
    flag("--event-states", action="store_true", help="add the state at each recorded event")
    flag("--plot", type=Path, metavar="FILE", help="bands if there are several saves, else a map; .png, .svg or .pdf")
    flag("--map", nargs="+", action="extend", metavar="NAME", help="plot these results over the swept inputs")
    flag("--chunk-size", type=sweeps.argument_type(sweeps.count), metavar="N", help="trajectories solved at once")
    earlier = group.add_mutually_exclusive_group().add_argument
    earlier("--resume", action="store_true", help="go on from an unfinished run (the default)")
    earlier("--restart", action="store_true", help="discard an unfinished run")


def run(arguments: argparse.Namespace) -> int:
    """1 if every trajectory failed."""
    started, ranks = time.perf_counter(), join(arguments.device)
    results: list[Result] = []

    def finish(result: Result) -> None:
        if arguments.plot:
            from harness.jobs.outputs import plots

            plots.draw(result, arguments.plot)
        results.append(result)

    try:
        with _warnings_shown_once(ranks):
            job = ranks.together(lambda: _job(arguments, ranks))
            output = arguments.output and arguments.output.resolve()
            Runner(job, Plan(output, arguments.chunk_size, arguments.restart), ranks, started).run(finish)
    except RefusedError as refusal:
        if ranks.leads:
            raise ValueError(refusal) from None
        return 0  # a launcher may end the leader at the first failure, before it has said why
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        _stop(error, ranks, resumable=bool(arguments.output))
        raise
    for result in results:
        terminal.show(result)
        written = [*(reversed(outputs.files_of(arguments.output).values()) if arguments.output else ()), arguments.plot]
        if any(written):
            printing.say(f"Wrote {', '.join(str(path) for path in written if path)}.")
    return int(any(result.failed == job.sweep.n for result in results))


def _job(arguments: argparse.Namespace, ranks: Ranks) -> Job:
    file = own.split(arguments.model)
    _check_outputs(arguments, [*(file[:1] if file else ()), *filter(None, [arguments.params])])
    benchmark = problems.get(arguments.model)
    sweep = sweeps.sweep_of(arguments, benchmark, quiet=not ranks.leads)
    settings = solving.settings_of(arguments, benchmark)
    draws_bands = arguments.plot and not arguments.map and np.size(settings.get("saveat", ())) > 1
    draws_bands = draws_bands and "saveat" not in sweep.times
    kinds = {summary.kind for summary in benchmark.extras.get("summaries", {}).values()}
    if draws_bands and not kinds & {"quantiles", "moments"} and arguments.quantiles is arguments.moments is None:
        arguments.quantiles = (arguments.outputs or benchmark.problem.states)[:MOST_PANELS]
    settings["summaries"], elements = solving.summaries_of(arguments, benchmark)
    keeps_rows = outputs.keeps_rows(arguments.output)
    if arguments.paths and not keeps_rows:
        raise ValueError("--paths needs -o with a .csv, .parquet or .nc file")
    settings["keep_paths"] = keeps_rows and (
        settings.get("keep_paths", True) if arguments.paths is None else arguments.paths
    )
    name = f"{file[0].name}:{file[1]}".rstrip(":") if file else benchmark.name
    wanted = Wanted(keeps_rows, elements, _outputs(arguments.outputs, benchmark.problem), arguments.event_states)
    job = Job(name, benchmark.problem, sweep, settings, wanted)
    if arguments.event_states and not any(event.record for event in job.request.events.values()):
        raise ValueError("--event-states needs an event with record=N in the model")
    if arguments.plot and not draws_bands:
        job.map = ParameterMap(sweep, job.quantities, arguments.map or ())
    return job


def _outputs(names: Sequence[str] | None, problem: ODE | SDE) -> list[str]:
    """By default those that a person wrote, but not the thousands that a model file's loader offers."""
    if names is None:
        return [] if isinstance(problem, LoadedODE) else list(problem.outputs)
    for name in names:
        if name not in problem.outputs and name not in problem.states:
            raise ValueError(unknown_name("--outputs", name, problem.outputs))
    states = set(problem.states)  # which are kept in any case
    return [name for name in dict.fromkeys(names or problem.outputs) if name not in states]


def _check_outputs(arguments: argparse.Namespace, inputs: list[Path]) -> None:
    if arguments.output:
        for path in reversed(outputs.files_of(arguments.output).values()):
            outputs.check_place("-o", path, outputs.SUFFIXES, inputs)
        if arguments.output.suffix.lower() == ".nc":
            outputs.require("NetCDF", "data", "h5netcdf", "h5py")
    if arguments.plot:
        outputs.check_place("--plot", arguments.plot, _PICTURES, inputs)
        outputs.require("--plot", "figures", "matplotlib")
    elif arguments.map:
        raise ValueError("--map needs --plot FILE")


def _stop(error: BaseException, ranks: Ranks, resumable: bool) -> None:
    interrupted = isinstance(error, KeyboardInterrupt)
    if ranks.world:
        if not isinstance(error, (*REFUSALS, KeyboardInterrupt)):
            traceback.print_exception(error)
        ranks.abort(
            "interrupted" if interrupted else f"{type(error).__name__}: {error}", INTERRUPTED if interrupted else 1
        )
    if interrupted and resumable:
        print("To go on, repeat the command.", file=sys.stderr)
    if isinstance(error, REFUSALS):
        raise ValueError(error) from error


@contextlib.contextmanager
def _warnings_shown_once(ranks: Ranks) -> Iterator[None]:
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if ranks.leads and str(message) not in shown:
            shown.add(str(message))
            print(f"Warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", SolverWarning)
        warnings.showwarning = show
        yield
