"""The report's first sentences, its rankings and the corpus figures, against numbers worked out by hand."""

from dataclasses import replace

import pytest

from harness.dashboard.rankings import questions
from harness.figures.answer import sentences
from harness.figures.catalogue import findings
from harness.figures.corpus import Corpus
from harness.results.records import BUSY, Run
from tests.figures.synthetic import CORPUS, GPU, entry, failure, timed

BIG = 2**23


def curve(who, points, **fields):
    return [timed("precision_lorenz", who, 1000, t, error=e, workload=i, **fields) for i, (e, t) in enumerate(points)]


def said(*records, corpus=()):
    return list(sentences(findings([Run(GPU, list(records))], corpora=[(GPU, corpus)])))


def ask(found, *choices):
    node = questions(found)
    for choice in choices:
        (node,) = [option for option in node["options"] if option["label"].startswith(choice)]
    return node


def test_the_first_sentence_counts_wins_losses_and_what_cannot_be_compared():
    pairs = {
        "lorenz_adaptive": (3.0, 1e-6),
        "lorenz_tight": (0.5, 1e-6),
        "lorenz_rk4": (1.01, 1e-6),
        "lorenz_fixed": (50.0, 1e-7),  # the same steps, but at ten times the error that is no win
    }
    records = [timed(name, "cupy", BIG, 1.0) for name in pairs]
    records += [timed(name, "cubie", BIG, seconds, error=error) for name, (seconds, error) in pairs.items()]
    assert said(*records) == [
        f"On {GPU.gpu}, odefleet beats the fastest peer (cubie) in 1 of 3 comparisons at matched error or better, "
        "by 3.0 times. It loses 1: cubie is 2.0 times as fast (Lorenz, Tsit5, tolerance 1e-8, float64, 2²³ "
        "trajectories). Noise leaves 1 open, at 1.0 times the peer's speed. Unequal errors rule out 1 more."
    ]


def test_without_a_peer_the_sentences_name_the_fastest_back_end_and_our_failures():
    records = timed("lorenz_rk4", "cupy", 8, 2.0), timed("lorenz_rk4", "numba", 8, 1.0)
    fastest, failed = said(*records, failure(timed("linear_sde", "jax", 8, 1.0)))
    assert fastest.endswith("float32 is odefleet numba: 1.00 s (0.990–1.01) for 8 trajectories, at error 1.0e-6.")
    assert failed == "odefleet failed 1 of its measurements, on Linear SDE."


def test_curves_that_cross_are_a_loss():
    ours, theirs = curve("cupy", [(1e-4, 1.0), (1e-10, 40.0)]), curve("heyoka", [(1e-4, 9.0), (1e-10, 10.0)])
    (sentence,) = said(*ours, *theirs)
    assert "in 0 of 1" in sentence and "heyoka is 4.0 times as fast (Lorenz, float64, at error 1.0e-10)" in sentence


def test_first_answers_tell_the_devices_apart_and_leave_out_a_peer_with_few_models():
    corpus = [entry(model, who, 1e-6) for model in "abc" for who in ("numba/cuda", "numba/cpu", "cvode/cpu")]
    (sentence,) = said(corpus=[*corpus, entry("a", "heyoka/cpu", 0.97e-6, first_answer_seconds=0.1)])
    assert sentence.endswith(
        "by up to 1.03 times. The median first answer takes 2.00 s with odefleet numba on the CPU, "
        "2.00 s with odefleet numba and 2.00 s with CVODE."
    )


def test_the_sentence_on_real_models_gives_each_peers_wins_among_those_that_it_solved():
    assert said(corpus=CORPUS) == [
        "odefleet is the fastest on 1 of 3 real models that a peer solved, at one error. "
        "libRoadRunner solves 2 and leads on 1. cubie solves 2 and leads on 1, by up to 3.0 times. "
        "The median first answer takes 2.00 s with odefleet cupy and 1.50 s with libRoadRunner."
    ]


