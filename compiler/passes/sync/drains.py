"""Sync on a chip that has no flags, where all that a core can do is to drain every pipe."""

from collections.abc import Iterable

from compiler.errors import CompileError
from compiler.ir.nodes import Block, If, Op
from compiler.ir.traverse import blocks_of
from compiler.operations.sync import SET_FLAG, WAIT_FLAG
from compiler.passes.sync.order import Link
from isa_spec.listing import Location
from isa_spec.platform import Platform


def fewest_drains(links: Iterable[Link]) -> dict[int, Location | None]:
    """Where to drain so that every link holds. Each drain comes as late as it can, and so serves the most."""
    drains: dict[int, Location | None] = {}
    for link in sorted(links, key=lambda link: (link.distance, link.wait_at, -link.set_at)):
        if not any(_lies_within(time, link) for time in drains):
            drains[link.wait_at] = link.loc
    return drains


def _lies_within(time: int, link: Link) -> bool:
    if link.distance == 0:
        return link.set_at <= time <= link.wait_at
    return link.distance > 1 or time >= link.set_at or time <= link.wait_at


def require_sets_first(stream: Block, platform: Platform) -> None:
    """A drain stands in for an author's wait only if the set was issued before it."""
    raised: set[tuple[object, object]] = set()

    def visit(block: Block, is_certain: bool) -> None:
        for stmt in block:
            if isinstance(stmt, Op) and stmt.operation is SET_FLAG:
                raised.add((stmt["src"], stmt["dst"]))
            elif isinstance(stmt, Op) and stmt.operation is WAIT_FLAG:
                if is_certain and (stmt["src"], stmt["dst"]) not in raised:
                    message = f"{platform.name} has only barriers, which cannot wait for a set that comes later"
                    raise CompileError(message, stmt.loc, "move the set, and the work before it, above this wait")
            for inner in blocks_of(stmt):
                visit(inner, is_certain and not isinstance(stmt, If))

    visit(stream, True)
