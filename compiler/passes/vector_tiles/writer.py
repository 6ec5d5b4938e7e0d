"""The launches of a plan.

load tile 0                     Each trip starts the next tile's loads as early as their buffers allow: at once
for tile in range(trips):       if those have several versions, and otherwise after their last use. So no load
    load tile + 1               waits in the instruction stream behind vector work that it does not depend on.
    compute tile
    store tile
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from compiler.ir.arithmetic import ceil_div, compare, minimum, product
from compiler.ir.build import ONE, TRUE, ZERO, constant, expr, whole
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Stmt, Var
from compiler.operations.lifetime import DISCARD
from compiler.operations.sync import FENCE
from compiler.options import Context
from compiler.passes.tile.dealing import block_count, deal
from compiler.passes.vector_tiles.plans import Plan
from compiler.passes.vector_tiles.program import Passes
from compiler.passes.vector_tiles.slots import Assigned, Slot
from compiler.passes.vector_tiles.tiles import Home, Place, Value
from compiler.passes.vector_tiles.transfers import Exchange, Transfer
from compiler.passes.vector_tiles.work import Site, Work
from isa_spec.listing import Location
from isa_spec.machine import Memory, Pipe

_MOST_FLAGGED_LOADS = 3


class Writer:
    def __init__(self, plan: Plan, context: Context, loc: Location | None) -> None:
        self.plan, self.nest, self.tile, self.context, self.loc = plan, plan.nest, plan.tile, context, loc
        self.aliases: dict[object, Buffer] = {}
        self.spans = dict.fromkeys(self.nest.extents, 1) | {
            self.nest.row: self.tile.rows,
            self.nest.col: self.tile.cols,
        }
        self.counts = {axis: ceil_div(extent, self.spans[axis]) for axis, extent in self.nest.extents.items()}
        self.pieces = self.counts.pop(self.nest.along) if self.nest.along else ONE
        self.kept: dict[Value, Home] = {}

    def bodies(self, core: Var) -> Iterator[tuple[int, Block]]:
        """For each launch, its blocks and what each does."""
        for kept, stages in self.plan.launches:
            self.kept = {value: Home(self._buffer(value, 1)) for value in kept}
            self._declare_scratch(stages)
            yield self._body(core, stages)

    def _body(self, core: Var, stages: list[Assigned]) -> tuple[int, Block]:
        parts = self.tile.parts if any(stage.repeats for stage in stages) else 1
        tasks = product(self.counts.values()) * parts
        blocks = min(self.plan.cores, constant(tasks) or self.plan.cores)
        if constant(self.nest.extents[self.nest.col]):  # or versions for other row lengths share this launch
            blocks = block_count(self.context, tasks, blocks, self.loc)
        trips, number_on = deal(self.context, tasks, blocks, core, self.loc)

        def place(trip: Expr) -> Place:
            number = number_on(trip)
            return self._place(number // parts, number % parts)

        if self.plan.form.passes is Passes.ONE:
            body = tuple(
                s for stage in stages for s in self._stage(stage, trips if stage.repeats else ONE, place, "tile")
            )
            return blocks, body if constant(tasks) else (If(compare("lt", core, tasks), body, loc=self.loc),)
        task = Var(self.context.names.fresh("task"))
        here = place(ZERO if trips == ONE else task)
        body = tuple(stmt for stage in stages for stmt in self._of_task(stage, here, parts))
        return blocks, body if trips == ONE else (For(task, ZERO, trips, body, independent=True, loc=self.loc),)

    def _of_task(self, stage: Assigned, task: Place, parts: int) -> Iterable[Stmt]:
        if not stage.repeats:
            body = tuple(self._stage(stage, ONE, lambda _: task, ""))
            by_all = parts == 1 or not any(isinstance(work, Transfer) for work in stage.stores)
            return body if by_all else [If(compare("eq", task.part, 0), body, loc=self.loc)]
        trips = self.pieces // parts if constant(self.pieces % parts) == 0 else ceil_div(self.pieces - task.part, parts)

        def place(trip: Expr) -> Place:
            assert self.nest.along
            start = (trip * parts + task.part) * self.spans[self.nest.along]
            return self._within({**task.origin, self.nest.along: start}, task.task, task.part)

        body = tuple(self._stage(stage, trips, place, "piece"))
        return body if constant(self.pieces) else [If(compare("gt", trips, 0), body, loc=self.loc)]

    def _place(self, task: Expr, part: Expr) -> Place:
        origin: dict[Var, Expr] = dict.fromkeys(self.nest.extents, ZERO)
        moving, number = [axis for axis, count in self.counts.items() if count != ONE], task
        for axis in reversed(moving):
            origin[axis] = (number if axis == moving[0] else number % self.counts[axis]) * self.spans[axis]
            number = number // self.counts[axis]
        return self._within(origin, task, part)

    def _within(self, origin: dict[Var, Expr], task: Expr, part: Expr) -> Place:
        def inside(axis: Var) -> Expr:
            extent, span = self.nest.extents[axis], self.spans[axis]
            known = constant(extent)
            if known and (known <= span or known % span == 0):
                return expr(min(known, span))
            return minimum(span, extent - origin[axis])

        return Place(origin, inside(self.nest.row), inside(self.nest.col), task, part)

    def _stage(self, stage: Assigned, trips: Expr, place: Callable[[Expr], Place], name: str) -> Iterator[Stmt]:
        depths = self.plan.depths if trips != ONE else None
        versions = {slot: slot.versions(depths) for slot in stage.distinct}
        buffers = {slot: self._buffer(slot.value, count) for slot, count in versions.items()}

        def written(works: Iterable[Work], trip: Expr, exists: Expr = TRUE) -> Block:
            homes = {
                value: Home(buffers[slot], (trip % versions[slot],) * (versions[slot] > 1))
                for value, slot in stage.slots.items()
            }
            site = Site(
                self.context, self.nest, self.tile, replace(place(trip), exists=exists), self.kept | homes, self.aliases
            )
            return tuple(stmt for work in works for stmt in work.statements(site))

        yield from (DISCARD(view=whole(buffer), loc=self.loc) for buffer in buffers.values())
        if trips == ONE:
            yield from written((*stage.loads, *stage.works, *stage.stores), ZERO)
            return
        trip = Var(self.context.names.fresh(name))
        if not (depths and _may_load_ahead(stage)):
            body = written((*stage.loads, *stage.works, *stage.stores), trip)
            yield For(trip, ZERO, trips, body, independent=True, loc=self.loc)
            return

        def free_after(slot: Slot) -> int:
            return -1 if versions[slot] > 1 else len(stage.works) if slot.stored else slot.last

        # Each load would take two flags either way, and a pair of pipes has eight. A fence stands for them all.
        crowded = len(written(stage.loads, ZERO)) > _MOST_FLAGGED_LOADS
        body = ()
        for position, works in enumerate([(), *([work] for work in stage.works), stage.stores], -1):
            body += written(works, trip)
            ahead = [work for work in stage.loads if free_after(stage.slots[work.result]) == position]
            if crowded and ahead:
                body += (FENCE(src=Pipe.V, dst=Pipe.MTE2, loc=self.loc),)
            if crowded and position < 0:
                body += (FENCE(src=Pipe.MTE2, dst=Pipe.V, loc=self.loc),)
            body += written(ahead, trip + 1, compare("lt", trip + 1, trips))
        yield from written(stage.loads, ZERO)
        yield For(trip, ZERO, trips, body, independent=True, loads_ahead=True, loc=self.loc)

    def _buffer(self, value: Value, versions: int) -> Buffer:
        *outer, last = self.tile.dims(value)
        shape = (*[versions] * (versions > 1), *outer, last * value.spacing)
        name = self.context.names.fresh(value.var.name)
        return Buffer(
            name, value.dtype, tuple(map(expr, shape)), Memory.UB, pitch=shape[-1], temporary=True, loc=self.loc
        )

    def _declare_scratch(self, stages: list[Assigned]) -> None:
        for work in (work for stage in stages for work in stage.stores if isinstance(work, Exchange)):
            shape = product(self.counts.values()), expr(self.tile.parts), expr(self.tile.line)
            scratch = Buffer(work.scratch_name, work.result.dtype, shape, Memory.GM, temporary=True, loc=work.loc)
            self.aliases[work.scratch_name] = scratch


def _may_load_ahead(stage: Assigned) -> bool:
    """A tile's store must follow the load of the same elements. Across trips, only its data can see to that."""
    sources: dict[Value, set[Work]] = {work.result: {work} for work in stage.loads}
    for work in stage.works:
        sources[work.result] = set().union(*(sources.get(operand, ()) for operand in work.operands))
    return all(
        load in sources.get(store.result, ())
        for load in stage.loads
        for store in stage.stores
        if isinstance(load, Transfer) and isinstance(store, Transfer) and load.access and store.access
        if load.access.buffer.storage == store.access.buffer.storage
    )
