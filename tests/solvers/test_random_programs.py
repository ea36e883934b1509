"""Random NumPy programs that store, convert, alias and catch, each compared with its graph.

For a longer search, set PROGRAMS in the environment to how many to try.
"""

import math
import os
import re
from unittest import mock

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from solvers.tracing import branches
from tests.solvers.traces import called, graph_of, script, value_of

# Multiples of 1/4, so that sums are exact and comparisons cannot differ by rounding.
POINTS = np.random.default_rng(0).integers([0, -9, -9, -9, -9], 14, (6, 5)) / 4
START = """
def rhs(t, u):
    a, b, c = np.zeros(4), np.arange(4), np.array([True, False, False, True])
    d, x, y = TABLE.copy(), float(t), np.array(0.5)
"""
TYPES = st.sampled_from(["float", "int", "bool"])
NAMES = st.sampled_from("abcdu")
PLACES = st.integers(-4, 3)


def one_of(forms, **parts):
    """One of the `forms`, with its {fields} drawn. A digit after a field's name draws another of the same kind."""

    @st.composite
    def filled(draw):
        class Fields(dict):
            def __missing__(self, name):
                return draw(parts[name.rstrip("2")])

        return draw(st.sampled_from(forms.strip().split("\n"))).strip().replace("|n", "\n").format_map(Fields())

    return filled()


VIEWS = one_of(
    """
    {a}
    {a}[::-1]
    np.flip({a})
    np.asarray({a})
    np.asarray({a}, dtype={type})
    np.atleast_1d({a})
    {a}.reshape(2, 2).ravel()
    {a}.reshape(2, 2).T.ravel()
    {a}.reshape(2, 2).T.ravel('K')
    np.squeeze({a}[None, :, None])
    np.split({a}, 1)[0]
    {a}.astype({type}, copy=False)
    {a}.real
    {a}.view()
    {a}.copy()
    {a}.flatten()
    np.array({a})
    {a}[[0, 1, 2, 3]]
    """,
    a=NAMES,
    type=TYPES,
)
NUMBERS = st.deferred(
    lambda: (
        st.sampled_from(["t", "x", "y", "2", "0.75", "True", "(t > 1)", "(x > 2)"])
        | one_of(
            """
            {v}[{i}]
            ({n} + {n2})
            ({n} - {n2})
            ({n} * {n2})
            ({n} > {n2})
            ({n} // 2)
            (-{n})
            abs({n})
            float({n})
            int({n})
            round({n})
            max({n}, {n2})
            math.floor({n})
            {v}.sum()
            np.sum({v}, dtype={type})
            sum({v})
            {v}.max()
            {v}.any()
            {v}.mean()
            {v}.item({i})
            np.dot({v}, {v2})
            np.argmax({v})
            TABLE[int({n}) % 4]
            LIST[int({n}) % 4]
            {v}[int({n}) % 4]
            ({n} if t > 1.5 else {n2})
            """,
            v=VIEWS | VECTORS,
            n=NUMBERS,
            i=PLACES,
            type=TYPES,
        )
    )
)
VECTORS = st.deferred(
    lambda: (
        VIEWS
        | one_of(
            """
            ({v} + {v2})
            ({v} * {n})
            ({n} - {v})
            ({v} > {n})
            ({v} == {v2})
            ({v} % 3)
            ({v} / 2)
            ({v} ** 2)
            (~{v})
            {v}.astype({type})
            np.array([{n}, {n2}, 1, True])
            np.array([{n}, {n2}, t, x], dtype={type})
            np.add({v}, {v2}, dtype={type}, casting='unsafe')
            np.maximum({v}, {n})
            np.where({v}, {v2}, {n})
            np.clip({v}, 0, {n})
            np.cumsum({v})
            np.cumsum({v}, dtype={type})
            np.diff({v}, prepend={n})
            np.roll({v}, {i})
            np.sort({v})
            np.sign({v})
            np.round({v})
            np.full(4, {n})
            np.full_like({v}, {n})
            np.concatenate([{v}[:2], {v2}[2:]])
            np.append({v}[1:], {n})
            np.pad({v}[:2], 1, constant_values={n})
            np.outer({v}, {v2}).diagonal()
            (np.outer({v}, {v2}) @ {v})
            np.einsum('i,j->i', {v}, {v2})
            np.array({v}.tolist()[2:] * 2)
            """,
            v=VECTORS,
            n=NUMBERS,
            i=PLACES,
            type=TYPES,
        )
    )
)
STATEMENTS = one_of(
    """
    {a} = {v}
    {a} = {view}
    x = {n}
    y += {n}
    {a} += {v}
    {a} *= {n}
    {view}[{i}] = {n}
    {view}[1:3] += {v}[:2]
    {view}[:] = {v}
    {view}[...] = {n}
    {a}[{a2} > {n}] = {n2}
    {a}[u > 0] += {v}[u > 0]
    {a}[int({n}) % 4] = {n2}
    {view}.fill({n})
    {view}.flat[{i}] = {n}
    np.add({v}, {n}, out={view})
    np.multiply({v}, {v2}, out={view}, where={v} > 0, casting='unsafe')
    np.cumsum({v}, out={view})
    np.einsum('i,i->i', {v}, {v2}, out={view})
    np.copyto({view}, {v}, casting='unsafe')
    np.add.at({view}, [0, 0, 3, 1], {v})
    if u[{i}] > {n}: {a}[{i2}] = {n2}
    if 0 < {n} < 2 or not {n2}: x = {n}|nelse: {a}[{i}] += {n}
    if t > 1: x = {n}|nelif u[{i}] > 0: {a} *= 2|nelse: y = {n}
    if {n} > 0: {a} = {a2}; x += 1
    {a}[u < 1] = 2 * u[u < 1] + {a2}[u < 1].sum()
    x = sum(z for z in {v} if z > {n})
    x = [1, x, {n}, 3][int({n2}) % 4]
    x = LIST[int(t)] if t < 2 else {n}
    try: x = LIST[int({n})]|nexcept IndexError: {a}[0] = 3
    try: x = 1 // float({n})|nexcept ZeroDivisionError: x = 5
    """,
    a=NAMES,
    view=VIEWS,
    v=VECTORS,
    n=NUMBERS,
    i=PLACES,
)


