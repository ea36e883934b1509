import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

from harness.jobs import ranks
from tests.jobs.support import command, solve

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}
JOB = "model.py:job --sample k=lognormal:1:0.3 -n 1000 --chunk-size 150"


@pytest.fixture
def two_ranks(folder):
    pytest.importorskip("mpi4py")
    if not MPIEXEC:
        pytest.skip("no mpiexec")

    def run(line, fault=""):
        single = command(line, fault)
        words = [MPIEXEC, "-n", "2", *single["args"]]
        return subprocess.run(words, env=single["env"] | OPEN_MPI, capture_output=True, text=True, timeout=120)

    return run


def test_two_ranks_write_the_same_bytes_as_one(folder, two_ranks):
    assert solve(f"{JOB} -o one.csv") == 0
    done = two_ranks(f"{JOB} -o two.csv")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("1,000 trajectories") == 1
    assert json.loads((folder / "two.csv.json").read_text())["run"]["ranks"] == 2
    for name in ("csv", "ensemble.csv"):
        assert (folder / f"two.{name}").read_bytes() == (folder / f"one.{name}").read_bytes()


def test_a_failing_rank_ends_the_job_and_one_rank_can_finish_it(folder, two_ranks):
    assert solve(f"{JOB} -o one.parquet") == 0
    done = two_ranks(f"{JOB} -o two.parquet", "raise")
    assert done.returncode != 0
    assert "rank 1 of 2 failed: RuntimeError: the device fell off the bus" in done.stderr
    assert not (folder / "two.parquet").exists()
    assert list(folder.glob("two.parquet.partial/*.chunk"))
    assert solve(f"{JOB} -o two.parquet") == 0
    assert pd.read_parquet("two.parquet").equals(pd.read_parquet("one.parquet"))


def test_ranks_that_load_different_models_are_refused_once(folder, two_ranks):
    with open("model.py", "a") as file:
        file.write("import random\njob['params'] = {'c': random.random()}\n")
    done = two_ranks(JOB)
    assert (done.returncode, done.stderr.count("ranks 0 and 1 differ in their model")) == (2, 1)


def test_processes_that_mpi_cannot_see_do_not_each_run_the_job(folder):
    pytest.importorskip("mpi4py")
    single = command(JOB)
    done = subprocess.run(**single | {"env": single["env"] | {"SLURM_STEP_NUM_TASKS": "4"}}, capture_output=True)
    assert done.returncode == 2 and "4 processes were started, but MPI sees 1" in done.stderr


@pytest.mark.parametrize(
    ("more", "terminal", "alone"),
    [
        ({}, None, True),
        ({"SLURM_TASK_PID": str(os.getppid()), "PMI_SIZE": "4", "PMI_RANK": "0"}, "/dev/pts/0", True),
        ({"SLURM_TASK_PID": str(os.getppid())}, None, False),
        ({"SLURM_TASK_PID": str(os.getpid())}, "/dev/pts/0", False),
        ({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}, "/dev/pts/0", False),
    ],
    ids=["typed", "typed with pmi2", "srun of a script", "srun --pty of the command", "mpiexec"],
)
def test_a_command_typed_into_an_interactive_step_runs_alone(monkeypatch, more, terminal, alone):
    monkeypatch.setattr(os, "environ", {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "40000"} | more)
    monkeypatch.setattr(psutil.Process, "terminal", lambda _: terminal)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    if alone:
        assert ranks.join("cpu").size == 1
    else:
        with pytest.raises(ValueError, match="several ranks need mpi4py"):
            ranks.join("cpu")


@pytest.mark.parametrize(
    ("visible", "local_rank", "taken"),
    [("4,6", 1, "6"), ("4,6", 2, "4"), ("GPU-a", 3, "GPU-a"), ("", 1, ""), (None, 4, "1")],
)
def test_each_rank_takes_one_gpu(monkeypatch, visible, local_rank, taken):
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    listing = subprocess.CompletedProcess([], 0, "GPU-a\nGPU-b\nGPU-c\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: listing)
    ranks._take_gpu(local_rank)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == taken
