"""Invented results in the shape of real ones: every cell that the harness plans, timed by a simple cost model."""

import itertools
import random
import subprocess
import zlib
from dataclasses import replace

from harness.dashboard.history.store import store
from harness.experiments import EXPERIMENTS
from harness.experiments.corpus import entries
from harness.experiments.corpus.entries import Entry
from harness.experiments.plan import SUITES, Selection, Task, plan
from harness.figures.timings import Timing
from harness.results.records import Cell, Record, Run
from harness.workload import Workload
from tests.harness.fakes import PROVENANCE

GPU = replace(PROVENANCE, machine="invented-gpu", gpu="Invented GPU 80GB HBM3", cpu="Invented(R) Server CPU", cores=16)
CPU = replace(PROVENANCE, machine="invented-cpu", gpu=None, driver=None, cuda=None, cpu="Invented Laptop", cores=2)

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"

# (contender, variant) -> latency and seconds a trajectory for 1000 steps, and launches
COSTS = {
    ("cupy", "default"): (2e-4, 3.3e-9, 1),
    ("numba", "default"): (3e-4, 3.6e-9, 1),
    ("numba", "scalar"): (3e-4, 2.5e-8, 1),
    ("jax", "default"): (3e-3, 7e-9, 500),
    ("jax", "vmap(jit)"): (4e-3, 7.05e-9, 500),
    ("jax", "jit(vmap(jit))"): (3e-3, 7e-9, 500),
    ("jax", "array"): (3e-2, 2e-7, 9000),
    ("jax", "components"): (9e-3, 1.8e-8, 2000),
    ("torch", "default"): (1e-3, 1.4e-8, 250),
    ("torch", "fused"): (4e-2, 1.4e-8, 250),
    ("torch", "compiled"): (0.14, 6e-8, 1000),
    ("torch", "eager"): (1.5, 5e-7, 150_000),
    ("handwritten", "default"): (2e-4, 3.2e-9, 1),
    ("cubie", "default"): (6e-4, 5e-9, 1),
    ("gradsolve", "default"): (8e-4, 5.5e-9, 1),
    ("diffrax", "default"): (6e-2, 9e-7, 20_000),
    ("torchdiffeq", "default"): (0.6, 9e-7, 0),
    ("torchode", "default"): (0.9, 2e-6, 0),
    ("scipy", "default"): (2e-2, 4e-6, 0),
}
ERROR_GAINS = {"gradsolve": 7, "diffrax": 6, "torchdiffeq": 0.3, "torchode": 3, "scipy": 12}
STAND_INS = {
    ("torchdiffeq", "tsit5"): "dp5",
    ("torchdiffeq", "rk4"): "rk4_three_eighths",
    ("scipy", "tsit5"): "dp5",
    ("scipy", "rodas5p"): "lsoda",
    ("diffrax", "rodas5p"): "kvaerno5",
    ("gradsolve", "rodas5p"): "rosenbrock23",
}
WORK = {
    "robertson": 9,
    "robertson_k1": 9,
    "pollu": 90,
    "pleiades": 400,
    "hires": 60,
    "reaction_sde": 8,
    "linear_sde": 2,
}


def full_run(facts, **selection):
    device = "cuda" if facts.gpu else "cpu"
    records = [_record(task, facts.cores) for task in plan(SUITES["all"], Selection(**selection), device)]
    rates = {"cuda float32": 3.3e13, "cpu float32": 4e10 * facts.cores}
    check = {"case": "lorenz tsit5", "family": "explicit", "reference": "SciPy", "status": "ok", "reason": ""}
    check |= {"device": device, "variant": "default", "error": 2e-9, "limit": 1e-7, "disagreement": 1e-15}
    return Run(facts, records, rates, [{**check, "backend": backend} for backend in ("jax", "numba")])


def timed(experiment, contender, n, seconds, *, error=1e-6, variant="default", device="cuda", workload=0, **fields):
    """One record of an experiment. `seconds` is the time of each process, or their median."""
    cell = Cell(contender, variant, device, replace(EXPERIMENTS[experiment].workloads[workload], n=n))
    samples = seconds if isinstance(seconds, tuple) else (0.99 * seconds, seconds, 1.01 * seconds)
    fields = {"method_used": cell.workload.method, "error_worst": error, "error_median": error, **fields}
    fields = {"process_seconds": samples, **fields}
    return Record(cell, "ok", experiments=(experiment,), samples=samples, **fields)


def own_run(facts=CPU, problem="model.py:pendulum", solver="my_solver"):
    """A user's model and a user's solver, as `bench --problem --contender --peers` records them."""
    base = Workload(problem, "tsit5", "float64", 1, rtol=1e-6, atol=1e-9, saves=20, digest="0123456789ab")
    tasks = []
    for contender in ("numba", "jax", "diffrax", solver):
        for n in (8, 128, 2048):
            tasks.append(Task(Cell(contender, "default", "cpu", replace(base, n=n)), 9, (problem,)))
        for method, rtol in itertools.product(("tsit5", "vern9", "rodas5p"), (1e-3, 1e-5, 1e-7)):
            workload = replace(base, n=128, method=method, rtol=rtol, atol=rtol / 1000)
            tasks.append(Task(Cell(contender, "default", "cpu", workload), 9, (f"precision_{problem}",)))
    records = [_record(task, facts.cores) for task in tasks]
    slowdown = {"vern9": 1.6, "rodas5p": 5}
    records = [slowed(record, slowdown.get(record.method_used, 1)) for record in records]
    refused = Record(Cell("torchode", "default", "cpu", replace(base, n=8)), "skipped", "no events", (problem,))
    return Run(facts, [*records, refused, timed("lorenz_fixed", solver, 8, 0.1, device="cpu")])


