import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from problems import load_sbml
from tests.sbml.support import (
    COMP,
    algebraic,
    assign,
    body,
    compartment,
    constant,
    document,
    event,
    function,
    initially,
    rate,
    reaction,
    run,
    species,
    variable,
)

X = variable("x", 1)
CELL = compartment("cell", 1), species("A", initialAmount=1)
DECAY = X, constant("k", 1), rate("x", "-k * x")
GOOD = document(*DECAY)
PACKAGE = 'xmlns:{0}="http://www.sbml.org/sbml/level3/version1/{0}/version{1}" {0}:required="{2}"'.format
MARK = '<annotation><mark xmlns="http://sbml.org/annotations/{}" definition="{}"/></annotation>'.format
OBJECTIVE = """<fbc:listOfObjectives fbc:activeObjective="o"><fbc:objective fbc:id="o" fbc:type="maximize"/>
    </fbc:listOfObjectives>"""

REFUSED = {
    "malformed XML: no element found": "",
    "malformed XML: .*line 2": GOOD[:200],
    "<html>, not <sbml>": "<html></html>",
    "entities .* 'a'": GOOD.replace("<sbml", '<!DOCTYPE sbml [<!ENTITY a "b">]><sbml'),
    "nested more than": document(X, rate("x", "<apply><abs/>" * 2000 + "<cn>1</cn>" + "</apply>" * 2000)),
    "'1,5', which is no number": document(X, rate("x", "<cn>1,5</cn>")),
    "'1.5', .* 'integer'": document(X, rate("x", "<cn type='integer'>1.5</cn>")),
    "Level 1": '<?xml version="1.0"?><sbml xmlns="http://www.sbml.org/sbml/level1" level="1" version="2"/>',
    "no model": GOOD.partition("<model")[0] + "</sbml>",
    "line 2: .*value": GOOD.replace("value='1'", "value='one'"),
    "line .*rateRool": GOOD.replace("rateRule", "rateRool"),
    "line .*laplacian": document(X, rate("x", "<apply><laplacian/><ci>x</ci></apply>")),
    "'qual'": document(X, version=1, packages=PACKAGE("qual", 1, "true")),
    "'unheard_of'": document(X, version=1, packages=PACKAGE("unheard_of", 1, "true")),
    "flux balance": document(X, version=1, packages=PACKAGE("fbc", 1, "false"), inside=OBJECTIVE),
    "fast reactions .* 'J'": document(*CELL, reaction("J", {"A": 1}, {}, "A", fast=True), version=1),
    "rate rule for 'x': delay equations": document(X, rate("x", "delay(x, 1)")),
    "random .* 'f'": document(function("f", "lambda(a, a)", MARK("distribution", "normal")), X, rate("x", "f(1)")),
    "algebraic rule .* not linear in parameter 'x'": document(X, algebraic("x * x - 2")),
    "algebraic rule .* has x, y": document(X, variable("y", 1), algebraic("x - y")),
    "rate rule for 'x': 'typo' is not defined": document(X, rate("x", "typo")),
    "'f' is not defined": document(X, rate("x", "f(x)")),
    "'f' takes 1 argument": document(function("f", "lambda(a, a)"), X, rate("x", "f(x, x)")),
    "'f' calls itself": document(function("f", "lambda(a, f(a + 1))"), X, rate("x", "f(x)")),
    "circular: x needs y needs x": document(X, variable("y"), assign("x", "y"), assign("y", "x")),
    "circular: k needs k": document(*DECAY, initially("k", "2 * k")),
    "same id as parameter 'x'": document(X, constant("x", 2)),
    "parameter 'k', which is constant": document(*DECAY, event("e", "x < 0.5", {"k": "0"})),
    "species 'A', which a reaction": document(*CELL, reaction("J", {"A": 1}, {}, "A"), rate("A", "1")),
    "reaction 'J': 'B' is not defined": document(*CELL, reaction("J", {"B": 1}, {}, "A")),
    "compartment 'cell' is not defined": document(species("A", initialAmount=1)),
    "parameter 'k' has no value": document(X, constant("k"), rate("x", "k")),
    "initial value of parameter 'x' is inf": document(*DECAY, initially("x", "1 / 0")),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_simulated_is_named(load, message):
    with pytest.raises(ValueError, match=f"model.xml: .*{message}"):
        load(REFUSED[message])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": {"K": 1}}, "did you mean 'k'"),
        ({"params": {"k": [1, 2]}}, "sweeps go to solve"),
        ({"params": {"y": 1}}, "a formula determines parameter 'y'"),
        ({"tspan": 10}, "two finite times"),
        ({"tspan": (1, 0)}, "backwards, but the event 'e'"),
    ],
)
def test_bad_arguments_are_named(load, arguments, message):
    with pytest.raises(ValueError, match=message):
        load(*DECAY, variable("y"), assign("y", "x"), event("e", "x < 0.5", {"x": "1"}), **arguments)


def test_a_missing_libsbml_is_named(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "libsbml", None)
    with pytest.raises(ValueError, match=r"python-libsbml.*odefleet\[sbml\]"):
        load(GOOD)


def test_a_function_marked_as_a_derivative_is_one(load):
    marked = function("slope", "lambda(a, NaN)", MARK("symbols", "http://en.wikipedia.org/wiki/Derivative"))
    problem = load(marked, *DECAY, variable("y"), variable("z"), assign("y", "x^2 + time"), assign("z", "slope(y)"))
    assert_allclose(problem.outputs["z"](0, [3]), -17)


def _external(source):
    return f"""<comp:listOfExternalModelDefinitions>
        <comp:externalModelDefinition comp:id="part" comp:source="{source}" comp:modelRef="m"/>
        </comp:listOfExternalModelDefinitions>"""


def _whole(definitions):
    """Two copies of a part, one of which runs at half the pace."""
    submodels = """<comp:listOfSubmodels><comp:submodel comp:id="a" comp:modelRef="part"/>
        <comp:submodel comp:id="b" comp:modelRef="part" comp:timeConversionFactor="two"/></comp:listOfSubmodels>"""
    return document(constant("two", 2), packages=COMP, inside=submodels, beside=definitions)


INTERNAL = f"""<comp:listOfModelDefinitions>
    <comp:modelDefinition id="part">{body(*DECAY)}</comp:modelDefinition></comp:listOfModelDefinitions>"""


@pytest.mark.parametrize("definitions", [INTERNAL, _external("pärts 1/decay.xml")], ids=["in", "out"])
def test_submodels_are_flattened(load, tmp_path, definitions):
    (tmp_path / "pärts 1").mkdir()
    (tmp_path / "pärts 1/decay.xml").write_text(GOOD)
    sol = run(load(_whole(definitions)), [1], params={"a__k": [3]})
    assert_allclose([sol["a__x"].item(), sol["b__x"].item()], np.exp([-3, -0.5]), 1e-8)


@pytest.mark.parametrize(
    ("source", "message"),
    [("urn:miriam:biomodels.db:example", "only local files"), ("absent.xml", "is not a file"), ("model.xml", "line")],
)
def test_an_external_model_must_be_another_local_file(load, source, message):
    with pytest.raises(ValueError, match=message):
        load(_whole(_external(source)))


def test_a_missing_file_is_the_usual_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        load_sbml(tmp_path / "absent.xml", (0, 1))
