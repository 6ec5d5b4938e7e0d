"""`T.asm`: lines of a listing, with a kernel's own buffers and scalars as their operands."""

import linecache
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from compiler.analysis.regions import element_offset
from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Address, Buffer, Expr, Instr, Mask, Scope, Stmt
from compiler.ir.traverse import buffers_in
from compiler.operations.sync import BARRIER, SET_FLAG, WAIT_FLAG
from isa_spec import listing
from isa_spec.dtypes import DType
from isa_spec.errors import ListingError, excerpt, unknown
from isa_spec.instructions.dma import set_atomic
from isa_spec.instructions.vector import set_mask, set_mask_bits, set_mask_count
from isa_spec.machine import MASK_BITS, Arch, Core, Memory, Pipe
from isa_spec.operand_syntax import Indexed, Keyword, Word, Written, read_instruction, unquote
from isa_spec.record import Effect, Kind, Operand
from isa_spec.spelling import kind_in
from tilelang.language.builder import Dialect, Instruction, Nest, current, dialect
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import convert, describe, index
from tilelang.language.tensors import Element, is_region

_LOCAL_SYNC = {Effect.SET_FLAG: SET_FLAG, Effect.WAIT_FLAG: WAIT_FLAG, Effect.BARRIER: BARRIER}
_STATE_SETTERS = (set_mask, set_mask_count, set_mask_bits, set_atomic)


def asm(text: str, /, **operands: Any) -> Instruction:
    """Instructions for one kind of core, one to a line, written as in a listing. Each name is one of `operands`.

    A buffer, slice or element is the address at which it starts. Every call begins with a full vector mask and the
    atomic mode off, and what it sets lasts to its end.
    """
    if dialect() is not Dialect.ASCEND or Nest.PARALLEL in current().nesting:
        raise CompileError("T.asm can be used only inside T.Kernel(..., is_npu=True), and outside T.Parallel")
    if not isinstance(text, str):
        raise CompileTypeError(f"the text of T.asm must be a string, not {describe(text)}")
    assembly, lines = _Assembly(operands), text.splitlines()
    for line, location in zip(lines, _locations(lines, current().loc), strict=True):
        with current().at(location):
            try:
                assembly.add(line)
            except (ListingError, CompileError) as error:
                kind, hint = (type(error), error.hint) if isinstance(error, CompileError) else (CompileError, None)
                raise kind(f"in {excerpt(line.strip())}: {error.message}", hint=hint) from None
    return Instruction(*assembly.finish())


def _locations(lines: Sequence[str], call: listing.Location) -> list[listing.Location]:
    """Each line's own place where the text is a literal that opens the call, and otherwise the call's."""
    for first in (call.line, call.line + 1):
        if all(line.strip() in linecache.getline(call.file, first + n) for n, line in enumerate(lines)):
            return [replace(call, line=first + n) for n in range(len(lines))]
    return [call] * len(lines)


