"""The semantic cases of the SBML Test Suite, each judged by its own settings and tolerances."""

from __future__ import annotations

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.crosscheck.conformance.outcomes import Outcome, Verdict, attempt
from solvers import Solution

RTOL = 1e-10
ATOL_SHARE = 1e-6  # of the case's absolute tolerance
# A case is core unless it has one of these features.
_BEYOND_CORE = re.compile(r"AlgebraicRule|CSymbolDelay|EventWithDelay|EventPriority|FastReaction|fbc\b.*")


@dataclass(frozen=True)
class SuiteCase:
    name: str
    folder: Path
    features: tuple[str, ...]

    @property
    def is_core(self) -> bool:
        return not any(map(_BEYOND_CORE.fullmatch, self.features))

    def run(self, settings: Mapping[str, Any]) -> Outcome:
        """It must pass in the latest version of Level 2 and of Level 3 in which it is written."""
        files = [sorted(self.folder.glob(f"{self.name}-sbml-l{level}v?.xml")) for level in (3, 2)]
        outcomes = [self._run_file(versions[-1], settings) for versions in files if versions]
        order = list(Verdict)
        return max(outcomes, key=lambda x: order.index(x.verdict), default=Outcome(Verdict.UNJUDGED, "no model file"))

    def _run_file(self, path: Path, settings: Mapping[str, Any]) -> Outcome:
        own = _fields((self.folder / f"{self.name}-settings.txt").read_text())
        # A steady state has no times, and is refused on loading.
        start, duration, steps = float(own["start"] or 0), float(own["duration"] or 1), int(own["steps"] or 1)
        times = np.linspace(start, start + duration, steps + 1)
        arguments = {"saveat": times, "rtol": RTOL, "atol": ATOL_SHARE * float(own["absolute"]), **settings}
        return attempt(path, (0, times[-1]), lambda _: arguments, lambda solution: self._judge(solution, own, path))

    def _judge(self, solution: Solution, own: Mapping[str, str], path: Path) -> Outcome:
        with (self.folder / f"{self.name}-results.csv").open(newline="") as file:
            heading, *rows = (row for row in csv.reader(file) if row)
        columns = np.array(rows, float).T
        concentrations = _names(own["concentration"])
        for id_, expected in zip(map(str.strip, heading[1:]), columns[1:], strict=True):
            name = f"[{id_}]" if id_ in concentrations and f"[{id_}]" in solution else id_
            if name not in solution:
                return Outcome(Verdict.WRONG, f"{path.name}: there is no {name}")
            found = solution[name][0]
            close = np.isclose(found, expected, float(own["relative"]), float(own["absolute"]), equal_nan=True)
            if not close.all():
                i = int(close.argmin())
                detail = f"{path.name}: {name} is {found[i]:.7g} at t = {columns[0, i]:g}, not {expected[i]:.7g}"
                return Outcome(Verdict.WRONG, detail)
        return Outcome(Verdict.RIGHT)


def find_cases(folder: Path) -> list[SuiteCase]:
    """The features come from the suite's index.tsv if it has one, or else from each case's own description."""
    paths = sorted(folder.resolve().rglob("*-settings.txt"))
    paths = [path for path in paths if path.parent.parent.name not in ("stochastic", "syntactic")]
    indexed = _indexed_features(paths[0]) if paths else {}
    cases = []
    for path in paths:
        name = path.name.removesuffix("-settings.txt")
        features = indexed[name] if name in indexed else _described_features(path.with_name(f"{name}-model.m"))
        cases.append(SuiteCase(name, path.parent, tuple(features)))
    return cases


def _indexed_features(settings: Path) -> dict[str, list[str]]:
    for folder in settings.parents[:4]:  # as far up as the root of ROOT/cases/semantic/00001
        if (folder / "index.tsv").exists():
            with (folder / "index.tsv").open(newline="") as file:
                return {row["case"]: row["tags"].split() for row in csv.DictReader(file, delimiter="\t")}
    return {}


def _described_features(path: Path) -> list[str]:
    fields = _fields(path.read_text(errors="replace")) if path.exists() else {}
    return _names(fields.get("componentTags", "")) + _names(fields.get("testTags", ""))


def _fields(text: str) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()
