import json
import math
import pickle
import shutil
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cli import main
from harness.experiments.corpus import answers, entries
from harness.experiments.corpus.contest import RTOLS, Contest, loosest_tolerance
from harness.experiments.corpus.files import band_of, find_models, stratified

pytest.importorskip("libsbml")

HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n'
HEAD += '<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4">'


def decay(species=1):
    """Each species starts at an amount of 6 in a volume of 2, and the first decays at the local rate 0.03."""
    tags = "".join(f'<species id="S{i}" compartment="c" initialAmount="6"/>' for i in range(species))
    return f"""{HEAD}<model>
        <listOfCompartments><compartment id="c" size="2"/></listOfCompartments>
        <listOfSpecies>{tags}</listOfSpecies>
        <listOfReactions><reaction id="J" reversible="false">
            <listOfReactants><speciesReference species="S0"/></listOfReactants>
            <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML">
                <apply><times/><ci>c</ci><ci>k</ci><ci>S0</ci></apply></math>
                <listOfParameters><parameter id="k" value="0.03"/></listOfParameters></kineticLaw>
        </reaction></listOfReactions></model></sbml>"""


@pytest.fixture
def corpus(tmp_path):
    folder = tmp_path / "models"
    (folder / "M1").mkdir(parents=True)
    (folder / "M1" / "decay_url.xml").write_text(decay())
    (folder / "M1" / "manifest.xml").write_text("<omexManifest/>")
    (folder / "broken.sbml").write_text(decay().replace("<ci>k</ci>", "<ci>missing</ci>"))
    return folder


def test_the_sample_is_fixed_and_covers_the_bands(tmp_path, capsys):
    for index in range(40):
        (tmp_path / f"{index}.xml").write_text(decay([3, 12, 40, 200][index % 4]))
    sample = stratified(find_models(tmp_path))
    assert [band_of(model.size) for model in sample] == [5, 3, 1, 0] * 6
    for model in set(find_models(tmp_path)) - set(sample):
        model.path.unlink()
    assert stratified(find_models(tmp_path)) == sample
    assert main(["bench", "--corpus", str(tmp_path), "--per-band", "2", "--list"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [model.id for model in sample[:8]]


@given(st.floats(-3, 3), st.floats(0.8, 1.2))
def test_the_tolerance_that_is_found_meets_the_error_and_is_not_much_tighter(gain, power):
    def error_at(rtol):
        return 1e-6 * 10**gain * (rtol / 1e-6) ** power

    rtol, error = loosest_tolerance(error_at, 1e-5)
    assert error == error_at(rtol) <= 1e-5
    assert rtol == RTOLS[0] or error > 1e-5 / 5


def test_an_error_out_of_reach_gets_no_tolerance():
    assert loosest_tolerance(lambda rtol: 1e-3 + rtol, 1e-5)[0] is None
    assert loosest_tolerance(lambda rtol: math.inf, 1e-5) == (None, math.inf)


def test_a_reference_is_the_closed_form_and_serves_a_machine_that_cannot_make_it(corpus, tmp_path, monkeypatch):
    model = find_models(corpus)[0]
    made = answers.question_for(model, 100.0, tmp_path, {})
    rates = made.workload("tsit5", 1e-6, 300).inputs()["params"]["J.k"]
    assert rates[0] == rates[256] == 0.03 and len(set(rates)) == 256
    exact = 6 * np.exp(-np.outer(rates[:4], np.linspace(0, 100, 21)))
    np.testing.assert_allclose(made.reference.outputs["states"][..., 0], exact, rtol=1e-9)

    monkeypatch.setattr(answers, "outside_for", None)
    moved = shutil.move(corpus, tmp_path / "elsewhere")
    read = answers.question_for(find_models(moved)[0], 100.0, tmp_path, {})
    assert read.reference.error(made.reference.outputs) == 0


def test_a_first_answer_does_not_pay_for_importing_what_makes_references(corpus, tmp_path):
    workload = answers.question_for(find_models(corpus)[0], 100.0, tmp_path, {}).workload("auto", 1e-6, 4)
    worker = (
        "import pickle, sys, harness.workers.session; pickle.load(sys.stdin.buffer).inputs();"
        "print([name for name in ('scipy.integrate', 'harness.accuracy') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", worker], input=pickle.dumps(workload)).strip() == b"[]"


def test_a_run_records_times_and_refusals_and_resumes(corpus, tmp_path, capsys):
    peer = "roadrunner" if find_spec("roadrunner") else "scipy"
    words = f"bench --corpus {corpus} --backend numba,{peer} --device cpu --sizes 64 --results {tmp_path}"
    words = [*words.split(), "--references", str(tmp_path / "references")]
    assert main(words) == 0
    (path,) = tmp_path.glob("*/*.corpus.jsonl")
    found = {(entry.model, entry.entrant): entry for entry in entries.read(path)[1]}
    assert json.loads(path.read_text().splitlines()[0])["format"] == 1
    for entrant in ("numba/cpu", f"{peer}/cpu"):
        entry = found["M1", entrant]
        assert (entry.status, entry.states, entry.n, entry.digest) == ("ok", 1, 64, find_models(corpus)[0].digest)
        assert 1e-8 < entry.error <= 1e-5 and entry.first_answer_seconds > 0 and entry.seconds_per_trajectory > 0
    refused = found["broken.sbml", "numba/cpu"]
    assert refused.status == "refused" and "missing" in refused.reason and str(tmp_path) not in path.read_text()

    stored = path.read_text()
    path.write_text(stored + '{"model": "cut sh')
    capsys.readouterr()
    assert main([*words, "--resume"]) == 0 and path.read_text() == stored
    assert main(["bench", "--corpus", str(path)]) == 0
    assert capsys.readouterr().out.count("At an error of at most 1e-05") == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--corpus {}/none", "is not a folder"),
        ("--corpus {} --models M2", "no id matches 'M2'"),
        ("--corpus {} --states 50:60", "no model matches"),
        ("--corpus {} --grid k=1,2", "takes no --grid"),
        ("--stratified", "needs --corpus"),
    ],
)
def test_bad_input(corpus, capsys, words, message):
    assert main(["bench", *words.format(corpus).split()]) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    "states, seconds_each, timed",
    [(2, 1e-9, 2**20), (10, 1e-9, 2**18), (4, 1e-7, 2**17), (4, 1e-6, 2**15), (100, 1e-8, 2**15)],
)
def test_a_brief_solve_on_a_gpu_grows_as_far_as_its_saves_allow(states, seconds_each, timed):
    class Modelled(Contest):
        def _error(self, rtol, n):
            self._seconds = 2e-4 + n * seconds_each
            return rtol

        def _samples(self):
            return [self._seconds]

    entrant, question = SimpleNamespace(device="cuda", contender="cubie"), SimpleNamespace(states=states, saves=21)
    contest = Modelled(None, None, entrant, question, "tsit5", budget=10)
    contest.run(1e-5)
    assert contest.found["n"] == timed
