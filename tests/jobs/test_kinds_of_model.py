"""`odefleet solve` on all that a model can bring, against closed forms."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from harness.jobs.job import Job
from tests.jobs.support import solve

RELEASED = Path(__file__).parents[1] / "release/946b039/jobs"
MODELS = """
import dataclasses
import numpy as np
from odefleet import ODE, Event

@dataclasses.dataclass
class Rates:
    k: float = 1.0

def decay(t, u, k=1.0):
    return -k * u

named = ODE(
    lambda t, u, p: -p.k * u, {"y": 2}, (0, 1), {"p": Rates()},
    events={"half": Event(lambda t, u: u[0] - 1, record=1)},
    outputs={"flux": lambda t, u, p: p.k * u[0], "pair": lambda t, u: [t, 2 * u[0]]},
)
spin = ODE(lambda t, u, w=1.0: 1j * w * u, {"z": 1 + 0j}, (0, 1), outputs={"square": lambda t, u: u[0] ** 2})
nan = np.nan
subjects = dict(
    problem=ODE(decay, {"y": 0}, (0, 4)),
    saveat=[[1, 2, 3], [2.5, nan, nan], [0.5, 4, nan]],
    tstops=[[0.1], [0.2], [nan]],
    events={"dose": Event.at([[0, 1.5], [2, nan], [0, nan]], lambda t, u, amount: u + amount,
                             values={"amount": [[1, 2], [3, nan], [4, nan]]})},
)
spans = dict(problem=ODE(decay, {"y": 1}, (0, 1)), tspan=[[0, 1], [1, 3], [0, 0.5]])
relaxing = ODE(lambda t, u, k=1.0: -k * (u - np.cos(t)), {"y": 1}, (0, 10))
"""
NETWORK = """
begin parameters
  k 1
  A0 2
  B0 A0/4
end parameters
begin species
  1 A() A0
  2 B() B0
end species
begin reactions
  1 1 2 k
end reactions
begin groups
  1 Both 1,2
