import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from solvers import BACKENDS, backends, why_unavailable
from solvers.cuda_driver import device_count
from tests.solvers.stand_ins import HostEngine

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts its background jobs with Ctrl-C ignored
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

HAS_GPU = device_count() > 0


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(
    params=[
        *(f"{backend}-cpu" for backend in ("jax", "torch", "numba")),
        "kernel-on-host",
        *(pytest.param(f"{backend}-cuda", marks=pytest.mark.gpu) for backend in BACKENDS if HAS_GPU),
    ]
)
def target(request):
    """Arguments for `solve`, once for each back end and device. Compiling is slow, so torch is eager and JAX hasty."""
    if request.param == "kernel-on-host":
        return request.getfixturevalue("kernel_on_host")
    backend, device = request.param.split("-")
    if reason := why_unavailable(backend, device):
        pytest.skip(reason)
    options = {"compile": False, "cuda_graphs": True} if backend == "torch" else None
    if request.param == "jax-cpu":
        options = {"optimize": False}
    return {"backend": backend, "device": device, "backend_options": options}


@pytest.fixture(params=["numba-cpu", *[pytest.param("cupy-cuda", marks=pytest.mark.gpu)] * HAS_GPU])
def kernel(request):
    """The back ends that compile quickest, for the variants of a case that `target` has run on all."""
    backend, device = request.param.split("-")
    return {"backend": backend, "device": device}


@pytest.fixture
def stand_in(monkeypatch):
    """Makes `solve(..., backend="stand-in")` use an engine that is no back end."""

    def install(create):
        choose = backends.choose

        def choose_or_stand_in(backend, device, program, options):
            if backend == "stand-in":
                return backend, backends.Device("cpu"), create(program)
            return choose(backend, device, program, options)

        monkeypatch.setattr(backends, "choose", choose_or_stand_in)
        return {"backend": "stand-in", "device": "cpu", "backend_options": None}

    return install


@pytest.fixture
def kernel_on_host(stand_in):
    """The CUDA source of the cupy back end, built with g++. It is also the quickest engine to compile."""
    if not HostEngine.can_build():
        pytest.skip("needs g++")
    return stand_in(HostEngine.create)
