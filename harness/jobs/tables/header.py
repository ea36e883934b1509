"""What each column of a table is, and the cells under a header once that is known."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from harness.jobs.inputs import Input, Inputs
from solvers.validation import Array, unknown_name

_ID = re.compile(r"(.*[\W_])?id|(subject|patient|sample|run|case)[\W_]?(id)?|name|label|trajectory", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Columns are numbered from zero."""

    headings: Sequence[str]
    inputs: Mapping[Input, int]
    id: int | None


@dataclass(frozen=True)
class Names:
    inputs: Inputs
    id_column: str | None
    ignore: Collection[str]

    def knows(self, heading: str) -> bool:
        return bool(self.inputs.matches(heading)) or self._is_chosen_id(heading) or self._ignores(heading)

    def could_be_id(self, heading: str) -> bool:
        return self.id_column is None and bool(_ID.fullmatch(heading)) and not self.knows(heading)

    def layout(self, headings: Sequence[str], place: str) -> Layout:
        chosen = [i for i, heading in enumerate(headings) if self._is_chosen_id(heading)]
        if self.id_column is not None and not chosen:
            raise ValueError(unknown_name(f"{place}: --id-column", self.id_column, filter(None, headings)))
        # pandas and R write their row names as a first column without a heading.
        ids = (
            chosen or [i for i, heading in enumerate(headings) if self.could_be_id(heading)] or [0] * (not headings[0])
        )
        inputs: dict[Input, int] = {}
        for i, heading in enumerate(headings):
            if not heading or i in ids[:1] or self._ignores(heading):
                continue
            try:
                target = self.inputs.find(heading, f"{place}, column {i + 1}")
            except ValueError as error:
                raise ValueError(
                    f"{error}. To keep it as text use --id-column, and to skip it --ignore-column"
                ) from None
            if inputs.setdefault(target, i) != i:
                raise ValueError(f"{place}: columns {inputs[target] + 1} and {i + 1} both set {target.name!r}")
        if not inputs:
            raise ValueError(f"{place}: no column names a parameter or a state")
        return Layout(headings, inputs, ids[0] if ids else None)

    def _is_chosen_id(self, heading: str) -> bool:
        return self.id_column is not None and heading.casefold() == self.id_column.strip().casefold()

    def _ignores(self, heading: str) -> bool:
        """Letter case matters only between inputs, so that ignoring `k` leaves `K`."""
        same = [name.strip() for name in self.ignore if name.strip().casefold() == heading.casefold()]
        return any(self.inputs.matches(name) == self.inputs.matches(heading) for name in same)


@dataclass(frozen=True)
class Sheet:
    """The columns in use, as text or numbers, with the number of each row as an editor would show it."""

    name: str
    layout: Layout
    cells: Mapping[int, pa.ChunkedArray]
    rows: Sequence[int]
    separator: str | None = None
    notes: tuple[str, ...] = ()

    def place(self, index: int, column: int) -> str:
        return f"row {self.rows[index]}, column {self.layout.headings[column]!r}"

    def id_texts(self) -> Array | None:
        if self.layout.id is None:
            return None
        chunks = self.cells[self.layout.id].cast(pa.string()).fill_null("").chunks
        ids = np.concatenate([np.array(chunk.to_pylist(), np.dtypes.StringDType()) for chunk in chunks])
        return ids if (ids != "").any() else None

    def note_on_missing(self, columns: Mapping[Input, Array]) -> Iterator[str]:
        gaps = np.array([np.isnan(column) for column in columns.values()])
        if (incomplete := np.flatnonzero(gaps.any(axis=0))).size:
            first = self.place(incomplete[0], self.layout.inputs[list(columns)[gaps[:, incomplete[0]].argmax()]])
            yield (
                f"{self.name}: values are missing in {incomplete.size:,} of {len(self.rows):,} rows, first in {first}; "
                "those trajectories are flagged NOT_FINITE"
            )
