"""Plain text, tables and numbers for the terminal, and a command's last words."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

__all__ = ["INTERRUPTED", "count_on_terminal", "duration", "exit_status", "number", "say", "size", "table"]

INTERRUPTED = 130


def exit_status(command: str, work: Callable[[argparse.Namespace], int], arguments: argparse.Namespace) -> int:
    """What `work` returns, or the status for bad input or Ctrl-C after one line that says so."""
    try:
        return int(work(arguments))
    except (ValueError, OSError) as error:
        print(f"{command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED


def say(text: str = "") -> None:
    print(text, flush=True)


def count_on_terminal(done: int, total: int) -> None:
    """A counter that overwrites itself and disappears at the end."""
    if sys.stderr.isatty():
        print(f"{done}/{total}" if done < total else " " * 20, end="\r", file=sys.stderr, flush=True)


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Print plain text, never markup. The first `left` columns are words and the others numbers."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for position, heading in enumerate(headings):
        grid.add_column(heading, justify="left" if position < left else "right")
    for row in rows:
        grid.add_row(*row)
    say(f"\n{title}")
    Console(markup=False, emoji=False, highlight=False, width=250).print(grid)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = next(((s, u) for s, u in ((1, "s"), (1e-3, "ms")) if seconds >= 0.9995 * s), (1e-6, "us"))
    return f"{seconds / scale:.{3 if seconds < 999 else 6}g} {unit}"


def number(value: float | None, form: str = ".1e") -> str:
    return "-" if value is None else format(value, form)


def size(n: int) -> str:
    return f"2^{n.bit_length() - 1}" if n.bit_count() == 1 and n > 8 else str(n)
