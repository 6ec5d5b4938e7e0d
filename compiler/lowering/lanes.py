"""Element-wise work over operands of any shape, alignment and type.

`compute` is the entry. It makes each operand legal for the vector unit, cuts the work into strips whose
temporaries fit the scratch budget, and falls back on the scalar unit for what the vector unit lacks.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compiler.ir.arithmetic import divides, product
from compiler.ir.build import LANE, ONE, ZERO, call, cast, const, constant, expr
from compiler.ir.nodes import Address, Call, Const, Expr, Load, Store
from compiler.ir.traverse import is_lanewise, rewrite
from compiler.lowering.builder import Builder
from compiler.lowering.costs import VectorCosts
from compiler.lowering.operand import Operand, dense
from compiler.lowering.recipes import NotVector, contracted, convert, legalise
from compiler.lowering.strip import (
    Bits,
    Strip,
    StripWriter,
    as_byte,
    fill_pattern,
    flat_mask,
    lane_nodes,
    most_live,
    needs_scratch,
)
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions.vector_rearrange import MOST_PACKED_LANES
from isa_spec.machine import BLOCK, MASK_BITS, REPEAT

_FULL_TEMPORARIES = 4  # that one expression may hold at once
_MOST_ROWS = 240  # under the limit of 255 repeats, and a whole number of blocks in any column


def map_leaves(value: Expr, change: Any) -> Expr:
    """`value` with `change` applied once to each distinct lane-wise leaf."""
    done: dict[Expr, Expr] = {}
    for item in lane_nodes(value):
        if isinstance(item, Call) and item.args:
            done[item] = Call(item.function, tuple(done.get(arg, arg) for arg in item.args), item.dtype)
        else:
            done[item] = change(item)
    return done.get(value, value)


def map_operands(value: Expr, change: Any) -> Expr:
    return map_leaves(value, lambda leaf: change(leaf) if isinstance(leaf, Operand) else leaf)


def operands_in(value: Expr) -> list[Operand]:
    return [item for item in lane_nodes(value) if isinstance(item, Operand)]


def compute(b: Builder, shape: Sequence[Expr | int], dst: Operand | Bits, value: Expr) -> None:
    """Set each element of `dst` over `shape` to `value`, whose leaves are operands over the same shape.

    An operand that shares elements with `dst` must be the same operand. `Bits` need a shape of one axis.
    """
    *outer, rows, cols = (ONE, ONE, *map(expr, shape))[-max(len(shape), 2) :]
    for indices in b.loops(outer):

        def matrix(operand: Operand, indices: tuple[Expr, ...] = indices) -> Operand:
            return operand.moved(*indices).with_strides(*(0, *operand.strides)[-2:])

        first = sum((index * product(shape[axis + 1 :]) for axis, index in enumerate(indices)), ZERO)
        _matrix(b, rows, cols, matrix(dst) if isinstance(dst, Operand) else dst, map_operands(value, matrix), first)


def _matrix(b: Builder, rows: Expr, cols: Expr, dst: Operand | Bits, value: Expr, first: Expr) -> None:
    if any(item.type is DType.I4 for item in (dst, *lane_nodes(value))):
        raise b.error("int4 elements can only be converted to and from float16")
    if isinstance(dst, Operand) and cols == ONE and rows != ONE:  # a single column is a row of strided lanes

        def turned(operand: Operand) -> Operand:
            return operand.with_strides(0, operand.strides[0])

        rows, cols, dst, value = ONE, rows, turned(dst), map_operands(value, turned)
    try:
        legal = _as_vector(b, cols, dst, value)
    except NotVector:
        _on_scalar_unit(b, rows, cols, dst, value, first)
    else:
        _Vectorised(b, rows, *legal, first).run()


def _as_vector(b: Builder, cols: Expr, dst: Operand | Bits, value: Expr) -> tuple[Expr, Operand | Bits, Expr]:
    def bytewise(operand: Operand) -> Expr:  # a bool element is a byte, but a bool lane is a bit
        if operand.dtype is not DType.BOOL:
            return operand
        return call("ne", operand.retyped(DType.U8, b.context.names.fresh("bytes")), ZERO)

    if isinstance(dst, Operand):
        if dst.dtype is DType.BOOL:
            dst, value = dst.retyped(DType.U8, b.context.names.fresh("bytes")), cast(value, DType.U8)
        if is_lanewise(value):
            value = cast(value, dst.dtype)
        if dst.dtype.size in (1, 8) and (words := _as_words(b, cols, dst, value)):
            cols, dst, value = words
    value = map_operands(value, bytewise)
    if isinstance(dst, Operand) and dst.dtype.size in (1, 8) and not isinstance(_unwrapped(value), Call):
        value = _through_wider(_unwrapped(value) if is_lanewise(value) else value, dst.dtype, b)
    value = legalise(value, b.arch)
    if any(item.strides[1] == 0 and item.dtype.size not in (2, 4) for item in operands_in(value)):
        raise NotVector
    if isinstance(dst, Bits) and not (isinstance(value, Call) and value.args and value.args[0].type is not DType.BOOL):
        value = legalise(
            call("ne", cast(value, DType.F16), const(0, DType.F16)), b.arch
        )  # only a compare ends on a byte
    return cols, dst, value


def _unwrapped(value: Expr) -> Expr:
    while isinstance(value, Call) and value.function == "reinterpret" and is_lanewise(value):
        value = value.args[0]
    return value if is_lanewise(value) else ZERO


def _as_words(b: Builder, cols: Expr, dst: Operand, value: Expr) -> tuple[Expr, Operand, Expr] | None:
    """Fills, moves and bitwise work on 8- or 64-bit elements, as the same on 16-bit words."""
    size, nodes = dst.dtype.size, lane_nodes(value)
    places = [dst, *operands_in(value)]
    calls = [item for item in nodes if not isinstance(item, Operand)]
    if not all(
        isinstance(c, Call) and c.function in ("and", "or", "xor", "not") and all(map(is_lanewise, c.args))
        for c in calls
    ):
        return None
    even = all(divides(2, p.offset * size) and p.strides[0] * size % 2 == 0 and p.strides[1] == 1 for p in places)
    if not even or not divides(2, cols * size) or any(p.dtype.size != size for p in places):
        return None
    words = {place: place.retyped(DType.U16, b.context.names.fresh(f"{place.buffer.name}_words")) for place in places}
    if nodes:
        value = map_operands(value, words.get)
        value = rewrite(
            value, lambda item: replace(item, dtype=DType.U16) if isinstance(item, Call) and is_lanewise(item) else item
        )
    elif size == 1:
        _, value = fill_pattern(value, dst.dtype)
    elif constant(value) not in (0, -1):
        return None
    return cols * size // 2, words[dst], value


def _through_wider(value: Expr, dtype: DType, b: Builder) -> Expr:
    """A fill or move of elements that only `vconv` can write."""
    if dtype.size == 8:
        raise NotVector
    if is_lanewise(value):
        return convert(convert(Call("reinterpret", (value,), DType.U8), DType.F16), DType.U8)
    block = dense(b.temporary(DType.F16, BLOCK // 2, name="splat"))
    compute(b, [BLOCK // 2], block, cast(as_byte(value, dtype), DType.F16))
    return convert(replace(block, strides=(0, 0), in_blocks=True), DType.U8)


class _Vectorised:
    """One matrix of lanes whose expression is legal."""

    def __init__(self, b: Builder, rows: Expr, cols: Expr, dst: Operand | Bits, value: Expr, first: Expr) -> None:
        self.b, self.rows, self.cols, self.dst, self.value, self.first = b, rows, cols, dst, value, first
        self.nodes = lane_nodes(value)
        self.places = [place for place in (dst, *self.nodes) if isinstance(place, Operand)]
        self.widest = max(item.type.size for item in (dst, *self.nodes))
        if b.context.enabled("fuse") and all(map(self._is_legal, self.places)):
            self.value = contracted(value, dst)

    def _is_legal(self, place: Operand) -> bool:
        row, lane = place.strides
        if lane == 0:
            return place.is_aligned and (row == 1 or place.in_blocks or self.rows == ONE)
        return place.is_aligned and lane == 1 and (self.rows == ONE or row * place.dtype.size % BLOCK == 0)

    def run(self) -> None:
        b, rows, cols = self.b, self.rows, self.cols
        roomy = not needs_scratch(self.value) and all(map(self._is_legal, self.places))
        row_lanes = max(b.greatest(cols), 1)
        flat_step = row_lanes if roomy else self._strip_lanes()
        if not all(map(self._is_legal, self.places)):
            row_bytes = round_up(min(row_lanes, flat_step) * self.widest, BLOCK * self.widest)
            for row, height in b.chunks(rows, max(b.scratch_bytes // row_bytes, 1) if row_lanes <= flat_step else 1):
                for col, width in b.chunks(cols, flat_step):
                    self._staged(row, height, col, width)
            return
        per_repeat = min(REPEAT // self.widest, MASK_BITS)
        by_columns = self._can_repeat_rows() and self._prefers_columns(row_lanes, -(-row_lanes // per_repeat))
        by_columns &= roomy or b.scratch_bytes >= REPEAT * min(b.greatest(rows), 16)
        most_rows = _MOST_ROWS if roomy or not by_columns else max(b.scratch_bytes // REPEAT // 16 * 16, 16)
        if any(place.strides[1] == 0 for place in self.places):
            most_rows = min(most_rows, max(b.scratch_bytes // BLOCK, 16))  # a column takes a block for each row
        elif not by_columns:
            most_rows = max(b.greatest(rows), 1)
        for row, height in b.chunks(rows, min(most_rows, _MOST_ROWS) if by_columns else most_rows):
            band = {place: self._band(place, row, height) for place in self.places}
            if by_columns:
                for col, lanes in b.chunks(cols, per_repeat, unroll=8 if roomy else 2):
                    self._strip(band, 0, col, Strip(lanes, height))
                continue
            with b.loop(height, "row") as index:
                for col, lanes in b.chunks(cols, flat_step):
                    self._strip(band, index, col, Strip(lanes, first=self.first + (row + index) * cols + col))

    def _prefers_columns(self, cols: int, repeats: int) -> bool:
        """Whether a repeat for each row is quicker than an instruction for each."""
        rows = self.b.greatest(self.rows)
        if needs_scratch(self.value) or self.b.context.options.opt_level < (
            1 if self.places[0].buffer.temporary else 2
        ):
            return repeats <= rows
        costs = VectorCosts(self.b.context.platform, self.b.scratch_bytes)
        step = costs.step(
            "vector_alu", max((item.type for item in (self.dst, *self.nodes)), key=lambda kind: kind.size)
        )
        has_column = any(place.strides[1] == 0 for place in self.places)
        return costs.by_columns(step, rows, cols) <= costs.by_rows(step, rows, cols, has_column)

    def _strip_lanes(self) -> int:
        """The longest flat strip. A long expression gets a shorter one, so that its scratch is no more in all."""
        if not most_live(self.value) and all(map(self._is_legal, self.places)):
            return self.b.scratch_bytes * 2  # its only scratch is bits
        shares = 1 << (max(most_live(self.value) - 1, 0) // _FULL_TEMPORARIES).bit_length()
        has_bits = any(isinstance(item, Bits) for item in (self.dst, *self.nodes))
        least = BLOCK * 8 if has_bits else max(REPEAT // self.widest, BLOCK)  # so that each strip starts on a block
        return max(self.b.scratch_bytes // shares // self.widest, least)

    def _can_repeat_rows(self) -> bool:
        """Whether each row can be one repeat: bits and lane numbers count on through whole repeats instead."""
        counted = any(item.type is DType.BOOL or _is_lane(item) or _is_select(item) for item in (self.dst, *self.nodes))
        near = all(place.strides[0] * place.dtype.size <= 255 * BLOCK for place in self.places)
        return self.rows != ONE and near and not counted and self.widest > 1 and not any(map(_is_bytewise, self.nodes))

    def _band(self, place: Operand, row: Expr, height: Expr) -> Operand:
        """An operand from `row` on. A column becomes a block of equal elements for each row."""
        place = place.moved(row)
        if place.strides[1] or place.in_blocks:
            return place
        per_block, repeats = BLOCK // place.dtype.size, (height + 7) // 8
        blocks = dense(self.b.temporary(place.dtype, self.b.greatest(repeats) * 8, per_block, name="blocks"))
        self.b.instr(f"vbrcb.{place.dtype.raw}", blocks.address, place.address, repeat=repeats)
        return blocks.with_strides(per_block, 0)

    def _strip(self, band: dict[Operand, Operand], row: Expr | int, col: Expr, strip: Strip) -> None:
        def placed(leaf: Any) -> Any:
            if isinstance(leaf, Bits):
                return _bits_from(leaf, col)
            return band[leaf].moved(row, col) if isinstance(leaf, Operand) else leaf

        StripWriter(self.b, strip).write(placed(self.dst), map_leaves(self.value, placed))

    def _staged(self, row: Expr, height: Expr, col: Expr, width: Expr) -> None:
        """One piece, with aligned scratch standing in for each operand that is not legal."""
        b = self.b

        def stand_in(place: Any, load: bool = True) -> Any:
            if not isinstance(place, Operand):
                return _bits_from(place, col) if isinstance(place, Bits) else place
            piece = place.moved(row, col)
            if self._is_legal(place) and piece.is_aligned:
                return piece
            if place.strides[1] == 0:
                column = dense(b.temporary(place.dtype, round_up(b.greatest(height), 8), name="staged"))
                move(b, ONE, height, column.with_strides(0, 1), piece.with_strides(0, piece.strides[0]))
                return column.with_strides(1, 0)
            repeated = place.strides[0] == 0
            pitch = round_up(b.greatest(width), BLOCK // place.dtype.size)
            aligned = dense(b.temporary(place.dtype, 1 if repeated else b.greatest(height), pitch, name="staged"))
            if load:
                move(b, ONE if repeated else height, width, aligned, piece)
            return aligned.with_strides(0, 1) if repeated else aligned

        dst = self.dst
        if isinstance(self.value, Operand) and isinstance(dst, Operand) and self.value.strides[1]:
            if self.value.buffer.storage != dst.buffer.storage:
                return move(b, height, width, dst.moved(row, col), self.value.moved(row, col))
        value, result = map_leaves(self.value, stand_in), stand_in(dst, load=False)
        first = self.first + row * self.cols + col  # a piece of several rows has whole rows
        _Vectorised(b, height, width, result, value, first).run()
        if isinstance(dst, Operand) and result != dst.moved(row, col):
            move(b, height, width, dst.moved(row, col), result)


def _is_lane(item: Expr) -> bool:
    return isinstance(item, Call) and not item.args


def _is_select(item: Expr) -> bool:
    return isinstance(item, Call) and item.function == "select"


def _is_bytewise(item: Expr) -> bool:
    """An instruction on 8-bit lanes alone applies the mask to each half of a repeat, so it cannot stop at a row."""
    if not isinstance(item, Call) or item.function == "reinterpret":
        return False
    return all(each.type.size == 1 for each in (item, *item.args) if is_lanewise(each))


def _bits_from(bits: Bits, lane: Expr) -> Bits:
    return bits if bits.reused else Bits(Address(bits.address.buffer, bits.address.offset + lane // 8))


def move(b: Builder, rows: Expr, cols: Expr, dst: Operand, src: Operand) -> None:
    """Copy between operands at any element alignment: by gathers from each row's first whole block on."""
    size = dst.dtype.size
    if size not in (2, 4) or dst.strides[1] != 1 or b.greatest(cols) <= 4:
        return _on_scalar_unit(
            b, rows, cols, dst, src if dst.dtype is src.dtype else Call("reinterpret", (src,), dst.dtype)
        )

    pattern = {2: "p0101", 4: "p0001"}.get(src.strides[1])
    if pattern and rows == ONE and dst.is_aligned and src.is_aligned and b.context.options.opt_level > 0:
        step = src.strides[1]
        for done, kept in b.chunks(cols, MOST_PACKED_LANES // step // BLOCK * BLOCK):
            addresses = dst.moved(0, done).address, src.moved(0, done).address
            b.instr(f"vpick.{dst.dtype.raw}.{pattern}", *addresses, lanes=b.maximum((kept - 1) * step + 1, 0))
        return None

    def head(row: Expr) -> Expr:
        return b.minimum((0 - dst.moved(row).offset) % (BLOCK // size), cols)

    with b.loop(rows, "row") as row:
        _on_scalar_unit(b, ONE, head(row), dst.moved(row), src.moved(row))
    step = min(b.greatest(cols), b.scratch_bytes // 4)
    offsets = dense(b.temporary(DType.I32, step, name="offsets"))
    compute(b, [step], offsets, call("mul", LANE, Const(src.strides[1] * size)))
    with b.loop(rows, "row") as row:
        for col, lanes in b.chunks(cols - head(row), round_up(step, BLOCK) if step == b.greatest(cols) else step):
            target, table = (place.moved(row, head(row) + col) for place in (dst, src))
            reach = b.maximum(((lanes - 1) * src.strides[1] + 1) * size, 0)
            mask, repeats = flat_mask(b.maximum(lanes, 0), dst.dtype)
            spelling = f"vgather.{dst.dtype.raw}"
            b.instr(
                spelling, target.address, table.address, offsets.address, repeat=repeats, table_bytes=reach, mask=mask
            )


def _on_scalar_unit(b: Builder, rows: Expr, cols: Expr, dst: Operand | Bits, value: Expr, first: Expr = ZERO) -> None:
    with b.loop(rows, "row") as row, b.loop(cols, "col") as col:

        def byte_of(bits: Bits) -> tuple[Load, Expr]:
            number = col % (REPEAT // dst.type.size) if bits.reused else col
            as_bytes = dense(bits.address.buffer).retyped(DType.U8, b.context.names.fresh("bytes")).buffer
            return Load(as_bytes, (bits.address.offset + number // 8,)), number % 8

        def element(leaf: Expr) -> Expr:
            if isinstance(leaf, Operand):
                return Load(leaf.buffer, (leaf.moved(row, col).offset,))
            if isinstance(leaf, Bits):
                return call("ne", call("and", call("shr", *byte_of(leaf)), ONE), ZERO)
            return cast(first + row * cols + col, leaf.type)

        result = map_leaves(value, element)
        if isinstance(dst, Operand):
            b.emit(Store(dst.buffer, (dst.moved(row, col).offset,), cast(result, dst.dtype)))
        else:
            byte, bit = byte_of(dst)
            earlier = call("select", call("eq", bit, ZERO), const(0, DType.U8), byte)
            b.emit(
                Store(
                    byte.buffer,
                    byte.indices,
                    call("or", earlier, call("shl", cast(result, DType.U8), bit), dtype=DType.U8),
                )
            )
