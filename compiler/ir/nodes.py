"""Every node of the IR. Nodes are immutable and compare by value; names are unique within a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar, dataclass_transform

from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.listing import Location, Notice, Role
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Core, Memory
from isa_spec.record import Form, Opcode

if TYPE_CHECKING:
    from compiler.operations.record import Operation


_V = TypeVar("_V")


class _remembered(Generic[_V]):
    """`functools.cached_property` without the lock that it takes in Python 3.11, a tenth of a compilation's time."""

    def __init__(self, compute: Callable[[Any], _V]) -> None:
        self.compute, self.name = compute, compute.__name__

    def __get__(self, instance: Any, owner: type | None = None) -> _V:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.name] = self.compute(instance)
        return value


class Node:
    field_names: ClassVar[tuple[str, ...]]

    @_remembered
    def _key(self) -> tuple[Any, ...]:
        return tuple(map(self.__dict__.__getitem__, self.field_names))

    @_remembered
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: Any) -> bool:
        return self is other or (type(self) is type(other) and self._hash == other._hash and self._key == other._key)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.field_names}  # cached hashes hold for one process


_N = TypeVar("_N", bound=Node)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node(cls: type[_N]) -> type[_N]:
    cls = dataclass(frozen=True, eq=False)(cls)
    cls.field_names = tuple(entry.name for entry in fields(cls))  # type: ignore[arg-type]
    return cls


@cache
def _index_op() -> Callable[[str, Expr | int, Expr | int], Expr]:
    from compiler.ir.arithmetic import index_op  # it builds on this module

    return index_op


def _arithmetic(function: str, swapped: bool = False) -> Callable[[Expr, Expr | int], Expr]:
    def operator(self: Expr, other: Expr | int) -> Expr:
        return _index_op()(function, other, self) if swapped else _index_op()(function, self, other)

    return operator


class Expr(Node):
    """A value. The Python operators build exact 64-bit index arithmetic; use `build.call` for the rest."""

    @property
    def type(self) -> DType:
        return self.dtype  # type: ignore[attr-defined]

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", swapped=True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", swapped=True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", swapped=True)
    __floordiv__, __mod__ = _arithmetic("floordiv"), _arithmetic("floormod")


@node
class Const(Expr):
    """A value that its type holds exactly."""

    value: int | float
    dtype: DType = DType.I64

    @_remembered
    def _key(self) -> tuple[Any, ...]:
        return repr(self.value), self.dtype  # tells -0.0 from 0.0, and makes NaN equal itself


@node
class Var(Expr):
    """A scalar, one per core. Unless it is mutable it is assigned once, or is a parameter, symbol or index."""

    name: str
    dtype: DType = DType.I64
    mutable: bool = False


@node
class Call(Expr):
    """One of `functions.FUNCTIONS`, rounded or wrapped to `dtype`.

    Float arguments have the type that the function works in. Integer scalars are plain values: they may be
    of any width.
    """

    function: str
    args: tuple[Expr, ...]
    dtype: DType


class Unplaced(StrEnum):
    """A buffer whose memory follows from how it is used."""

    SHARED = "shared"
    FRAGMENT = "fragment"
    LOCAL = "local"
    """Each thread has its own."""


class Layout(StrEnum):
    """How the last two axes lie in memory: row-major, or in one of the fractal orders."""

    ND = "nd"
    ZN = "zn"
    ZZ = "zz"
    NZ = "nz"


