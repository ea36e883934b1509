"""A function's code with each `a[i]` made a call, since a list that it builds itself cannot take a traced index."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType

HOOK = "_traced_subscript"  # the name that the new code calls


class _Rewriter(ast.NodeTransformer):
    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if not isinstance(node.ctx, ast.Load) or any(isinstance(part, ast.Slice) for part in parts):
            return node
        return ast.copy_location(ast.Call(ast.Name(HOOK, ast.Load()), [node.value, node.slice], []), node)


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _functions_in(constant)


@functools.lru_cache(maxsize=16)
def _rewritten_file(name: str, source: str) -> dict[CodeType, CodeType]:
    rewritten = {}
    try:
        trees = ast.parse(source), ast.fix_missing_locations(_Rewriter().visit(ast.parse(source)))
        # A notebook compiles each statement on its own, which can give other code than the whole file does.
        statements = [[ast.Module([statement], []) for statement in tree.body] for tree in trees]
        for pair in [trees, *zip(*statements, strict=True)]:
            old, new = (_functions_in(compile(tree, name, "exec", dont_inherit=True)) for tree in pair)
            rewritten.update(zip(old, new, strict=True))
    except (SyntaxError, ValueError):
        return {}
    return rewritten


def with_subscripts_as_calls(function: FunctionType) -> CodeType:
    """The code as it is, unless its source can be found and still compiles to it."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    return _rewritten_file(code.co_filename, source).get(code, code)
