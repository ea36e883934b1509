"""One small model with closed forms, shared so that the tests compile little."""

import os
import sys
from pathlib import Path

from harness.cli import main

ROOT = Path(__file__).parents[2]
ON_CPU = ["--backend", "numba", "--device", "cpu"]
TIMES = [0, 0.5, 1, 2]
MODEL = """
from solvers import ODE, SDE, Event, Summary

def decay(t, u, k=1.0, c=3.0):
    return [-k * u[0], c if c > 0 else 0.0]

def amount(t, u):
    return u[0]

job = dict(
    problem=ODE(decay, {"y": 1, "z": 0}, (0, 2)),
    saveat=[0, 0.5, 1, 2],
    events={"half": Event(lambda t, u: u[0] - 0.5, record=1)},
    summaries={
        "area": Summary.integral(amount),
        "spread": Summary.moments(),
        "bands": Summary.quantiles(amount),
        "bins": Summary.histogram(amount, range=(0, 1.25), bins=5),
    },
)
plain = ODE(decay, {"y": 1, "z": 0}, (0, 2))
walk = SDE(lambda t, u: [0.0], lambda t, u: [1.0], {"x": 0}, (0, 1))
"""


def solve(line):
    return main(["solve", *line.split(), *ON_CPU])


def command(line, fault=""):
    """Arguments for `subprocess`, to run the command in a process of its own with one of faulty.py's faults."""
    words = [sys.executable, str(Path(__file__).with_name("faulty.py")), fault, "solve", *line.split(), *ON_CPU]
    return {"args": words, "env": {**os.environ, "PYTHONPATH": str(ROOT)}, "text": True}
