"""cubie: its `Solver` on device arrays.

Options: `tuned=False` leaves out `TUNED`; `optimize` runs its tuner first; `settings` go to the `Solver`;
`resident_blocks` limits the blocks on a multiprocessor.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.peers.common import PLAIN, Arrays, nearest, refuse, why_missing, with_defaults
from harness.peers.cubie_text import numbered, write_equations
from harness.workload import Outcome, Solve, Workload
from solvers.cache import cache_folder

FRAMEWORK, DEVICES = "numba", ("cuda",)
SOLVES = PLAIN | {"stiff", "saves", "algebraic equations"}
EMBEDDED = {name: name for name in ("bs3", "dp5", "tsit5", "vern7", "rosenbrock23", "rodas4", "rodas5p")}
FIXED = {**EMBEDDED, "euler": "euler", "rk4": "rk4"}
ADAPTIVE = {**EMBEDDED, "vern9": "dop853"}
OWN_NAMES = {"bs3": "bogacki-shampine-32", "dp5": "dormand-prince-54"}
# From cubie's tuner on an H100; docs/peers.md has the gains. "rolled" leaves its small loops as loops.
TUNED: dict[tuple[str, str], dict[str, Any]] = {
    ("lorenz", "float32"): {"blocksize": 256},
    ("pollu", "float64"): {"rolled": True, "blocksize": 128},
}
_SEVERAL_WAVES = 2**16  # trajectories; fewer fit on the device at once, unless the resident blocks are limited

_solvers: dict[tuple[Arrays, Workload, str], Any] = {}


def why_unavailable(device: str) -> str | None:
    if device == "cpu":
        return "cubie needs a CUDA device"
    if missing := why_missing("cubie", "'cubie[cuda13]' (or cuda12)"):
        return missing
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        return "NUMBA_ENABLE_CUDASIM is set, and cubie's simulator is not timed"
    return None if _cuda().is_available() else "cubie finds no CUDA device"


def _cuda() -> Any:
    """cubie's own build of Numba's `cuda`, whose device arrays it takes as they are."""
    # Left alone, cubie writes its generated code into the working folder.
    os.environ.setdefault("CUBIE_CACHE_DIR", str(cache_folder("cubie")))
    from cubie._cudasim_extensions import cuda

    return cuda


def why_unsupported(workload: Workload) -> str | None:
    reason = workload.beyond(SOLVES) or nearest(workload, FIXED, ADAPTIVE).lack
    if not reason and _intervals(Arrays(dataclasses.replace(workload, n=2))) is None:
        return "it saves only at even intervals over the whole span"
    return reason


def _intervals(arrays: Arrays) -> int | None:
    """Between the saves, which may include the start."""
    if arrays.saveat is None:
        return 1
    count = len(arrays.saveat) - int(arrays.saveat[0] == arrays.tspan[0])
    even = np.linspace(*arrays.tspan, count + 1)[-len(arrays.saveat) :]
    return count if count and np.allclose(arrays.saveat, even, rtol=1e-12, atol=0) else None


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    method = nearest(workload, FIXED, ADAPTIVE).method
    options = with_defaults(options, tuned=True, optimize=False, settings={}, resident_blocks=None)
    arrays = Arrays(workload)
    # cubie compiles steps and tolerances in, but not n.
    key = (arrays, dataclasses.replace(workload, n=1), repr(options))
    if key not in _solvers:
        _solvers[key] = _solver(workload, arrays, method, options)
    if resident := options["resident_blocks"]:
        _solvers[key].kernel.resident_blocks = resident if workload.n >= _SEVERAL_WAVES else None
    return _Batch(method, _solvers[key], arrays)


def _tuned(workload: Workload, options: Mapping[str, Any]) -> dict[str, Any]:
    chosen_here = options["optimize"] or options["settings"] or not options["tuned"]
    return {} if chosen_here else dict(TUNED.get((workload.problem, workload.dtype), {}))


def _solver(workload: Workload, arrays: Arrays, method: str, options: Mapping[str, Any]) -> Any:
    _cuda()
    import cubie
    from cubie.CUDAFactory import UnrollChoice

    parameters = numbered("p", len(arrays.swept) or 1)
    system = cubie.create_ODE_system(
        write_equations(arrays),
        precision=np.dtype(workload.dtype).type,
        states=dict(zip(numbered("u", arrays.states), arrays.u0[:, 0].tolist(), strict=True)),
        parameters=dict.fromkeys(parameters, 1.0),
        swept_parameters=parameters,
        irreducible=numbered("u", arrays.states) if arrays.has_mass else None,  # or it eliminates algebraic states
    )
    start, end = arrays.tspan
    settings: dict[str, Any] = {"step_controller": "fixed", "dt": workload.dt}
    if workload.dt is None:
        # Its default bounds lie three decades either side of the first step, too narrow for the stiff problems.
        settings = {"rtol": workload.rtol, "atol": arrays.atol, "dt_min": 1e-14, "dt_max": end - start}
        settings["dt"] = workload.first_step or (1e-6 if workload.family == "stiff" else 1e-3)
    settings["save_every"] = (end - start) / (
        _intervals(arrays) or 1
    )  # faster than its default of saving the last state
    solver = cubie.Solver(
        system,
        algorithm=OWN_NAMES.get(method, method),
        output_types=["state"],
        time_logging_level=None,
        **{**settings, **options["settings"]},
    )
    if tuned := _tuned(workload, options):
        if tuned.pop("rolled", False):
            tuned["unroll_other_small"] = UnrollChoice.ROLLED
        solver.update(tuned)
    if options["optimize"]:
        inputs = _inputs(arrays)
        solver.optimize(*inputs, duration=end - start, t0=start, verbose=False, fix_constant_parameters=False)
    solver.compile(np.ones((len(parameters), 1), workload.dtype), fix_constant_parameters=False)
    return solver


def _inputs(arrays: Arrays) -> list[Any]:
    return [arrays.every_u0(), np.stack(list(arrays.swept.values()) or [np.ones(arrays.n, arrays.dtype)])]


class _Batch:
    def __init__(self, method: str, solver: Any, arrays: Arrays) -> None:
        self.method, self._saveat = method, arrays.saveat
        self._cuda, self._solver, self._on_host = _cuda(), solver, _inputs(arrays)
        self._start, self._end = arrays.tspan

    def upload(self) -> None:
        self._inputs = [self._cuda.to_device(array) for array in self._on_host]
        self._cuda.synchronize()

    def run(self) -> None:
        self._result = self._solver.solve(
            *self._inputs, duration=self._end - self._start, t0=self._start, on_device=True
        )
        self._result.stream.synchronize()

    def download(self) -> Outcome:
        saves = self._result.state.copy_to_host()  # the start and the saves, each states x trajectories
        kept = saves[-1].T if self._saveat is None else saves[-len(self._saveat) :].transpose(2, 0, 1)
        return Outcome(kept, self._result.status_codes.copy_to_host() == 0)
