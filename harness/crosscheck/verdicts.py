"""Judges one case: each answer against the outside one, then against the other back ends'."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from harness.accuracy import Standard
from harness.accuracy.gradients import output_name
from harness.accuracy.outputs import Outputs, row_errors
from harness.results import provenance
from harness.workers.entrants import Entrant
from harness.workload import Outcome, Unsupported, Workload
from solvers import BACKENDS
from solvers.validation import Array

HIGH_ORDER = ("vern7", "vern9")


@dataclass(frozen=True)
class Row:
    """One back end's verdict on one case, in plain values that JSON can hold. A figure that is missing is None."""

    case: str
    problem: str
    family: str
    method: str
    dtype: str
    reference: str  # where the outside answer comes from
    status: Literal["ok", "failed", "skipped"]
    backend: str
    device: str
    variant: str
    reason: str = ""
    error: float | None = None  # the worst, against the outside answer
    limit: float | None = None
    disagreement: float | None = None  # the worst over all trajectories, against the back ends' median
    disagreement_limit: float | None = None

    @property
    def entrant(self) -> str:
        return Entrant(self.backend, self.variant, self.device).label


def label_of(case: Workload) -> str:
    step = f"rtol={case.rtol:g}" if case.dt is None else f"dt={case.dt:g}"
    kind = " gradient" if case.gradient else " dense" if case.saves else ""
    return f"{case.problem} {case.method} {case.dtype} {step}{kind}"


def family_of(case: Workload) -> str:
    if getattr(case.benchmark.problem, "compact_mass", None) is not None:
        return "DAE"
    return "high-order" if case.method in HIGH_ORDER else case.family


def judge_case(case: Workload, standard: Standard, results: Mapping[Entrant, Outcome | Exception]) -> list[Row]:
    answers = {entrant: result for entrant, result in results.items() if isinstance(result, Outcome)}
    accuracies = {entrant: standard.judge(a.end, a.ok, a.outputs) for entrant, a in answers.items()}
    complete = [entrant for entrant, accuracy in accuracies.items() if math.isfinite(accuracy.worst)]
    # Only the back ends share their method and their noise, and so must agree with each other. A gradient's limit
    # is wide enough for any method.
    ours = {e: _outputs(answers[e], case.n) for e in complete if e.contender in BACKENDS or case.gradient}
    # An answer that is known to be wrong must not drag the median away from the right ones.
    voters = [outputs for entrant, outputs in ours.items() if accuracies[entrant].passed] or list(ours.values())
    compared = [name for name in standard.floors if len(ours) > 1 and name in voters[0]]
    median = {name: _median([outputs[name] for outputs in voters]) for name in compared}

    what, rows = (label_of(case), case.problem, family_of(case), case.method, case.dtype, standard.source), []
    for entrant, result in results.items():
        row = Row(*what, "failed", entrant.contender, entrant.device, entrant.variant)
        if isinstance(result, Exception):
            status: Literal["skipped", "failed"] = "skipped" if isinstance(result, Unsupported) else "failed"
            rows.append(dataclasses.replace(row, status=status, reason=provenance.scrub(str(result))))
            continue
        accuracy = accuracies[entrant]
        reason = accuracy.reason
        if entrant in complete:
            row = dataclasses.replace(row, error=accuracy.worst, limit=accuracy.limit)
        if entrant in ours and median:
            gaps = np.max(list(row_errors(ours[entrant], median, standard.floors).values()), axis=0)
            row = dataclasses.replace(
                row, disagreement=min(float(gaps.max()), sys.float_info.max), disagreement_limit=standard.agreement
            )
            if not reason and gaps.max() > standard.agreement:
                reason = (
                    f"trajectory {gaps.argmax()} is off the back ends' median by {gaps.max():.1e}, "
                    f"above the limit of {standard.agreement:.1e}"
                )
        rows.append(dataclasses.replace(row, status="failed" if reason else "ok", reason=reason))
    return rows


def _outputs(answer: Outcome, n: int) -> Outputs:
    """The gradient by an array, which all trajectories share, counts for each of them."""
    outputs = {**answer.outputs, "states": answer.end}
    for name, values in answer.outputs.items():
        if name.startswith(output_name("")):
            outputs[name] = (
                values[:, None] if values.shape == (n,) else np.broadcast_to(values.ravel(), (n, values.size))
            )
    return outputs


def _median(arrays: list[Array]) -> Array:
    stacked = np.array(arrays, np.result_type(*arrays, float))
    if not np.iscomplexobj(stacked):
        return np.asarray(np.median(stacked, axis=0))
    return np.asarray(np.median(stacked.real, axis=0) + 1j * np.median(stacked.imag, axis=0))
