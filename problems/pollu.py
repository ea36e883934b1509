"""An air pollution model of 20 species and 25 reactions (POLLU), swept over the photolysis rate of NO2."""

from typing import Any

import numpy as np

from problems.benchmark import TEST_SET, Benchmark, Published, positions, sizes_up_to
from problems.mass_action import MassAction
from solvers import ODE

SPECIES = (
    "NO2", "NO", "O3P", "O3", "HO2", "OH", "HCHO", "CO", "ALD", "MEO2",
    "C2O3", "CO2", "PAN", "CH3O", "HNO3", "O1D", "SO2", "SO4", "NO3", "N2O5",
)  # fmt: skip
START = {"NO": 0.2, "O3": 0.04, "HCHO": 0.1, "CO": 0.3, "ALD": 0.01, "SO2": 0.007}
REACTIONS = (
    ("NO2", "NO + O3P", 0.35),
    ("NO + O3", "NO2", 26.6),
    ("HO2 + NO", "NO2 + OH", 12300),
    ("HCHO", "HO2 + HO2 + CO", 0.00086),
    ("HCHO", "CO", 0.00082),
    ("HCHO + OH", "HO2 + CO", 15000),
    ("ALD", "MEO2 + HO2 + CO", 0.00013),
    ("ALD + OH", "C2O3", 24000),
    ("C2O3 + NO", "NO2 + MEO2 + CO2", 16500),
    ("C2O3 + NO2", "PAN", 9000),
    ("PAN", "C2O3 + NO2", 0.022),
    ("MEO2 + NO", "CH3O + NO2", 12000),
    ("CH3O", "HCHO + HO2", 1.88),
    ("NO2 + OH", "HNO3", 16300),
    ("O3P", "O3", 4.8e06),
    ("O3", "O1D", 0.00035),
    ("O3", "O3P", 0.0175),
    ("O1D", "OH + OH", 1e08),
    ("O1D", "O3P", 4.44e11),
    ("SO2 + OH", "SO4 + HO2", 1240),
    ("NO3", "NO", 2.1),
    ("NO3", "NO2 + O3P", 5.78),
    ("NO2 + O3", "NO3", 0.0474),
    ("NO3 + NO2", "N2O5", 1780),
    ("N2O5", "NO3 + NO2", 3.12),
)
END = (
    0.05646255480022769, 0.1342484130422339, 4.139734331099427e-09, 0.005523140207484359,
    2.018977262302196e-07, 1.464541863493966e-07, 0.07784249118997964, 0.3245075353396018,
    0.007494013383880406, 1.622293157301561e-08, 1.135863833257075e-08, 0.002230505975721359,
    0.000208716288279863, 1.396921016840158e-05, 0.008964884856898295, 4.352846369330103e-18,
    0.006899219696263405, 0.0001007803037365946, 1.772146513969984e-06, 5.682943292316392e-05,
)  # fmt: skip


def _indices(side: str) -> list[int]:
    return [SPECIES.index(name) for name in side.split(" + ")]


KINETICS = MassAction(len(SPECIES), [(_indices(used), _indices(made)) for used, made, _ in REACTIONS])
RATE_CONSTANTS = np.array([constant for _, _, constant in REACTIONS])


def pollu(t: float, u: Any, k1: float = 0.35) -> Any:
    return KINETICS.derivative(u, np.concatenate([np.array([k1]), RATE_CONSTANTS[1:]]))


BENCHMARK = Benchmark(
    name="pollu",
    problem=ODE(pollu, u0={name: START.get(name, 0.0) for name in SPECIES}, tspan=(0, 60)),
    family="stiff",
    vary=lambda n: {"params": {"k1": 0.35 * (1 + positions(n))}},
    settings={"method": "rodas5p", "dtype": "float64", "rtol": 1e-6, "atol": 1e-10},
    sizes=sizes_up_to(19),
    floor=1e-4,
    published=Published(60.0, END),
    citation=TEST_SET,
)
