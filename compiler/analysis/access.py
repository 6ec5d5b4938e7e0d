"""What one statement reads and writes, and on which pipe."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from compiler.analysis.regions import Region, element_offset, view_region, whole_region
from compiler.ir.arithmetic import Linear, Ranges, bounds, ceil_div, linear, product
from compiler.ir.build import ONE, ZERO, constant
from compiler.ir.nodes import Address, Block, Buffer, Expr, Instr, Lanes, Load, Map, Op, Spread, Stmt, Store, View
from compiler.ir.traverse import buffers_in, operands_of, statements, walk
from compiler.operations.copy import COPY
from compiler.operations.lifetime import DISCARD
from compiler.operations.threads import CALL_THREADS
from isa_spec.footprint import Strided, Use
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK, Arch, Memory, Pipe
from isa_spec.record import INITIAL_STATE, Effect, Kind, Operands
from isa_spec.unit_flag import UNIT_FLAG, WAIT


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    """The storage, never an alias."""
    region: Region
    writes: bool
    pipe: Pipe
    covers: bool = False
    """It is a write that leaves nothing in its region as it was."""
    unit_flagged: bool = False
    """It is an instruction's access to L0C that is sure to use the unit flag."""


_COPY_PIPES = {Memory.GM: Pipe.MTE2, Memory.L1: Pipe.MTE1, Memory.L0C: Pipe.FIX}


def pipe_of(stmt: Stmt) -> Pipe:
    """The pipe that does a simple statement's work."""
    if isinstance(stmt, Instr):
        return stmt.opcode.pipe_of(stmt.form)
    if isinstance(stmt, Op) and stmt.operation.pipe:
        return stmt.operation.pipe(stmt)
    if isinstance(stmt, Op) and stmt.operation is COPY:
        src, dst = stmt["src"].buffer.memory, stmt["dst"].buffer.memory
        return _COPY_PIPES.get(src, Pipe.V if dst is Memory.UB else Pipe.MTE3)
    if isinstance(stmt, Op) and stmt.operation is CALL_THREADS:
        return Pipe.V
    if isinstance(stmt, Op) and (views := stmt.operation.uses(stmt)):
        return Pipe.M if views[-1][0].buffer.memory is Memory.L0C else Pipe.V
    return Pipe.V if isinstance(stmt, Map) else Pipe.S


def own_accesses(stmt: Stmt, ranges: Ranges) -> list[Access]:
    """The accesses of a statement itself, reads first, leaving out those of statements nested in it."""
    operands = [operand for operand in operands_of(stmt) if buffers_in(operand)]
    found = [_element(item, False, ranges) for item in walk(operands) if isinstance(item, Load)]
    pipe = pipe_of(stmt)
    if isinstance(stmt, Store):
        found.append(_element(stmt, True, ranges))
    elif isinstance(stmt, Instr):
        found += _instruction_accesses(stmt, pipe, ranges)
    elif isinstance(stmt, Op):
        for view, use in stmt.operation.uses(stmt):
            region, exact = view_region(view, ranges)
            found += _used(view.buffer, region, use, pipe, exact)
    elif isinstance(stmt, Map):
        found += _map_accesses(stmt, ranges)
    return sorted(found, key=lambda access: access.writes)


def gm_accesses(block: Block) -> list[Access]:
    """Every access to GM in a block, at any depth."""
    touching = (stmt for stmt in statements(block) if any(b.memory is Memory.GM for b in buffers_in(stmt)))
    return [access for stmt in touching for access in own_accesses(stmt, {}) if access.buffer.memory is Memory.GM]


def is_requirement(stmt: Stmt) -> bool:
    return isinstance(stmt, Instr) and stmt.opcode.effect is Effect.REQUIRE


def is_discard(stmt: Stmt) -> bool:
    return isinstance(stmt, Op) and stmt.operation is DISCARD


def _used(buffer: Buffer, region: Region, use: Use, pipe: Pipe, exact: bool = False) -> Iterator[Access]:
    if Use.READ in use:
        yield Access(buffer.storage, region, False, pipe)
    if Use.WRITE in use:
        yield Access(buffer.storage, region, True, pipe, exact and use is Use.WRITE)


def _element(item: Load | Store, writes: bool, ranges: Ranges) -> Access:
    size = item.buffer.dtype.size
    region = Region.at(element_offset(item.buffer, item.indices) * size, size, ranges)
    return Access(item.buffer.storage, region, writes, Pipe.S, writes and region.high - region.low == size)


def _map_accesses(stmt: Map, ranges: Ranges) -> Iterator[Access]:
    def touched(view: View, as_bits: bool) -> tuple[Region, bool]:
        return (whole_region(view.buffer), False) if as_bits else view_region(view, ranges)

    for lanes in walk(stmt.value):
        if isinstance(lanes, Lanes):
            region, _ = touched(lanes.view, lanes.spread in (Spread.BITS, Spread.REPEAT_BITS))
            yield from _used(lanes.view.buffer, region, Use.READ, Pipe.V)
    region, exact = touched(stmt.dst, stmt.packed)
    yield from _used(
        stmt.dst.buffer, region, Use.WRITE, Pipe.V, exact and stmt.count in (None, product(stmt.dst.extents))
    )


