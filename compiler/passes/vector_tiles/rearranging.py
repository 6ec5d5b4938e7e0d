"""The vector operations that only move a tile's elements, between their order in GM and that of the lanes."""

from collections.abc import Iterator
from dataclasses import dataclass

from compiler.ir.build import ZERO, expr
from compiler.ir.nodes import Buffer, For, Lanes, Map, Parallel, Stmt, Store
from compiler.lowering.costs import VectorCosts
from compiler.operations.rearrange import DEAL, TRANSPOSE
from compiler.passes.vector_tiles.tiles import Home, Shape, Tile
from compiler.passes.vector_tiles.work import Site, Work
from isa_spec.dtypes import DType
from isa_spec.instructions.vector_rearrange import TRANSPOSE_SIDE
from isa_spec.machine import BLOCK, REPEAT, Memory

_STRETCH_ROW_CYCLES = 45  # of scalar work


@dataclass(frozen=True, eq=False)
class Turn(Work):
    """A tile from its transpose, or the reverse."""

    def statements(self, site: Site) -> Iterator[Stmt]:
        source, (rows, cols) = self.operands[0], site.tile.dims(self.result)
        src = site.homes[source].box(cols, rows, origin=(0, source.margin))
        yield TRANSPOSE(src=src, dst=site.homes[self.result].box(), loc=self.loc)

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        if self.result.dtype.size not in (2, 4):
            return tile.lanes(self.result) * costs.scalar_element
        bands = tile.dims(self.result)[1] // TRANSPOSE_SIDE
        each = costs.instruction("vector_transpose", self.result.dtype, tile.bytes(self.result) / REPEAT / bands)
        return bands * each + costs.latency("vector_transpose")


@dataclass(frozen=True, eq=False)
class Deal(Work):
    """A tile, or a line of it, from its elements in the order of GM; or with `undo`, the reverse."""

    undo: bool = False

    def _width(self, tile: Tile) -> int:
        return 1 if self.result.shape is Shape.ROW else tile.rows

    def statements(self, site: Site) -> Iterator[Stmt]:
        src, dst = (site.homes[each].box() for each in (self.operands[0], self.result))
        yield DEAL(src=src, dst=dst, width=self._width(site.tile), undo=self.undo, loc=self.loc)

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        repeats, dtype = tile.bytes(self.result) / REPEAT, self.result.dtype
        copies = min(self._width(tile), tile.pitch // TRANSPOSE_SIDE)
        sorting = copies * costs.instruction("vector_alu", dtype, repeats / copies) + costs.latency("ub_to_ub")
        turning = costs.instruction("vector_transpose", dtype, repeats) + costs.latency("vector_transpose")
        return turning + sorting * (self._width(tile) > 1)

    def scratch(self, tile: Tile, costs: VectorCosts) -> int:
        return tile.bytes(self.result) * (self._width(tile) > 1)


@dataclass(frozen=True, eq=False)
class Weave(Work):
    """The operands' elements in turn. They are dealt as the columns of short rows, and then that is undone."""

    def statements(self, site: Site) -> Iterator[Stmt]:
        lanes, count = site.tile.lanes(self.result), len(self.operands)
        name, shape = site.context.names.fresh("columns"), (expr(count), expr(lanes))
        columns = Home(Buffer(name, self.result.dtype, shape, Memory.UB, temporary=True, loc=self.loc))
        for number, operand in enumerate(self.operands):
            yield DEAL(
                src=site.homes[operand].box(), dst=columns.box(1, lanes, origin=(number,)), width=1, loc=self.loc
            )
        yield DEAL(src=columns.box(), dst=site.homes[self.result].box(), width=count, undo=True, loc=self.loc)

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        each = costs.instruction("vector_transpose", self.result.dtype, tile.bytes(self.result) / REPEAT)
        return 3 * (each + costs.latency("vector_transpose"))

    def scratch(self, tile: Tile, costs: VectorCosts) -> int:
        return 2 * tile.bytes(self.result)


@dataclass(frozen=True, eq=False)
class Close(Work):
    """A value from its spaced elements."""

    def statements(self, site: Site) -> Iterator[Stmt]:
        source = site.by_element(self.operands[0]).box(*site.tile.dims(self.result), 1)
        yield Map(site.homes[self.result].box(), Lanes(source), loc=self.loc)

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        source = self.operands[0]
        if source.spacing in (2, 4):
            return costs.instruction("vector_compress", source.dtype, tile.bytes(source) / REPEAT) + 30
        return tile.lanes(source) / costs.rate("vector_gather", DType.U32) + 100

    def scratch(self, tile: Tile, costs: VectorCosts) -> int:
        return min(costs.scratch_bytes, 4 * tile.lanes(self.result)) * 2


@dataclass(frozen=True, eq=False)
class Space(Work):
    """Each element of a value in a block of its own, from which DMA can take it."""

    def statements(self, site: Site) -> Iterator[Stmt]:
        dims = site.tile.dims(self.result)
        lanes, within = [site.var("i") for _ in dims], site.var("lane")
        target = site.by_element(self.result).at(*lanes, within)
        store = Store(target.buffer, target.indices, site.homes[self.operands[0]].at(*lanes), loc=self.loc)
        yield Parallel((*lanes, within), tuple(map(expr, (*dims, self.result.spacing))), (store,), loc=self.loc)

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        return 1.5 * tile.lanes(self.result) + 50

    def scratch(self, tile: Tile, costs: VectorCosts) -> int:
        return min(costs.scratch_bytes, tile.bytes(self.result)) * 2


@dataclass(frozen=True, eq=False)
class Stretch(Work):
    """A dense tile from a column. Each row is filled from the start of its first block, so the last goes first."""

    def statements(self, site: Site) -> Iterator[Stmt]:
        tile, step = site.tile, site.var("row")
        row, block = tile.rows - 1 - step, BLOCK // self.result.dtype.size
        start = row * tile.pitch // block * block
        run = site.flat(self.result).box(tile.pitch + row * tile.pitch % block, origin=(start,))
        fill = Map(run, site.homes[self.operands[0]].at(row), loc=self.loc)
        yield For(step, ZERO, expr(tile.rows), (fill,), loc=self.loc)

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        step = costs.step("vector_alu", self.result.dtype)
        return tile.rows * max(costs.run(step, tile.pitch) + step.latency, _STRETCH_ROW_CYCLES)
