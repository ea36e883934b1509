"""Judges one case: each answer against the outside one, then against the other back ends'."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from harness.accuracy import Standard, scaled_error
from harness.crosscheck.cases import Case
from harness.crosscheck.entrants import Entrant
from harness.crosscheck.running import NoAnswer
from harness.crosscheck.solving import Answer
from harness.storage import provenance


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
        return Entrant(self.backend, self.device, self.variant).label


def judge_case(case: Case, standard: Standard, results: Mapping[Entrant, Answer | NoAnswer]) -> list[Row]:
    answers = {entrant: result for entrant, result in results.items() if isinstance(result, Answer)}
    accuracies = {entrant: standard.judge(answer.u, answer.ok) for entrant, answer in answers.items()}
    complete = [entrant for entrant, accuracy in accuracies.items() if math.isfinite(accuracy.worst)]
    # An answer that is known to be wrong must not drag the median away from the right ones.
    voters = [entrant for entrant in complete if accuracies[entrant].passed] or complete
    median = np.median([answers[entrant].u.astype(float) for entrant in voters], axis=0) if len(complete) > 1 else None

    rows = []
    for entrant, result in results.items():
        who = dataclasses.asdict(entrant)
        row = Row(case.label, case.problem, case.family, case.method, case.dtype, standard.source, "failed", **who)
        if isinstance(result, NoAnswer):
            rows.append(dataclasses.replace(row, status=result.status, reason=provenance.scrub(result.reason)))
            continue
        accuracy = accuracies[entrant]
        reason = accuracy.reason
        if entrant in complete:
            row = dataclasses.replace(row, error=accuracy.worst, limit=accuracy.limit)
        if entrant in complete and median is not None:
            gaps = scaled_error(result.u, median, standard.floor).max(axis=(1, 2))
            row = dataclasses.replace(row, disagreement=float(gaps.max()), disagreement_limit=standard.agreement)
            if not reason and gaps.max() > standard.agreement:
                reason = (
                    f"trajectory {gaps.argmax()} is off the back ends' median by {gaps.max():.1e}, "
                    f"above the limit of {standard.agreement:.1e}"
                )
        rows.append(dataclasses.replace(row, status="failed" if reason else "ok", reason=reason))
    return rows
