"""Keeps the shadow in step with each instruction.

The common ways for undefined bytes to spread have a native path here. `spread` has the NumPy definition of
every way, and runs the rest.
"""

from backend_sim.checks.combs import Comb, RegionInfo, end_of, region_info
from backend_sim.checks.lanes import spread_lanes, spread_reduction
from backend_sim.checks.shadow import claim, condense, expand, is_defined, tag_comb, worst_in_block
from backend_sim.engine.codes import Flows, Packet, Role, Shape
from backend_sim.engine.state import Checks, Core
from backend_sim.engine.words import copy_words
from backend_sim.native import I64
from backend_sim.native.intrinsics import address_of, call_pointer, wrap
from isa_spec.machine import BLOCK
from isa_spec.undefined import HARMFUL


def follow(checks: Checks, core: Core, words: I64, packet: int) -> bool:
    """Tag what an instruction writes. False if that is left to the host, which then finds `tags` up to date."""
    _claim_regions(checks, core, words, packet)
    combs, flow = checks.combs.words, words[packet + Packet.FLOW]
    if flow == Flows.INSPECTED or not _reads_only_defined(checks, words, packet):
        if flow == Flows.LANES:
            spread_lanes(checks, core, words, packet)
            return True
        if flow == Flows.REDUCE:
            spread_reduction(checks, core, words, packet)
            return True
        for comb in range(0, checks.combs.used, Comb.SIZE):
            expand(checks, combs, comb)
        if flow != Flows.MOVE or not _move_tags(checks, core, words, packet):
            return False
        finish_spread(checks, words, packet)
        return True
    for comb in range(0, checks.combs.used, Comb.SIZE):
        if combs[comb + Comb.ROLE] & Role.WRITES:
            tag_comb(checks, combs, comb, 0)
    _spoil(checks)
    return True


def _reads_only_defined(checks: Checks, words: I64, packet: int) -> bool:
    combs = checks.combs.words
    for comb in range(0, checks.combs.used, Comb.SIZE):
        role = combs[comb + Comb.ROLE]
        matters = role == Role.NEEDS or role & (Role.READS | Role.SKIMS) == Role.READS
        if matters and not is_defined(checks, combs, comb):
            return False
    return words[packet + Packet.SCALAR_TAG] == 0


def _move_tags(checks: Checks, core: Core, words: I64, packet: int) -> bool:
    """Run the instruction's own kernel with its addresses pointing at the tags."""
    shape = packet + words[packet + Packet.SHAPES]
    copy_words(checks.operands, 0, words, packet + Packet.OPERANDS, shape - packet - Packet.OPERANDS)
    while shape < packet + words[packet + Packet.SIZE]:
        if words[shape + Shape.ROLE] >= Role.ATOMIC:
            return False
        if words[shape + Shape.ROLE] != Role.SPOILS:
            start = core.places[words[shape + Shape.REGION]] + words[shape + Shape.OFFSET]
            checks.operands[words[shape + Shape.OPERAND]] = wrap(address_of(checks.tags) + start)
        shape += words[shape + Shape.SIZE]
    return call_pointer(words[packet + Packet.KERNEL], checks.operands, 0) == 0


def finish_spread(checks: Checks, words: I64, packet: int) -> None:
    """Take up the tags that have been written for an instruction that read undefined bytes."""
    combs = checks.combs.words
    for comb in range(0, checks.combs.used, Comb.SIZE):
        if combs[comb + Comb.ROLE] & Role.WRITES:
            condense(checks, combs, comb)
            _note_store(checks, words[packet + Packet.SITE], combs, comb)
    _spoil(checks)


def follow_element(checks: Checks, core: Core, words: I64, packet: int) -> int:
    """Tag what a scalar store writes, or return the tag of what a scalar load reads."""
    _claim_regions(checks, core, words, packet)
    combs = checks.combs.words
    if checks.combs.used == 0:
        return 0
    if combs[Comb.ROLE] & Role.READS:
        return worst_in_block(checks, combs[Comb.START], end_of(combs, 0))
    tag_comb(checks, combs, 0, words[packet + Packet.SCALAR_TAG])
    _note_store(checks, words[packet + Packet.SITE], combs, 0)
    return 0


def _note_store(checks: Checks, site: int, combs: I64, comb: int) -> None:
    if region_info(checks, combs[comb + Comb.REGION], RegionInfo.IS_GM) != 0 and not is_defined(checks, combs, comb):
        start, spoilers = combs[comb + Comb.START], checks.spoilers
        spoilers[2 * site] = min(spoilers[2 * site], start) if spoilers[2 * site + 1] > 0 else start
        spoilers[2 * site + 1] = max(spoilers[2 * site + 1], end_of(combs, comb))


def _spoil(checks: Checks) -> None:
    combs = checks.combs.words
    for comb in range(0, checks.combs.used, Comb.SIZE):
        if combs[comb + Comb.ROLE] & Role.SPOILS:
            tag_comb(checks, combs, comb, region_info(checks, combs[comb + Comb.REGION], RegionInfo.ORIGIN))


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
                    claim(checks.summary, start // BLOCK, (end + BLOCK - 1) // BLOCK, tag)
            shape += words[shape + Shape.SIZE]
