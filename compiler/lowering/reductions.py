"""`reduce`. The unit reduces one repeat at a time, so longer rows are first folded onto one.

Sums of narrow floats are kept in float32, and rounded once.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.arithmetic import ceil_div, product
from compiler.ir.build import ONE, ZERO, call, cast, constant, expr, view
from compiler.ir.nodes import Assign, Expr, Lanes, Load, Map, Mask, Op, Store, Var, View
from compiler.lowering.builder import Builder, lowers
from compiler.lowering.costs import INTERLEAVED, VectorCosts
from compiler.lowering.lanes import compute
from compiler.lowering.operand import Operand, dense, is_contiguous, over, start_of, static_strides
from compiler.lowering.reduction_routes import Route, column_route, follow_columns, follow_rows, row_route
from compiler.lowering.strip import flat_mask
from compiler.operations.reduce import REDUCE, identity_of
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK, MASK_BITS, REPEAT

_FEW_ROWS = 4  # below this, folding spends more on starting instructions than whole-repeat sums do on work


@lowers(REDUCE)
def lower_reduce(b: Builder, op: Op) -> None:
    src, dst, axis = op["src"], op["dst"], constant(op["axis"])
    assert axis is not None
    axis %= len(src.extents)
    reduction = Reduction(b, op["how"], src.buffer.dtype, src.buffer.temporary or op.flag("roomy"), op.flag("roomy"))
    if op.flag("interleaved"):
        reduction.costs = replace(reduction.costs, exposed=INTERLEAVED)
    kept = [extent for number, extent in enumerate(src.extents) if number != axis]
    count = product(kept)
    direct = reduction.dtype is dst.buffer.dtype and not op.flag("accumulate") and is_contiguous(dst)
    direct = direct and dst.buffer.storage != src.buffer.storage
    most = min(b.greatest(count), math.prod(dst.buffer.dims))
    results = start_of(dst) if direct else dense(b.temporary(reduction.dtype, most, name="results"))
    length, stride = src.extents[axis], static_strides(src.buffer)[axis]
    for first, lanes, source in _runs(b, src, axis):
        if stride == 1:
            reduction.rows(results.moved(first), source.with_strides(*source.strides, 1), lanes, length)
        else:
            reduction.columns(results.moved(first), source.with_strides(stride, *source.strides), length, lanes)
    if not direct:
        value: Expr = Lanes(view(results.buffer, [0], [count]))
        if op.flag("accumulate"):
            value = call(op["how"], cast(Lanes(dst), reduction.dtype), value)
        b.emit(Map(dst, cast(value, dst.buffer.dtype), count))


def _runs(b: Builder, src: View, axis: int) -> Iterator[tuple[Expr, Expr, Operand]]:
    """Evenly spaced runs of the elements that start a reduction: the first result, how many, and where."""
    starts = replace(src, extents=(*src.extents[:axis], ONE, *src.extents[axis + 1 :]))
    shape = [product(starts.extents)]
    if not over(starts, shape):
        shape = [extent for extent in starts.extents if extent != ONE]
    operand = over(starts, shape)
    assert operand is not None
    for indices in b.loops(shape[:-1]):
        first = sum((index * product(shape[number + 1 :]) for number, index in enumerate(indices)), ZERO)
        yield first, shape[-1], operand.moved(*indices).with_strides(operand.strides[-1])


class Reduction:
    def __init__(self, b: Builder, how: str, source: DType, is_ours: bool = False, roomy: bool = False) -> None:
        """An author's tile is reduced much as the vendor's library would, unless the level is 2."""
        self.b, self.how, self.roomy = b, how, roomy
        self.routed = b.context.options.opt_level >= (1 if is_ours or b.launch.library else 2)
        self.costs = VectorCosts(b.context.platform, b.scratch_bytes)
        native = source is DType.F16 and how != "add"
        self.dtype = DType.F32 if source.is_float and not native else source
        self.width, self.identity = REPEAT // self.dtype.size, identity_of(how, self.dtype)

    def _fold(self, total: Operand, shape: list[Expr], source: Operand) -> None:
        compute(self.b, shape, total, call(self.how, total, cast(source, self.dtype)))

    def _can_route(self, source: Operand, rows: int) -> bool:
        in_step = rows == 1 or source.strides[0] * source.dtype.size % BLOCK == 0
        return self.routed and source.dtype is self.dtype and source.is_aligned and in_step

    def _has_room(self, route: Route) -> bool:
        return self.roomy or route.scratch <= self.b.scratch_bytes

    def columns(self, results: Operand, source: Operand, rows: Expr, cols: Expr) -> None:
        b, height, width = self.b, constant(rows), constant(cols)
        if height and width and source.strides[1] == 1 and self._can_route(source, height):
            if self._has_room(column_route(self.costs, self.dtype, height, width)):
                return follow_columns(b, self.how, results, source, height, width)
        compute(b, [cols], results, self.identity)
        with b.loop(rows, "row") as row:
            self._fold(results, [cols], source.moved(row).with_strides(source.strides[1]))

    def rows(self, results: Operand, source: Operand, rows: Expr, cols: Expr) -> None:
        b, width = self.b, self.width
        known, count = constant(cols), constant(rows)
        if count and (known or self.roomy) and self._can_route(source, count):
            pitch = source.strides[0] if count > 1 else round_up(b.greatest(cols), BLOCK // self.dtype.size)
            route = row_route(self.costs, self.dtype, count, b.greatest(cols), pitch, bool(known))
            if self._has_room(route):
                source, cols = follow_rows(b, route, self.how, results, source.with_strides(pitch, 1), count, cols)
                if self.dtype.is_float:
                    return None
        if not self.dtype.is_float:
            return self._on_scalar_unit(results, source, rows, cols)
        if b.greatest(rows) < _FEW_ROWS and known and known > _FEW_ROWS * width:
            return self._long_rows(results, source, rows, known)
        in_place = (
            source.dtype is self.dtype and source.is_aligned and source.strides[0] * source.dtype.size % BLOCK == 0
        )
        for row, height in b.chunks(rows, min(b.scratch_bytes // REPEAT, 255)):
            band, lanes = source.moved(row), expr(min(known or width, width))
            if not (in_place and known and known <= width):
                folded = dense(b.temporary(self.dtype, b.greatest(height), width, name="folded"))
                done = self._start(folded, band, height, known)
                for col, length in b.chunks(cols - done, width):
                    self._fold(folded, [height, length], band.moved(0, done + col))
                band = folded
            mask = Mask(expr(MASK_BITS) if lanes == expr(width) else lanes)
            step = band.strides[0] * self.dtype.size // BLOCK
            b.instr(
                f"vc{self.how}.{self.dtype}",
                results.moved(row).address,
                band.address,
                repeat=height,
                a_rep=step,
                mask=mask,
            )

    def _start(self, folded: Operand, band: Operand, height: Expr, cols: int | None) -> int:
        """Give the folded rows their first values; how many columns that used."""
        width = self.width
        if not cols:
            compute(self.b, [height, width], folded, self.identity)
            return 0
        value = cast(band, self.dtype)
        if cols >= 2 * width:
            value = call(self.how, value, cast(band.moved(0, width), self.dtype))
        compute(self.b, [height, min(cols, width)], folded, value)
        return 2 * width if cols >= 2 * width else min(cols, width)

    def _long_rows(self, results: Operand, source: Operand, rows: Expr, cols: int) -> None:
        b, repeats = self.b, ceil_div(cols, self.width)
        with b.loop(rows, "row") as row:
            partial = dense(b.temporary(self.dtype, b.greatest(repeats), name="partial"))
            line = source.moved(row).with_strides(1)
            in_place = line.dtype is self.dtype and line.is_aligned
            for col, lanes in b.chunks(cols, cols if in_place else b.scratch_bytes // self.dtype.size):
                piece = line.moved(col)
                if not in_place:
                    piece = dense(b.temporary(self.dtype, b.greatest(lanes)))
                    compute(b, [lanes], piece, cast(line.moved(col), self.dtype))
                mask, count = flat_mask(lanes, self.dtype)
                target = partial.moved(col // self.width)
                b.instr(f"vc{self.how}.{self.dtype}", target.address, piece.address, repeat=count, mask=mask)
            self.rows(results.moved(row), partial.with_strides(0, 1), ONE, repeats)

    def _on_scalar_unit(self, results: Operand, source: Operand, rows: Expr, cols: Expr) -> None:
        b = self.b
        total = Var(b.context.names.fresh("total"), self.dtype, mutable=True)
        with b.loop(rows, "row") as row:
            b.emit(Assign(total, self.identity))
            with b.loop(cols, "col") as col:
                b.emit(Assign(total, call(self.how, total, Load(source.buffer, (source.moved(row, col).offset,)))))
            b.emit(Store(results.buffer, (results.moved(row).offset,), total))
