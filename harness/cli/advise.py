"""`odefleet bench MODEL`."""

from __future__ import annotations

import argparse

import solvers
from harness.cli import options, sweeps
from harness.results import printing, provenance
from harness.workers import contenders
from harness.workers.pool import Options
from problems import own
from problems.own.ensemble import Ensemble

DEFAULT_ERROR, DEFAULT_WEAK_ERROR = 1e-4, 2e-2
# The options of `odefleet bench` that only a suite has, and those that only a recommendation has.
_FOR_SUITES = (
    *("experiment", "sizes", "max_size", "checkpoint", "resume", "only_missing", "results"),
    *("no_check", "no_record", "list", "processes"),
)
_FOR_ADVICE = ("error", "floor", "full")
_FOR_MODELS = ("method", "dtype")
_SWEEP = ("set", "grid", "sample", "n", "seed", "params", "id_column", "ignore_column", "decimal")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    purpose = "With one PROBLEM, which may be a model file, bench recommends how to solve it."
    flag = parser.add_argument_group("recommendation", purpose).add_argument
    flag("--error", type=options.positive, help=f"wanted (default: {DEFAULT_ERROR:g}; SDEs {DEFAULT_WEAK_ERROR:g})")
    flag("--floor", type=options.positive, help="the size below which errors count absolutely (default: by state)")
    for option, known in (("method", solvers.METHODS), ("dtype", ("float32", "float64"))):
        flag(f"--{option}", type=options.names(option, known), action="extend", metavar="NAMES", help="only these")
    flag("--full", action="store_true", help="try compiled torch in any case; slow")
    sweeps.add_sweep(parser)


def is_asked_for(arguments: argparse.Namespace) -> bool:
    """Whether this is a recommendation and not a suite. A mixture of the two is refused."""
    names = [*arguments.problems, *arguments.problem]
    files = list(filter(own.is_file, names))
    for_suites = [f"--{arguments.suite}"] * (arguments.suite != "default") + options.given(arguments, _FOR_SUITES)
    for_models = [*filter(own.is_file, arguments.problems), *options.given(arguments, _FOR_ADVICE)]
    if not files:  # a recorded model file takes a method and a sweep, and the catalogue does not
        for_models += options.given(arguments, (*_FOR_MODELS, *_SWEEP))
    if not for_models:  # the peers take part in both
        for_suites += options.given(arguments, ("peers", "contender"))
        for_suites += [f"--backend {name}" for name in arguments.backend if name not in solvers.BACKENDS]
    if for_models and for_suites:
        hint = f"; to record it, write --problem {files[0]}" if files else ""
        raise ValueError(f"{for_models[0]} asks for a recommendation, and {for_suites[0]} belongs to the suites{hint}")
    if for_models and len(names) != 1:
        raise ValueError("a recommendation is for one model, as in `odefleet bench model.py:name`")
    return bool(for_models) or (len(names) == len(arguments.problems) == 1 and not for_suites)


def run(arguments: argparse.Namespace) -> int:
    from harness.advice import recommendation
    from harness.advice.candidates import recipes
    from harness.advice.goal import goal_for
    from harness.advice.search import Limits, Search

    ensemble, peers = options.ensemble_of(arguments, (*arguments.problems, *arguments.problem)[0]), _peers(arguments)
    ensemble.confirm_traceable()
    gpu = provenance.find_gpu()
    devices = [
        options.device_of(arguments, gpu.name if gpu else None),
        *(["cpu"] if gpu and not arguments.device else []),
    ]
    if set(arguments.backend) == {"cupy"} and devices == ["cpu"]:
        raise ValueError(f"--backend cupy: {solvers.why_unavailable('cupy', 'cpu')}")
    limits = Limits(arguments.time_limit or Limits.time_limit, arguments.budget or Limits.budget, arguments.full)
    problem = ensemble.benchmark.problem
    printing.say(f"{ensemble.model}: {type(problem).__name__} of size {len(problem.states)}, n = {ensemble.n:,}")
    if ensemble.n == 1:
        printing.say("Nothing is swept: describe the ensemble with --grid, --sample, --params or -n.")
    wanted = arguments.error or (DEFAULT_WEAK_ERROR if ensemble.stochastic else DEFAULT_ERROR)
    goal = goal_for(ensemble, wanted, limits.time_limit / 10, arguments.floor)
    recommendation.describe(goal)

    workers = Options(arguments.jobs, arguments.timeout, modules=peers)
    search = Search(goal, limits, workers, lambda result: recommendation.progress(result, ensemble.n))
    backends = [name for name in arguments.backend if name in solvers.BACKENDS] or solvers.BACKENDS
    search.run(recipes(goal, arguments.method or (), arguments.dtype or ()), backends, devices)
    return recommendation.recommend(search, _sweep_words(arguments, ensemble))


def _peers(arguments: argparse.Namespace) -> dict[str, str]:
    """Those that are named, and all the others unless `--backend` or `--no-peers` leaves them out."""
    with_all = not arguments.backend if arguments.peers is None else arguments.peers
    return contenders.chosen([*arguments.contender, *arguments.backend], contenders.known() if with_all else ())


def _sweep_words(arguments: argparse.Namespace, ensemble: Ensemble) -> list[str]:
    if ensemble.sweep is None:
        return [] if own.is_file(ensemble.model) else ["-n", str(ensemble.n)]
    words = []
    for name in _SWEEP:
        value = getattr(arguments, name)
        for item in value if isinstance(value, list) else filter(None, [value]):
            words += ["-n" if name == "n" else f"--{name.replace('_', '-')}", str(item)]
    return words
