"""Scalar expressions as Python text that means the same under TileLang-Ascend's rules for types.

The IR's integers are exact, and are cut to a call's type afterwards. The language's are int32 unless they meet a wider
one, and its `//` and `%` are right only for operands that are not negative.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from compiler.ir.arithmetic import Ranges, as_index, bounds, linear
from compiler.ir.build import ZERO, call, cast, const, constant
from compiler.ir.functions import CONVERSIONS, OPPOSITE
from compiler.ir.nodes import Call, Const, Expr, Load, Var
from compiler.portable.omissions import unsayable
from isa_spec.dtypes import DType
from isa_spec.listing import Location
from isa_spec.numerics import Rounding


class Binds(IntEnum):
    OR, AND, NOT, COMPARISON, BIT_OR, BIT_XOR, BIT_AND, SHIFT, SUM, PRODUCT, SIGN, ATOM = range(12)


_OPERATORS = {
    "add": ("+", Binds.SUM),
    "sub": ("-", Binds.SUM),
    "mul": ("*", Binds.PRODUCT),
    "div": ("/", Binds.PRODUCT),
    "floordiv": ("//", Binds.PRODUCT),
    "floormod": ("%", Binds.PRODUCT),
    "shl": ("<<", Binds.SHIFT),
    "shr": (">>", Binds.SHIFT),
    "and": ("&", Binds.BIT_AND),
    "or": ("|", Binds.BIT_OR),
    "xor": ("^", Binds.BIT_XOR),
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_LOGIC = {"and": Binds.AND, "or": Binds.OR}
_ROUNDERS = {Rounding.RINT: "round", Rounding.FLOOR: "floor", Rounding.CEIL: "ceil", Rounding.TRUNC: "trunc"}


@dataclass(frozen=True)
class Text:
    text: str
    dtype: DType | None
    """None for a literal, which takes the type that it meets."""
    binds: Binds = Binds.ATOM

    def within(self, binds: int) -> str:
        return self.text if self.binds >= binds else f"({self.text})"


def _converted(value: Text, dtype: DType) -> Text:
    if value.dtype is dtype:
        return value
    if dtype in (DType.E4M3, DType.E5M2):
        return Text(f'T.cast({value.text}, "{dtype.long_name}")', dtype)
    return Text(f"T.{dtype.long_name}({value.text})", dtype)


def _infix(left: Text, symbol: str, right: Text, binds: Binds, dtype: DType | None) -> Text:
    return Text(f"{left.within(binds + (binds is Binds.COMPARISON))} {symbol} {right.within(binds + 1)}", dtype, binds)


def _function(name: str, dtype: DType | None, *args: Text) -> Text:
    return Text(f"T.{name}({', '.join(arg.text for arg in args)})", dtype)


def _within(interval: tuple[int, int], dtype: DType) -> bool:
    return dtype.int_range[0] <= interval[0] and interval[1] <= dtype.int_range[1]


class Scalars:
    def __init__(self, element: Callable[[Load], str]) -> None:
        self._element = element
        self.variables: dict[Var, Text] = {}
        self.ranges: Ranges = {}
        self.loc: Location | None = None

    def __call__(self, value: Expr) -> str:
        return self.of(value).text

    def typed(self, value: Expr, dtype: DType) -> str:
        return _converted(self.of(value), dtype).text

    def sum(self, start: Expr, extent: Expr) -> str:
        """Unfolded, so that a reader, and the front end, can see the extent of `start : start + extent`."""
        return self(Call("add", (as_index(start), as_index(extent)), DType.I64))

    def condition(self, value: Expr) -> str:
        return self.of(cast(value, DType.BOOL)).text

    def of(self, value: Expr) -> Text:
        match value:
            case Const():
                return self._constant(value)
            case Var():
                return self.variables[value]
            case Load():
                return Text(self._element(value), value.dtype)
            case Call() if value.function in CONVERSIONS:
                return self.of(self._conversion(value))
            case Call() if value.function in ("cast", "reinterpret", "select"):
                return getattr(self, f"_{value.function}")(value)
            case Call() if value.args[0].type.is_float:
                return self._of_floats(value)
            case Call() if value.dtype is DType.BOOL and value.function not in _COMPARISONS:
                return self._of_truths(value)
            case Call():
                return self._of_integers(value)
        raise unsayable("this expression", self.loc)

    def _constant(self, value: Const) -> Text:
        number, dtype = value.value, value.dtype
        if dtype is DType.BOOL:
            return Text(str(bool(number)), dtype)
        if math.isnan(number):
            return _converted(Text('T.reinterpret("float32", T.int32(0x7FC00000))', DType.F32), dtype)
        sign = Binds.SIGN if repr(number).startswith("-") else Binds.ATOM
        if math.isinf(number):
            return Text(f'{"-" * (number < 0)}T.infinity("{dtype.long_name}")', dtype, sign)
        if dtype.is_float:
            shortest = float(str(dtype.numpy.type(number)))
            return Text(repr(shortest if const(shortest, dtype) == value else float(number)), None, sign)
        literal = Text(repr(number), None, sign)
        if _within((int(number),) * 2, DType.I32):
            return literal
        return _converted(literal, DType.U64 if number >= 1 << 63 else DType.I64)

    def _exactly(self, value: Expr) -> Text:
        return _converted(self.of(value), value.type)

    def _cast(self, value: Call) -> Text:
        (source,), dtype = value.args, value.dtype
        if dtype is DType.BOOL:
            return self.of(Call("ne", (source, const(0, source.type)), dtype))
        if source.type.is_int and dtype is DType.I64 and source.type is not DType.U64:
            return self.of(source)
        return _converted(self._exactly(source) if source.type.is_float else self.of(source), dtype)

    def _reinterpret(self, value: Call) -> Text:
        (source,), dtype = value.args, value.dtype
        if not source.type.is_float and not dtype.is_float:
            return _converted(self.of(source), dtype)
        bits = self._exactly(source) if source.type.is_float else _converted(self.of(source), dtype.raw)
        return Text(f'T.reinterpret("{dtype.long_name}", {bits.text})', dtype)

    def _select(self, value: Call) -> Text:
        condition, *sides = value.args
        if value.dtype is DType.I64:
            texts, dtype = self._in_one_width(sides, False)
        else:
            texts, dtype = [_converted(self.of(side), value.dtype) for side in sides], value.dtype
        return _function("if_then_else", dtype, Text(self.condition(condition), DType.BOOL), *texts)

    def _conversion(self, value: Call) -> Expr:
        """The vector unit's conversions round as they are told, and saturate."""
        (source,), dtype, rounding = value.args, value.dtype, CONVERSIONS[value.function]
        if source.type.is_float and (dtype.is_int or dtype is source.type):
            wide = cast(source, DType.F32)
            cut = call(_ROUNDERS.get(rounding, "trunc"), wide)
            if rounding is Rounding.ROUND:
                half = call("ge", call("abs", call("sub", wide, cut)), const(0.5, DType.F32))
                away = call("select", call("lt", wide, const(0, DType.F32)), call("floor", wide), call("ceil", wide))
                cut = call("select", half, away, cut)
            if dtype.is_float:
                return cast(cut, dtype)
            result = cast(cut, dtype)
            for test, end in zip(("le", "ge"), dtype.int_range, strict=True):
                result = call(
                    "select", call(test, cut, const(float(end), DType.F32)), const(end, dtype), result, dtype=dtype
                )
            return call("select", call("isnan", wide), ZERO, result, dtype=dtype)
        if dtype.is_int:
            for function, own, end in zip(("max", "min"), source.type.int_range, dtype.int_range, strict=True):
                if abs(end) < abs(own):
                    source = call(function, source, const(end, source.type))
            return cast(source, dtype)
        if rounding is not Rounding.RINT and not (source.type.is_float and dtype is DType.F32):
            raise unsayable(f"a scalar conversion to {dtype.long_name} that rounds by {rounding}", self.loc)
        return cast(source, dtype)

    def _of_floats(self, value: Call) -> Text:
        function, dtype = value.function, value.dtype
        if function == "reciprocal":
            return self.of(Call("div", (const(1, dtype), *value.args), dtype))
        args = [self.of(arg) for arg in value.args]
        if all(arg.dtype is None for arg in args):
            args[0] = self._exactly(value.args[0])
        if function in _COMPARISONS:
            return _infix(args[0], _COMPARISONS[function], args[1], Binds.COMPARISON, dtype)
        if function in ("add", "sub", "mul", "div"):
            return _infix(args[0], _OPERATORS[function][0], args[1], _OPERATORS[function][1], dtype)
        if function == "neg":
            return Text(f"-{args[0].within(Binds.ATOM)}", dtype, Binds.SIGN)
        return _function(function, dtype, *args)

    def _of_truths(self, value: Call) -> Text:
        first = value.args[0]
        if value.function == "not" and isinstance(first, Call) and first.function in OPPOSITE:
            if not first.args[0].type.is_float:
                return self.of(Call(OPPOSITE[first.function], first.args, DType.BOOL))
        args = [self.of(cast(arg, DType.BOOL)) for arg in value.args]
        if value.function == "not":
            return Text(f"not {args[0].within(Binds.ATOM)}", DType.BOOL, Binds.NOT)
        if value.function in _LOGIC:
            return _infix(args[0], value.function, args[1], _LOGIC[value.function], DType.BOOL)
        if value.function == "xor":
            return _infix(args[0], "!=", args[1], Binds.COMPARISON, DType.BOOL)
        return self.of(
            cast(Call(value.function, tuple(cast(arg, DType.I32) for arg in value.args), DType.I32), DType.BOOL)
        )

    def _in_one_width(self, args: list[Expr] | tuple[Expr, ...], wide: bool) -> tuple[list[Text], DType]:
        """Integers as int32, or as int64 if they or `wide` ask for that. Each keeps its value."""
        texts = [self.of(arg) for arg in args]
        for at, (arg, text) in enumerate(zip(args, texts, strict=True)):
            if text.dtype not in (None, DType.I32, DType.I64):
                texts[at] = _converted(text, DType.I32 if _within(bounds(arg, self.ranges), DType.I32) else DType.I64)
        if any(text.dtype is DType.I64 for text in texts):
            return texts, DType.I64
        if wide:
            at = next((at for at, text in enumerate(texts) if text.dtype), 0)
            texts[at] = _converted(texts[at], DType.I64)
        return texts, DType.I64 if wide else DType.I32

    def _of_integers(self, value: Call) -> Text:
        function, dtype, args = value.function, value.dtype, value.args
        if function == "popcount":
            return _function(function, dtype, _converted(self.of(args[0]), dtype))
        if function in ("floordiv", "floormod") and any(bounds(arg, self.ranges)[0] < 0 for arg in args):
            return self.of(self._by_truncation(value))
        if DType.U64 in (dtype, *(arg.type for arg in args)):
            texts, width = [_converted(self.of(arg), DType.U64) for arg in args], DType.U64
        else:
            grows = function in ("add", "sub", "mul", "shl", "pow", "neg", "abs")
            overflows = grows and dtype.bits == 64 and not _within(bounds(value, self.ranges), DType.I32)
            shifts_far = function in ("shl", "shr") and bounds(args[1], self.ranges)[1] > 31
            texts, width = self._in_one_width(args, overflows or shifts_far or (grows and dtype is DType.U32))
        if function in _COMPARISONS:
            return _infix(texts[0], _COMPARISONS[function], texts[1], Binds.COMPARISON, dtype)
        if function in ("neg", "not"):
            result = Text(f"{'-' if function == 'neg' else '~'}{texts[0].within(Binds.ATOM)}", width, Binds.SIGN)
        elif function == "add" and (negated := _negated(args[1])) is not None and dtype is DType.I64:
            return self.of(Call("sub", (args[0], negated), dtype))
        elif function == "add" and (negated := _negated(args[0])) is not None and dtype is DType.I64:
            return self.of(Call("sub", (args[1], negated), dtype))
        elif function in _OPERATORS:
            result = _infix(texts[0], _OPERATORS[function][0], texts[1], _OPERATORS[function][1], width)
        else:
            result = _function(function, width, *texts)
        return result if dtype is DType.I64 and width is not DType.U64 else _converted(result, dtype)

    def _by_truncation(self, value: Call) -> Expr:
        (a, b), dtype = value.args, value.dtype
        if (divisor := constant(b) or 0) > 0 and divisor.bit_count() == 1:
            by = ("and", divisor - 1) if value.function == "floormod" else ("shr", divisor.bit_length() - 1)
            return Call(by[0], (a, Const(by[1])), dtype)
        rest = Call("truncmod", (a, b), dtype)
        below = call("lt", rest if bounds(b, self.ranges)[0] > 0 else call("xor", rest, b, dtype=DType.I64), ZERO)
        off = below if bounds(b, self.ranges)[0] > 0 else call("and", call("ne", rest, ZERO), below)
        if value.function == "floormod":
            return Call("add", (rest, call("select", off, b, ZERO, dtype=dtype)), dtype)
        return Call("sub", (Call("truncdiv", (a, b), dtype), cast(off, DType.I32)), dtype)


def _negated(value: Expr) -> Expr | None:
    """`-value`, if that has no minus sign in it."""
    if value.type is not DType.I64:
        return None
    form = linear(value)
    factors = [*form.terms.values(), *([form.offset] if form.offset else [])]
    return (form * -1).to_expr() if factors and all(-(1 << 62) < factor < 0 for factor in factors) else None
