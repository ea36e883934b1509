"""A model as the lines of text that cubie reads."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from harness.peers.common import Arrays
from harness.peers.equations import FUNCTIONS, traced_rhs, translate
from harness.workload import Unsupported

_SAME_NAME = "sqrt exp log floor sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc abs"
FORMS = {
    **{name: name + "({0})" for name in _SAME_NAME.split()},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("truediv", "/"))},
    **dict.fromkeys(("maximum", "fmax"), "Max({0}, {1})"),
    **dict.fromkeys(("minimum", "fmin"), "Min({0}, {1})"),
    "neg": "-{0}",
    "pow": "{0} ** {1}",
    "atan2": "atan2({0}, {1})",
    "expm1": "exp({0}) - 1",
    "log1p": "log(1 + {0})",
    "log2": "log({0}) * 1.4426950408889634",
    "log10": "log({0}) * 0.4342944819032518",
    "hypot": "sqrt({0} * {0} + {1} * {1})",
    "where": "Piecewise(({1}, {0}), ({2}, True))",
}
TESTS = {"lt": "{0} < {1}", "le": "{0} <= {1}", "and": "{0} & {1}", "or": "{0} | {1}", "not": "~{0}"}


class _Number(str):
    pass


class _Sum(str):
    pass


class _Test(str):
    pass


def _bracketed(text: Any) -> Any:
    return f"({text})" if isinstance(text, _Sum | _Test) else text


def numbered(prefix: str, count: int) -> list[str]:
    """cubie orders its arrays by name, so these sort as they are numbered."""
    return [f"{prefix}{index:0{len(str(count))}}" for index in range(count)]


def write_equations(arrays: Arrays) -> list[str]:
    return _from_trace(arrays) if arrays.from_file or arrays.has_mass else _from_symbols(arrays)


def _from_trace(arrays: Arrays) -> list[str]:
    """A line for each product or function, and for each state.

    Sums stay within the lines that use them: cubie takes a linear line for a constraint, and may make the model a DAE.
    So do comparisons, since it has no Booleans.
    """
    lines: list[str] = []

    def operation(name: str, *operands: Any) -> str:
        if name == "const" and not np.ndim(operands[0]):
            return _Number(f"({operands[0].item()!r})")
        if name in ("add", "sub"):  # no brackets round the left, which in a long sum would nest too deeply to parse
            left, right = operands
            return _Sum(f"{left} {'+' if name == 'add' else '-'} {_bracketed(right)}")
        is_linear = name == "neg" or (name == "mul" and any(isinstance(x, _Number) for x in operands))
        if name in TESTS:
            return _Test(TESTS[name].format(*map(_bracketed, operands)))
        if name == "cast" and operands[1] is np.float64:
            if not isinstance(operands[0], _Test):
                return cast(str, operands[0])
            form = "Piecewise((1.0, {0}), (0.0, True))"
        elif not (form := FORMS.get(name, "")):
            raise Unsupported(f"cubie's equations have no {'tables' if name in ('const', 'take') else name}")
        if is_linear:
            return _Sum(form.format(*map(_bracketed, operands)))
        lines.append(f"w{len(lines)} = {form.format(*map(_bracketed, operands))}")
        return f"w{len(lines) - 1}"

    states, swept = numbered("u", arrays.states), dict(zip(arrays.swept, numbered("p", len(arrays.swept)), strict=True))
    slopes = traced_rhs(arrays).evaluate("t", states, swept, operation)
    sides = [f"d{state}" for state in states]
    if (mass := arrays.inspection.mass) is not None:
        terms = (
            [x if m == 1 else f"({m!r}) * {x}" for m, x in zip(row, sides, strict=True) if m] for row in mass.tolist()
        )
        sides = [" + ".join(side) or "0" for side in terms]
    return lines + [f"{side} = {slope}" for side, slope in zip(sides, slopes, strict=True)]


def _from_symbols(arrays: Arrays) -> list[str]:
    """By calling the model with SymPy's symbols."""
    import sympy

    helpers: dict[Any, Any] = {}

    def named(expression: Any) -> Any:
        return helpers.setdefault(expression, sympy.Symbol(f"w{len(helpers)}"))

    def divides_twice(term: Any) -> bool:
        return bool(term.is_Mul and sum(bool(f.is_Pow and f.exp.is_negative) for f in term.args) > 1)

    # Functions and denominators get lines of their own, or a / (r * sqrt(r)) would become a power or two divisions.
    def elementwise(name: str) -> Any:
        return np.frompyfunc(lambda x: named(getattr(sympy, name)(x)), 1, 1)

    library = SimpleNamespace(**vars(np) | {name: elementwise(name) for name in FUNCTIONS})
    states = numbered("u", arrays.states)
    swept = dict(zip(arrays.swept, sympy.symbols(numbered("p", len(arrays.swept))), strict=True))
    model = translate(vars(arrays.problem)["rhs"], arrays.shared, library, lambda array: array)
    with sympy.core.parameters.distribute(False):
        slopes = [
            sympy.sympify(slope).replace(divides_twice, lambda term: sympy.numer(term) / named(sympy.denom(term)))
            for slope in model(sympy.Symbol("t"), np.array(sympy.symbols(states)), swept)
        ]
        sides = zip([*helpers.values(), *(f"d{state}" for state in states)], [*helpers, *slopes], strict=True)
        # SymPy prints 15 digits, which do not always give the same float64 back.
        return [
            f"{left} = {right.xreplace({x: sympy.Float(x, 17) for x in right.atoms(sympy.Float)})}"
            for left, right in sides
        ]
