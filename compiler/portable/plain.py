"""Rewrites vector and copy instructions until each is what one call of TileLang-Ascend does.

    vadd.f32 c, a, b, repeat=16, c_rep=32, ...   ->   for row in range(16): vadd.f32 c[row * 1024], ..., count=64

What is left is flat runs in counter mode, single bursts, and the few strided forms that have calls of their own.
"""

from dataclasses import replace
from typing import Any

from compiler.analysis.access import is_discard, is_requirement
from compiler.analysis.ranges import map_streams, rewrite_with_ranges
from compiler.ir.arithmetic import Ranges, ceil_div, divides
from compiler.ir.build import ONE, ZERO, call, cast, const, constant, expr
from compiler.ir.nodes import Address, Block, Buffer, Expr, Instr, Kernel, Launch, Load, Mask, Scope, Stmt, Store
from compiler.ir.traverse import blocks_of, buffers_in, rewrite_statements, statements
from compiler.lowering.builder import Builder
from compiler.lowering.operand import dense
from compiler.options import Context
from compiler.portable.maps import ROW_EXPANDED, ROWS_AT_ONCE
from compiler.portable.omissions import unsayable
from isa_spec.dtypes import DType
from isa_spec.footprint import Lanes
from isa_spec.formula import round_up
from isa_spec.instructions.vector_rearrange import PATTERNS, TRANSPOSE_SIDE
from isa_spec.machine import BLOCK, MASK_BITS, REPEAT, Pipe
from isa_spec.record import INITIAL_STATE

STRIDED_CALLS = ("vcadd", "vcmax", "vcmin", "vcargmax", "vcargmin", "vcgadd", "vcgmax", "vcgmin")
_MASKLESS_CALLS = ("vbrcb", "vgatherb", "vsort32")
_BIT_OPERANDS = {"vcmp": "dst", "vcmps": "dst", "vsel": "bits", "vsels": "bits"}
_WITH_SCALAR = {"vadd": "vadds", "vmul": "vmuls", "vmax": "vmaxs", "vmin": "vmins"}


def fields_of(stmt: Instr) -> dict[str, Any]:
    """An instruction's suffixes and operands, by name."""
    names = (*stmt.opcode.suffixes, *(operand.name for operand in stmt.opcode.operands))
    return dict(zip(names, (*stmt.form, *stmt.operands), strict=True))


def changed(stmt: Instr, mask: Mask | None = None, **changes: Any) -> Instr:
    values = (changes.get(each.name, old) for each, old in zip(stmt.opcode.operands, stmt.operands, strict=True))
    operands = tuple(expr(value) if isinstance(value, int) else value for value in values)
    return replace(stmt, operands=operands, mask=mask or stmt.mask)


def lane_types(stmt: Instr, context: Context) -> tuple[dict[str, DType], int]:
    """The type of each operand that is lanes, and how many lanes a repeat has."""
    bound = stmt.opcode.bind(context.platform.arch, stmt.form, [1] * len(stmt.operands), INITIAL_STATE)
    lanes = [each for each in stmt.opcode.footprints(bound) if isinstance(each, Lanes)]
    return {each.operand: each.dtype for each in lanes}, lanes[0].sweep.width if lanes else 0


