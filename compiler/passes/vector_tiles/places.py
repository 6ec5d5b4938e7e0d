"""Where in a nest's index space each of a plan's tiles lies."""

from compiler.ir.arithmetic import ceil_div, minimum, product
from compiler.ir.build import ONE, ZERO, constant, expr
from compiler.ir.nodes import Expr, Var
from compiler.passes.vector_tiles.nest import Nest
from compiler.passes.vector_tiles.tiles import Place, Tile


class Places:
    """A task is a tile of results, with all the pieces of the reduced axis that go into it."""

    def __init__(self, nest: Nest, tile: Tile) -> None:
        self.nest = nest
        self.spans = dict.fromkeys(nest.extents, 1) | {nest.row: tile.rows, nest.col: tile.cols}
        self.counts = {axis: ceil_div(extent, self.spans[axis]) for axis, extent in nest.extents.items()}
        self.pieces = self.counts.pop(nest.along) if nest.along else ONE
        self.tasks = product(self.counts.values())

    def of_task(self, task: Expr, part: Expr = ZERO) -> Place:
        """Its first piece."""
        origin: dict[Var, Expr] = dict.fromkeys(self.nest.extents, ZERO)
        moving, number = [axis for axis, count in self.counts.items() if count != ONE], task
        for axis in reversed(moving):
            origin[axis] = (number if axis == moving[0] else number % self.counts[axis]) * self.spans[axis]
            number = number // self.counts[axis]
        return self._within(origin, task, part)

    def of_piece(self, task: Place, piece: Expr) -> Place:
        along = self.nest.along
        assert along
        return self._within({**task.origin, along: piece * self.spans[along]}, task.task, task.part)

    def _within(self, origin: dict[Var, Expr], task: Expr, part: Expr) -> Place:
        def inside(axis: Var) -> Expr:
            extent, span = self.nest.extents[axis], self.spans[axis]
            known = constant(extent)
            if known and (known <= span or known % span == 0):
                return expr(min(known, span))
            return minimum(span, extent - origin[axis])

        return Place(origin, inside(self.nest.row), inside(self.nest.col), task, part)
