"""Operations with the author's own repeats and strides. Most are one instruction for each batch of repeats."""

from collections.abc import Iterator

from compiler.ir.arithmetic import product
from compiler.ir.build import ONE, call, cast, const
from compiler.ir.nodes import Address, Expr, Load, Mask, Op
from compiler.lowering.builder import Builder, lowers
from compiler.lowering.lanes import compute
from compiler.lowering.operand import Operand, dense, is_contiguous, start_of
from compiler.lowering.reductions import Reduction
from compiler.lowering.runs import is_run, may_overlap, packed, scratch_run
from compiler.operations import strided
from isa_spec.dtypes import DType
from isa_spec.instructions.vector import MOST_REPEATS
from isa_spec.instructions.vector_rearrange import BLOCKS
from isa_spec.machine import BLOCK

_BATCH = MOST_REPEATS - 1  # even, since a repeat may take only half a block of an operand


def _start(b: Builder, op: Op, name: str, aligned: bool = True) -> Operand:
    region = op[name]
    if not is_contiguous(region):
        raise b.error(f"the rows of {region.buffer.name} are padded, so block strides cannot address them")
    start = start_of(region)
    if aligned and not start.is_aligned:
        message = f"this slice of {region.buffer.storage.name} must start on a {BLOCK}-byte block"
        b.require(b.compare("eq", start.address.offset % BLOCK, 0), "misaligned", message)
    return start


def _source(b: Builder, op: Op, name: str) -> Operand:
    """An operand that is aligned, and that the result cannot overwrite before it is read."""
    region = op[name]
    return start_of(region) if is_run(region) and not may_overlap(b, region, op["dst"]) else packed(b, region)


def _batches(b: Builder, op: Op) -> Iterator[tuple[Expr, Expr]]:
    return b.chunks(op["repeat"], _BATCH)


def _at_repeat(place: Operand, op: Op, name: str, repeat: Expr) -> Address:
    return place.moved(repeat * op[f"{name}_rep"] * (BLOCK // place.dtype.size)).address


def _strides(op: Op, name: str, field: str) -> dict[str, Expr]:
    return {f"{field}_{stride}": op[f"{name}_{stride}"] for stride in ("blk", "rep")}


def _bytes_from(start: Operand) -> Expr:
    return start.buffer.version_bytes - start.address.offset


@lowers(strided.GATHER_BLOCKS)
def lower_gather_blocks(b: Builder, op: Op) -> None:
    dst, table, offsets = _start(b, op, "dst"), _source(b, op, "src"), _source(b, op, "offsets")
    for first, repeats in _batches(b, op):
        addresses = _at_repeat(dst, op, "dst", first), table.address, offsets.moved(first * BLOCKS).address
        b.instr("vgatherb", *addresses, repeat=repeats, table_bytes=_bytes_from(table), **_strides(op, "dst", "dst"))


@lowers(strided.FILL_BLOCKS)
def lower_fill_blocks(b: Builder, op: Op) -> None:
    dst, src = _start(b, op, "dst"), _source(b, op, "src")
    for first, repeats in _batches(b, op):
        addresses = _at_repeat(dst, op, "dst", first), src.moved(first * BLOCKS).address
        b.instr(f"vbrcb.{dst.dtype.raw}", *addresses, repeat=repeats, **_strides(op, "dst", "dst"))


@lowers(strided.FILL_LANES)
def lower_fill_lanes(b: Builder, op: Op) -> None:
    dst = _start(b, op, "dst")
    for first, repeats in _batches(b, op):
        b.instr("set_mask_bits", op["bits"], 0)
        address = _at_repeat(dst, op, "dst", first)
        b.instr(f"vdup.{dst.dtype}", address, op["value"], repeat=repeats, **_strides(op, "dst", "dst"))


@lowers(strided.COMPRESS)
def lower_compress(b: Builder, op: Op) -> None:
    dst, src, bits = _start(b, op, "dst"), _source(b, op, "src"), _source(b, op, "bits")
    fields = {name: op[name] for name in ("repeat", "lanes", "bits_rep")} | _strides(op, "src", "a")
    room = product(op["dst"].extents)
    b.instr(f"vcompress.{dst.dtype.raw}", dst.address, src.address, bits.address, room=room, **fields)


def _reduce(b: Builder, op: Op, spelling: str) -> None:
    dst, src, stride = _start(b, op, "dst", aligned=False), _source(b, op, "src"), op["dst_stride"]
    for first, repeats in _batches(b, op):
        addresses = dst.moved(first * stride).address, _at_repeat(src, op, "src", first)
        fields = _strides(op, "src", "a")
        b.instr(spelling, *addresses, repeat=repeats, dst_stride=stride, mask=Mask(op["lanes"]), **fields)


@lowers(strided.REDUCE_BLOCKS)
def lower_reduce_blocks(b: Builder, op: Op) -> None:
    _reduce(b, op, f"vcg{op['how']}.{op['src'].buffer.dtype}")


@lowers(strided.REDUCE_REPEATS)
def lower_reduce_repeats(b: Builder, op: Op) -> None:
    typed = f"{op['how']}.{op['src'].buffer.dtype}"
    _reduce(b, op, f"vc{typed}" if op["order"] == "value" else f"vcarg{typed}.{op['order']}")


@lowers(strided.SUM_RUNS)
def lower_sum_runs(b: Builder, op: Op) -> None:
    dst, src = (_start(b, op, name, aligned=False) for name in ("dst", "src"))
    reduction, count = Reduction(b, "add", src.dtype), op["repeat"]
    sums = scratch_run(b, reduction.dtype, count, "sums")
    reduction.rows(sums, src.with_strides(b.greatest(op["pitch"]), 1), count, op["lanes"])
    if op.flag("total") and count != ONE:
        total = scratch_run(b, reduction.dtype, 1, "total")
        reduction.rows(total, sums.with_strides(0, 1), ONE, count)
        sums, count = total, ONE
    compute(b, [count], dst, cast(sums, dst.dtype))


@lowers(strided.INTERPOLATE)
def lower_interpolate(b: Builder, op: Op) -> None:
    """Each term is a gather by block, weighted and added up in float32."""
    dst = _start(b, op, "dst")
    table, offsets, weights = (_source(b, op, name) for name in ("src", "offsets", "weights"))
    shape = BLOCKS, BLOCK // dst.dtype.size
    with b.loop(op["repeat"], "repeat") as repeat:
        total = dense(b.temporary(DType.F32, *shape, name="total"))
        blocks = dense(b.temporary(dst.dtype, *shape, name="blocks"))
        compute(b, shape, total, const(0, DType.F32))
        with b.loop(op["terms"], "term") as term:
            number = repeat * op["terms"] + term
            addresses = blocks.address, table.address, offsets.moved(number * BLOCKS).address
            b.instr("vgatherb", *addresses, repeat=1, table_bytes=_bytes_from(table))
            if op.flag("per_block"):
                weight: Expr = weights.moved(number * BLOCKS).with_strides(1, 0)
            else:
                weight = b.bind(Load(weights.buffer, (weights.moved(number).offset,)), "weight")
            weighted = call("mul", cast(blocks, DType.F32), cast(weight, DType.F32))
            compute(b, shape, total, call("add", total, weighted))
        compute(b, shape, blocks, cast(total, dst.dtype))
        address = _at_repeat(dst, op, "dst", repeat)
        b.instr("vcopy.u16", address, blocks.address, repeat=1, dst_blk=op["dst_blk"], mask=Mask(op["lanes"]))
