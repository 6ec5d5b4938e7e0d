"""Footprints as combs: runs of one length at one stride. Every check compares these, so all are exact."""

from backend_sim.engine.codes import Packet, Shape
from backend_sim.engine.state import Checks, Core, Pool
from backend_sim.native import I64
from backend_sim.native.intrinsics import ctz, logical_shift_right
from isa_spec.machine import BLOCK


class Comb:
    """The words of a comb. Its runs neither touch nor overlap, and a single run has the stride `RUN`."""

    START, RUN, COUNT, STRIDE = range(4)
    ROLE, REGION = range(4, 6)
    SIZE = 6


class RegionInfo:
    """The words that describe a region."""

    LENGTH, IS_GM = range(2)
    CAN_RACE = 2
    """0 for a tensor that nothing in the launch writes."""
    ORIGIN = 3
    """The tag of its padding."""
    HOST_OFFSET = 4
    """Of a tensor: its host address less its tracked address."""
    PAGE = 5
    """The size of the pages by which its accesses are listed."""
    SIZE = 6


def region_info(checks: Checks, region: int, word: int) -> int:
    return checks.regions[region * RegionInfo.SIZE + word]


def end_of(words: I64, comb: int) -> int:
    return (
        words[comb + Comb.START] + (words[comb + Comb.COUNT] - 1) * words[comb + Comb.STRIDE] + words[comb + Comb.RUN]
    )


def first_run_after(words: I64, comb: int, address: int) -> int:
    """The number of the first run that ends after `address`. It may be past the last."""
    beyond = address - words[comb + Comb.START] - words[comb + Comb.RUN]
    return 0 if beyond < 0 else beyond // words[comb + Comb.STRIDE] + 1


def next_overlap(words: I64, a: int, b: int, address: int) -> tuple[int, int]:
    """The first stretch of bytes from `address` on that both combs hold; an empty one if there is none."""
    stride = words[a + Comb.STRIDE]
    if stride == words[b + Comb.STRIDE]:
        lead = (words[b + Comb.START] - words[a + Comb.START]) % stride
        if words[a + Comb.RUN] <= lead <= stride - words[b + Comb.RUN]:
            return 0, 0
    while True:
        run_a, run_b = first_run_after(words, a, address), first_run_after(words, b, address)
        if run_a >= words[a + Comb.COUNT] or run_b >= words[b + Comb.COUNT]:
            return 0, 0
        start_a = words[a + Comb.START] + run_a * stride
        start_b = words[b + Comb.START] + run_b * words[b + Comb.STRIDE]
        address = max(address, start_a, start_b)
        stop = min(start_a + words[a + Comb.RUN], start_b + words[b + Comb.RUN])
        if address < stop:
            return address, stop


def overlap(words: I64, a: int, b: int) -> bool:
    start, stop = next_overlap(words, a, b, 0)
    return start < stop


def covers(words: I64, outer: int, inner: int) -> bool:
    """Whether `outer` plainly holds every byte of `inner`."""
    lead = words[inner + Comb.START] - words[outer + Comb.START]
    if lead < 0 or end_of(words, inner) > end_of(words, outer):
        return False
    if words[outer + Comb.COUNT] == 1:
        return True
    stride = words[outer + Comb.STRIDE]
    in_step = words[inner + Comb.COUNT] == 1 or words[inner + Comb.STRIDE] == stride
    return in_step and lead % stride + words[inner + Comb.RUN] <= words[outer + Comb.RUN]


def comb_footprints(checks: Checks, core: Core, words: I64, packet: int) -> bool:
    """Fill `checks.combs` with the tracked bytes of a packet. False if they do not fit."""
    combs = checks.combs
    combs.used = 0
    shape, stop = packet + words[packet + Packet.SHAPES], packet + words[packet + Packet.SIZE]
    while shape < stop:
        place = core.places[words[shape + Shape.REGION]]
        if place >= 0 and words[shape + Shape.LANE_BYTES] == 0:
            _add_strided(combs, words, shape, place + words[shape + Shape.OFFSET])
        elif place >= 0:
            _add_lanes(combs, words, shape, place + words[shape + Shape.OFFSET])
        shape += words[shape + Shape.SIZE]
    return combs.wanted <= len(combs.words)


