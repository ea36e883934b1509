"""The outcomes of a run, in words and tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from harness.crosscheck.conformance.outcomes import Outcome, Verdict
from harness.crosscheck.conformance.suite import SuiteCase
from harness.results.printing import say, table


def print_suite(cases: Sequence[SuiteCase], outcomes: Mapping[str, Outcome]) -> None:
    _print_others(outcomes)
    features = sorted({feature for case in cases for feature in case.features})
    groups = {feature: [case for case in cases if feature in case.features] for feature in features}
    groups |= {"Core cases": [case for case in cases if case.is_core], "All cases": list(cases)}
    rows = [_row(name, [outcomes[case.name] for case in group]) for name, group in groups.items()]
    table("The SBML Test Suite", ["feature", "cases", "passed", *list(Verdict)[1:], "share passed"], rows)


def print_models(outcomes: Mapping[str, Outcome]) -> None:
    _print_others(outcomes)
    headings = ["", "models", "agree", *list(Verdict)[1:], "share of the judged"]
    table("Against libRoadRunner", headings, [_row("All models", outcomes.values())])


def _print_others(outcomes: Mapping[str, Outcome]) -> None:
    for verdict in reversed(list(Verdict)[1:]):
        for name, outcome in outcomes.items():
            if outcome.verdict == verdict:
                say(f"{name} {verdict}: {outcome.detail}")


def _row(name: str, outcomes: Iterable[Outcome]) -> list[str]:
    counts = Counter(outcome.verdict for outcome in outcomes)
    judged = counts.total() - counts[Verdict.UNJUDGED]
    share = f"{counts[Verdict.RIGHT] / judged:.1%}" if judged else "-"
    return [name, str(counts.total()), *(str(counts[verdict]) for verdict in Verdict), share]
