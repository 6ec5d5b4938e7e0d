"""`T.simd`: loads, stores and masks on the 950's 256-byte registers, inside a `T.SimdVF`.

A register takes the operators and functions of a scalar, lane by lane, and a comparison gives a mask.
"""

from typing import Any, NoReturn

from compiler.analysis.regions import element_offset
from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Expr, Stmt
from isa_spec.dtypes import DType
from isa_spec.machine import REPEAT, Memory
from tilelang.language.builder import Instruction, current
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import Scalar, StaticInt, as_dtype, convert, describe, index, static_int
from tilelang.language.simd.region import require_region
from tilelang.language.tensors import Element, is_region, is_strided, size_of
from tilelang.language.unsupported import missing

__all__ = [
    "arange", "barrier", "full", "gather", "lanes", "load", "mask", "reduce_max", "reduce_min", "reduce_sum", "scatter",
    "store",
]  # fmt: skip


def lanes(dtype: Any) -> StaticInt:
    """How many elements a register holds."""
    return StaticInt(REPEAT // as_dtype(dtype).size)


def load(src: Any, mask: Any = None, block_stride: int = 1) -> Scalar:
    """A slice of one row of UB, or a whole register from an element on. Lanes outside `mask` are 0, and are not read.

    With `block_stride`, the eight 32-byte blocks of a whole register lie so many blocks apart.
    """
    place = _place("load", src, mask)
    dtype = place["buffer"].dtype
    place["lanes"] = place["lanes"] or lanes(dtype)
    return _define("rld", dtype, **place, size=static_int(block_stride, "block_stride"))


def store(dst: Any, value: Any, mask: Any = None, block_stride: int = 1) -> Instruction:
    """Store a register's first lanes in a slice, or all of them from an element on, converted as in C."""
    place = _place("store", dst, mask)
    stride = static_int(block_stride, "block_stride")
    return Instruction(_operation("rst", **place, value=convert(value, place["buffer"].dtype), size=stride))


def gather(table: Any, indices: Any, mask: Any = None) -> Scalar:
    """Lane k takes element `indices[k]` of a contiguous region, and is undefined if that is outside it."""
    place = _table("gather", table, indices, mask)
    return _define("rgather", place["buffer"].dtype, **place)


def scatter(table: Any, indices: Any, value: Any, mask: Any = None) -> Instruction:
    """Store lane k as element `indices[k]` of a contiguous region, unless that is outside it."""
    place = _table("scatter", table, indices, mask)
    return Instruction(_operation("rscatter", **place, value=convert(value, place["buffer"].dtype)))


def full(value: Any, dtype: Any) -> Scalar:
    """A scalar in every lane. Scalars also mix with registers as they are."""
    require_region("full")
    return _define("full", as_dtype(dtype), value=convert(value, as_dtype(dtype)))


def arange(start: Any = 0) -> Scalar:
    """The int32 lanes `start`, `start + 1` and so on."""
    require_region("arange")
    return _define("arange", DType.I32, value=index(start, "start"), lanes=lanes("int32"))


def mask(count: Any, dtype: Any = "float32") -> Scalar:
    """The first `count` lanes of a register of `dtype`, as in `n - i * 64`: none if it is negative, and at most all."""
    require_region("mask")
    return _define("mask", DType.BOOL, value=index(count, "count"), lanes=lanes(dtype))


def reduce_sum(value: Any, mask: Any = None) -> Scalar:
    """The sum of the lanes in `mask`, added pairwise, in every lane."""
    return _reduction("reduce_sum", "add", value, mask)


def reduce_max(value: Any, mask: Any = None) -> Scalar:
    return _reduction("reduce_max", "max", value, mask)


def reduce_min(value: Any, mask: Any = None) -> Scalar:
    return _reduction("reduce_min", "min", value, mask)


def barrier() -> Instruction:
    """Later loads wait for earlier stores. The compiler adds one wherever a load may need it."""
    require_region("barrier")
    return Instruction(_operation("barrier"))


def _operation(action: str, **fields: Any) -> Stmt:
    from compiler.registers.written import Explicit  # slow to import, and most kernels never need it

    return Explicit(action, **fields)


def _define(action: str, dtype: DType, **fields: Any) -> Scalar:
    builder = current()
    result = builder.variable(builder.targets[0] if builder.targets else "register", dtype)
    builder.emit(_operation(action, result=result, **fields))
    return Scalar(result)


def _register(value: Any, what: str) -> Expr:
    if not isinstance(value, Scalar):
        raise CompileTypeError(f"{what} must be a register, not {describe(value)}")
    return value.expr


def _mask(given: Any) -> Expr | None:
    if given is not None and _register(given, "mask").type is not DType.BOOL:
        raise CompileTypeError("mask must come from T.simd.mask or from a comparison")
    return None if given is None else given.expr


def _reduction(name: str, how: str, value: Any, chosen: Any) -> Scalar:
    require_region(name)
    terms = _register(value, "value")
    if terms.type not in (DType.F16, DType.F32):
        raise CompileTypeError(f"T.simd.{name} takes float16 or float32, not {terms.type.long_name}")
    return _define(how, terms.type, value=terms, mask=_mask(chosen))


def _start(name: str, where: Any) -> dict[str, Any]:
    require_region(name)
    if not (isinstance(where, Element) or is_region(where)):
        raise CompileTypeError(f"T.simd.{name} takes a buffer, a slice or an element, not {describe(where)}")
    buffer, origin = (
        (where.tensor.buffer, where.origin) if isinstance(where, Element) else (where.view.buffer, where.view.origin)
    )
    if buffer.memory is not Memory.UB:
        raise CompileError(
            f"registers reach only UB, and {buffer.name} is not there", hint="allocate it with T.alloc_ub"
        )
    return {"buffer": buffer, "element": element_offset(buffer, origin)}


def _place(name: str, where: Any, chosen: Any) -> dict[str, Any]:
    place = _start(name, where) | {"mask": _mask(chosen), "lanes": None}
    if is_region(where):
        most, count = lanes(where.dtype), build.constant(size_of(where.view))
        if is_strided(where.view) or count is None or not 0 < count <= most:
            message = (
                f"a register takes a constant number of consecutive elements of {where.view.buffer.name}, up to {most}"
            )
            raise CompileError(message, hint="for any other number, give the first element and a T.simd.mask")
        place["lanes"] = count
    return place


def _table(name: str, table: Any, indices: Any, chosen: Any) -> dict[str, Any]:
    place, positions = _start(name, table), _register(indices, "indices")
    count = build.constant(size_of(table.view)) if is_region(table) and not is_strided(table.view) else None
    if not count:
        raise CompileError(f"the table of T.simd.{name} must be a contiguous region of constant size")
    if not positions.type.is_int or positions.type.size != place["buffer"].dtype.size:
        raise CompileTypeError(f"indices must be integers as wide as the elements of {place['buffer'].name}")
    return place | {"index": positions, "mask": _mask(chosen), "size": count}


def __getattr__(name: str) -> NoReturn:
    raise missing("T.simd", name, __all__)
