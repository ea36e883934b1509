"""`odefleet compare`."""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from harness.cli import options
from harness.dashboard.history.commits import export
from harness.experiments import powers, report
from harness.experiments.compare import Comparison, compare, median_interval
from harness.experiments.plan import SUITES, plan
from harness.results import printing, provenance
from harness.results.loading import in_checkout
from harness.workers.pool import Options

LIBRARY = ("solvers", "problems")  # what is taken from a commit; the harness that times both is the present one
GPU_SIZES, CPU_SIZES = powers(3, 19), powers(3, 11)  # one for latency, one for throughput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the commit to compare against")
    parser.add_argument("b", metavar="B", help="the commit that must not be worse")
    options.add_selection(parser)
    options.add_workers(parser)
    parser.add_argument("--quick", action="store_true", help="leave torch uncompiled")
    parser.add_argument(
        "--threshold",
        type=options.positive,
        default=10.0,
        metavar="PERCENT",
        help="the slowdown that counts as a regression (default: 10)",
    )


def run(arguments: argparse.Namespace) -> int:
    if not in_checkout():
        raise ValueError("comparing commits needs a git checkout of odefleet")
    suite = replace(SUITES["quick" if arguments.quick else "default"], sweep_sizes=GPU_SIZES, cpu_sweep_sizes=CPU_SIZES)
    device = options.device_of(arguments, provenance.collect().gpu)
    tasks = plan(suite, options.selection_of(arguments), device)
    cells = [task.cell for task in tasks if task.cell.device == device]
    threshold = arguments.threshold / 100

    def show(comparison: Comparison) -> None:
        printing.say(f"{report.name_of(comparison.cell)}: {comparison.verdict(threshold)}")

    with tempfile.TemporaryDirectory(prefix="odefleet-") as folder:
        trees = [Path(folder, "a"), Path(folder, "b")]
        a, b = export(arguments.a, trees[0], LIBRARY), export(arguments.b, trees[1], LIBRARY)
        printing.say(f"Comparing {len(cells)} cells: A = {a[:8]}, B = {b[:8]}")
        results = compare(cells, trees, Options(arguments.jobs, arguments.timeout), threshold, show)

    headings = ("", "verdict", "A", "B", "B / A", "99% interval", "A's error", "B's error")
    printing.table("B against A", headings, (_row(c, threshold) for c in results), left=2)
    for c in results:
        for name, side in (("A", c.a), ("B", c.b)):
            if side.failure or side.skip:
                printing.say(f"{report.name_of(c.cell)} on {name}: {side.failure or side.skip}")
    regressions = sum(c.verdict(threshold).isupper() for c in results)
    compared = sum(bool(c.ratios) for c in results)
    printing.say(f"\n{regressions} regressions; {compared} of {len(results)} cells were timed on both commits.")
    return int(regressions > 0 or not compared)


def _row(c: Comparison, threshold: float) -> list[str]:
    ratio = ["-", "-"]
    if c.ratios:
        low, median, high = median_interval(c.ratios)
        ratio = [f"{median:.2f}", f"{low:.2f} to {high:.2f}"]
    times, errors = ([printing.duration(s.seconds) for s in (c.a, c.b)], [printing.number(s.error) for s in (c.a, c.b)])
    return [report.name_of(c.cell), c.verdict(threshold), *times, *ratio, *errors]
