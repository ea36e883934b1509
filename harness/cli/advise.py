"""`odefleet bench MODEL`."""

from __future__ import annotations

import argparse

import problems
import solvers
from harness import printing
from harness.advice.study import Study
from harness.cli import options, sweeps
from harness.storage import provenance
from problems import own

BUILT_IN_SIZE = 2**15
SAMPLED_ROWS = 32
DEFAULT_ERROR, DEFAULT_WEAK_ERROR = 1e-4, 2e-2
# The options of `odefleet bench` that only a suite has, and those that only a model has.
_FOR_SUITES = (
    *("experiment", "sizes", "max_size", "peers", "checkpoint", "resume", "only_missing", "results"),
    *("no_check", "no_record", "list"),
)
_FOR_MODELS = ("error", "floor", "method", "dtype", "full")
_SWEEP = ("set", "grid", "sample", "n", "seed", "params", "id_column", "ignore_column", "decimal")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    purpose = "With one PROBLEM, which may be model.py:name or network.net:END, bench recommends how to solve it."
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
    for_suites = [f"--{arguments.suite}"] * (arguments.suite != "default") + _given(arguments, _FOR_SUITES)
    for_suites += [f"--backend {name}" for name in arguments.backend if name not in solvers.BACKENDS]
    for_models = [*filter(own.is_file, names), *_given(arguments, (*_FOR_MODELS, *_SWEEP))]
    if for_models and for_suites:
        raise ValueError(f"{for_models[0]} asks for a recommendation, and {for_suites[0]} belongs to the suites")
    if for_models and len(names) != 1:
        raise ValueError("a recommendation is for one model, as in `odefleet bench model.py:name`")
    return bool(for_models) or (len(names) == len(arguments.problems) == 1 and not for_suites)


def _given(arguments: argparse.Namespace, names: tuple[str, ...]) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name in names if getattr(arguments, name)]


def run(arguments: argparse.Namespace) -> int:
    from harness.advice import recommendation
    from harness.advice.candidates import AnyReference, recipes
    from harness.advice.reference import ode_reference
    from harness.advice.search import Limits, Search
    from harness.advice.weak import weak_reference

    study = study_of(arguments, (*arguments.problems, *arguments.problem)[0])
    study.confirm_traceable()
    gpu = provenance.find_gpu()
    devices = [
        options.device_of(arguments, gpu.name if gpu else None),
        *(["cpu"] if gpu and not arguments.device else []),
    ]
    if set(arguments.backend) == {"cupy"} and devices == ["cpu"]:
        raise ValueError(f"--backend cupy: {solvers.why_unavailable('cupy', 'cpu')}")
    limits = Limits(
        arguments.jobs,
        arguments.timeout,
        arguments.time_limit or Limits.time_limit,
        arguments.budget or Limits.budget,
        arguments.full,
    )
    problem = study.benchmark.problem
    printing.say(f"{study.model}: {type(problem).__name__} of size {len(problem.states)}, n = {study.n:,}")
    if study.n == 1:
        printing.say("Nothing is swept: describe the ensemble with --grid, --sample, --params or -n.")
    wanted = arguments.error or (DEFAULT_WEAK_ERROR if study.stochastic else DEFAULT_ERROR)
    reference: AnyReference
    if study.stochastic:
        reference = weak_reference(study, wanted, limits.time_limit / 5, arguments.floor)
    else:
        reference = ode_reference(study, SAMPLED_ROWS, limits.time_limit / 10, arguments.floor)
    recommendation.describe(reference, wanted)

    search = Search(reference, wanted, limits, lambda result: recommendation.progress(result, study.n))
    candidates = recipes(reference, wanted, arguments.method or (), arguments.dtype or ())
    search.run(candidates, arguments.backend or solvers.BACKENDS, devices)
    return recommendation.recommend(search, _sweep_words(arguments, study))


def study_of(arguments: argparse.Namespace, model: str) -> Study:
    benchmark = problems.get(model)
    if not own.is_file(model) and not (arguments.set or arguments.grid or arguments.sample or arguments.params):
        return Study(model, arguments.n or BUILT_IN_SIZE)
    if not sweeps.has_sweep(arguments):
        return Study(model, benchmark.sizes[0] if benchmark.sizes else 1)
    sweep = sweeps.sweep_of(arguments, benchmark)
    return Study(model, sweep.n, sweep)


def _sweep_words(arguments: argparse.Namespace, study: Study) -> list[str]:
    if study.sweep is None:
        return [] if own.is_file(study.model) else ["-n", str(study.n)]
    words = []
    for name in _SWEEP:
        value = getattr(arguments, name)
        for item in value if isinstance(value, list) else filter(None, [value]):
            words += ["-n" if name == "n" else f"--{name.replace('_', '-')}", str(item)]
    return words
