"""Vector work as straight-line pieces, each just long enough to cover another's latency, and what each takes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from compiler.analysis.access import at_greatest, is_discard, pipe_of
from compiler.analysis.ranges import inside, trip_count
from compiler.ir.arithmetic import Ranges, bounds
from compiler.ir.build import Names, constant, expr
from compiler.ir.nodes import Address, Assign, Block, Call, For, Instr, Stmt
from compiler.ir.traverse import assigned_in, blocks_of, buffers_in, statements, substitute
from compiler.lowering.strip import flat_mask
from isa_spec.footprint import Lanes
from isa_spec.machine import BLOCK, Pipe
from isa_spec.platform import Platform
from isa_spec.record import Effect

_MOST_PIECES = 4
_WHOLE_BLOCKS = 8  # repeats, so that each piece of a reduction writes from the start of a block
_MOST_UNROLLED = 32


@dataclass(frozen=True)
class Effort:
    """In cycles: of the scalar unit, of the vector pipe, and from then until the result can be read."""

    scalar: float = 0
    busy: float = 0
    latency: float = 0

    def __add__(self, later: "Effort") -> "Effort":
        return Effort(self.scalar + later.scalar, self.busy + later.busy, later.latency or self.latency)


def effort_of(stmt: Stmt, ranges: Ranges, platform: Platform) -> Effort:
    if blocks_of(stmt):
        trips = max(bounds(stmt.stop - stmt.start, ranges)[1], 0) if isinstance(stmt, For) else 1
        once = sum((effort_of(each, inside(stmt, ranges), platform) for each in blocks_of(stmt)[0]), Effort(4))
        return Effort(once.scalar * trips, once.busy * trips, once.latency)
    if isinstance(stmt, Assign):
        return Effort(1 / platform.rate("scalar_memory" if buffers_in(stmt) else "scalar", stmt.var.dtype))
    if not isinstance(stmt, Instr):
        return Effort()
    floats = [each for each in stmt.operands if isinstance(each, Call) and each.dtype.is_float]
    scalar = platform.value("core.issue") + sum(1 / platform.rate("scalar_float", each.dtype) for each in floats)
    if not _is_vector(stmt):
        return Effort(2 * scalar)  # with its addresses and flags
    operands, key = at_greatest(stmt, ranges, platform.arch), stmt.opcode.cost.key
    work = float(stmt.opcode.cost.work(operands)) / platform.rate(key, getattr(operands, "dtype", None))
    return Effort(scalar + 1, platform.value(f"cost.{key}.overhead") + work, platform.value(f"cost.{key}.latency"))


def _is_vector(stmt: Stmt) -> bool:
    return isinstance(stmt, Instr) and stmt.opcode.effect is Effect.WORK and pipe_of(stmt) is Pipe.V


def unrolled(block: Block, names: Names) -> Iterator[Stmt]:
    """Without its short loops of vector work."""
    for stmt in block:
        trips = trip_count(stmt) if isinstance(stmt, For) else None
        if not (isinstance(stmt, For) and trips and trips <= _MOST_UNROLLED and _only_computes(stmt.body)):
            yield stmt
            continue
        bound = sorted(assigned_in(stmt.body), key=lambda var: var.name)
        for trip in range(trips):
            own = {var: replace(var, name=names.fresh(var.name)) for var in bound}
            yield from unrolled(substitute(stmt.body, {**own, stmt.var: stmt.start + trip}), names)


def _only_computes(block: Block) -> bool:
    return all(
        _is_vector(stmt)
        or is_discard(stmt)
        or isinstance(stmt, For)
        or (isinstance(stmt, Assign) and not stmt.var.mutable)
        for stmt in statements(block)
    )


def in_pieces(stmt: Stmt, least_cycles: float, ranges: Ranges, platform: Platform) -> Iterator[Stmt]:
    """An instruction as 1, 2 or 4 that share its repeats. Neighbours in a chain then meet at the same elements."""
    if not (isinstance(stmt, Instr) and _is_vector(stmt) and stmt.mask and (steps := _steps(stmt, ranges, platform))):
        yield stmt
        return
    names = [operand.name for operand in stmt.opcode.operands]
    widest = _widest(stmt, ranges, platform)
    sweep, dtype = widest.sweep, widest.dtype
    total = constant(stmt.mask.lanes if stmt.mask.counter else stmt.operands[names.index("repeat")])  # type: ignore[arg-type]
    count = min(1 << max(int(effort_of(stmt, ranges, platform).busy / least_cycles).bit_length() - 1, 0), _MOST_PIECES)
    repeats = int(sweep.repeats)
    if total is None or count == 1 or repeats < count * _WHOLE_BLOCKS:
        yield stmt
        return
    starts = [round(repeats * number / count / _WHOLE_BLOCKS) * _WHOLE_BLOCKS for number in range(count)]
    for first, end in zip(starts, [*starts[1:], repeats], strict=True):
        mask, length = stmt.mask, end - first
        if mask.counter:
            mask, length = flat_mask(expr(min(end * sweep.width, total) - first * sweep.width), dtype)
        moved = (
            replace(value, offset=value.offset + first * steps[name]) if isinstance(value, Address) else value
            for name, value in zip(names, stmt.operands, strict=True)
        )
        operands = (expr(length) if name == "repeat" else value for name, value in zip(names, moved, strict=True))
        yield replace(stmt, operands=tuple(operands), mask=mask)


def _widest(stmt: Instr, ranges: Ranges, platform: Platform) -> Lanes:
    footprints = stmt.opcode.footprints(at_greatest(stmt, ranges, platform.arch))
    return max((each for each in footprints if isinstance(each, Lanes)), key=lambda each: each.dtype.size)


def _steps(stmt: Instr, ranges: Ranges, platform: Platform) -> dict[str, int] | None:
    """The bytes by which each address moves with a repeat. None unless that is all that tells repeats apart."""
    fields = stmt.named_operands
    addresses = [name for name, value in fields.items() if isinstance(value, Address)]
    steps = {}
    for name in addresses:
        if f"{name}_rep" in fields:
            stride, unit = fields[f"{name}_rep"], BLOCK
        elif f"{name}_stride" in fields:
            stride, unit = fields[f"{name}_stride"], stmt.form[0].size
        else:
            return None
        if isinstance(stride, Address | str) or constant(stride) is None:
            return None
        steps[name] = (constant(stride) or 0) * unit
    return steps if len(addresses) > 1 else None  # one with no source may number its lanes