class _Assembly:
    def __init__(self, operands: Mapping[str, Any]) -> None:
        self.operands = operands
        self.statements: list[Stmt] = []
        self.cores = set(Core)
        self.mask: Mask | None = Mask(build.expr(MASK_BITS))
        """None once `set_mask_bits` has set a pattern, which stays an instruction."""
        self.is_atomic = False

    def add(self, line: str) -> None:
        from isa_spec.parser import parse_instruction  # lark is slow to import, and most kernels never need it

        if (written := parse_instruction(line)) is None:
            return
        stmt = self._instruction(written)
        opcode = stmt.opcode
        self.cores &= set(opcode.cores)
        if not self.cores:
            raise CompileError("one T.asm cannot hold instructions of both the cube and the vector cores")
        if opcode.effect in _LOCAL_SYNC:  # as operations, the compiler knows their ids for the author's
            names = (*opcode.suffixes, *(operand.name for operand in opcode.operands))
            arguments: dict[str, Any] = dict(zip(names, (*map(str, stmt.form), *stmt.operands), strict=True))
            self._append(_LOCAL_SYNC[opcode.effect](**arguments))
        elif opcode in (set_mask, set_mask_count):
            (lanes,) = stmt.operands
            assert isinstance(lanes, Expr)
            self.mask = Mask(lanes, counter=opcode is set_mask_count)
        else:
            if opcode is set_mask_bits:
                self.mask = None
            elif opcode is set_atomic:
                self.is_atomic = stmt.form != ("off",)
            self._append(replace(stmt, mask=self.mask) if opcode.pipe is Pipe.V else stmt)

    def finish(self) -> list[Stmt]:
        if not self.statements:
            raise CompileError("this T.asm has no instruction that does anything")
        if self.is_atomic:
            self._append(build.instr("set_atomic.off"))
        if len(self.cores) > 1:
            return self.statements
        return [Scope(self.cores.pop(), tuple(self.statements))]

    def _append(self, stmt: Stmt) -> None:
        self.statements.append(replace(stmt, loc=current().loc))

    def _instruction(self, written: Written) -> Instr:
        offsets: list[str] = []
        opcode, form, values = read_instruction(_with_registers(written, offsets), self.operands)
        if not (opcode.effect is Effect.WORK or opcode.effect in _LOCAL_SYNC or opcode in _STATE_SETTERS):
            raise CompileError(
                f"T.asm does not take {opcode.mnemonic}",
                hint="write loops, scalar work, printing and signals between cores as statements around it",
            )
        if any(operand.sub_block is not None for operand in opcode.operands):
            raise CompileError(
                f"T.asm does not take {opcode.mnemonic}, which writes to another core", hint="use T.copy"
            )
        given: list[Expr | Address | str] = []
        for operand, value in zip(opcode.operands, values, strict=True):
            if isinstance(value, listing.Address):
                offset = self._scalar(offsets[value.register.index], Kind.INT) if value.register else build.ZERO
                given.append(self._address(operand, value.base, offset + value.offset))
            else:
                given.append(self._field(operand, kind_in(operand, opcode, form), value))
        return Instr(opcode, form, tuple(given))

    def _named(self, name: str) -> Any:
        if name not in self.operands:
            raise CompileError(unknown("operand", name, self.operands), hint=f"pass it to T.asm as {name}=...")
        return self.operands[name]

    def _scalar(self, name: str, kind: Kind) -> Expr:
        value = self._named(name)
        if is_region(value):
            raise CompileTypeError(f"{name} must be a scalar, not {describe(value)}")
        return _read_now(name, convert(value, DType.F32) if kind is Kind.FLOAT else index(value, name))

    def _field(self, operand: Operand, kind: Kind, value: listing.Value) -> Expr:
        if isinstance(value, listing.Named):
            field = self._scalar(value.name, kind)
        elif isinstance(value, int | float):
            field = build.const(value, DType.F32 if kind is Kind.FLOAT else DType.I64)
        else:
            raise CompileError("T.asm has no registers: compute the value in the kernel, and pass it by name")
        known = build.constant(field)
        if known is not None and operand.limits and not operand.limits[0] <= known <= operand.limits[1]:
            raise CompileError(f"{operand.name} is {known}, outside {operand.limits[0]} to {operand.limits[1]}")
        if known in operand.reserved:
            raise CompileError(f"{operand.name} is {known}, which is reserved")
        return field

    def _address(self, operand: Operand, name: str, offset: Expr) -> Address:
        value = self._named(name)
        if isinstance(value, Element):
            buffer, origin = value.tensor.buffer, value.origin
        elif is_region(value):
            buffer, origin = value.view.buffer, value.view.origin
        else:
            raise CompileTypeError(f"{name} must be a buffer, a slice or an element, not {describe(value)}")
        if buffer.memory not in operand.memories:
            wanted = " or ".join(memory.name for memory in operand.memories)
            hint = (
                None if isinstance(buffer.memory, Memory) else "allocate it with T.alloc_ub, T.alloc_L1 or their kind"
            )
            raise CompileError(f"{name} must be in {wanted}, but {buffer.name} is {buffer.memory.name}", hint=hint)
        return Address(buffer, _read_now(name, _first_byte(buffer, origin)) + offset)


def _with_registers(written: Written, offsets: list[str]) -> Written:
    """The listing's reader wants a register in `x[i+32]`. Each name there becomes one, by its place in `offsets`."""

    def changed() -> Iterator[Word | Indexed | Keyword]:
        for operand in written.operands:
            if isinstance(operand, Indexed):
                first, *rest = operand.terms
                if any(not term.is_number for term in rest) or (first.sign and not first.is_number):
                    raise CompileError("an address takes a name, a number of bytes, or both: x[i], x[32] or x[i+32]")
                if not first.is_number:
                    offsets.append(unquote(first.text))
                    operand = Indexed(operand.base, (Word("", f"r{len(offsets) - 1}"), *rest))
            yield operand

    return Written(written.mnemonic, tuple(changed()))


def _read_now(name: str, value: Expr) -> Expr:
    """A value that is read from memory before the first instruction, whatever those then write."""
    return current().snapshot(name, value) if buffers_in(value) else value


def _first_byte(buffer: Buffer, origin: tuple[Expr, ...]) -> Expr:
    memory = Memory(buffer.memory)
    if memory.core is not Core.CUBE:
        elements = element_offset(buffer, origin)
        if buffer.dtype.bits < 8 and build.constant(elements % 2) != 0:
            raise CompileError(f"a slice of {buffer.name} must be known to start on a whole byte")
        return elements * buffer.dtype.bits // 8
    if any(start != build.ZERO for start in origin[-2:]):
        raise CompileError(
            f"{buffer.name} is stored in fractals, so a slice of it must start at the corner of a matrix",
            hint="give the rest in bytes, as in x[512]",
        )
    stored = replace(buffer, layout=build.fractal_layout(memory, Arch.A2))  # a matrix has this size on every chip
    matrices = (start * math.prod(buffer.dims[axis + 1 : -2]) for axis, start in enumerate(origin[:-2]))
    return sum(matrices, build.ZERO) * buffer.dtype.bytes_for(math.prod(stored.matrix))
