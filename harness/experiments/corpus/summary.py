"""What a corpus run prints."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.experiments.corpus.entries import Entry
from harness.experiments.corpus.files import BANDS, band_of
from harness.results.printing import duration, number, say, table
from harness.results.records import CAVEATS

__all__ = ["line", "notes", "summary", "tables"]

FAILURES = ("failed", "refused", "slow")
_FIRST = ("cupy/", "numba/cuda", "numba/", "jax/", "torch/")  # the first of these in a run is the base of its ratios
_ALL = len(BANDS) + 1  # as a band
_HEADINGS = ("states", "contender", "timed", "failed", "skipped", "a trajectory", "first answer", "longest")


def line(entry: Entry) -> str:
    outcome = f"{entry.status}: {entry.reason}"
    if entry.status == "ok":
        outcome = (
            f"{duration(entry.seconds_per_trajectory)} a trajectory at n = {entry.n:,}, {entry.method} "
            f"rtol={entry.rtol:g}, error {number(entry.error)}, first answer in {duration(entry.first_answer_seconds)}"
        )
    return f"{entry.model} ({entry.states} states) {entry.entrant}: {outcome}"


def summary(entries: Sequence[Entry]) -> None:
    for title, headings, rows in tables(entries):
        table(title, headings, rows, left=2)
    say("\n".join(notes(entries)))


def tables(entries: Sequence[Entry]) -> Iterator[tuple[str, Sequence[str], list[list[str]]]]:
    """For each wanted error, a title, the headings, and a row for each band and contender."""
    entrants = sorted({entry.entrant for entry in entries})
    entrants.sort(key=lambda label: [not label.startswith(start) for start in _FIRST])
    for wanted in dict.fromkeys(entry.wanted_error for entry in entries):
        judged = [entry for entry in entries if entry.wanted_error == wanted and entry.status != "unjudged"]
        base = {e.question: e.seconds_per_trajectory for e in judged if e.entrant == entrants[0] and e.status == "ok"}
        groups = defaultdict(list)
        for entry in judged:
            for band in (band_of(entry.states), _ALL):
                groups[band, entrants.index(entry.entrant)].append(entry)
        rows = [[_band(band), entrants[who], *_figures(groups[band, who], base)] for band, who in sorted(groups)]
        yield f"At an error of at most {wanted:g}", (*_HEADINGS, f"/ {entrants[0]}", "lowest", "below 1"), rows


def notes(entries: Sequence[Entry]) -> list[str]:
    """What the columns mean, then each failure, what was left out, and the caveats."""
    unjudged = {entry.model: entry.reason for entry in entries if entry.status == "unjudged"}
    skips = Counter((entry.entrant, entry.reason) for entry in entries if entry.status == "skipped")
    caveats = Counter(caveat for entry in entries for caveat in entry.caveats)
    return [
        "a trajectory, first answer: medians over the models. failed: also refused, and over the budget.",
        "The ratio is the geometric mean, over the models that both solved, of the time for a trajectory.",
        *(line(entry) for entry in entries if entry.status in FAILURES),
        *(f"{model} is left out: {reason}" for model, reason in unjudged.items()),
        *(f"{who} skipped {count}: {reason}" for (who, reason), count in skips.items()),
        *(f"{count} of these were measured {CAVEATS.get(caveat, caveat)}." for caveat, count in caveats.items()),
    ]


def _band(band: int) -> str:
    if band >= len(BANDS):
        return "all" if band == _ALL else f"over {BANDS[-1]}"
    return f"{(0, *BANDS)[band] + 1} to {BANDS[band]}"


def _figures(entries: Sequence[Entry], base: Mapping[Any, float]) -> list[str]:
    timed, statuses = [entry for entry in entries if entry.status == "ok"], Counter(entry.status for entry in entries)
    firsts = [entry.first_answer_seconds for entry in entries if entry.first_answer_seconds is not None]
    ratios = [entry.seconds_per_trajectory / base[entry.question] for entry in timed if entry.question in base]
    counts = (len(timed), sum(entry.status in FAILURES for entry in entries), statuses["skipped"])
    times = (_median([entry.seconds_per_trajectory for entry in timed]), _median(firsts), max(firsts, default=None))
    if not ratios:
        return [*map(str, counts), *map(duration, times), "-", "-", "-"]
    below = f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
    return [
        *map(str, counts),
        *map(duration, times),
        _ratio(statistics.geometric_mean(ratios)),
        _ratio(min(ratios)),
        below,
    ]


def _median(values: Sequence[float]) -> float | None:
    return statistics.median(values) if values else None


def _ratio(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
