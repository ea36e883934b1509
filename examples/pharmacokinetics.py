"""Population pharmacokinetics: 100,000 subjects from a CSV file take a dose every 12 hours for a week.

python examples/pharmacokinetics.py [--subjects N] [--backend NAME] [--device cpu|cuda]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import expm

from solvers import ODE, Event, Summary, solve

TYPICAL = {"ka": 1.0, "CL": 5.0, "V": 40.0, "Q": 8.0, "V2": 70.0}
TIMES, LAST_INTERVAL, INCOMPLETE = np.arange(169.0), (156, 168), 10


def two_compartments(t, u, ka=1.0, CL=5.0, V=40.0, Q=8.0, V2=70.0):
    gut, central, peripheral = u
    exchange = Q * central / V - Q * peripheral / V2
    return [-ka * gut, ka * gut - CL * central / V - exchange, exchange]


def concentration(t, u, V):
    return u[1] / V


# The commands take this too: odefleet bench examples/pharmacokinetics.py:job --params subjects.csv
job = {
    "problem": ODE(two_compartments, u0={"G": 0, "A": 0, "P": 0}, tspan=(0, 168)),
    "events": {"dose": Event.at(np.arange(0, 157, 12), lambda t, u: [u[0] + 100, u[1], u[2]])},
    "summaries": {
        "peak": Summary.maximum(concentration, window=LAST_INTERVAL),
        "area": Summary.integral(concentration, window=LAST_INTERVAL),
        "bands": Summary.quantiles(concentration, levels=(0.05, 0.5, 0.95)),
    },
    "saveat": TIMES,
    "keep_paths": False,
}


def write_subjects(path, n):
    """The first subject is the typical one, and the last ten lack their clearance."""
    random = np.random.default_rng(0)
    subjects = pd.DataFrame({name: value * random.lognormal(0, 0.3, n) for name, value in TYPICAL.items()})
    subjects.iloc[0] = list(TYPICAL.values())
    subjects.loc[n - INCOMPLETE :, "CL"] = np.nan
    subjects.to_csv(path, index=False)


def exact_concentrations(subjects):
    """The model is linear, so a matrix exponential steps it exactly from hour to hour."""
    rates = two_compartments(0, np.eye(3)[:, None], **{name: subjects[[name]].to_numpy() for name in TYPICAL})
    hour, u, levels = expm(np.stack(rates, axis=1)), np.zeros((len(subjects), 3)), []
    for t in TIMES:
        u[:, 0] += 100 * (t % 12 == 0 and t < 168)
        levels.append(u[:, 1] / subjects["V"].to_numpy())
        u = np.einsum("nij,nj->ni", hour, u)
    return np.array(levels)


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--subjects", type=int, default=100_000)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args(words)
    if arguments.subjects <= INCOMPLETE:
        parser.error(f"--subjects must be above {INCOMPLETE}")
    with tempfile.TemporaryDirectory() as folder:
        write_subjects(Path(folder, "subjects.csv"), arguments.subjects)
        subjects = pd.read_csv(Path(folder, "subjects.csv"))

    start = time.perf_counter()
    sol = solve(**job, params=subjects, rtol=1e-8, atol=1e-8, backend=arguments.backend, device=arguments.device)
    print(
        f"{len(subjects):,} subjects on {sol.backend}/{sol.device}: {time.perf_counter() - start:.1f} s with compiling"
    )
    trough, bands = sol.u[:, -1, 1] / subjects["V"].to_numpy(), sol.summaries["bands"]

    exact = exact_concentrations(subjects.dropna())
    exact_bands = np.quantile(exact, bands.levels, axis=1, method="inverted_cdf")
    answers = [  # what, found, known, allowed gap
        ("typical peak", sol.summaries["peak"][0], 2.476066, 1e-6),
        ("typical trough", trough[0], 1.072970, 1e-6),
        ("typical area", sol.summaries["area"][0], 19.958775, 1e-6),
        ("subjects flagged", np.count_nonzero(~sol.ok), INCOMPLETE, 0),
        ("left out of the bands", bands.left_out[-1], INCOMPLETE, 0),
        *(
            (f"{level:.0%} trough", found, known, 1e-3 * known)
            for level, found, known in zip(bands.levels, bands.values[:, -1], exact_bands[:, -1], strict=True)
        ),
        ("worst error, all troughs", np.abs(trough[:-INCOMPLETE] / exact[-1] - 1).max(), 0, 1e-6),
        ("worst error, all bands", np.abs(bands.values[:, 1:] / exact_bands[:, 1:] - 1).max(), 0, 1e-3),
    ]
    print(f"{'':26}{'found':>14}{'known':>14}{'within':>10}")
    for name, found, known, gap in answers:
        print(f"{name:26}{found:14.8g}{known:14.8g}{gap:10.1g}{'' if abs(found - known) <= gap else '  WRONG'}")
    return int(not all(abs(found - known) <= gap for _, found, known, gap in answers))


if __name__ == "__main__":
    sys.exit(main())
