"""The launch of a plan in which a team of cores holds each row, a piece each, so that it is read only once.

for trip in range(tasks + 3):       A reduction needs every core's part of it, which takes a trip through GM and
    wait for the last trip's parts  a barrier. So that nothing waits for that, each level of reductions works on
    load tile `trip`                an earlier tile than the level before, and buffers have a version for each
    maximum of tile `trip - 1`      tile that is under way. The first and last trips move nothing for tiles that
    exp and sum of tile `trip - 2`  do not exist, and what they compute for them is never stored.
    store both parts, and signal
    divide and store tile `trip - 3`
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from compiler.ir.arithmetic import all_of, ceil_div, compare
from compiler.ir.build import ZERO, instr, whole
from compiler.ir.nodes import Block, Expr, For, Scope, Stmt, Var
from compiler.operations.lifetime import DISCARD
from compiler.operations.sync import ACROSS_BLOCKS
from compiler.passes.vector_tiles.slots import Assigned
from compiler.passes.vector_tiles.tiles import Place
from compiler.passes.vector_tiles.transfers import Deliver, Exchange, Fetch
from compiler.passes.vector_tiles.work import Work
from compiler.passes.vector_tiles.writer import Writer
from isa_spec.machine import Core

_PARTS_STORED = 0
"""The cross-core counter."""


class TeamWriter(Writer):
    @property
    def _teams(self) -> int:
        return self.plan.cores // self.tile.parts

    @property
    def _ring(self) -> int:
        """Trips until a place in the scratch is written again. By then, every core has signalled since it read it."""
        assert self.plan.depths
        return 4 * self.plan.depths.exchange  # at least twice that, and two more; a power of two is quick to divide by

    @property
    def exchanges(self) -> Expr:
        return ZERO + self._teams * self._ring

    def body(self, core: Var, stages: list[Assigned]) -> tuple[int, Block]:
        *steady, skewed = stages
        first = self._place(core, ZERO)
        body = [stmt for stage in steady for stmt in self.once(stage, first)]
        return self._teams * self.tile.parts, (Scope(Core.VECTOR, (*body, *self._loop(skewed, core)), loc=self.loc),)

    def _place(self, core: Var, turn: Expr) -> Place:
        team, part = core // self.tile.parts, core % self.tile.parts
        place = self.places.of_piece(self.places.of_task(turn * self._teams + team, part), part)
        return replace(place, task=team * self._ring + turn % self._ring)

    def _loop(self, stage: Assigned, core: Var) -> Iterator[Stmt]:
        depths, trip = self.plan.depths, Var(self.context.names.fresh("trip"))
        assert depths
        versions = {slot: slot.versions(depths) for slot in stage.distinct}
        buffers = {slot: self.buffer(slot.value, count) for slot, count in versions.items()}
        own_turns = ceil_div(self.places.tasks - core // self.tile.parts, self._teams)
        ahead, last = depths.loads - 1, max(stage.leads.values())

        def written(works: Iterable[Work]) -> Iterator[Stmt]:
            for work in works:
                lag = (last - stage.leads[work.result]) * depths.exchange + ahead * (not isinstance(work, Fetch))
                turn = trip - lag
                place = self._place(core, turn)
                conditions = [compare("lt", turn, own_turns), *[compare("ge", turn, 0)] * (lag > 0)]
                if isinstance(work, Deliver) and self.nest.along not in work.axes:
                    conditions.append(compare("eq", place.part, 0))
                homes = {
                    value: self.home(value, buffers[slot], (trip + -lag % versions[slot]) % versions[slot])
                    for value, slot in stage.slots.items()
                    if value in (work.result, *work.operands)
                }
                yield from work.statements(self.site(replace(place, exists=all_of(conditions)), homes))

        signal = instr("set_cross.mte3", _PARTS_STORED, mode=ACROSS_BLOCKS, loc=self.loc)
        wait = instr("wait_cross", _PARTS_STORED, loc=self.loc)
        # Tiles are independent, so the small work of all of them can share its waits.
        first = [work for work in stage.works if stage.leads[work.result] == last]
        small = [work for work in stage.works if work.is_small and work not in first]
        early = [*first, *small, *(w for w in stage.works if not w.is_small and 0 < stage.leads[w.result] < last)]
        body = (
            wait,
            *written(sorted(stage.loads, key=lambda work: not isinstance(work, Exchange))),
            *written(early),
            *written(work for work in stage.stores if isinstance(work, Exchange)),
            signal,
            *written(work for work in stage.works if work not in early),
            *written(work for work in stage.stores if not isinstance(work, Exchange)),
        )
        trips = ceil_div(self.places.tasks, self._teams) + ahead + last * depths.exchange
        yield from (DISCARD(view=whole(buffer), loc=self.loc) for buffer in buffers.values())
        yield from [signal] * depths.exchange
        yield For(trip, ZERO, trips, body, independent=True, clocked=depths.strands > 0, loc=self.loc)
        yield from [wait] * depths.exchange
