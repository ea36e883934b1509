"""Rewrites a function's source where Python gives traced values no say: in subscripts of its lists, and in `if`.

It is done only for a model that needs it. The calls that it inserts are to `HOOKS`.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import linecache
import math
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from solvers.compiling import ONE_AT_A_TIME
from solvers.tracing import indexing, merging

_PREFIX = "_traced_"
_FUNCTIONS: tuple[Any, ...] = (indexing.subscript, indexing.contains, indexing.getter, merging.assign)
_FUNCTIONS += (merging.begin, merging.enter, merging.end, merging.is_guarded)
HOOKS = {_PREFIX + hook.__name__: hook for hook in _FUNCTIONS}
HOOKS |= {f"{_PREFIX}locals": locals, f"{_PREFIX}unset": merging.UNSET}

_PURE_NAMES = "abs min max float int round len sum power sign maximum minimum clip heaviside mod dot square interp"
_PURE_FUNCTIONS = {*dir(math), *_PURE_NAMES.split(), "arctan", "arctan2", "arcsin", "arccos"}
_PURE_NODES = (ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.BinOp)
_PURE_NODES += (ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call)  # type: ignore[assignment]
_IN_PLACE = {ast.Add: "iadd", ast.Sub: "isub", ast.Mult: "imul", ast.Div: "itruediv"}


def _expression(value: Any) -> ast.expr:
    return value if isinstance(value, ast.expr) else ast.Constant(value)


def _hook(name: str, *args: Any) -> ast.Call:
    return ast.Call(ast.Name(_PREFIX + name, ast.Load()), list(map(_expression, args)), [])


class _Subscripts(ast.NodeTransformer):
    """Lets a traced value be an index or a key."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_get = node.attr == "get" and isinstance(node.ctx, ast.Load)
        return ast.copy_location(_hook("getter", node.value), node) if is_get else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Compare(key, [ast.In() | ast.NotIn() as op], [container]):
                found = ast.copy_location(_hook("contains", key, container), node)
                return found if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), found)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if not isinstance(node.ctx, ast.Load) or any(isinstance(part, ast.Slice) for part in parts):
            return node
        return ast.copy_location(_hook("subscript", node.value, node.slice), node)


def _is_pure(*expressions: ast.AST) -> bool:
    """Whether evaluating them where Python would not can change nothing."""
    for node in (node for expression in expressions for node in ast.walk(expression)):
        if isinstance(node, ast.expr) and not isinstance(node, _PURE_NODES):
            return False
        if isinstance(node, ast.Call):
            module, _, name = ast.unparse(node.func).rpartition(".")
            if node.keywords or name not in _PURE_FUNCTIONS or module not in ("", "np", "numpy", "math"):
                return False
    return True


