"""The kernel of a call of register code: the whole function as one piece of native code.

Registers lie in memory, and an instruction is a short loop over a register, which keeps compilation quick. A mask has a
byte for each bit.
"""

import hashlib
from collections.abc import Callable, Sequence

from backend_sim.kernels.code import BIT, BYTE, FLOAT, INT32, WORD, Code, Value, integer
from backend_sim.kernels.elements import COMBINE, can_convert, convert, decode, encode, load_bits, rounded_to
from backend_sim.kernels.lanewise import COMPARISONS, FUNCTIONS
from isa_spec.dtypes import DType
from isa_spec.instructions import simd
from isa_spec.instructions.vector_cross_lane import REDUCTIONS
from isa_spec.instructions.vector_rearrange import BLOCKS
from isa_spec.machine import BLOCK, REPEAT
from isa_spec.numerics import float_bits
from isa_spec.printer import format_instruction
from isa_spec.record import Opcode
from isa_spec.simd.routine import Loop, Node, Routine, Step

_CHUNK = 16
_MASK_LOGIC: dict[str, Callable[..., Value]] = {
    "mask_and": lambda a, b: a & b,
    "mask_or": lambda a, b: a | b,
    "mask_not": lambda a: a ^ 1,
    "mask_mov": lambda a: a,
}


def has_kernel(routine: Routine) -> bool:
    return all(can_convert(*step.instruction.form) for step in routine.steps if step.opcode.mnemonic == "rconv")


def kernel_name(routine: Routine) -> str:
    text = "\n".join(format_instruction(line) for line in routine.lines)  # type: ignore[arg-type]
    return f"simd_{hashlib.sha256(text.encode()).hexdigest()[:24]}"


