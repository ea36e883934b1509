"""What was found, in a few sentences. They give the losses as plainly as the wins."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Sequence

from harness.figures import gain, words
from harness.figures.catalogue import Findings
from harness.figures.chart import label
from harness.figures.corpus import Attempt, Corpus
from harness.figures.summary import Standing
from harness.figures.timings import grouped


def sentences(found: Sequence[Findings]) -> Iterator[str]:
    """For each device that has a peer, for the main machine's real models, and on the paper's claim."""
    main, *others = found
    devices = [*main.standings.items(), *(next(iter(other.standings.items()), ("", [])) for other in others)]
    against_peers = [_against_peers(hardware, rows) for hardware, rows in devices if any(row.fair for row in rows)]
    yield from against_peers[:1] or [_fastest(row) for rows in main.standings.values() for row in rows][:3]
    for findings in [each for each in found if each.corpus.solved][:1]:
        yield _real_models(findings.corpus)
    yield from against_peers[1:3]
    if failed := [cell for findings in found for cell in findings.machine.failed if cell.ours]:
        problems = words.listed(words.proper(cell.workload.problem) for cell in failed)
        yield f"odefleet failed {len(failed)} of its measurements, on {problems}."
    ratios = [point.y.value for c in main.charts if c.name == "kernel_gain" for p in c.panels for point in p.points]
    if ratios:
        yield (
            f"One generated GPU kernel is {_factors(ratios)} as fast as the same solver in tuned JAX or torch, "
            f"depending on the workload. Utkarsh et al. (arXiv:2304.06835) report {gain.LEAST} to {gain.MOST} times."
        )


def _fastest(row: Standing) -> str:
    """For results that compare no peer."""
    ours = row.ours
    result = f"{ours.time.as_time()} for {words.trajectories(ours.n)}, at error {words.error(ours.record.error_worst)}"
    return f"On {ours.hardware}, the fastest back end for {words.workload(ours.workload)} is {ours.who}: {result}."


def _factors(values: Iterable[float]) -> str:
    ordered = sorted(values)
    ends = dict.fromkeys(words.digits(value, 2) for value in (ordered[0], ordered[-1]))
    return f"{' to '.join(ends)} times"


def _against_peers(hardware: str, rows: Sequence[Standing]) -> str:
    """Each comparison counts where it goes worst for us, so one whose curves cross is a loss."""
    with_peer = [row for row in rows if row.peer]
    contested = grouped(
        with_peer, lambda row: (row.ours.task, row.ours.workload.dtype, row.ours.n, row.on_curves or row.title)
    )
    fair = [[(row.fair, row) for row in own if row.fair] for own in contested.values()]
    worst = [min(own, key=lambda pair: pair[0].value) for own in fair if own]
    outcomes = grouped(worst, lambda pair: pair[0].above_one)
    wins, level, losses = (outcomes.get(outcome, []) for outcome in (True, None, False))
    peers = words.listed(sorted(row.rival for _, row in worst))
    text = f"On {hardware}, odefleet beats the fastest peer ({peers}) in {len(wins)} of {len(worst)} comparisons"
    text += " at matched error or better" + (f", by {_factors(ratio.value for ratio, _ in wins)}." if wins else ".")
    if losses:
        ratio, row = min(losses, key=lambda pair: pair[0].value)
        lead = "up to " * (len(losses) > 1) + _factors([1 / ratio.value])
        text += f" It loses {len(losses)}: {row.rival} is {lead} as fast ({row.worst_at})."
    if level:
        text += f" Noise leaves {len(level)} open, at {_factors(ratio.value for ratio, _ in level)} the peer's speed."
    unmatched = len(contested) - len(worst)
    return text + (f" Unequal errors rule out {unmatched} more." if unmatched else "")


def _real_models(corpus: Corpus) -> str:
    """A peer's wins are counted among the models that it solved, which may be few."""
    contested = [solved for solved in corpus.by_model.values() if any(not attempt.ours for attempt in solved)]
    won = sum(max(solved, key=lambda attempt: attempt.throughput).ours for solved in contested)
    ours = {model: max((a.throughput for a in own if a.ours), default=0) for model, own in corpus.by_model.items()}
    text = f"odefleet is the fastest on {won} of {len(contested)} real models that a peer solved, at one error."
    text = text if contested else f"odefleet solved {len(corpus.by_model)} real models, with no peer to compare."
    for peer, solved in grouped((a for a in corpus.solved if a.peer), lambda attempt: attempt.who).items():
        ahead = [attempt for attempt in solved if attempt.throughput > ours[attempt.entry.question]]
        leads = [attempt.throughput / ours[attempt.entry.question] for attempt in ahead if ours[attempt.entry.question]]
        text += f" {peer} solves {len(solved)} and leads on {len(ahead) or 'none'}"
        text += f", by up to {words.digits(max(leads), 2 + (max(leads) < 1.1))} times." if leads else "."
    return text + _first_answers(corpus.solved)


def _first_answers(solved: Sequence[Attempt]) -> str:
    """Our back ends, and the peer that starts soonest. One that solves only a few models has no comparable median."""
    entrants = grouped((a for a in solved if a.entry.first_answer_seconds), lambda a: a.entry.entrant).values()
    most = max(map(len, entrants), default=0)
    medians = {
        own[0]: statistics.median(attempt.entry.first_answer_seconds or 0 for attempt in own)
        for own in entrants
        if own[0].ours or 2 * len(own) >= most
    }
    soonest = sorted(medians, key=lambda attempt: medians[attempt])
    named = [attempt for attempt in soonest if attempt.ours] + [attempt for attempt in soonest if attempt.peer][:1]
    namesakes = grouped(named, lambda attempt: attempt.who)
    times = [f"{words.duration(medians[a])} with {label(a, namesakes[a.who], a.who)}" for a in named]
    return f" The median first answer takes {words.listed(times)}." if times else ""
