"""The thread machine of the 950's vector cores: its limits, and what a `simt` function needs of it."""

from collections.abc import Iterator
from dataclasses import dataclass

from isa_spec.dtypes import DType
from isa_spec.errors import ListingError, unknown
from isa_spec.listing import Address, Function, Instruction, Listing, Register
from isa_spec.machine import Dialect, Memory
from isa_spec.platform_keys import KB
from isa_spec.record import Kind, Opcode

WARP = 32
MOST_THREADS = 2048
MOST_BLOCKS = 65535
BARRIERS = 16
LINE = 128
"""Bytes in a line of the data cache."""
WIDEST_ACCESS = 8
RESERVED_UB, LEAST_CACHE, MOST_CACHE = 8 * KB, 32 * KB, 128 * KB
MOST_STACK = 64 * KB
"""Bytes for each thread."""

THREAD_NAMES = ("thread_idx", "thread_x", "thread_y", "thread_z")
PARAMETERS = tuple(f"p{number}" for number in range(32))
"""With `THREAD_NAMES`, the read-only registers of a `simt` function. Its call gives their values."""
CALL = "call_simt"


def register_budget(bounds: int) -> int:
    """The 32-bit registers of each thread, when a block has at most `bounds` threads."""
    return 127 if bounds <= 256 else 64 if bounds <= 512 else 32 if bounds <= 1024 else 16


def most_shared(ub_bytes: int) -> int:
    return ub_bytes - RESERVED_UB - LEAST_CACHE


def cache_bytes(ub_bytes: int, shared: int) -> int:
    """The data cache is what buffers leave of UB."""
    return min(MOST_CACHE, ub_bytes - RESERVED_UB - shared)


def operand(instruction: Instruction, name: str) -> object:
    names = [each.name for each in instruction.opcode.operands]
    return instruction.operands[names.index(name)]


def field(instruction: Instruction, name: str) -> int:
    """An operand that must be a number in the text. It is 0 if the instruction has no such operand."""
    if all(each.name != name for each in instruction.opcode.operands):
        return 0
    if not isinstance(value := operand(instruction, name), int):
        raise ListingError(f"{name} of {instruction.opcode} must be a number", instruction.origin)
    return value


def result_type(opcode: Opcode, form: tuple[object, ...]) -> DType:
    suffixes = dict(zip(opcode.suffixes, form, strict=True))
    dtype = DType.BOOL if "test" in suffixes else suffixes.get("to") or suffixes.get("dtype", DType.U32)
    assert isinstance(dtype, DType)
    return dtype


def words_of(dtype: DType) -> int:
    """A 64-bit value takes two registers, and is named by the first."""
    return 2 if dtype.bits == 64 else 1


def instructions_of(function: Function) -> list[Instruction]:
    return [line for line in function.body if isinstance(line, Instruction)]


def registers_in(instruction: Instruction) -> Iterator[tuple[Register, bool]]:
    """Each register that it names, and whether it writes it."""
    for each, value in zip(instruction.opcode.operands, instruction.operands, strict=True):
        register = value.register if isinstance(value, Address) else value
        if isinstance(register, Register):
            yield register, each.kind is Kind.RESULT


@dataclass(frozen=True)
class Resources:
    """What each thread of a function takes."""

    registers: int
    stack_bytes: int


def resources_of(function: Function) -> Resources:
    registers = own_stack = routine_stack = 0
    for line in instructions_of(function):
        for register, is_written in registers_in(line):
            words = words_of(result_type(line.opcode, line.form)) if is_written else 1
            registers = max(registers, register.index + words)
        registers = max(registers, field(line, "registers"))
        own_stack = max(own_stack, field(line, "base") + field(line, "size"))
        routine_stack = max(routine_stack, field(line, "stack"))
    return Resources(registers, own_stack + routine_stack)


@dataclass(frozen=True)
class Call:
    """The part of a `call_simt` that its text fixes."""

    function: Function
    shape: tuple[int, int, int]
    bounds: int
    shared: int
    """The bytes of UB that the data cache cannot have."""

    @property
    def threads(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    @property
    def warps(self) -> int:
        return -(-self.threads // WARP)

    @classmethod
    def of(cls, instruction: Instruction, caller: Function, listing: Listing) -> "Call":
        functions = {each.name: each for each in listing.functions if each.dialect is Dialect.SIMT}
        name = str(operand(instruction, "function"))
        if name not in functions:
            raise ListingError(unknown("simt function", name, functions))
        x, y, z, bounds, reserve = (field(instruction, each) for each in ("x", "y", "z", "bounds", "reserve"))
        in_ub = (each for each in (*caller.buffers, *functions[name].buffers) if each.memory is Memory.UB)
        shared = max((each.address + each.size for each in in_ub), default=0) + reserve
        return cls(functions[name], (x, y, z), bounds or x * y * z, shared)

    def verify(self, ub_bytes: int) -> None:
        name, needs, budget = self.function.name, resources_of(self.function), register_budget(self.bounds)
        if self.threads > min(self.bounds, MOST_THREADS):
            raise ListingError(f"{self.threads} threads are more than the bound of {min(self.bounds, MOST_THREADS)}")
        if needs.registers > budget:
            raise ListingError(f"{name} needs {needs.registers} registers, and a bound of {self.bounds} gives {budget}")
        if self.shared > most_shared(ub_bytes):
            raise ListingError(
                f"buffers take {self.shared:,} bytes of UB, and threads leave them {most_shared(ub_bytes):,}"
            )
