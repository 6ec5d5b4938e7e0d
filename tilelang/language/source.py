"""A Python function as the front end needs it: its syntax tree, and the names around it."""

import ast
import builtins
import inspect
import linecache
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from tokenize import TokenError
from types import CodeType, FunctionType
from typing import Any

from compiler.errors import CompileError
from isa_spec.listing import Location
from tilelang.language.errors import CompileTypeError
from tilelang.language.expressions import names_in, with_hooks
from tilelang.language.scalars import describe


@dataclass(frozen=True)
class Source:
    function: FunctionType
    tree: ast.FunctionDef
    """With the file's own line numbers, and with expressions ready for `expressions.evaluate`."""
    captured: dict[str, Any]
    """The values that its free names had when it was decorated."""

    @property
    def free_names(self) -> Mapping[str, Any]:
        """Names that had no value then, such as a macro's own, are looked up now."""
        return ChainMap(self.captured, _closure(self.function), self.function.__globals__)

    def location(self, node: ast.stmt | ast.expr | ast.arg) -> Location:
        return Location(self.function.__code__.co_filename, node.lineno)


def read_source(function: Any) -> Source:
    """Read a function that is being decorated. Its free names keep the values that they have now."""
    function = inspect.unwrap(function) if callable(function) else function
    if not isinstance(function, FunctionType):
        raise CompileTypeError(f"expected a function written with def, not {describe(function)}")
    tree = _parse(function)
    mentioned = names_in(tree)
    around: ChainMap[str, Any] = ChainMap(_closure(function), *_enclosing_locals(function.__code__))
    around.maps += [function.__globals__, vars(builtins)]
    captured = {name: around[name] for name in mentioned if name in around}
    return Source(function, with_hooks(tree), captured)


def _parse(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    where = Location(code.co_filename, code.co_firstlineno)
    linecache.checkcache(where.file)
    try:
        lines = inspect.getblock(linecache.getlines(where.file, function.__globals__)[where.line - 1 :])
        indented = lines[0][0].isspace()
        # Dedenting would fail on comments and strings that start further left than the def.
        module = ast.parse("if True:\n" * indented + "".join(lines))
    except (SyntaxError, IndexError, TokenError):
        raise CompileError(
            f"the source of {function.__name__} cannot be read",
            where,
            hint="define kernels in a file or a notebook cell, not through exec, python -c or standard input",
        ) from None
    tree = module.body[0].body[0] if indented else module.body[0]  # type: ignore[attr-defined]
    if not isinstance(tree, ast.FunctionDef) or tree.name != code.co_name:
        raise CompileError(
            f"there is no plain def of {code.co_name} here",
            where,
            hint="a kernel cannot be a lambda or a coroutine; if the file has changed, import it again",
        )
    return ast.increment_lineno(tree, where.line - 1 - indented)


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not assigned yet
            values[name] = cell.cell_contents
    return values


def _enclosing_locals(code: CodeType) -> Iterator[dict[str, Any]]:
    """The variables of the running functions that `code` is written in, innermost first.

    A closure lacks the names that only annotations use, and those that the function itself binds again.
    """
    frame = inspect.currentframe()
    while frame:
        if any(constant is code for constant in frame.f_code.co_consts):
            yield dict(frame.f_locals)
            code = frame.f_code
        frame = frame.f_back
