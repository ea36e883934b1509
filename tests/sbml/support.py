"""Writes small SBML files, with formulas in libSBML's infix notation."""

import pytest

from solvers import solve

libsbml = pytest.importorskip("libsbml")

COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def run(problem, saveat, **settings):
    return solve(problem, saveat=saveat, **{"backend": "numba", "device": "cpu", **TIGHT, **settings})


def math(formula):
    if formula.startswith("<"):
        return f'<math xmlns="http://www.w3.org/1998/Math/MathML">{formula}</math>'
    tree = libsbml.parseL3Formula(formula)
    assert tree is not None, libsbml.getLastParseL3Error()
    return libsbml.writeMathMLToString(tree).partition("?>")[2]


def tag(element, content="", **attributes):
    words = {key: str(x).lower() if isinstance(x, bool) else x for key, x in attributes.items() if x is not None}
    return f"<{element} {' '.join(f'{key}={str(x)!r}' for key, x in words.items())}>{content}</{element}>"


def listed(name, elements):
    return f"<listOf{name}>{''.join(elements)}</listOf{name}>" if elements else ""


def compartment(id, size, constant=True, **more):
    return "Compartments", tag("compartment", id=id, size=size, constant=constant, **more)


def species(id, place="cell", **more):
    defaults = {"hasOnlySubstanceUnits": False, "boundaryCondition": False, "constant": False}
    return "Species", tag("species", id=id, compartment=place, **defaults | more)


def constant(id, value=None):
    return "Parameters", tag("parameter", id=id, value=value, constant=True)


def variable(id, value=None):
    return "Parameters", tag("parameter", id=id, value=value, constant=False)


def function(id, formula, annotation=""):
    return "FunctionDefinitions", tag("functionDefinition", annotation + math(formula), id=id)


def initially(id, formula):
    return "InitialAssignments", tag("initialAssignment", math(formula), symbol=id)


def assign(id, formula):
    return "Rules", tag("assignmentRule", math(formula), variable=id)


def rate(id, formula):
    return "Rules", tag("rateRule", math(formula), variable=id)


def algebraic(formula):
    return "Rules", tag("algebraicRule", math(formula))


def reaction(id, reactants, products, law, local=None, **more):
    """Each side maps species to a stoichiometry, or to the id of one."""

    def side(name, counts):
        values = {x: {"id": n} if isinstance(n, str) else {"stoichiometry": n} for x, n in counts.items()}
        return listed(name, [tag("speciesReference", species=x, constant=False, **v) for x, v in values.items()])

    parameters = listed("LocalParameters", [tag("localParameter", id=k, value=v) for k, v in (local or {}).items()])
    content = side("Reactants", reactants) + side("Products", products) + tag("kineticLaw", math(law) + parameters)
    return "Reactions", tag("reaction", content, id=id, reversible=False, **more)


def event(id, trigger, sets, delay=None, priority=None, initial=True, persistent=True, at_trigger=True):
    content = tag("trigger", math(trigger), initialValue=initial, persistent=persistent)
    content += "".join(tag(name, math(x)) for name, x in (("delay", delay), ("priority", priority)) if x)
    content += listed("EventAssignments", [tag("eventAssignment", math(x), variable=k) for k, x in sets.items()])
    return "Events", tag("event", content, id=id, useValuesFromTriggerTime=at_trigger)


def body(*parts):
    lists = dict.fromkeys(name for name, _ in parts)
    return "".join(listed(name, [text for own, text in parts if own == name]) for name in lists)


def document(*parts, version=2, packages="", inside="", beside="", **attributes):
    namespace = f"http://www.sbml.org/sbml/level3/version{version}/core"
    model = tag("model", body(*parts) + inside, id="m", **attributes)
    heading = '<?xml version="1.0" encoding="UTF-8"?>\n'
    return f'{heading}<sbml xmlns="{namespace}" level="3" version="{version}" {packages}>{model}{beside}</sbml>'
