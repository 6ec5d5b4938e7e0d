"""What can be known to be wrong with a listing without running it.

Addresses depend on registers, so misalignment and accesses out of bounds are left to the run.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from isa_spec import simt
from isa_spec.errors import ListingError, unknown
from isa_spec.instructions.simt import has_atomic
from isa_spec.listing import (
    CORE_REGISTERS,
    REGISTERS,
    Address,
    Buffer,
    Extent,
    Function,
    Instruction,
    Label,
    Launch,
    Line,
    Listing,
    Named,
    Register,
    Role,
    Scalar,
    Size,
    Tensor,
    Value,
    register_name,
)
from isa_spec.machine import PIPES, Arch, Core, Dialect, Memory, has_flag
from isa_spec.operand_syntax import EXPECTED
from isa_spec.platform import Platform
from isa_spec.printer import format_value
from isa_spec.record import Effect, Kind, Operand
from isa_spec.simd.calls import Linker
from isa_spec.spelling import LAYOUTS, ON_CHIP, kind_in, spell_mnemonic

_TYPES: dict[Kind, tuple[type, ...]] = {
    Kind.RESULT: (Register,),
    Kind.INT: (Register, Named, int),
    Kind.FLOAT: (Register, Named, float, int),
    Kind.ADDRESS: (Address,),
    Kind.LABEL: (Label,),
    Kind.TEXT: (str,),
}


def verify_listing(listing: Listing, platform: Platform) -> None:
    """Raise `ListingError` at the first line that `platform` could not run."""
    with _blaming(listing):
        _verify_signature(listing)
        _verify_distinct("function", listing.functions)
        for launch in listing.launches:
            with _blaming(launch):
                _verify_launch(launch, listing, platform)
        linker = Linker(listing)  # which verifies the simd functions
        for function in listing.functions:
            with _blaming(function):
                if function.dialect is not Dialect.SIMD:
                    _FunctionVerifier(function, listing, platform).verify(linker)
                elif platform.arch is not Arch.A5:
                    raise ListingError(f"{platform.name} cannot run {function.name}: simd functions need the 950")


@contextmanager
def _blaming(line: Line) -> Iterator[None]:
    """Locate at `line` any error that nothing within it has claimed."""
    try:
        yield
    except ListingError as error:
        raise ListingError(error.message, error.location or line.origin) from None


def _verify_distinct(
    what: str, items: Iterable[Tensor | Scalar | Buffer | Function | Label], taken: Iterable[str] = ()
) -> None:
    seen = set(taken)
    for item in items:
        if item.name in seen:
            raise ListingError(f"the {what} {item.name!r} is defined twice", item.origin)
        seen.add(item.name)


def _sizes(listing: Listing) -> list[str]:
    """The names that an extent may use."""
    scalars = (param.name for param in listing.params if isinstance(param, Scalar) and not param.dtype.is_float)
    return [*listing.symbols, *scalars]


def _verify_extent(extent: Extent, sizes: Collection[str]) -> None:
    if isinstance(extent, Size):
        _verify_extent(extent.left, sizes)
        _verify_extent(extent.right, sizes)
    elif isinstance(extent, str) and extent not in sizes:
        raise ListingError(unknown("symbol or integer parameter", extent, sizes))


def _verify_signature(listing: Listing) -> None:
    if len(set(listing.symbols)) < len(listing.symbols):
        raise ListingError(f"a symbol is declared twice among {', '.join(listing.symbols)}")
    _verify_distinct("name", listing.params, listing.symbols)
    tensors = [param for param in listing.params if isinstance(param, Tensor)]
    sizes = _sizes(listing)
    for tensor in tensors:
        with _blaming(tensor):
            for extent in (*tensor.shape, *tensor.view_shape, *tensor.view_strides):
                _verify_extent(extent, sizes)
                if isinstance(extent, int) and extent < 0:
                    raise ListingError(f"{tensor.name} has a negative dimension, {extent}")
    outputs = [tensor.name for tensor in tensors if tensor.role is Role.OUTPUT]
    for name in listing.returns:
        if name not in outputs:
            raise ListingError(unknown("output tensor in .returns:", name, outputs))


def _verify_launch(launch: Launch, listing: Listing, platform: Platform) -> None:
    _verify_extent(launch.blocks, _sizes(listing))
    if isinstance(launch.blocks, int) and launch.blocks < 0:
        raise ListingError(f"a launch cannot have {launch.blocks} blocks")
    if launch.cube is None and launch.vector is None:
        raise ListingError("a launch needs a cube function, a vector function or both")
    for core, name in ((Core.CUBE, launch.cube), (Core.VECTOR, launch.vector)):
        functions = [function.name for function in listing.functions if function.kind == core]
        if name is not None and name not in functions:
            raise ListingError(unknown(f"{core} function", name, functions))
    most = platform.vector_cores // platform.cube_cores
    if launch.vector is not None and not 1 <= launch.vector_cores <= most:
        raise ListingError(f"vector_cores is {launch.vector_cores}; a block of {platform.name} has 1 to {most}")
    present = {Core.CUBE: int(launch.cube is not None), Core.VECTOR: launch.vector_cores * (launch.vector is not None)}
    for function in (each for each in listing.functions if each.name in (launch.cube, launch.vector)):
        for line in (line for line in function.body if isinstance(line, Instruction)):
            peers = [line.opcode.peer_of(operand, line.form) for operand in line.opcode.operands]
            if any(peer is not None and peer >= present[function.core.other] for peer in peers):
                name, other = spell_mnemonic(line.opcode, line.form), function.core.other
                raise ListingError(f"{name} writes to a {other} core that this launch does not have", line.origin)


def _doubtful_names(listing: Listing, names: Collection[str]) -> set[str]:
    """The core's registers that share a name with a parameter that is never read: the parameter was likely meant."""
    shared = {name for name in CORE_REGISTERS if register_name(name) in names}
    lines = (line for function in listing.functions for line in function.body) if shared else ()
    read = {value for line in lines if isinstance(line, Instruction) for value in line.operands}
    return {name for name in shared if Named(register_name(name)) not in read}