def run(kernel: Kernel, context: Context) -> Kernel:
    def rewrite_stream(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        rewriter = _Rewriter()

        def rewrite(stmt: Stmt, ranges: Ranges) -> list[Stmt]:
            if not isinstance(stmt, Instr):
                return [stmt]
            b = Builder(context, launch, scope.core, ranges, stmt.loc)
            if not is_requirement(stmt):
                rewriter.rewrite(b, stmt)
            return b.statements

        return rewriter.without_splats(rewrite_with_ranges(scope.body, ranges, rewrite))

    return map_streams(kernel, rewrite_stream)


def _dense_strides(types: dict[str, DType], width: int) -> dict[str, int]:
    steps = {f"{name}_rep": width * dtype.size // BLOCK for name, dtype in types.items()}
    return {f"{name}_blk": 1 for name in types} | steps


def _moved(address: Address, distance: Expr | int) -> Address:
    return Address(address.buffer, address.offset + distance)


def _element(b: Builder, address: Address, dtype: DType) -> Load:
    buffer = address.buffer
    if buffer.dtype is not dtype:
        buffer = dense(buffer).retyped(dtype, b.context.names.fresh(f"{buffer.name}_{dtype}")).buffer
    return Load(buffer, (address.offset // dtype.size,))


class _Rewriter:
    def __init__(self) -> None:
        self._mask = Mask(expr(MASK_BITS))
        """The last that an author's own instructions set. They have no branches."""
        self._splats: dict[Buffer, Instr] = {}
        """The fill of each block of scratch that stands for a scalar."""
        self._spread: set[Buffer] = set()

    def without_splats(self, block: Block) -> Block:
        """Less the fills of blocks that nothing reads any more."""

        def fills(stmt: Stmt) -> bool:
            return is_discard(stmt) or (isinstance(stmt, Instr) and stmt.opcode.mnemonic == "vdup")

        simple = (stmt for stmt in statements(block) if not blocks_of(stmt) and not fills(stmt))
        unread = self._spread - {buffer.storage for buffer in buffers_in(simple)}
        return rewrite_statements(block, lambda s: () if fills(s) and unread.intersection(buffers_in(s)) else (s,))

    def rewrite(self, b: Builder, stmt: Instr) -> None:
        name, o = stmt.opcode.mnemonic, fields_of(stmt)
        if name in ("set_mask", "set_mask_count"):
            self._mask = Mask(stmt.operands[0], counter=name == "set_mask_count")  # type: ignore[arg-type]
        elif name in ("copy_gm_ub", "copy_ub_gm", "copy_ub_ub"):
            _single_bursts(b, stmt)
        elif name in ("vpick", "vtranspose"):
            (_pick_between_buffers if name == "vpick" else _transpose_between_buffers)(b, stmt)
        elif stmt.opcode.pipe is not Pipe.V or name in _MASKLESS_CALLS or not lane_types(stmt, b.context)[1]:
            b.statements.append(stmt)
        elif name in STRIDED_CALLS:
            _in_normal_mode(b, changed(stmt, stmt.mask or self._mask))
        else:
            if name == "vdup" and o["dst"].buffer.temporary and o["dst"].buffer.version_bytes == BLOCK:
                self._splats[o["dst"].buffer.storage] = stmt
            stmt = changed(stmt, stmt.mask or self._mask)
            if is_row_expansion(stmt, b.context):
                b.statements.append(stmt)
            else:
                self._flat_runs(b, stmt)

    def _flat_runs(self, b: Builder, stmt: Instr) -> None:
        o, (types, width), mask = fields_of(stmt), lane_types(stmt, b.context), stmt.mask
        assert mask is not None
        dense_fields = _dense_strides(types, width)
        strides = {
            name: tuple(constant((dense_fields | o)[f"{name}_{each}"]) for each in ("blk", "rep")) for name in types
        }
        if None in (stride for pair in strides.values() for stride in pair):
            raise unsayable("a vector instruction with strides that only a run knows", stmt.loc)
        lanes = expr(width) if mask.counter or mask.lanes == expr(MASK_BITS) else b.minimum(mask.lanes, width)
        repeats = ceil_div(mask.lanes, width) if mask.counter else o["repeat"]
        count = mask.lanes if mask.counter else lanes * repeats
        run_on = all(
            pair == (1, width * types[name].size // BLOCK) or (pair == (0, 0) and o[name].buffer.temporary)
            for name, pair in strides.items()
        )
        if run_on and lanes == expr(width) and not constant(o.get("reuse_bits")):
            return self._one_run(b, stmt, count)
        in_blocks = any(blk != 1 and (blk or not o[name].buffer.temporary) for name, (blk, _) in strides.items())
        piece = BLOCK // max(dtype.size for dtype in types.values()) if in_blocks else width
        bits = _BIT_OPERANDS.get(stmt.opcode.mnemonic)
        if in_blocks and (bits or len({dtype.size for dtype in types.values()}) > 1):
            raise unsayable(f"{stmt.opcode.mnemonic} with a block stride", stmt.loc)
        with b.loop(repeats, "row") as row:
            in_row = b.minimum(lanes, count - row * width) if mask.counter else lanes
            for first, length in b.chunks(in_row, piece):
                moved: dict[str, Any] = {
                    name: _moved(o[name], (row * (rep or 0) + first // piece * (blk or 0)) * BLOCK)
                    for name, (blk, rep) in strides.items()
                }
                if bits and not constant(o.get("reuse_bits")):
                    moved[bits] = _moved(o[bits], row * width // 8)
                if stmt.opcode.mnemonic == "vramp":
                    moved["scalar"] = call("add", o["scalar"], cast(row * width + first, o["scalar"].type))
                moved |= {f"{name}_blk": 1 for name in types if in_blocks}
                self._one_run(b, changed(stmt, **moved, reuse_bits=0), length)

    def _one_run(self, b: Builder, stmt: Instr, count: Expr) -> None:
        """A block stride of 0 is a block of equal elements, and any other is 1."""
        if b.greatest(count) <= 0:
            return
        (types, width), name = lane_types(stmt, b.context), stmt.opcode.mnemonic
        step = max(b.scratch_bytes // REPEAT // 4 * 4, 4) * width  # so that the bits of each piece start on a block
        o = fields_of(stmt)
        splats = [each for each in types if o.get(f"{each}_blk") == ZERO]
        scalars = {each: self._splat(b, o[each]) for each in splats}
        if splats == ["b"] and name in _WITH_SCALAR and scalars["b"].type is types["b"]:
            spelling = f"{_WITH_SCALAR[name]}.{o['dtype']}"
            return b.instr(spelling, o["dst"], o["a"], scalars["b"], repeat=1, mask=Mask(count, True))
        needs_scratch = splats or name in (*_BIT_OPERANDS, "vramp")
        for first, length in b.chunks(count, step) if needs_scratch else [(ZERO, count)]:
            fields: dict[str, Any] = {"repeat": 1, **_dense_strides(types, width)}
            for each, dtype in types.items():
                fields[each] = _moved(o[each], first * dtype.size)
                if each in splats:
                    fields[each] = _filled(b, ceil_div(length * dtype.size, scalars[each].type.size), scalars[each])
            if bits := _BIT_OPERANDS.get(name):
                fields[bits] = _moved(o[bits], first // 8)
            if name == "vramp" and first != ZERO:
                fields["scalar"] = call("add", o["scalar"], cast(first, o["scalar"].type))
            _as_its_call_wants(b, changed(stmt, Mask(length, True), **fields), types, length)

    def _splat(self, b: Builder, block: Address) -> Expr:
        """What a block is full of, in the type that it was filled as."""
        if fill := self._splats.get(block.buffer.storage):
            self._spread.add(block.buffer.storage)
            return cast(fields_of(fill)["scalar"], fill.form[0])
        own = block.buffer.storage.dtype
        return b.bind(_element(b, block, own if own.size in (2, 4) else DType.U16), "element")


def is_row_expansion(stmt: Instr, context: Context) -> bool:
    """Whether it combines 256 bytes of each of some rows with a block for that row."""
    o = fields_of(stmt)
    if stmt.opcode.mnemonic[1:] not in ROW_EXPANDED or not o["dtype"].is_float or stmt.mask != Mask(expr(MASK_BITS)):
        return False
    fields = {name: constant(o[name]) for name in ("repeat", "dst_blk", "a_blk", "b_blk", "b_rep")}
    if list(fields.values())[1:] != [1, 1, 0, 1] or (fields["repeat"] or 1) % ROWS_AT_ONCE:
        return False
    pitches = {name: (constant(o[f"{name}_rep"]) or 0) * BLOCK for name in ("dst", "a")}
    return all(
        pitch >= REPEAT and pitch % REPEAT == 0 and divides(REPEAT, o[name].offset) for name, pitch in pitches.items()
    )


def _filled(b: Builder, count: Expr, value: Expr) -> Address:
    dtype = value.type
    scratch = dense(b.temporary(dtype, b.greatest(count), name="filled")).address
    b.instr(f"vdup.{dtype}", scratch, value, repeat=1, mask=Mask(count, True))
    return scratch


def _copy(b: Builder, dst: Address, src: Address, dtype: DType, count: Expr) -> None:
    b.instr(f"vcopy.{dtype.raw}", dst, src, repeat=1, mask=Mask(count, True))


def _is_fixed(address: Address) -> bool:
    offset = constant(address.offset)
    return offset is not None and offset % BLOCK == 0 and address.buffer.storage.slot is None


def _as_its_call_wants(b: Builder, stmt: Instr, types: dict[str, DType], count: Expr) -> None:
    """Some calls take only whole buffers, or whole repeats."""
    name, o, most = stmt.opcode.mnemonic, fields_of(stmt), b.greatest(count)

    def scratch(dtype: DType, size: int = most) -> Address:
        return dense(b.temporary(dtype, size, name="staged")).address

    if name == "vramp" and not (_is_fixed(o["dst"]) and constant(count)):
        ramp = scratch(o["dtype"])
        b.statements.append(changed(stmt, Mask(expr(most), True), dst=ramp))
        _copy(b, o["dst"], ramp, o["dtype"], count)
    elif name in ("vcmp", "vcmps") and not (
        divides(REPEAT, count * o["dtype"].size) and divides(BLOCK, o["dst"].offset)
    ):
        whole = expr(round_up(most, REPEAT // o["dtype"].size))
        sources = {each: _filled(b, whole, const(0, dtype)) for each, dtype in types.items()}
        for each, source in sources.items():
            _copy(b, source, o[each], types[each], count)
        bits = scratch(DType.U8, b.greatest(whole) // 8)
        b.statements.append(changed(stmt, Mask(whole, True), dst=bits, **sources))
        _copy_bits(b, o["dst"], bits, count)
    elif name in ("vsel", "vsels"):
        staged = {}
        if not _is_fixed(o["bits"]):
            staged["bits"] = scratch(DType.U8, round_up(most, 16) // 8)
            if divides(16, count) and divides(BLOCK, o["bits"].offset):
                _copy(b, staged["bits"], o["bits"], DType.U16, count // 16)
            else:
                _copy_bits(b, staged["bits"], o["bits"], count)
        if name == "vsel" and not (_is_fixed(o["b"]) and constant(count)):
            staged["b"] = scratch(o["dtype"])
            _copy(b, staged["b"], o["b"], o["dtype"], count)
        b.statements.append(changed(stmt, **staged))  # type: ignore[arg-type]
    else:
        b.statements.append(stmt)


def _pick_between_buffers(b: Builder, stmt: Instr) -> None:
    o, (first, step) = fields_of(stmt), PATTERNS[stmt.form[1]]
    dtype, most = o["dtype"], round_up(b.greatest(o["lanes"]), REPEAT)
    dst, src = (dense(b.temporary(dtype, size, name="staged")).address for size in (most // step, most))
    _copy(b, src, o["a"], dtype, o["lanes"])
    b.statements.append(changed(stmt, dst=dst, a=src, lanes=most))
    _copy(b, o["dst"], dst, dtype, ceil_div(o["lanes"] - first, step))


def _transpose_between_buffers(b: Builder, stmt: Instr) -> None:
    o, side = fields_of(stmt), expr(TRANSPOSE_SIDE)
    dtype, line = o["dtype"], TRANSPOSE_SIDE * o["dtype"].size
    with b.loop(o["repeat"], "square") as square:
        dst, src = (dense(b.temporary(dtype, TRANSPOSE_SIDE, TRANSPOSE_SIDE, name="square")).address for _ in "ab")
        with b.loop(side, "row") as row:
            _copy(
                b,
                _moved(src, row * line),
                _moved(o["a"], (square * o["a_rep"] + row * o["a_row"]) * BLOCK),
                dtype,
                side,
            )
        b.statements.append(changed(stmt, dst=dst, a=src, repeat=1, dst_row=line // BLOCK, a_row=line // BLOCK))
        with b.loop(side, "row") as row:
            target = _moved(o["dst"], (square * o["dst_rep"] + row * o["dst_row"]) * BLOCK)
            _copy(b, target, _moved(dst, row * line), dtype, side)


def _copy_bits(b: Builder, dst: Address, src: Address, count: Expr) -> None:
    """Bits past the last are 0 in its byte, and later bytes are untouched."""
    with b.loop(ceil_div(count, 8), "byte") as byte:
        kept = call("shl", ONE, b.minimum(count - byte * 8, 8)) - 1
        target, source = (_element(b, _moved(each, byte), DType.U8) for each in (dst, src))
        b.emit(Store(target.buffer, target.indices, call("and", source, kept, dtype=DType.U8)))


def _in_normal_mode(b: Builder, stmt: Instr) -> None:
    """The calls that reduce within repeats take a count of lanes and a count of repeats."""
    o, mask, (_, width) = fields_of(stmt), stmt.mask, lane_types(stmt, b.context)
    assert mask is not None
    if not mask.counter:
        return b.statements.append(changed(stmt, Mask(b.minimum(mask.lanes, width))))

    def part(first: Expr, repeats: Expr, lanes: Expr) -> Instr:
        dst = _moved(o["dst"], first * o["dst_stride"] * o["dtype"].size)
        return changed(stmt, Mask(lanes), dst=dst, a=_moved(o["a"], first * o["a_rep"] * BLOCK), repeat=repeats)

    whole, rest = mask.lanes // width, mask.lanes % width
    for first, repeats in b.chunks(whole, 255):
        b.statements.append(part(first, repeats, expr(width)))
    with b.when(b.compare("gt", rest, 0)):
        b.statements.append(part(whole, ONE, rest))


def _single_bursts(b: Builder, stmt: Instr) -> None:
    """What the last block of a load is filled with is either unseen, or was filled beforehand."""
    name, o = stmt.opcode.mnemonic, fields_of(stmt)
    if o.get("left_pad", ZERO) != ZERO:
        raise unsayable("a load with a left pad", stmt.loc)
    length = o["blocks"] * BLOCK if name == "copy_ub_ub" else o["bytes"]
    in_ub = (length + BLOCK - 1) // BLOCK * BLOCK
    src_step = length + o["src_gap"] if name == "copy_gm_ub" else in_ub + o["src_gap"] * BLOCK
    dst_step = length + o["dst_gap"] if name == "copy_ub_gm" else in_ub + o["dst_gap"] * BLOCK
    with b.when(b.compare("gt", length, 0)), b.loop(o["bursts"], "row") as row:  # an empty one may start anywhere
        dst, src = _moved(o["dst"], row * dst_step), _moved(o["src"], row * src_step)
        if name == "copy_ub_ub":
            _copy(b, dst, src, DType.U16, length // 2)
        else:
            b.statements.append(changed(stmt, dst=dst, src=src, bursts=1, src_gap=0, dst_gap=0, right_pad=0))
