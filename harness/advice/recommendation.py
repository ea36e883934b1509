"""Prints what a search found, ending with what to use."""

from __future__ import annotations

import json
import math
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from harness.accuracy.outside import MILDLY_STIFF, STIFF
from harness.accuracy.reference import Reference
from harness.advice.candidates import Result, settings
from harness.advice.goal import Goal
from harness.advice.search import TIE, Search
from harness.results.printing import duration, number, say, table
from problems import own
from problems.own.ensemble import Ensemble

_HEADINGS = ("back end", "method", "dtype", "step", "error", "compile", "transfer", "run", "first", "repeat")


def paragraph(text: str) -> None:
    say(textwrap.fill(text, 110, break_on_hyphens=False, break_long_words=False))


def describe(goal: Goal) -> None:
    reference, wanted = goal.reference, goal.wanted
    rows, outputs = len(reference.rows), ", ".join(reference.names)
    if not isinstance(reference, Reference):
        paragraph(
            f"Wanted: an error of at most {wanted:g} in the mean and the standard deviation of: {outputs}. "
            f"Reference: {reference.source} at {rows} of the ensemble's points, good to {goal.uncertainty:.1e}."
        )
        return
    low, high = goal.state_floors.min(), goal.state_floors.max()
    floor = f"{low:g}" if low == high else f"{low:g} to {high:g}, by state"
    paragraph(
        f"Wanted: |u - reference| / (floor + |reference|) of at most {wanted:g} in: {outputs}. The floor is {floor}. "
        f"Reference: {reference.source} on {rows} of the trajectories, good to {goal.uncertainty:.0e}."
        + f" It failed on {len(reference.failures)} more, which are left out."
        * bool(reference.failures)
    )
    if goal.stiffness >= MILDLY_STIFF:
        how, ratio = ("stiff", "over") if goal.stiffness >= STIFF else ("mildly stiff", "about")
        say(f"The model is {how}: explicit steps are {ratio} {goal.stiffness:.0f} times as many as implicit ones.")


def progress(result: Result, n: int) -> None:
    ending = " when time ran out" if result.cut_short else " at best"
    outcome = result.failure.partition("\n")[0] or f"error {result.error:.1e}{ending}"
    if not result.failure and result.error == math.inf:
        outcome = "trajectories failed at every step that was tried"
    if result.meets:
        outcome = f"{_estimated(result, n)}{duration(result.again(n))} a solve"
    say(f"  {_name(result)}: {outcome}")


def recommend(search: Search, sweep_words: Sequence[str]) -> int:
    """Returns the exit status: 1 if nothing meets the error."""
    n, once = search.n, search.ranked(Result.once)
    if once:
        table(f"These meet the error, at n = {n:,}", _HEADINGS, (_row(r, n) for r in once), left=4)
        say("first: one solve with compilation. repeat: each further solve. Both include the transfers.")
        if search.wide:
            say(f"error: the worst of {len(search.wide.rows):,} trajectories, by a tight solve of our own.")
        elif isinstance(search.goal.reference, Reference):
            say(f"error: the worst of {len(search.goal.reference.rows)} trajectories.")
        if any(_estimated(result, n) for result in once):
            say("~: extrapolated from smaller ensembles.")
    _show_peers(search)
    reasons = defaultdict(list)
    for who, why in search.untried.items():
        reasons[why].append(who)
    for why, whom in reasons.items():
        paragraph(f"Not tried: {', '.join(whom)}: {why}.")
    say()
    if not once:
        _explain_failure(search)
        return 1
    first, repeat = search.leaders()
    saved = first.again(n) - repeat.again(n)
    if first.again(n) > TIE * repeat.again(n):
        solves = max(math.ceil((repeat.compile_seconds - first.compile_seconds) / saved), 2)
        paragraph(
            f"For repeated solves: {_name(repeat)}, at {_estimated(repeat, n)}{duration(repeat.again(n))} each after "
            f"{duration(repeat.compile_seconds)} of compiling. It is ahead from about {solves:,} solves on."
        )
        say(f"    {_call(search, repeat)}\n")
    paragraph(
        f"Recommendation: {_name(first)}. The first solve takes {_estimated(first, n)}{duration(first.once(n))} and "
        f"each further one {duration(first.again(n))}, with an error of {first.error:.1e}."
        + " Those above it in the table are no quicker beyond the noise, and slower to repeat."
        * (first is not once[0])
    )
    say(f"    {_call(search, first)}")
    if not first.entrant.options:
        say(f"    {_command(search, first, sweep_words)}")
    return 0


