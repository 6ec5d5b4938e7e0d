"""A function's basic blocks, and the two analyses that run over them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

from backend_sim.decode.sites import Body, Site
from backend_sim.decode.symbols import Bounds, bounds_of, hull
from isa_spec.listing import Label
from isa_spec.record import INITIAL_STATE, Effect


@dataclass(frozen=True)
class BasicBlock:
    sites: tuple[Site, ...]
    successors: tuple[int, ...]


def target_of(site: Site, body: Body) -> int:
    return next(body.labels[value.name] for value in site.instruction.operands if isinstance(value, Label))


def basic_blocks(body: Body) -> dict[int, BasicBlock]:
    """By the index of their first site, in order. The last is empty: it is the function's end."""
    end = len(body.sites)
    after_jumps = (site.index + 1 for site in body.sites if site.effect is Effect.JUMP)
    blocks = {}
    for start, stop in pairwise(sorted({0, end, *body.labels.values(), *after_jumps})):
        last, successors = body.sites[stop - 1], [stop]
        if last.effect is Effect.JUMP:
            is_conditional = len(last.arguments) > 1
            successors = [target_of(last, body), *(successors if is_conditional else ())]
        blocks[start] = BasicBlock(body.sites[start:stop], tuple(successors))
    return blocks | {end: BasicBlock((), ())}


def state_after(site: Site, before: Mapping[str, Bounds]) -> dict[str, Bounds]:
    changes = site.instruction.opcode.meaning(site.unbound())
    return {**before, **{name: bounds_of(value) for name, value in changes.items()}}


def state_bounds(blocks: Mapping[int, BasicBlock]) -> dict[int, dict[str, Bounds]]:
    """What the control state can be on entry to each block that can be reached."""
    entering = {0: {name: (value, value) for name, value in INITIAL_STATE.items()}}
    changes = {start: _state_changes(block) for start, block in blocks.items()}
    stale = [0]
    while stale:
        start = stale.pop()
        leaving = entering[start] | changes[start]
        for successor in blocks[start].successors:
            known = entering.get(successor)
            merged = {name: hull(bounds, (known or leaving)[name]) for name, bounds in leaving.items()}
            if merged != known:
                entering[successor] = merged
                stale.append(successor)
    return entering


def _state_changes(block: BasicBlock) -> dict[str, Bounds]:
    changes: dict[str, Bounds] = {}
    for site in block.sites:
        if site.effect is Effect.STATE:
            changes = state_after(site, changes)
    return changes


def propagate_backwards(blocks: Mapping[int, BasicBlock], live_before: Callable[[Site, int], int]) -> None:
    """Call `live_before(site, live_after)`, on sets of facts held as bits, until nothing changes."""
    entering = dict.fromkeys(blocks, 0)
    changed = True
    while changed:
        changed = False
        for start, block in reversed(list(blocks.items())):
            live = 0
            for successor in block.successors:
                live |= entering[successor]
            for site in reversed(block.sites):
                live = live_before(site, live)
            changed |= live != entering[start]
            entering[start] = live
