"""Compares every available back end with the others and with an answer from outside. See docs/checking.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from harness.accuracy import standard_of
from harness.crosscheck.cases import Case
from harness.crosscheck.models import cases_of
from harness.crosscheck.running import entrants_of, start_solves
from harness.crosscheck.table import report
from harness.crosscheck.verdicts import Row, judge_case
from harness.peers import PEERS
from harness.results import provenance
from harness.workers.contenders import entered
from harness.workers.entrants import Entrant
from harness.workers.pool import TIMEOUT, Options, one_at_a_time, open_pool
from harness.workload import Outcome, Workload
from problems import own
from solvers.validation import whole_number

__all__ = ["Row", "check", "report"]


def check(
    *,
    backends: Sequence[str] | None = None,
    devices: Sequence[str] | None = None,
    problems: Sequence[str] | None = None,
    cases: Sequence[Case | Workload] | None = None,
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
    workloads = list(dict.fromkeys(case.workload if isinstance(case, Case) else case for case in cases))
    assigned = dict.fromkeys(entrants_of(backends, devices, list(modules)), workloads)
    # torch.compile takes up to a minute a graph.
    few = [] if quick else list(dict.fromkeys(c.workload for c in cases if isinstance(c, Case) and c.compiled))
    for entrant in assigned:
        if entrant.compiles_slowly and not full:
            assigned[entrant] = few[:1] if entrant.device == "cpu" else few
    if gradients := [
        workload for workload in workloads if workload.gradient and not own.is_file(workload.benchmark.name)
    ]:
        # Diffrax is a second opinion on every element, of which differences see only a few combinations.
        assigned.setdefault(Entrant("diffrax", only="cpu"), gradients)
    results: dict[tuple[Entrant, Workload], Outcome | Exception] = {}

    def keep(entrant: Entrant, workload: Workload, result: Outcome | Exception) -> None:
        results[entrant, workload] = result
        if on_progress:
            on_progress(len(results), sum(map(len, assigned.values())))

    with open_pool(Options(jobs, timeout, modules=PEERS | modules, keep_caches=True)) as pool:
        solves = start_solves(pool, assigned, one_at_a_time(keep))
        standards = {workload: standard_of(workload) for workload in workloads}  # SciPy works while the workers compile
        for solve in solves:
            solve.result()
    rows = []
    for workload, standard in standards.items():
        answers = {entrant: results[entrant, workload] for entrant in assigned if (entrant, workload) in results}
        rows += judge_case(workload, standard, answers)
    return rows
