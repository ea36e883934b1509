"""HIRES with all ten of its rate constants as parameters, as a fit would have them."""

from dataclasses import replace
from typing import Any

from problems import hires
from solvers import ODE


def hires_rates(
    t: float,
    u: Any,
    k1: float = 1.71,
    k2: float = 0.43,
    k3: float = 8.32,
    k4: float = 0.69,
    k5: float = 0.035,
    k6: float = 8.32,
    k7: float = 280.0,
    k8: float = 0.69,
    k9: float = 0.69,
    source: float = 0.0007,
) -> Any:
    y1, y2, y3, y4, y5, y6, y7, y8 = u
    binding, release = k7 * y6 * y8, (k2 + k8 + k9) * y7
    return [
        -k1 * y1 + k2 * y2 + k6 * y3 + source,
        k1 * y1 - (k2 + k3) * y2,
        -(k6 + k1) * y3 + k2 * y4 + k5 * y5,
        k3 * y2 + k1 * y3 - (k4 + k2) * y4,
        -(k5 + k1) * y5 + k2 * (y6 + y7),
        -binding + k4 * y4 + k1 * y5 - k2 * y6 + k8 * y7,
        binding - release,
        release - binding,
    ]


_FIXED = hires.BENCHMARK.problem
BENCHMARK = replace(
    hires.BENCHMARK,
    name="hires_rates",
    problem=ODE(hires_rates, u0=dict(zip(_FIXED.states, _FIXED.u0, strict=True)), tspan=_FIXED.tspan),
)
