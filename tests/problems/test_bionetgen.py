"""Networks against BioNetGen's own results. `nox -s networks -- FOLDER` checks every one in a folder."""

import os
import tarfile
from pathlib import Path

import numpy as np
import pytest

from problems import load_network
from solvers import solve

# Our own model, as BioNetGen 2.9.3 wrote it, and its run_network's results at t = 2 with tolerances of 1e-12.
LAWS = """\
version("2.2.0")
setOption("SpeciesLabel","HNauty")
begin parameters
  vol            2
  c0             3
  k              0.7
  K              1.5
  K2             0.4
  n              2.5
  _InitialConc1  c0*vol
  __R7_local1    k*1
end parameters
begin compartments
  cell 3 vol
end compartments
begin functions
  loc(x) = k*St(x)
  wave() = (rint((K+1))*asinh(St))+(acosh((2+Qt))*atanh(0.3))
end functions
begin species
  @cell::S() _InitialConc1
  @cell::E() 0.8
  @cell::P() 0.1
  @cell::Q() 0
end species
begin reactions
    1 1,2 3,2 0.5*MM k K #_R1 unit_conversion=1/vol
    2 1,2 4,2 0.5*Sat k K K2 #_R2 unit_conversion=1/vol
    3 3,2 4,2 0.5*Sat k K #_R3 unit_conversion=1/vol
    4 3,2 1,2 0.5*Hill k K n #_R4 unit_conversion=1/vol
    5 1,1 4 0.25*k #_R5 unit_conversion=1/vol
    6 4 0 wave #_R6
    7 1 1,3 __R7_local1 #_R7
end reactions
begin groups
    1 St                   1
    2 Qt                   4
end groups
"""
AS_WRITTEN = [1.129101929344, 0.8, 2.951835998103, 0.1599675400164]
GENERATED_AGAIN = [2.317526813398, 0.8, 9.055946541785, 0.1439850034804]  # with vol = 5 and k = 0.9
WAVE = 3.344143653124

ARCHIVE = Path(__file__).parents[3] / "shared/data/more-networks.tar.xz"
SAMPLE = ("CaOscillate_Sat", "Motivating_example_cBNGL", "michment", "test_mratio", "toy-jim", "univ_synth")
FOLDER = os.environ.get("ODEFLEET_NETWORKS")
# In BioNetGen's validation set, these runs change amounts or constants on the way, and the file is of the last stage.
LAST_STAGE = {"continue": 61, "heise": 31, "michment": 51, "michment_cont": 51, "test_setconc": 201}
STOCHASTIC = ("test_heterogeneous_adaptive_scaling",)
LAGGING_CLOCK = {"test_time": "x_builtin"}  # in its rates, run_network advances time() only at each output


def test_rate_laws_amounts_and_volumes_follow_a_sweep(tmp_path, kernel):
    (tmp_path / "laws.net").write_text(LAWS)
    problem = load_network(tmp_path / "laws.net", (0, 2))
    sol = solve(problem, params={"vol": [2, 5], "k": [0.7, 0.9]}, method="rodas4", rtol=1e-8, **kernel)
    np.testing.assert_allclose(sol.u[:, -1], [AS_WRITTEN, GENERATED_AGAIN], rtol=1e-6)
    assert sol["wave"][0] == pytest.approx(WAVE, rel=1e-6)
    assert sol["Qt"].tolist() == sol.u[..., 3].tolist()


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    if FOLDER:
        return {path.stem: path for path in Path(FOLDER).rglob("*.net")}
    if not ARCHIVE.exists():
        pytest.skip("no published networks beside the project")
    folder = tmp_path_factory.mktemp("networks")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, (file for file in archive if Path(file.name).stem in SAMPLE), filter="data")
    return {path.stem: path for path in folder.rglob("*.net")}


def columns_of(path):
    return np.loadtxt(path, ndmin=2)[LAST_STAGE.get(path.stem, 0) :].T if path.exists() else None


def assert_close(ours, theirs, name):
    """On the scale of the whole curve, since BioNetGen's tolerances are not recorded, and are loose in some runs."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-4 * (np.abs(theirs).max() + 1e-3), err_msg=name)


@pytest.mark.parametrize("name", sorted(p.stem for p in Path(FOLDER).rglob("*.net")) if FOLDER else SAMPLE)
def test_a_published_network_gives_the_published_results(networks, name):
    path = networks[name]
    problem = load_network(path, (0, 1))
    species, groups = columns_of(path.with_suffix(".cdat")), columns_of(path.with_suffix(".gdat"))
    if name in STOCHASTIC or (species is None and groups is None):
        assert np.isfinite(problem.rhs(0, problem.u0)).all()
        pytest.skip("it loads, and has no deterministic results to compare with")
    t = (groups if species is None else species)[0]
    u0 = species[1:, 0] if name in LAST_STAGE else None
    settings = {"method": "auto", "rtol": 1e-8, "max_steps": 10**7}
    sol = solve(problem, u0=u0, tspan=t[[0, -1]], saveat=t, backend="numba", device="cpu", **settings)
    for state, theirs in zip(problem.states, species[1:], strict=True) if species is not None else ():
        assert_close(sol[state][0], theirs, state)
    # By position, since some groups were renamed after the run. Functions come after the groups, if at all.
    for output, theirs in zip(problem.outputs, () if groups is None else groups[1:], strict=False):
        if LAGGING_CLOCK.get(name) != output:
            assert_close(sol[output][0], theirs, output)
