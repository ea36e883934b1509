"""Gene expression: a million paths of a chemical Langevin equation, described without storing any.

python examples/gene_expression.py [--paths N] [--backend NAME] [--device cpu|cuda]
"""

import argparse
import sys
import time

import numpy as np
from scipy.integrate import cumulative_trapezoid

from odefleet import SDE, Event, Summary, solve

TIMES, DT, LEVEL = np.linspace(0, 5, 101), 1e-3, 80


def drift(t, u, rate=100.0):
    return [rate - u[0]]


def diffusion(t, u, rate=100.0):
    return [[np.sqrt(rate), -np.sqrt(np.maximum(u[0], 0))]]  # one noise for making, one for decay


def copies(t, u):
    return u[0]


# The commands take this too: odefleet bench examples/gene_expression.py:job -n 1e6
job = {
    "problem": SDE(drift, diffusion, u0={"X": 0}, tspan=(0, 5)),
    "events": {"passage": Event(lambda t, u: u[0] - LEVEL, direction=1, record=1)},
    "summaries": {"moments": Summary.moments(copies), "histogram": Summary.histogram(copies, range=(50, 150), bins=50)},
    "saveat": TIMES,
    "keep_paths": False,
}


def mean_passage_time(level):
    """From the backward equation (100 - x) T' + (100 + x) T'' / 2 = -1, by quadrature."""
    x = np.linspace(-30, level, 200_001)
    spread = (100 + np.maximum(x, 0)) / 2
    weight = np.exp(cumulative_trapezoid((100 - x) / spread, x, initial=0))
    return np.trapezoid((cumulative_trapezoid(weight / spread, x, initial=0) / weight)[x >= 0], x[x >= 0])


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--paths", type=int, default=1_000_000)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args(words)
    n, how = arguments.paths, {"dt": DT, "seed": 1, "backend": arguments.backend, "device": arguments.device}
    if n < 100:
        parser.error("--paths must be at least 100")

    start = time.perf_counter()
    sol = solve(**job, n=n, **how)
    print(f"{n:,} paths on {sol.backend}/{sol.device}: {time.perf_counter() - start:.1f} s with compiling")
    moments, histogram, passage = sol.summaries["moments"], sol.summaries["histogram"], sol.events["passage"].t[:, 0]
    # A path depends on the seed and its number alone, so any one can be had again, in full.
    slowest = int(np.nanargmax(passage))
    replay = solve(**job | {"keep_paths": True}, n=1, first_trajectory=slowest, **how)

    exact = 100 * (1 - np.exp(-TIMES))  # the mean, and the variance too
    wider = np.sqrt(max(1e6 / n, 1))  # sampling errors, against those of a million paths
    centres = (histogram.edges[1:] + histogram.edges[:-1]) / 2
    # Looking only at the steps misses crossings, as if the level were 0.5826 sigma sqrt(dt) higher.
    known_passage = mean_passage_time(LEVEL + 0.5826 * np.sqrt((100 + LEVEL) * DT))
    answers = [  # what, found, known, allowed gap
        ("mean at t = 5", moments.mean[-1], 99.326, 0.1 * wider),
        ("variance at t = 5", moments.variance[-1], 99.326, 0.75 * wider),
        ("worst error, 101 means", np.abs(moments.mean - exact).max(), 0, 0.1 * wider),
        ("worst error, 101 variances", np.abs(moments.variance - exact).max(), 0, 0.75 * wider),
        ("paths in the histogram", histogram.counts[-1].sum() + histogram.below[-1] + histogram.above[-1], n, 0),
        ("mean of the histogram", np.average(centres, weights=histogram.counts[-1]), 99.326, 0.1 * wider),
        (f"mean passage through {LEVEL}", np.nanmean(passage), known_passage, 0.003 * wider),
        (f"passage of path {slowest}", replay.events["passage"].t[0, 0], passage[slowest], 1e-9),
        (f"end of path {slowest}", replay.u[0, -1, 0], sol.u[slowest, -1, 0], 1e-9),
    ]
    print(f"{'':28}{'found':>14}{'known':>14}{'within':>10}")
    for name, found, known, gap in answers:
        print(f"{name:28}{found:14.8g}{known:14.8g}{gap:10.2g}{'' if abs(found - known) <= gap else '  WRONG'}")
    return int(not all(abs(found - known) <= gap for _, found, known, gap in answers))


if __name__ == "__main__":
    sys.exit(main())
