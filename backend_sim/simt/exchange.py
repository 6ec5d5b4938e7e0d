"""Values that pass between the lanes of a warp."""

from backend_sim.native.intrinsics import ctz, load, store
from backend_sim.simt import undefined
from backend_sim.simt.numbers import combine, rounded
from backend_sim.simt.rows import nonzero_lanes
from backend_sim.simt.state import Frame, Op, Shuffle, Warp, row_address, row_of
from isa_spec.simt import WARP


def broadcast(row: int, mask: int, value: int) -> None:
    while mask != 0:
        store(row + 8 * ctz(mask), 8, value)
        mask &= mask - 1


def _copy_row(frame: Frame, row: int) -> None:
    for lane in range(WARP):
        frame.arguments[lane] = load(row + 8 * lane, 8)


def _source(op: Op, lane: int, operand: int) -> int:
    group = lane - lane % op.target
    if op.how == Shuffle.IDX:
        return min(group + operand % op.target, WARP - 1)
    source = lane ^ operand if op.how == Shuffle.XOR else lane - operand if op.how == Shuffle.UP else lane + operand
    return source if group <= source < min(group + op.target, WARP) else lane


def shuffle(frame: Frame, warp: Warp, op: Op, mask: int) -> None:
    _copy_row(frame, row_address(frame, warp, op.a))
    operands, result = row_address(frame, warp, op.b), row_address(frame, warp, op.result)
    held = frame.undefined[row_of(frame, warp, op.a)]
    rest, spoilt = mask, 0
    while rest != 0:
        lane = ctz(rest)
        rest &= rest - 1
        source = _source(op, lane, load(operands + 8 * lane, 8) & 0xFFFFFFFF)
        is_active = mask >> source & 1 != 0
        store(result + 8 * lane, 8, frame.arguments[source] if is_active else undefined.poison(op))
        spoilt |= int(not is_active or held >> source & 1 != 0) << lane
    if frame.launch.checking:
        undefined.mark(frame, row_of(frame, warp, op.result), mask, spoilt, held >> WARP)


def ballot(frame: Frame, warp: Warp, op: Op, mask: int) -> None:
    _give_all(frame, warp, op, mask, nonzero_lanes(row_address(frame, warp, op.a)) & mask)


def reduce(frame: Frame, warp: Warp, op: Op, mask: int) -> None:
    _copy_row(frame, row_address(frame, warp, op.a))
    values, present, half = frame.arguments, mask, WARP // 2
    while half > 0:
        for lane in range(half):
            if present >> lane + half & 1 != 0:
                other = values[lane + half]
                if present >> lane & 1 != 0:
                    other = rounded(op.number, combine(op.how, op.number, values[lane], other, 0))
                values[lane] = other
                present |= 1 << lane
        half //= 2
    _give_all(frame, warp, op, mask, values[0])


def _give_all(frame: Frame, warp: Warp, op: Op, mask: int, value: int) -> None:
    broadcast(row_address(frame, warp, op.result), mask, value)
    if frame.launch.checking:
        held = frame.undefined[row_of(frame, warp, op.a)]
        undefined.mark(frame, row_of(frame, warp, op.result), mask, mask if held & mask != 0 else 0, held >> WARP)
