import os
import signal
import statistics
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from harness.experiments import bench
from harness.experiments.measure import measure
from harness.experiments.plan import Task
from harness.results.records import Run
from harness.workers.pool import CACHES, Options, open_pool
from harness.workers.worker import Worker
from tests.harness import fakes

SIZES = (8, 32, 128)
OPTIONS = Options(jobs=2, timeout=60, modules=fakes.MODULES)


def tasks_of(*contenders, budget=60.0):
    return [Task(fakes.cell(name, n), budget, ("trial",), sampling=0.01) for name in contenders for n in SIZES]


def workers_alive():
    return [child for child in psutil.Process().children() if "harness.workers.session" in child.cmdline()]


def test_each_fault_costs_only_its_own_cells(monkeypatch):
    receive = Worker.receive

    def impatient_with_the_hang(worker, step, timeout, since=None):
        return receive(worker, step, 0.3 if step == "first_run" and worker.hangs else timeout, since)

    def watchful(worker, step, *arguments, send=Worker.send):
        worker.name = arguments[0].contender if step == "start" else worker.name
        if step == "load":
            worker.hangs = worker.name == "hang" and arguments[0].n == 32
        send(worker, step, *arguments)

    monkeypatch.setattr(Worker, "receive", impatient_with_the_hang)
    monkeypatch.setattr(Worker, "send", watchful)
    records = []
    measure(tasks_of(*fakes.FAULTS), OPTIONS, records.append)
    found = {(r.cell.contender, r.cell.workload.n): r for r in records}

    assert len(records) == len(found) == len(fakes.FAULTS) * len(SIZES)
    assert {name: [found[name, n].status for n in SIZES] for name in fakes.FAULTS} == {
        "sound": ["ok", "ok", "ok"],
        "missing": ["skipped", "skipped", "skipped"],
        "unsupported": ["ok", "skipped", "skipped"],
        "crash": ["ok", "failed", "skipped"],
        "hang": ["ok", "failed", "skipped"],
        "memory": ["ok", "failed", "skipped"],
        "wrong": ["ok", "failed", "failed"],
        "unrepeatable": ["ok", "failed", "failed"],
    }
    assert found["missing", 128].reason == "fake is not installed"
    assert found["unsupported", 32].reason == "too many for the fake"
    assert found["crash", 32].reason == "crashed with SIGKILL (most likely out of memory): last words"
    assert found["hang", 32].reason.startswith("hung")
    assert found["memory", 32].reason == "MemoryError: no room in fake.py"
    assert found["wrong", 32].reason.startswith("wrong answer") and found["wrong", 32].error_worst > 0.05
    for record in records:
        assert record.experiments == ("trial",)
        assert bool(record.samples) == (record.status == "ok") != bool(record.reason)
    sound = found["sound", 128]
    assert len(sound.samples) >= 2 and 0 < sound.error_median <= sound.error_worst < 1e-4
    assert (sound.steps_mean, sound.steps_max, sound.operations_per_step) == (100, 100, 50)
    assert min(sound.compile_seconds, sound.upload_seconds, sound.download_seconds) >= 0
    assert sound.solve_seconds > 0 and [bool(found["sound", n].first_answer_seconds) for n in SIZES] == [1, 0, 0]
    assert not workers_alive()


def test_a_real_back_end_with_saves_is_judged_at_each_and_set_against_the_bandwidth(tmp_path):
    pytest.importorskip("numba")
    run, cell = fakes.run_of(), fakes.cell("numba", 32, dt=None, method="tsit5", rtol=1e-8, atol=1e-8, saves=10)
    bench.fill(run, [Task(cell, 60.0)], OPTIONS, tmp_path / "checkpoint")
    (record,) = run.records
    assert (record.status, record.saved_bytes) == ("ok", 32 * 10 * 3 * 8) and 0 < record.error_worst < 1e-6
    assert record.solve_seconds > 0 and record.first_answer_seconds > record.compile_seconds
    assert run.bandwidth_share(record) == record.saved_bytes / record.seconds / run.copy_rates["cpu"]
    assert Run.read(tmp_path / "checkpoint") == run


