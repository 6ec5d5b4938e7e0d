"""Scalar instructions for expressions. A value that is already in a register is not computed again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from compiler.analysis.regions import element_offset
from compiler.emit.scalar_recipes import expand
from compiler.errors import CompileError
from compiler.ir.arithmetic import Linear, Ranges, bounds, linear, product
from compiler.ir.build import cast
from compiler.ir.functions import OPPOSITE
from compiler.ir.nodes import Buffer, Call, Const, Expr, Load, Op, Var
from compiler.ir.traverse import buffers_in, uses
from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.instructions.scalar import COMPARISONS, LIBRARY
from isa_spec.listing import REGISTERS, Address, Instruction, Label, Location, Register, Value
from isa_spec.machine import Memory
from isa_spec.numerics import float_bits, wrap
from isa_spec.record import Kind

_INTEGER = {name: name for name in ("add", "sub", "mul", "min", "max", "and", "or", "xor", "shl", "shr")}
_INTEGER |= {"truncdiv": "div", "truncmod": "rem"}
_UNSIGNED = {"shr": "shru", "truncdiv": "divu"}
_FLOAT = {name: f"f{name}" for name in ("add", "sub", "mul", "div", "min", "max", "pow", "sqrt")}
_ROUNDINGS = {"round": "rint", "floor": "floor", "ceil": "ceil", "trunc": "trunc"}


class ScalarCode:
    """Registers are handed out as a stack, and come back at the end of the scope that took them."""

    call_threads: "Callable[[ScalarCode, Op], None]"

    def __init__(self, known: dict[Expr, Value], ranges: Ranges) -> None:
        self.known, self.ranges = known, ranges
        self.body: list[Instruction | Label] = []
        self.loc: Location | None = None
        self.in_use = 0
        self._labels = count()

    def register(self) -> Register:
        if self.in_use == REGISTERS:
            raise CompileError(f"the kernel needs more than {REGISTERS} scalar registers", self.loc)
        self.in_use += 1
        return Register(self.in_use - 1)

    def label(self, purpose: str) -> Label:
        return Label(f"{purpose}{next(self._labels)}")

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = dict(self.known), self.in_use, self.ranges
        yield
        still_known = {value: place for value, place in outer[0].items() if self.known.get(value) == place}
        self.known, self.in_use, self.ranges = still_known, *outer[1:]

    def forget(self, changed: set[Var]) -> None:
        self.known = {
            value: place for value, place in self.known.items() if isinstance(value, Var) or not uses(value, changed)
        }

    def add(self, mnemonic: str, form: tuple, *operands: Value) -> None:
        opcode = OPCODES[mnemonic]
        values = []
        for operand, value in zip(opcode.operands, operands, strict=True):
            takes_float = operand.kind is Kind.FLOAT or (
                operand.kind is Kind.VALUE and _is_float_form(opcode.suffixes, form)
            )
            if isinstance(value, float) and not takes_float:
                value = float_bits(value)
            elif isinstance(value, int) and takes_float:  # its bits, which no literal there can say
                value = self.compute("mov", (), value)
            values.append(value)
        self.body.append(Instruction(opcode, form, tuple(values), self.loc))

    def compute(self, mnemonic: str, form: tuple, *operands: Value) -> Register:
        result = self.register()
        self.add(mnemonic, form, result, *operands)
        return result

    def move(self, target: Register, source: Value) -> None:
        self.add("fmov" if isinstance(source, float) else "mov", (), target, source)

    def value(self, value: Expr) -> Value:
        if isinstance(value, Const):
            return float(value.value) if value.dtype.is_float else wrap(int(value.value))
        if value in self.known:
            return self.known[value]
        result = self._load(value) if isinstance(value, Load) else self._call(value)  # type: ignore[arg-type]
        if not buffers_in(value):
            self.known[value] = result
        return result

    def address(self, buffer: Buffer, offset: Expr) -> Address:
        storage = buffer.storage
        if storage.slot:
            size = product(storage.shape) * storage.dtype.size if storage.memory is Memory.GM else storage.version_bytes
            offset = offset + storage.slot * size
        form = linear(offset)
        base = self.value(Linear(form.terms).to_expr()) if form.terms else None
        if base is not None and not isinstance(base, Register):
            base = self.compute("mov", (), base)
        return Address(storage.name, base, form.offset)

    def element(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Address:
        if buffer.dtype is DType.I4:
            raise CompileError(f"{buffer.name} is int4, whose elements have no address of their own", self.loc)
        return self.address(buffer, element_offset(buffer, indices) * buffer.dtype.size)

    def bits(self, value: Expr) -> Value:
        """A value as memory holds it."""
        if not value.type.is_float or value.type is DType.F32:
            return self.value(value)
        if isinstance(value, Load):
            return self.compute("ld", (value.dtype,), self.element(value.buffer, value.indices))
        rounds = isinstance(value, Call) and value.function == "cast"  # narrowing does that itself
        single = cast(value.args[0], DType.F32) if isinstance(value, Call) and rounds else value
        return self.compute("narrow", (value.type,), self.value(single))

    def branch_unless(self, condition: Expr, target: Label) -> None:
        if isinstance(condition, Call) and condition.function in COMPARISONS and condition not in self.known:
            if all(not arg.type.is_float and arg.type is not DType.U64 for arg in condition.args):
                return self.add("branch", (OPPOSITE[condition.function],), *map(self.value, condition.args), target)
        self.add("branch", ("eq",), self.value(condition), 0, target)

    def _load(self, load: Load) -> Value:
        bits = self.compute("ld", (load.dtype,), self.element(load.buffer, load.indices))
        return self._from_bits(bits, load.dtype)

    def _from_bits(self, bits: Value, dtype: DType) -> Value:
        return self.compute("widen", (dtype,), bits) if dtype.is_float and dtype is not DType.F32 else bits

    def _rounded(self, single: Value, dtype: DType) -> Value:
        return single if dtype is DType.F32 else self._from_bits(self.compute("narrow", (dtype,), single), dtype)

    def _wrapped(self, word: Value, dtype: DType, exact: Expr | None = None) -> Value:
        if dtype.bits == 64 or dtype is DType.BOOL:
            return word
        (low, high), (least, greatest) = bounds(exact, self.ranges) if exact else DType.I64.int_range, dtype.int_range
        return word if least <= low and high <= greatest else self.compute("ext", (dtype,), word)

    def _call(self, value: Call) -> Value:
        if (simpler := expand(value, self.ranges)) is not None:
            return self.value(simpler)
        function, args, dtype = value.function, value.args, value.dtype
        if function == "select":
            return self._select(*args)
        if function == "cast":
            return self._cast(args[0], dtype)
        if function == "reinterpret":
            bits = self.bits(args[0])
            return (
                self._from_bits(self._wrapped(bits, dtype.raw), dtype) if dtype.is_float else self._wrapped(bits, dtype)
            )
        operands = [self.value(arg) for arg in args]
        if function in COMPARISONS:
            return self.compute("fcmp" if args[0].type.is_float else "cmp", (function,), *operands)
        if function == "pow" and not dtype.is_float:
            return self._wrapped(self._integer_power(*operands), dtype)
        if function == "popcount":
            return self.compute("popcount", (), self._wrapped(operands[0], dtype.raw))
        if dtype.is_float and (function in _FLOAT or function in _ROUNDINGS or function in LIBRARY):
            spelling = (
                (_FLOAT[function], ())
                if function in _FLOAT
                else ("fround", (_ROUNDINGS[function],))
                if function in _ROUNDINGS
                else ("fcall", (function,))
            )
            return self._rounded(self.compute(*spelling, *operands), dtype)
        if not dtype.is_float and function in _INTEGER:
            mnemonic = _UNSIGNED.get(function, _INTEGER[function]) if dtype is DType.U64 else _INTEGER[function]
            return self._wrapped(self.compute(mnemonic, (), *operands), dtype, Call(function, args, DType.I64))
        what = function.replace("convert_", "a conversion that rounds by ")
        raise CompileError(f"the chip cannot do {what} from {args[0].type.long_name} to {dtype.long_name}", self.loc)

    def _integer_power(self, base: Value, exponent: Value) -> Value:
        """By squaring. With a negative exponent, only 1 and -1 give anything but 0."""
        is_unit = self.compute("cmp", ("eq",), self.compute("max", (), base, self.compute("sub", (), 0, base)), 1)
        result = self.compute("or", (), self.compute("cmp", ("ge",), exponent, 0), is_unit)
        square, bits, top = self.compute("mov", (), base), self.compute("mov", (), exponent), self.label("power")
        self.body.append(top)
        self.add("mul", (), result, result, self.compute("sel", (), self.compute("and", (), bits, 1), square, 1))
        self.add("mul", (), square, square, square)
        self.add("shru", (), bits, bits, 1)
        self.add("branch", ("ne",), bits, 0, top)
        return result

    def _cast(self, source: Expr, dtype: DType) -> Value:
        own, word = source.type, self.value(source)
        if dtype is DType.BOOL:
            return self.compute("fcmp", ("ne",), word, 0.0) if own.is_float else self.compute("cmp", ("ne",), word, 0)
        if dtype.is_float:
            return self._rounded(word if own.is_float else self.compute("itof", (_word_of(own),), word), dtype)
        if not own.is_float:
            return self._wrapped(word, dtype, source)
        word = self.compute("ftoi", (_word_of(dtype),), word)
        low, high = dtype.int_range
        return word if dtype.bits == 64 else self.compute("max", (), self.compute("min", (), word, high), low)

    def _select(self, condition: Expr, if_true: Expr, if_false: Expr) -> Value:
        if not buffers_in((if_true, if_false)):
            return self.compute("sel", (), *map(self.value, (condition, if_true, if_false)))
        result, otherwise, done = self.register(), self.label("else"), self.label("end")
        self.branch_unless(condition, otherwise)  # the side that is not chosen may read outside its buffer
        with self.scope():
            self.move(result, self.value(if_true))
        self.add("jump", (), done)
        self.body.append(otherwise)
        with self.scope():
            self.move(result, self.value(if_false))
        self.body.append(done)
        return result


def _word_of(dtype: DType) -> DType:
    return DType.U64 if dtype is DType.U64 else DType.I64


def _is_float_form(suffixes: tuple[str, ...], form: tuple) -> bool:
    return bool(form[suffixes.index("dtype")].is_float)
