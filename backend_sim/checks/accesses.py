"""The accesses that a later one might still race with: a list for each page of tracked bytes, latest first."""

from backend_sim.checks.clocks import AGENTS_PER_CORE, ISSUED
from backend_sim.checks.combs import Comb
from backend_sim.checks.reports import Report, report
from backend_sim.engine.codes import SCALAR_PIPE, Role
from backend_sim.engine.state import Checks, Core, Machine
from backend_sim.native import I64

PAGE_SHIFT = 12
PAGE = 1 << PAGE_SHIFT
LARGE_PAGE = 4 * PAGE
"""For the cube's memories, where accesses are long. It uses the list of the first page in it."""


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


USE = Role.READS | Role.WRITES | 3 * Role.ATOMIC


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
