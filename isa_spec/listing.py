"""A listing: everything that a run needs, as data. `isa_spec.assembler` reads and writes its text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeAlias

from isa_spec.dtypes import DType
from isa_spec.machine import Core, Dialect, Memory
from isa_spec.record import Form, Opcode

FORMAT_VERSION = 1
REGISTERS = 4096
"""Scalar registers per core. The chip has fewer; spilling them is not modelled."""

BLOCK_INDEX, BLOCK_COUNT, SUB_BLOCK = CORE_REGISTERS = "block_idx", "block_num", "sub_block"


@dataclass(frozen=True)
class Location:
    """A line of the user's source, or of the listing itself where it names no source."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Line:
    """Something that takes a line of a listing's text."""

    origin: Location | None = field(default=None, compare=False, repr=False, kw_only=True)
    """That line, if it was read from text."""


@dataclass(frozen=True)
class Register:
    index: int


@dataclass(frozen=True)
class Named:
    """A read-only register: `block_idx`, `block_num`, `sub_block`, a scalar parameter or a symbolic size.

    Integers are extended to 64 bits, and floats of any width are held as float32 bits.
    """

    name: str


def register_name(parameter: str) -> str:
    """What a scalar parameter or a symbol is `Named`: its own name, with `$` before it if the core has that one."""
    return f"${parameter}" if parameter in CORE_REGISTERS else parameter


@dataclass(frozen=True)
class Address:
    """A byte in `base`: a tensor, one of the function's buffers, or a whole on-chip memory such as `ub`.

    A tensor or buffer hides a memory of the same name. An access that leaves its base is out of bounds.
    """

    base: str
    register: Register | None
    offset: int


@dataclass(frozen=True)
class Label(Line):
    name: str


Value: TypeAlias = Register | Named | Address | Label | int | float | str
"""An operand. A float appears only where the operand's kind is FLOAT, and is a float32 value."""


@dataclass(frozen=True)
class Instruction(Line):
    opcode: Opcode
    form: Form
    operands: tuple[Value, ...]
    """One for each of the opcode's operands, defaults included."""
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Size:
    """Arithmetic on sizes that are known only at launch. `op` is `+ - * // %`, `min` or `max`."""

    op: str
    left: "Extent"
    right: "Extent"


Extent: TypeAlias = int | str | Size
"""A number, the name of a symbolic size or integer parameter, or arithmetic on them."""


def evaluate(extent: Extent, sizes: Mapping[str, int]) -> int:
    if not isinstance(extent, Size):
        return sizes[extent] if isinstance(extent, str) else extent
    a, b = evaluate(extent.left, sizes), evaluate(extent.right, sizes)
    if extent.op in ("//", "%"):
        return 0 if b == 0 else divmod(a, b)[extent.op == "%"]
    return {"+": a + b, "-": a - b, "*": a * b, "min": min(a, b), "max": max(a, b)}[extent.op]


def are_apart(axes: Iterable[tuple[int, int]]) -> bool:
    """Whether axes, each a stride and an extent, nest so that no two indices give one element."""
    reach = 0
    for stride, extent in sorted(axis for axis in axes if axis[1] > 1):
        if stride <= reach:
            return False
        reach += stride * (extent - 1)
    return True


class Role(StrEnum):
    INPUT = "input"
    """The caller supplies it. The kernel may still write it."""
    OUTPUT = "output"
    """Allocated for each call, and returned."""
    WORKSPACE = "workspace"
    """Allocated for each call, and not returned."""


@dataclass(frozen=True)
class Tensor(Line):
    name: str
    role: Role
    dtype: DType
    shape: tuple[Extent, ...]
    view_shape: tuple[Extent, ...] = ()
    """With `view_strides`, the elements that a caller sees, where they lie in the tensor with gaps."""
    view_strides: tuple[Extent, ...] = ()


@dataclass(frozen=True)
class Scalar(Line):
    name: str
    dtype: DType


@dataclass(frozen=True)
class Buffer(Line):
    """A named range of an on-chip memory. Buffers may overlap. The type and shape are only for display."""

    name: str
    memory: Memory
    address: int
    size: int
    dtype: DType
    shape: tuple[int, ...]
    layout: str = "nd"
    """`nd`, or the fractal layout of the last two axes: `zn`, `zz` or `nz`."""


@dataclass(frozen=True)
class Function(Line):
    """The stream of one kind of core, or code that a stream calls. It ends by running past its last instruction."""

    name: str
    core: Core
    buffers: tuple[Buffer, ...]
    body: tuple[Instruction | Label, ...]
    dialect: Dialect = Dialect.STREAM

    @property
    def kind(self) -> str:
        """The word that follows its name in a listing."""
        return self.core if self.dialect is Dialect.STREAM else self.dialect


@dataclass(frozen=True)
class Launch(Line):
    """A grid of blocks. Each block runs `cube` once and `vector` on `vector_cores` cores; either may be absent.

    Block b runs on AI Core b modulo their number. A launch with no cube function and one vector core a block
    is spread over all the chip's vector cores instead.
    """

    blocks: Extent
    cube: str | None
    vector: str | None
    vector_cores: int = 2


@dataclass(frozen=True)
class Notice:
    """A finding that the compiler made, which every run of the listing reports."""

    kind: str
    message: str
    location: Location | None


@dataclass(frozen=True)
class Listing(Line):
    name: str
    platform: str
    """The name of the platform that it was compiled for, or the path of its file."""
    params: tuple[Tensor | Scalar, ...]
    symbols: tuple[str, ...]
    """Each takes its value from the first input that has it as a whole dimension."""
    returns: tuple[str, ...]
    """The output tensors, in the order in which a call returns them."""
    functions: tuple[Function, ...]
    launches: tuple[Launch, ...]
    """They run one after another."""
    check_shapes: bool = True
    """If not, an input's shape may differ from its declaration, which alone governs addressing."""
    notices: tuple[Notice, ...] = ()
