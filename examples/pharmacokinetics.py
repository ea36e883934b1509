"""Population pharmacokinetics: 100,000 subjects, each with a regimen and sampling times of their own.

python examples/pharmacokinetics.py [--subjects N] [--backend NAME] [--device cpu|cuda]
"""

import argparse
import sys
import time

import numpy as np
import pandas as pd

from odefleet import ODE, Event, Summary, solve

TYPICAL = {"ka": 1.0, "CL": 5.0, "V": 40.0, "Q": 8.0, "V2": 70.0}
WEEK, INCOMPLETE = 168.0, 10


def two_compartments(t, u, ka=1.0, CL=5.0, V=40.0, Q=8.0, V2=70.0):
    gut, central, peripheral = u
    exchange = Q * central / V - Q * peripheral / V2
    return [-ka * gut, ka * gut - CL * central / V - exchange, exchange]


def concentration(t, u, V):
    return u[1] / V


def swallow(t, u, amount):
    return [u[0] + amount, u[1], u[2]]


problem = ODE(two_compartments, {"G": 0, "A": 0, "P": 0}, (0, WEEK), outputs={"concentration": concentration})


def simulate(subjects, doses, samples, **settings):
    """`doses` has the columns id, time and amount, and `samples` id and time: a line for each, as a trial records."""

    def by_subject(table, column):  # a row for each subject, padded with NaN
        numbered = table.assign(number=table.groupby("id").cumcount())
        return numbered.pivot(index="id", columns="number", values=column).reindex(subjects.index)

    dose = Event.at(by_subject(doses, "time"), swallow, values={"amount": by_subject(doses, "amount")})
    return solve(
        problem,
        params=subjects,
        events={"dose": dose},
        saveat=by_subject(samples, "time"),
        summaries={"area": Summary.integral(concentration)},
        **settings,
    )


def invent_trial(n):
    """Subjects start with a double dose, take more every 8, 12 or 24 hours, a little late, and miss one in ten.

    The last ten lack their clearance.
    """
    random = np.random.default_rng(0)
    subjects = pd.DataFrame({name: value * random.lognormal(0, 0.3, n) for name, value in TYPICAL.items()})
    subjects.loc[n - INCOMPLETE :, "CL"] = np.nan

    interval, strength = random.choice([8, 12, 24], n), random.choice([50, 100, 150], n)
    ids, number = np.nonzero(interval[:, None] * np.arange(21) < WEEK)
    is_first = number == 0
    times = number * interval[ids] + np.where(is_first, 0, random.uniform(0, 2, ids.size))
    doses = pd.DataFrame({"id": ids, "time": times, "amount": strength[ids] * np.where(is_first, 2, 1)})
    doses = doses[is_first | (random.random(ids.size) > 0.1)]

    ids = np.repeat(np.arange(n), random.integers(2, 9, n))
    samples = pd.DataFrame({"id": ids, "time": random.uniform(0.5, WEEK, ids.size)}).sort_values(["id", "time"])
    return subjects, doses, samples


def closed_form(subjects, doses, times, area=False):
    """The concentration at each line of `times`, or the area up to it: each earlier dose adds three exponentials."""
    pairs = times.reset_index(names="line").merge(doses, on="id", suffixes=("", "_of_dose"))
    since = np.maximum(pairs["time"] - pairs["time_of_dose"], 0).to_numpy()
    ka, CL, V, Q, V2 = subjects.loc[pairs["id"], list(TYPICAL)].to_numpy().T
    total, product = CL / V + Q / V + Q / V2, CL / V * Q / V2
    alpha = (total + np.sqrt(total**2 - 4 * product)) / 2
    beta = product / alpha
    response = 0
    for rate, second, third in ((ka, alpha, beta), (alpha, ka, beta), (beta, ka, alpha)):
        decay = -np.expm1(-rate * since) / rate if area else np.exp(-rate * since)
        response += ka / V * (Q / V2 - rate) / ((second - rate) * (third - rate)) * decay
    return (pairs["amount"] * response).groupby(pairs["line"]).sum(min_count=1).loc[times.index].to_numpy()


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--subjects", type=int, default=100_000)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args(words)
    if arguments.subjects <= INCOMPLETE:
        parser.error(f"--subjects must be above {INCOMPLETE}")
    subjects, doses, samples = invent_trial(arguments.subjects)

    start = time.perf_counter()
    sol = simulate(subjects, doses, samples, rtol=1e-8, atol=1e-8, backend=arguments.backend, device=arguments.device)
    seconds = time.perf_counter() - start
    print(f"{len(subjects):,} subjects on {sol.backend}/{sol.device}: {seconds:.1f} s with compiling")
    samples["predicted"] = sol["concentration"][~np.isnan(sol.t)]

    complete = subjects.dropna().index
    known = samples[samples["id"].isin(complete)]
    levels = closed_form(subjects, doses, known)
    areas = closed_form(subjects, doses, pd.DataFrame({"id": complete, "time": WEEK}), area=True)
    answers = [  # what, found, known, allowed gap
        ("subjects flagged", np.count_nonzero(~sol.ok), INCOMPLETE, 0),
        ("doses taken", sol.events["dose"].count[complete].sum(), doses["id"].isin(complete).sum(), 0),
        ("median concentration", known["predicted"].median(), np.median(levels), 1e-6),
        ("worst error, all samples", np.abs(known["predicted"].to_numpy() / levels - 1).max(), 0, 1e-6),
        ("worst error, all areas", np.abs(sol.summaries["area"][complete] / areas - 1).max(), 0, 1e-6),
    ]
    print(f"{'':26}{'found':>14}{'known':>14}{'within':>10}")
    for name, found, right, gap in answers:
        print(f"{name:26}{found:14.8g}{right:14.8g}{gap:10.1g}{'' if abs(found - right) <= gap else '  WRONG'}")
    return int(not all(abs(found - right) <= gap for _, found, right, gap in answers))


if __name__ == "__main__":
    sys.exit(main())
