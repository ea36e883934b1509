import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import hyp1f1
from scipy.stats import poisson

from problems import load_network
from solvers import solve

SHARED = Path(__file__).parents[3] / "shared/data/networks"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="no published networks beside the project")

NETWORK = """\
# A source makes A, which pairs up, and is removed faster as more of it is bound.
begin parameters
    1 A0      3  # Constant
    2 kon     0.8
    3 Kd      0.25
    4 koff    kon*Kd  # ConstantExpression
    5 lambda  ln(2)/4
    6 _start  A0/2
end parameters
begin species
    1 A(b) A0
    2 A(b!1).A(b!1) _start
    3 $Source() 2
end species
begin reactions
    1 1,1 2 0.5*kon #_R1
    2 2 1,1 koff
    3 3 1 0.1
    4 1 0 removal
    5 0 2 pulse
end reactions
begin groups
    1 Bound 2*2
    2 Empty
end groups
begin functions
    1 removal() lambda*saturation()+Empty
    2 saturation() Bound/(1+Bound)
    3 pulse() if(Bound>100,0,exp(-time()))
end functions
"""


def by_hand(t, u, kon=0.8, Kd=0.25):
    a, pair, source = u
    binding = 0.5 * kon * a * a - kon * Kd * pair
    removal = np.log(2) / 4 * 2 * pair / (1 + 2 * pair) * a
    return [-2 * binding + 0.1 * source - removal, binding + np.exp(-t), 0]


@pytest.fixture
def load(tmp_path):
    def load(text=NETWORK, encoding="utf-8", **arguments):
        (tmp_path / "model.net").write_bytes(text.encode(encoding))
        return load_network(tmp_path / "model.net", (0, 2), **arguments)

    return load


def test_names_amounts_and_equations(load):
    problem = load()
    assert problem.states == ("A(b)", "A(b!1).A(b!1)", "Source()")
    assert problem.u0.tolist() == [3, 1.5, 2]
    assert problem.params == {"A0": 3, "kon": 0.8, "Kd": 0.25, "lambda_": pytest.approx(np.log(2) / 4)}
    assert problem.rhs(0.3, problem.u0, Kd=2.0) == pytest.approx(by_hand(0.3, problem.u0, Kd=2.0))


def test_a_swept_constant_carries_the_derived_ones_with_it(load, target):
    problem, kon = load(), np.array([0.1, 0.8, 30.0])
    solution = solve(problem, params={"kon": kon}, method="rodas4", rtol=1e-8, atol=1e-8, **target)
    expected = [
        solve_ivp(by_hand, (0, 2), [3, 1.5, 2], "DOP853", args=(k,), rtol=1e-11, atol=1e-11).y[:, -1] for k in kon
    ]
    np.testing.assert_allclose(solution.u[:, -1], expected, rtol=1e-6)


def test_constants_can_be_changed_when_loading(load):
    text = NETWORK.replace("3 3 1 0.1", "3 3 1 A0/30")
    problem = load(text, params={"A0": 6, "koff": 1})
    assert problem.u0.tolist() == [6, 3, 2]
    assert problem.rhs(0, np.array([0, 1, 2.0]))[0] == pytest.approx(2 * 1 + 6 / 30 * 2)
    with pytest.raises(ValueError, match="did you mean 'kon'"):
        load(params={"kOn": 1})
    with pytest.raises(ValueError, match="one finite number"):
        load(params={"kon": [1, 2]})


def test_amounts_follow_their_constants_unless_they_are_set(load):
    problem, at_start = load(), {"saveat": [0], "backend": "numba", "device": "cpu"}
    swept = solve(problem, params={"A0": [1, 4]}, u0={"A(b)": 7}, **at_start)
    assert swept.u[:, 0].tolist() == [[7, 0.5, 2], [7, 2, 2]]
    problem.u0[0] = 5
    assert solve(problem, **at_start).u.ravel().tolist() == [5, 1.5, 2]


def test_names_that_clash_keep_their_meanings(load):
    problem = load(NETWORK.replace("2 Empty", "2 Empty\n3 kon 1\n4 Kd 3").replace("$Source()", "$Kd"))
    assert list(problem.outputs) == ["Bound", "Empty", "kon", "Kd_", "removal", "saturation", "pulse"]
    sol = solve(problem, params={"Kd": 2.0}, u0={"Kd": 2}, saveat=[0, 2], rtol=1e-9, backend="numba", device="cpu")
    expected = solve_ivp(by_hand, (0, 2), [3, 1.5, 2], args=(0.8, 2.0), rtol=1e-10, atol=1e-10).y[:, -1]
    np.testing.assert_allclose(sol.u[0, -1], expected, rtol=1e-6)
    assert [sol[name][0, 0] for name in ("kon", "Empty", "saturation")] == [3, 0, 0.75]


def test_tables_and_continued_fractions_can_be_traced(load, tmp_path):
    (tmp_path / "rain.tfun").write_text("# time rain\n0 0\n1 2\n")
    rate = "tfun('rain.tfun',time)+tfun([0,0.5,1.5],[1,-1,3],time,method=>\"step\")+mratio(-2,3,-k)"
    text = (
        f"begin parameters\nk 1\nend parameters\nbegin species\n1 X() 0\nend species\nbegin reactions\n1 0 1 {rate}\n"
    )
    k = np.array([0.5, 30])
    problem = load(text + "end reactions")
    sol = solve(problem, params={"k": k}, tstops=[0.5, 1, 1.5], backend="numba", device="cpu")
    np.testing.assert_allclose(sol.u.ravel(), 3 + 1 + 2 * hyp1f1(-1, 4, -k) / hyp1f1(-2, 3, -k), rtol=1e-6)


