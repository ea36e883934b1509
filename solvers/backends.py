"""Finds the back ends and devices, and chooses among them. A framework is imported only when it is asked for."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from solvers.compiling import ONE_AT_A_TIME
from solvers.cuda_driver import device_count
from solvers.engine import Device, Engine
from solvers.errors import BackendUnavailableError
from solvers.ranking import by_expected_speed
from solvers.stepping.program import Program
from solvers.validation import unknown_name

_PACKAGES = {"jax": "jax_vmap", "torch": "torch_batched", "cupy": "cupy_fused", "numba": "numba_kernel"}
BACKENDS = tuple(_PACKAGES)


def why_unavailable(backend: str, device: str = "auto") -> str | None:
    """What keeps `backend` from running on `device` here, and what to install; None if it can."""
    if backend not in BACKENDS:
        raise ValueError(unknown_name("backend", backend, (*BACKENDS, "auto")))
    with ONE_AT_A_TIME.held:
        reasons = [_why_not(backend, candidate) for candidate in _devices(device)]
    return None if None in reasons else "; ".join(dict.fromkeys(map(str, reasons)))


@functools.cache
def _why_not(backend: str, device: Device) -> str | None:
    if device.kind == "cuda" and device.index >= device_count():
        return f"there is no {device}: the NVIDIA driver finds {device_count()} devices"
    if backend == "cupy" and device.kind == "cpu":
        return "cupy needs a CUDA device; use numba on the CPU"
    extra = backend if device.kind == "cpu" or backend == "torch" else f"{backend}-cuda13 (or {backend}-cuda12)"
    install = f"install odefleet with the extra {extra}"
    if importlib.util.find_spec(backend) is None:
        return f"{backend} is not installed; {install}"
    try:
        reason = importlib.import_module(f"solvers.{_PACKAGES[backend]}").why_unavailable(device)
    except Exception as error:  # a broken installation can raise anything
        reason = f"{backend} cannot use {device} ({type(error).__name__}: {error})"
    return reason and f"{reason}; {install}"


def _devices(name: str) -> list[Device]:
    if name == "auto":
        return [Device("cuda"), Device("cpu")]
    if not isinstance(name, str) or not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:<number>' or 'auto', not {name!r}")
    kind, _, index = name.partition(":")
    return [Device(kind, int(index or 0))]


def choose(
    backend: str, device: str, program: Program, options: Mapping[str, Any] | None
) -> tuple[str, Device, Engine]:
    if backend == "auto" and options:
        raise ValueError("backend_options belong to one back end, so name it in backend")
    if options is not None and not isinstance(options, (dict, Mapping)):
        raise TypeError(f"backend_options must be a mapping, not {type(options).__name__}")
    hashable = isinstance(backend, str) and isinstance(device, str)
    with ONE_AT_A_TIME.held:
        name, chosen, package = (_fastest if hashable else _fastest.__wrapped__)(backend, device, program)
        return name, chosen, package.create(program, chosen, options or {})


@functools.lru_cache(maxsize=128)
def _fastest(backend: str, device: str, program: Program) -> tuple[str, Device, ModuleType]:
    names = BACKENDS if backend == "auto" else (backend,)
    if backend == "auto" or why_unavailable(backend, device) is None:
        for candidate in _devices(device):
            if candidate.kind == "cuda" and candidate.index >= device_count():
                continue  # before ranking, which takes time
            for name in by_expected_speed(program, candidate.kind) if backend == "auto" else names:
                if _why_not(name, candidate) is None:
                    return name, candidate, importlib.import_module(f"solvers.{_PACKAGES[name]}")
    raise BackendUnavailableError("\n".join(f"{name}: {why_unavailable(name, device)}" for name in names))
