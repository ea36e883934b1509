"""The `odefleet` command. Each module named in `COMMANDS` has `add_arguments(parser)` and `run(arguments) -> int`."""

from __future__ import annotations

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from importlib import metadata

from harness.results.printing import INTERRUPTED, exit_status

__all__ = ["INTERRUPTED", "main"]

COMMANDS = {
    "check": "compare every back end with the others and with outside answers",
    "bench": "check, measure and record; or recommend how to solve a model",
    "solve": "solve an ensemble, and write or draw the results",
    "doctor": "say what is available here, and how to get the rest",
    "record": "store the checkpoint of a run made elsewhere",
    "report": "draw the figures and write the report page from stored results",
    "compare": "fail if one commit is slower or less accurate than another",
    "reproduce": "rerun a stored result and report what differs",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 for success, 1 for a failed check or a regression, 2 for bad input, 130 for Ctrl-C."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="odefleet", description="Ensembles of differential equations, four ways.")
    parser.add_argument("--version", action="version", version=f"odefleet {_version()}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        if words[:1] == [name]:  # only the command in use is imported
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
    arguments = parser.parse_args(words)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is a Ctrl-C
    try:
        return exit_status(f"odefleet {arguments.command}", module.run, arguments)
    finally:
        signal.signal(signal.SIGTERM, before)


def _version() -> str:
    try:
        return metadata.version("odefleet")
    except metadata.PackageNotFoundError:
        return "(not installed)"
