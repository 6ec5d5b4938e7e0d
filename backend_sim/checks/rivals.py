"""Conflicts of a store to GM that are harmless if it only repeats another core's store.

That is known only once the store has been made, so they are noted before it and judged after it.
"""

from backend_sim.checks.accesses import Access, is_same_core, report_pair
from backend_sim.checks.combs import Comb, RegionInfo, next_overlap, overlap, region_info
from backend_sim.engine.codes import Role
from backend_sim.engine.state import Checks, Core
from backend_sim.engine.words import copy_words
from backend_sim.native import I64
from backend_sim.native.intrinsics import HASH_FACTOR, load, wrap

_PROBLEM, _START, _STOP, _DIGEST, _NEW = range(5)
_OLD = _NEW + Access.SIZE
RIVAL_SIZE = _OLD + Access.SIZE


def note_rival(checks: Checks, problem: int, new: int, old: int, start: int, stop: int) -> None:
    words, rival = checks.rivals.words, checks.rivals.take(RIVAL_SIZE)
    words[rival + _PROBLEM], words[rival + _START], words[rival + _STOP] = problem, start, stop
    copy_words(words, rival + _NEW, checks.accesses.words, new, Access.SIZE)
    copy_words(words, rival + _OLD, checks.accesses.words, old, Access.SIZE)
    if _are_both_stores(words, rival):
        words[rival + _DIGEST] = _digest(checks, words, rival)


def judge_rivals(checks: Checks, core: Core) -> None:
    words = checks.rivals.words
    repeats_another_core = False
    for rival in range(0, checks.rivals.used, RIVAL_SIZE):
        if _are_both_stores(words, rival):
            if _digest(checks, words, rival) != words[rival + _DIGEST]:
                _report(checks, core, words, rival)
            elif not is_same_core(words, rival + _NEW, rival + _OLD):
                repeats_another_core = True
    for rival in range(0, checks.rivals.used, RIVAL_SIZE):
        if not repeats_another_core and not _are_both_stores(words, rival):
            _report(checks, core, words, rival)
    checks.rivals.used = 0


def report_rivals(checks: Checks, core: Core) -> None:
    """For a store that was made before it was checked, so that nothing can show it harmless."""
    for rival in range(0, checks.rivals.used, RIVAL_SIZE):
        _report(checks, core, checks.rivals.words, rival)
    checks.rivals.used = 0


def _are_both_stores(words: I64, rival: int) -> bool:
    is_plain_store = words[rival + _OLD + Comb.ROLE] & (Role.WRITES | Role.ANY_ATOMIC) == Role.WRITES
    return is_plain_store and overlap(words, rival + _NEW, rival + _OLD)


def _report(checks: Checks, core: Core, words: I64, rival: int) -> None:
    start, stop = words[rival + _START], words[rival + _STOP]
    report_pair(checks, core, words[rival + _PROBLEM], words, rival + _NEW, rival + _OLD, start, stop)


def _digest(checks: Checks, words: I64, rival: int) -> int:
    """A hash of the bytes that both store to."""
    host = region_info(checks, words[rival + _NEW + Comb.REGION], RegionInfo.HOST_OFFSET)
    digest = 0
    start, stop = next_overlap(words, rival + _NEW, rival + _OLD, 0)
    while start < stop:
        while start < stop:
            size = 8 if stop - start >= 8 else 1
            digest = wrap((digest ^ load(host + start, size)) * HASH_FACTOR)
            digest ^= digest >> 32 & 0xFFFFFFFF
            start += size
        start, stop = next_overlap(words, rival + _NEW, rival + _OLD, stop)
    return digest