class _FunctionVerifier:
    def __init__(self, function: Function, listing: Listing, platform: Platform) -> None:
        self._function, self._listing, self._platform = function, listing, platform
        self._tensors = [param.name for param in listing.params if isinstance(param, Tensor)]
        self._labels = {line.name for line in function.body if isinstance(line, Label)}
        scalars = [param for param in listing.params if isinstance(param, Scalar)]
        self._is_float = dict.fromkeys((*CORE_REGISTERS, *map(register_name, listing.symbols)), False)
        self._is_float |= {register_name(scalar.name): scalar.dtype.is_float for scalar in scalars}
        self._doubtful = _doubtful_names(listing, self._is_float)
        if function.dialect is Dialect.SIMT:
            self._is_float = dict.fromkeys(simt.THREAD_NAMES, False) | dict.fromkeys(simt.PARAMETERS, True)
        self._bases: Mapping[str, Memory] = {
            **ON_CHIP,
            **dict.fromkeys(self._tensors, Memory.GM),
            **{buffer.name: buffer.memory for buffer in function.buffers},
        }

    def verify(self, linker: Linker) -> None:
        function = self._function
        _verify_distinct("name", function.buffers, self._tensors)
        _verify_distinct("label", (line for line in function.body if isinstance(line, Label)))
        for buffer in function.buffers:
            with _blaming(buffer):
                self._verify_buffer(buffer)
        for line in function.body:
            if isinstance(line, Instruction):
                try:
                    self._verify_instruction(linker.bind(line))
                except ListingError as error:
                    raise ListingError(error.message, line.origin or line.location) from None

    def _verify_buffer(self, buffer: Buffer) -> None:
        memory, core = buffer.memory, self._function.core
        reachable = self._platform.arch is Arch.A5 and memory in (Memory.UB, Memory.L1)
        if memory.core is not core and not reachable:
            raise ListingError(f"{buffer.name} is in {memory.name}, which a {core} core does not have")
        if min(buffer.address, buffer.size, *buffer.shape) < 0:
            raise ListingError(f"{buffer.name} has a negative address, size or dimension")
        end, capacity = buffer.address + buffer.size, self._platform.capacity[memory]
        if end > capacity:
            raise ListingError(
                f"{buffer.name} ends at byte {end} of {memory.name}, and {self._platform.name} has {capacity}"
            )
        if buffer.layout not in LAYOUTS:
            raise ListingError(unknown("layout", buffer.layout, LAYOUTS))

    def _verify_instruction(self, instruction: Instruction) -> None:
        opcode, form, core = instruction.opcode, instruction.form, self._function.core
        name = spell_mnemonic(opcode, form)
        if not opcode.supports(self._platform.arch, *form):
            raise ListingError(f"{self._platform.name} has no {name}; `tilelang isa {opcode.mnemonic}` lists its forms")
        if self._function.dialect not in opcode.dialects:
            raise ListingError(f"{name} cannot stand in {self._function.name}, a {self._function.kind} function")
        if core not in opcode.cores:
            raise ListingError(f"{name} runs on a {core.other} core, and {self._function.name} is a {core} function")
        if opcode.effect in (Effect.SET_FLAG, Effect.WAIT_FLAG) and not has_flag(core, *form):
            raise ListingError(f"a {core} core has no flags from {form[0].upper()} to {form[1].upper()}")
        if opcode.effect in (Effect.SET_FLAG, Effect.WAIT_FLAG) and not self._platform.has_flags:
            raise ListingError(f"{self._platform.name} has no flags; order its pipes with barrier.all")
        if opcode.pipe_of(form) not in PIPES[core]:
            raise ListingError(f"a {core} core has no pipe {opcode.pipe_of(form).name}")
        if len(instruction.operands) != len(opcode.operands):
            raise ListingError(f"{name} has {len(opcode.operands)} operands, not {len(instruction.operands)}")
        for operand, value in zip(opcode.operands, instruction.operands, strict=True):
            if problem := self._operand_problem(operand, kind_in(operand, opcode, form), value):
                raise ListingError(f"{operand.name} of {name}: {problem}")
        if opcode.effect is Effect.CALL_THREADS:
            simt.Call.of(instruction, self._function, self._listing).verify(self._platform.capacity[Memory.UB])
        elif opcode.effect is Effect.THREADS and "how" in opcode.suffixes:
            places = [self._bases[value.base] for value in instruction.operands if isinstance(value, Address)]
            if not has_atomic(form[0], form[1], memory := next(iter(places), Memory.GM)):
                raise ListingError(f"there is no {name}{f' in {memory.name}' if places else ''}")

    def _operand_problem(self, operand: Operand, kind: Kind, value: Value) -> str | None:
        if not isinstance(value, _TYPES[kind]):
            return f"expected {EXPECTED[kind]}, not {format_value(value)}"
        match value:
            case int() if operand.limits and not operand.limits[0] <= value <= operand.limits[1]:
                return f"{value} is outside {operand.limits[0]} to {operand.limits[1]}"
            case int() if value in operand.reserved:
                return f"{value} is reserved"
            case int() if not -(1 << 63) <= value < 1 << 64:
                return f"{value} does not fit in 64 bits"
            case Register(index) | Address(_, Register(index)) if not 0 <= index < REGISTERS:
                return f"the registers are r0 to r{REGISTERS - 1}, not r{index}"
            case Label(name) if name not in self._labels:
                return unknown("label", name, sorted(self._labels))
            case Named(name) if name not in self._is_float:
                return unknown("name", name, self._is_float)
            case Named(name) if name in self._doubtful:
                return (
                    f'{name} is the core\'s own register; read the parameter as "{register_name(name)}", or rename it'
                )
            case Named(name) if kind is Kind.FLOAT and not self._is_float[name]:
                return f"{name} is an integer; convert it with itof"
            case Address(base):
                return self._base_problem(base, operand)
        return None

    def _base_problem(self, base: str, operand: Operand) -> str | None:
        memory, core = self._bases.get(base), self._function.core
        if memory is None:
            return unknown("tensor or buffer", base, self._bases)
        if memory not in operand.memories:
            return f"{base} is in {memory.name}, not {' or '.join(each.name for each in operand.memories)}"
        if memory.core is core.other and operand.sub_block is None:
            return f"a {core} core has no {memory.name}"
        return None
