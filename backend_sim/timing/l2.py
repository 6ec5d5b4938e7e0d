"""A write-back L2 with least-recently-used replacement, at a few operations for each page that a transfer touches.

Sectors are fetched and dirtied one by one, but a page of 32 of them ages as one. There is no recency list: a page
notes the generation in which it was last used, and each generation counts its sectors. Evicting the oldest
generation only moves a threshold, below which every page is absent.
"""

from backend_sim.native import I64, Record, grown, native, zeros
from backend_sim.native.intrinsics import popcount

PAGE_SHIFT = 5
PAGE_SECTORS = 1 << PAGE_SHIFT
_GENERATIONS_HELD = 1024
"""How many generations make a full cache, and so how finely its capacity is kept."""
_GENERATION, _VALID, _DIRTY, _LAST_USED, _FREE_AT, _COMING, _COMING_AT, _FETCHER = range(8)
_PAGE_WORDS = 8
_WHOLE_PAGE = (1 << PAGE_SECTORS) - 1


class L2(Record):
    capacity: int
    """In sectors, like every count here."""
    line: int
    """A power of two, up to a page."""
    resident: int
    oldest: int
    newest: int
    pages: I64
    held: I64
    """By generation."""
    dirty: I64

    def empty(self, pages: int) -> None:
        self.resident, self.oldest, self.newest = 0, 1, 1
        self.pages = zeros(pages * _PAGE_WORDS)
        self.held, self.dirty = zeros(2 * _GENERATIONS_HELD + 4), zeros(2 * _GENERATIONS_HELD + 4)

    def make_room(self) -> None:
        if needs_room(self):
            self.held, self.dirty = (grown(counts, 4 * len(counts)) for counts in (self.held, self.dirty))


def needs_room(l2: L2) -> bool:
    """Whether the host must call `make_room` before the next `evict`."""
    return l2.newest + 1 >= len(l2.held)


def sector_mask(first: int, last: int) -> int:
    """The sectors from `first` to `last` that lie in the page of `first`."""
    return ((2 << (min(last, first | (PAGE_SECTORS - 1)) - first)) - 1) << (first & (PAGE_SECTORS - 1))


def whole_lines(l2: L2, sectors: int) -> int:
    """All sectors of the lines in which these lie."""
    step = 1
    while step < l2.line:
        sectors |= sectors >> step
        step *= 2
    one_line = (1 << step) - 1
    return (sectors & _WHOLE_PAGE // one_line) * one_line


def present(l2: L2, page: int) -> int:
    """The sectors of a page that are resident."""
    at = page * _PAGE_WORDS
    return l2.pages[at + _VALID] if l2.pages[at + _GENERATION] >= l2.oldest else 0


def use(l2: L2, page: int, sectors: int, written: int) -> int:
    """Make `sectors` of a page resident and recent, and `written` dirty. Returns those that were absent."""
    at = page * _PAGE_WORDS
    generation = l2.pages[at + _GENERATION]
    valid = 0
    dirty = 0
    if generation >= l2.oldest:
        valid = l2.pages[at + _VALID]
        dirty = l2.pages[at + _DIRTY]
        l2.held[generation] -= popcount(valid)
        if dirty != 0:
            l2.dirty[generation] -= popcount(dirty)
    absent = sectors & ~valid
    valid |= sectors
    dirty |= written
    l2.pages[at + _GENERATION] = l2.newest
    l2.pages[at + _VALID] = valid
    l2.pages[at + _DIRTY] = dirty
    l2.held[l2.newest] += popcount(valid)
    if dirty != 0:
        l2.dirty[l2.newest] += popcount(dirty)
    l2.resident += popcount(absent)
    return absent


def coming(l2: L2, page: int, now: int) -> int:
    """The sectors of a page that are on their way from HBM."""
    at = page * _PAGE_WORDS
    return l2.pages[at + _COMING] if l2.pages[at + _COMING_AT] > now else 0


def is_fetched_for_another(l2: L2, page: int, core: int, now: int) -> bool:
    return coming(l2, page, now) != 0 and l2.pages[page * _PAGE_WORDS + _FETCHER] != core


def expect(l2: L2, page: int, sectors: int, core: int, now: int, arrival: int) -> None:
    at = page * _PAGE_WORDS
    l2.pages[at + _FETCHER] = core
    l2.pages[at + _COMING] = coming(l2, page, now) | sectors
    l2.pages[at + _COMING_AT] = max(l2.pages[at + _COMING_AT], arrival)


def arrives(l2: L2, page: int, sectors: int, now: int) -> int:
    """When resident sectors have their data."""
    return l2.pages[page * _PAGE_WORDS + _COMING_AT] if coming(l2, page, now) & sectors != 0 else now


def take_turn(l2: L2, page: int, sectors: int, ready: int, duration: int) -> int:
    """When a request is served: after the one before it, if that wanted any of the same sectors."""
    at = page * _PAGE_WORDS
    if l2.pages[at + _LAST_USED] & sectors != 0:
        ready = max(ready, l2.pages[at + _FREE_AT])
    l2.pages[at + _LAST_USED] = sectors
    l2.pages[at + _FREE_AT] = ready + duration
    return ready


def evict(l2: L2) -> int:
    """Age the cache and bring it back within its capacity. Returns how many sectors must be written back."""
    if l2.held[l2.newest] * _GENERATIONS_HELD > l2.capacity:
        l2.newest += 1
    written_back = 0
    while l2.resident > l2.capacity:
        l2.resident -= l2.held[l2.oldest]
        written_back += l2.dirty[l2.oldest]
        l2.oldest += 1
    return written_back


@native
def preload(l2: L2, first: int, count: int) -> None:
    """Make sectors resident and clean. All that is preloaded must fit in the cache."""
    last = first + count - 1
    while first <= last:
        use(l2, first >> PAGE_SHIFT, sector_mask(first, last), 0)
        evict(l2)
        first = (first | (PAGE_SECTORS - 1)) + 1