def slowed(record, factor):
    times = tuple(seconds * factor for seconds in record.samples)
    return replace(record, samples=times, process_seconds=times)


def entry(model, entrant, seconds, states=3, **fields):
    """`seconds` is for a trajectory, or the status of an entry without a time."""
    if isinstance(seconds, str):
        return Entry(model, "ab", states, 100, 1e-5, entrant, seconds, **{"reason": "a reason", **fields})
    fields = {"n": 8, "method": "tsit5", "rtol": 1e-6, "error": 5e-6, "first_answer_seconds": 2.0, **fields}
    return Entry(model, "ab", states, 100, 1e-5, entrant, "ok", samples=(seconds * fields["n"],), **fields)


CORPUS = [
    *(
        entry("small", "cupy/cuda", 1e-6),
        entry("small", "cubie/cuda", 4e-6),
        entry("small", "roadrunner/cpu", 1e-4, n=2),
    ),
    *(entry("wide", "cupy/cuda", 6e-6, 40), entry("wide", "cubie/cuda", 2e-6, 40)),
    *(entry("huge", "cupy/cuda", "slow", 300), entry("huge", "cubie/cuda", "skipped", 300)),
    entry("huge", "roadrunner/cpu", 1e-2, 300, first_answer_seconds=1.0),
    *(entry("delay", "cupy/cuda", "refused"), entry("delay", "roadrunner/cpu", "skipped")),
]


def store_corpus(folder, facts, found):
    path = entries.file_in(folder, facts)
    entries.start(path, facts)
    for each in found:
        entries.append(path, each)


def failure(record, reason="wrong answer"):
    return Record(record.cell, "failed", reason, record.experiments, error_median=0.5, error_worst=0.9)


def timing(*arguments, **fields):
    return Timing(timed(*arguments, **fields), Run(GPU))


def _record(task, cores):
    cell, workload = task.cell, task.cell.workload
    noise = random.Random(zlib.crc32(repr(cell).encode()))
    latency, each, launches = COSTS.get((cell.contender, cell.variant), COSTS["cubie", "default"])
    problem, _, states = ("", "", "") if workload.digest else workload.problem.partition(":")
    arrays = cell.contender in ("jax", "torch")
    if workload.dt:
        steps = {"reaction_sde": 10_000, "linear_sde": 256}.get(problem, round(1 / workload.dt))
        error = 2e-6
    else:
        steps = round(8 * workload.rtol**-0.2)
        error = workload.rtol * ERROR_GAINS.get(cell.contender, 1)
    work = WORK.get(problem, 1) * (int(states) / 3) ** (1.1 if arrays else 1.7) if states else WORK.get(problem, 1)
    work *= {"sorted": 4 if arrays else 1.1, "shuffled": 4 if arrays else 3}.get(workload.ensemble, 1)
    work *= 3 if workload.gradient else 1
    if cell.device == "cpu":
        latency, each = latency / 8, each * 1000 / cores
    seconds = (latency + each * work * workload.n) * steps / 1000
    if seconds > 1.5 * task.budget:
        return Record(cell, "skipped", "over budget", task.experiments)
    counted = workload.dt and cell.contender in ("cupy", "numba", "jax", "torch")
    samples = tuple(seconds * noise.uniform(0.98, 1.03) for _ in range(3))
    return Record(
        cell,
        "ok",
        experiments=task.experiments,
        method_used=STAND_INS.get((cell.contender, workload.method), workload.method),
        samples=samples,
        process_seconds=samples,
        solve_seconds=seconds + 2e-4 + 2e-9 * workload.n,
        first_answer_seconds=1.5 + 100 * latency,
        peak_bytes=100 * workload.n,
        compile_seconds=1.0,
        upload_seconds=(4e-5 + 1e-9 * workload.n) * (cell.device == "cuda"),
        download_seconds=(8e-5 + 3e-9 * workload.n) * (cell.device == "cuda"),
        error_median=error / 9 * noise.uniform(0.9, 1.1),
        error_worst=error * noise.uniform(0.9, 1.1),
        steps_mean=steps,
        steps_max=steps * (1 if workload.dt or workload.ensemble == "uniform" else 4),
        operations_per_step=round(99 * min(work, 200)) if counted else None,
        launches=launches if task.count_launches else None,
    )


def git(repo, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    done = subprocess.run(["git", "-C", repo, *identity, *arguments], check=True, capture_output=True, text=True)
    return done.stdout.strip()


def recorded_project(repo, commits=1):
    """A git repository with results that real asv recorded, a run for each commit. Some of their text is markup."""
    git(repo, "init", "--quiet")
    for number in range(commits):
        git(repo, "commit", "--quiet", "--allow-empty", "-m", f"Commit {number}")
        commit, date = git(repo, "log", "-1", "--format=%H %ct").split()
        facts = replace(GPU, commit=commit, commit_date=int(date) + number, driver=MARKUP)
        run = full_run(facts, experiments=["linear_sde"], contenders=["cupy", "jax"], sizes=[8, 2**23])
        run.put([failure(timed("linear_sde", "torch", 8, 1.0), MARKUP)])
        run.checks[0].update(status="failed", reason=MARKUP)
        store(run, repo / "results")
    return repo
