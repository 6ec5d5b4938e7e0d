"""The geometry of a copy between GM and a tile: how much moves, and where each GM axis lands."""

from collections.abc import Iterator
from dataclasses import dataclass

from compiler.analysis.regions import element_offset, strides_of
from compiler.ir.arithmetic import all_of, any_of, product
from compiler.ir.build import ONE, ZERO, call, constant, expr
from compiler.ir.nodes import Address, Expr, Layout, View
from compiler.lowering.builder import Builder
from isa_spec.dtypes import DType


@dataclass(frozen=True)
class Axis:
    """One axis of the GM side. A step along it is `tile_step` indices along the tile's `tile_axis`."""

    extent: Expr
    """Clamped to the tensor."""
    gm_stride: Expr
    tile_axis: int
    tile_step: int


@dataclass(frozen=True)
class Matrix:
    """Rows and columns that move, from the GM element at `gm_offset` and the tile's element at `origin`."""

    rows: Axis
    cols: Expr
    gm_offset: Expr
    origin: tuple[Expr, ...]


class Transfer:
    def __init__(self, b: Builder, gm: View, tile: View) -> None:
        self.b, self.gm, self.tile = b, gm, tile
        clamped = [
            b.maximum(b.minimum(extent, size - start), 0)
            for start, extent, size in zip(gm.origin, gm.extents, gm.buffer.shape, strict=True)
        ]
        kept = _long_axes(gm)
        inside = all_of(b.compare("gt", clamped[axis], 0) for axis in range(len(clamped)) if axis not in kept)
        strides = strides_of(gm.buffer)
        landing = self._landing([gm.extents[axis] for axis in kept])
        self.axes = [Axis(clamped[axis], strides[axis], *lands) for axis, lands in zip(kept, landing, strict=True)]
        if len(kept) == 1 and tile.buffer.layout is not Layout.ND and tile.extents[-1] == ONE and _long_axes(tile)[1:]:
            down, across = _long_axes(tile)[-2:]  # a column of fractals is no run of bytes, so each element is a row
            self.axes = [Axis(clamped[-1], ONE, down, 1), Axis(ONE, ONE, across, 1)]
        self.cols = call("select", inside, self.axes[-1].extent, ZERO, dtype=DType.I64)
        watched = kept[-2:] if len(kept) > 1 else range(len(clamped))[-2:]
        overruns = (b.compare("lt", n, gm.extents[axis]) for axis, n in enumerate(clamped) if axis not in watched)
        if not gm.buffer.temporary:
            message = f"a card goes past the end of {gm.buffer.name} here: it clamps only rows and columns"
            b.differs_on_a_card(any_of(overruns), tile.buffer, message)
        self.moved = product([*(axis.extent for axis in self.axes[:-1]), self.cols])

    def _landing(self, extents: list[Expr]) -> list[tuple[int, int]]:
        """Axes pair off from the right. GM axes beyond the tile's go on along its first long one."""
        tile, own = self.tile, _long_axes(self.tile)
        if extents[-1] == ONE and len(extents) > len(own) and tile.extents[-1] != ONE:
            return [*self._landing(extents[:-1]), (own[-1], 1)]  # a unit last axis is no dimension
        too_wide = len(extents) > 1 and (constant(extents[-1]) or 0) > tile.buffer.dims[-1] and len(own) > 1
        if too_wide and product(extents) == product(tile.extents):
            own = own[-1:]  # the same elements in another shape
        landing: list[tuple[int, int]] = []
        for position in range(1, len(extents) + 1):
            if position <= len(own):
                landing.append((own[-position], 1))
            else:
                inner = constant(extents[1 - position])
                if inner is None:
                    raise self.b.error(f"{tile.buffer.name} has too few axes for a GM region with run-time extents")
                landing.append((own[0], landing[-1][1] * inner))
        return landing[::-1]

    def matrices(self) -> Iterator[Matrix]:
        """Write it as a `for`: axes beyond rows and columns become loops."""
        *outer, rows, _ = [Axis(ONE, ZERO, -1, 0), *self.axes][-max(len(self.axes), 2) :]
        for indices in self.b.loops([axis.extent for axis in outer]):
            matrix = Matrix(rows, self.cols, element_offset(self.gm.buffer, self.gm.origin), self.tile.origin)
            for axis, index in zip(outer, indices, strict=True):
                matrix = stepped(matrix, axis, index)
            yield matrix

    def gm_address(self, offset: Expr) -> Address:
        return Address(self.gm.buffer, offset * self.gm.buffer.dtype.bits // 8)


def stepped(matrix: Matrix, axis: Axis, steps: Expr | int) -> Matrix:
    origin = list(matrix.origin)
    origin[axis.tile_axis] += expr(steps) * axis.tile_step
    return Matrix(matrix.rows, matrix.cols, matrix.gm_offset + axis.gm_stride * steps, tuple(origin))


def _long_axes(view: View) -> list[int]:
    """The last axis, and each before it whose extent is not the constant 1."""
    return [axis for axis, extent in enumerate(view.extents[:-1]) if extent != ONE] + [len(view.extents) - 1]