@node
class Buffer(Node):
    """A tensor in GM or a tile on chip. Shapes on chip are constants.

    A GM buffer that is not a parameter, or an alias of one, is scratch that lasts for one call.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    memory: Memory | Unplaced
    layout: Layout = Layout.ND
    pitch: int | None = None
    """Elements from one row to the next, where rows are padded."""
    strides: tuple[Expr, ...] | None = None
    """In GM, the elements from one index to the next on each axis, where they are not those of row-major order."""
    address: int | None = None
    pinned: bool = False
    """The author chose the address, and answers for what it overlaps."""
    alias_of: Buffer | None = None
    """The buffer whose bytes these are, from its first."""
    versions: int = 1
    slot: Var | None = None
    """Which version every access means. With no slot, flat offsets reach all the versions."""
    single: bool = False
    """The author wants no more versions of it."""
    handoff: bool = False
    """Copies through it are paired between the cube and vector cores. On chip, the other kind of core fills it."""
    temporary: bool = False
    """The compiler made it, so no program can see its padding or order its uses."""
    loc: Location | None = None

    @property
    def storage(self) -> Buffer:
        return self.alias_of.storage if self.alias_of else self

    @_remembered
    def dims(self) -> tuple[int, ...]:
        """The shape of a buffer whose shape is constant."""
        return tuple(int(extent.value) for extent in self.shape)  # type: ignore[attr-defined]

    @_remembered
    def matrix(self) -> tuple[int, int]:
        """The last two axes as they are stored, padding included."""
        rows, cols = (1, *self.dims)[-2:] if self.dims else (1, 1)
        if self.layout is Layout.ND:
            return rows, self.pitch or cols
        c0 = FRACTAL_ROWS if self.memory is Memory.L0C else BLOCK // self.dtype.size
        if self.layout is Layout.NZ:
            return round_up(rows, c0), round_up(cols, FRACTAL_ROWS)
        return round_up(rows, FRACTAL_ROWS), round_up(cols, c0)

    @_remembered
    def version_bytes(self) -> int:
        """The size of one version, for a constant shape."""
        return round_up(self.dtype.bytes_for(math.prod((*self.dims[:-2], *self.matrix))), BLOCK)

    @property
    def bytes(self) -> int:
        return self.version_bytes * self.versions


@node
class View(Node):
    """A box in a buffer: an origin and an extent on every axis. Nothing clips it."""

    buffer: Buffer
    origin: tuple[Expr, ...]
    extents: tuple[Expr, ...]


@node
class Load(Expr):
    """One element. A single index into a buffer of several axes counts elements as they are stored."""

    buffer: Buffer
    indices: tuple[Expr, ...]

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype


class Spread(StrEnum):
    """Which element of a view lane k of a `Map` reads. `columns` is the last extent of the destination."""

    FLAT = "flat"
    """Element k, counting row-major through the view."""
    ROW = "row"
    """Element k % columns: the view is a row, repeated downwards."""
    COLUMN = "column"
    """Element k // columns: the view is a column, repeated across."""
    BITS = "bits"
    """Bit k % 8 of byte k // 8, as a bool. Bytes count from the view's start, whatever its type and extents."""
    REPEAT_BITS = "repeat_bits"
    """The same, but k starts again after every 256 bytes of the destination."""


@node
class Lanes(Expr):
    """A view as an operand of a `Map`."""

    view: View
    spread: Spread = Spread.FLAT

    @property
    def dtype(self) -> DType:
        return DType.BOOL if self.spread in (Spread.BITS, Spread.REPEAT_BITS) else self.view.buffer.dtype


@node
class Address(Node):
    """A byte offset in a buffer, as an operand of an instruction."""

    buffer: Buffer
    offset: Expr


@node
class Mask(Node):
    """The mask that a vector instruction needs: `lanes` in each repeat, or in counter mode in all."""

    lanes: Expr
    counter: bool = False


@node
class Stmt(Node):
    loc: Location | None = field(default=None, kw_only=True)


Block: TypeAlias = tuple[Stmt, ...]


@node
class Assign(Stmt):
    """Bind a variable to the end of the enclosing block, or store to a mutable one, which starts at 0."""

    var: Var
    value: Expr


