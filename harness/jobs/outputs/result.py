"""A finished job, in the terms that every output shares."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.jobs.inputs import unique
from harness.jobs.job import Job
from harness.jobs.tally import Tally
from solvers import Status
from solvers.solution import succeeded
from solvers.statistics import Histogram, Moments, Quantiles
from solvers.validation import Array

FORMAT = 1


@dataclass(frozen=True)
class Described:
    """A statistic of the ensemble. Its arrays are saves x elements, then levels or bins where `axis` has those."""

    name: str
    kind: str
    t: Array
    elements: Sequence[str]  # [""] for a single number
    arrays: Mapping[str, Array]
    axis: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    job: Job
    tally: Tally
    facts: Mapping[str, Any]  # the job's description and provenance
    run: Mapping[str, Any]  # what differs between two runs of one job
    started: float

    @property
    def statuses(self) -> dict[Status, int]:
        return {Status(code): int(count) for code, count in enumerate(self.tally["totals"].statuses) if count}

    @property
    def failed(self) -> int:
        return sum(count for status, count in self.statuses.items() if not succeeded(status))

    @property
    def seconds(self) -> dict[str, float]:
        return {"total_seconds": time.perf_counter() - self.started, "solver_seconds": self.tally["totals"].seconds}

    def statistics(self) -> Iterator[Described]:
        """The overview, then the ensemble's summaries."""
        spread = self.tally["overview"]
        arrays = {
            name: getattr(spread, name) for name in ("count", "left_out", "mean", "variance", "minimum", "maximum")
        }
        yield Described(unique("overview", self.job.elements), "overview", spread.t, self.job.quantities, arrays)
        for name, elements in self.job.elements.items():
            if statistic := self.tally.get(f"summary:{name}"):
                yield _described(name, statistic, elements or [""])

    def header(self) -> dict[str, Any]:
        """The same for every run of a job on one machine."""
        totals = self.tally["totals"]
        return {
            "format": "odefleet solve",
            "format_version": FORMAT,
            **self.facts,
            "statuses": {status.name: count for status, count in self.statuses.items()},
            "steps": {"accepted": totals.accepted, "rejected": totals.rejected},
        }

    def report(self, with_summaries: bool) -> dict[str, Any]:
        overview, *summaries = self.statistics()
        report = self.header() | {"run": {**self.run, **self.seconds}}
        report["overview"] = {
            label: {name: values[0, i] for name, values in overview.arrays.items()}
            for i, label in enumerate(overview.elements)
        }
        if with_summaries:
            report["summaries"] = {
                s.name: {"kind": s.kind, "t": s.t, "elements": s.elements, **s.axis, **s.arrays} for s in summaries
            }
        return report


def to_json(value: Any, depth: int = 0) -> str:
    """Strict JSON, with null for what is not finite, and each array on one line."""
    if isinstance(value, Mapping) and value:
        indent = "\n" + "  " * depth
        items = (f"{indent}  {json.dumps(key)}: {to_json(item, depth + 1)}" for key, item in value.items())
        return "{" + ",".join(items) + indent + "}"
    if isinstance(value, np.ndarray | np.generic):
        value = np.where(np.isfinite(value), value, np.array(None)).tolist()
    return json.dumps(None if isinstance(value, float) and not math.isfinite(value) else value)


def _described(name: str, statistic: Moments | Histogram | Quantiles, elements: Sequence[str]) -> Described:
    arrays, axis = {"count": statistic.count, "left_out": statistic.left_out}, {}
    if isinstance(statistic, Moments):
        arrays |= {"mean": statistic.mean, "variance": statistic.variance}
    elif isinstance(statistic, Histogram):
        arrays |= {"below": statistic.below, "above": statistic.above, "in_bin": statistic.counts}
        axis = {"bin_from": statistic.edges[:-1], "bin_to": statistic.edges[1:]}
    else:
        arrays |= {"quantile": np.moveaxis(statistic.values, 0, -1)}
        axis = {"level": statistic.levels}
    axes = statistic.count.ndim
    shaped = {key: x.reshape(len(statistic.t), len(elements), *x.shape[axes:]) for key, x in arrays.items()}
    return Described(name, type(statistic).__name__.lower(), statistic.t, elements, shaped, axis)
