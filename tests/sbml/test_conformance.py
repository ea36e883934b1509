import importlib.util
import math
import tarfile
from pathlib import Path

import pytest

from harness.cli import main
from harness.crosscheck.conformance.models import ModelCase
from harness.crosscheck.conformance.outcomes import Outcome, Verdict
from harness.crosscheck.conformance.running import resume
from harness.crosscheck.conformance.suite import find_cases
from harness.experiments.corpus.files import find_models
from harness.results import journal
from tests.sbml.support import constant, document, event, rate, variable

SHARED = Path(__file__).parents[3] / "shared/data"
SETTINGS = {"backend": "numba", "device": "cpu", "method": "auto"}
needs_roadrunner = pytest.mark.skipif(not importlib.util.find_spec("roadrunner"), reason="needs libRoadRunner")


def write_case(folder, name, formula, tags):
    """The expected results are always those of x' = -x."""
    case = folder / "semantic" / name
    case.mkdir(parents=True, exist_ok=True)
    (case / f"{name}-sbml-l3v2.xml").write_text(document(variable("x", 1), rate("x", formula)))
    (case / f"{name}-model.m").write_text(f"(*\ncomponentTags: Parameter, RateRule\ntestTags: {tags}\n*)")
    (case / f"{name}-results.csv").write_text("time, x\n" + "".join(f"{t},{math.exp(-t)}\n" for t in range(3)))
    settings = (
        "start: 0\nduration: 2\nsteps: 2\nvariables: x\nabsolute: 1e-7\nrelative: 1e-4\namount:\nconcentration:\n"
    )
    (case / f"{name}-settings.txt").write_text(settings)


def models_in(folder):
    return [ModelCase(model.id, model.path) for model in find_models(folder)]


def row(output, name):
    return next(line for line in output.splitlines() if line.strip().startswith(name)).removeprefix(name).split()[-9:]


def test_the_suite_is_counted_by_feature_and_resumed(tmp_path, capsys):
    write_case(tmp_path, "00001", "-x", "Plain")
    write_case(tmp_path, "00002", "-1.001 * x", "Plain")
    write_case(tmp_path, "00003", "-delay(x, 1)", "CSymbolDelay")
    write_case(tmp_path, "00004", "x^3", "Plain")
    command = ["check", "--corpus", str(tmp_path), "--jobs", "1", "--journal", str(tmp_path / "journal")]
    assert main(command) == 1
    output = capsys.readouterr().out
    assert "00002 wrong: 00002-sbml-l3v2.xml: x is 0.3675" in output
    assert row(output, "Core cases") == ["3", "1", "0", "1", "0", "1", "0", "0", "33.3%"]
    assert row(output, "CSymbolDelay") == ["1", "0", "1", "0", "0", "0", "0", "0", "0.0%"]

    write_case(tmp_path, "00002", "-x", "Plain")
    assert main(command) == 1
    assert main([*command, "--models", "CSymbol*,00001"]) == 0
    assert main([*command, "--again", "wrong"]) == 0


def test_a_journal_survives_a_cut_line_and_refuses_other_settings(tmp_path):
    path, outcome = tmp_path / "journal", Outcome(Verdict.REFUSED, "two\nlines")
    assert resume(path, SETTINGS) == {}
    journal.append(path, ["a", *outcome])
    path.write_text(path.read_text() + '["b", "ri')
    assert resume(path, SETTINGS) == {"a": outcome}
    journal.append(path, ["c", *outcome])
    assert resume(path, SETTINGS) == {"a": outcome, "c": outcome}
    with pytest.raises(ValueError, match="not a journal of these settings"):
        resume(path, SETTINGS | {"method": "tsit5"})


@needs_roadrunner
def test_models_are_compared_with_roadrunner(tmp_path, monkeypatch):
    monkeypatch.setenv("ODEFLEET_CACHE", str(tmp_path / "cache"))
    refill = event("refill", "x < 0.3", {"x": "1"}, delay="0.7")
    (tmp_path / "a.xml").write_text(document(variable("x", 1), constant("k", 0.1), rate("x", "-k * x"), refill))
    (tmp_path / "b.xml").write_text(document(variable("x", 1), rate("x", "x^2")))
    (tmp_path / "c.xml").write_text(document(variable("x", 1), event("brief", "time == 0.01", {"x": "2"})))
    agreeing, exploding, brief = models_in(tmp_path)
    assert brief.run(SETTINGS).verdict == Verdict.EXPLAINED
    assert agreeing.run(SETTINGS).verdict == Verdict.RIGHT
    assert agreeing.run(SETTINGS | {"rtol": 0.1}).verdict == Verdict.WRONG
    assert exploding.run(SETTINGS).verdict == Verdict.UNJUDGED


def unpack(archive, folder, wanted):
    if not (SHARED / archive).exists():
        pytest.skip("needs the shared data")
    with tarfile.open(SHARED / archive) as files:
        files.extractall(folder, (member for member in files if wanted(Path(member.name))), filter="data")
    return folder


def test_a_sample_of_the_public_suite_passes(tmp_path):
    folder = unpack("sbml-test-suite.tar.xz", tmp_path, lambda x: x.suffix == ".tsv" or x.parent.name.endswith("49"))
    outcomes = {case: case.run(SETTINGS) for case in find_cases(folder)}
    assert len(outcomes) > 10
    for case, outcome in outcomes.items():
        assert outcome.verdict == Verdict.RIGHT or (outcome.verdict == Verdict.REFUSED and not case.is_core), case


@needs_roadrunner
def test_a_sample_of_biomodels_agrees(tmp_path, monkeypatch):
    monkeypatch.setenv("ODEFLEET_CACHE", str(tmp_path / "cache"))
    names = [f"BIOMD{number:010}" for number in (7, 10, 241)]
    models = models_in(unpack("biomodels.tar.xz", tmp_path / "models", lambda x: x.parent.name in names))
    assert {model.name: model.run(SETTINGS).verdict for model in models} == dict.fromkeys(names, Verdict.RIGHT)
