"""Conflicting accesses that nothing orders.

A check that runs out of room returns False and is made again, which does no harm: an instruction is ordered
after itself, and reports do not repeat.
"""

from backend_sim.checks import surplus
from backend_sim.checks.accesses import (
    CROWDED,
    PAGE_SHIFT,
    USE,
    Access,
    Mark,
    core_of,
    has_stand_in,
    insert,
    is_resident,
    is_same_core,
    is_scalar,
    join_finished,
    remove,
    report_pair,
)
from backend_sim.checks.clocks import AGENTS_PER_CORE, FLUSHED, ISSUED
from backend_sim.checks.combs import (
    Comb,
    RegionInfo,
    covers,
    end_of,
    first_run_after,
    next_overlap,
    overlap,
    region_info,
)
from backend_sim.checks.reports import ROOM, Problem
from backend_sim.checks.rivals import RIVAL_SIZE, note_rival
from backend_sim.checks.scalar_cache import check_line
from backend_sim.engine.codes import SCALAR_PIPE, Packet, Role
from backend_sim.engine.state import Checks, Core, Machine
from backend_sim.native import I64

_NEW, _SPARE = Access.SIZE, 2 * Access.SIZE
"""Two accesses at the start of the pool: the one being checked, and one to build another in."""
RESERVED_WORDS = 3 * Access.SIZE


def check(machine: Machine, core: Core, packet_words: I64, packet: int) -> bool:
    """Check the combs of a queued instruction, and remember them."""
    checks, pipe = machine.checks, packet_words[packet + Packet.PIPE]
    combs, stamp = checks.combs.words, packet_words[packet + Packet.STAMP]
    marks = Mark.IN_ORDER if packet_words[packet + Packet.IN_ORDER] != 0 else 0
    if packet_words[packet + Packet.HANDSHAKE] != 0:
        marks |= Mark.UNIT_FLAG
    core.last_work[pipe] = stamp
    _begin(checks, core, core.agent + pipe, stamp, packet_words[packet + Packet.SITE])
    for comb in range(0, checks.combs.used, Comb.SIZE):
        role, region = combs[comb + Comb.ROLE], combs[comb + Comb.REGION]
        if role & USE == 0 or region_info(checks, region, RegionInfo.CAN_RACE) == 0:
            continue
        address, end = combs[comb + Comb.START], end_of(combs, comb)
        page_size = region_info(checks, region, RegionInfo.PAGE)
        while address < end:
            low = address & -page_size
            page, address = low >> PAGE_SHIFT, _clip(checks.accesses.words, combs, comb, low, low + page_size)
            checks.accesses.words[_NEW + Comb.ROLE] = role | marks
            if not _visit(machine, core, pipe, page, True):
                return False
            insert(checks, page, _NEW)
    return True


def check_element(machine: Machine, core: Core, packet_words: I64, packet: int) -> bool:
    """The same for a scalar load or store."""
    checks = machine.checks
    combs, words = checks.combs.words, checks.accesses.words
    if checks.combs.used == 0 or region_info(checks, combs[Comb.REGION], RegionInfo.CAN_RACE) == 0:
        return True
    in_gm, stores = region_info(checks, combs[Comb.REGION], RegionInfo.IS_GM) != 0, combs[Comb.ROLE] & Role.WRITES != 0
    part = ISSUED if not stores else FLUSHED if in_gm else SCALAR_PIPE
    if part == SCALAR_PIPE:
        core.last_work[SCALAR_PIPE] = core.issued + 1
    _begin(checks, core, core.agent + part, core.issued + 1, packet_words[packet + Packet.SITE])
    for word in range(Comb.SIZE):
        words[_NEW + word] = combs[word]
    page = combs[Comb.START] >> PAGE_SHIFT
    if checks.accesses.lacks(2 * Access.SIZE) or checks.reports.lacks(ROOM):
        return False
    if in_gm and not check_line(machine, core, _NEW, _SPARE):
        return False
    can_race_later = in_gm or stores or core.queued > 0
    if not _visit(machine, core, SCALAR_PIPE, page, can_race_later):
        return False
    if can_race_later:
        _absorb_neighbours(checks, page)
        insert(checks, page, _NEW)
    return True


def _begin(checks: Checks, core: Core, agent: int, stamp: int, site: int) -> None:
    words = checks.accesses.words
    words[_NEW + Access.AGENT], words[_NEW + Access.STAMP] = agent, stamp
    words[_NEW + Access.SITE], words[_NEW + Access.BLOCK] = site, core.block


