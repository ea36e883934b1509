"""Splits a `.net` file into its blocks, keeping each entry's line for error messages."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

READ = ("parameters", "species", "reactions", "groups", "functions")
# These describe the rules that the network was generated from; they add nothing to its equations.
# The volumes of compartments are in the rate constants already.
IGNORED = (
    "compartments",
    "energy patterns",
    "molecule types",
    "observables",
    "population maps",
    "population types",
    "reaction rules",
    "reactions_text",
)
_PREAMBLE = re.compile(r"(begin|end) model|(version|setOption|substanceUnits|setModelName) ?\(.*\) ?;?")


@dataclass(frozen=True)
class Line:
    path: Path
    number: int
    text: str
    comment: str

    def error(self, message: object) -> ValueError:
        shown = self.text if len(self.text) <= 100 else self.text[:100] + "..."
        return ValueError(f"{self.path}, line {self.number}: {message}\n    {shown!r}")

    def fields(self, pattern: str, form: str) -> tuple[str, ...]:
        if not (match := re.fullmatch(pattern, self.text, re.ASCII)):
            raise self.error(f"expected {form!r}")
        return match.groups("")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives this line's number to any `ValueError` raised inside."""
        try:
            yield
        except ValueError as error:
            raise self.error(error) from None


def read_blocks(path: Path) -> dict[str, list[Line]]:
    blocks: dict[str, list[Line]] = {name: [] for name in (*READ, *IGNORED)}
    opening, current = None, ""
    for line in _lines(path):
        if opening is None and _PREAMBLE.fullmatch(line.text):
            continue
        keyword, _, name = line.text.replace(" seed species", " species").partition(" ")
        if keyword == "begin" and opening is None:
            if name not in blocks:
                raise line.error(f"the block {name!r} is not supported; a generated network has {', '.join(READ)}")
            opening, current = line, name
        elif opening is None:
            raise line.error("expected 'begin' and the name of a block")
        elif keyword in ("begin", "end"):
            if (keyword, name) != ("end", current):
                raise line.error(f"expected 'end {current}' for the block begun on line {opening.number}")
            opening = None
        else:
            blocks[current].append(line)
    if opening is not None:
        raise opening.error("the file ends before this block does")
    for name in ("species", "reactions"):
        if not blocks[name]:
            raise ValueError(f"{path} has no {name}; it must be a network written by BioNetGen's generate_network")
    return blocks


def _lines(path: Path) -> Iterator[Line]:
    """Without blank lines, with single spaces, and joined where one ends in a backslash."""
    data = path.read_bytes()
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    pending, first = "", 0
    for number, raw in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        first = first if pending else number
        content, _, comment = raw.partition("#")
        pending += content.rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
        elif pending:
            yield Line(path, first, " ".join(pending.split()), comment)
            pending = ""
