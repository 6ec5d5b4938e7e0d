"""Reductions of blocks, repeats and runs, under the author's own counts and strides."""

from collections.abc import Callable, Sequence
from typing import Any

from compiler.ir import build
from compiler.ir.arithmetic import ceil_div
from compiler.ir.nodes import Expr, View
from compiler.operations import strided
from isa_spec.instructions.vector_rearrange import BLOCKS
from isa_spec.machine import BLOCK
from tilelang.language.builder import Instruction
from tilelang.language.errors import CompileTypeError, one_of
from tilelang.language.scalars import describe
from tilelang.language.tensors import require_one_dtype
from tilelang.language.tile.operands import FLOATS, limited_count, require_dtype
from tilelang.language.tile.repeats import Reach, addressed, masked_lanes, natural, repeated, stride

_ORDERS = {
    "ORDER_VALUE_INDEX": "value_index",
    "ORDER_INDEX_VALUE": "index_value",
    "ORDER_ONLY_VALUE": "value",
    "ORDER_ONLY_INDEX": "index",
}


def _float_runs(dst: Any, src: Any) -> tuple[View, View]:
    target, source = addressed(dst, "dst"), addressed(src, "src")
    require_one_dtype(target, source)
    require_dtype(source, "src", *FLOATS)
    return target, source


def _read(source: View, lanes: Expr, blk: int, rep: int) -> dict[str, Any]:
    return {"src": Reach.of_lanes(source, blk, rep, lanes), "src_blk": blk, "src_rep": rep, "lanes": lanes}


def _results(target: View, step: int, each: Expr | int) -> dict[str, Any]:
    size = target.buffer.dtype.size
    return {"dst": Reach(target, step * size, each * size), "dst_stride": step}


def _block_reduction(name: str, how: str) -> Callable[..., Instruction]:
    def operation(
        dst: Any, src: Any, repeat: Any, mask: Any, dstPepStride: Any, srcBlkStride: Any, srcRepStride: Any
    ) -> Instruction:
        """One result for block b of repeat r, at `dst[8 * r * dstPepStride + b]`, from its first `mask` lanes."""
        target, source = _float_runs(dst, src)
        lanes = masked_lanes(mask, source)
        blocks = ceil_div(lanes * source.buffer.dtype.size, BLOCK)
        operands = _read(source, lanes, stride(srcBlkStride, "srcBlkStride"), stride(srcRepStride, "srcRepStride"))
        operands |= _results(target, BLOCKS * stride(dstPepStride, "dstPepStride"), blocks)
        return repeated(strided.REDUCE_BLOCKS, natural(repeat, "repeat"), how=how, **operands)

    operation.__name__ = operation.__qualname__ = f"block_reduce_{name}"
    return operation


block_reduce_sum = _block_reduction("sum", "add")
block_reduce_max = _block_reduction("max", "max")
block_reduce_min = _block_reduction("min", "min")


def _reduce_repeats(how: str, order: str, dst: Any, src: Any, mask: Any, repeat: Any, *strides: Any) -> Instruction:
    target, source = _float_runs(dst, src)
    step, blk, rep = map(stride, strides, ("dstrepstride", "srcblkstride", "srcrepstride"))
    each = len(order.split("_"))
    operands = _read(source, masked_lanes(mask, source), blk, rep) | _results(target, each * step, each)
    return repeated(strided.REDUCE_REPEATS, natural(repeat, "repeattimes"), how=how, order=order, **operands)


def wholereducesum(
    dst: Any, src: Any, mask: Any, repeattimes: Any, dstrepstride: Any, srcblkstride: Any, srcrepstride: Any
) -> Instruction:
    """The sum of the first `mask` lanes of repeat r, at `dst[r * dstrepstride]`."""
    return _reduce_repeats("add", "value", dst, src, mask, repeattimes, dstrepstride, srcblkstride, srcrepstride)


def _search(how: str) -> Callable[..., Instruction]:
    def operation(
        dst: Any,
        src: Any,
        mask: Any,
        repeattimes: Any,
        dstrepstride: Any,
        srcblkstride: Any,
        srcrepstride: Any,
        ReduceOrder: str = "ORDER_VALUE_INDEX",
    ) -> Instruction:
        """The extreme of the first `mask` lanes of each repeat, and its first lane as raw unsigned bits.

        `ReduceOrder` says which of the two are written, and `dstrepstride` counts such results.
        """
        order = _ORDERS[one_of(ReduceOrder, _ORDERS, "ReduceOrder")]
        return _reduce_repeats(how, order, dst, src, mask, repeattimes, dstrepstride, srcblkstride, srcrepstride)

    operation.__name__ = operation.__qualname__ = f"wholereduce{how}"
    return operation


wholereducemax = _search("max")
wholereducemin = _search("min")


def _sum_runs(target: View, source: View, runs: Expr, pitch: int, lanes: Expr, total: bool) -> Instruction:
    size = source.buffer.dtype.size
    reaches = {"src": Reach(source, pitch * size, lanes * size), "dst": Reach(target, 0 if total else size, size)}
    return repeated(strided.SUM_RUNS, runs, pitch=pitch, lanes=lanes, total=total, **reaches)


def reduce_sum_experiment(dst: Any, src: Any, count: Any) -> Instruction:
    """`dst[0]` is the sum of the first `count` elements."""
    target, source = _float_runs(dst, src)
    return _sum_runs(target, source, build.ONE, 0, limited_count(count, source), total=True)


def reduce_sum_mask_experiment(dst: Any, src: Any, mask: Any, repeatTime: Any, srcRepStride: Any) -> Instruction:
    """`dst[0]` is the sum of the first `mask` lanes of every repeat."""
    target, source = _float_runs(dst, src)
    pitch = stride(srcRepStride, "srcRepStride") * BLOCK // source.buffer.dtype.size
    return _sum_runs(target, source, natural(repeatTime, "repeatTime"), pitch, masked_lanes(mask, source), total=True)


def sum_experiment(dst: Any, src: Any, sumParams: Any) -> Instruction:
    """With `sumParams` as `[rows, pitch, n]`, `dst[r]` is the sum of the `n` elements from `src[r * pitch]`."""
    target, source = _float_runs(dst, src)
    if not isinstance(sumParams, Sequence) or len(sumParams) != 3:
        raise CompileTypeError(f"sumParams must be [rows, pitch, n], not {describe(sumParams)}")
    rows, pitch, length = natural(sumParams[0], "rows"), stride(sumParams[1], "pitch", 1, 1 << 20), sumParams[2]
    return _sum_runs(target, source, rows, pitch, limited_count(length, source), total=False)
