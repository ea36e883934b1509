"""The Van der Pol oscillator in its scaled, very stiff form (VDPOL)."""

from typing import Any

from problems.benchmark import TEST_SET, Benchmark, Published, positions, sizes_up_to
from solvers import ODE


def van_der_pol_stiff(t: float, u: Any, eps: float = 1e-6) -> Any:
    x, v = u
    return [v, ((1 - x * x) * v - x) / eps]


BENCHMARK = Benchmark(
    name="van_der_pol_stiff",
    problem=ODE(van_der_pol_stiff, u0={"x": 2, "v": 0}, tspan=(0, 2)),
    family="stiff",
    vary=lambda n: {"params": {"eps": 1e-6 * 1000 ** positions(n)}},
    settings={"method": "rodas5p", "dtype": "float64", "rtol": 1e-6, "atol": 1e-6},
    sizes=sizes_up_to(19),
    published=Published(2.0, (1.706167732170483, -0.8928097010247975)),
    citation=TEST_SET,
)
