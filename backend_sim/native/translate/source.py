"""The syntax tree of a loaded function, from a file that may have been edited since."""

import ast
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from backend_sim.native.signatures import bytecode_of, error_at


class SourceFile:
    def __init__(self, path: str) -> None:
        tree = ast.parse(Path(path).read_bytes(), path)
        self._definitions = {
            (node.name, min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])): node
            for node in ast.walk(tree)
            if isinstance(node, ast.FunctionDef)
        }
        module = compile(tree, path, "exec", dont_inherit=True)
        self._bytecode = {(code.co_name, code.co_firstlineno): bytecode_of(code) for code in _nested(module)}

    def definition(self, function: Any) -> ast.FunctionDef:
        code = function.__code__
        position = code.co_name, code.co_firstlineno
        instrumented = not all(map(str.isidentifier, code.co_names))  # as by pytest's rewritten asserts
        if not instrumented and self._bytecode.get(position) != bytecode_of(code):
            raise error_at(function, "its source file has changed since it was imported")
        if position not in self._definitions:
            raise error_at(function, "only a plain `def` can be compiled")
        return self._definitions[position]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
