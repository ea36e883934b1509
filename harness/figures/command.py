"""What the figures, dashboard and report commands share: their inputs and their exit statuses."""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.figures import corpus, paper
from harness.figures.catalogue import Findings, findings
from harness.results.loading import load_runs, results_folder
from harness.results.printing import exit_status


def parser_for(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m harness.{name}", description=description)
    add_inputs(parser)
    return parser


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="default: where `odefleet bench` stores them")
    parser.add_argument(
        "--paper-data", type=Path, metavar="DIR", help="overlay the authors' timings from their artifacts"
    )
    parser.add_argument("--machine", metavar="NAME", help="the main machine (default: the GPU with the most cells)")


def require(*packages: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise ValueError(f"the report needs {' and '.join(missing)}: install odefleet with the extra figures")


def findings_for(arguments: argparse.Namespace) -> list[Findings]:
    overlays = paper.load(arguments.paper_data) if arguments.paper_data else None
    runs = load_runs(arguments.results)
    return findings(runs, overlays, arguments.machine, corpus.load(arguments.results or results_folder()))


def run(parser: argparse.ArgumentParser, work: Callable[[argparse.Namespace], int], argv: Sequence[str] | None) -> int:
    return exit_status(parser.prog, work, parser.parse_args(argv))
