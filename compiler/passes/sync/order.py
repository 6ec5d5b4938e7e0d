"""What the flags and barriers of one block guarantee.

Time within a block is in ticks, four to a statement. At each tick waits come before sets.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum

from isa_spec.listing import Location
from isa_spec.machine import Pipe

NEVER = 1 << 60


class Tick(IntEnum):
    STALL = 0
    """What stops the scalar unit, before all else."""
    BEFORE = 1
    DURING = 2
    AFTER = 3


def at(position: int, tick: Tick) -> int:
    return position * len(Tick) + tick


@dataclass(frozen=True)
class Link:
    """Work on `src` before `set_at` is complete before work on `dst` after `wait_at`, `distance` executions on."""

    src: Pipe
    set_at: int
    dst: Pipe
    wait_at: int
    distance: int = 0
    loc: Location | None = field(default=None, compare=False)


class Order:
    def __init__(self, statements: int, cyclic: bool, prefetched: int = 0) -> None:
        self.prefetched = prefetched
        """How many of the first statements are loads that are issued one execution early."""
        self.period, self.cyclic = at(statements, Tick.STALL), cyclic
        self.links: list[Link] = []
        self.barriers: dict[Pipe, list[int]] = defaultdict(list)

    def add_barrier(self, pipe: Pipe, time: int) -> None:
        insort(self.barriers[pipe], time)

    def arrival(self, src: Pipe, time: int, dst: Pipe) -> int:
        """When work on `dst` first follows all that `src` did before `time`. Time runs on into later executions."""
        reached: dict[Pipe, int] = {}
        ready = {src: time}
        pending = [src]
        while pending:
            pipe = pending.pop()
            for link in self.links:
                if link.src is not pipe:
                    continue
                rounds = max(-((link.set_at - ready[pipe]) // self.period), 0)
                if rounds and not self.cyclic:
                    continue
                done = (rounds + link.distance) * self.period + link.wait_at
                for target in Pipe if link.dst is Pipe.S else (link.dst,):  # S issues all later work
                    held = done + self.period * (bool(self.prefetched) and link.dst is Pipe.S and target is Pipe.MTE2)
                    reached[target] = min(reached.get(target, NEVER), held)
                    if held < ready.get(target, NEVER):
                        ready[target] = held
                        pending.append(target)
        return reached.get(dst, NEVER)

    def guarantees(self, src: Pipe, start: int, dst: Pipe, end: int) -> bool:
        if src is dst and (own := self.barriers[src]):
            index = bisect_left(own, start)
            if (own[index] if index < len(own) else own[0] + self.period) <= end:
                return True
        return self.arrival(src, start, dst) <= end

    def executions_until_reuse(self, link: Link) -> int:
        """After how many executions a link's set is sure to follow its wait, so that it may use the same bit."""
        waited = link.distance * self.period + link.wait_at
        follows = self.arrival(link.dst, waited, link.src)
        return NEVER if follows == NEVER else max(-((link.set_at - follows) // self.period), 1)
