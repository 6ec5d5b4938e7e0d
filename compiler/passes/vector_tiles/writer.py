"""The launches of a plan."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from compiler.ir.arithmetic import ceil_div, compare, product
from compiler.ir.build import ONE, ZERO, constant, expr
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Stmt, Var
from compiler.operations.sync import FENCE
from compiler.options import Context
from compiler.passes.dealing import block_count, deal
from compiler.passes.vector_tiles.loops import TileLoop
from compiler.passes.vector_tiles.places import Places
from compiler.passes.vector_tiles.plan import Plan
from compiler.passes.vector_tiles.program import Passes
from compiler.passes.vector_tiles.slots import Assigned
from compiler.passes.vector_tiles.tiles import Home, Place, Value
from compiler.passes.vector_tiles.transfers import Exchange, Transfer
from compiler.passes.vector_tiles.work import Site
from isa_spec.listing import Location
from isa_spec.machine import Memory, Pipe


class Writer:
    def __init__(self, plan: Plan, context: Context, loc: Location | None) -> None:
        self.plan, self.nest, self.tile, self.context, self.loc = plan, plan.nest, plan.tile, context, loc
        self.aliases: dict[object, Buffer] = {}
        self.places = Places(self.nest, self.tile)
        self.kept: dict[Value, Home] = {}

    @property
    def exchanges(self) -> Expr:
        """How many tiles' parts of a reduction the scratch holds."""
        return self.places.tasks

    def bodies(self, core: Var) -> Iterator[tuple[int, Block]]:
        """For each launch, its blocks and what each does."""
        for kept, stages in self.plan.launches:
            self.kept = {value: Home(self.buffer(value, 1)) for value in kept}
            self._declare_scratch(stages)
            yield self.body(core, stages)

    def body(self, core: Var, stages: list[Assigned]) -> tuple[int, Block]:
        parts = self.tile.parts if any(stage.repeats for stage in stages) else 1
        tasks = self.places.tasks * parts
        blocks = min(self.plan.cores, constant(tasks) or self.plan.cores)
        if constant(self.nest.extents[self.nest.col]):  # or versions for other row lengths share this launch
            blocks = block_count(self.context, tasks, blocks, self.loc)
        trips, number_on = deal(self.context, tasks, blocks, core, self.loc)

        def place(trip: Expr) -> Place:
            number = number_on(trip)
            return self.places.of_task(number // parts, number % parts)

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
            body = tuple(self.once(stage, task))
            by_all = parts == 1 or not any(isinstance(work, Transfer) for work in stage.stores)
            return body if by_all else [If(compare("eq", task.part, 0), body, loc=self.loc)]
        trips = (
            self.places.pieces // parts
            if constant(self.places.pieces % parts) == 0
            else ceil_div(self.places.pieces - task.part, parts)
        )
        body = tuple(
            self._stage(stage, trips, lambda trip: self.places.of_piece(task, trip * parts + task.part), "piece")
        )
        return body if constant(self.places.pieces) else [If(compare("gt", trips, 0), body, loc=self.loc)]

    def site(self, place: Place, homes: dict[Value, Home]) -> Site:
        return Site(self.context, self.nest, self.tile, place, self.kept | homes, self.aliases)

    def once(self, stage: Assigned, place: Place) -> Iterator[Stmt]:
        return self._stage(stage, ONE, lambda _: place, "")

    def _stage(self, stage: Assigned, trips: Expr, place: Callable[[Expr], Place], name: str) -> Iterator[Stmt]:
        yield from TileLoop(self, stage, trips, place).statements(name)
        held = sum(self.tile.bytes(slot.value) for slot in stage.distinct)
        if not stage.repeats and self.plan.bytes + held > self.context.platform.capacity[Memory.UB]:
            yield FENCE(src=Pipe.V, dst=Pipe.MTE2, loc=self.loc)  # or the next loads would want its room too soon

    def buffer(self, value: Value, versions: int) -> Buffer:
        *outer, last = self.tile.dims(value)
        shape = (*[versions] * (versions > 1), *outer, last * value.spacing)
        name = self.context.names.fresh(value.var.name)
        return Buffer(
            name, value.dtype, tuple(map(expr, shape)), Memory.UB, pitch=shape[-1], temporary=True, loc=self.loc
        )

    def home(self, value: Value, buffer: Buffer, copy: Expr) -> Home:
        """A value that is narrower than its buffer lies at the start of each copy."""
        axes = len(self.tile.dims(value))
        if value.dtype is buffer.dtype:
            return Home(buffer, (copy,) * (len(buffer.shape) > axes))
        ratio, key = buffer.dtype.size // value.dtype.size, (buffer, value.dtype)
        if key not in self.aliases:
            shape = (product(buffer.shape[:-axes]) * ratio, *buffer.shape[-axes:])
            name = self.context.names.fresh(value.var.name)
            self.aliases[key] = replace(buffer, name=name, dtype=value.dtype, shape=shape, alias_of=buffer)
        return Home(self.aliases[key], (copy * ratio,))

    def _declare_scratch(self, stages: list[Assigned]) -> None:
        for work in (work for stage in stages for work in stage.stores if isinstance(work, Exchange)):
            shape = self.exchanges, expr(self.tile.parts), expr(self.tile.line)
            scratch = Buffer(work.scratch_name, work.result.dtype, shape, Memory.GM, temporary=True, loc=work.loc)
            self.aliases[work.scratch_name] = scratch
