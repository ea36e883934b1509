"""Prints what a search found, ending with what to use."""

from __future__ import annotations

import json
import math
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from harness.advice.candidates import AnyReference, Result, settings
from harness.advice.reference import MILDLY_STIFF, STIFF, Reference
from harness.advice.search import TIE, Search
from harness.advice.study import Study
from harness.report import duration, number, say, table
from problems import own


def paragraph(text: str) -> None:
    say(textwrap.fill(text, 110, break_on_hyphens=False, break_long_words=False))


def describe(reference: AnyReference, wanted: float) -> None:
    rows, outputs = len(reference.rows), ", ".join(reference.names)
    if not isinstance(reference, Reference):
        paragraph(
            f"Wanted: an error of at most {wanted:g} in the mean and the standard deviation of: {outputs}. "
            f"Reference: {reference.source} at {rows} of the sweep's points, good to {reference.uncertainty:.1e}."
        )
        return
    low, high = reference.state_floors.min(), reference.state_floors.max()
    floor = f"{low:g}" if low == high else f"{low:g} to {high:g}, by state"
    paragraph(
        f"Wanted: |u - reference| / (floor + |reference|) of at most {wanted:g} in: {outputs}. The floor is {floor}. "
        f"Reference: {reference.source} on {rows} of the trajectories, good to {reference.uncertainty:.0e}."
        + f" SciPy failed on {reference.unsolved} more, which are left out."
        * bool(reference.unsolved)
    )
    if reference.stiffness >= MILDLY_STIFF:
        how, ratio = ("stiff", "over") if reference.stiffness >= STIFF else ("mildly stiff", "about")
        say(f"The model is {how}: RK45 takes {ratio} {reference.stiffness:.0f} times as many steps as Radau.")


def progress(result: Result, n: int) -> None:
    outcome = result.failure.partition("\n")[0] or f"error {result.error:.1e} at best"
    if result.meets:
        outcome = f"{_estimated(result, n)}{duration(result.again(n))} a solve"
    say(f"  {_name(result)}: {outcome}")


def recommend(search: Search, sweep_words: Sequence[str]) -> int:
    """Returns the exit status: 1 if nothing meets the error."""
    n, once = search.n, search.ranked(Result.once)
    if once:
        headings = ("back end", "method", "dtype", "step", "error", "compile", "transfer", "run", "first", "repeat")
        table(f"These meet the error, for {n:,} trajectories", headings, (_row(r, n) for r in once), left=4)
        say("first: one solve with compilation. repeat: each further solve. Both include the transfers.")
        if any(_estimated(result, n) for result in once):
            say("~: extrapolated from smaller ensembles.")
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
    if not first.entrant.options:  # the command has no option for them
        say(f"    {_command(search, first, sweep_words)}")
    return 0


def _explain_failure(search: Search) -> None:
    reference, wanted = search.reference, search.wanted
    tuned = sorted((r for r in search.results if r.error < math.inf and not r.failure), key=lambda r: r.error)
    if not tuned:
        say("No recommendation: " + ("no candidate solved the model." if search.results else "no back end can run."))
        for failure in dict.fromkeys(result.failure for result in search.results if result.failure):
            say(textwrap.indent(failure, "  "))
        return
    best = tuned[0]
    reach = 2 * (best.error + reference.uncertainty)
    if reference.uncertainty < wanted / 2:
        cause = "Nothing that was tried comes closer; a jump in the model that is not in tstops or events can do this."
    elif isinstance(reference, Reference):
        cause = "SciPy's own answers differ by that much: the model amplifies errors, as chaos does, over this span."
    else:
        cause = (
            "Sampling noise hides smaller errors. A longer --time-limit buys more reference paths, as does a model "
            "that accepts arrays (np.maximum and np.where for max and if)."
        )
    paragraph(
        f"No recommendation: nothing is shown to meet an error of {wanted:g}. The closest is {_name(best)}, with "
        f"{best.error:.1e} against a reference that is good to {reference.uncertainty:.1e}. {cause}"
        + f" Try --error {reach:.0e}."
        * (reach < 0.5)
    )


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
    how = settings(search.reference, result.entrant, result.recipe, result.step)
    written = (f"{key}={json.dumps(value).replace('false', 'False')}" for key, value in how.items())
    return f"solve({', '.join([_model(search.reference.study), *written])})"


def _model(study: Study) -> str:
    """The model in Python. `params` and `u0` stand for the values that the sweep's options gave."""
    inputs = study.sweep.spread(1) if study.sweep else {}
    given = [key for key in ("params", "u0") if inputs.get(key)]
    sweep = [f"{key}={key}" for key in given] + [f"n={study.n}"] * (study.stochastic and bool(study.sweep))
    if not own.is_file(study.model):
        benchmark = f"problems.get({json.dumps(study.model)})"
        return ", ".join([f"{benchmark}.problem", *(sweep or [f"**{benchmark}.sweep({study.n})"])])
    name, is_dict = own.variable(study.model)
    if is_dict:
        return f"**{name} | dict({', '.join(sweep)})" if sweep else f"**{name}"
    return ", ".join([name, *sweep])


def _command(search: Search, result: Result, sweep_words: Sequence[str]) -> str:
    how = settings(search.reference, result.entrant, result.recipe, result.step)
    words = ["odefleet", "solve", search.reference.study.model, *sweep_words]
    words += [word for key, value in how.items() for word in (f"--{key}", str(value))]
    return shlex.join(words)
