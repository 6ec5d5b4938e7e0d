"""What the 950 dialect adds to the statements of `tilelang.language`, or reads differently."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Expr, View
from isa_spec.machine import Memory, Pipe
from tilelang import language
from tilelang.ascend.launches import open_block
from tilelang.language.builder import Dialect, Instruction, current
from tilelang.language.errors import CompileTypeError, one_of
from tilelang.language.scalars import Scalar, describe
from tilelang.language.tensors import Element, Slice, Tensor, differ, is_region, show_shape


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Tensor:
    """A tile in UB."""
    return language.alloc_ub(shape, dtype) if open_block() else language.alloc_shared(shape, dtype, scope)


def _with_named_memories(function: Callable[..., Any]) -> Callable[..., Any]:
    """This dialect reads a body by mainline's rules, but it has the cores and memories of an `is_npu` kernel."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if not open_block():
            return function(*args, **keywords)
        builder = current()
        dialect, notices, builder.dialect = builder.dialect, list(builder.notices), Dialect.ASCEND
        try:
            return function(*args, **keywords)
        finally:
            builder.dialect, builder.notices = dialect, notices

    return call


Scope, asm = _with_named_memories(language.Scope), _with_named_memories(language.asm)
copy, mma = _with_named_memories(language.copy), _with_named_memories(language.mma)


def gemm(
    A: Any, B: Any, C: Any, transpose_A: bool = False, transpose_B: bool = False, *args: Any, **keywords: Any
) -> Instruction:
    """`C += op(A) @ op(B)`, or `C =` with `clear_accum`. The operands are both in L1, or in L0A and L0B."""
    product = language.gemm(A, B, C, transpose_A, transpose_B, *args, **keywords)
    (stmt,) = product.statements
    if stmt["a"].buffer.memory is not Memory.L0A:  # type: ignore[index]
        return product
    del current().unused[product]
    if transpose_A or transpose_B:
        raise CompileError("operands in L0A and L0B cannot be transposed", hint="load them with transpose=True")
    return mma(A, B, C, init=Scalar(stmt.args.get("init", build.FALSE)))  # type: ignore[attr-defined]


def dual_copy(src: Any, dst: Any, **keywords: Any) -> Instruction:
    """Copy between each vector core's tile in UB and its half of the rows of the other side.

    Where the rows of the two sides agree, it is half of the columns. The keywords are those of `T.copy`.
    """
    block = open_block()
    if block is None:
        raise CompileError("T.dual_copy can be used only inside this dialect's T.Kernel or T.MixedKernel")
    in_ub = [is_region(side) and side.view.buffer.memory is Memory.UB for side in (src, dst)]
    if in_ub.count(True) != 1:
        raise CompileError("exactly one side of T.dual_copy must be a buffer or a slice in UB")
    tile, whole = (src, dst) if in_ub[0] else (dst, src)
    half = _half_of(whole, tile.view, block.both_cores())
    return copy(*((tile, half) if in_ub[0] else (half, tile)), **keywords)


def _half_of(whole: Any, tile: View, core: Expr) -> Slice:
    if isinstance(whole, Element):
        extents = ((build.ONE,) * len(whole.origin) + tile.extents)[len(tile.extents) :]
        tensor, origin, axis = whole.tensor, whole.origin, -min(len(tile.extents), 2)
    elif is_region(whole):
        tensor, origin, extents = getattr(whole, "tensor", whole), whole.view.origin, whole.view.extents
        own, theirs = ((build.ONE, *each)[-2:] for each in (tile.extents, extents))
        halved = [n for n in (-2, -1) if not differ(theirs[n], own[n] * 2) and not differ(theirs[-3 - n], own[-3 - n])]
        if not halved:
            raise CompileError(
                f"{show_shape(tile.extents)} of {tile.buffer.name} is not half the rows or half the columns of "
                f"{show_shape(extents)} of {tensor.name}"
            )
        axis = halved[0]
        extents = tuple(own[axis] if n == len(extents) + axis else extent for n, extent in enumerate(extents))
    else:
        raise CompileTypeError(f"T.dual_copy takes buffers, slices and elements, not {describe(whole)}")
    moved = tuple(start + core * extents[n] if n == len(origin) + axis else start for n, start in enumerate(origin))
    return Slice(tensor, moved, extents)


def _pipes(event: Any) -> list[str]:
    pairs = [f"{src}_{dst}".upper() for src in Pipe for dst in Pipe if src is not dst]
    return one_of(event.upper() if isinstance(event, str) else event, pairs, "an event").split("_")


def ascend_set_flag(event: str, event_id: Any) -> Instruction:
    """`T.set_flag`, with both pipes in one name, such as "MTE2_V"."""
    return language.set_flag(*_pipes(event), event_id)  # type: ignore[call-arg]


def ascend_wait_flag(event: str, event_id: Any) -> Instruction:
    return language.wait_flag(*_pipes(event), event_id)  # type: ignore[call-arg]
