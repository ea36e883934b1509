"""`odefleet check --corpus FOLDER`."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from harness.cli import options
from harness.crosscheck.conformance.models import ModelCase
from harness.crosscheck.conformance.outcomes import Outcome, Verdict
from harness.crosscheck.conformance.running import Case, resume, run_cases
from harness.crosscheck.conformance.suite import SuiteCase, find_cases
from harness.experiments.corpus.files import find_models
from harness.peers.common import why_missing
from harness.results import journal, provenance
from harness.results.printing import count_on_terminal, say, table
from harness.workers.entrants import quick_to_compile
from harness.workers.pool import Options
from problems.own import SBML
from solvers import METHODS, why_unavailable

OWN_OPTIONS = ("models", "every", "method", "journal", "again")
_FOREIGN = (
    "problems",
    "problem",
    "quick",
    "full",
    "gradients",
    "contender",
    "dtype",
    "dt",
    "set",
    "grid",
    "sample",
    "n",
    "params",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("a folder of SBML files", "By default with numba on the CPU.").add_argument
    flag("--corpus", type=Path, metavar="FOLDER", help="the SBML Test Suite, or models to compare with libRoadRunner")
    flag("--models", type=options.listed, action="extend", metavar="IDS", help="or features, as in '001*,Event*'")
    flag("--every", type=options.whole, metavar="N", help="take every Nth of them")
    flag("--method", choices=("auto", *METHODS), help="default: auto")
    flag("--journal", type=Path, metavar="FILE", help="keep each outcome here, and skip the cases that it has")
    flag("--again", nargs="+", type=Verdict, choices=list(Verdict), default=[], help="but repeat these outcomes")


def run(arguments: argparse.Namespace) -> int:
    """1 if a case is wrong or broken."""
    options.refuse(arguments, _FOREIGN, "--corpus takes no {}")
    backends, devices, method = arguments.backend or ["numba"], arguments.device or ["cpu"], arguments.method or "auto"
    if len(backends) > 1 or len(devices) > 1:
        raise ValueError("--corpus takes one --backend and one --device")
    cases = _cases(arguments)
    lacking = None if isinstance(cases[0], SuiteCase) else why_missing("roadrunner", "libroadrunner")
    if reason := why_missing("libsbml", "python-libsbml") or lacking or why_unavailable(backends[0], devices[0]):
        raise ValueError(reason)
    path, settings = arguments.journal, {"backend": backends[0], "device": devices[0], "method": method}
    earlier = resume(path, settings) if path else {}
    outcomes = {c.name: x for c in cases if (x := earlier.get(c.name)) and x.verdict not in arguments.again}

    def keep(name: str, outcome: Outcome) -> None:
        outcomes[name] = outcome
        if path:
            journal.append(path, [name, *outcome])
        count_on_terminal(len(outcomes), len(cases))

    workers = Options(arguments.jobs or provenance.cores(), arguments.timeout, keep_caches=True)
    waiting = [case for case in cases if case.name not in outcomes]
    run_cases(waiting, quick_to_compile(backends[0], devices[0]), method, workers, keep)
    _print(cases, outcomes)
    return int(any(outcome.verdict in (Verdict.WRONG, Verdict.BROKEN) for outcome in outcomes.values()))


def _cases(arguments: argparse.Namespace) -> list[Case]:
    folder, patterns = arguments.corpus, arguments.models or ["*"]
    found: Sequence[Case] = find_cases(folder) or [ModelCase(x.id, x.path) for x in find_models(folder, SBML)]
    if not found:
        raise ValueError(f"--corpus: {folder} holds no SBML file")
    cases = [c for c in found if any(fnmatchcase(word, x) for word in (c.name, *c.features) for x in patterns)]
    if not cases:
        raise ValueError(f"--models matches none of the {len(found)} cases, which start with {found[0].name}")
    return cases[:: arguments.every or 1]


def _print(cases: Sequence[Case], outcomes: Mapping[str, Outcome]) -> None:
    others = list(Verdict)[1:]
    for verdict in reversed(others):
        for name in (case.name for case in cases if outcomes[case.name].verdict == verdict):
            say(f"{name} {verdict}: {outcomes[name].detail}")
    features = sorted({feature for case in cases for feature in case.features})
    groups = {feature: [case for case in cases if feature in case.features] for feature in features}
    groups |= {"Core cases": [c for c in cases if isinstance(c, SuiteCase) and c.is_core], "All cases": list(cases)}
    rows = [_row(name, Counter(outcomes[c.name].verdict for c in group)) for name, group in groups.items() if group]
    title = "The SBML Test Suite" if isinstance(cases[0], SuiteCase) else "Against libRoadRunner"
    table(title, ["", "cases", "passed", *others, "share of the judged"], rows)


def _row(name: str, counts: Counter[Verdict]) -> list[str]:
    judged = counts.total() - counts[Verdict.UNJUDGED]
    share = f"{counts[Verdict.RIGHT] / judged:.1%}" if judged else "-"
    return [name, str(counts.total()), *(str(counts[verdict]) for verdict in Verdict), share]
