"""Places in a launch's body, and where two of them on different cores meet.

The body is one whose simple statements are each wrapped in a `Scope` if only one kind of core runs them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, takewhile
from operator import mul

from compiler.analysis.ranges import trip_count
from compiler.analysis.taint import tainted_by
from compiler.ir.nodes import Block, For, If, Launch, Node, Scope, Stmt, While
from compiler.ir.traverse import blocks_of, buffers_in, operands_of, uses, with_blocks
from isa_spec.machine import Core, Memory

Path = tuple[int, ...]
"""A position in a block, then for each level further in a branch and a position."""


@dataclass(frozen=True)
class Site:
    stmt: Stmt
    core: Core | None
    path: Path
    around: tuple[Stmt, ...]
    """The loops and branches that hold it, outermost first."""

    def at_depth(self, depth: int) -> Path:
        """The statement that holds this one, inside only the first `depth` of those around it."""
        return self.path[: 2 * depth + 1]


def sites(block: Block, path: Path = (), around: tuple[Stmt, ...] = ()) -> Iterator[Site]:
    for position, stmt in enumerate(block):
        here = (*path, position)
        if isinstance(stmt, Scope):
            yield Site(stmt.body[0], stmt.core, here, around)
        elif not blocks_of(stmt):
            yield Site(stmt, None, here, around)
        else:
            yield Site(with_blocks(stmt, [(), ()]), None, here, around)
            for branch, body in enumerate(blocks_of(stmt)):
                yield from sites(body, (*here, branch), (*around, stmt))


def shared_depth(a: Site, b: Site) -> int:
    """How many loops and branches hold both."""
    levels = range(min(len(a.around), len(b.around)))
    return len(list(takewhile(lambda level: a.path[: 2 * level + 2] == b.path[: 2 * level + 2], levels)))


def meeting_depths(a: Site, b: Site, launch: Launch, deepest_a: int | None = None) -> tuple[int, int]:
    """How far in each side's hand-off stands, so that both sides make it equally often.

    Loops that hold both count once. Others are matched by the largest product of trip counts, from the
    outside in, that both sides reach. Beyond those, a branch is entered only where both sides have one.
    No loop of `a` from level `deepest_a` on is matched.
    """
    shared, per_core = shared_depth(a, b), per_core_values(launch)
    shared = next((n for n in range(shared) if differs_by_core(a.around[n], per_core)), shared)
    loops = [[n for n in range(shared, len(s.around)) if not isinstance(s.around[n], If)] for s in (a, b)]
    loops[0] = [n for n in loops[0] if deepest_a is None or n < deepest_a]
    depths = [shared, shared]
    while loops[0] and loops[1] and _same_loop(a.around[loops[0][0]], b.around[loops[1][0]]):
        depths = [side.pop(0) + 1 for side in loops]
    products = []
    for site, levels in zip((a, b), loops, strict=True):
        counts = takewhile(bool, (_trips(site.around[level]) for level in levels))
        products.append({product: level + 1 for product, level in zip(accumulate(counts, mul), levels, strict=False)})
    if (common := max(products[0].keys() & products[1].keys(), default=1)) > 1:
        depths = [side[common] for side in products]
    while all(_is_plain_branch(site, depth, per_core) for site, depth in zip((a, b), depths, strict=True)):
        depths = [depth + 1 for depth in depths]
    return depths[0], depths[1]


def _trips(loop: Stmt) -> int:
    return (trip_count(loop) or 0) if isinstance(loop, For) else 0


def _same_loop(a: Stmt, b: Stmt) -> bool:
    if isinstance(a, While) or isinstance(b, While):
        return False
    assert isinstance(a, For) and isinstance(b, For)
    if _trips(a) and _trips(b):
        return _trips(a) == _trips(b)
    written_as = {re.sub(r"_\d+$", "", loop.var.name) for loop in (a, b)}
    return len(written_as) == 1 or a.stop - a.start == b.stop - b.start


def per_core_values(launch: Launch) -> set[Node]:
    """The buffers and variables in which a block's two vector cores may differ."""
    in_ub = (buffer for buffer in buffers_in(launch) if buffer.memory is Memory.UB)
    return tainted_by(launch.body, [launch.sub_block, *in_ub])


def differs_by_core(stmt: Stmt, per_core: set[Node]) -> bool:
    controls = [stmt.stop - stmt.start] if isinstance(stmt, For) else operands_of(stmt)
    return any(uses(control, per_core) for control in controls)


def _is_plain_branch(site: Site, depth: int, per_core: set[Node]) -> bool:
    around = site.around[depth : depth + 1]
    return any(isinstance(stmt, If) and not differs_by_core(stmt, per_core) for stmt in around)


class Edits:
    """Statements to put before, in place of, or after others, applied all at once."""

    def __init__(self) -> None:
        self.before: dict[Path, list[Stmt]] = defaultdict(list)
        self.instead: dict[Path, Stmt] = {}
        self.after: dict[Path, list[Stmt]] = defaultdict(list)

    def apply(self, block: Block, path: Path = ()) -> Block:
        result: list[Stmt] = []
        for position, stmt in enumerate(block):
            here = (*path, position)
            inner = (self.apply(body, (*here, branch)) for branch, body in enumerate(blocks_of(stmt)))
            result += [*self.before[here], self.instead.get(here) or with_blocks(stmt, inner), *self.after[here]]
        return tuple(result)
