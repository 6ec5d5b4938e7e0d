"""Reading and checking the arguments of `T.tile` operations. Errors name an argument as its signature does."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import maximum, minimum
from compiler.ir.nodes import Expr, Lanes, Load, Map, Stmt, Unplaced, View
from compiler.operations.sync import BARRIER
from isa_spec.dtypes import DType
from isa_spec.machine import Memory
from tilelang.language.builder import Dialect, Instruction, dialect, portability, require_launch
from tilelang.language.errors import CompileAssertionError, CompileTypeError
from tilelang.language.scalars import convert, index
from tilelang.language.tensors import (
    Element,
    Slice,
    differ,
    exceeds,
    is_region,
    is_strided,
    region,
    require_one_dtype,
    size_of,
)

FLOATS = (DType.F16, DType.F32)
INDICES = (DType.U32, DType.I32)


def ub_region(value: Any, what: str) -> View:
    """A buffer or slice that is in UB, or that this use will put there."""
    require_launch("T.tile")
    view = region(value, what)
    memory = view.buffer.memory
    if memory not in (Memory.UB, Unplaced.SHARED) and (memory, dialect()) != (Unplaced.FRAGMENT, Dialect.MAINLINE):
        where = "a fragment" if memory is Unplaced.FRAGMENT else f"in {memory.upper()}"
        raise CompileError(f"vector operations work in UB, but {view.buffer.name} is {where}")
    return view


def flat_region(value: Any, what: str) -> View:
    """A region in UB that the operation sees as a flat run of elements."""
    view = ub_region(value, what)
    if is_strided(view):
        portability(f"a card ignores the gaps between the rows of this slice of {view.buffer.name}")
    return view


def matching(target: View, value: Any, what: str, may_be_longer: bool = False) -> View:
    """A flat region with the dtype and the element count of `target`."""
    view = flat_region(value, what)
    require_one_dtype(target, view)
    if (exceeds if may_be_longer else differ)(size_of(target), size_of(view)):
        raise CompileAssertionError(
            f"the sizes must be the same, but {target.buffer.name} has {build.constant(size_of(target))} elements "
            f"here and {view.buffer.name} has {build.constant(size_of(view))}",
            hint="vector operations do not broadcast; see T.tile.broadcast",
        )
    return view


def second_operand(target: View, value: Any, what: str) -> Expr:
    """Lanes of a slice as long as `target` or of a buffer at least as long, or a scalar in the dtype of `target`."""
    if is_region(value):
        return Lanes(matching(target, value, what, may_be_longer=not isinstance(value, Slice)))
    return convert(value, target.buffer.dtype)


def element_barrier(value: Any) -> tuple[Stmt, ...]:
    """The full barrier that comes before an operand that is an element is read."""
    if not isinstance(value, Element) or not isinstance(value.expr, Load):
        return ()
    buffer = value.tensor.buffer
    first, *rest = value.origin or (build.ZERO,)
    trailing_units = all(extent == build.ONE for extent in buffer.shape[1:])
    if not trailing_units and any(position != build.ZERO for position in (first, *rest)):
        portability(f"a card takes only the first index of this element of {buffer.name}, as a flat offset")
    return (BARRIER(pipe="all", hidden=True),)


def require_floats(view: View, operation: str) -> None:
    if not view.buffer.dtype.is_float:
        raise CompileTypeError(f"{operation} needs floats, but {view.buffer.name} is {view.buffer.dtype.long_name}")


def require_integers(view: View, operation: str) -> None:
    if view.buffer.dtype.is_float:
        raise CompileTypeError(f"{operation} needs integers, but {view.buffer.name} is {view.buffer.dtype.long_name}")


def require_dtype(view: View, what: str, *dtypes: DType) -> None:
    if view.buffer.dtype not in dtypes:
        wanted, buffer = " or ".join(dtype.long_name for dtype in dtypes), view.buffer
        raise CompileTypeError(f"{what} must be {wanted}, but {buffer.storage.name} is {buffer.dtype.long_name}")


def limited_count(count: Any, *views: View) -> Expr:
    """An explicit element count, cut to the smallest of `views`."""
    wanted = index(count, "count")
    if exceeds(build.ZERO, wanted):
        raise CompileError(f"count must not be negative, and it is {count}")
    room = reduce(minimum, map(size_of, views))
    if exceeds(wanted, room):
        portability(f"count is {count}, but an operand has {build.constant(room)} elements; a card runs on past them")
    return maximum(minimum(wanted, room), 0)


def element_wise(target: View, compute: Callable[..., Expr], *operands: Expr, count: Expr | None = None) -> Map:
    """`target = compute(*operands)` in every lane, or the first `count`. Run-time sizes stop at the shortest."""
    if count is None:
        sizes = (size_of(operand.view) for operand in operands if isinstance(operand, Lanes))
        count = reduce(minimum, sizes, size_of(target))
    return Map(target, compute(*operands), None if count == size_of(target) else count)


def on_first(count: Any, dst: Any, src: Any, compute: Callable[[Expr], Expr]) -> Instruction:
    """`dst = compute(src)` in the first `count` elements of two regions of one dtype."""
    target, source = flat_region(dst, "the destination"), flat_region(src, "the source")
    require_one_dtype(target, source)
    return Instruction(element_wise(target, compute, Lanes(source), count=limited_count(count, target, source)))