def _instruction_accesses(stmt: Instr, pipe: Pipe, ranges: Ranges) -> Iterator[Access]:
    """The record's footprints, with each operand at its greatest: footprints only grow with their operands."""
    addresses = {
        operand.name: value
        for operand, value in zip(stmt.opcode.operands, stmt.operands, strict=True)
        if isinstance(value, Address)
    }
    if not addresses:
        return
    values, fixed, unit_flagged = [], True, False
    for operand, value in zip(stmt.opcode.operands, stmt.operands, strict=True):
        if operand.kind is Kind.INT and isinstance(value, Expr):
            values.append(max(0, min(bounds(value, ranges)[1], operand.limits[1] if operand.limits else 1 << 32)))
            if operand is UNIT_FLAG:
                unit_flagged = bounds(value, ranges)[0] >= WAIT
            else:
                fixed &= constant(value) is not None
        else:
            values.append(0)
    _tie_gaps(stmt, values)
    for footprint in stmt.opcode.footprints(stmt.opcode.bind(Arch.A2, stmt.form, values, _mask_state(stmt, ranges))):
        address, pitch, width = addresses[footprint.operand], 0, 0
        if isinstance(footprint, Strided):
            steps = [stride for count, stride in footprint.loops if count > 1]
            pitch, width = (steps[0], footprint.run) if fixed and len(steps) == 1 else (0, 0)
        elif fixed and footprint.blk == 1:
            pitch, width = footprint.rep * BLOCK, footprint.sweep.body * footprint.dtype.size
        rows = (pitch, width) if width < pitch else ()
        region = Region.at(address.offset + footprint.offset, footprint.span, ranges, *rows)
        if footprint.operand == "dst" and not fixed:
            region = _padded_bursts(stmt, ranges) or region
        for access in _used(address.buffer, region, footprint.use, pipe):
            yield replace(access, unit_flagged=True) if unit_flagged and access.buffer.memory is Memory.L0C else access


def _padded_bursts(stmt: Instr, ranges: Ranges) -> Region | None:
    """A burst whose start varies may end at a fixed place, well short of its latest start plus its most bytes."""
    fields = stmt.named_operands
    dst, pad, length = fields["dst"], fields.get("left_pad"), fields.get("bytes")
    if not (isinstance(dst, Address) and isinstance(pad, Expr) and isinstance(length, Expr)):
        return None
    count, gap = fields["bursts"], fields["dst_gap"]
    if (
        constant(pad) is not None
        or fields["right_pad"] != ZERO
        or not (isinstance(count, Expr) and isinstance(gap, Expr))
    ):
        return None
    pitch = 0 if count == ONE else constant((gap + ceil_div(pad + length, BLOCK)) * BLOCK)
    if pitch is None:
        return None
    start, end = linear(dst.offset), linear(dst.offset + pad + length)
    base = Linear({term: n for term, n in start.terms.items() if end.terms.get(term) == n and n % BLOCK == 0})
    low = round_up(bounds((start - base).to_expr(), ranges)[0], BLOCK)  # a transfer starts on a block
    high = round_up(bounds((end - base).to_expr(), ranges)[1], BLOCK)
    span = max(bounds(count, ranges)[1] - 1, 0) * pitch + high - low
    return Region.at(base.to_expr() + low, span, ranges, *((pitch, high - low) if high - low < pitch else ()))


def at_greatest(stmt: Instr, ranges: Ranges, arch: Arch) -> Operands:
    """What a record's formulas read, with each integer at its greatest."""
    values = [max(bounds(v, ranges)[1], 0) if isinstance(v, Expr) and v.type.is_int else 0 for v in stmt.operands]
    return stmt.opcode.bind(arch, stmt.form, values, _mask_state(stmt, ranges))


def _mask_state(stmt: Instr, ranges: Ranges) -> dict[str, Any]:
    state = dict(INITIAL_STATE)
    if stmt.mask:
        state["mask_count" if stmt.mask.counter else "mask_top"] = max(0, bounds(stmt.mask.lanes, ranges)[1])
    return state


def _tie_gaps(stmt: Instr, greatest: list[int]) -> None:
    """Where bursts lie a fixed distance apart, their gap is least when their length is greatest."""
    numbers = {operand.name: number for number, operand in enumerate(stmt.opcode.operands)}
    length = stmt.operands[numbers["bytes"]] if "bytes" in numbers else None
    if not isinstance(length, Expr) or constant(length) is not None:
        return
    for side in ("dst", "src"):
        address, gap = (stmt.operands[numbers[name]] if name in numbers else None for name in (side, f"{side}_gap"))
        if isinstance(address, Address) and isinstance(gap, Expr):
            unit = 1 if address.buffer.memory is Memory.GM else BLOCK
            if (stride := constant(gap + ceil_div(length, unit))) is not None:
                greatest[numbers[f"{side}_gap"]] = max(stride + greatest[numbers["bytes"]] // -unit, 0)
