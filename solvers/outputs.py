"""A problem's named outputs. There may be thousands, so each is traced and evaluated only when it is asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from solvers.independents import by_independent
from solvers.methods.tangent_system import tangents
from solvers.model import tracer_of
from solvers.request import Request
from solvers.rows import from_pairs
from solvers.sensitivities import Directions
from solvers.solution import on_host
from solvers.traced_model import Model
from solvers.tracing.batched import evaluate_batch
from solvers.tracing.graph import Node, ordered
from solvers.tracing.trace import TIME, state
from solvers.validation import Array

T = TypeVar("T")
_MOST_NUMBERS = 2**23  # in all the intermediate values of one pass


class NamedOutputs:
    """The outputs of one request, with a copy of its parameters."""

    def __init__(self, request: Request, model: Model) -> None:
        self._size, self._independents = model.own, request.independents
        self.functions = request.problem.outputs
        self._binding, self._tracer = request.binding, tracer_of(request).detached()
        self._traced: dict[str, tuple[Node, tuple[int, ...]]] = {}

    def at(self, times: Array, paths: Any) -> OutputsAtSaves[Array]:
        """`times` is saves x (1 or trajectories), and `paths` trajectories x saves x the model's kept states."""
        return OutputsAtSaves(self.functions, self._values, times.copy(), paths)

    def sensitivities_at(self, times: Array, paths: Any) -> Mapping[str, dict[str, Array]]:
        return OutputsAtSaves(self.functions, self._sensitivities, times.copy(), paths) if self._independents else {}

    def _trace(self, name: str) -> tuple[Node, tuple[int, ...]]:
        if name not in self._traced:
            function = self.functions[name]
            self._traced[name] = self._tracer(
                f"the output {name!r}", function, self._binding(function), or_complex=True
            )
        return self._traced[name]

    def _values(self, name: str, times: Array, paths: Array) -> Array:
        node, shape = self._trace(name)
        result = self._evaluate(node, times, paths)
        return (from_pairs(result) if node.size > math.prod(shape) else result).reshape(*paths.shape[:2], *shape)

    def _sensitivities(self, name: str, times: Array, paths: Array) -> dict[str, Array]:
        node, shape = self._trace(name)
        result = self._evaluate(Directions(self._independents, self._size).of(node), times, paths)
        result = result.reshape(*paths.shape[:2], -1, node.size)
        result = from_pairs(result) if node.size > math.prod(shape) else result
        return by_independent(result.swapaxes(2, 3).reshape(*paths.shape[:2], *shape, -1), self._independents)

    def _evaluate(self, node: Node, times: Array, paths: Array) -> Array:
        n, saves, size = paths.shape
        leaves = {TIME: times.T[..., None], state(self._size): paths[..., : self._size]}
        leaves[tangents(size - self._size)] = paths[..., self._size :]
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
        return result


class OutputsAtSaves(Mapping[str, T]):
    """`Solution.outputs`, or their sensitivities. Reading one computes it afresh."""

    def __init__(
        self, names: Collection[str], evaluate: Callable[[str, Array, Array], T], times: Array, paths: Any
    ) -> None:
        self._names, self._evaluate, self._times, self._paths = names, evaluate, times, paths

    def __getitem__(self, name: str) -> T:
        return self._evaluate(name, self._times, on_host(self._paths))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __deepcopy__(self, _: Any) -> OutputsAtSaves[T]:
        return OutputsAtSaves(self._names, self._evaluate, self._times, on_host(self._paths).copy())

    def __reduce__(self) -> tuple[Any, ...]:
        """Functions cannot be pickled, so a pickled solution holds the values of all its outputs."""
        return dict, (list(self.items()),)
