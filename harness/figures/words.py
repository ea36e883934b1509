"""How numbers and names are written, in figures and tables alike."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from harness.workload import Workload

PLAIN, RAISED = "-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"), (1e-12, "ps"))
_LONGEST_NAME = 48
_PROPER = (
    *("Lorenz", "Robertson", "Pleiades", "HIRES", "POLLU", "Diffrax", "SciPy", "Tsit5", "RK4", "DP5", "LSODA"),
    *("Rodas4", "Rodas5P", "Rosenbrock23", "Kvaerno5", "BS3", "Vern7", "Vern9", "Euler", "DOP853", "Radau", "CVODE"),
    *("Kuramoto", "Repressilator"),
)
_NAMES = {
    **{name.lower(): name for name in _PROPER},
    "em": "Euler-Maruyama",
    "handwritten": "hand-written CUDA",
    "hodgkin_huxley": "Hodgkin-Huxley",
    "hires_rates": "HIRES (ten rates)",
    "linear_sde": "Linear SDE",
    "lorenz96": "Lorenz-96",
    "neural": "Neural right-hand side",
    "reaction_sde": "Reaction network SDE",
    "rk4_three_eighths": "RK4 3/8 rule",
    "robertson_k1": "Robertson (k₁ swept)",
    "roadrunner": "libRoadRunner",
    "taylor": "Taylor",
    "bdf": "BDF",
    "van_der_pol": "Van der Pol",
}


def proper(name: str) -> str:
    """The printed name of a problem, method or package."""
    stem, _, states = name.partition(":")
    if stem not in _NAMES or not (states == "" or states.isdecimal()):  # a user's own, such as model.xml:100
        return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 16]}…{name[-15:]}"
    return _NAMES[stem] + (f" with {states} states" if states else "")


def power(base: int, exponent: int) -> str:
    return f"{base}{str(exponent).translate(str.maketrans(PLAIN, RAISED))}"


def size(n: int) -> str:
    return power(2, n.bit_length() - 1) if n.bit_count() == 1 and n > 256 else f"{n:,}"


def trajectories(n: int) -> str:
    return f"{size(n)} {'trajectory' if n == 1 else 'trajectories'}"


def listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def digits(value: float, count: int = 3) -> str:
    """Significant digits, never with an exponent."""
    rounded = float(f"{value:.{count}g}")
    return f"{rounded:,.{max(count - 1 - math.floor(math.log10(rounded)), 0)}f}" if rounded > 0 else "0"


def unit_of(seconds: float) -> tuple[float, str]:
    return next((unit for unit in _UNITS if seconds >= 0.9995 * unit[0]), _UNITS[-1])


def duration(seconds: float) -> str:
    scale, unit = unit_of(seconds)
    return f"{digits(seconds / scale)} {unit}"


def percent(share: float) -> str:
    return f"{digits(100 * share)}%" if share >= 1e-4 else "<0.01%"


def error(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.1e}".replace("e-0", "e-")


def setting(value: float | None) -> str:
    return error(value).replace(".0e", "e")


def task(of: Workload) -> str:
    """What is asked for, whatever the method and its settings."""
    saves = f", {of.saves} saves" if of.saves else ""
    ensemble = f", {of.ensemble}" if of.spread else ""
    gradient = f", gradient in {of.gradient:,} parameters" if of.gradient else ""
    return f"{proper(of.problem)}{saves}{ensemble}{gradient}"


def workload(of: Workload) -> str:
    if of.dt is not None:
        exponent = math.log2(of.dt)
        steps = f"dt {power(2, int(exponent)) if exponent.is_integer() and exponent < -4 else format(of.dt, 'g')}"
    elif of.rtol == of.atol:
        steps = f"tolerance {setting(of.rtol)}"
    else:
        steps = f"rtol {setting(of.rtol)}, atol {setting(of.atol)}"
    return f"{task(of)}, {proper(of.method)}, {steps}, {of.dtype}"


def processor(name: str, cores: int) -> str:
    plain = re.sub(r"\((R|TM)\)|\b(CPU|Processor|\d+-Core)\b|@ *[\d.]+ *GHz", " ", name)
    return f"{' '.join(plain.split())} ({cores} {'core' if cores == 1 else 'cores'})"
