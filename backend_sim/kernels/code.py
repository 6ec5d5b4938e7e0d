"""LLVM IR written as Python expressions.

A `Value` is a scalar or a vector. Integer scalars are also the symbols that `isa_spec.formula` asks for, so a
record's footprints evaluate straight into native address arithmetic. An address is a 64-bit integer.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir

Type: TypeAlias = Any
Operand: TypeAlias = "Value | int | float"

BIT, BYTE, INT32, WORD = (ir.IntType(bits) for bits in (1, 8, 32, 64))
HALF, FLOAT, DOUBLE = ir.HalfType(), ir.FloatType(), ir.DoubleType()
POINTER = ir.PointerType()
_FLOAT_BITS = {HALF: 16, FLOAT: 32, DOUBLE: 64}


def integer(bits: int) -> Type:
    return ir.IntType(bits)


def vector(element: Type, lanes: int | None) -> Type:
    return element if lanes is None else ir.VectorType(element, lanes)


def _bits(element: Type) -> int:
    return _FLOAT_BITS.get(element) or int(element.width)


def _arithmetic(on_ints: str, on_floats: str = "", reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        a, b = self.code.unify(self, other, keep_bits=on_ints in ("and_", "or_", "xor"))
        emit = getattr(self.code.builder, on_floats if a.is_float else on_ints)
        return a.like(emit(b.ir, a.ir) if reflected else emit(a.ir, b.ir))

    return apply


def _comparison(symbol: str) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        a, b = self.code.unify(self, other)
        builder = self.code.builder
        if a.is_float:
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if a.signed else builder.icmp_unsigned
        return Value(self.code, compare(symbol, a.ir, b.ir))

    return apply


class Value:
    """A number or a vector of numbers. Integers wrap, and floats follow IEEE 754 with nothing fused or reordered."""

    def __init__(self, code: "Code", value: Any, signed: bool = True) -> None:
        self.code, self.ir, self.signed = code, value, signed
        is_vector = isinstance(value.type, ir.VectorType)
        self.lanes: int | None = value.type.count if is_vector else None
        self.element: Type = value.type.element if is_vector else value.type
        self.is_float = self.element in _FLOAT_BITS

    def __bool__(self) -> bool:
        raise TypeError("this value is known only when the kernel runs; use `choose` or `Code.when`")

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reflected=True)
    __lshift__, __rlshift__ = _arithmetic("shl"), _arithmetic("shl", reflected=True)
    __and__ = __rand__ = _arithmetic("and_")
    __or__ = __ror__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lt__, __le__, __gt__, __ge__, eq, ne = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

    def __rshift__(self, count: Operand) -> "Value":
        return _arithmetic("ashr" if self.signed else "lshr")(self, count)

    def __floordiv__(self, divisor: int) -> "Value":
        return self >> _log2(divisor)

    def __mod__(self, divisor: int) -> "Value":
        return self & (1 << _log2(divisor)) - 1

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def minimum(self, other: Operand) -> "Value":
        """Of floats: NaN if either is, and -0 is below +0."""
        return self.intrinsic("minimum" if self.is_float else "smin" if self.signed else "umin", other)

    def maximum(self, other: Operand) -> "Value":
        return self.intrinsic("maximum" if self.is_float else "smax" if self.signed else "umax", other)

    def choose(self, if_true: Operand, if_false: Operand) -> "Value":
        condition = self if self.element == BIT else self.ne(0)
        a, b = self.code.unify(if_true, if_false, keep_bits=True)
        a, b = a.splat(self.lanes), b.splat(self.lanes)
        return a.like(self.code.builder.select(condition.ir, a.ir, b.ir))

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        """Apply one of LLVM's intrinsics whose operands and result all have this type."""
        element = f"{'f' if self.is_float else 'i'}{_bits(self.element)}"
        suffix = element if self.lanes is None else f"v{self.lanes}{element}"
        operands = [self.ir, *(self.code.unify(self, other)[1].ir for other in others)]
        return self.like(self.code.call(f"llvm.{name}.{suffix}", self.ir.type, *operands))

    def like(self, value: Any) -> "Value":
        return Value(self.code, value, self.signed)

    def to(self, element: Type, signed: bool = True) -> "Value":
        """The same number in another type. Floats round to nearest even, or towards zero into an integer."""
        builder, wider = self.code.builder, _bits(element) > _bits(self.element)
        from_signed = self.signed and self.element != BIT
        if element in _FLOAT_BITS and self.is_float:
            convert = builder.fpext if wider else builder.fptrunc
        elif element in _FLOAT_BITS:
            convert = builder.sitofp if from_signed else builder.uitofp
        elif self.is_float:
            convert = builder.fptosi if signed else builder.fptoui
        else:
            convert = (builder.sext if from_signed else builder.zext) if wider else builder.trunc
        return Value(self.code, convert(self.ir, vector(element, self.lanes)), signed)

    def view(self, element: Type, signed: bool = True) -> "Value":
        """The same bits as elements of another type, of any width."""
        lanes = (self.lanes or 1) * _bits(self.element) // _bits(element)
        shape = vector(element, None if self.lanes is None and lanes == 1 else lanes)
        return Value(self.code, self.code.builder.bitcast(self.ir, shape), signed)

    def any(self) -> "Value":
        """Whether any lane of a vector of conditions holds."""
        return self.view(integer(self.lanes or 1))[0].ne(0)

    def splat(self, lanes: int | None) -> "Value":
        """A scalar in every lane; a vector as it is."""
        if lanes is None or self.lanes is not None:
            return self
        return self.code.pack([self]).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], second: "Value | None" = None) -> "Value":
        """The lanes numbered in `order`, counting on into `second`."""
        numbers = ir.Constant(vector(INT32, len(order)), list(order))
        return self.like(self.code.builder.shuffle_vector(self.ir, (self if second is None else second).ir, numbers))

    def __getitem__(self, lane: int) -> "Value":
        return self.like(self.code.builder.extract_element(self.ir, INT32(lane)))


