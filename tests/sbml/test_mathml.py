import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.sbml.support import assign, constant, function, rate, run, variable

X = 0.3
AS_IN_PYTHON = "exp sin cos tan sinh cosh tanh asin acos atan"
VALUES = {
    **{f"{name}(x)": getattr(math, name)(X) for name in AS_IN_PYTHON.split()},
    "sec(x) + 2 * csc(x) + 4 * cot(x)": 1 / math.cos(X) + 2 / math.sin(X) + 4 / math.tan(X),
    "sech(x) + 2 * csch(x) + 4 * coth(x)": 1 / math.cosh(X) + 2 / math.sinh(X) + 4 / math.tanh(X),
    **{f"arc{name}({name}(x))": X for name in ["sec", "csc", "cot", "sech", "csch", "coth", "sinh", "cosh", "tanh"]},
    "ln(x) + 2 * log10(x) + 4 * log(2, x)": math.log(X) + 2 * math.log10(X) + 4 * math.log2(X),
    "root(3, -x) + sqrt(x)": -math.cbrt(X) + math.sqrt(X),
    "ceil(-x) + 2 * floor(-x) + abs(-x)": X - 2,
    "factorial(ceil(20 * x) - 1)": 120,
    "quotient(-1, x)": -3,
    "rem(-1, x)": math.fmod(-1, X),
    "max(x, 2, -1) + min(x, 2, -1)": 1,
    "plus() + times() + plus(x)": 1 + X,
    "and() + 2 * or() + 4 * xor(x > 0, true, x < 1) + 8 * implies(x > 1, false) + 16 * !x": 13,
    "(0 < x < 1) + 2 * (0 < x < 0.2) + 4 * (x == x == 0.3) + 8 * (x != 0.3)": 5,
    "(x > 0) + (x > 0)": 2,
    "piecewise(1, x > 1, 2, x, 3, true)": 2,
    "avogadro / pi / exponentiale": 6.02214179e23 / math.pi / math.e,
    "<cn type='rational'>1<sep/>4</cn>": 0.25,
    "<cn type='e-notation'>1.1<sep/>-7</cn>": 1.1e-7,
    "<apply><log/><cn>100</cn></apply>": 2,
    "<apply><root/><cn>9</cn></apply>": 3,
    "outer(x, 2)": 2 * X + 1,
}


def test_every_operator_has_its_value(load):
    rules = [part for i, formula in enumerate(VALUES) for part in (variable(f"y{i}", 0), rate(f"y{i}", formula))]
    functions = function("outer", "lambda(y, x, inner(x, y) + 1)"), function("inner", "lambda(a, b, a * b)")
    problem = load(*functions, constant("x", X), *rules, variable("z"), assign("z", "piecewise(1, x > 1)"))
    compiled = run(problem, [1], params={"x": [X, X]})
    for found in (problem.rhs(0, problem.u0), compiled.u[0, 0]):
        assert dict(zip(VALUES, found, strict=True)) == pytest.approx(VALUES, rel=1e-12)
    assert np.isnan(compiled["z"]).all()


def _combined(parts):
    """Pairs of a formula and its value, as Python computes it."""
    binary = {
        "({} + {})": lambda a, b: a + b,
        "({} - {})": lambda a, b: a - b,
        "({} * {})": lambda a, b: a * b,
        "({} / (1 + abs({})))": lambda a, b: a / (1 + abs(b)),
        "geq({}, {})": lambda a, b: float(a >= b),
        "({} || !{})": lambda a, b: float(bool(a) or not b),
        "pick({}, {})": lambda a, b: b if a else -b,
        "min({}, {})": min,
    }
    return st.builds(
        lambda form, a, b: (form.format(a[0], b[0]), binary[form](a[1], b[1])),
        st.sampled_from(list(binary)),
        parts,
        parts,
    )


LEAVES = st.sampled_from([("x", 0.5), ("k", -2.0), ("time", 3.0), ("0", 0.0), ("true", 1.0), ("rateOf(x)", -1.0)])


@settings(max_examples=60)
@given(st.recursive(LEAVES, _combined, max_leaves=12))
def test_any_formula_means_what_it_does_in_python(load, pair):
    formula, value = pair
    pick = function("pick", "lambda(test, y, piecewise(y, test, -y))")
    problem = load(pick, variable("x", 0.5), constant("k", 9), variable("y"), rate("x", "k * x"), assign("y", formula))
    assert_allclose(problem.call(problem.outputs["y"], 3.0, problem.u0, {"k": -2.0}), value, 1e-12)
