"""Run the SBML Test Suite, or compare a folder of SBML models with libRoadRunner."""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from harness.crosscheck.conformance.models import find_models
from harness.crosscheck.conformance.outcomes import Journal, Outcome, Verdict
from harness.crosscheck.conformance.running import Case, run_cases
from harness.crosscheck.conformance.suite import SuiteCase, find_cases
from harness.crosscheck.conformance.tables import print_models, print_suite
from harness.results.printing import count_on_terminal
from solvers import BACKENDS, METHODS, why_unavailable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m harness.crosscheck.conformance", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="the test suite, or any folder of SBML files")
    add("--only", nargs="+", metavar="PATTERN", default=["*"], help="names or features, as in '001*' or 'Event*'")
    add("--every", type=int, default=1, metavar="N", help="take every Nth of them")
    add("--backend", choices=BACKENDS, default="numba")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--method", choices=("auto", *METHODS), default="auto")
    add("--jobs", type=int, default=os.cpu_count() or 1, help="worker processes (default: one a core)")
    add("--time-limit", type=float, default=300, metavar="SECONDS", help="for each case (default: %(default)s)")
    add("--journal", type=Path, metavar="FILE", help="keep each outcome here, and skip the cases that it has")
    add("--again", nargs="+", type=Verdict, choices=list(Verdict), default=[], help="but repeat these outcomes")
    return parser


def _select(arguments: argparse.Namespace) -> list[Case]:
    if not arguments.folder.is_dir():
        raise ValueError(f"{arguments.folder} is not a folder")
    if min(arguments.every, arguments.jobs) < 1 or not arguments.time_limit > 0:
        raise ValueError("--every, --jobs and --time-limit must be positive")
    found: Sequence[Case] = find_cases(arguments.folder) or find_models(arguments.folder)
    if not found:
        raise ValueError(f"{arguments.folder} has no SBML files")

    def is_wanted(case: Case) -> bool:
        words = [case.name, *(case.features if isinstance(case, SuiteCase) else ())]
        return any(fnmatchcase(word, pattern) for word in words for pattern in arguments.only)

    cases = list(filter(is_wanted, found))[:: arguments.every]
    if not cases:
        raise ValueError(f"--only matches none of the {len(found)} cases, which start with {found[0].name}")
    for module, extra in (("libsbml", "sbml"), ("roadrunner", "roadrunner"))[
        : 1 if isinstance(cases[0], SuiteCase) else 2
    ]:
        if importlib.util.find_spec(module) is None:
            raise ValueError(f"{module} is missing; install it with `pip install 'odefleet[{extra}]'`")
    if reason := why_unavailable(arguments.backend, arguments.device):
        raise ValueError(reason)
    return cases


def _run(arguments: argparse.Namespace, cases: Sequence[Case], journal_path: Path) -> dict[str, Outcome]:
    settings = {name: getattr(arguments, name) for name in ("backend", "device", "method")}
    journal = Journal(journal_path, settings)
    settled = {name for name, outcome in journal.outcomes.items() if outcome.verdict not in arguments.again}
    waiting = [case for case in cases if case.name not in settled]
    finished = iter(range(1, len(waiting) + 1))

    def report(name: str, outcome: Outcome) -> None:
        journal.add(name, outcome)
        count_on_terminal(next(finished), len(waiting))

    if arguments.backend == "torch":
        settings["backend_options"] = {"compile": False}  # which would take most of a minute a case
    run_cases(waiting, settings, arguments.jobs, arguments.time_limit, report)
    return {case.name: journal.outcomes[case.name] for case in cases}


def main(argv: Sequence[str] | None = None) -> int:
    """0, or 1 if a case is wrong or broken."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    try:
        cases = _select(arguments)
        with tempfile.TemporaryDirectory() as folder:
            outcomes = _run(arguments, cases, arguments.journal or Path(folder, "journal"))
    except (ValueError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return 130
    if suite := [case for case in cases if isinstance(case, SuiteCase)]:
        print_suite(suite, outcomes)
    else:
        print_models(outcomes)
    return int(any(outcome.verdict in (Verdict.WRONG, Verdict.BROKEN) for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
