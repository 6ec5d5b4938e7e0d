"""Making buffers and variables, and saying where they lie."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import product
from compiler.ir.nodes import Assign, Buffer, Const, Unplaced
from compiler.ir.traverse import is_pure, leaves
from isa_spec.dtypes import DType
from isa_spec.machine import Memory
from tilelang.language.builder import current, require_launch
from tilelang.language.errors import CompileTypeError, one_of
from tilelang.language.scalars import Variable, as_dtype, convert, describe, static_int
from tilelang.language.tensors import Tensor, as_shape, differ, show_shape, whole_buffer

_C_TYPES = {
    "half": DType.F16,
    "float": DType.F32,
    "int": DType.I32,
    "bool": DType.BOOL,
    "int4b_t": DType.I4,
    **{f"{dtype.long_name}_t": dtype for dtype in DType if dtype.is_int or dtype.bits == 16},
}


def allocate(shape: Any, dtype: Any, memory: Memory | Unplaced, default_name: str = "tile") -> Tensor:
    """A new buffer, named after what the statement binds it to."""
    builder, extents = current(), as_shape(shape)
    name = builder.names.fresh(builder.next_target(default_name))
    if memory is Memory.GM:
        if not all(map(is_pure, extents)):
            raise CompileError(f"the shape of {name} may use only sizes and scalar parameters")
    elif not all(isinstance(extent, Const) and extent.value > 0 for extent in extents):
        raise CompileError(f"{name} is on chip, so its shape must be positive constants, not {show_shape(extents)}")
    return Tensor(Buffer(name, as_dtype(dtype), extents, memory, loc=builder.loc))


def alloc_ub(shape: Any, dtype: Any) -> Tensor:
    """A tile in the unified buffer. Each vector core has its own."""
    return allocate(shape, dtype, Memory.UB)


def alloc_L1(shape: Any, dtype: Any) -> Tensor:
    return allocate(shape, dtype, Memory.L1)


def alloc_L0A(shape: Any, dtype: Any) -> Tensor:
    return allocate(shape, dtype, Memory.L0A)


def alloc_L0B(shape: Any, dtype: Any) -> Tensor:
    return allocate(shape, dtype, Memory.L0B)


def alloc_L0C(shape: Any, dtype: Any) -> Tensor:
    return allocate(shape, dtype, Memory.L0C)


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Tensor:
    """A tile in L1 if it feeds the matrix unit, and otherwise in UB."""
    return allocate(shape, dtype, Memory.UB if as_dtype(dtype) is DType.BOOL else Unplaced.SHARED)


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Tensor:
    """A tile in L0A, L0B or L0C, by its place in a matrix product."""
    return allocate(shape, dtype, Unplaced.FRAGMENT)


def alloc_global(shape: Any, dtype: Any) -> Tensor:
    """An intermediate tensor in GM, which lasts for one call unless it is fused away."""
    return allocate(shape, dtype, Memory.GM)


def alloc_var(dtype: Any, *args: Any, scope: str = "local.var", init: Any = None) -> Variable:
    """A mutable scalar, one per core. Extra positional arguments are `init`, then `scope`; either may be left out."""
    require_launch("T.alloc_var")
    values = args[:-1] if args and isinstance(args[-1], str) else args
    if len(values) + (init is not None) > 1:
        raise CompileTypeError("T.alloc_var takes one initial value, and a scope that is a string")
    initial = values[0] if values else init
    builder = current()
    var = builder.variable(builder.next_target("var"), as_dtype(dtype), mutable=True)
    builder.emit(Assign(var, convert(0 if initial is None else initial, var.dtype)))
    return Variable(var)


def _by_buffer(entries: Any, what: str) -> list[tuple[Buffer, Any]]:
    if not isinstance(entries, Mapping):
        raise CompileTypeError(f"{what} takes a dict whose keys are buffers, not {describe(entries)}")
    return [(whole_buffer(tensor, f"a key of {what}"), value) for tensor, value in entries.items()]


def annotate_address(address_map: Mapping[Tensor, Any]) -> None:
    """Pin buffers at byte offsets in their own memories. Pinned buffers may overlap, and then share bytes."""
    for buffer, offset in _by_buffer(address_map, "T.annotate_address"):
        address = static_int(offset, f"the address of {buffer.name}")
        if buffer.memory is Memory.GM or buffer.alias_of:
            raise CompileError(f"{buffer.name} cannot be pinned: it has no on-chip storage of its own")
        if address < 0:
            raise CompileError(f"the address of {buffer.name} is {address}, which is negative")
        current().addresses[buffer.name] = address


@dataclass(frozen=True)
class TileLayout:
    """A physical order for a buffer's last two axes, from `tilelang.intrinsics`."""

    order: str


def annotate_layout(layout_map: Mapping[Tensor, TileLayout]) -> None:
    """Name the layouts of L1 buffers. Values never depend on them, and the compiler lays tiles out by their uses."""
    for buffer, layout in _by_buffer(layout_map, "T.annotate_layout"):
        if not isinstance(layout, TileLayout):
            raise CompileTypeError(f"the layout of {buffer.name} must come from tilelang.intrinsics")


def reinterpretcast(dst: Tensor, src: Tensor, casttype: str) -> None:
    """From here on `dst` is a view of the bytes of `src`. `casttype` is the C name of the dtype of `dst`."""
    builder = current()
    target, source = whole_buffer(dst, "dst"), whole_buffer(src, "src")
    if _C_TYPES[one_of(casttype, _C_TYPES, "casttype")] is not target.dtype:
        raise CompileTypeError(f"{target.name} is {target.dtype.long_name}, which is not {casttype}")
    if isinstance(target.memory, Memory) and isinstance(source.memory, Memory) and target.memory is not source.memory:
        raise CompileError(f"{target.name} and {source.name} are in different memories")
    in_use = any(target in leaves(stmt) for _, body in builder.open_blocks for stmt in body)
    name = builder.names.fresh(target.name) if in_use or target == source.storage else target.name
    dst.buffer = replace(target, name=name, memory=source.memory, alias_of=source.storage)


def view(src: Tensor, shape: Any = None, dtype: Any = None) -> Tensor:
    """The bytes of `src` under another shape or dtype."""
    builder, source = current(), whole_buffer(src, "src")
    if source.strides:
        raise CompileError(
            f"{source.name} has gaps between its rows, so it cannot be seen under another shape or dtype"
        )
    extents = source.shape if shape is None else as_shape(shape)
    target = source.dtype if dtype is None else as_dtype(dtype)
    if differ(product(extents) * target.bits, product(source.shape) * source.dtype.bits):
        raise CompileError(
            f"{target.long_name} {show_shape(extents)} is not the size of {source.name}, "
            f"which is {source.dtype.long_name} {show_shape(source.shape)}"
        )
    if source.memory is not Memory.GM and any(build.constant(extent) is None for extent in extents):
        raise CompileError(f"{source.name} is on chip, so a view of it must have a constant shape")
    name = builder.names.fresh(builder.next_target(f"{source.name}_view"))
    return Tensor(Buffer(name, target, extents, source.memory, alias_of=source.storage, loc=builder.loc))


def reshape(src: Tensor, shape: Any) -> Tensor:
    """The elements of `src` under another shape."""
    return view(src, shape)