def _log2(power_of_two: int) -> int:
    if power_of_two.bit_count() != 1:
        raise ValueError(f"native formulas divide only by powers of two, not by {power_of_two}")
    return power_of_two.bit_length() - 1


class Variable:
    """A value that a branch or a loop may replace."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        with initial.code.builder.goto_entry_block():
            self._slot = initial.code.builder.alloca(initial.ir.type)
        self.set(initial)

    def get(self) -> Value:
        return self._initial.like(self._initial.code.builder.load(self._slot))

    def set(self, value: Value) -> None:
        value.code.builder.store(value.ir, self._slot)


class Code:
    """A module that holds the one function `i64 name(i64* args)`."""

    def __init__(self, name: str) -> None:
        self.module = ir.Module(name)
        self._function = ir.Function(self.module, ir.FunctionType(WORD, [POINTER]), name)
        self._function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self._function.append_basic_block("slots"))
        body = self._function.append_basic_block("body")
        self.builder.branch(body)
        self.builder.position_at_end(body)

    def argument(self, index: int) -> Value:
        return self.load(Value(self, self.builder.ptrtoint(self._function.args[0], WORD)) + 8 * index, WORD)

    def constant(self, number: int | float | Sequence[int], element: Type = WORD) -> Value:
        if isinstance(number, Sequence):
            return Value(self, ir.Constant(vector(element, len(number)), list(number)))
        return Value(self, ir.Constant(element, float(number) if element in _FLOAT_BITS else int(number)))

    def unify(self, a: Operand, b: Operand, keep_bits: bool = False) -> tuple[Value, Value]:
        """Both as values of one type. A condition counts as 0 or 1, unless both are conditions and `keep_bits`."""
        values = [each for each in (a, b) if isinstance(each, Value)]
        model = next((each for each in values if each.element != BIT), None)
        element = model.element if model is not None else BIT if values and keep_bits else WORD
        lanes = next((each.lanes for each in values if each.lanes), None)

        def conform(operand: Operand) -> Value:
            value = operand if isinstance(operand, Value) else self.constant(operand, element)
            value = value.to(element) if value.element == BIT else value
            return Value(self, value.splat(lanes).ir, model is None or model.signed)

        return conform(a), conform(b)

    def pack(self, scalars: Sequence[Value]) -> Value:
        packed = ir.Constant(vector(scalars[0].element, len(scalars)), ir.Undefined)
        for lane, scalar in enumerate(scalars):
            packed = self.builder.insert_element(packed, scalar.ir, INT32(lane))
        return scalars[0].like(packed)

    def call(self, name: str, result: Type, *operands: Any) -> Any:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [operand.type for operand in operands]), name)
        return self.builder.call(self.module.globals[name], operands)

    def load(self, address: Value, element: Type, lanes: int | None = None, signed: bool = True) -> Value:
        return Value(self, self.builder.load(self._pointer(address), typ=vector(element, lanes), align=1), signed)

    def store(self, address: Value, value: Value) -> None:
        self.builder.store(value.ir, self._pointer(address), align=1)

    def copy(self, to: Value, source: Value, size: Operand) -> None:
        """The ranges must not overlap."""
        operands = self._pointer(to), self._pointer(source), self._word(size), BIT(0)
        self.call("llvm.memcpy.p0.p0.i64", ir.VoidType(), *operands)

    def clear(self, to: Value, size: Operand) -> None:
        self.call("llvm.memset.p0.i64", ir.VoidType(), self._pointer(to), BYTE(0), self._word(size), BIT(0))

    def local(self, size: int) -> Value:
        """The address of `size` bytes on the stack."""
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(ir.ArrayType(BYTE, size))
        return Value(self, self.builder.ptrtoint(slot, WORD))

    def allocate(self, size: Value) -> Value:
        """The address of `size` bytes on the heap, or 0."""
        return Value(self, self.builder.ptrtoint(self.call("malloc", POINTER, size.ir), WORD))

    def free(self, address: Value) -> None:
        self.call("free", ir.VoidType(), self._pointer(address))

    def leave(self, status: int) -> None:
        self.builder.ret(WORD(status))

    @contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.ir, likely):
            yield

    @contextmanager
    def loop(self, stop: Operand, start: Operand = 0, step: int = 1) -> Iterator[Value]:
        """Run the body for each of `range(start, stop, step)`. It is never unrolled, which keeps compilation short."""
        counter = Variable(Value(self, self._word(start)))
        test, body, after = (self.builder.append_basic_block(name) for name in ("test", "loop", "after"))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        index = counter.get()
        self.builder.cbranch((index < stop).ir, body, after)
        self.builder.position_at_end(body)
        yield index
        counter.set(index + step)
        self.builder.branch(test).set_metadata("llvm.loop", self._keep_loop_as_written())
        self.builder.position_at_end(after)

    def in_chunks(self, count: Value, lanes: int, body: Callable[[Value, int], None]) -> None:
        """Call `body(first, lanes)` over `count` elements: whole chunks, and then the rest one at a time."""
        whole = count - count % lanes
        with self.loop(whole, step=lanes) as first:
            body(first, lanes)
        with self.loop(count, start=whole) as first:
            body(first, 1)

    def _keep_loop_as_written(self) -> Any:
        hint = self.module.add_metadata(["llvm.loop.disable_nonforced"])
        node = ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
        node.operands = (node, hint)  # LLVM tells loops apart by a reference to the node itself
        return node

    def _word(self, number: Operand) -> Any:
        return number.ir if isinstance(number, Value) else WORD(number)

    def _pointer(self, address: Value) -> Any:
        return self.builder.inttoptr(address.ir, POINTER)
