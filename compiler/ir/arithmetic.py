"""Integer expressions as sums of terms: their normal form, their bounds and their alignment."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import TypeAlias

from compiler.ir.build import FALSE, TRUE, call, constant, expr
from compiler.ir.nodes import Call, Const, Expr, Var
from isa_spec.dtypes import DType
from isa_spec.numerics import wrap

Interval: TypeAlias = tuple[int, int]
Ranges: TypeAlias = Mapping[Expr, Interval]
"""What is known of some variables: the least and greatest value of each."""

_UNKNOWN: Ranges = {}


@dataclass(frozen=True)
class Linear:
    """`offset` plus each term times its factor. A term is any expression that is not itself such a sum."""

    terms: Mapping[Expr, int]
    offset: int = 0

    def __add__(self, other: Linear) -> Linear:
        terms = dict(self.terms)
        for term, factor in other.terms.items():
            terms[term] = terms.get(term, 0) + factor
        return Linear({term: factor for term, factor in terms.items() if factor}, self.offset + other.offset)

    def __mul__(self, scale: int) -> Linear:
        return Linear({term: factor * scale for term, factor in self.terms.items() if scale}, self.offset * scale)

    def __sub__(self, other: Linear) -> Linear:
        return self + other * -1

    def to_expr(self) -> Expr:
        result: Expr | None = None
        offset = wrap(self.offset)
        for term, factor in sorted(self.terms.items(), key=lambda item: (item[1] < 0, -abs(item[1]), _order(item[0]))):
            scaled = term if abs(factor) == 1 else Call("mul", (term, Const(wrap(abs(factor)))), DType.I64)
            if result is None and factor < 0:
                result, offset = Const(offset), 0
            result = scaled if result is None else Call("add" if factor > 0 else "sub", (result, scaled), DType.I64)
        if result is None:
            return Const(offset)
        return Call("add" if offset > 0 else "sub", (result, Const(wrap(abs(offset)))), DType.I64) if offset else result


@lru_cache(maxsize=1 << 14)
def _order(term: Expr) -> str:
    """A key that sorts terms the same way in every process."""
    if isinstance(term, Call):
        return f"{term.function}({','.join(map(_order, term.args))})"
    return term.name if isinstance(term, Var) else repr(term)


@lru_cache(maxsize=1 << 16)
def linear(value: Expr) -> Linear:
    if isinstance(value, Const):
        return Linear({}, int(value.value))
    if isinstance(value, Call) and value.dtype is DType.I64 and value.function in ("add", "sub", "mul"):
        a, b = map(linear, value.args)
        if value.function != "mul":
            return a + b if value.function == "add" else a - b
        if not a.terms or not b.terms:
            return b * a.offset if b.terms else a * b.offset
    return Linear({value: 1})


@lru_cache(maxsize=1 << 16, typed=True)
def _in_normal_form(function: str, left: Expr | int, right: Expr | int) -> Expr:
    return linear(Call(function, (expr(left), expr(right)), DType.I64)).to_expr()


def index_op(function: str, left: Expr | int, right: Expr | int, ranges: Ranges = _UNKNOWN) -> Expr:
    """Exact `add`, `sub`, `mul`, `floordiv`, `floormod`, `min` or `max`, as simple as `ranges` lets it be."""
    if function in ("add", "sub", "mul"):
        return _in_normal_form(function, left, right)
    a, b = expr(left), expr(right)
    if function in ("min", "max"):
        low, high = bounds(a - b, ranges)
        if high <= 0 or low >= 0:
            return a if (high <= 0) == (function == "min") else b
        return Call(function, (a, b), DType.I64)
    divisor = constant(b)
    if divisor is None or divisor <= 0:
        return call(function, a, b, dtype=DType.I64)
    whole = linear(a)
    multiples = Linear({t: f // divisor for t, f in whole.terms.items() if f % divisor == 0})
    if whole.offset % divisor == 0:
        multiples += Linear({}, whole.offset // divisor)
    rest = (whole - multiples * divisor).to_expr()
    low, high = bounds(rest, ranges)
    if low // divisor == high // divisor:
        return multiples.to_expr() + low // divisor if function == "floordiv" else rest - low // divisor * divisor
    result = Call(function, (rest, b), DType.I64)
    return multiples.to_expr() + result if function == "floordiv" else result


def minimum(a: Expr | int, b: Expr | int, ranges: Ranges = _UNKNOWN) -> Expr:
    return index_op("min", a, b, ranges)


def maximum(a: Expr | int, b: Expr | int, ranges: Ranges = _UNKNOWN) -> Expr:
    return index_op("max", a, b, ranges)


def ceil_div(a: Expr | int, b: Expr | int) -> Expr:
    return (expr(a) + b - 1) // b


def product(values: Iterable[Expr | int]) -> Expr:
    return reduce(lambda a, b: a * b, values, expr(1))


def compare(test: str, left: Expr | int, right: Expr | int, ranges: Ranges = _UNKNOWN) -> Expr:
    """A comparison of integers, decided here if their bounds decide it."""
    a, b = expr(left), expr(right)
    low, high = bounds(a - b, ranges)
    apart, same = low > 0 or high < 0, low == high == 0
    always, never = {
        "lt": (high < 0, low >= 0),
        "le": (high <= 0, low > 0),
        "gt": (low > 0, high <= 0),
        "ge": (low >= 0, high < 0),
        "eq": (same, apart),
        "ne": (apart, same),
    }[test]
    return TRUE if always else FALSE if never else call(test, a, b)


def all_of(conditions: Iterable[Expr]) -> Expr:
    kept = [condition for condition in dict.fromkeys(conditions) if condition != TRUE]
    return FALSE if FALSE in kept else reduce(lambda a, b: call("and", a, b), kept) if kept else TRUE


def any_of(conditions: Iterable[Expr]) -> Expr:
    kept = [condition for condition in dict.fromkeys(conditions) if condition != FALSE]
    return TRUE if TRUE in kept else reduce(lambda a, b: call("or", a, b), kept) if kept else FALSE


def bounds(value: Expr, ranges: Ranges = _UNKNOWN) -> Interval:
    """The least and greatest value of an integer or bool expression."""
    if isinstance(value, Const):
        return int(value.value), int(value.value)
    if value in ranges:
        return ranges[value]
    least, greatest = value.type.int_range
    if isinstance(value, Call) and not any(arg.type.is_float for arg in value.args):
        interval = _call_bounds(value, [bounds(arg, ranges) for arg in value.args])
        if interval and least <= interval[0] and interval[1] <= greatest:
            return interval
    return least, greatest


def _call_bounds(value: Call, args: list[Interval]) -> Interval | None:
    if value.function == "cast":
        return args[0]
    if value.function == "select":
        return min(args[1][0], args[2][0]), max(args[1][1], args[2][1])
    if len(args) != 2:
        return None
    (a0, a1), (b0, b1) = args
    match value.function:
        case "add":
            return a0 + b0, a1 + b1
        case "sub":
            return a0 - b1, a1 - b0
        case "mul":
            corners = a0 * b0, a0 * b1, a1 * b0, a1 * b1
            return min(corners), max(corners)
        case "min":
            return min(a0, b0), min(a1, b1)
        case "max":
            return max(a0, b0), max(a1, b1)
        case "floordiv" if b0 > 0:
            return min(a0 // b0, a0 // b1), max(a1 // b0, a1 // b1)
        case "floordiv" | "shr" if b0 >= 0 and a0 >= 0:
            return 0, a1
        case "shr" if 0 <= b0 == b1 < 64:
            return a0 >> b0, a1 >> b0
        case "truncdiv" if b0 > 0:
            return min(a0 // b0, 0), max(a1 // b0, 0)
        case "truncmod" if b0 > 0:
            return 0 if a0 >= 0 else 1 - b1, b1 - 1
        case "floormod" if b0 > 0:
            return 0, min(b1 - 1, a1) if a0 >= 0 else b1 - 1
        case "floormod" if b0 >= 0 and a0 >= 0:
            return 0, a1
        case "and" if a0 >= 0 or b0 >= 0:
            return 0, min(high for low, high in args if low >= 0)
        case "or" | "xor" if a0 >= 0 and b0 >= 0:
            return 0, (1 << max(a1, b1).bit_length()) - 1
    return None


def factor_of(value: Expr) -> int:
    """A number that always divides `value`; 0 if the value is 0."""
    form = linear(value)
    return math.gcd(form.offset, *(factor * _term_factor(term) for term, factor in form.terms.items()))


def _term_factor(term: Expr) -> int:
    if not isinstance(term, Call) or not all(arg.type.is_int for arg in term.args[-2:]) or term.dtype is DType.BOOL:
        return 1
    if term.function in ("min", "max", "select", "floormod"):
        return math.gcd(*map(factor_of, term.args[-2:]))
    if term.function in ("mul", "cast") and term.dtype.is_int:
        return math.gcd(math.prod(map(factor_of, term.args)), 1 << term.dtype.bits)  # what survives wrapping
    return 1


def divides(divisor: int, value: Expr | int) -> bool:
    return factor_of(expr(value)) % divisor == 0


def as_index(value: Expr) -> Expr:
    """An integer expression as an index, whose sums and products are exact rather than 32-bit."""
    if isinstance(value, Const):
        return Const(int(value.value))
    if isinstance(value, Call) and value.dtype in (DType.I32, DType.I64):
        if value.function in ("add", "sub", "mul"):
            return index_op(value.function, *map(as_index, value.args))  # type: ignore[arg-type]
        if value.function == "neg":
            return 0 - as_index(value.args[0])
        if value.function == "cast" and value.args[0].type.is_int:
            return as_index(value.args[0])
    return value
