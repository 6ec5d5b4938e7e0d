"""The sizes of a tile, the buffers of its values, and where in the index space it lies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from compiler.ir.build import ONE, TRUE, ZERO, view
from compiler.ir.nodes import Buffer, Expr, Load, Var, View
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK, REPEAT

FOLDS = 4
ALIGNED_BYTES = 128
"""A load that starts on such a boundary is quick."""
END_BYTES = 160
"""Room for either end of a row that is loaded apart from its middle."""


class Shape(Enum):
    FULL = auto()
    COLUMN = auto()
    """One element for each row."""
    ROW = auto()
    POINT = auto()
    BAND = auto()
    """A row, repeated downwards so that instructions can take several rows of a tile as one run."""
    FOLDED = auto()
    """A tile whose rows are cut into lengths, and those combined."""
    TURNED = auto()
    """A tile's transpose."""
    PACKED = auto()
    """The elements of a dealt tile as they lie in GM: one run."""
    ENDS = auto()
    """The first and the last bytes of each row."""
    HEADS = auto()
    """Only the first."""
    PARTS = auto()
    """A line of results from each of the cores that share a reduction."""


@dataclass(frozen=True, eq=False)
class Value:
    var: Var
    shape: Shape
    spacing: int = 1
    """Elements from each one to the next along the last axis."""
    phases: int = 0
    """Of a transpose whose rows have a margin before them: how many rows apart they start alike in a sector."""

    @property
    def margin(self) -> int:
        return ALIGNED_BYTES // self.dtype.size if self.phases else 0

    @property
    def dtype(self) -> DType:
        return self.var.dtype

    @property
    def kind(self) -> tuple[DType, Shape, int, int]:
        """Values of one kind can share a buffer."""
        return self.dtype, self.shape, self.spacing, self.phases


class Tile(NamedTuple):
    rows: int
    cols: int
    pitch: int
    """The columns that are stored and computed."""
    band: int = 1
    parts: int = 1
    """How many cores share each reduction."""
    line: int = 0
    """The results of a reduction, padding included."""

    def dims(self, value: Value) -> tuple[int, ...]:
        match value.shape:
            case Shape.FULL:
                return self.rows, self.pitch
            case Shape.BAND:
                return self.band, self.pitch
            case Shape.FOLDED:
                return self.rows, round_up(math.ceil(self.cols / FOLDS), REPEAT // value.dtype.size)
            case Shape.PACKED:
                return (self.pitch * self.rows,)
            case Shape.TURNED:
                return round_up(self.pitch, value.phases or 1), value.margin + self.rows
            case Shape.ENDS | Shape.HEADS:
                return 1 + (value.shape is Shape.ENDS), self.rows, END_BYTES // value.dtype.size
            case Shape.PARTS:
                return self.parts, self.line
        return (round_up({Shape.COLUMN: self.rows, Shape.ROW: self.pitch, Shape.POINT: 1}[value.shape], BLOCK),)

    def lanes(self, value: Value) -> int:
        return math.prod(self.dims(value))

    def bytes(self, value: Value) -> int:
        return round_up(self.lanes(value) * value.spacing * value.dtype.size, BLOCK)


@dataclass(frozen=True)
class Home:
    """The buffer that holds a value, and the version of it."""

    buffer: Buffer
    version: tuple[Expr, ...] = ()

    def at(self, *indices: Expr) -> Load:
        return Load(self.buffer, (*self.version, *indices))

    def box(self, *extents: Expr | int, origin: tuple[Expr | int, ...] = ()) -> View:
        """With no extents, all of it. `origin` gives the first indices."""
        extents = extents or self.buffer.dims[len(self.version) :]
        start = (*origin, *(ZERO for _ in extents[len(origin) :]))
        return view(self.buffer, (*self.version, *start), (*(ONE for _ in self.version), *extents))


@dataclass(frozen=True)
class Place:
    """One tile of the index space."""

    origin: Mapping[Var, Expr]
    rows: Expr
    """Those that lie inside the space."""
    cols: Expr
    task: Expr = ZERO
    """Which tile of results it goes to."""
    part: Expr = ZERO
    exists: Expr = TRUE
    """False for the tile after a core's last, whose loads are empty."""
