"""Gathers, picks and transposes. The vector unit moves 16- and 32-bit elements, and the scalar unit the others."""

from itertools import chain

from compiler.ir.arithmetic import product
from compiler.ir.build import call, cast, expr
from compiler.ir.nodes import Const, Expr, Load, Op, Store, View
from compiler.lowering.builder import Builder, lowers
from compiler.lowering.lanes import compute
from compiler.lowering.operand import Operand, is_contiguous, start_of, static_strides
from compiler.lowering.recipes import reinterpret
from compiler.lowering.runs import may_overlap, packed, result_run, scratch_run, source_run
from compiler.lowering.strip import flat_mask
from compiler.operations.rearrange import DEAL, GATHER, PICK, TRANSPOSE
from isa_spec.dtypes import DType
from isa_spec.instructions.vector import MOST_REPEATS, WORDS
from isa_spec.instructions.vector_rearrange import MOST_PACKED_LANES, PATTERNS, TRANSPOSE_SIDE
from isa_spec.machine import BLOCK, REPEAT


@lowers(GATHER)
def lower_gather(b: Builder, op: Op) -> None:
    src, count, base = op["src"], op["count"], op["base"]
    size, scale = src.buffer.dtype.size, b.greatest(op["scale"])
    table = start_of(src) if is_contiguous(src) else packed(b, src)
    length = b.maximum(product(src.extents) - base // size, 0)
    offsets = source_run(b, op["offsets"], count)
    with result_run(b, op["dst"], count, src, op["offsets"]) as result:
        if src.buffer.dtype.raw in WORDS:
            _gather_lanes(b, result, table.moved(base // size), length, offsets, scale, count)
            return
        with b.loop(count, "lane") as lane:
            offset = cast(cast(Load(offsets.buffer, (offsets.moved(lane).offset,)), DType.U32), DType.I64)
            place = b.bind(b.maximum(b.minimum(offset * scale // size, length - 1), 0), "place")
            value = Load(table.buffer, (table.moved(base // size + place).offset,))
            b.emit(Store(result.buffer, (result.moved(lane).offset,), reinterpret(value, result.dtype)))


def _gather_lanes(
    b: Builder, dst: Operand, table: Operand, length: Expr, offsets: Operand, scale: int, count: Expr
) -> None:
    step = max(b.greatest(count), 1) if scale == 1 else max(b.scratch_bytes // DType.U32.size, REPEAT)
    for first, lanes in b.chunks(count, step):
        in_bytes = offsets.moved(first)
        if scale != 1:
            in_bytes = scratch_run(b, offsets.dtype, lanes, "offsets")
            compute(b, [lanes], in_bytes, call("shl", offsets.moved(first), Const(scale.bit_length() - 1)))
        mask, repeats = flat_mask(lanes, table.dtype)
        addresses = dst.moved(first).address, table.address, in_bytes.address
        reach = length * table.dtype.size
        b.instr(f"vgather.{table.dtype.raw}", *addresses, repeat=repeats, table_bytes=reach, mask=mask)


@lowers(PICK)
def lower_pick(b: Builder, op: Op) -> None:
    src, count, raw = op["src"], op["count"], op["src"].buffer.dtype.raw
    first, step = PATTERNS[op["pattern"]]
    source = source_run(b, src)
    with result_run(b, op["dst"], count, src) as result:
        if raw not in WORDS:
            return compute(b, [count], result, reinterpret(source.moved(first).with_strides(step), result.dtype))
        for done, kept in b.chunks(count, MOST_PACKED_LANES // step // BLOCK * BLOCK):
            addresses = result.moved(done).address, source.moved(done * step).address
            b.instr(f"vpick.{raw}.{op['pattern']}", *addresses, lanes=b.maximum((kept - 1) * step + first + 1, 0))


def _matrix(region: View) -> Operand:
    return start_of(region).with_strides(*static_strides(region.buffer)[-2:])


@lowers(TRANSPOSE)
def lower_transpose(b: Builder, op: Op) -> None:
    """Whole squares of 16 by 16 have an instruction if rows are aligned. The rest is gathered a row at a time."""
    rows, cols = (b.greatest(extent) for extent in op["src"].extents[-2:])
    dst, src = _matrix(op["dst"]), _matrix(op["src"])
    if may_overlap(b, op["dst"], op["src"]):
        src = packed(b, op["src"]).with_strides(cols, 1)
    side, per_block = TRANSPOSE_SIDE, BLOCK // src.dtype.size
    has_squares = src.dtype.raw in WORDS and all(x.is_aligned and x.strides[0] % per_block == 0 for x in (dst, src))
    down, across = (rows // side, cols // side) if has_squares and min(rows, cols) >= side else (0, 0)
    dst_row, src_row = dst.strides[0] // per_block, src.strides[0] // per_block
    if down:
        with b.loop(down, "band") as band:
            for first, repeats in b.chunks(across, MOST_REPEATS):
                addresses = dst.moved(first * side, band * side).address, src.moved(band * side, first * side).address
                strides = {"dst_row": dst_row, "dst_rep": side * dst_row, "a_row": src_row, "a_rep": side // per_block}
                b.instr(f"vtranspose.{src.dtype.raw}", *addresses, repeat=repeats, **strides)
    turned = src.with_strides(1, src.strides[0])
    for top, left, height, width in (
        (0, down * side, across * side, rows - down * side),
        (across * side, 0, cols - across * side, rows),
    ):
        if height and width:
            compute(b, [height, width], dst.moved(top, left), turned.moved(top, left))


@lowers(DEAL)
def lower_deal(b: Builder, op: Op) -> None:
    """Sixteen long runs are transposed, which makes each element a group of 16. Block copies then sort the groups."""
    side, width, undo = TRANSPOSE_SIDE, b.greatest(op["width"]), op.flag("undo")
    rows, columns = (start_of(op[name]) for name in (("dst", "src") if undo else ("src", "dst")))
    length = b.greatest(product(op["src"].extents)) // side
    count, group = length // width, side * rows.dtype.size // BLOCK
    turned = columns if width == 1 else scratch_run(b, rows.dtype, length * side, "turned")

    def transpose() -> None:
        names = ("dst", "a") if undo else ("a", "dst")
        strides = {f"{names[0]}_row": length * group // side, f"{names[0]}_rep": group}
        strides |= {f"{names[1]}_row": group, f"{names[1]}_rep": side * group}
        squares = ((expr(first) * side, expr(repeats)) for first, repeats in b.chunks(length // side, MOST_REPEATS))
        last = [(expr(length - side), expr(1))] * (length % side > 0)  # it overlaps the one before
        for first, repeats in chain(squares, last):
            places = dict(zip(names, (rows.moved(first), turned.moved(first * side)), strict=True))
            b.instr(
                f"vtranspose.{rows.dtype.raw}", places["dst"].address, places["a"].address, repeat=repeats, **strides
            )

    def sort() -> None:
        # Group k * width + j of `turned` is group j * count + k of `columns`. Each copy takes the longer axis.
        axes = sorted([(width, 1, count), (count, width, 1)])
        (copies, *outer), (bursts, *inner) = ((n, *(steps if undo else steps[::-1])) for n, *steps in axes)
        dst, src = (turned, columns) if undo else (columns, turned)
        with b.loop(copies, "column") as index:
            addresses = (
                place.moved(index * step * side).address for place, step in zip((dst, src), outer, strict=True)
            )
            gaps = {name: (step - 1) * group for name, step in zip(("dst_gap", "src_gap"), inner, strict=True)}
            b.instr("copy_ub_ub", *addresses, bursts=bursts, blocks=group, **gaps)

    for step in ((sort, transpose) if undo else (transpose, sort)) if width > 1 else (transpose,):
        step()
