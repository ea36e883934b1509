"""Which row of a table is its header, and what each column is."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from harness.jobs.inputs import Input, Inputs
from solvers.validation import unknown_name

HEADER_WITHIN = 200  # rows
NUMBER = re.compile(r"[-+]?[.,]?\d")  # its start
_ID = re.compile(r"(.*[\W_])?id|(subject|patient|sample|run|case)[\W_]?(id)?|name|label|trajectory", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Columns are numbered from zero. `unknown` has, for each unknown heading, the refusal in case it heads numbers."""

    headings: Sequence[str]
    inputs: Mapping[Input, int]
    id: int | None
    unknown: Mapping[int, str]

    @property
    def columns(self) -> list[int]:
        return [i for i, heading in enumerate(self.headings) if heading or i == self.id]


@dataclass(frozen=True)
class Names:
    inputs: Inputs
    id_column: str | None
    ignore: Collection[str]

    def has_inputs(self, headings: Sequence[str]) -> bool:
        return any(map(self.inputs.matches, headings))

    def count_unknown(self, headings: Sequence[str]) -> int:
        named = list(filter(None, headings))
        return len(named) - sum(map(self._knows, named)) - any(map(self._could_be_id, named))

    def merit(self, headings: Sequence[str]) -> tuple[int, ...]:
        """Highest for the row with the most known names or, with none, for the one that looks most like a header."""
        named = list(filter(None, headings))
        words = bool(named) and not any(map(NUMBER.match, named))
        if known := sum(map(self._knows, named)):
            return known, words, -self.count_unknown(named)
        return 0, words, len(named) + any(map(self._could_be_id, named))

    def find_header(self, rows: Sequence[Sequence[str]]) -> int:
        """Of equals, the first; but the last of those with only unknown words, since titles come before it."""
        merits = [self.merit(row) for row in rows]
        known, words, _ = highest = max(merits)
        best = [i for i, merit in enumerate(merits) if merit == highest]
        return best[-1] if words and not known else best[0]

    def layout(self, headings: Sequence[str], place: str, first: int = 0) -> Layout:
        """The table starts in column `first`."""
        if all(map(NUMBER.match, headings[first:])):
            raise ValueError(f"{place} holds numbers; put a row of names above it")
        ids = [i for i, heading in enumerate(headings) if self._is_chosen_id(heading)]
        if self.id_column is not None and not ids:
            raise ValueError(unknown_name(f"{place}: --id-column", self.id_column, filter(None, headings)))
        ids += [i for i, heading in enumerate(headings) if self._could_be_id(heading)]
        if not headings[first]:  # pandas and R write their row names so
            ids.append(first)
        inputs: dict[Input, int] = {}
        unknown: dict[int, str] = {}
        for i, heading in enumerate(headings):
            if not heading or i in ids[:1] or self._ignores(heading):
                continue
            try:
                target = self.inputs.find(heading, f"{place}, column {i + 1}")
            except ValueError as error:
                unknown[i] = f"{error}. To keep it as text use --id-column, and to skip it --ignore-column"
                if self.inputs.matches(heading):
                    raise ValueError(unknown[i]) from None
                continue
            if inputs.setdefault(target, i) != i:
                raise ValueError(f"{place}: columns {inputs[target] + 1} and {i + 1} both set {target.name!r}")
        if not inputs:
            raise ValueError(next(iter(unknown.values()), f"{place}: no column names a parameter or a state"))
        return Layout(headings, inputs, ids[0] if ids else None, unknown)

    def _knows(self, heading: str) -> bool:
        return bool(self.inputs.matches(heading)) or self._is_chosen_id(heading) or self._ignores(heading)

    def _could_be_id(self, heading: str) -> bool:
        return self.id_column is None and bool(_ID.fullmatch(heading)) and not self._knows(heading)

    def _is_chosen_id(self, heading: str) -> bool:
        return self.id_column is not None and heading.casefold() == self.id_column.strip().casefold()

    def _ignores(self, heading: str) -> bool:
        """Letter case matters only between inputs, so that ignoring `k` leaves `K`."""
        same = [name.strip() for name in self.ignore if name.strip().casefold() == heading.casefold()]
        return any(self.inputs.matches(name) == self.inputs.matches(heading) for name in same)
