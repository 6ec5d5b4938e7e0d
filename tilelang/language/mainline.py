"""The tile statements of mainline TileLang, which the whole-tensor form shares."""

from dataclasses import replace
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Expr, For, Lanes, Load, Map, Parallel, Stmt, Store, View
from tilelang.language import tile
from tilelang.language.builder import Dialect, Instruction, Nest, current, dialect
from tilelang.language.element_atomics import add_element
from tilelang.language.errors import CompileAttributeError
from tilelang.language.reduce_ascend import reduction
from tilelang.language.scalars import convert, is_scalar, static_bool, static_int
from tilelang.language.tensors import Element, differ, is_in_gm, is_region, region, require_one_dtype, show_shape
from tilelang.language.threads.atomics import order_of, update


def _require_mainline(name: str, instead: str) -> None:
    if dialect() is Dialect.ASCEND:
        raise CompileAttributeError(f"T.{name} does not exist in is_npu kernels", hint=f"use {instead}")


def fill(buffer: Any, value: Any) -> Instruction:
    """Set every element of a buffer or slice."""
    _require_mainline("fill", "T.tile.fill")
    target = region(buffer, "buffer")
    return Instruction(Map(target, convert(value, target.buffer.dtype)))


def clear(buffer: Any) -> Instruction:
    """Set every element of a buffer or slice to 0."""
    _require_mainline("clear", "T.tile.clear")
    return fill(buffer, 0)


def atomic_add(
    dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False, use_tma: bool = False
) -> Any:
    """Add to an element, or to each element of a region, atomically. `return_prev` gives an element's old value.

    A tile added into GM, and scalars that a `T.Parallel` adds to a box of GM, need no threads.
    """
    _require_mainline("atomic_add", "T.tile.atomic_add")
    threads = current().threads
    is_plain = not return_prev and not order_of(memory_order) and not (threads and threads.cause)
    if is_plain and is_in_gm(dst) and isinstance(dst, Element) and is_scalar(value):
        if threads and current().nesting[-1] is Nest.PARALLEL:
            return add_element(dst, value)
    elif is_plain and is_region(value) and (not threads or (is_in_gm(dst) and not is_in_gm(value))):
        return tile.atomic_add(dst, value)
    return update("add", dst, value, memory_order, return_prev)


def reduce_absmax(buffer: Any, out: Any, dim: int = -1, clear: bool = True) -> Instruction:
    """The largest magnitude along `dim`."""
    _require_mainline("reduce_absmax", "T.tile.abs and T.reduce_max")
    return reduction("max", buffer, out, dim, static_bool(clear, "clear"), magnitudes=True)


def reduce_abssum(buffer: Any, out: Any, dim: int = -1) -> Instruction:
    """The sum of magnitudes along `dim`."""
    _require_mainline("reduce_abssum", "T.tile.abs and T.reduce_sum")
    return reduction("add", buffer, out, dim, clear=True, magnitudes=True)


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False) -> Instruction:
    """Running sums of a tile along `dim`, into `dst` or in place."""
    if dialect() is not Dialect.MAINLINE:
        raise CompileAttributeError("T.cumsum can be used only inside mainline TileLang's T.Kernel")
    source, target = region(src, "src"), region(src if dst is None else dst, "dst")
    require_one_dtype(source, target)
    rank, axis = len(source.extents), static_int(dim, "dim")
    if rank != len(target.extents) or any(map(differ, source.extents, target.extents)):
        raise CompileError(f"src is {show_shape(source.extents)}, but dst is {show_shape(target.extents)}")
    if not -rank <= axis < rank:
        raise CompileError(f"dim must be from {-rank} to {rank - 1}, not {axis}")
    first = () if source == target else (Map(target, Lanes(source)),)
    return Instruction(*first, _accumulate(target, axis % rank, static_bool(reverse, "reverse")))


def _accumulate(view: View, axis: int, reverse: bool) -> Stmt:
    builder, length = current(), view.extents[axis]
    step = builder.variable("step")
    across = {other: builder.variable("i") for other in range(len(view.extents)) if other != axis}

    def element(position: Expr) -> Load:
        offsets: dict[int, Expr] = {**across, axis: length - 1 - position if reverse else position}
        return Load(view.buffer, tuple(origin + offsets[number] for number, origin in enumerate(view.origin)))

    here = element(step)
    body: Stmt = Store(view.buffer, here.indices, build.call("add", here, element(step - 1)), loc=builder.loc)
    if across:
        body = Parallel(tuple(across.values()), tuple(view.extents[other] for other in across), (body,))
    return For(step, build.ONE, length, (replace(body, loc=builder.loc),))
