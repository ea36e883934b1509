import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from solvers import SolverWarning, TraceError, solve
from tests.sbml.support import (
    algebraic,
    assign,
    compartment,
    constant,
    function,
    initially,
    math,
    rate,
    reaction,
    run,
    species,
    variable,
)

T = np.array([0, 1, 2.5])
# [A] starts at 3 c and decays at the local k; each A makes two B.
CONVERSION = (
    function("first_order", "lambda(k, x, k * x)"),
    compartment("cell", 0.5),
    species("A"),
    species("B", initialAmount=0),
    constant("k", 99),
    constant("c", 2),
    constant("thrice"),
    initially("A", "thrice"),
    initially("thrice", "3 * c"),
    reaction("J", {"A": 1}, {"B": 2}, "cell * first_order(k, A)", local={"k": 0.7}),
)


def test_constants_sweep_and_initial_values_follow(load, target):
    k, c, volume = np.array([[0.7, 0.2], [2, 5], [0.5, 4]])[..., None]
    sol = run(load(*CONVERSION), T, params={"J.k": k[:, 0], "c": c[:, 0], "cell": volume[:, 0]}, **target)
    decayed = 3 * c * np.exp(-k * T)
    assert sol.states == ("A", "B")
    assert_allclose(sol["[A]"], decayed, 1e-8)
    assert_allclose(sol["A"], volume * decayed, 1e-8)
    assert_allclose(sol["B"], 2 * volume * (3 * c - decayed), 1e-8)
    assert_allclose(sol["J"], volume * k * decayed, 1e-8)
    assert_allclose(sol["thrice"], np.broadcast_to(3 * c, (2, 3)))


@pytest.mark.parametrize("settings", [{"params": {"thrice": [8]}}, {"params": {"[A]": [8]}}, {"u0": {"A": [4]}}])
def test_a_given_value_replaces_a_formula(load, settings):
    assert_allclose(run(load(*CONVERSION), T, **settings)["[A]"][0], 8 * np.exp(-0.7 * T), 1e-8)


def test_a_constant_follows_an_initial_value_in_params_but_not_in_u0(load):
    problem = load(variable("x", 1), constant("x0"), initially("x0", "x"), rate("x", "x0"))
    assert_allclose(run(problem, [2], params={"x": [1, 5]})["x"][:, 0], [3, 15])
    assert_allclose(run(problem, [2], u0={"x": [1, 5]})["x"][:, 0], [3, 7])


def test_values_given_on_loading_are_the_defaults(load):
    problem = load(*CONVERSION, params={"A": 1, "J.k": 2})
    assert problem.params["J.k"] == 2
    assert_allclose(run(problem, T)["A"][0], np.exp(-2 * T), 1e-8)
    assert_allclose(run(problem, [0], params={"[A]": [6]})["A"], 3)
    with pytest.raises(TraceError, match="not both"):
        run(problem, T, params={"[A]": 1.0, "A": 1.0})


def test_sensitivities_pass_through_initial_assignments(load):
    sol = run(load(*CONVERSION), T, sensitivities=["c", "J.k"])
    assert_allclose(sol.sensitivities["c"][0, :, 0], 1.5 * np.exp(-0.7 * T), 1e-8)
    assert_allclose(sol.sensitivities["J.k"][0, :, 0], -3 * T * np.exp(-0.7 * T), 1e-8)


def test_scipy_can_call_the_model(load):
    problem, params = load(*CONVERSION), {"c": 1.0, "J.k": 0.3}
    answer = solve_ivp(lambda t, u: problem.call("rhs", t, u, params), (0, 2), problem.start(params), rtol=1e-9)
    assert_allclose(problem.call(problem.outputs["[A]"], 2, answer.y[:, -1], params), 3 * np.exp(-0.6), 1e-5)


def test_a_growing_compartment_dilutes_what_no_rule_governs(load):
    problem = load(
        compartment("cell", 2, constant=False),
        species("fixed", initialConcentration=3, constant=True),
        species("ruled", initialAmount=2),
        species("counted", initialConcentration=3, hasOnlySubstanceUnits=True),
        *(variable(name) for name in ("dilution", "twice_counted")),
        rate("cell", "1"),
        rate("ruled", "4"),
        assign("dilution", "rateOf(fixed)"),
        assign("twice_counted", "2 * counted"),
    )
    sol = run(problem, T)
    assert_allclose(sol["[fixed]"][0], 6 / (2 + T))
    assert_allclose(sol["dilution"][0], -6 / (2 + T) ** 2)
    assert_allclose(sol["ruled"][0], (1 + 4 * T) * (2 + T))
    assert_allclose(sol["twice_counted"], 12)