def test_memory_is_linear_in_the_file(load):
    n = 10_000
    species = "".join(f"{i} S{i}() {'A0' if i == 1 else 0}\n" for i in range(1, n + 1))
    reactions = "".join(f"{i} {i} {i + 1} k\n" for i in range(1, n))
    groups = "".join(f"{i} G{i} {i}\n" for i in range(1, n // 10))
    blocks = {"parameters": "k 1\nA0 2\n", "species": species, "reactions": reactions, "groups": groups}
    tracemalloc.start()
    try:
        problem = load("".join(f"begin {name}\n{lines}end {name}\n" for name, lines in blocks.items()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5000 * n  # a dense stoichiometry would take 80,000 bytes a species
    sol = solve(problem, params={"k": [1, 2]}, backend="numba", device="cpu")
    np.testing.assert_allclose(sol.u[:, 0, :9], 2 * poisson.pmf(np.arange(9), [[2], [4]]), rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (NETWORK.replace("\n", "\r\n"), "utf-8-sig"),
        (NETWORK, "utf-16"),
        ("# µM\n" + NETWORK.replace("  ", "\t"), "cp1252"),
        (NETWORK.replace("kon*Kd", "= kon * \\\n Kd"), "utf-8"),
        ('substanceUnits("Number");\nbegin molecule types\n 1 A(b)\nend molecule types\n' + NETWORK, "utf-8"),
    ],
    ids=["windows", "utf-16", "tabs", "continued", "preamble"],
)
def test_the_way_a_file_is_saved_makes_no_difference(load, text, encoding):
    problem = load(text, encoding)
    assert problem.rhs(0.3, problem.u0) == pytest.approx(by_hand(0.3, [3, 1.5, 2]))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("0.8", "0,8", 4, "found ','"),
        ("0.8", "open('x')", 4, "unknown name 'open'"),
        ("0.8", "1/0", 4, "the value is inf"),
        ("0.8", "Bound", 4, "unknown name 'Bound'"),
        ("0.8", "koff", 4, "circular definition"),
        ("3 Kd  ", "3 kon  ", 5, "also defined on line 4"),
        ("3 Kd  ", "3 time  ", 5, "built in"),
        ("1 A(b) A0", "1 A(b)", 11, "index species amount"),
        ("3 $Source()", "2 $Source()", 13, "no other has"),
        ("2 2 1,1 koff", "2 2 1,7 koff", 17, "no species 7"),
        ("2 2 1,1 koff", "2 2 1,1 kof", 17, "did you mean 'koff'"),
        ("2 2 1,1 koff", "2 2 1,1 ln(0)", 17, "the value is -inf"),
        ("2 2 1,1 koff", "2 2 -> 1,1 koff", 17, "index reactants products rate"),
        ("2 2 1,1 koff", "2 2 1,1 MM koff Kd", 17, "a substrate and an enzyme"),
        ("2*2", "2*x", 23, "weight"),
        ("saturation() Bound", "saturation(x) Bound", 28, "with arguments are not supported"),
        ("begin groups", "begin actions", 22, "'actions' is not supported"),
        ("begin groups", 'setParameter("kon",1)\nbegin groups', 22, "expected 'begin'"),
        ("2 Empty", "2 Bound", 24, "another group"),
        ("exp(-time())", "tfun('absent.tfun')", 29, "there is no file"),
        ("end species\n", "", 14, "expected 'end species'"),
        ("end functions\n", "", 26, "ends before"),
        ("# A source", "A source", 1, "expected 'begin'"),
    ],
)
def test_a_fault_is_reported_with_its_line(load, old, new, line, message):
    with pytest.raises(ValueError, match=rf"model\.net, line {line}: .*{message}"):
        load(NETWORK.replace(old, new))


def test_a_file_without_a_network_is_refused(load):
    with pytest.raises(ValueError, match="has no species"):
        load("")


@needs_shared
def test_a_published_network_agrees_with_scipy(target):
    problem = load_network(SHARED / "multistate.net", (0, 20))
    expected = solve_ivp(problem.rhs, problem.tspan, problem.u0, "LSODA", rtol=1e-11, atol=1e-11).y[:, -1]
    solution = solve(problem, method="rodas4", rtol=1e-7, atol=1e-7, **target)
    np.testing.assert_allclose(solution.u[0, -1], expected, rtol=1e-5)
    ligand = ["L(" in name for name in problem.states]
    assert solution.u[0, -1, ligand].sum() == pytest.approx(1160)


@needs_shared
def test_a_large_network_gives_one_answer_with_either_kind_of_method():
    problem = load_network(SHARED / "egfr_net.net", (0, 10))
    assert len(problem.states) == 356
    stiff, explicit = (solve(problem, method=method, backend="numba").u for method in ("rodas5p", "tsit5"))
    np.testing.assert_allclose(stiff, explicit, rtol=1e-5, atol=1e-6)