end groups
"""
SBML = """<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model>
<listOfCompartments><compartment id="cell" size="2"/></listOfCompartments>
<listOfSpecies><species id="S" compartment="cell" initialConcentration="3"/></listOfSpecies>
<listOfReactions><reaction id="loss"><listOfReactants><speciesReference species="S"/></listOfReactants><kineticLaw>
<math xmlns="http://www.w3.org/1998/Math/MathML"><apply><times/><ci>k</ci><ci>S</ci><ci>cell</ci></apply></math>
<listOfParameters><parameter id="k" value="1"/></listOfParameters></kineticLaw></reaction></listOfReactions>
</model></sbml>"""


@pytest.fixture(autouse=True)
def models(folder):
    for name, text in {"models.py": MODELS, "ab.net": NETWORK, "loss.xml": SBML}.items():
        (folder / name).write_text(text)


def table(line):
    assert solve(f"{line} -o out.csv") == 0
    return pd.read_csv("out.csv")


def cut_short(monkeypatch, line):
    """Run a job until it reaches its second chunk."""

    def interrupted(job, rows):
        if rows.start:
            raise KeyboardInterrupt
        return real(job, rows)

    real = Job.solve
    with monkeypatch.context() as patch:
        patch.setattr(Job, "solve", interrupted)
        assert solve(line) == 130


def test_fields_outputs_and_a_problems_own_events(capsys):
    rows = table("models.py:named --grid p.k=1,2 --saveat 0,1 --maximum flux y --event-states")
    k, y = rows["p.k"], 2 * np.exp(-rows["p.k"] * rows.t)
    expected = {"y": y, "flux": k * y, "pair_0": rows.t, "pair_1": 2 * y, "maximum_flux": 2 * k, "maximum_y": 2}
    expected |= {"half_time_1": np.log(2) / k, "half_state_y_1": 1}
    for name, values in expected.items():
        assert_allclose(rows[name], values, rtol=1e-5, err_msg=name)
    assert "pair_0" not in table("models.py:named --outputs flux")
    assert solve("models.py:named --set p=1") == solve("models.py:named --outputs flx") == 2
    assert re.search("as in p.k.*did you mean .flux", capsys.readouterr().err, re.DOTALL)


def test_complex_states_take_two_columns():
    rows = table("models.py:spin --grid w=1,2 --maximum z")
    assert_allclose(rows.z_real + 1j * rows.z_imag, np.exp(1j * rows.w), rtol=1e-5)
    assert_allclose(rows.square_real + 1j * rows.square_imag, np.exp(2j * rows.w), rtol=1e-5)
    assert_allclose(rows.maximum_z_imag, [np.sin(1), 1], rtol=1e-5)


def test_each_subject_keeps_its_own_doses_and_saves_in_any_chunk(folder):
    (folder / "who.csv").write_text("id,y\na,0\nb,0\nc,0\n")
    rows = table("models.py:subjects --params who.csv --grid k=1,2 --chunk-size 2")
    doses = {"a": [(0, 1), (1.5, 2)], "b": [(2, 3)], "c": [(0, 4)]}
    expected = [sum(x * np.exp(-r.k * (r.t - at)) for at, x in doses[r.id] if at <= r.t) for r in rows.itertuples()]
    assert rows.t.tolist() == [1, 2, 3] * 2 + [2.5] * 2 + [0.5, 4] * 2
    assert_allclose(rows.y, expected, rtol=1e-5)
    overview = json.loads((folder / "out.csv.json").read_text())["overview"]["y"]
    assert overview["mean"] == pytest.approx(rows.groupby("trajectory").y.last().mean())
    assert table("models.py:subjects --saveat 4").t.tolist() == [4, 4, 4]
    (folder / "who.csv").write_text("id,y\na,0\nb,0\n")
    assert solve("models.py:subjects --params who.csv") == 2


def test_own_times_in_netcdf_are_laid_out_as_to_xarray_does():
    xarray = pytest.importorskip("xarray")
    assert solve("models.py:spans -o out.nc") == 0
    data = xarray.load_dataset("out.nc", engine="h5netcdf")
    assert data.u.dims == ("trajectory", "save", "state")
    assert data.u.t.values.tolist() == [[1], [3], [0.5]]
    assert_allclose(data.u.values.ravel(), np.exp([-1, -2, -0.5]), rtol=1e-5)


def test_a_row_with_a_gap_leaves_the_amounts_of_the_others_following_their_constants(folder):
    (folder / "rows.csv").write_text("A0,k\n4,1\n8,\n12,2\n")
    rows = table("ab.net:1 --params rows.csv --outputs")
    assert rows.status.tolist() == ["SUCCESS", "NOT_FINITE", "SUCCESS"]
    assert_allclose(rows.Both, [5, np.nan, 15], rtol=1e-6)


def test_any_constant_of_an_sbml_model_can_be_swept(capsys):
    pytest.importorskip("libsbml")
    rows = table("loss.xml:1 --sample loss.k=uniform:1:2 --grid cell=1,4 -n 2 --outputs [S] --maximum [S]")
    assert_allclose(rows["[S]"], 3 * np.exp(-rows["loss.k"]), rtol=1e-5)
    assert_allclose(rows.S, rows["[S]"] * rows.cell)
    assert_allclose(rows["maximum_[S]"], 3)
    assert "(chosen automatically)" in capsys.readouterr().out
    rows = table("loss.xml:1 --grid S=1,5")
    assert_allclose(rows.S, rows.initial_S / np.e, rtol=1e-5)


def test_auto_chooses_once_for_the_whole_sweep_and_a_resumed_run(folder, monkeypatch):
    line = "models.py:relaxing --grid k=1,1,1e6,1e6 --method auto --chunk-size 2 -o out.json"
    cut_short(monkeypatch, line)
    monkeypatch.setattr(Job, "choose_method", None)
    assert solve(line) == 0
    report = json.loads((folder / "out.json").read_text())
    assert report["settings"]["method"].startswith("ro")
    assert (report["run"]["chunks_resumed"], report["statuses"]) == (1, {"SUCCESS": 4})


@pytest.mark.parametrize(
    ("line", "old", "new"),
    [
        ("models.py:subjects --grid k=1,2", "[4, nan]]", "[5, nan]]"),
        ("models.py:named --grid p.k=1:2:4", "t, 2 *", "t, 3 *"),
    ],
    ids=["the last subject's dose", "an output"],
)
def test_resuming_is_refused_after_a_change_to(folder, monkeypatch, capsys, line, old, new):
    cut_short(monkeypatch, f"{line} --chunk-size 2 -o out.csv")
    (folder / "models.py").write_text(MODELS.replace(old, new))
    assert solve(f"{line} --chunk-size 2 -o out.csv") == 2
    assert "the model has changed" in capsys.readouterr().err


def test_a_checkpoint_of_format_1_is_refused_if_its_model_has_changed(folder, capsys):
    shutil.copytree(RELEASED / "cut.csv.partial", folder / "cut.csv.partial")
    line = (
        "model.py:plain --grid k=1,2 --sample c=uniform:1:2 -n 3 --method rk4 --dt 0.0625 --saveat 0,1,2 "
        "--chunk-size 2 --maximum z --moments y --quantiles y --histogram y=0:1.25:5 -o cut.csv"
    )
    model = (RELEASED / "model.py").read_text()
    (folder / "model.py").write_text(model.replace("-k *", "-1.001 * k *"))
    assert solve(line) == 2
    assert "the model has changed" in capsys.readouterr().err
    (folder / "model.py").write_text(model)
    assert solve(line) == 0


def test_a_job_has_a_misfit_and_sensitivities_to_all_initial_states(folder, capsys):
    model = """
from odefleet import ODE, Summary
problem = ODE(lambda t, u, k=1.0: -k * u, {"x": 1, "y": 2}, (0, 1))
job = dict(problem=problem, saveat=[1], summaries={"misfit": Summary.squares([[0, 0]])})
"""
    (folder / "fit.py").write_text(model)
    assert solve("fit.py:job --grid k=1,2 --sensitivities u0 --method rk4 --dt 0.01 -o out.csv") == 0
    table, left = pd.read_csv(folder / "out.csv"), np.exp([-1, -2])
    assert_allclose(table[["misfit", "dy/du0_0", "dy/du0_1"]].T, [5 * left**2, [0, 0], left], rtol=1e-6)
    (folder / "fit.py").write_text(model.replace("[[0, 0]]", "[[[0, 0]], [[1, 1]]]"))
    assert solve("fit.py:job --grid k=1,2") == 2
    assert "observations of their own" in capsys.readouterr().err