def test_stoichiometries_vary_and_conversion_factors_scale(load):
    problem = load(
        compartment("cell", 1),
        species("A", initialAmount=0),
        species("B", initialAmount=0, conversionFactor="own"),
        species("source", initialAmount=1, boundaryCondition=True),
        constant("common", 3),
        constant("own", 5),
        assign("n", "2 * time"),
        reaction("J", {"source": 1}, {"A": "n", "B": 1}, "source"),
        conversionFactor="common",
    )
    sol = run(problem, T, params={"source": [1, 2]})
    assert_allclose(sol["A"], np.outer([3, 6], T**2), 1e-9)
    assert_allclose(sol["B"], np.outer([5, 10], T), 1e-9)


def test_level_2_has_defaults_and_stoichiometry_math(load):
    problem = load(f"""<?xml version="1.0" encoding="UTF-8"?>
        <sbml xmlns="http://www.sbml.org/sbml/level2" level="2" version="1"><model>
        <listOfCompartments><compartment id="point" spatialDimensions="0"/></listOfCompartments>
        <listOfSpecies><species id="A" compartment="point" initialAmount="1"/>
            <species id="B" compartment="point" initialAmount="0"/></listOfSpecies>
        <listOfReactions><reaction id="J">
            <listOfReactants><speciesReference species="A"/></listOfReactants>
            <listOfProducts><speciesReference species="B"><stoichiometryMath>{math("exp(time)")}</stoichiometryMath>
            </speciesReference></listOfProducts>
            <kineticLaw>{math("lambda_ * A")}<listOfParameters><parameter id="lambda_" value="1"/></listOfParameters>
        </kineticLaw></reaction></listOfReactions>
        <listOfEvents><event><trigger>{math("time >= 0")}</trigger><listOfEventAssignments>
            <eventAssignment variable="B">{math("7")}</eventAssignment></listOfEventAssignments></event></listOfEvents>
        </model></sbml>""")
    assert_allclose(run(problem, T).u[0].T, [np.exp(-T), T], 1e-8)


def test_linear_algebraic_rules_are_solved_in_turn(load):
    parts = variable("x", 1), variable("y"), variable("z"), constant("k", 2), rate("x", "-y")
    sol = run(load(*parts, algebraic("z + y - 1"), algebraic("x - y / k")), T)
    assert_allclose(sol["z"][0], 1 - 2 * np.exp(-2 * T), 1e-8)


def test_a_model_of_assignments_alone_is_solved(load):
    assert_allclose(run(load(variable("t"), constant("u", 2), assign("t", "u * time")), T)["t"][0], 2 * T)


@pytest.mark.parametrize(("volume", "start"), [(1e-15, 1), (1, 1e-9)])
def test_the_default_tolerance_holds_for_tiny_amounts(load, volume, start):
    parts = compartment("cell", volume), species("A", initialConcentration=start)
    sol = solve(load(*parts, reaction("J", {"A": 1}, {}, "cell * A")), saveat=[5, 10], backend="numba", device="cpu")
    assert_allclose(sol["[A]"][0], start * np.exp([-5, -10]), 1e-4)


def test_a_fractional_power_survives_an_amount_that_runs_out(load):
    parts = compartment("cell", 1), species("A", initialAmount=1), constant("n", 0.5)
    sol = run(load(*parts, reaction("J", {"A": 1}, {}, "A^n")), [1, 5], params={"n": [0.5, 0.75]})
    assert_allclose(sol["A"], [[0.25, 0], [0.75**4, 0]], atol=1e-8)
    assert_allclose(sol["J"][:, 1], 0, atol=1e-5)


def test_a_missing_size_or_stoichiometry_is_one_with_a_warning(load):
    with pytest.warns(SolverWarning, match="1 for compartment 'cell', 1 for stoichiometry 'A in J'"):
        problem = load(compartment("cell", None), species("A", initialAmount=2), reaction("J", {"A": None}, {}, "A"))
    assert_allclose(problem.rhs(0, problem.u0), -2)


def test_long_chains_and_deep_trees_need_no_recursion(load):
    depth = 1500
    nested = "<apply><minus/>" * depth + "<ci>p0</ci>" + "<cn>1</cn></apply>" * depth
    chain = [part for i in range(depth) for part in (variable(f"p{i}"), assign(f"p{i}", f"(p{i + 1} + p{i + 1}) / 2"))]
    problem = load(*chain, variable(f"p{depth}", 1), rate(f"p{depth}", nested))
    assert_allclose(problem.rhs(0, [7]), 7 - depth)
