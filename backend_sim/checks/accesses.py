"""The accesses that a later one might still race with: a list for each page of tracked bytes, latest first."""

from backend_sim.checks.clocks import AGENTS_PER_CORE, ISSUED
from backend_sim.checks.combs import Comb, covers
from backend_sim.checks.reports import Report, report
from backend_sim.engine.codes import SCALAR_PIPE, Role
from backend_sim.engine.state import Checks, Core, Machine
from backend_sim.native import I64

PAGE_SHIFT = 12
PAGE = 1 << PAGE_SHIFT
LARGE_PAGE = 4 * PAGE
"""For the cube's memories, where accesses are long. It uses the list of the first page in it."""
CROWDED = 1 << 20
"""The words of accesses beyond which it is worth forgetting which block made one."""
SEVERAL_BLOCKS = -1


class Access:
    """The words of an access. It starts as a comb does, so that the same functions compare both."""

    NEXT = Comb.REGION
    AGENT, STAMP, SITE, BLOCK = range(Comb.SIZE, Comb.SIZE + 4)
    SIZE = Comb.SIZE + 4


class Mark:
    """Bits of an access's role beyond those of `Role`."""

    IN_ORDER = 1 << 8
    TWIN = 1 << 9
    """A store to GM that another core also made, unordered. If their bytes differ, that has been reported."""
    CACHED = 1 << 10
    """No access, but the moment at which a line entered its core's scalar cache."""
    FINISHED = 1 << 11
    """Its block has ended, and no older access stands in for it."""
    UNIT_FLAG = 1 << 12


USE = Role.READS | Role.WRITES | Role.ANY_ATOMIC


def core_of(words: I64, access: int) -> int:
    return words[access + Access.AGENT] // AGENTS_PER_CORE


def is_scalar(words: I64, access: int) -> bool:
    part = words[access + Access.AGENT] % AGENTS_PER_CORE
    return part == SCALAR_PIPE or part >= ISSUED


def is_resident(machine: Machine, words: I64, access: int) -> bool:
    """Whether its block is still running. If not, nothing can ever be ordered after it."""
    return words[access + Access.BLOCK] == machine.cores[core_of(words, access)].block


def is_same_core(words: I64, a: int, b: int) -> bool:
    return core_of(words, a) == core_of(words, b) and words[a + Access.BLOCK] == words[b + Access.BLOCK]


def insert(checks: Checks, page: int, access: int) -> None:
    """Put a copy of `access` first in a page's list."""
    words = checks.accesses.words
    node = checks.accesses.take(Access.SIZE)
    for word in range(Access.SIZE):
        words[node + word] = words[access + word]
    words[node + Access.NEXT] = checks.pages[page]
    checks.pages[page] = node


def remove(checks: Checks, page: int, previous: int, node: int) -> None:
    following = checks.accesses.words[node + Access.NEXT]
    if previous == 0:
        checks.pages[page] = following
    else:
        checks.accesses.words[previous + Access.NEXT] = following
    checks.accesses.give_back(node)


def has_stand_in(words: I64, finished: int) -> bool:
    """Whether an older access of another ended block would be reported wherever this one would."""
    old = words[finished + Access.NEXT]
    while old != 0:
        if words[old + Comb.ROLE] & Mark.FINISHED and _is_alike(words, old, finished) and covers(words, old, finished):
            return True
        old = words[old + Access.NEXT]
    return False


def join_finished(machine: Machine, page: int) -> None:
    """Join a page's latest access to the one before, if ended blocks made them side by side."""
    words, latest = machine.checks.accesses.words, machine.checks.pages[page]
    old = words[latest + Access.NEXT] if latest != 0 else 0
    if (
        old == 0
        or not _is_alike(words, old, latest)
        or is_resident(machine, words, latest)
        or is_resident(machine, words, old)
    ):
        return
    count, run = words[old + Comb.COUNT], words[old + Comb.RUN] + words[latest + Comb.RUN]
    in_step = count == 1 or run < words[old + Comb.STRIDE] == words[latest + Comb.STRIDE]
    adjoins = words[latest + Comb.START] == words[old + Comb.START] + words[old + Comb.RUN]
    if adjoins and in_step and count == words[latest + Comb.COUNT]:
        words[old + Comb.RUN], words[old + Access.BLOCK] = run, SEVERAL_BLOCKS
        words[old + Comb.STRIDE] = max(words[old + Comb.STRIDE], run)
        remove(machine.checks, page, 0, latest)


def _is_alike(words: I64, a: int, b: int) -> bool:
    same_use = (words[a + Comb.ROLE] ^ words[b + Comb.ROLE]) & (USE | Mark.CACHED) == 0
    return same_use and words[a + Access.SITE] == words[b + Access.SITE]


def forget_on_chip(checks: Checks, core: Core) -> None:
    for page in range(core.first_tracked >> PAGE_SHIFT, core.end_tracked >> PAGE_SHIFT):
        while checks.pages[page] != 0:
            remove(checks, page, 0, checks.pages[page])


def report_pair(
    checks: Checks, core: Core, problem: int, words: I64, new: int, old: int, start: int, stop: int
) -> None:
    """Report two accesses in `words`. The new one's `NEXT` holds its region."""
    entry = report(checks, core, problem, words[new + Access.SITE], words[old + Access.SITE])
    if entry == 0:
        return
    into, region = checks.reports.words, words[new + Comb.REGION]
    into[entry + Report.AGENT], into[entry + Report.ROLE] = words[new + Access.AGENT], words[new + Comb.ROLE]
    into[entry + Report.OTHER_BLOCK] = words[old + Access.BLOCK]
    into[entry + Report.OTHER_AGENT] = words[old + Access.AGENT]
    into[entry + Report.OTHER_ROLE] = words[old + Comb.ROLE]
    into[entry + Report.REGION] = region
    into[entry + Report.START], into[entry + Report.STOP] = start - core.places[region], stop - core.places[region]
