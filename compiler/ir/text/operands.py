"""Text to expressions, views and options, under a kernel's declarations."""

import json
from enum import StrEnum
from typing import Any, TypeVar

from lark import Token, Tree

from compiler.ir.build import FALSE, ONE, TRUE, ZERO, const, constant, whole
from compiler.ir.functions import FUNCTIONS
from compiler.ir.nodes import Address, Argument, Buffer, Call, Const, Expr, Lanes, Load, Spread, Var, View
from compiler.ir.text.spelling import INFIX, OPTIONS, PREFIX, default_type
from isa_spec.dtypes import DType
from isa_spec.errors import excerpt, unknown

_E = TypeVar("_E", bound=StrEnum)
_BY_INFIX = {sign: function for function, (sign, _) in INFIX.items()}
_BY_PREFIX = {sign: function for function, sign in PREFIX.items()}
_LITERALS = {"True": TRUE, "False": FALSE}
_LONGEST_NUMBER = 400


class Unreadable(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        self.message, self.line = message, line


def items(tree: Any) -> list[Any]:
    """The children of a rule that may have been left out."""
    return [] if tree is None else tree.children


def read_string(token: str) -> str:
    try:
        return str(json.loads(token, strict=False))
    except ValueError:
        raise Unreadable(f"bad escape in {excerpt(token)}") from None


def read_name(token: str) -> str:
    return read_string(token[1:]) if token.startswith("$") else str(token)


def choose(kind: type[_E], word: str) -> _E:
    if word not in list(kind):
        raise Unreadable(unknown(kind.__name__.lower(), str(word), list(kind)))
    return kind(str(word))


def _number(tree: Any) -> int | float | None:
    """The value of a literal, which may have a sign."""
    match tree:
        case Tree(data="prefix", children=["-", Tree(data="number" | "name") as magnitude]):
            value = _number(magnitude)
            return None if value is None else -value
        case Tree(data="number", children=[str(digits)]):
            if len(digits) > _LONGEST_NUMBER or (digits.isdigit() and int(digits) >= 1 << 64):
                raise Unreadable(f"{excerpt(digits)} is too large")
            return int(digits) if digits.isdigit() else float(digits)
        case Tree(data="name", children=[str(word)]) if word in ("inf", "nan"):
            return float(word)
    return None


def _call(function: str, args: tuple[Expr, ...], dtype: DType | None = None) -> Call:
    if function not in FUNCTIONS:
        raise Unreadable(unknown("function", function, FUNCTIONS))
    if len(args) != FUNCTIONS[function].arity:
        raise Unreadable(f"{function} takes {FUNCTIONS[function].arity} arguments, not {len(args)}")
    return Call(function, args, dtype or default_type(function, args))


class Operands:
    def __init__(self) -> None:
        self._declared: dict[str, Var | Buffer] = {}

    def declare(self, named: Var | Buffer) -> None:
        if self._declared.setdefault(named.name, named) is not named:
            raise Unreadable(f"{excerpt(named.name)} is declared twice")

    def named(self, token: Token) -> Var | Buffer:
        name = read_name(token)
        if name not in self._declared:
            raise Unreadable(unknown("name", name, self._declared))
        return self._declared[name]

    def variable(self, token: Token) -> Var:
        if isinstance(named := self.named(token), Var):
            return named
        raise Unreadable(f"{excerpt(token)} is a buffer, where a variable is needed")

    def buffer(self, token: Token) -> Buffer:
        if isinstance(named := self.named(token), Buffer):
            return named
        raise Unreadable(f"{excerpt(token)} is a variable, where a buffer is needed")

    def exprs(self, tree: Any) -> tuple[Expr, ...]:
        return tuple(map(self.expr, items(tree)))

    def expr(self, tree: Any) -> Expr:
        if (number := _number(tree)) is not None:
            return const(number, DType.I64 if isinstance(number, int) else DType.F32)
        match tree:
            case Tree(data="infix", children=[left, str(sign), right]):
                return _call(_BY_INFIX[sign], (self.expr(left), self.expr(right)))
            case Tree(data="prefix", children=[str(sign), operand]):
                return _call(_BY_PREFIX[sign], (self.expr(operand),))
            case Tree(data="call", children=[str(callee), args]):
                return self._application(str(callee), items(args))
            case Tree(data="name", children=[Token() as name]):
                named = _LITERALS.get(name) or self.named(name)
                return Lanes(whole(named)) if isinstance(named, Buffer) else named
            case Tree(data="subscript", children=[Token() as name, *axes]):
                if any(axis and axis.data in ("span", "run") for axis in items(tree)[1:]):
                    return Lanes(self.view(tree))
                return Load(self.buffer(name), tuple(self.expr(axis) for axis in axes if axis))
        raise Unreadable("expected a value")

    def _application(self, callee: str, args: list[Any]) -> Expr:
        if callee in list(DType):
            number = _number(args[0]) if len(args) == 1 else None
            if number is None:
                raise Unreadable(f"{callee}(...) takes a number; a conversion is written cast.{callee}(...)")
            return const(number, DType(callee))
        if callee in list(Spread) and len(args) == 1:
            return Lanes(self.view(args[0]), Spread(callee))
        function, dot, dtype = callee.partition(".")
        return _call(function, tuple(map(self.expr, args)), choose(DType, dtype) if dot else None)

    def view(self, tree: Any) -> View:
        if tree.data not in ("name", "subscript"):
            raise Unreadable("expected a buffer or a slice of one")
        buffer, axes = self.buffer(tree.children[0]), [axis for axis in tree.children[1:] if axis]
        if tree.data == "name":
            return whole(buffer)
        if len(axes) != len(buffer.shape):
            raise Unreadable(f"{buffer.name} has {len(buffer.shape)} axes, not {len(axes)}")
        bounds = [self._axis(axis, size) for axis, size in zip(axes, buffer.shape, strict=True)]
        return View(buffer, tuple(origin for origin, _ in bounds), tuple(extent for _, extent in bounds))

    def _axis(self, tree: Any, size: Expr) -> tuple[Expr, Expr]:
        if tree.data not in ("span", "run"):
            return self.expr(tree), ONE
        first, second = (bound and self.expr(bound) for bound in tree.children)
        if tree.data == "run":
            return first, second
        if first is None:
            return ZERO, second or size
        start, stop = constant(first), constant(second or size)
        if start is None or stop is None:
            raise Unreadable("a slice with run-time bounds is written `origin +: extent`")
        return first, Const(stop - start)

    def argument(self, tree: Any) -> Argument:
        if isinstance(tree, Token):
            return read_string(tree)
        value = self.expr(tree)
        return value.view if isinstance(value, Lanes) and value.spread is Spread.FLAT else value

    def address(self, tree: Any) -> Address:
        match tree:
            case Tree(data="name", children=[Token() as name]):
                return Address(self.buffer(name), ZERO)
            case Tree(data="subscript", children=[Token() as name, offset]):
                return Address(self.buffer(name), self.expr(offset))
        raise Unreadable("an address is written `buffer` or `buffer[bytes]`")

    def integer(self, tree: Any) -> int:
        if not isinstance(number := _number(tree), int):
            raise Unreadable("expected an integer")
        return number

    def options(self, kind: type, tree: Any) -> dict[str, Any]:
        given = {}
        for name, value in map(items, items(tree)):
            if name not in OPTIONS[kind]:
                raise Unreadable(unknown("option", str(name), OPTIONS[kind]))
            given[str(name)] = self._option(OPTIONS[kind][name], value)
        return given

    def _option(self, field: Any, tree: Any) -> Any:
        wanted = field.type.removesuffix(" | None")
        if wanted == "int":
            return self.integer(tree)
        if wanted == "Expr":
            return self.expr(tree)
        if wanted == "tuple[Expr, ...]":
            if tree is None or tree.data != "exprs":
                raise Unreadable(f"{field.name} takes a list in brackets")
            return self.exprs(tree)
        word = tree.children[0] if tree and tree.data == "name" else None
        if wanted == "bool" and (tree is None or word in _LITERALS):
            return word != "False"
        if word is None or wanted == "bool":
            raise Unreadable(f"{field.name} takes a {wanted.lower()}")
        if wanted == "str":
            return str(word)
        if isinstance(field.default, StrEnum):
            return choose(type(field.default), word)
        return self.buffer(word) if wanted == "Buffer" else self.variable(word)
