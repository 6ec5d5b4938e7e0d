"""Which bytes are undefined, as a tag for each (see `isa_spec.undefined`).

`summary` has the tag that all 32 bytes of a block share, or `MIXED`. Only for a mixed block need `tags` be up
to date, so an instruction on defined data touches one byte of shadow for every 32.
"""

from backend_sim.checks.combs import Comb, RegionInfo, end_of, region_info
from backend_sim.engine.codes import Packet, Role, Shape
from backend_sim.engine.state import Checks, Core
from backend_sim.engine.words import fill_bytes
from backend_sim.native import I64, U8
from backend_sim.native.intrinsics import address_of, load, store, wrap
from isa_spec.machine import BLOCK
from isa_spec.undefined import HARMFUL

MIXED = 0xFF
UNCLAIMED = HARMFUL
"""On-chip bytes of no buffer that the block has used."""
LAST_ORIGIN = HARMFUL - 2
_EACH_BYTE = 0x0101010101010101
_ALL_UNCLAIMED = wrap(UNCLAIMED * _EACH_BYTE)
_DENSE_STRIDE = 16 * BLOCK
"""Up to this stride, one look at all the blocks that a comb spans is quicker than a look at each run."""


def start_block(checks: Checks, core: Core) -> None:
    fill_bytes(checks.summary, core.first_tracked // BLOCK, core.end_tracked // BLOCK, UNCLAIMED)
    fill_bytes(core.touched, 0, len(core.touched), 0)


def follow(checks: Checks, core: Core, words: I64, packet: int) -> bool:
    """Tag what an instruction writes, if all that it reads is defined. If not, make `tags` ready for the host."""
    _claim_regions(checks, core, words, packet)
    combs = checks.combs.words
    is_plain = words[packet + Packet.SCALAR_TAG] == 0 and not checks.spreads_on_host
    for comb in range(0, checks.combs.used, Comb.SIZE):
        is_plain = is_plain and (combs[comb + Comb.ROLE] & Role.READS == 0 or _is_defined(checks, combs, comb))
    for comb in range(0, checks.combs.used, Comb.SIZE):
        if not is_plain:
            _expand(checks, combs, comb)
        elif combs[comb + Comb.ROLE] & Role.WRITES:
            _tag_comb(checks, combs, comb, 0)
    if is_plain:
        _spoil(checks)
    return is_plain


def finish_spread(checks: Checks, words: I64, packet: int) -> None:
    """Take up the tags that have been written for an instruction that read undefined bytes."""
    combs = checks.combs.words
    for comb in range(0, checks.combs.used, Comb.SIZE):
        if combs[comb + Comb.ROLE] & Role.WRITES:
            for run in range(combs[comb + Comb.COUNT]):
                start = combs[comb + Comb.START] + run * combs[comb + Comb.STRIDE]
                for block in range(start // BLOCK, (start + combs[comb + Comb.RUN] - 1) // BLOCK + 1):
                    _summarise(checks, block)
            _note_store(checks, words[packet + Packet.SITE], combs, comb)
    _spoil(checks)


def follow_element(checks: Checks, core: Core, words: I64, packet: int) -> int:
    """Tag what a scalar store writes, or return the tag of what a scalar load reads."""
    _claim_regions(checks, core, words, packet)
    combs = checks.combs.words
    if checks.combs.used == 0:
        return 0
    if combs[Comb.ROLE] & Role.READS:
        return _worst_in_block(checks, combs[Comb.START], end_of(combs, 0))
    _tag_comb(checks, combs, 0, words[packet + Packet.SCALAR_TAG])
    _note_store(checks, words[packet + Packet.SITE], combs, 0)
    return 0


def _note_store(checks: Checks, site: int, combs: I64, comb: int) -> None:
    if region_info(checks, combs[comb + Comb.REGION], RegionInfo.IS_GM) != 0 and not _is_defined(checks, combs, comb):
        start, spoilers = combs[comb + Comb.START], checks.spoilers
        spoilers[2 * site] = min(spoilers[2 * site], start) if spoilers[2 * site + 1] > 0 else start
        spoilers[2 * site + 1] = max(spoilers[2 * site + 1], end_of(combs, comb))


def _spoil(checks: Checks) -> None:
    combs = checks.combs.words
    for comb in range(0, checks.combs.used, Comb.SIZE):
        if combs[comb + Comb.ROLE] & Role.SPOILS:
            _tag_comb(checks, combs, comb, region_info(checks, combs[comb + Comb.REGION], RegionInfo.ORIGIN))


def _claim_regions(checks: Checks, core: Core, words: I64, packet: int) -> None:
    """What is left unwritten in a buffer is padding if the buffer's first use is a write, and harmful if not."""
    stop = packet + words[packet + Packet.SIZE]
    for role in range(Role.READS, Role.WRITES + 1):
        shape = packet + words[packet + Packet.SHAPES]
        while shape < stop:
            region = words[shape + Shape.REGION]
            if core.touched[region] == 0 and words[shape + Shape.ROLE] & role:
                core.touched[region] = 1
                if region_info(checks, region, RegionInfo.IS_GM) == 0:
                    start, origin = core.places[region], region_info(checks, region, RegionInfo.ORIGIN)
                    end = start + region_info(checks, region, RegionInfo.LENGTH)
                    tag = origin | HARMFUL if role == Role.READS else origin
                    _claim(checks.summary, start // BLOCK, (end + BLOCK - 1) // BLOCK, tag)
            shape += words[shape + Shape.SIZE]


def _claim(summary: U8, block: int, stop: int, tag: int) -> None:
    base = address_of(summary)
    while block < stop:
        if block + 8 <= stop:
            eight = load(base + block, 8)
            if eight == _ALL_UNCLAIMED:
                store(base + block, 8, wrap(tag * _EACH_BYTE))
            if eight == 0 or eight == _ALL_UNCLAIMED:
                block += 8
                continue
        if summary[block] == UNCLAIMED:
            summary[block] = tag
        block += 1


def _are_zero(array: U8, start: int, stop: int) -> bool:
    assert start >= 0 and stop <= len(array)
    base, whole, union = address_of(array) + start, max(stop - start, 0) // 8, 0
    for eight in range(whole):
        union |= load(base + 8 * eight, 8)
    for index in range(start + 8 * whole, stop):
        union |= array[index]
    return union == 0


def _is_wholly_defined(checks: Checks, combs: I64, comb: int) -> bool:
    if combs[comb + Comb.COUNT] > 1 and combs[comb + Comb.STRIDE] > _DENSE_STRIDE:
        return False
    return _are_zero(checks.summary, combs[comb + Comb.START] // BLOCK, (end_of(combs, comb) - 1) // BLOCK + 1)


def _is_defined(checks: Checks, combs: I64, comb: int) -> bool:
    if _is_wholly_defined(checks, combs, comb):
        return True
    for run in range(combs[comb + Comb.COUNT]):
        start = combs[comb + Comb.START] + run * combs[comb + Comb.STRIDE]
        stop = start + combs[comb + Comb.RUN]
        first, last = (start + BLOCK - 1) // BLOCK, stop // BLOCK
        if _worst_in_block(checks, start, min(stop, first * BLOCK)) != 0 or not _are_zero(checks.summary, first, last):
            return False
        if first <= last and _worst_in_block(checks, last * BLOCK, stop) != 0:
            return False
    return True


def _worst_in_block(checks: Checks, start: int, stop: int) -> int:
    if start == stop:
        return 0
    if checks.summary[start // BLOCK] != MIXED:
        return checks.summary[start // BLOCK]
    worst = 0
    for byte in range(start, stop):
        worst = max(worst, checks.tags[byte])
    return worst


def _tag_comb(checks: Checks, combs: I64, comb: int, tag: int) -> None:
    if tag == 0 and combs[comb + Comb.COUNT] > 1 and _is_wholly_defined(checks, combs, comb):
        return
    for run in range(combs[comb + Comb.COUNT]):
        start = combs[comb + Comb.START] + run * combs[comb + Comb.STRIDE]
        stop = start + combs[comb + Comb.RUN]
        first, last = (start + BLOCK - 1) // BLOCK, stop // BLOCK
        _tag_in_block(checks, start, min(stop, first * BLOCK), tag)
        fill_bytes(checks.summary, first, last, tag)
        if first <= last:
            _tag_in_block(checks, last * BLOCK, stop, tag)


def _tag_in_block(checks: Checks, start: int, stop: int, tag: int) -> None:
    block = start // BLOCK
    if start < stop and checks.summary[block] != tag:
        if checks.summary[block] != MIXED:
            fill_bytes(checks.tags, block * BLOCK, (block + 1) * BLOCK, checks.summary[block])
        fill_bytes(checks.tags, start, stop, tag)
        _summarise(checks, block)


def _summarise(checks: Checks, block: int) -> None:
    tag, base = checks.tags[block * BLOCK], address_of(checks.tags) + block * BLOCK
    for eight in range(0, BLOCK, 8):
        if load(base + eight, 8) != wrap(tag * _EACH_BYTE):
            checks.summary[block] = MIXED
            return
    checks.summary[block] = tag


def _expand(checks: Checks, combs: I64, comb: int) -> None:
    summary = checks.summary
    for run in range(combs[comb + Comb.COUNT]):
        start = combs[comb + Comb.START] + run * combs[comb + Comb.STRIDE]
        block, stop = start // BLOCK, (start + combs[comb + Comb.RUN] - 1) // BLOCK + 1
        while block < stop:
            first, tag = block, summary[block]
            while block < stop and summary[block] == tag:
                block += 1
            if tag != MIXED:
                fill_bytes(checks.tags, first * BLOCK, block * BLOCK, tag)
