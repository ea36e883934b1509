"""What a call will give, found from the shapes of its arrays alone, which is all that JAX shows while it traces."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from solvers.autodiff.call import Call
from solvers.independents import event_value_named
from solvers.problem import SDE


class Layout:
    """`gpu` is where the arrays are likely to be."""

    def __init__(self, call: Call, shapes: Sequence[tuple[int, ...]], gpu: int | None) -> None:
        self.call, self.shapes, self._gpu = call, dict(zip(call.names, shapes, strict=True)), gpu
        self._examples = [self._example(name, shape) for name, shape in self.shapes.items()]
        request = call.request(self._examples)
        self.n, self.results = request.n, call.gradient(request, gpu).shapes
        labels = {_label(name): name for name in call.names}
        self.swept = {labels[label] for label in request.per_trajectory if label in labels}
        self.replaceable = set(self.swept)
        # Constants with a row for each trajectory would have to be repeated, and noise depends on the row.
        self.can_fold = len(self.swept) == len(request.per_trajectory) and not isinstance(call.problem, SDE)
        self.event_values = {name for name in call.names if event_value_named(name, request.events)}
        self.swept |= {name for name in self.event_values if len(self.shapes[name]) == 2}

    def mode(self, by: Sequence[str]) -> str:
        """It also refuses what cannot be differentiated, now and not once the program runs."""
        return self.call.gradient(self.call.request(self._examples, by), self._gpu).mode

    def changed(self, shapes: Sequence[tuple[int, ...]] = (), **settings: Any) -> Layout:
        call = dataclasses.replace(self.call, settings={**self.call.settings, **settings})
        return Layout(call, shapes or list(self.shapes.values()), self._gpu)

    def _example(self, name: str, shape: tuple[int, ...]) -> Any:
        """The problem's own value where that fits, since the model is called with it."""
        problem = self.call.problem
        usual = problem.u0.real if name == "u0" else problem.params.get(name)
        fits = isinstance(usual, (float, np.ndarray)) and np.shape(usual) in (shape, shape[1:]) and np.isrealobj(usual)
        return np.broadcast_to(np.asarray(usual if fits else 1.0, float), shape)


def _label(name: str) -> str:
    """As `Rows` knows it."""
    if name.startswith("u0."):
        return f"u0[{name.removeprefix('u0.')!r}]"
    return name if name == "u0" else f"params[{name!r}]"
