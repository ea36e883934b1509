"""Compares every available back end with the others and with an answer from outside. See docs/checking.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from harness.crosscheck.cases import Case
from harness.crosscheck.entrants import assign_cases
from harness.crosscheck.models import cases_of
from harness.crosscheck.running import run_all
from harness.crosscheck.table import report
from harness.crosscheck.verdicts import Row, judge_case
from harness.results import provenance
from harness.workers.contenders import entered
from harness.workers.pool import TIMEOUT
from solvers.validation import whole_number

__all__ = ["Row", "check", "report"]


def check(
    *,
    backends: Sequence[str] | None = None,
    devices: Sequence[str] | None = None,
    problems: Sequence[str] | None = None,
    cases: Sequence[Case] | None = None,
    quick: bool = False,
    full: bool = False,
    jobs: int | None = None,
    timeout: float = TIMEOUT,
    on_progress: Callable[[int, int], None] | None = None,
    contenders: Sequence[str] = (),
) -> list[Row]:
    """One row per case, back end and device. The solves run in `jobs` worker processes, by default one per core.

    `problems` are names as `problems.get` takes them. `contenders` are other solvers to check: files or names.
    `cases` replace those that `problems` and `quick` would select.
    `quick` keeps one case per family and leaves out compiled torch; `full` gives compiled torch every case.
    A solve that takes over `timeout` seconds, compilation included, counts as hung.
    `on_progress(done, total)` is called from other threads.
    """
    if quick and full:
        raise ValueError("choose quick or full, not both")
    jobs = provenance.cores() if jobs is None else whole_number(jobs, "jobs", 1, 1024)
    modules = entered([contenders] if isinstance(contenders, str) else contenders)
    cases = cases_of(problems, quick) if cases is None else list(cases)
    assigned = assign_cases(cases, backends, devices, quick, full, list(modules))
    with run_all(assigned, modules, jobs, timeout, on_progress) as wait:
        standards = {case: case.standard() for case in cases}  # SciPy works while the workers compile
        results = wait()
    return [row for case in cases for row in judge_case(case, standards[case], results[case])]