class KernelWriter:
    def __init__(self, code: Code, record: Opcode) -> None:
        self.code, self.routine = code, record.routine
        self.parameters = {operand.name: code.argument(number) for number, operand in enumerate(record.operands)}
        names = {name for step in self.routine.steps for name in (step.result, *step.sources) if name}
        self.registers = {name: code.local(REPEAT) for name in sorted(names)}
        self.spare = code.local(REPEAT)
        self.indices: list[Value] = []

    def write(self) -> None:
        for register in self.registers.values():
            self.code.clear(register, REPEAT)
        self._block(self.routine.body)
        self.code.leave(0)

    def _block(self, body: Sequence[Node]) -> None:
        for node in body:
            if isinstance(node, Loop):
                with self.code.loop(self._number(node.trips)) as index:
                    self.indices.append(index)
                    self._block(node.body)
                    self.indices.pop()
            elif hasattr(node.o, "place"):
                self._access(node)
            elif node.opcode is simd.REDUCE:
                self._reduce(node)
            elif node.result:
                self._lanewise(node)

    def _number(self, given: int | str) -> Value:
        return self.parameters[given] if isinstance(given, str) else self.code.constant(given)

    def _passed(self, step: Step) -> Value:
        moves = (index * stride for index, stride in zip(self.indices, step.strides, strict=True) if stride)
        return sum(moves, self.code.constant(0))

    def _left(self, first: Step) -> Value:
        """The bits that an `mask_first` sets."""
        passed = self.indices[first.o.level] * first.o.step if first.o.step else 0
        return (self._number(first.o.count) - passed).maximum(0).minimum(first.o.lanes)

    # Arithmetic

    def _read(self, register: str, dtype: DType, first: Value | int, lanes: int) -> Value:
        if register.startswith("m"):
            return self.code.load(self.registers[register] + first, BYTE, lanes)
        return decode(load_bits(self.code, self.registers[register] + first * dtype.size, dtype, lanes), dtype)

    def _scalar(self, step: Step) -> Value:
        given = step.o.scalar
        if not step.dtype.is_float:
            return rounded_to(self._number(given), step.dtype)
        bits = self._number(given if isinstance(given, str) else float_bits(given))
        return rounded_to(bits.to(INT32).view(FLOAT), step.dtype)

    def _lanewise(self, step: Step) -> None:
        code, o = self.code, step.o
        width = REPEAT if step.opcode is simd.FIRST else step.width
        size = 1 if o.dst.startswith("m") else getattr(o, "to", step.dtype).size
        in_the_way = o.dst in step.sources and (size > step.dtype.size or step.opcode is simd.SPREAD)
        target = self.spare if in_the_way else self.registers[o.dst]
        fixed = self._left(step) if step.opcode is simd.FIRST else self._scalar(step) if hasattr(o, "scalar") else None
        with code.loop(width, step=_CHUNK) as first:
            start = 0 if step.opcode is simd.SPREAD else first
            sources = [self._read(name, step.dtype, start, _CHUNK) for name in step.sources]
            code.store(target + first * size, self._result(step, sources, fixed, first))
        if width * size < REPEAT:
            code.clear(target + width * size, REPEAT - width * size)
        if in_the_way:
            code.copy(self.registers[o.dst], self.spare, REPEAT)

    def _result(self, step: Step, sources: list[Value], fixed: Value | None, first: Value) -> Value:
        """The bits of one chunk of the result. `fixed` is the scalar, if there is one."""
        o, dtype, name = step.o, step.dtype, step.opcode.mnemonic
        numbers = self.code.constant(range(_CHUNK), INT32) + first.to(INT32)
        if fixed is not None and step.opcode is simd.FIRST:
            return (numbers < fixed.to(INT32)).to(BYTE)
        if fixed is not None and step.opcode is simd.RAMP:
            return numbers + fixed + self._passed(step).to(INT32)
        operands = [*sources, *([] if fixed is None else [fixed.splat(_CHUNK)])]
        match name:
            case "rcmp" | "rcmps":
                return COMPARISONS[o.test](*operands).to(BYTE)
            case "rconv":
                return convert(operands[0], dtype, o.to, o.rounding)
            case "rmov" | "rdup":
                result = operands[0]
            case "rspread":
                result = operands[0].shuffle([0] * _CHUNK)
            case "rsel":
                result = operands[0].choose(*operands[1:])
            case "rexpsub":
                result = FUNCTIONS["vexp"](rounded_to(operands[0] - operands[1], dtype))
            case "rmla":
                result = rounded_to(operands[0] * operands[1], dtype) + operands[2]
            case _ if name in _MASK_LOGIC:
                return _MASK_LOGIC[name](*operands)
            case _:
                result = FUNCTIONS[simd.COUNTERPARTS[name][0]](*operands)
        return encode(result, dtype)

    def _active(self, step: Step, lanes: int) -> Value:
        first = self.code.constant([int(lane < step.width) for lane in range(lanes)], BIT)
        return first & self._read(step.o.mask, DType.U8, 0, lanes).ne(0) if step.o.mask else first

    def _reduce(self, step: Step) -> None:
        o, lanes = step.o, REPEAT // step.dtype.size
        values = self._active(step, lanes).choose(self._read(o.a, step.dtype, 0, lanes), REDUCTIONS[o.how][1])
        while (lanes := values.lanes or 1) > 1:
            values = COMBINE[o.how](values.shuffle(range(0, lanes, 2)), values.shuffle(range(1, lanes, 2)))
            values = rounded_to(values, step.dtype) if o.how == "add" else values
        self.code.clear(self.registers[o.dst], REPEAT)
        self.code.store(self.registers[o.dst], encode(values, step.dtype))

    # Memory

    def _access(self, step: Step) -> None:
        code, o, size = self.code, step.o, step.dtype.size
        place = self.parameters[o.place.base] + o.place.offset + self._passed(step)
        register = self.registers[o.a if step.stores else o.dst]
        if step.opcode is simd.LOAD_ONE:
            return code.store(register, load_bits(code, place, step.dtype, None).splat(REPEAT // size))
        if step.is_indexed or step.has_loose_mask:
            return self._lane_by_lane(step, place, register)
        length = self._left(step.count).minimum(step.width) * size if step.count else step.width * size
        if not step.stores and (step.count or step.width * size < REPEAT):
            code.clear(register, REPEAT)
        for block in range(1 if o.blk == 1 else BLOCKS):
            in_ub, held = place + block * o.blk * BLOCK, register + block * BLOCK
            target, source = (in_ub, held) if step.stores else (held, in_ub)
            code.copy(target, source, length if o.blk == 1 else BLOCK)
        return None

    def _lane_by_lane(self, step: Step, place: Value, register: Value) -> None:
        code, o, dtype, size = self.code, step.o, step.dtype, step.dtype.size
        if not step.stores:
            code.clear(self.spare, REPEAT)
        with code.loop(step.width) as lane:
            chosen = code.load(self.registers[o.mask] + lane, BYTE) if o.mask else code.constant(1)
            index = (
                load_bits(code, self.registers[o.index] + lane * size, dtype, None).to(WORD)
                if step.is_indexed
                else lane
            )
            with code.when(chosen.ne(0)):
                if not step.stores:
                    code.store(self.spare + lane * size, code.constant(-1, integer(dtype.bits)))
                with code.when(index < (o.elements if step.is_indexed else step.width)):
                    if step.stores:
                        code.copy(place + index * size, register + lane * size, size)
                    else:
                        code.copy(self.spare + lane * size, place + index * size, size)
        if not step.stores:
            code.copy(register, self.spare, REPEAT)