def _show_peers(search: Search) -> None:
    peers = search.ranked(Result.again, ours=False)
    if not peers:
        return
    n, best = search.n, search.ranked(Result.again)[0]
    rows = ([*_row(peer, n), f"{peer.again(n) / best.again(n):,.3g}"] for peer in peers)
    table("Other solvers, at the same wanted error", ("peer", "for", *_HEADINGS[2:], "repeat / ours"), rows, left=4)
    say("Each runs its nearest method and gives the saved states alone. Its error is that of the reference's rows.")


def _explain_failure(search: Search) -> None:
    goal = search.goal
    reference, wanted = goal.reference, goal.wanted
    tuned = sorted((r for r in search.results if r.error < math.inf and not r.failure), key=lambda r: r.error)
    blurred = goal.uncertainty >= wanted / 2
    if not (tuned or goal.uncertainty >= wanted):
        say("No recommendation: " + ("no candidate solved the model." if search.results else "no back end can run."))
        for failure in dict.fromkeys(result.failure for result in search.results if result.failure):
            say(textwrap.indent(failure, "  "))
        return
    sentences = [f"No recommendation: nothing is shown to meet an error of {wanted:g}."]
    sentences += [f"The closest is {_name(best)}, with {best.error:.1e}." for best in tuned[:1]]
    sentences += [f"The reference itself is only good to {goal.uncertainty:.1e}."] * blurred
    if blurred and isinstance(reference, Reference):
        sentences += [
            "Either that is the limit of float64, or the model amplifies errors over this span, as chaos does."
        ]
    elif blurred:
        sentences += [
            "A longer --time-limit buys it more paths, as does a model that accepts arrays "
            "(np.maximum and np.where for max and if)."
        ]
    elif any(result.cut_short for result in tuned):
        sentences += ["Time ran out before the tightest steps were tried; raise --time-limit."]
    else:
        sentences += ["Rounding, a low order, or a jump in the model that is not in tstops can set such a limit."]
    reach = 2 * (goal.uncertainty + (tuned[0].error if tuned else goal.uncertainty))
    paragraph(" ".join(sentences + [f"Or try --error {reach:.0e}."] * (reach < 0.5)))


def _name(result: Result) -> str:
    step = "" if math.isnan(result.step) else f" {_step(result)}"
    return f"{result.entrant.label} {result.recipe.method} {result.recipe.dtype}{step}"


def _step(result: Result) -> str:
    return f"{'dt' if result.recipe.fixed else 'rtol'}={result.step:g}"


def _estimated(result: Result, n: int) -> str:
    return "~" * (result.timings[-1].size < n)


def _row(result: Result, n: int) -> list[str]:
    timing, recipe = result.at(n), result.recipe
    times = (timing.transfer, timing.run, result.once(n), result.again(n))
    words = [result.entrant.label, recipe.method, recipe.dtype, _step(result), number(result.error)]
    return [*words, duration(result.compile_seconds), *(_estimated(result, n) + duration(time) for time in times)]


def _call(search: Search, result: Result) -> str:
    how = settings(search.goal, result)
    written = (f"{key}={value!r}".replace("'", '"') for key, value in how.items())
    return f"solve({', '.join([_model(search.goal.ensemble), *written])})"


def _model(ensemble: Ensemble) -> str:
    """The model in Python. `params` and `u0` stand for the values that the sweep's options gave."""
    given = [key for key in ("params", "u0") if ensemble.sweep and _is_set(ensemble.sweep.spread(1).get(key))]
    sweep = [f"{key}={key}" for key in given] + [f"n={ensemble.n}"] * (ensemble.stochastic and bool(ensemble.sweep))
    if not own.is_file(ensemble.model):
        benchmark = f"problems.get({json.dumps(ensemble.model)})"
        return ", ".join([f"{benchmark}.problem", *(sweep or [f"**{benchmark}.sweep({ensemble.n})"])])
    name, is_dict = own.variable(ensemble.model)
    if is_dict:
        return f"**{name} | dict({', '.join(sweep)})" if sweep else f"**{name}"
    return ", ".join([name, *sweep])


def _is_set(value: object) -> bool:
    return value is not None and not (isinstance(value, dict) and not value)


def _command(search: Search, result: Result, sweep_words: Sequence[str]) -> str:
    how = settings(search.goal, result)
    words = ["odefleet", "solve", search.goal.ensemble.model, *sweep_words]
    words += [word for key, value in how.items() for word in (f"--{key}", str(value))]
    return shlex.join(words)