@node
class Store(Stmt):
    """Store one element. The value has the buffer's type, or is an integer that the type holds."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@node
class Map(Stmt):
    """Element-wise work in UB: element k of `dst` becomes `value` in lane k. All reads precede all writes.

    Parts of `value` with no `Lanes` and no `lane()` in them are scalars. `count` limits it to the first
    elements, and is at most the size of every flat operand. If `packed`, the value is a bool and lane k
    gives bit k from the start of `dst`; there are `count` lanes, and later bytes are untouched.
    """

    dst: View
    value: Expr
    count: Expr | None = None
    packed: bool = False


Argument: TypeAlias = View | Expr | str


@node
class Op(Stmt):
    """A tile operation: one of `operations.OPERATIONS`. Arguments that are left out are absent."""

    operation: Operation
    arguments: tuple[tuple[str, Argument], ...]

    @_remembered
    def args(self) -> Mapping[str, Any]:
        return dict(self.arguments)

    def __getitem__(self, name: str) -> Any:
        return self.args[name]

    def flag(self, name: str) -> bool:
        """Whether a constant argument is present and true."""
        value = self.args.get(name)
        return isinstance(value, Const) and bool(value.value)


@node
class Instr(Stmt):
    """A machine instruction that sets no register and does not jump. A FLOAT operand is a float of any width.

    With no `mask`, a vector instruction runs under whichever one the core holds.
    """

    opcode: Opcode
    form: Form
    operands: tuple[Expr | Address | str, ...]
    mask: Mask | None = None

    @property
    def named_operands(self) -> dict[str, Expr | Address | str]:
        return dict(zip((operand.name for operand in self.opcode.operands), self.operands, strict=True))


@node
class Rotate(Stmt):
    """Move on to the next of `versions` slots, for every buffer that this variable selects."""

    slot: Var
    versions: int


@node
class For(Stmt):
    """`var` counts up from `start` to just below `stop`; both are evaluated once."""

    var: Var
    start: Expr
    stop: Expr
    body: Block
    stages: int = 0
    """How many iterations may be in flight. It never changes values."""
    independent: bool = False
    """No iteration writes GM bytes that another touches, hand-off buffers aside."""
    loads_ahead: bool = False
    """Each iteration loads for the next, and reads all that was loaded for it before any load overwrites that."""
    clocked: bool = False
    """The vector pipe limits it, so its body is worth scheduling against a clock."""
    loads_are_tight: bool = False
    """What it loads for the next iteration has no time to spare, so no reader may be moved much earlier."""
    load_lead: int = 0
    """How many iterations early its loads may be issued, on into the next trip around it. It runs at least once."""
    unrolled: bool = False
    vector_bytes: int = 0
    """Among threads: how many bytes of neighbouring iterations one access may take. Neither changes values."""


@node
class Parallel(Stmt):
    """Nested loops from 0, whose iterations the author says are independent."""

    vars: tuple[Var, ...]
    extents: tuple[Expr, ...]
    body: Block


@node
class Threads(Stmt):
    """A body that each of x by y by z threads runs. `vars` are a thread's number, and its x, y and z."""

    vars: tuple[Var, ...]
    extents: tuple[Expr, ...]
    body: Block
    bounds: int = 0
    """The most threads that it is compiled for; 0 for just these."""
    reserve: int = 0
    """Bytes of UB to keep from the data cache, beyond its buffers."""
    cause: str = ""
    cause_line: int = 0
    """The name in `T` that first needed threads, and where: what a chip without them refuses."""


@node
class While(Stmt):
    condition: Expr
    body: Block


@node
class Exit(Stmt):
    """Leave the innermost `For` or `While` (`break`), or only this iteration of it (`continue`)."""

    leaves_loop: bool


@node
class If(Stmt):
    condition: Expr
    then: Block
    orelse: Block = ()


@node
class Scope(Stmt):
    """Statements for one kind of core. Text order orders statements within a core only."""

    core: Core
    body: Block


@node
class Fused(Stmt):
    """Whole-tensor statements that become one launch. It means the same as its body."""

    body: Block


@node
class Launch(Stmt):
    """A grid of blocks. Once cores are assigned, its body is at most one `Scope` for each kind."""

    block: Var
    sub_block: Var
    blocks: Expr
    body: Block
    vector_cores: int = 2
    auto_sync: bool = False
    """The compiler orders the pipes within each core."""
    combine: bool = False
    """The compiler gives each statement outside a scope to one kind of core."""
    cross_sync: bool = False
    """The compiler orders copies through the author's hand-off buffers."""
    reuse_memory: bool = False
    """Buffers whose lifetimes are apart may share addresses."""
    whole_tiles: bool = False
    """The body is written for one vector core with all the block's UB, and is yet to be divided."""
    mainline: bool = False
    """The body is in mainline TileLang: program order holds throughout, and a copy joins any two memories."""
    library: bool = False
    """The body is an operator of this project's, or in the 950 dialect, so TileLang-Ascend's faults do not matter."""


@node
class Kernel(Node):
    """A whole program. Its body holds launches, or whole-tensor statements on GM that are yet to be tiled."""

    name: str
    params: tuple[Buffer | Var, ...]
    symbols: tuple[Var, ...]
    body: Block
    roles: tuple[tuple[str, Role], ...] = ()
    """The parameters that the caller omits. Outputs are returned in this order."""
    check_shapes: bool = True
    notices: tuple[Notice, ...] = ()
    loc: Location | None = None
