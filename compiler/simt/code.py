"""Thread instructions on as many registers as they like, and the choice of them for each expression.

A register holds a value exactly, whatever the type that made it. Integer work is done in 32 bits wherever the
bounds of its result allow, since sums and products give the same low bits at any width.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from compiler.analysis.ranges import assuming
from compiler.emit.scalar_recipes import expand
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, bounds, linear
from compiler.ir.functions import CONVERSIONS
from compiler.ir.nodes import Call, Const, Expr, Var
from compiler.ir.thread_functions import EFFECTS
from compiler.ir.traverse import buffers_in, find, uses
from compiler.simt.regions import effects_in
from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.instructions.scalar import COMPARISONS
from isa_spec.instructions.simt_arithmetic import FLOATS, INTEGERS
from isa_spec.listing import Instruction, Label, Location, Register, Value
from isa_spec.numerics import wrap
from isa_spec.simt import result_type

I32, U32, I64, U64, F32 = DType.I32, DType.U32, DType.I64, DType.U64, DType.F32
Code = list[Instruction | Label]

_RING = ("add", "sub", "mul", "neg")
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")
_FLOAT = {name: f"t{name}" for name in ("add", "sub", "mul", "min", "max", "neg", "abs", "sqrt")} | {"div": "tfdiv"}
_ROUNDINGS = {"round": "rint", "floor": "floor", "ceil": "ceil", "trunc": "trunc"}
_ROUTINES = {
    form[0]: name
    for name in ("tspecial", "tlibrary", "ttrig")
    for forms in OPCODES[name].forms.values()
    for form in forms
}


def word_for(dtype: DType) -> DType:
    """The type of the instructions that move values of a type."""
    return dtype if dtype in INTEGERS else F32 if dtype.is_float else I32


def holding(*intervals: tuple[int, int]) -> DType:
    low, high = min(each[0] for each in intervals), max(each[1] for each in intervals)
    return next((dtype for dtype in INTEGERS if dtype.int_range[0] <= low and high <= dtype.int_range[1]), U64)


class Arithmetic(ABC):
    def __init__(self, known: dict[Any, Value], ranges: Ranges) -> None:
        self.known, self.ranges = known, ranges
        """Where values are. A key with a type is only the low bits of its expression."""
        self.body: Code = []
        self.types: list[DType] = []
        """Of each register."""
        self.depths: dict[Var, int] = {}
        """How many loops are around the place where each variable changes."""
        self.loc: Location | None = None
        self._labels = count()

    @abstractmethod
    def access(self, value: Expr) -> Value:
        """The value of what is not arithmetic: a load, or a thread function that acts."""

    def register(self, dtype: DType) -> Register:
        self.types.append(word_for(dtype))
        return Register(len(self.types) - 1)

    def label(self, purpose: str) -> Label:
        return Label(f"{purpose}{next(self._labels)}")

    def add(self, mnemonic: str, form: tuple, *operands: Value, **named: Value) -> None:
        opcode, given = OPCODES[mnemonic], iter(operands)
        values = (named.get(each.name, each.default) if each.named else next(given) for each in opcode.operands)
        self.body.append(Instruction(opcode, form, tuple(values), self.loc))  # type: ignore[arg-type]

    def compute(self, mnemonic: str, form: tuple, *operands: Value, **named: Value) -> Register:
        result = self.register(result_type(OPCODES[mnemonic], form))
        self.add(mnemonic, form, result, *operands, **named)
        return result

    def move(self, target: Register, source: Value) -> None:
        self.add("tmov", (self.types[target.index],), target, source)

    @contextmanager
    def scope(self) -> Iterator[None]:
        known, ranges = dict(self.known), self.ranges
        yield
        self.known = {key: place for key, place in known.items() if self.known.get(key) == place}
        self.ranges = ranges

    def forget(self, is_stale: Callable[[Expr], bool]) -> None:
        keys = ((key, key[0] if isinstance(key, tuple) else key) for key in self.known)
        for key in [key for key, value in keys if not isinstance(value, Var) and is_stale(value)]:
            del self.known[key]

    def forget_variables(self, changed: set[Var]) -> None:
        self.forget(lambda value: uses(value, changed))

    def bounds(self, value: Expr) -> tuple[int, int]:
        return bounds(value, self.ranges)

    def value(self, value: Expr) -> Value:
        if isinstance(value, Const):
            return float(value.value) if value.dtype.is_float else wrap(int(value.value))
        if value not in self.known:
            self.known[value] = self._call(value) if self._is_arithmetic(value) else self.access(value)  # type: ignore[arg-type]
        return self.known[value]

    def _is_arithmetic(self, value: Expr) -> bool:
        return isinstance(value, Call) and value.function not in EFFECTS

    def low_bits(self, value: Expr, word: DType) -> Value:
        """Something that is equal to an integer modulo the width of `word`."""
        if not isinstance(value, Call) or value in self.known or value.dtype.bits < word.bits:
            return self.value(value)
        if value.function == "cast" and value.args[0].type.is_int:
            return self.low_bits(value.args[0], word)
        if value.function not in _RING:
            return self.value(value)
        if (value, word) not in self.known:
            self.known[value, word] = self._ring(value, word)
        return self.known[value, word]

    def _ring(self, value: Call, word: DType) -> Value:
        form = linear(value)
        if value in form.terms or not form.terms:
            for product, other in (value.args, value.args[::-1]) if value.function == "add" else ():
                if (
                    getattr(product, "function", None) == "mul"
                    and product.type is value.dtype
                    and product not in self.known
                ):
                    return self.compute("tmad", (word,), *(self.low_bits(arg, word) for arg in (*product.args, other)))  # type: ignore[attr-defined]
            return self.compute(f"t{value.function}", (word,), *(self.low_bits(arg, word) for arg in value.args))
        last = max(form.terms, key=self._depth)  # so that the rest of the sum can leave a loop
        factor, rest = form.terms[last], value - last * form.terms[last]
        if rest == Const(0):
            return self.compute("tmul", (word,), self.low_bits(last, word), wrap(factor))
        if abs(factor) == 1:
            return self.compute(
                "tadd" if factor > 0 else "tsub", (word,), self.low_bits(rest, word), self.low_bits(last, word)
            )
        return self.compute("tmad", (word,), self.low_bits(last, word), wrap(factor), self.low_bits(rest, word))

    def _depth(self, term: Expr) -> tuple[bool, int]:
        return bool(buffers_in(term)), max((self.depths.get(var, 0) for var in find(term, Var)), default=0)

    def _call(self, value: Call) -> Value:
        function, args, dtype = value.function, value.args, value.dtype
        if function == "select":
            return self._select(value)
        if function in ("cast", "reinterpret"):
            return self._cast(value) if function == "cast" else self._reinterpret(args[0], dtype)
        if function == "unpack":
            return self.compute("tunpack", (dtype,), *map(self.value, args))
        if function == "pack":
            return self.compute("tpack", (U64 if dtype is U64 else U32, args[0].type), *map(self.value, args))
        if function in COMPARISONS:
            kind = F32 if args[0].type.is_float else holding(*map(self.bounds, args))
            return self.compute("tcmp", (function, kind), *map(self.value, args))
        direct = self._float if args[0].type.is_float else self._integer
        if function not in CONVERSIONS and (result := direct(value)) is not None:
            return result
        if (simpler := expand(value, self.ranges)) is None:
            raise CompileError(f"threads cannot do {function} on {args[0].type.long_name}", self.loc)
        return self.value(simpler)

    def _float(self, value: Call) -> Value | None:
        function, args, dtype = value.function, value.args, value.dtype
        if function == "add" and dtype is F32:
            for product, other in (args, args[::-1]):
                if getattr(product, "function", None) == "mul" and product not in self.known:
                    return self.compute("tmad", (F32,), *map(self.value, (*product.args, other)))  # type: ignore[attr-defined]
        if function in _FLOAT and dtype in FLOATS:
            return self.compute(_FLOAT[function], (dtype,), *map(self.value, args))
        if function in _FLOAT or function == "pow":
            single = self.compute(_FLOAT.get(function, "tpow"), (F32,), *map(self.value, args))
        elif function in _ROUNDINGS:
            return self.compute("tround", (_ROUNDINGS[function], F32), self.value(args[0]))
        elif function in _ROUTINES:
            single = self.compute(_ROUTINES[function], (function, F32), self.value(args[0]))
        else:
            return None
        return single if dtype is F32 else self.compute("tcvt", (dtype, F32), single)

    def _integer(self, value: Call) -> Value | None:
        function, args, dtype = value.function, value.args, value.dtype
        if function in _RING:
            exact = self.bounds(Call(function, args, I64)) if dtype is not U64 else U64.int_range
            word = I32 if holding(exact) is I32 else word_for(dtype)
            return self._narrowed(self._ring(value, word), word, exact, dtype)
        if function in _DIVISIONS:
            result = self._divide(function, *args)
            kind = self.types[result.index] if isinstance(result, Register) else I64
            return self._narrowed(result, kind, kind.int_range, dtype)
        if function == "not":
            args, function = (args[0], Const(1 if dtype is DType.BOOL else -1)), "xor"
        if function in ("popcount", "mulhi"):
            operand = (
                self.value(args[0]) if dtype.bits >= 32 else self.compute("tcvt", (dtype.raw, I32), self.value(args[0]))
            )
            return self.compute(
                f"t{function}", (U64 if dtype.bits == 64 else U32,), operand, *map(self.value, args[1:])
            )
        if function not in ("and", "or", "xor", "shl", "shr", "min", "max", "abs"):
            return None
        word = holding(*map(self.bounds, args))
        if function in ("shl", "abs") or (dtype.bits == 32 and function in ("and", "or", "xor")):
            word = word_for(dtype)
        result = self.compute(f"t{function}", (word,), *map(self.value, args))
        keeps_range = function not in ("shl", "abs") and all(_within(self.bounds(arg), dtype) for arg in args)
        return result if keeps_range or dtype is DType.BOOL else self._narrowed(result, word, word.int_range, dtype)

    def _narrowed(self, result: Value, word: DType, exact: tuple[int, int], dtype: DType) -> Value:
        return result if word is dtype or _within(exact, dtype) else self.compute("tcvt", (dtype, word), result)

    def _divide(self, function: str, a: Expr, b: Expr) -> Value:
        word, floors = holding(self.bounds(a), self.bounds(b)), function.startswith("floor")
        is_quotient, is_natural = function.endswith("div"), self.bounds(a)[0] >= 0
        x, y = self.value(a), self.value(b)

        def op(mnemonic: str, *operands: Value) -> Register:
            return self.compute(mnemonic, (word,), *operands)

        if isinstance(y, int) and y > 0 and y & (y - 1) == 0 and (floors or is_natural):
            return op("tshr", x, y.bit_length() - 1) if is_quotient else op("tand", x, y - 1)
        if isinstance(y, int) and y > 2 and y & (y - 1) and word.bits == 32:
            key = Call("floordiv" if floors else "truncdiv", (a, b), I64), word
            if key in self.known:
                quotient = self.known[key]
            elif is_natural:
                quotient = self._by_constant(x, y, word is U32)
            elif floors:  # the complement of a negative number is natural, and so is that of its quotient
                sign = op("tshr", x, 31)
                quotient = op("txor", self._by_constant(op("txor", x, sign), y, False), sign)
            else:
                sign = op("tshr", x, 31)
                quotient = op("tsub", op("txor", self._by_constant(op("tabs", x), y, True), sign), sign)
            self.known[key] = quotient
            return quotient if is_quotient else op("tmad", quotient, -y, x)
        if not floors or (is_natural and self.bounds(b)[0] >= 0):
            return op("tdiv" if is_quotient else "trem", x, y)
        quotient = op("tdiv", x, y)
        remainder = op("tsub", x, op("tmul", quotient, y))
        differ = self.compute("tcmp", ("lt", word), op("txor", remainder, y), 0)
        is_high = op("tsel", remainder, differ, 0)
        return op("tsub", quotient, is_high) if is_quotient else op("tmad", is_high, y, remainder)

    def _by_constant(self, x: Value, divisor: int, takes_32_bits: bool) -> Register:
        """Multiply by the reciprocal, rounded up at enough bits that no quotient changes."""
        shift = (divisor - 1).bit_length()
        if not takes_32_bits:
            high = self.compute("tmulhi", (U32,), x, (1 << 31 + shift) // divisor + 1)
            return self.compute("tshr", (I32,), high, shift - 1)
        high = self.compute("tmulhi", (U32,), x, ((1 << shift) - divisor << 32) // divisor + 1)
        half = self.compute("tshr", (U32,), self.compute("tsub", (U32,), x, high), 1)
        return self.compute("tshr", (U32,), self.compute("tadd", (U32,), half, high), shift - 1)

    def _cast(self, value: Call) -> Value:
        (source,), dtype = value.args, value.dtype
        if source.type.is_float:
            if dtype is DType.BOOL:
                return self.compute("tcmp", ("ne", F32), self.value(source), 0.0)
            return self.value(source) if dtype is F32 else self.compute("tcvt", (dtype, F32), self.value(source))
        own = holding(self.bounds(source))
        if dtype is DType.BOOL:
            return self.compute("tcmp", ("ne", own), self.value(source), 0)
        if dtype.is_int and _within(self.bounds(source), dtype):
            return self.value(source)
        if dtype.bits == 32 and dtype.is_int and getattr(source, "function", None) in _RING and source.type.bits >= 32:
            return self._ring(source, dtype)  # type: ignore[arg-type]
        return self.compute("tcvt", (dtype, own), self.value(source))

    def _reinterpret(self, source: Expr, dtype: DType) -> Value:
        word = (
            self.compute("tpack", (U32, source.type), self.value(source), 0, 0)
            if source.type.is_float
            else self.value(source)
        )
        return word if source.type.is_float and dtype.is_unsigned else self.compute("tunpack", (dtype,), word, 0)

    def _select(self, value: Call) -> Value:
        condition, *arms = value.args
        word = F32 if value.dtype.is_float else holding(self.bounds(value))
        if not buffers_in(arms) and not effects_in(arms):
            return self.compute("tsel", (word,), *map(self.value, value.args))
        result, otherwise, done = self.register(word), self.label("else"), self.label("end")
        self.add("tbranch", ("z",), self.value(condition), otherwise)  # the side not chosen must touch nothing
        for arm, follows in zip(arms, (otherwise, done), strict=True):
            with self.scope():
                self.ranges = assuming(condition, follows is otherwise, self.ranges)
                self.move(result, self.value(arm))
            if follows is otherwise:
                self.add("tjump", (), done)
            self.body.append(follows)
        return result


def _within(interval: tuple[int, int], dtype: DType) -> bool:
    return dtype.int_range[0] <= interval[0] and interval[1] <= dtype.int_range[1]