def _add(combs: Pool, words: I64, shape: int, start: int, run: int, count: int, stride: int) -> None:
    if count == 1 or stride <= run:
        run += (count - 1) * stride
        count, stride = 1, run
    into, last = combs.words, combs.used - Comb.SIZE
    role, region = words[shape + Shape.ROLE], words[shape + Shape.REGION]
    if count == 1 and last >= 0 and into[last + Comb.COUNT] == 1 and end_of(into, last) == start:
        if into[last + Comb.ROLE] == role and into[last + Comb.REGION] == region:
            into[last + Comb.RUN] += run
            into[last + Comb.STRIDE] += run
            return
    if combs.lacks(Comb.SIZE):
        return
    new = combs.used
    combs.used += Comb.SIZE
    into[new + Comb.START], into[new + Comb.RUN] = start, run
    into[new + Comb.COUNT], into[new + Comb.STRIDE] = count, stride
    into[new + Comb.ROLE], into[new + Comb.REGION] = role, region


def _add_strided(combs: Pool, words: I64, shape: int, start: int) -> None:
    """Loops that leave no gap go into the run, the longest other makes the comb, and the rest make more combs."""
    run, loops = words[shape + Shape.RUN], (words[shape + Shape.SIZE] - Shape.LOOPS) // 2
    if run <= 0:
        return
    spread, longest, count, stride, copies = 0, 0, 1, 0, 1
    for loop in range(loops - 1, -1, -1):
        trips, step = words[shape + Shape.LOOPS + 2 * loop], words[shape + Shape.LOOPS + 2 * loop + 1]
        if trips <= 0:
            return
        if trips == 1 or step <= run:
            run += (trips - 1) * step
        elif step == count * stride:
            count *= trips
        elif count == 1:
            longest, count, stride = loop, trips, step
        elif trips > count and count == words[shape + Shape.LOOPS + 2 * longest]:
            spread, copies = spread | 1 << longest, copies * count
            longest, count, stride = loop, trips, step
        else:
            spread, copies = spread | 1 << loop, copies * trips
    for copy in range(copies):
        offset, rest = 0, copy
        for loop in range(loops):
            if spread >> loop & 1:
                trips = words[shape + Shape.LOOPS + 2 * loop]
                offset += rest % trips * words[shape + Shape.LOOPS + 2 * loop + 1]
                rest //= trips
        _add(combs, words, shape, start + offset, run, count, stride)


def _add_lanes(combs: Pool, words: I64, shape: int, start: int) -> None:
    width, total = words[shape + Shape.WIDTH], words[shape + Shape.COUNT]
    if total >= 0:
        whole = total // width
        _add_lane_run(combs, words, shape, start, 0, width, whole)
        last_repeat = start + whole * words[shape + Shape.REPEAT_STRIDE] * BLOCK
        _add_lane_run(combs, words, shape, last_repeat, 0, total - whole * width, 1)
        return
    low, high = words[shape + Shape.LOW], words[shape + Shape.HIGH]
    stop = 0
    while stop < width:
        first = next_lane(low, high, stop, width)
        stop = next_lane(~low, ~high, first, width)
        _add_lane_run(combs, words, shape, start, first, stop, words[shape + Shape.REPEAT])


def next_lane(low: int, high: int, lane: int, width: int) -> int:
    """The first lane from `lane` on whose bit is set, or `width`."""
    while lane < width:
        rest = logical_shift_right(high if lane & 64 else low, lane & 63)
        if rest != 0:
            return min(lane + ctz(rest), width)
        lane = (lane | 63) + 1
    return width


def _add_lane_run(combs: Pool, words: I64, shape: int, start: int, first: int, stop: int, repeats: int) -> None:
    """Lanes `first` up to `stop` of each of `repeats` repeats."""
    if first == stop or repeats == 0:
        return
    byte, end = first * words[shape + Shape.LANE_BYTES], stop * words[shape + Shape.LANE_BYTES]
    block_stride, step = words[shape + Shape.BLOCK_STRIDE], words[shape + Shape.REPEAT_STRIDE] * BLOCK
    if block_stride == 1:
        _add(combs, words, shape, start + byte, end - byte, repeats, step)
    elif block_stride == 0 and end - byte >= BLOCK:
        _add(combs, words, shape, start, BLOCK, repeats, step)
    else:
        while byte < end:
            run = min(BLOCK - byte % BLOCK, end - byte)
            _add(combs, words, shape, start + byte // BLOCK * block_stride * BLOCK + byte % BLOCK, run, repeats, step)
            byte += run