def _is_mergeable(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(test, body, orelse):
            return _is_pure(test) and all(map(_is_mergeable, body + orelse))
        case ast.Assign([ast.Name() | ast.Subscript() as target], value):
            return _is_pure(target, value)
        case ast.AugAssign(target, op, value):
            return type(op) in _IN_PLACE and _is_pure(target, value)
    return isinstance(statement, ast.Pass)


def _choice(test: ast.expr, yes: Any, no: Any) -> ast.expr:
    sides = (
        ast.IfExp(_hook("enter", side), _expression(x), _expression(None)) for side, x in ((True, yes), (False, no))
    )
    return _hook("end", _hook("begin", test), *sides)


def _returns_as_choices(body: list[ast.stmt]) -> list[ast.stmt]:
    """`if test: return a`, and then `return b`, as `return a if test else b`."""
    rest: list[ast.stmt] = []
    for statement in reversed(body):
        if isinstance(statement, ast.If):
            returned = [following for following in rest[:1] if isinstance(following, ast.Return)]
            match _returns_as_choices(statement.body), _returns_as_choices(statement.orelse + returned):
                case [ast.Return(ast.expr() as yes)], [ast.Return(ast.expr() as no), *_] if _is_pure(yes, no):
                    choice = ast.Return(ast.IfExp(statement.test, yes, no))
                    statement, rest = ast.copy_location(choice, statement), []
        rest = [statement, *rest]
    return rest


class _Choices(ast.NodeTransformer):
    """Makes simple choices compute both sides, for `merging` to select from."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if any(isinstance(inner, (ast.Global, ast.Nonlocal)) for inner in ast.walk(node)):
            return node
        node.body = _returns_as_choices(node.body)
        return self.generic_visit(node)

    def _test(self, test: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        match test:
            case ast.Compare(left, [op, *ops], [middle, *rest]) if ops and _is_pure(middle, *rest):
                halves = ast.Compare(left, [op], [middle]), ast.Compare(copy.deepcopy(middle), ops, rest)
                return self._test(ast.BoolOp(ast.And(), [ast.copy_location(half, test) for half in halves]))
            case ast.BoolOp(op, [first, *rest]) if _is_pure(*rest):
                others = _choice(self._test(ast.BoolOp(op, rest) if rest[1:] else rest[0]), True, False)
                return _choice(self._test(first), *((others, False) if isinstance(op, ast.And) else (True, others)))
            case ast.UnaryOp(ast.Not(), operand):
                return _choice(self._test(operand), False, True)
        rewritten: ast.expr = self.visit(test)
        return rewritten

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _is_pure(node.body, node.orelse):
            return self.generic_visit(node)
        return _choice(self._test(node.test), self.visit(node.body), self.visit(node.orelse))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(
                ast.Name("sum"), [ast.GeneratorExp(term, [*_, loop]) | ast.ListComp(term, [*_, loop]) as terms]
            ):
                if len(loop.ifs) == 1 and _is_pure(term, *loop.ifs):
                    terms.elt = ast.IfExp(loop.ifs.pop(), term, ast.Constant(0))
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        if isinstance(node.test, ast.Constant):
            return self.generic_visit(node)
        if not all(map(_is_mergeable, node.body + node.orelse)):
            test, node.test = self._test(node.test), ast.Constant(True)
            self.generic_visit(node)
            node.test = test
            return node
        statements: list[ast.stmt] = [ast.Expr(_hook("begin", self._test(node.test)))]
        for side, body in ((True, node.body), (False, node.orelse)):
            if body:
                statements.append(ast.If(_hook("enter", side), [new for old in body for new in self._guarded(old)], []))
        return [ast.copy_location(statement, node) for statement in (*statements, ast.Expr(_hook("end")))]

    def _guarded(self, statement: ast.stmt) -> list[ast.stmt]:
        match statement:
            case ast.Assign([target], value):
                old: ast.expr = _loaded(target)
                unset = ast.Name(f"{_PREFIX}unset", ast.Load())
                if isinstance(target, ast.Name):
                    old = ast.Call(
                        ast.Attribute(_hook("locals"), "get", ast.Load()), [ast.Constant(target.id), unset], []
                    )
                new = _hook("assign", ast.IfExp(_hook("is_guarded"), old, unset), self.visit(value))
            case ast.AugAssign(target, op, value):
                new = _hook("assign", _loaded(target), self.visit(value), _IN_PLACE[type(op)])
            case _:
                visited = self.visit(statement)
                return visited if isinstance(visited, list) else [visited]
        return [ast.copy_location(ast.Assign([target], new), statement)]


def _loaded(target: Any) -> ast.expr:
    loaded: ast.expr = copy.copy(target)
    loaded.ctx = ast.Load()  # type: ignore[attr-defined]
    return loaded


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _functions_in(constant)


@functools.lru_cache(maxsize=16)
def _rewritten_file(name: str, source: str, with_choices: bool) -> dict[CodeType, CodeType]:
    try:
        original, tree = ast.parse(source), ast.parse(source)
    except SyntaxError:
        return {}
    changed = [_rewritten([statement], with_choices) for statement in tree.body]
    pairs = [(original.body, [new for statements in changed for new in statements])]
    # A notebook compiles each statement on its own, which can give other code than the whole file does.
    pairs += [([old], new) for old, new in zip(original.body, changed, strict=True)]
    rewritten: dict[Any, Any] = {}
    for pair in pairs:
        with contextlib.suppress(SyntaxError):
            old, new = (list(_functions_in(compile(ast.Module(x, []), name, "exec", dont_inherit=True))) for x in pair)
            if [(code.co_name, code.co_freevars) for code in old] == [(code.co_name, code.co_freevars) for code in new]:
                rewritten.update(zip(old, new, strict=True))
    return rewritten


def _rewritten(statements: list[ast.stmt], with_choices: bool) -> list[ast.stmt]:
    module = ast.Module(statements, [])
    module = _Subscripts().visit(_Choices().visit(module) if with_choices else module)
    return ast.fix_missing_locations(module).body


def rewritten_code(function: FunctionType, with_choices: bool) -> CodeType:
    """The code as it is, unless its source can be found and still compiles to it."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    with ONE_AT_A_TIME.held:  # Python 3.11's parser is not safe from several threads
        return _rewritten_file(code.co_filename, source, with_choices).get(code, code)
