"""A problem's named outputs. There may be thousands, so each is traced and evaluated only when it is asked for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from solvers.model import tracer_of
from solvers.request import Request
from solvers.rows import from_pairs
from solvers.solution import on_host
from solvers.tracing.batched import evaluate_batch
from solvers.tracing.graph import Node, ordered
from solvers.tracing.trace import TIME, state
from solvers.validation import Array

_MOST_NUMBERS = 2**23  # in all the intermediate values of one pass


class NamedOutputs:
    """The outputs of one request, with a copy of its parameters."""

    def __init__(self, request: Request) -> None:
        self.functions = request.problem.outputs
        self._binding, self._tracer = request.binding, tracer_of(request).detached()
        self._traced: dict[str, tuple[Node, tuple[int, ...]]] = {}

    def at(self, times: Array, paths: Any) -> OutputsAtSaves:
        return OutputsAtSaves(self, times.copy(), paths)

    def evaluate(self, name: str, times: Array, paths: Array) -> Array:
        """`times` is saves x (1 or trajectories), and `paths` trajectories x saves x the whole state."""
        if name not in self._traced:
            function = self.functions[name]
            self._traced[name] = self._tracer(
                f"the output {name!r}", function, self._binding(function), or_complex=True
            )
        node, shape = self._traced[name]
        n, saves, size = paths.shape
        leaves = {TIME: times.T[..., None], state(size): paths}
        for parameter in self._tracer.parameters.values():
            if parameter.node is not None and parameter.rows is not None:
                leaves[parameter.node] = parameter.rows.T[:, None]

        nodes = ordered([node])
        leaves = {leaf: leaves[leaf] for leaf in nodes if leaf in leaves}
        result = np.empty((n, saves, node.size), paths.dtype)
        step = max(_MOST_NUMBERS // (saves * (size + sum(part.size for part in nodes if not part.shared))), 1)
        for start in range(0, n, step):
            rows = slice(start, start + step)
            with np.errstate(over="ignore"):
                result[rows] = evaluate_batch([node], {k: x[rows] if len(x) > 1 else x for k, x in leaves.items()})[0]
        result[np.isnan(paths[..., 0])] = np.nan  # a save that was not reached
        if node.size > math.prod(shape):
            result = from_pairs(result)
        return result.reshape(n, saves, *shape)


class OutputsAtSaves(Mapping[str, Array]):
    """`Solution.outputs`. Reading one computes it afresh."""

    def __init__(self, outputs: NamedOutputs, times: Array, paths: Any) -> None:
        self._outputs, self._times, self._paths = outputs, times, paths

    def __getitem__(self, name: str) -> Array:
        return self._outputs.evaluate(name, self._times, on_host(self._paths))

    def __contains__(self, name: object) -> bool:
        return name in self._outputs.functions

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs.functions)

    def __len__(self) -> int:
        return len(self._outputs.functions)

    def __deepcopy__(self, _: Any) -> OutputsAtSaves:
        return self._outputs.at(self._times, on_host(self._paths).copy())

    def __reduce__(self) -> tuple[Any, ...]:
        """Functions cannot be pickled, so a pickled solution holds the values of all its outputs."""
        return dict, (list(self.items()),)
