"""`odefleet record`."""

from __future__ import annotations

import argparse
from pathlib import Path

from harness import printing
from harness.history.store import StoreError, store
from harness.storage.records import Run
from harness.storage.results import load_runs, results_folder, scratch_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a checkpoint's folder or file")
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="store here instead")


def run(arguments: argparse.Namespace) -> int:
    runs = load_runs(arguments.checkpoint)
    if not runs:
        raise ValueError(f"{arguments.checkpoint} holds no checkpoint")
    stored = [record(found, arguments.results or destination(found)) for found in runs]
    return int(not all(stored))


def destination(measured: Run, aside: str | None = None) -> Path:
    """The history, unless the tree was dirty or `aside` gives another reason."""
    if reason := "a tree with uncommitted changes" if measured.provenance.dirty else aside:
        printing.say(f"The results of {reason} stay out of the history.")
        return scratch_folder() / "results"
    return results_folder()


def record(measured: Run, folder: Path) -> bool:
    if measured.provenance.dirty and folder.resolve() == results_folder():
        folder = destination(measured)
    printing.say("Recording through asv")
    try:
        printing.say(f"Stored in {store(measured, folder)}")
    except StoreError as error:
        printing.say(str(error))
        return False
    return True
