"""Which bytes are undefined, as a tag for each (see `isa_spec.undefined`).

`summary` has the tag that all 32 bytes of a block share, or `MIXED`. Only for a mixed block need `tags` be up
to date, so an instruction on defined data touches one byte of shadow for every 32.
"""

from backend_sim.checks.combs import Comb, end_of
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


def claim(summary: U8, block: int, stop: int, tag: int) -> None:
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


def shared_tag(checks: Checks, start: int, stop: int) -> int:
    """The tag of all the blocks that a range touches, or `MIXED`."""
    summary = checks.summary
    tag = summary[start // BLOCK]
    for block in range(start // BLOCK + 1, (stop - 1) // BLOCK + 1):
        if summary[block] != tag:
            return MIXED
    return tag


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


def is_defined(checks: Checks, combs: I64, comb: int) -> bool:
    if _is_wholly_defined(checks, combs, comb):
        return True
    for run in range(combs[comb + Comb.COUNT]):
        start = combs[comb + Comb.START] + run * combs[comb + Comb.STRIDE]
        stop = start + combs[comb + Comb.RUN]
        first, last = (start + BLOCK - 1) // BLOCK, stop // BLOCK
        if worst_in_block(checks, start, min(stop, first * BLOCK)) != 0 or not _are_zero(checks.summary, first, last):
            return False
        if first <= last and worst_in_block(checks, last * BLOCK, stop) != 0:
            return False
    return True


def worst_in_block(checks: Checks, start: int, stop: int) -> int:
    if start == stop:
        return 0
    if checks.summary[start // BLOCK] != MIXED:
        return checks.summary[start // BLOCK]
    worst = 0
    for byte in range(start, stop):
        worst = max(worst, checks.tags[byte])
    return worst


def tag_comb(checks: Checks, combs: I64, comb: int, tag: int) -> None:
    if tag == 0 and combs[comb + Comb.COUNT] > 1 and _is_wholly_defined(checks, combs, comb):
        return
    for run in range(combs[comb + Comb.COUNT]):
        start = combs[comb + Comb.START] + run * combs[comb + Comb.STRIDE]
        tag_run(checks, start, start + combs[comb + Comb.RUN], tag)


def tag_run(checks: Checks, start: int, stop: int, tag: int) -> None:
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


def expand(checks: Checks, combs: I64, comb: int) -> None:
    """Bring `tags` up to date for every block that a comb touches."""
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


def condense(checks: Checks, combs: I64, comb: int) -> None:
    """The reverse of `expand`: bring `summary` up to date with `tags`."""
    for run in range(combs[comb + Comb.COUNT]):
        start = combs[comb + Comb.START] + run * combs[comb + Comb.STRIDE]
        for block in range(start // BLOCK, (start + combs[comb + Comb.RUN] - 1) // BLOCK + 1):
            _summarise(checks, block)
