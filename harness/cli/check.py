"""`odefleet check`."""

from __future__ import annotations

import argparse

from harness import crosscheck, report
from harness.cli import options
from harness.results import OUR_BACKENDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help="only these problems")
    for option, known in (("backend", OUR_BACKENDS), ("device", ("cpu", "cuda"))):
        parse, listed = options.names(option, known), ", ".join(known)
        parser.add_argument(f"--{option}", type=parse, action="extend", metavar="NAMES", help=f"only these of {listed}")
    parser.add_argument("--problem", action="append", default=[], metavar="NAME", help="the same as PROBLEM")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--quick", action="store_true", help="one case of each kind")
    extent.add_argument("--full", action="store_true", help="every case with compiled torch too; slow")
    parser.add_argument("--jobs", type=options.whole, help="processes at once")


def run(arguments: argparse.Namespace) -> int:
    rows = crosscheck.check(
        backends=arguments.backend,
        devices=arguments.device,
        problems=[options.resolved(name) for name in (*arguments.problems, *arguments.problem)] or None,
        quick=arguments.quick,
        full=arguments.full,
        jobs=arguments.jobs,
        on_progress=report.count_on_terminal,
    )
    return crosscheck.report(rows)
