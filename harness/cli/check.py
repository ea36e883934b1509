"""`odefleet check`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from harness import crosscheck
from harness.cli import conformance, options, sweeps
from harness.crosscheck.cases import Case
from harness.crosscheck.models import cases_of, feature_cases, gradient_cases, model_cases
from harness.results import printing
from harness.results.loading import OUR_BACKENDS
from harness.workload import Workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "problems",
        nargs="*",
        metavar="PROBLEM",
        help="only these: names, model.py:name, network.net:END or model.xml:END",
    )
    for option, known in (("backend", OUR_BACKENDS), ("device", ("cpu", "cuda"))):
        parse, listed = options.names(option, known), ", ".join(known)
        parser.add_argument(f"--{option}", type=parse, action="extend", metavar="NAMES", help=f"only these of {listed}")
    parser.add_argument("--problem", action="append", default=[], metavar="NAME", help="the same as PROBLEM")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--quick", action="store_true", help="one case of each kind")
    extent.add_argument(
        "--gradients", action="store_true", help="only the gradients; of any PROBLEM by every parameter"
    )
    extent.add_argument("--full", action="store_true", help="every case with compiled torch too; slow")
    parser.add_argument("--jobs", type=options.whole, help="processes at once")
    options.add_timeout(parser)
    options.add_contender(parser)
    group = parser.add_argument_group("a model of your own, or a sweep")
    group.add_argument("--dtype", type=options.names("dtype", ("float32", "float64")), help="default: float64")
    group.add_argument("--dt", type=options.positive, help="an SDE's step (default: a thousandth of the span)")
    sweeps.add_sweep(parser)
    conformance.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.corpus:
        return conformance.run(arguments)
    options.refuse(arguments, conformance.OWN_OPTIONS, "{} needs --corpus FOLDER")
    rows = crosscheck.check(
        backends=arguments.backend,
        devices=arguments.device,
        cases=_cases(arguments),
        quick=arguments.quick,
        full=arguments.full,
        jobs=arguments.jobs,
        timeout=arguments.timeout,
        on_progress=printing.count_on_terminal,
        contenders=arguments.contender,
    )
    return crosscheck.report(rows)


def _cases(arguments: argparse.Namespace) -> Sequence[Case | Workload]:
    names = [options.resolved(name) for name in (*arguments.problems, *arguments.problem)]
    tailored = sweeps.has_sweep(arguments) or arguments.dtype or arguments.dt
    if tailored and len(names) != 1:
        raise ValueError("a sweep, --dtype and --dt are for one model, as in `odefleet check model.py:name`")
    if tailored or (names and arguments.gradients):
        ensembles = (options.ensemble_of(arguments, name) for name in names)
        workloads = [
            x for ensemble in ensembles for x in model_cases(ensemble, arguments.dtype or ["float64"], arguments.dt)
        ]
        return [workload.differentiated() for workload in workloads] if arguments.gradients else workloads
    if arguments.gradients:
        return gradient_cases()
    further = [] if names or arguments.quick else feature_cases() + gradient_cases()
    return [*cases_of(names, arguments.quick), *further]
