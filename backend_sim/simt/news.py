"""Which fences a warp has heard of, through atomics and barriers.

A vector clock for each warp of a launch would be far too large. What a warp or an atomic word knows is instead one node
of a graph: a fact, or the union of two earlier nodes. A fact says that the accesses of one source, up to a time, are
released. Only the latest nodes are kept, and whatever may lie behind them counts as heard.
"""

from backend_sim.native import I64, Record, zeros

KEPT_NODES = 1 << 14
_WORDS = 1 << 16
"""Atomic words that are told apart. Those that share a slot share their news."""
_TIME, _FIRST, _SECOND, _SOURCE, _UNTIL, _SEARCH, _NODE = range(7)
_NO_SOURCE = -1


class News(Record):
    nodes: I64
    """A ring. Nodes are numbered from 1, and 0 knows nothing."""
    newest: int
    by_word: I64
    search: int
    """A search goes back from one node only as far as it is asked to, and the next question carries it on."""
    origin: int
    cursor: int
    heard: I64
    """For each source: the search that last met a fact of it, and the latest time among those facts."""

    def __init__(self, sources: int) -> None:
        self.nodes, self.by_word = zeros(KEPT_NODES * _NODE if sources else 0), zeros(_WORDS if sources else 0)
        self.heard = zeros(2 * sources)


def slot_of(address: int) -> int:
    return (address >> 2) % (_WORDS - 15)  # a prime, so that words a power of two apart do not meet


def _at(node: int) -> int:
    return node % KEPT_NODES * _NODE


def _is_kept(news: News, node: int) -> bool:
    return node > max(news.newest - KEPT_NODES, 0)


def _add(news: News, now: int, first: int, second: int, source: int, until: int) -> int:
    news.newest += 1
    nodes, at = news.nodes, _at(news.newest)
    nodes[at + _TIME], nodes[at + _FIRST], nodes[at + _SECOND] = now, first, second
    nodes[at + _SOURCE], nodes[at + _UNTIL], nodes[at + _SEARCH] = source, until, 0
    return news.newest


def with_fact(news: News, now: int, known: int, source: int, until: int) -> int:
    return _add(news, now, known, 0, source, until)


def union(news: News, now: int, a: int, b: int) -> int:
    """A warp that polls hears the same again and again, which makes no node."""
    earlier, later = min(a, b), max(a, b)
    if earlier == 0 or earlier == later:
        return later
    if _is_kept(news, later) and earlier in (news.nodes[_at(later) + _FIRST], news.nodes[_at(later) + _SECOND]):
        return later
    return _add(news, now, earlier, later, _NO_SOURCE, 0)


def has_heard(news: News, known: int, source: int, time: int) -> bool:
    """Whether a node knows that what `source` did at `time` is released."""
    nodes, heard = news.nodes, news.heard
    if known == 0:
        return False
    if news.newest > KEPT_NODES and nodes[_at(news.newest + 1) + _TIME] > time:
        return True
    if known != news.origin:
        news.search, news.origin, news.cursor = news.search + 1, known, known
        _reach(news, known)
    while heard[2 * source] != news.search or heard[2 * source + 1] <= time:
        at = _at(news.cursor)
        if not _is_kept(news, news.cursor) or nodes[at + _TIME] <= time:
            return False
        news.cursor -= 1
        if nodes[at + _SEARCH] == news.search:
            _reach(news, nodes[at + _FIRST])
            _reach(news, nodes[at + _SECOND])
            if nodes[at + _SOURCE] != _NO_SOURCE:
                _note(news, 2 * nodes[at + _SOURCE], nodes[at + _UNTIL])
    return True


def _reach(news: News, node: int) -> None:
    if _is_kept(news, node):
        news.nodes[_at(node) + _SEARCH] = news.search


def _note(news: News, at: int, until: int) -> None:
    before = news.heard[at + 1] if news.heard[at] == news.search else 0
    news.heard[at], news.heard[at + 1] = news.search, max(before, until)
