"""The loop of a stage over a core's tiles.

    load tile 0                     Each trip starts the next tile's loads as early as their buffers allow: at once
    for tile in range(trips):       if those have several versions, and otherwise after their last use. So no load
        load tile + 1               waits in the instruction stream behind vector work that it does not depend on.
        compute tile
        store tile

With several strands, a trip takes a tile in each. They are out of step, so that one has long instructions to run
while another waits for a reduction: a strand first finishes its last trip's tile, and then goes part of the way
with a new one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from compiler.ir.arithmetic import all_of, ceil_div, compare
from compiler.ir.build import ONE, TRUE, ZERO, whole
from compiler.ir.nodes import Block, Expr, For, Stmt, Var
from compiler.operations.lifetime import DISCARD
from compiler.operations.sync import FENCE
from compiler.passes.vector_tiles.slots import Assigned, Slot
from compiler.passes.vector_tiles.tiles import Place
from compiler.passes.vector_tiles.work import Work, costs_in
from isa_spec.machine import Pipe

if TYPE_CHECKING:
    from compiler.passes.vector_tiles.writer import Writer

_BEFORE_ALL = -1


class TileLoop:
    def __init__(self, writer: Writer, stage: Assigned, tiles: Expr, place: Callable[[Expr], Place]) -> None:
        self.writer, self.stage, self.tiles, self.place, self.loc = writer, stage, tiles, place, writer.loc
        self.depths = writer.plan.depths if tiles != ONE else None
        self.buffers = {slot: writer.buffer(slot.value, slot.copies(self.depths)) for slot in stage.distinct}
        self.strands = max(self.depths.strands, 1) if self.depths and stage.may_load_ahead else 1

    def statements(self, name: str) -> Iterator[Stmt]:
        stage, everything = self.stage, (*self.stage.loads, *self.stage.works, *self.stage.stores)
        yield from (DISCARD(view=whole(buffer), loc=self.loc) for buffer in self.buffers.values())
        if self.tiles == ONE:
            yield from self._written(everything, ZERO)
            return
        trip = Var(self.writer.context.names.fresh(name))
        if not (self.depths and stage.may_load_ahead):
            yield For(trip, ZERO, self.tiles, self._written(everything, trip), independent=True, loc=self.loc)
            return
        stretches = self._stretches()
        end, cuts = stretches[-1].stop, self._cuts(stretches)
        timed: list[tuple[float, Block]] = []
        for strand, cut in enumerate(cuts):
            yield from self._written((work for work in stage.loads if self._free_after(work) < cut), ZERO, strand)
            for steps in stretches:
                is_late = steps.start >= cut
                start = self._time_at(steps.start) - self._time_at(cut) + (self._time_at(end) + 1) * (not is_late)
                timed.append((start, tuple(self._steps(steps, trip - int(is_late), strand))))
        body = [stmt for _, block in sorted(timed, key=lambda each: each[0]) for stmt in block]
        late = self.strands - cuts.count(end)  # so many finish their tile in the trip after
        trips = ceil_div(self.tiles + late, self.strands)
        loop = For(trip, ZERO, trips, tuple(body), independent=True, loads_ahead=True, loc=self.loc)
        loaded = (slot for slot in stage.distinct if slot.loaded)
        is_tight = self.strands > 1 and any(slot.versions(self.depths) - slot.stored < 2 for slot in loaded)
        yield replace(loop, clocked=self.depths.strands > 0, loads_are_tight=is_tight)

    def _stretches(self) -> list[range]:
        """The steps of a tile, cut wherever it holds no buffer that the strands share."""
        count, shared = len(self.stage.works), [s for s in self.stage.distinct if s.strands(self.depths) == 1]
        free = (n for n in range(1, count) if not any((slot.first or 0) < n <= slot.last for slot in shared))
        starts = [_BEFORE_ALL, *(free if self.strands > 1 else ())]
        return [range(*ends) for ends in pairwise((*starts, count + 1))]

    def _time_at(self, step: int) -> float:
        """Roughly, since the tile's start. It grows with every step."""
        tile, costs = self.writer.tile, costs_in(self.writer.context)
        return step + sum(work.cycles(tile, costs) for work in self.stage.works[: max(step, 0)])

    def _cuts(self, stretches: list[range]) -> list[int]:
        """The step at which each strand leaves a new tile to the next trip."""
        ends = [steps.stop for steps in stretches]
        wanted = (self._time_at(ends[-1]) * (1 - strand / self.strands) for strand in range(self.strands))
        return [min(ends, key=lambda end: abs(self._time_at(end) - time)) for time in wanted]

    def _free_after(self, load: Work) -> int:
        slot = self.stage.slots[load.result]
        return _BEFORE_ALL if slot.versions(self.depths) > 1 else len(self.stage.works) if slot.stored else slot.last

    def _steps(self, positions: range, trip: Expr, strand: int) -> Iterator[Stmt]:
        """Each piece of work, or last the stores, with the loads of the next tile that it makes room for."""
        steps: list[Sequence[Work]] = [*([work] for work in self.stage.works), self.stage.stores]
        fenced = self.stage.is_crowded  # one flag either way then stands for all
        for position in positions:
            if position != _BEFORE_ALL:
                yield from self._written(steps[position], trip, strand, self._exists(trip, strand))
            ahead = [work for work in self.stage.loads if self._free_after(work) == position]
            if fenced and ahead:
                yield FENCE(src=Pipe.V, dst=Pipe.MTE2, loc=self.loc)
            if fenced and position == _BEFORE_ALL:
                yield FENCE(src=Pipe.MTE2, dst=Pipe.V, loc=self.loc)
            yield from self._written(ahead, trip + 1, strand, compare("lt", self._turn(trip + 1, strand), self.tiles))

    def _turn(self, trip: Expr, strand: int) -> Expr:
        return trip * self.strands + strand

    def _exists(self, trip: Expr, strand: int) -> Expr:
        if self.strands == 1:
            return TRUE
        return all_of((compare("lt", self._turn(trip, strand), self.tiles), compare("ge", trip, 0)))

    def _written(self, works: Iterable[Work], trip: Expr, strand: int = 0, exists: Expr | None = None) -> Block:
        def copy(slot: Slot) -> Expr:
            own = slot.strands(self.depths)
            return trip % slot.versions(self.depths) * own + strand % own

        writer = self.writer
        homes = {value: writer.home(value, self.buffers[slot], copy(slot)) for value, slot in self.stage.slots.items()}
        place = replace(self.place(self._turn(trip, strand)), exists=exists or self._exists(trip, strand))
        site = writer.site(place, homes)
        return tuple(stmt for work in works for stmt in work.statements(site))