def test_a_model_that_no_peer_solved_is_no_win():
    ours = [entry(model, "cupy/cuda", 1e-6) for model in "abc"]
    assert "fastest on 1 of 1 real models" in said(corpus=[*ours, entry("a", "cubie/cuda", 2e-6)])[0]
    assert said(corpus=ours)[0].startswith("odefleet solved 3 real models, with no peer to compare.")


def test_the_profile_counts_a_failure_against_a_contender_but_not_a_model_that_it_was_never_given():
    profile = Corpus.of([(GPU, CORPUS)]).profile()
    steps = {c.label: [x for p in c.points if p.source for x in (p.x, p.y.value)] for c in profile.curves}
    assert steps == {
        "odefleet cupy": pytest.approx([1, 1 / 3, 3, 2 / 3]),
        "cubie": pytest.approx([1, 1 / 3, 4, 2 / 3]),
        "libRoadRunner on the CPU": pytest.approx([1, 1 / 2, 100, 1]),
    }


def test_speed_by_states_is_per_trajectory_whatever_the_ensemble():
    *_, roadrunner = Corpus.of([(GPU, CORPUS)]).speed().curves
    assert [(point.x, point.y.value) for point in roadrunner.points] == [(3, 1e-4), (300, 1e-2)]


@pytest.mark.parametrize(
    ("later", "standing"),
    [
        (entry("m", "cupy/cuda", 2.0), [2.0]),
        (entry("m", "cupy/cuda", "failed"), []),
        (entry("m", "cupy/cuda", "skipped"), [1.0]),
        (entry("m", "cupy/cuda", 2.0, caveats=(BUSY,)), [1.0]),
    ],
)
def test_a_later_corpus_run_replaces_an_entry_unless_it_skipped_it_or_has_a_caveat(later, standing):
    corpus = Corpus.of([(GPU, [entry("m", "cupy/cuda", 1.0)]), (replace(GPU, commit="f" * 40), [later])])
    assert [attempt.entry.seconds_per_trajectory for attempt in corpus.solved] == standing


def test_the_ranking_follows_the_accuracy_and_says_who_is_missing():
    records = [*curve("cupy", [(1e-4, 1.0), (1e-8, 100.0)]), *curve("cubie", [(1e-4, 2.0), (1e-8, 8.0)])]
    records += [*curve("diffrax", [(1e-4, 0.5)]), failure(curve("torchode", [(1, 1.0)])[0])]
    found = findings([Run(GPU, [*records, timed("precision_lorenz", "scipy", 32, 1.0, device="cpu")])])
    loose, tight = (ask(found, GPU.gpu, "Non-stiff", "Lorenz", "1,000", error) for error in ("1e-4", "1e-6"))
    assert [row[0] for row in loose["rows"]] == ["Diffrax", "odefleet cupy", "cubie"]
    assert [row[:4] for row in tight["rows"]] == [
        ["cubie", "4.00 ms (3.96–4.04)", "1.00×", "1.0e-6"],
        ["odefleet cupy", "10.0 ms (9.90–10.1)", "2.50×", "1.0e-6"],
    ]
    assert tight["others"] == [
        "Diffrax got no closer than 1.0e-4.",
        "torchode has no time: wrong answer",
        "SciPy on the CPU was not measured at this size.",
    ]
    assert [row[0] for row in ask(found, "Invented Server", "Non-stiff", "Lorenz", "32", "1e-6")["rows"]] == ["SciPy"]


def test_a_real_model_can_be_asked_for():
    found = findings([], corpora=[(GPU, CORPUS)])
    models = ask(found, GPU.gpu, "Real model")["options"]
    assert [model["label"] for model in models] == ["small (3 states)", "wide (40 states)", "huge (300 states)"]
    rows = ask(found, GPU.gpu, "Real model", "small", "Enough", "1e-5")["rows"]
    assert [(row[0], row[2]) for row in rows] == [
        ("odefleet cupy", "1.00×"),
        ("cubie", "4.00×"),
        ("libRoadRunner on the CPU", "100×"),
    ]
