import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import hyp1f1

from problems.network.expressions import parse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1-2-3", -4),
        ("8/4/2", 1),
        ("2+3*a", 8),
        ("-a^2", -4),
        ("a^-1*4", 2),
        ("2^3^2", 512),
        ("a**3", 8),
        ("1.5e-1+.5+2.+1E1", 12.65),
        ("ln(_e)+log10(1000)+log2(8)", 7),
        ("cos(_pi)*abs(-a)*sqrt(9)", -6),
        ("min(3,a,5)+max(1,a)+sum(1,2,3)+avg(1,3)", 12),
        ("if(a>1&&a<=2,10,20)", 10),
        ("if(a==1||a!=2,10,20)", 20),
        ("(a>1)+(a>=2)", 2),
        ("a()", 2),
        ("!a+~0", 1),
        ("rint(2.5)+rint(-2.5)+rint(0.4)", 1),
        ("sinh(asinh(a))+cosh(acosh(a))+tanh(atanh(0.5))", 4.5),
        ("tfun([-1, 3],[-10,1e1],a)+tfun([0,1],[5,7],a)", 12),
        ("tfun([0,2,3],[1,0.1,5],a,method=>'step')+tfun([3,4],[1,2],a,method=>\"step\")", 1.1),
        ("+".join(["a"] * 5000), 10000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values(text, value):
    assert parse(text).evaluate({"a": 2.0}) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found the end"),
        ("1+", "found the end"),
        ("(1", r"expected '\)'"),
        ("1)", r"found '\)'"),
        ("2 a", "found 'a'"),
        ("a.real", r"found '\.'"),
        ("a[0]", r"found '\['"),
        ("print(1)", "unknown name 'print'"),
        ("exp(1,2)", "takes 1 argument"),
        ("tfun([1,1],[2,3],a)", "increasing order"),
        ("tfun([1,2],[2,3],a,method=>'cubic')", "'linear' or 'step'"),
        ("tfun([1,2", "expected ']'"),
        ("log(2)", "write ln or log10"),
        pytest.param("(" * 5000 + "1" + ")" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(-40, -1), st.floats(1, 50), st.floats(-500, 0))
def test_mratio_is_the_ratio_of_kummers_functions(a, b, z):
    ratio = parse("mratio(a,b,z)").evaluate({"a": a, "b": b, "z": z})
    assert ratio == pytest.approx(hyp1f1(a + 1, b + 1, z) / hyp1f1(a, b, z), rel=1e-9)


def _combine(parts):
    return st.tuples(parts, st.sampled_from("+-*"), parts, st.sampled_from(["{}", "({})", "-({})"])).map(
        lambda p: p[3].format(p[0] + p[1] + p[2])
    )


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.recursive(st.integers(0, 9).map(str), _combine, max_leaves=10))
def test_precedence_agrees_with_python(text):
    assert math.isclose(parse(text).evaluate({}), eval(text))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*"()+-*/^,.<=&!'٣ ", "a", "1", "e", "if(", "min(", "&&"]), max_size=8).map("".join))
def test_any_text_gives_a_number_or_a_value_error(text):
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        expression = parse(text)
        assert np.ndim(expression.evaluate(dict.fromkeys(expression.names, 1.0))) == 0
