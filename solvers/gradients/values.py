"""What a differentiated solve gives, and where its program leaves that."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from solvers.request import Request
from solvers.summaries import AT_SAVES, Summary
from solvers.traced_model import Model
from solvers.validation import unknown_name

Key = str | tuple[str, str]  # "u", ("summary", name) or ("output", name)


class Value(NamedTuple):
    """Its rows in an output are `copies` times `stride`: its own, and then its derivative's in each direction."""

    shape: tuple[int, ...]  # for one trajectory
    output: str
    first: int
    stride: int
    size: int  # of one save, or of the whole
    saves: int  # none unless it is in `saved`
    summary: int | None = None

    def read(self, outputs: dict[str, Any], copies: int) -> Any:
        """Saves (or 1) x copies x elements x trajectories."""
        rows = outputs[self.output][: self.saves] if self.saves else outputs[self.output][None]
        rows = rows[:, self.first : self.first + copies * self.stride]
        return rows.reshape(len(rows), copies, self.stride, -1)[:, :, : self.size]


def with_outputs(request: Request, outputs: Sequence[str]) -> Request:
    """The request whose program also saves these outputs, and leaves out the events that only record."""
    request, known = copy.copy(request), request.problem.outputs
    for name in outputs:
        if name not in known:
            raise ValueError(unknown_name("outputs", name, known))
    request.summaries = request.summaries | {f"{name} (output)": Summary(AT_SAVES, known[name]) for name in outputs}
    acts = [event.action is not None or event.terminal for event in request.events.values()]
    request.events = dict(itertools.compress(request.events.items(), acts))
    request.schedules = list(itertools.compress(request.schedules, acts))
    return request


def values_of(request: Request, model: Model) -> dict[Key, Value]:
    saves, size = 1 if request.saveat is None else len(request.saveat), len(request.u0)
    values: dict[Key, Value] = {}
    if request.problem.is_complex:
        if request.keep_paths:
            raise ValueError("gradients are of real numbers; use keep_paths=False with a real summary or output")
    elif request.keep_paths:
        values["u"] = Value((saves, size), "saved", 0, model.own, size, saves)
    else:
        values["u"] = Value((1, size), "last_save", 0, model.own, size, 0)
    row = len(model.kept) * request.keep_paths
    for i, (name, summary) in enumerate(zip(request.summaries, model.summaries, strict=True)):
        size = math.prod(summary.shape)
        if not summary.is_differentiable:
            raise ValueError(f"summaries[{name!r}]: there is no gradient of the {summary.kind}")
        if summary.kind != "squares" and summary.expression.size > size:
            raise ValueError(f"{name!r} is complex, and gradients are of real numbers; take .real or abs()")
        if summary.kind == AT_SAVES:
            values["output", name.removesuffix(" (output)")] = Value(
                (saves, *summary.shape), "saved", row, size, size, saves, i
            )
            row += size * model.copies
        else:
            values["summary", name] = Value(summary.shape, f"summary{i}", 0, size, size, 0, i)
    return values
