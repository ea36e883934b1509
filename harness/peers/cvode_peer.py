"""SUNDIALS' CVODE, on the model and its exact Jacobian in C, in a process a core. Option `processes`: how many."""

from __future__ import annotations

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from harness.accuracy.timeline import time_rounding
from harness.peers.common import MAX_STEPS, Arrays, refuse, why_not_on_cpu, with_defaults
from harness.peers.equations import traced_rhs
from harness.peers.on_cores import OnCores
from harness.results.provenance import cores
from harness.workload import Solve, Unsupported, Workload
from solvers.inspection import Scalars
from solvers.validation import Array

FRAMEWORK, DEVICES = "numpy", ("cpu",)
SOLVES = {"explicit", "stiff", "adaptive steps", "float64", "saves", "mass matrix"}
SOLVES |= {"tstops", "timed events", "state events", "terminal events"}
PACKAGE = "scikit-sundae"  # whose wheel holds SUNDIALS' libraries; its Python callbacks are not used
ADAMS_TOLERANCE = 0.1  # of the workload's, since its error at one tolerance is ten times a Runge-Kutta pair's
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
# Every value is a double. Any other operation is the function of that name in math.h.
FORMS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (_SIGNS | {"and": "&&", "or": "||", "xor": "!="}).items()},
    "neg": "-{0}",
    "not": "!{0}",
    "abs": "fabs({0})",
    "reciprocal": "1 / {0}",
    "maximum": "fmax({0}, {1})",
    "minimum": "fmin({0}, {1})",
    "where": "{0} ? {1} : {2}",
    "take": "{0}[(long) {1}]",
}
CASTS = {"f": "{0}", "b": "{0} != 0", "i": "trunc({0})", "u": "trunc({0})"}


def why_unavailable(device: str) -> str | None:
    no_compiler = None if shutil.which("cc") else "CVODE's models are compiled with cc, which is not on PATH"
    return why_not_on_cpu(device, "sksundae", PACKAGE) or no_compiler


def why_unsupported(workload: Workload) -> str | None:
    return workload.beyond(SOLVES)


def build(workload: Workload, device: str, options: Mapping[str, Any]) -> Solve:
    refuse(why_unsupported(workload))
    arrays, stiff = Arrays(workload), workload.family == "stiff"
    solve, (stops, due, saves, leg_of_save) = _compiled(arrays, stiff), arrays.timetable
    u0, swept = np.ascontiguousarray(arrays.every_u0().T), np.ascontiguousarray(arrays.swept_table().T)
    happens = np.array([due.get(name, np.zeros(len(stops))) for name in arrays.events], np.int64).T.copy()
    share, max_steps = 1.0 if stiff else ADAMS_TOLERANCE, workload.max_steps or MAX_STEPS
    rtol, atol = share * (workload.rtol or 0.0), share * np.full(arrays.states, arrays.atol)
    times = (time_rounding(arrays.tspan), len(stops), stops, happens, len(saves), saves, leg_of_save)

    def solve_rows(rows: slice, out: Array) -> None:
        solve(*map(_for_c, (len(out), u0[rows], swept[rows], out, stiff, rtol, atol, max_steps, *times)))

    processes = with_defaults(options, processes=cores())["processes"]
    return OnCores("cvode" if stiff else "cvode_adams", workload, solve_rows, processes)


def _for_c(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_long(value)


@functools.cache
def _compiled(arrays: Arrays, stiff: bool) -> Any:
    files = (Path(file.locate()) for file in metadata.files(PACKAGE) or ())
    libraries = [path for path in files if re.match(r"libsundials_(core|cvode)\b", path.name)]
    if len(libraries) != 2:
        raise Unsupported(f"this build of {PACKAGE} does not hold SUNDIALS' libraries; install its wheel")
    source = _model(arrays, stiff) + Path(__file__).with_name("cvode.c").read_text()
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "model.so")
        flags = ["-O2", "-march=native", "-fno-math-errno", "-shared", "-fPIC", f"-Wl,-rpath,{libraries[0].parent}"]
        command = ["cc", *flags, "-o", str(built), "-x", "c", "-", "-x", "none", *map(str, libraries), "-lm"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"cc fails: {done.stderr}")
        return ctypes.CDLL(str(built)).solve


def _model(arrays: Arrays, stiff: bool) -> str:
    inspection, size, events = arrays.inspection, arrays.states, list(arrays.events)
    conditions, actions = inspection.conditions(), inspection.actions()
    slopes = _block(arrays, traced_rhs(arrays), "out", range(size))
    rows, columns, entries = inspection.jacobian() if stiff else ([], [], Scalars([]))
    places = [row + size * column for row, column in zip(rows, columns, strict=True)]
    watched = [
        _block(arrays, conditions[name], "out", [index]) if name in conditions else f"out[{index}] = 1;"
        for index, name in enumerate(events)
    ]
    acts = [f"if (event == {events.index(name)}) {_block(arrays, x, 'u', range(size))}" for name, x in actions.items()]
    arguments = "double t, const double *u, const double *p, double *out"
    return "\n".join(
        [
            "#include <math.h>",
            f"enum {{ STATES = {size}, SWEPT = {len(arrays.swept)}, EVENTS = {len(events)} }};",
            f"enum {{ WATCHES = {len(conditions)} }};",
            f"static const int DIRECTIONS[] = {_list([*(e.direction for e in arrays.events.values()), 0])};",
            f"static const int STOPS_AT[] = {_list([*(e.stops_at for e in arrays.events.values()), 0])};",
            f"static void slopes({arguments}) {slopes}",
            f"static void jacobian({arguments}) {_block(arrays, entries, 'out', places)}",
            f"static void conditions({arguments}) {{ {' '.join(watched)} }}",
            f"static void act(int event, double t, double *u, const double *p) {{ {' '.join(acts)} }}\n",
        ]
    )


def _block(arrays: Arrays, scalars: Scalars, target: str, places: Iterable[int]) -> str:
    """A line for each operation, then the stores."""
    lines: list[str] = []

    def named(form: str, *operands: str) -> str:
        lines.append(f"double w{len(lines)} = {form.format(*operands)};")
        return f"w{len(lines) - 1}"

    def operation(name: str, *operands: Any) -> str:
        if name == "const" and np.ndim(operands[0]):
            lines.append(f"static const double w{len(lines)}[] = {_list(map(_number, operands[0]))};")
            return f"w{len(lines) - 1}"
        if name == "const":
            return _number(operands[0])
        if name == "cast":
            return named(CASTS[np.dtype(operands[1]).kind], operands[0])
        return named(FORMS.get(name) or f"{name}({', '.join(['{}'] * len(operands))})", *operands)

    states = [named(f"u[{index}]") for index in range(arrays.states)]  # copies, since an action stores to them
    swept = {name: f"p[{index}]" for index, name in enumerate(arrays.swept)}
    values = scalars.evaluate("t", states, swept, operation)
    stores = (f"{target}[{place}] = {value};" for place, value in zip(places, values, strict=True))
    return "\n".join(["{", *lines, *stores, "}"])


def _number(value: Any) -> str:
    return f"({float(value)!r})".replace("inf", "INFINITY").replace("nan", "NAN")


def _list(values: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, values))}}}"
