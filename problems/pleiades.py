"""Seven stars in a plane, with several close encounters (PLEI)."""

from typing import Any

import numpy as np

from problems.benchmark import TEST_SET, Benchmark, Published, positions, sizes_up_to
from solvers import ODE

MASSES = np.arange(1.0, 8.0)
FIRST, SECOND = np.triu_indices(7, 1)
# Row i turns the pull within each of the 21 pairs into the acceleration of star i.
PULL = np.eye(7)[:, FIRST] * MASSES[SECOND] - np.eye(7)[:, SECOND] * MASSES[FIRST]

START = {
    "x": (3, 3, -1, -3, 2, -2, 2),
    "y": (3, -3, 2, 0, 0, -4, 4),
    "vx": (0, 0, 0, 0, 0, 1.75, -1.5),
    "vy": (0, 0, 0, -1.25, 1, 0, 0),
}
END = (
    0.3706139143970502, 3.237284092057233, -3.222559032418324, 0.659709145577531,
    0.3425581707156584, 1.562172101400631, -0.7003092922212495, -3.943437585517392,
    -3.27138097397255, 5.225081843456543, -2.59061243497747, 1.198213693392275,
    -0.2429682344935824, 1.09144924042898, 3.417003806314313, 1.354584501625501,
    -2.590065597810775, 2.025053734714242, -1.155815100160448, -0.8072988170223021,
    0.595239635420871, -3.74124496123401, 0.377345968575063, 0.9386858869551074,
    0.3667922227200571, -0.347404635380849, 2.344915448180937, -1.947020434263292,
)  # fmt: skip


def pleiades(t: float, u: Any, gravity: float = 1.0) -> Any:
    x, y, velocity = u[:7], u[7:14], u[14:]
    dx, dy = x[SECOND] - x[FIRST], y[SECOND] - y[FIRST]
    squared = dx * dx + dy * dy
    strength = gravity / (squared * np.sqrt(squared))
    return np.concatenate([velocity, PULL @ (strength * dx), PULL @ (strength * dy)])


BENCHMARK = Benchmark(
    name="pleiades",
    problem=ODE(
        pleiades,
        u0={f"{name}{star}": value for name, values in START.items() for star, value in enumerate(values, 1)},
        tspan=(0, 3),
    ),
    family="explicit",
    vary=lambda n: {"params": {"gravity": 1 + 1e-3 * positions(n)}},
    settings={"method": "tsit5", "dtype": "float64", "rtol": 1e-8, "atol": 1e-8},
    sizes=sizes_up_to(17),
    tolerances=(1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10),
    published=Published(3.0, END),
    citation=TEST_SET,
)
