"""Follows undefined values through registers, lane by lane, and between them and the tags of memory."""

from backend_sim.checks.shadow import LAST_ORIGIN, claim, shared_tag, tag_run, worst_in_block
from backend_sim.native.intrinsics import ctz, load
from backend_sim.simt.state import ALL_LANES, Frame, How, Kind, Op, Place, Warp, row_address, row_of
from isa_spec.machine import BLOCK
from isa_spec.simt import WARP
from isa_spec.undefined import HARMFUL

UNNAMED = HARMFUL | LAST_ORIGIN
"""The tag of a register or a part of the stack that nothing has set."""


def poison(op: Op) -> int:
    return -1 if op.is_signed or op.size == 8 else 0xFFFFFFFF


def mark(frame: Frame, row: int, mask: int, spoilt: int, tag: int) -> None:
    """The lanes in `mask` have new values, which are undefined in those of `spoilt`."""
    held = frame.undefined[row]
    kept = held & ALL_LANES & ~mask
    if spoilt & mask != 0:
        frame.undefined[row] = kept | spoilt & mask | (tag if tag != 0 else UNNAMED) << WARP
    else:
        frame.undefined[row] = held & ~mask if kept != 0 else 0


def through_arithmetic(frame: Frame, warp: Warp, op: Op, mask: int) -> None:
    """Before the result is written."""
    held = frame.undefined
    a, b, c = held[row_of(frame, warp, op.a)], held[row_of(frame, warp, op.b)], held[row_of(frame, warp, op.c)]
    spoilt = a | b | c
    if op.selects and spoilt & mask != 0:
        conditions, spoilt = row_address(frame, warp, op.a), a
        for lane in range(WARP):
            spoilt |= (b if load(conditions + 8 * lane, 8) != 0 else c) & 1 << lane
    mark(frame, row_of(frame, warp, op.result), mask, spoilt, max(a, b, c) >> WARP)


def claim_buffers(frame: Frame) -> None:
    for number in range(len(frame.places)):
        place = frame.places[number]
        if place.tensor < 0 and frame.core.touched[place.region] == 0:
            frame.core.touched[place.region] = 1
            end = (place.tracked + place.size + BLOCK - 1) // BLOCK
            claim(frame.machine.checks.summary, place.tracked // BLOCK, end, place.first_tag)


def _is_all_defined(frame: Frame, place: Place, low: int, high: int) -> bool:
    """Of a short span only, which is quicker to look at whole."""
    if place.tracked < 0:
        return True
    return (
        high - low <= WARP * BLOCK and shared_tag(frame.machine.checks, place.tracked + low, place.tracked + high) == 0
    )


def through_load(frame: Frame, warp: Warp, op: Op, place: Place, mask: int, low: int, high: int) -> None:
    """Before the load, which may overwrite its own addresses."""
    row, spoilt, worst = row_address(frame, warp, op.a), 0, 0
    rest = 0 if _is_all_defined(frame, place, low, high) else mask
    while rest != 0:
        lane = ctz(rest)
        rest &= rest - 1
        start = place.tracked + load(row + 8 * lane, 8) + op.offset
        tag = worst_in_block(frame.machine.checks, start, start + op.size)
        spoilt |= int(tag != 0) << lane
        worst = max(worst, tag)
    mark(frame, row_of(frame, warp, op.result), mask, spoilt, worst)


def through_store(frame: Frame, warp: Warp, op: Op, place: Place, mask: int, low: int, high: int, held: int) -> None:
    """`held` says which of the stored values are undefined."""
    checks, row = frame.machine.checks, row_address(frame, warp, op.a)
    updates = op.kind == Kind.ATOMIC and op.how != How.EXCH
    if place.tracked < 0 or (held & mask == 0 and _is_all_defined(frame, place, low, high)):
        return
    while mask != 0:
        lane = ctz(mask)
        mask &= mask - 1
        start = place.tracked + load(row + 8 * lane, 8) + op.offset
        tag = held >> WARP if held >> lane & 1 != 0 else 0
        if updates:
            tag = max(tag, worst_in_block(checks, start, start + op.size))
        tag_run(checks, start, start + op.size, tag)
        if tag != 0 and place.tensor >= 0:
            spoilers, at = checks.spoilers, 2 * frame.site
            spoilers[at] = min(spoilers[at], start) if spoilers[at + 1] > 0 else start
            spoilers[at + 1] = max(spoilers[at + 1], start + op.size)
