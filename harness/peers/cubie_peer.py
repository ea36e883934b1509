"""cubie: its `Solver` on device arrays. Options: `optimize` runs its tuner first; `settings` go to the `Solver`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from harness.peers.common import Ensemble, choose_method, require_ode, why_missing, with_defaults
from harness.peers.equations import translate
from harness.workload import Outcome, Solve, Workload
from solvers.cache import cache_folder

FRAMEWORK = "numba"
EMBEDDED = {name: name for name in ("bs3", "dp5", "tsit5", "vern7", "rosenbrock23", "rodas4", "rodas5p")}
FIXED = {**EMBEDDED, "euler": "euler", "rk4": "rk4"}
ADAPTIVE = {**EMBEDDED, "vern9": "dop853"}
OWN_NAMES = {"bs3": "bogacki-shampine-32", "dp5": "dormand-prince-54"}
# From cubie's tuner on an H100; docs/peers.md has the gains. "rolled" leaves its small loops as loops.
TUNED: dict[tuple[str, str], dict[str, Any]] = {
    ("lorenz", "float32"): {"blocksize": 256},
    ("pleiades", "float64"): {"state_location": "shared", "blocksize": 32, "resident_blocks": 7},
    ("pollu", "float64"): {"rolled": True, "blocksize": 128},
}
_SEVERAL_WAVES = 2**16  # trajectories; fewer fit on the device at once, unless the resident blocks are limited

_solvers: dict[tuple[Workload, str], Any] = {}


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


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    require_ode(workload)
    method = choose_method(workload, FIXED, ADAPTIVE)
    options = with_defaults(options, optimize=False, settings={})
    ensemble = Ensemble(workload, can_save=True)
    key = (dataclasses.replace(workload, n=1), repr(options))  # cubie compiles steps and tolerances in, but not n
    if key not in _solvers:
        _solvers[key] = _solver(workload, ensemble, method, options)
    if resident := _tuned(workload, options).get("resident_blocks"):
        _solvers[key].kernel.resident_blocks = resident if workload.n >= _SEVERAL_WAVES else None
    return _Batch(method, _solvers[key], ensemble, bool(workload.saves))


def _tuned(workload: Workload, options: Mapping[str, Any]) -> dict[str, Any]:
    chosen_here = options["optimize"] or options["settings"]
    return {} if chosen_here else dict(TUNED.get((workload.problem, workload.dtype), {}))


def _names(prefix: str, count: int) -> list[str]:
    """cubie orders its arrays by name, so these sort as they are numbered."""
    return [f"{prefix}{index:0{len(str(count))}}" for index in range(count)]


def write_equations(rhs: Any, ensemble: Ensemble) -> list[str]:
    """The model as cubie's lines of text, by calling it with symbols."""
    import sympy

    helpers: dict[Any, Any] = {}

    def named(expression: Any) -> Any:
        return helpers.setdefault(expression, sympy.Symbol(f"w{len(helpers)}"))

    def divides_twice(term: Any) -> bool:
        return bool(term.is_Mul and sum(bool(f.is_Pow and f.exp.is_negative) for f in term.args) > 1)

    # Roots and denominators get lines of their own, or a / (r * sqrt(r)) would become a power or two divisions.
    sqrt = np.frompyfunc(lambda x: named(sympy.sqrt(x)), 1, 1)
    tanh = np.frompyfunc(lambda x: named(sympy.tanh(x)), 1, 1)
    library = SimpleNamespace(**{**vars(np), "sqrt": sqrt, "tanh": tanh})
    states = _names("u", ensemble.states)
    swept = dict(zip(ensemble.swept, sympy.symbols(_names("p", len(ensemble.swept))), strict=True))
    model = translate(rhs, ensemble.shared, library, lambda array: array)
    with sympy.core.parameters.distribute(False):
        slopes = [
            sympy.sympify(slope).replace(divides_twice, lambda term: sympy.numer(term) / named(sympy.denom(term)))
            for slope in model(sympy.Symbol("t"), np.array(sympy.symbols(states)), swept)
        ]
        sides = zip([*helpers.values(), *(f"d{state}" for state in states)], [*helpers, *slopes], strict=True)
        # SymPy prints 15 digits, which do not always give the same float64 back.
        return [
            f"{left} = {right.xreplace({x: sympy.Float(x, 17) for x in right.atoms(sympy.Float)})}"
            for left, right in sides
        ]


def _solver(workload: Workload, ensemble: Ensemble, method: str, options: Mapping[str, Any]) -> Any:
    _cuda()
    import cubie
    from cubie.CUDAFactory import UnrollChoice

    problem = require_ode(workload)
    parameters = _names("p", len(ensemble.swept))
    system = cubie.create_ODE_system(
        write_equations(problem.rhs, ensemble),
        precision=np.dtype(workload.dtype).type,
        states=dict(zip(_names("u", ensemble.states), problem.u0.tolist(), strict=True)),
        parameters=dict.fromkeys(parameters, 1.0),
        swept_parameters=parameters,
    )
    start, end = problem.tspan
    settings: dict[str, Any] = {"step_controller": "fixed", "dt": workload.dt}
    if workload.dt is None:
        # Its default bounds lie three decades either side of the first step, too narrow for the stiff problems.
        settings = {"rtol": workload.rtol, "atol": workload.atol, "dt_min": 1e-14, "dt_max": end - start}
        settings["dt"] = workload.first_step or (1e-6 if workload.benchmark.family == "stiff" else 1e-3)
    settings["save_every"] = (end - start) / (workload.saves or 1)  # faster than its default of saving the last state
    solver = cubie.Solver(
        system,
        algorithm=OWN_NAMES.get(method, method),
        output_types=["state"],
        time_logging_level=None,
        **{**settings, **options["settings"]},
    )
    if tuned := _tuned(workload, options):
        tuned.pop("resident_blocks", None)
        if tuned.pop("rolled", False):
            tuned["unroll_other_small"] = UnrollChoice.ROLLED
        solver.update(tuned)
    if options["optimize"]:
        inputs = _inputs(ensemble)
        solver.optimize(*inputs, duration=end - start, t0=start, verbose=False, fix_constant_parameters=False)
    solver.compile(np.ones((len(parameters), 1), workload.dtype), fix_constant_parameters=False)
    return solver


def _inputs(ensemble: Ensemble) -> list[Any]:
    return [ensemble.every_u0(), np.stack(list(ensemble.swept.values()))]


class _Batch:
    def __init__(self, method: str, solver: Any, ensemble: Ensemble, every_save: bool) -> None:
        self.method, self._every_save = method, every_save
        self._cuda, self._solver, self._on_host = _cuda(), solver, _inputs(ensemble)
        self._start, self._end = ensemble.problem.tspan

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
        kept = saves[1:].transpose(2, 0, 1) if self._every_save else saves[-1].T
        return Outcome(kept, self._result.status_codes.copy_to_host() == 0)
