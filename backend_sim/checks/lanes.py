"""Tags through vector instructions: a repeat at a time where they are alike, else by block, else by lane."""

from backend_sim.checks.combs import next_lane
from backend_sim.checks.shadow import MIXED, shared_tag, tag_run, worst_in_block
from backend_sim.engine.codes import Packet, Role, Shape
from backend_sim.engine.state import Checks, Core
from backend_sim.native import I64
from isa_spec.machine import BLOCK, REPEAT
from isa_spec.undefined import HARMFUL


def spread_lanes(checks: Checks, core: Core, words: I64, packet: int) -> None:
    """`Flow.LANES`. The first shape is the destination."""
    dst, end = packet + words[packet + Packet.SHAPES], packet + words[packet + Packet.SIZE]
    for repeat in range(_repeats(words, dst)):
        lane, stop = _active_run(words, dst, repeat, 0)
        while lane < stop:
            upto = stop
            tag = _sources_tag(checks, core, words, dst, end, repeat, lane, upto)
            while tag == MIXED:
                upto = _narrower(words, dst, lane, upto)
                tag = _sources_tag(checks, core, words, dst, end, repeat, lane, upto)
            _write(checks, core, words, dst, repeat, lane, upto, max(tag, words[packet + Packet.SCALAR_TAG]))
            lane = upto
            if lane == stop:
                lane, stop = _active_run(words, dst, repeat, stop)


def spread_reduction(checks: Checks, core: Core, words: I64, packet: int) -> None:
    """`Flow.REDUCE`. The first shape is the destination, with a run for each repeat of the second."""
    dst = packet + words[packet + Packet.SHAPES]
    source = dst + words[dst + Shape.SIZE]
    for repeat in range(_repeats(words, source)):
        worst, best = 0, MIXED
        lane, stop = _active_run(words, source, repeat, 0)
        while lane < stop:
            upto = stop
            tag = _read(checks, core, words, source, repeat, lane, upto)
            while tag == MIXED:
                upto = _narrower(words, source, lane, upto)
                tag = _read(checks, core, words, source, repeat, lane, upto)
            worst, best, lane = max(worst, tag), min(best, tag), upto
            if lane == stop:
                lane, stop = _active_run(words, source, repeat, stop)
        start = _start(core, words, dst) + repeat * words[dst + Shape.LOOPS + 1]
        tag_run(checks, start, start + words[dst + Shape.RUN], worst | HARMFUL if best == 0 < worst else worst)


def _repeats(words: I64, shape: int) -> int:
    total, width = words[shape + Shape.COUNT], words[shape + Shape.WIDTH]
    if total >= 0:
        return (total + width - 1) // width
    return words[shape + Shape.REPEAT] if words[shape + Shape.LOW] | words[shape + Shape.HIGH] else 0


def _active_run(words: I64, shape: int, repeat: int, lane: int) -> tuple[int, int]:
    """The first run of active lanes from `lane` on; an empty one if there is none."""
    total, width = words[shape + Shape.COUNT], words[shape + Shape.WIDTH]
    if total >= 0:
        return lane, min(total - repeat * width, width)
    low, high = words[shape + Shape.LOW], words[shape + Shape.HIGH]
    first = next_lane(low, high, lane, width)
    return first, next_lane(~low, ~high, first, width)


def _narrower(words: I64, shape: int, lane: int, stop: int) -> int:
    """The end of the block of the widest operand that `lane` is in; or, if `stop` is within that, of the lane."""
    per_block = words[shape + Shape.WIDTH] // (REPEAT // BLOCK)
    block_end = (lane | per_block - 1) + 1
    return block_end if block_end < stop else lane + 1


def _start(core: Core, words: I64, shape: int) -> int:
    return core.places[words[shape + Shape.REGION]] + words[shape + Shape.OFFSET]


def _address(core: Core, words: I64, shape: int, repeat: int, byte: int) -> int:
    """Of a byte of a repeat, numbered as if its blocks were dense."""
    block = repeat * words[shape + Shape.REPEAT_STRIDE] + byte // BLOCK * words[shape + Shape.BLOCK_STRIDE]
    return _start(core, words, shape) + block * BLOCK + byte % BLOCK


def _piece(words: I64, shape: int, byte: int, end: int) -> int:
    """How many of a repeat's bytes from `byte` up to `end` lie together."""
    return end - byte if words[shape + Shape.BLOCK_STRIDE] == 1 else min(end - byte, BLOCK - byte % BLOCK)


def _read(checks: Checks, core: Core, words: I64, shape: int, repeat: int, lane: int, stop: int) -> int:
    """The tag that some lanes plainly share, or `MIXED`; never that for a single lane."""
    byte, end = lane * words[shape + Shape.LANE_BYTES], stop * words[shape + Shape.LANE_BYTES]
    if stop == lane + 1:
        start = _address(core, words, shape, repeat, byte)
        return worst_in_block(checks, start, start + end - byte)
    tag = -1
    while byte < end:
        start, length = _address(core, words, shape, repeat, byte), _piece(words, shape, byte, end)
        found = shared_tag(checks, start, start + length)
        if found != tag and tag >= 0:
            return MIXED
        tag, byte = found, byte + length
    return tag


def _sources_tag(
    checks: Checks, core: Core, words: I64, shape: int, end: int, repeat: int, lane: int, stop: int
) -> int:
    worst = 0
    while shape < end and worst != MIXED:
        if words[shape + Shape.ROLE] & Role.READS:
            worst = max(worst, _read(checks, core, words, shape, repeat, lane, stop))
        shape += words[shape + Shape.SIZE]
    return worst


def _write(checks: Checks, core: Core, words: I64, shape: int, repeat: int, lane: int, stop: int, tag: int) -> None:
    byte, end = lane * words[shape + Shape.LANE_BYTES], stop * words[shape + Shape.LANE_BYTES]
    while byte < end:
        start, length = _address(core, words, shape, repeat, byte), _piece(words, shape, byte, end)
        tag_run(checks, start, start + length, tag)
        byte += length
