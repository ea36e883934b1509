"""How many kernels the GPU executes during one call, from a profiler's record of the device."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Call = Callable[[], object]


def count_launches(framework: str, call: Call) -> int:
    """Kernel executions in `call()`, those inside CUDA graphs included, copies and fills left out.

    `call` must be warmed up, or compilation's own kernels are counted, and must wait for the device.
    Both profilers rest on CUPTI, which serves one of them at a time: keep JAX in a process of its own.
    """
    if framework not in _PROFILERS:
        raise ValueError(f"framework must be one of {', '.join(_PROFILERS)}, not {framework!r}")
    count = count_kernels(_PROFILERS[framework](call))
    if not count:
        raise RuntimeError("the profiler saw no GPU kernel: the call launched none, or CUPTI is missing or in use")
    return count


def count_kernels(device_events: Iterable[str]) -> int:
    return sum(not name.startswith(("Memcpy", "Memset")) for name in device_events)


def _torch_events(call: Call) -> list[str]:
    """torch's profiler records every kernel of the process, whichever library launched it."""
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError("counting launches needs a GPU and a CUDA build of torch, for its profiler")
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as session:
        call()
        torch.cuda.synchronize()
        torch.cuda._sleep(1)  # a last kernel of our own shows that the record is whole
        torch.cuda.synchronize()
    # The raw record: `session.events()` spends seconds on building a tree of 100,000 launches.
    profiler: Any = session.profiler
    names = [
        event.name()
        for event in profiler.kineto_results.events()
        if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation()
    ]
    of_the_call = [name for name in names if "spin_kernel" not in name]
    if len(of_the_call) == len(names):
        raise RuntimeError(
            f"the profiler's record ends early, after {len(names)} events: its buffer is full, or CUPTI is in use"
        )
    return of_the_call


def _jax_events(call: Call) -> list[str]:
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            jax.block_until_ready(call())
        (trace,) = Path(folder).rglob("*.xplane.pb")
        return stream_events(jax.profiler.ProfileData.from_file(str(trace)))


def stream_events(profile: Any) -> list[str]:
    """What ran on the GPU's streams; the other lines of a JAX trace repeat it under XLA's names."""
    return [
        event.name
        for plane in profile.planes
        if plane.name.startswith("/device:GPU")
        for line in plane.lines
        if line.name.startswith("Stream")
        for event in line.events
    ]


_PROFILERS = {"jax": _jax_events, "torch": _torch_events, "cupy": _torch_events, "numba": _torch_events}
