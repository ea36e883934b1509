"""A claim, and what the data say of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from harness.figures.ratios import compare
from harness.figures.spread import Spread
from harness.figures.timings import Timing

MISSING = "The measurements that would test it are missing."
PAPER, OURS = "paper", "odefleet"  # whose claim: the paper's or its discussion's, or this project's


@dataclass(frozen=True)
class Verdict:
    claim: str
    source: str
    holds: bool | None = None
    evidence: str = MISSING

    @property
    def tested(self) -> bool:
        return self.evidence != MISSING

    @property
    def outcome(self) -> str:
        return {True: "supported", False: "contradicted", None: "undecided"}[self.holds]


def judge(
    claim: str,
    source: str,
    pair: tuple[Timing, Timing] | None,
    test: Callable[[Spread], bool | None] = lambda ratio: ratio.above_one,
) -> Verdict:
    """Apply `test` to the second's time over the first's. By default the claim is that the first is faster."""
    if pair is None:
        return Verdict(claim, source)
    comparison = compare(*pair)
    return Verdict(claim, source, None if comparison.ratio is None else test(comparison.ratio), str(comparison))


def all_hold(outcomes: Iterable[bool | None]) -> bool | None:
    """One counterexample settles it; otherwise any doubt, or no case at all, leaves it undecided."""
    found = set(outcomes)
    return False if False in found else True if found == {True} else None
