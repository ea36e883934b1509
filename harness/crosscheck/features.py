"""Small models that use the library's features, for `odefleet check`. This is a model file like a user's."""

from typing import Any

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from solvers import ODE, SDE, Event, Summary, lookup

FIVE = np.linspace(0, 1, 5)

bounce = {
    "problem": ODE(lambda t, u, drag=0.0: [u[1], -9.81 - drag * u[1]], {"height": 1, "speed": 0}, (0, 2)),
    "params": {"drag": FIVE / 4},
    "events": {
        "ground": Event(lambda t, u: u[0], direction=-1, action=lambda t, u: [u[0], -0.8 * u[1]], record=4),
        "half": Event(lambda t, u: u[0] - 0.5, record=2),
        "late": Event(lambda t, u, drag: t + drag - 2.1, terminal=True),
    },
    "saveat": [0.3, 1.0, 2.0],
}

doses = {
    "problem": ODE(lambda t, u, k=0.1: [-u[0], u[0] - k * u[1]], {"gut": 0, "blood": 0}, (0, 12)),
    "params": {"k": 0.2 + FIVE / 2},
    "events": {"dose": Event.at([0, 4, 8], lambda t, u: [u[0] + 10, u[1]])},
    "summaries": {
        "peak": Summary.maximum(lambda t, u: u[1], window=(8, 12)),
        "area": Summary.integral(lambda t, u, k: k * u[1], window=(8, 12)),
        "moments": Summary.moments(),
        "bands": Summary.quantiles(lambda t, u: u[1]),
        "histogram": Summary.histogram(lambda t, u: u[1], range=(0, 10), bins=10),
    },
    "saveat": [2.0, 4.0, 12.0],
}

TIMES = np.linspace(0, 2, 4)
GRIDS = (np.array([-1.0, 0.7, 2.0]), np.array([-4.0, 4.0]))
TABLE = np.array([[0.0, 1.0], [2.0, -1.0], [0.5, 3.0]])


def _driven_by(table: Any) -> ODE:
    def driven(t: float, u: Any, measured: Any = TIMES) -> Any:
        return [np.interp(t, TIMES, measured) - u[0], table(t, u[0]) - u[1]]

    return ODE(driven, [0.5, 0], (0, 2))


tables = {
    "problem": _driven_by(lambda t, x: lookup(GRIDS, TABLE, t, x)),
    "params": {"measured": np.cos(np.outer(1 + FIVE, TIMES))},
    "tstops": [*TIMES, 0.7],
}
_interpolator = RegularGridInterpolator(GRIDS, TABLE)
EQUIVALENTS = {"tables": _driven_by(lambda t, x: _interpolator((t, x)))}  # the reference must not use our `lookup`

sensitivities = {
    "problem": ODE(lambda t, u, g=1.0, drag=0.3: [u[1], -g * np.sin(u[0]) - drag * u[1]], [1, 0], (0, 2)),
    "params": {"g": 1 + FIVE},
    "sensitivities": ["g", "drag"],
    "saveat": [0.7, 2.0],
}

passage = {
    "problem": SDE(lambda t, u, rate=1.0: [rate - u[0]], lambda t, u: [0.5], [0], (0, 1)),
    "params": {"rate": 1 + FIVE},
    "events": {"level": Event(lambda t, u: u[0] - 0.8, direction=1, terminal=True)},
    "summaries": {"area": Summary.integral(), "lowest": Summary.minimum()},
}

# Gradients are by every parameter. These two have closed forms for their saves, which take complex parameters too.
absorption = {
    "problem": ODE(lambda t, u, ka=1.0, ke=0.2: [-ka * u[0], ka * u[0] - ke * u[1]], [0, 0], (0, 9)),
    "params": {"ka": 0.5 + FIVE},
    "events": {"dose": Event.at([0, 4], lambda t, u, amount=10.0: [u[0] + amount, u[1]])},
    "saveat": [2.0, 9.0],
}

rebound = {
    "problem": ODE(lambda t, u, g=9.81: [u[1], -g], [1, 0], (0, 0.8)),
    "params": {"g": 9 + FIVE},
    "events": {"ground": Event(lambda t, u: u[0], direction=-1, action=lambda t, u, e=0.8: [u[0], -e * u[1]])},
}


def _absorption(ka: complex, ke: complex, amount: complex) -> Any:
    def after(t: float) -> Any:
        return amount * np.array([np.exp(-ka * t), ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))])

    return [after(2), after(9) + after(9 - 4)]


def _rebound(g: complex, e: complex) -> Any:
    rising, since = e * np.sqrt(2 * g), 0.8 - np.sqrt(2 / g)
    return [[rising * since - g * since**2 / 2, rising - g * since]]


CLOSED_FORMS = {"absorption": _absorption, "rebound": _rebound}
