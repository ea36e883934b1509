"""What one of the JAX primitives is to compute."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.autodiff.layout import Layout
from solvers.gradients import Gradient, Key


@dataclass(frozen=True, eq=False)
class Task:
    """The operands are the call's arrays, then any that are stored, then those of the table.

    | `kind` | Further operands | Results |
    |---|---|---|
    | values | | The values and the statuses |
    | taped | | Those, and the ticket for the tape |
    | jacobians | | The values, the statuses, and each value's Jacobian by `by`: trajectories x numbers x directions |
    | tangents | Tangents of `by` | Tangents of the values |
    | gradients | Cotangents of `keys` | Gradients by `by` |
    """

    kind: str
    layout: Layout
    by: tuple[str, ...] = ()
    keys: tuple[Key, ...] = ()
    stored: int = 0  # what spares another solve: the ticket, or else the statuses and the Jacobians

    @property
    def has_ticket(self) -> bool:
        return self.stored == 1

    @property
    def has_jacobians(self) -> bool:
        return self.stored > 1

    @property
    def replaceable(self) -> set[str]:
        """The arrays whose values cannot change the compiled code or the times."""
        return self.layout.replaceable | set(self.by) - self.layout.event_values

    def __repr__(self) -> str:
        return f"{self.kind} of {self.layout.n} trajectories"

    @property
    def directions(self) -> list[int]:
        """How many numbers each of `by` has for one trajectory."""
        layout = self.layout
        return [math.prod(layout.shapes[name][name in layout.swept :]) for name in self.by]

    @property
    def results(self) -> list[tuple[tuple[int, ...], str]]:
        layout, dtype = self.layout, self.layout.call.dtype
        if self.kind == "gradients":
            return [(layout.shapes[name], dtype) for name in self.by]
        results = [(shape, dtype) for shape in layout.results.values()]
        if self.kind != "tangents":
            results.append(((layout.n,), "int32"))
        if self.kind == "taped":
            results.append(((), "int32"))
        if self.kind == "jacobians":
            results += [((n, math.prod(shape), sum(self.directions)), dtype) for n, *shape in layout.results.values()]
        return results

    def gradient(self, arrays: Sequence[Any], gpu: int | None) -> Gradient:
        call, options = self.layout.call, {"mode": "reverse" if self.kind in ("taped", "gradients") else "forward"}
        gradient = call.gradient(call.request(arrays, self.by), gpu, **options)
        if gradient.shapes != self.layout.results:
            raise ValueError("the model's results have changed their shapes since JAX traced it")
        return gradient

    def run(
        self, gradient: Gradient, inputs: Mapping[str, Any] | None, others: Sequence[Any], ticket: int
    ) -> list[Any]:
        """`others` are the operands of the table."""
        if self.kind == "gradients":
            gradients = gradient.pull_back(inputs, dict(zip(self.keys, others, strict=True)), ticket)
            return [gradients[name] for name in self.by]
        if self.kind == "tangents":
            tangents = gradient.push_forward(inputs, dict(zip(self.by, others, strict=True)))
            return [tangents[key] for key in gradient.shapes]
        if self.kind == "jacobians":
            result, jacobians = gradient.jacobians(inputs)
            more = list(jacobians.values())
        elif self.kind == "taped":
            result = gradient.forward(inputs)
            more = [np.array(result.ticket, np.int32)]
        else:
            result, more = gradient.solve(inputs), []
        return [*(result.values[key] for key in gradient.shapes), result.status, *more]