def compiled(statements):
    lines = "\n".join([*statements, "return np.concatenate([a, b, c, d, u, [x, y]])"]).split("\n")
    scope = {"np": np, "math": math, "TABLE": np.array([1.5, -2, 0, 4]), "LIST": [1.0, 0.25, -3.0, 2.0]}
    return script(START + "".join(f"    {line}\n" for line in lines), scope)["rhs"]


def results_of(function):
    """None unless Python itself can run it at every point, with numbers that stay exact."""
    try:
        results = [called(function, t, u) for t, *u in POINTS]
    except (TypeError, ValueError, IndexError, OverflowError):
        return None
    return results if np.max(np.abs(results)) < 1e9 else None


@settings(max_examples=int(os.environ.get("PROGRAMS", "100")))
@given(st.lists(STATEMENTS, min_size=3, max_size=8), st.sampled_from([0, branches.FEW_PATHS]))
def test_a_program_and_its_graph_agree(candidates, few_paths):
    statements = []
    for statement in candidates:
        if results_of(compiled([*statements, statement])):
            statements.append(statement)
    assume(statements)
    function = compiled(statements)
    with mock.patch.object(branches, "FEW_PATHS", few_paths):
        try:
            node = graph_of(function, 4)
        except TypeError as error:  # NumPy's own, on a path that none of the points takes
            assume(not re.search("ufunc|numpy boolean|could not be cast", str(error)))
            raise
    for (t, *u), expected in zip(POINTS, results_of(function), strict=True):
        assert_allclose(value_of(node, t, u), expected, rtol=1e-12, err_msg="\n".join(statements))