def test_workers_that_take_turns_on_a_gpu_all_finish():
    tasks = [replace(task, cell=replace(task.cell, device="cuda")) for task in tasks_of("sound", "wrong")]
    records = []
    measure([replace(tasks[0], count_launches=True), *tasks[1:]], OPTIONS, records.append)
    last = {record.cell: record for record in records}
    assert [last[task.cell].status for task in tasks] == ["ok"] * 4 + ["failed"] * 2
    uncounted = last[tasks[0].cell]  # no profiler sees NumPy, which must not cost the time
    assert uncounted.samples and uncounted.launches is None and uncounted.reason.startswith("launches not counted")


def test_a_size_predicted_over_budget_is_skipped_also_after_a_resume():
    records = []
    slow = fakes.measured(fakes.cell("sound", 8), seconds=100)
    measure(tasks_of("sound")[1:], OPTIONS, records.append, earlier=[slow])
    assert [r.reason for r in records] == ["over budget: 100 s a solve predicted, 60 s allowed"] * 2


def test_further_processes_give_the_spread_also_after_a_resume(monkeypatch):
    started, start = [], Worker.__init__
    monkeypatch.setattr(Worker, "__init__", lambda *arguments: started.append(start(*arguments)))
    tasks, records = [replace(task, processes=2) for task in tasks_of("sound")[:2]], []
    earlier = fakes.measured(tasks[0].cell, seconds=1e-9)
    assert earlier.seconds_range is None
    measure(tasks, OPTIONS, records.append, [earlier])
    assert [(r.cell.workload.n, r.processes) for r in records] == [(32, 1), (8, 2), (32, 2)] and len(started) == 2
    resumed = records[1]
    assert resumed.seconds_range == resumed.process_seconds == (1e-9, statistics.median(resumed.samples[3:]))
    assert resumed.seconds == statistics.mean(resumed.process_seconds)


def test_ctrl_c_loses_nothing_and_leaves_no_worker(tmp_path, monkeypatch):
    def interrupt(progress, record):
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(bench.report.Progress, "show", interrupt)
    run = fakes.run_of()
    with pytest.raises(KeyboardInterrupt):
        bench.fill(run, tasks_of("hang"), OPTIONS, tmp_path / "checkpoint")
    assert [(r.cell, r.status) for r in run.records] == [(fakes.cell("hang"), "ok")]
    assert Run.read(tmp_path / "checkpoint").records == run.records
    assert not workers_alive()


def test_the_time_limit_stops_a_hung_worker_and_reports_no_failure():
    records = []
    measure(tasks_of("hang")[1:], Options(modules=fakes.MODULES, time_limit=0.3), records.append)
    assert records == [] and not workers_alive()


@pytest.mark.parametrize(
    ("family", "method"), [("explicit", "rk4"), ("high-order", "rk4"), ("stiff", "rodas4"), ("DAE", "rodas4")]
)
def test_a_back_end_that_failed_the_cross_check_gets_no_time(tmp_path, family, method):
    run = fakes.run_of()
    row = {"backend": "sound", "device": "cpu", "family": family, "status": "failed", "case": "c", "reason": "off"}
    run.checks.append(row)
    tasks = [Task(fakes.cell("sound", n, method=method), 60.0) for n in SIZES]
    bench.fill(run, tasks, OPTIONS, tmp_path / "checkpoint")
    assert [(r.status, r.reason, r.samples) for r in run.records] == [
        ("failed", "failed the cross-check on c: off", ())
    ] * 3


def test_others_stand_still_during_a_timing_and_have_their_own_empty_caches(tmp_path):
    ticks = tmp_path / "ticks"
    with open_pool(OPTIONS) as pool, pool.worker("cpu") as timed, pool.worker("cpu") as other:
        caches = [w.call("invoke", os.getenv, name) for w in (timed, other) for name in CACHES]
        assert len(set(caches)) == len(caches) and not any(Path(cache).exists() for cache in caches)
        assert timed.call("invoke", os.getenv, "XLA_PYTHON_CLIENT_PREALLOCATE") == "false"
        other.send("invoke", fakes.tick, ticks)
        while not ticks.exists():
            time.sleep(0.01)
        with pool.quiet(timed):
            while [child.status() for child in workers_alive()].count(psutil.STATUS_STOPPED) != 1:
                time.sleep(0.01)
            before = ticks.stat().st_size, other.clock()
            time.sleep(0.1)
            assert (ticks.stat().st_size, other.clock()) == before
        while ticks.stat().st_size == before[0]:
            time.sleep(0.01)
        assert other.clock() > before[1]
