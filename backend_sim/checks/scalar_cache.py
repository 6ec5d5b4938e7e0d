"""The traps of the scalar unit's data cache, which is coherent with neither DMA nor other cores."""

from backend_sim.checks.accesses import (
    PAGE_SHIFT,
    Access,
    Mark,
    core_of,
    insert,
    is_resident,
    is_same_core,
    is_scalar,
    remove,
    report_pair,
)
from backend_sim.checks.clocks import AGENTS_PER_CORE, FLUSHED
from backend_sim.checks.combs import Comb, covers, end_of, overlap
from backend_sim.checks.reports import Problem
from backend_sim.checks.rivals import RIVAL_SIZE, note_rival
from backend_sim.engine.codes import Role
from backend_sim.engine.state import Core, Machine

LINE = 64


def check_line(machine: Machine, core: Core, new: int, spare: int) -> bool:
    """Check a scalar access to GM against its cache line, and cache the line. False if room is short."""
    checks = machine.checks
    words = checks.accesses.words
    start = words[new + Comb.START]
    line, page, stores = start - start % LINE, start >> PAGE_SHIFT, words[new + Comb.ROLE] & Role.WRITES != 0
    is_cached, is_own, overwriter = False, False, 0
    previous, old = 0, checks.pages[page]
    while old != 0:
        following, role = words[old + Access.NEXT], words[old + Comb.ROLE]
        if role & Mark.CACHED:
            if (
                not is_resident(machine, words, old)
                or words[old + Access.STAMP] <= machine.cores[core_of(words, old)].flushed
            ):
                remove(checks, page, previous, old)
                old = following
                continue
            if words[old + Comb.START] == line and is_same_core(words, old, new):
                is_cached = True
        elif role & Role.WRITES and words[old + Comb.START] < line + LINE and end_of(words, old) > line:
            if is_scalar(words, old) and is_same_core(words, old, new):
                is_own = is_own or covers(words, old, new)
            elif stores:
                if _is_unseen_scalar_store(machine, core, old):
                    if checks.rivals.lacks(RIVAL_SIZE):
                        return False
                    note_rival(checks, Problem.SHARED_LINE, new, old, line, line + LINE)
            elif not is_cached and not is_own and overwriter == 0 and overlap(words, new, old):
                overwriter = old
        previous, old = old, following
    if is_cached and overwriter != 0:
        report_pair(checks, core, Problem.STALE_LINE, words, new, overwriter, start, end_of(words, new))
    if not is_cached:
        for word in range(Access.SIZE):
            words[spare + word] = words[new + word]
        words[spare + Comb.START], words[spare + Comb.ROLE] = line, Mark.CACHED
        insert(checks, page, spare)
    return True


def _is_unseen_scalar_store(machine: Machine, core: Core, old: int) -> bool:
    words = machine.checks.accesses.words
    agent = words[old + Access.AGENT]
    if agent % AGENTS_PER_CORE != FLUSHED:
        return False
    return not is_resident(machine, words, old) or words[old + Access.STAMP] > core.clocks[agent]