def _clip(words: I64, combs: I64, comb: int, low: int, high: int) -> int:
    """Make the runs of a comb that touch a page the new access. Returns the comb's next byte after the page."""
    start, run, stride = combs[comb + Comb.START], combs[comb + Comb.RUN], combs[comb + Comb.STRIDE]
    count = 1
    if combs[comb + Comb.COUNT] > 1:
        first = first_run_after(combs, comb, low)
        count = min((high - 1 - start) // stride + 1, combs[comb + Comb.COUNT]) - first
        start += first * stride
    following = high if start + (count - 1) * stride + run > high else start + count * stride
    if count == 1:
        run = min(start + run, high) - max(start, low)
        start, stride = max(start, low), run
    words[_NEW + Comb.START], words[_NEW + Comb.RUN] = start, run
    words[_NEW + Comb.COUNT], words[_NEW + Comb.STRIDE] = count, stride
    words[_NEW + Comb.REGION] = combs[comb + Comb.REGION]
    return following


def _absorb_neighbours(checks: Checks, page: int) -> None:
    """Join a scalar access with those that differ only in their bytes, so that element loops keep lists short."""
    words = checks.accesses.words
    previous, old, is_latest = 0, checks.pages[page], True
    while old != 0 and words[old + Access.STAMP] == words[_NEW + Access.STAMP]:
        following = words[old + Access.NEXT]
        is_alike = words[old + Access.SITE] == words[_NEW + Access.SITE] and is_same_core(words, old, _NEW)
        is_alike = is_alike and words[old + Comb.ROLE] == words[_NEW + Comb.ROLE]
        if is_alike and (_absorb(words, old) or (is_latest and _continue_stride(words, old))):
            remove(checks, page, previous, old)
        else:
            previous = old
        old, is_latest = following, is_latest and not is_alike
    while old != 0:  # the last run of the loop left the same bytes, which no single element supersedes
        following = words[old + Access.NEXT]
        is_same = words[old + Comb.START] == words[_NEW + Comb.START] and _is_own(words, old)
        if is_same and words[old + Comb.ROLE] == words[_NEW + Comb.ROLE] and covers(words, _NEW, old):
            remove(checks, page, previous, old)
        else:
            previous = old
        old = following


def _is_own(words: I64, old: int) -> bool:
    same_agent = words[old + Access.AGENT] == words[_NEW + Access.AGENT]
    return same_agent and words[old + Access.BLOCK] == words[_NEW + Access.BLOCK]


def _absorb(words: I64, old: int) -> bool:
    """Widen the new access to hold an old one, if the two make one run or the old one holds it."""
    if covers(words, old, _NEW):
        for word in range(Comb.ROLE):
            words[_NEW + word] = words[old + word]
        return True
    start, end = words[_NEW + Comb.START], end_of(words, _NEW)
    are_runs = words[old + Comb.COUNT] == 1 and words[_NEW + Comb.COUNT] == 1
    if not are_runs or words[old + Comb.START] > end or start > end_of(words, old):
        return False
    start, end = min(start, words[old + Comb.START]), max(end, end_of(words, old))
    words[_NEW + Comb.START] = start
    words[_NEW + Comb.RUN] = words[_NEW + Comb.STRIDE] = end - start
    return True


def _continue_stride(words: I64, old: int) -> bool:
    """The same, if the new element is the next run of the old comb: a loop down a column, or over every other one."""
    lead, count = words[_NEW + Comb.START] - words[old + Comb.START], words[old + Comb.COUNT]
    stride = lead if count == 1 else words[old + Comb.STRIDE]
    if words[old + Comb.RUN] != words[_NEW + Comb.RUN] or stride <= words[old + Comb.RUN] or lead != count * stride:
        return False
    words[_NEW + Comb.START] = words[old + Comb.START]
    words[_NEW + Comb.COUNT], words[_NEW + Comb.STRIDE] = count + 1, stride
    return True


def _visit(machine: Machine, core: Core, pipe: int, page: int, is_kept: bool) -> bool:
    """Compare the new access with a page's list, retiring those that it or another stands in for."""
    checks = machine.checks
    if checks.accesses.lacks(Access.SIZE):
        return False
    if checks.accesses.used > CROWDED:
        join_finished(machine, page)
    words = checks.accesses.words
    start, end = words[_NEW + Comb.START], end_of(words, _NEW)
    previous, old = 0, checks.pages[page]
    while old != 0:
        following, role, retired = words[old + Access.NEXT], words[old + Comb.ROLE], False
        is_near = words[old + Comb.START] < end and start < end_of(words, old) and role & Mark.CACHED == 0
        if is_near and not (pipe == SCALAR_PIPE and words[old + Comb.COUNT] > 1 and _is_own(words, old)):
            resident, conflicts = is_resident(machine, words, old), _roles_conflict(words[_NEW + Comb.ROLE], role)
            is_ordered = resident and _is_ordered(machine, core, pipe, old, conflicts)
            if conflicts and not is_ordered and not _conflict(machine, core, pipe * checks.width, page, old):
                return False
            if resident:
                retired = is_kept and _supersedes(words, old, is_ordered)
            elif role & Mark.FINISHED == 0:
                retired = has_stand_in(words, old)
                words[old + Comb.ROLE] |= Mark.FINISHED
        if retired:
            remove(checks, page, previous, old)
        else:
            previous = old
        old = following
    return True


def _roles_conflict(a: int, b: int) -> bool:
    commute = a & Role.ANY_ATOMIC != 0 and a & Role.ANY_ATOMIC == b & Role.ANY_ATOMIC
    return (a | b) & Role.WRITES != 0 and not commute


def _is_ordered(machine: Machine, core: Core, pipe: int, old: int, conflicts: bool) -> bool:
    """Whether an access of a resident block is before the new one. If that matters, what ordered them gets credit."""
    checks = machine.checks
    words = checks.accesses.words
    if _needs_no_sync(words, old):
        return True
    agent, stamp = words[old + Access.AGENT], words[old + Access.STAMP]
    if stamp > core.clocks[pipe * checks.width + agent]:
        return False
    if conflicts and checks.doubtful.used > 0 and overlap(words, _NEW, old):
        observer = pipe if is_same_core(words, old, _NEW) else surplus.ANOTHER_CORE
        surplus.credit(checks, machine.cores[core_of(words, old)], observer, agent % AGENTS_PER_CORE, stamp)
    return True


def _supersedes(words: I64, old: int, is_ordered: bool) -> bool:
    """Whether anything later that raced with an old access would race with the new one too."""
    use, same_agent = words[_NEW + Comb.ROLE] & USE, words[old + Access.AGENT] == words[_NEW + Access.AGENT]
    follows = is_ordered or (same_agent and words[old + Access.STAMP] <= words[_NEW + Access.STAMP])
    is_stronger = use == words[old + Comb.ROLE] & USE or use & (Role.WRITES | Role.ANY_ATOMIC) == Role.WRITES
    return follows and is_stronger and covers(words, _NEW, old)


def _needs_no_sync(words: I64, old: int) -> bool:
    """The scalar unit orders itself, an instruction cannot race itself, and some pipes order some of their work."""
    if words[old + Access.AGENT] == words[_NEW + Access.AGENT]:
        in_order = (words[old + Comb.ROLE] | words[_NEW + Comb.ROLE]) & Mark.IN_ORDER != 0
        if in_order or words[old + Access.STAMP] == words[_NEW + Access.STAMP]:
            return True
    elif words[old + Comb.ROLE] & words[_NEW + Comb.ROLE] & Mark.UNIT_FLAG != 0:
        # The full bits put these two in the order in which they ran. Against the order of issue, that is a mistake.
        return is_same_core(words, old, _NEW) and words[old + Access.STAMP] < words[_NEW + Access.STAMP]
    return is_scalar(words, _NEW) and is_scalar(words, old) and is_same_core(words, old, _NEW)


def _conflict(machine: Machine, core: Core, clock: int, page: int, old: int) -> bool:
    checks = machine.checks
    words = checks.accesses.words
    start, stop = next_overlap(words, _NEW, old, 0)
    if start == stop:
        return True
    if checks.reports.lacks(ROOM) or checks.rivals.lacks(RIVAL_SIZE):
        return False
    if words[old + Access.BLOCK] != core.block:
        checks.blocks_conflict = True
    problem = Problem.UNFLUSHED_STORE if _lacks_only_a_flush(machine, core, clock, old) else Problem.RACE
    role, old_role = words[_NEW + Comb.ROLE], words[old + Comb.ROLE]
    in_gm = region_info(checks, words[_NEW + Comb.REGION], RegionInfo.IS_GM) != 0
    if in_gm and role & (Role.WRITES | Role.ANY_ATOMIC) == Role.WRITES and old_role & Role.ANY_ATOMIC == 0:
        if old_role & Role.WRITES and not is_same_core(words, old, _NEW):
            words[old + Comb.ROLE] |= Mark.TWIN
            words[_NEW + Comb.ROLE] |= Mark.TWIN
        note_rival(checks, problem, _NEW, old, start, stop)
    elif not (old_role & Mark.TWIN and role & Role.WRITES == 0 and _follows_a_twin(machine, core, clock, page, old)):
        report_pair(checks, core, problem, words, _NEW, old, start, stop)
    return True


def _lacks_only_a_flush(machine: Machine, core: Core, clock: int, old: int) -> bool:
    words = machine.checks.accesses.words
    agent = words[old + Access.AGENT]
    if agent % AGENTS_PER_CORE != FLUSHED or not is_resident(machine, words, old):
        return False
    return words[old + Access.STAMP] <= core.clocks[clock + agent - FLUSHED + ISSUED]


def _follows_a_twin(machine: Machine, core: Core, clock: int, page: int, store: int) -> bool:
    """A read gets the same bytes whichever of several identical stores it is ordered after."""
    words, old = machine.checks.accesses.words, machine.checks.pages[page]
    while old != 0:
        if words[old + Comb.ROLE] & Mark.TWIN and is_resident(machine, words, old):
            is_known = words[old + Access.STAMP] <= core.clocks[clock + words[old + Access.AGENT]]
            if (is_known or _needs_no_sync(words, old)) and overlap(words, old, store):
                return True
        old = words[old + Access.NEXT]
    return False
