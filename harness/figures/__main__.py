"""`python -m harness.figures`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from harness.figures import command, output


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.parser_for("figures", "Draw every figure, and write the tables and verdicts, from stored results.")
    parser.add_argument("--out", type=Path, default=Path("figures"), metavar="FOLDER", help="default: figures")
    parser.add_argument("--only", type=lambda names: names.split(","), default=[], metavar="A,B", help="these figures")
    return command.run(parser, _draw, argv)


def _draw(arguments: argparse.Namespace) -> int:
    output.write(command.findings_for(arguments), arguments.out, arguments.only)
    return 0


if __name__ == "__main__":
    sys.exit(main())
