import re
import signal
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import solvers
from harness.cli import diagnosis, installing, main

ROOT = Path(__file__).parents[2]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
H100, V100, K80 = "H100, 580.65.06, 9.0, Disabled", "V100, 580.65.06, 7.0, Disabled", "K80, 580.1, 3.7, Disabled"


def gpus_of(monkeypatch, *lines):
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, "\n".join(lines)))
        return installing.find_gpus()


def requirements(extra):
    for requirement in map(Requirement, EXTRAS[extra]):
        if requirement.name == "odefleet":
            yield from (inner for name in requirement.extras for inner in requirements(name))
        else:
            yield requirement


@pytest.mark.parametrize(
    ("lines", "cuda"),
    [
        ([H100], 13),
        ([V100], 12),
        ([H100, V100], 12),
        ([H100, K80], 13),
        (["T4, 580.65.06, 7.5, Disabled"], 13),
        (["A100, 550.54, 8.0, [N/A]"], 12),
        (["A100, 515.1, 8.0, Disabled"], None),
        (["No devices were found"], None),
    ],
)
def test_cuda_is_chosen_by_driver_and_compute_capability(monkeypatch, lines, cuda):
    assert installing.cuda_version(gpus_of(monkeypatch, *lines)) == cuda


@pytest.mark.parametrize(("cuda", "index"), [(None, "whl/cpu"), (12, "whl/cu126"), (13, None)])
def test_the_advice_brings_every_back_end_and_the_right_torch(monkeypatch, cuda, index):
    monkeypatch.setattr(installing.sys, "platform", "linux")
    *first, command = installing.pip_commands(cuda)
    names = {r.name for extra in re.search(r"\[(.*)\]", command)[1].split(",") for r in requirements(extra)}
    assert names >= {"jax", "torch", "numba", *([f"cupy-cuda{cuda}x", "numba-cuda"] if cuda else [])}
    assert [line.endswith(f"{index} torch") for line in first] == ([True] if index else [])


def test_the_cuda12_extra_asks_for_no_torch_since_pypis_needs_cuda_13():
    assert "torch" not in {requirement.name for requirement in requirements("cuda12")}


def test_frameworks_have_upper_bounds_that_admit_the_pinned_versions():
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    bounded = {r.name: r.specifier for r in requirements("cuda13") if "<" in str(r.specifier)}
    assert set(bounded) == {"jax", "torch", "numba", "numba-cuda"}
    assert all(pins[name] in specifier for name, specifier in bounded.items())


def test_doctor_warns_of_an_old_gpu_a_watchdog_and_preallocation(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    said = " ".join(diagnosis.cautions(gpus_of(monkeypatch, "GTX 1080, 580.1, 6.1, Enabled", K80)))
    assert re.search("GTX 1080 .* CUDA 13 dropped.* watchdog.* K80 cannot be used.* 75%", said)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    assert list(diagnosis.cautions(gpus_of(monkeypatch, H100))) == []


def test_doctor_needs_nothing_that_windows_lacks(monkeypatch, capsys):
    def popen(*arguments, **options):
        assert not {"pass_fds", "process_group"} & set(options)
        return real(*arguments, **options)

    real = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", popen)
    monkeypatch.delattr(signal, "SIGSTOP")
    monkeypatch.setattr(solvers, "BACKENDS", ())
    monkeypatch.setattr(diagnosis, "PEERS", ())
    monkeypatch.setattr(diagnosis, "FEATURES", {".xlsx": ("openpyxl", None)})
    assert main(["doctor"]) == 1
    assert re.search(rf"under WSL.*yes .xlsx +openpyxl {metadata.version('openpyxl')}", capsys.readouterr().out, re.S)
