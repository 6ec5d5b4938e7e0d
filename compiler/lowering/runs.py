"""Views as the aligned, contiguous runs that instructions without strides need."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from compiler.analysis.regions import boxes_apart, share_bytes, view_region
from compiler.ir.arithmetic import product
from compiler.ir.build import view
from compiler.ir.nodes import Expr, Lanes, Map, View
from compiler.lowering.builder import Builder
from compiler.lowering.operand import Operand, dense, is_contiguous, start_of
from compiler.lowering.recipes import reinterpret
from isa_spec.dtypes import DType


def may_overlap(b: Builder, one: View, other: View) -> bool:
    if not share_bytes(one.buffer, other.buffer) or boxes_apart(one, other, b.ranges):
        return False
    if one.buffer.storage != other.buffer.storage:
        return True
    return view_region(one, b.ranges)[0].meets(view_region(other, b.ranges)[0], b.ranges)


def is_run(region: View) -> bool:
    return is_contiguous(region) and start_of(region).is_aligned


def is_direct(b: Builder, dst: View, *sources: View) -> bool:
    """Whether instructions can write `dst` as they go, while they still read the sources."""
    return is_run(dst) and not any(may_overlap(b, dst, source) for source in sources)


def scratch_run(b: Builder, dtype: DType, count: Expr | int, name: str) -> Operand:
    return dense(b.temporary(dtype, max(b.greatest(count), 1), name=name))


def run_view(run: Operand, count: Expr | int) -> View:
    """The first elements of a run in a buffer of one axis."""
    return view(run.buffer, [run.offset], [count])


def packed(b: Builder, source: View, count: Expr | None = None) -> Operand:
    """A copy in scratch of a view's elements: all, or the first `count`."""
    count = b.minimum(product(source.extents), product(source.buffer.shape)) if count is None else count
    run = scratch_run(b, source.buffer.dtype, count, "packed")
    b.emit(Map(run_view(run, count), Lanes(source)))
    return run


def source_run(b: Builder, source: View, count: Expr | None = None) -> Operand:
    """A view's first elements as a run: itself if it is one, and otherwise a copy."""
    return start_of(source) if is_run(source) else packed(b, source, count)


@contextmanager
def result_run(b: Builder, dst: View, count: Expr, *sources: View) -> Iterator[Operand]:
    """A run that is clear of the sources. What is written to it inside becomes the first `count` elements of `dst`."""
    if is_direct(b, dst, *sources):
        yield start_of(dst)
        return
    run = scratch_run(b, dst.buffer.dtype.raw, b.minimum(count, math.prod(dst.buffer.dims)), "result")
    yield run
    b.emit(Map(dst, reinterpret(Lanes(run_view(run, count)), dst.buffer.dtype), count))
