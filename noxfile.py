"""`nox -s NAME`, or with Python alone `python3 noxfile.py -s NAME`. Words after `--` go to the session's command."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parent
CONSTRAINTS = ROOT / "constraints.txt"
IN_PARALLEL = ("-n", "auto", "--maxprocesses=8", "--dist=worksteal")
BOUNDED = ("jax", "torch", "numba")  # we use private or deprecated names of theirs
PEER_NAMES = ("diffrax", "torchdiffeq", "torchode", "cubie", "gradsolve", "roadrunner", "heyoka", "cvode")
PEER_WORDS = ("--paper", "--all", "--peers", *PEER_NAMES)


def restart_with_nox() -> None:
    """Fetch nox into an environment inside the checkout, and run this file there."""
    home = ROOT / ".nox" / "nox"
    python = str(home / "bin" / "python")
    if not (home / "bin" / "nox").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-c", CONSTRAINTS, "nox"], check=True)
    os.execv(python, [python, __file__, *sys.argv[1:]])


if __name__ == "__main__" and importlib.util.find_spec("nox") is None:
    restart_with_nox()

import nox  # noqa: E402

nox.options.sessions = ["tests", "lint"]
nox.options.reuse_venv = "yes"

installing = SimpleNamespace(**runpy.run_path(str(ROOT / "harness" / "cli" / "installing.py")))
CUDA: int | None = installing.cuda_version(installing.find_gpus())


def install(session: nox.Session, *extras: str) -> None:
    """Install the checkout with `extras` at the pinned versions, unless that was done already or there is no venv."""
    if session.venv_backend == "none":
        return
    stamp = Path(session.virtualenv.location, "installed")
    wanted = CONSTRAINTS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + repr((str(ROOT), extras)).encode()
    digest = hashlib.sha256(wanted).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    if set(installing.extras(CUDA)) <= set(extras) and not torch_from_own_sources(session):
        install_torch(session, "-c", str(CONSTRAINTS))
    session.install("-c", str(CONSTRAINTS), "-e", f".[{','.join(extras)}]")
    stamp.write_text(digest)


def torch_from_own_sources(session: nox.Session) -> bool:
    """Install the pinned build for this machine, if pip's own sources, such as a mirror, have it."""
    pin = next(line for line in CONSTRAINTS.read_text().splitlines() if line.startswith("torch=="))
    build = (installing.torch_index(CUDA) or "").rpartition("/")[2]
    command = [str(Path(session.bin, "python")), "-m", "pip", "install", "--no-deps", f"{pin}+{build}"]
    return bool(build) and subprocess.run(command, capture_output=True).returncode == 0


def install_torch(session: nox.Session, *options: str) -> None:
    """The build for this machine, if PyPI lacks it. Only this one package is looked for on torch's index."""
    if index := installing.torch_index(CUDA):
        impatient = ("--retries=1", "--timeout=10")  # behind a mirror, the index may be out of reach
        session.install(*options, *impatient, "--no-deps", "--extra-index-url", index, "torch")


def run_module(session: nox.Session, *words: str) -> None:
    """With `--no-venv`, the interpreter is the one that runs nox, not the first on PATH."""
    session.run(sys.executable if session.venv_backend == "none" else "python", "-m", *words)


def back_ends(with_peers: bool = False) -> list[str]:
    peers = ["peers", f"cubie-cuda{CUDA}"] if CUDA else ["peers"]
    return [*installing.extras(CUDA), *(peers if with_peers else [])]


def extras_for_tests() -> list[str]:
    return [*back_ends(with_peers=True), "test", *([] if CUDA else ["test-without-gpu"])]


def odefleet(session: nox.Session, command: str) -> None:
    """Run `odefleet COMMAND`, installing the peers only if the arguments may call for them."""
    words = " ".join(session.posargs)
    install(session, *back_ends(any(word in words for word in PEER_WORDS)))
    run_module(session, "odefleet", command, *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """The test suite. CUDA code runs on the GPU if there is one, and is compiled and simulated otherwise."""
    install(session, *extras_for_tests())
    run_module(session, "pytest", *IN_PARALLEL, *session.posargs)


@nox.session(reuse_venv=False)
def newest(session: nox.Session) -> None:
    """The test suite with the newest packages, past the pins and the upper bounds. Run it before raising a bound."""
    install_torch(session)
    session.install("-e", f".[{','.join(extras_for_tests())}]")
    install_torch(session, "--upgrade")
    with_gpu = [f"jax[cuda{CUDA}]", f"numba-cuda[cu{CUDA}]"] if CUDA else ["numba-cuda"]
    session.install("--upgrade", *BOUNDED, *with_gpu)
    run_module(session, "pytest", *IN_PARALLEL, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff and mypy."""
    install(session, "lint", "figures")
    run_module(session, "ruff", "check", ".")
    run_module(session, "ruff", "format", "--check", ".")
    run_module(session, "mypy")


@nox.session
def bench(session: nox.Session) -> None:
    """Check, measure and record: `-- --quick`, `-- --paper`, `-- --all`, `-- --help`."""
    odefleet(session, "bench")


@nox.session
def compare(session: nox.Session) -> None:
    """`-- A B`: fail if commit B is slower or less accurate than commit A."""
    odefleet(session, "compare")


@nox.session
def conformance(session: nox.Session) -> None:
    """`-- FOLDER`: run the SBML Test Suite, or compare a folder of models with libRoadRunner."""
    install(session, *back_ends(), "sbml", "roadrunner")
    run_module(session, "odefleet", "check", "--corpus", *session.posargs)


@nox.session
def networks(session: nox.Session) -> None:
    """`-- FOLDER`: compare every .net file in it with the results that BioNetGen left beside it."""
    if len(session.posargs) != 1:
        session.error("give the folder: nox -s networks -- FOLDER")
    install(session, "numba", "pytest")
    session.env["ODEFLEET_NETWORKS"] = str(Path(session.invoked_from, session.posargs[0]))
    run_module(session, "pytest", "tests/problems/test_bionetgen.py", "-k", "published")


@nox.session
def figures(session: nox.Session) -> None:
    """Draw every figure from results/, with no array framework."""
    install(session, "figures")
    run_module(session, "harness.figures", *session.posargs)


@nox.session
def dashboard(session: nox.Session) -> None:
    """Build asv's site and the report page from results/."""
    install(session, "figures")
    run_module(session, "harness.dashboard", *session.posargs)


@nox.session
def browser(session: nox.Session) -> None:
    """Test the bundled dashboard in Chromium."""
    if not any(map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))):
        session.error("no Chromium on PATH; on Debian: apt-get install chromium")
    install(session, "browser")
    run_module(session, "pytest", "tests/browser", *session.posargs)


if __name__ == "__main__":
    sys.argv[1:1] = ["--noxfile", __file__]
    nox.main()
