"""The high irradiance response of plant photomorphogenesis (HIRES), swept over its one nonlinear rate."""

from typing import Any

from problems.benchmark import TEST_SET, Benchmark, Published, positions, sizes_up_to
from solvers import ODE

END = (
    0.0007371312573325668, 0.0001442485726316185, 5.888729740967575e-05, 0.001175651343283149,
    0.002386356198831331, 0.006238968252742796, 0.002849998395185769, 0.002850001604814231,
)  # fmt: skip


def hires(t: float, u: Any, k7: float = 280.0) -> Any:
    y1, y2, y3, y4, y5, y6, y7, y8 = u
    binding = k7 * y6 * y8
    return [
        -1.71 * y1 + 0.43 * y2 + 8.32 * y3 + 0.0007,
        1.71 * y1 - 8.75 * y2,
        -10.03 * y3 + 0.43 * y4 + 0.035 * y5,
        8.32 * y2 + 1.71 * y3 - 1.12 * y4,
        -1.745 * y5 + 0.43 * (y6 + y7),
        -binding + 0.69 * y4 + 1.71 * y5 - 0.43 * y6 + 0.69 * y7,
        binding - 1.81 * y7,
        1.81 * y7 - binding,
    ]


BENCHMARK = Benchmark(
    name="hires",
    problem=ODE(hires, u0={f"y{i}": 0 for i in range(1, 9)} | {"y1": 1.0, "y8": 0.0057}, tspan=(0, 321.8122)),
    family="stiff",
    vary=lambda n: {"params": {"k7": 280 - 140 * positions(n)}},
    settings={"method": "rodas5p", "dtype": "float64", "rtol": 1e-6, "atol": 1e-10},
    sizes=sizes_up_to(19),
    floor=1e-4,
    published=Published(321.8122, END),
    citation=TEST_SET,
)
