"""Faults of 946b039 whose other tests lean on newer code. These use only what it has, so they run there too."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from solvers import ODE, prepare, solve

ROOT = Path(__file__).parents[2]
NVIDIA_SMI = """#!/bin/sh
case "$1" in
  --query-gpu=*) echo "${1#*=}" | sed 's/,/, /g; s/index/0/; s/uuid/GPU-0/; s/name/V100/; s/memory.total/16384/;
      s/driver_version/580.65.06/; s/compute_cap/7.0/; s/display_active/Enabled/' ;;
  *) echo "CUDA Version: 13.0" ;;
esac
"""
# Each thing that the doctor examines takes a process, so this leaves it one.
DOCTOR = """
import concurrent.futures, sys
from harness.cli import main
concurrent.futures.ThreadPoolExecutor.map = lambda _, examine, questions: [examine(list(questions)[-1])]
main(["doctor"])
"""
LIKE_WINDOWS = """
import signal, subprocess
del signal.SIGSTOP
class Popen(subprocess.Popen):
    def __init__(self, *arguments, pass_fds=(), **options):
        assert not pass_fds, "pass_fds not supported on Windows."
        super().__init__(*arguments, **options)
subprocess.Popen = Popen
"""


def said_by(script, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("XLA_", "CUDA_"))}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=inherited | environment, text=True)
    return " ".join(output.split())


@pytest.fixture(scope="module")
def advice_for_a_v100_with_a_display(tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "nvidia-smi"
    program.write_text(NVIDIA_SMI)
    program.chmod(0o755)
    return said_by(DOCTOR, PATH=f"{program.parent}{os.pathsep}{os.environ['PATH']}")


def test_a_v100_gets_cuda_12_though_its_driver_has_13(advice_for_a_v100_with_a_display):
    assert set(re.findall(r"cuda1\d", advice_for_a_v100_with_a_display)) == {"cuda12"}


@pytest.mark.parametrize("subject", ["watchdog", "75%"])
def test_the_doctor_warns_of(advice_for_a_v100_with_a_display, subject):
    assert subject in advice_for_a_v100_with_a_display


def test_the_doctor_answers_on_windows():
    assert "WSL" in said_by(LIKE_WINDOWS + DOCTOR)


@pytest.mark.parametrize(
    ("group", "limit"), [("4:memory:/job", "memory/job/memory.limit_in_bytes"), ("0::/job", "job/memory.max")]
)
def test_a_solve_that_a_container_has_no_room_for_is_refused(monkeypatch, group, limit):
    files, read_text = {"/proc/self/cgroup": group, f"/sys/fs/cgroup/{limit}": "50000000"}, Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda path, *a, **k: files.get(str(path)) or read_text(path, *a, **k))
    saves = np.linspace(0, 1, 1000)
    with pytest.raises(MemoryError, match="save fewer times"):
        solve(ODE(lambda t, u: -u, [1], (0, 1)), n=10_000, saveat=saves, backend="numba", device="cpu")


def test_a_large_model_stays_within_cudas_local_memory(kernel_on_host):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    first, second = np.random.default_rng(0).integers(20_000, size=(2, 80_000))
    network = ODE(lambda t, u: (u[first] * u[second]).reshape(-1, 4).sum(axis=1), np.ones(20_000), (0, 1))
    text = prepare(network, **kernel_on_host)._engine.source.text
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"solve.cu", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"]) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    assert sum(map(int, re.findall(rb"__local_depot\d+\[(\d+)\]", ptx))) < 512 * 1024
