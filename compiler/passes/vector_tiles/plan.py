"""One way to tile a nest."""

from collections.abc import Collection
from dataclasses import dataclass

from compiler.ir.nodes import Buffer
from compiler.passes.vector_tiles.nest import Nest
from compiler.passes.vector_tiles.program import Form, Passes
from compiler.passes.vector_tiles.slots import Assigned, Depths, Reuse
from compiler.passes.vector_tiles.tiles import Tile, Value

Launches = list[tuple[list[Value], list[Assigned]]]


@dataclass(frozen=True)
class Surroundings:
    """What the rest of the kernel means for some statements."""

    needed: Collection[Buffer]
    """The tensors whose contents matter afterwards."""
    streamed: Collection[Buffer]
    """Those that need not stay in L2 once they are read."""
    read_bytes: int
    written_bytes: int


@dataclass(frozen=True)
class Plan:
    nest: Nest
    form: Form
    reuse: Reuse
    depths: Depths | None
    """None if nothing is loaded ahead."""
    tile: Tile
    cores: int
    launches: Launches
    cycles: float = 0
    bytes: int = 0
    vector_cycles: float = 0
    """What its vector work alone would take."""

    def __str__(self) -> str:
        tile, depths = self.tile, self.depths or Depths(1, 1)
        words = [f"{tile.rows}x{tile.cols}", self.form.rows, f"{depths.loads}in{depths.stores}out"]
        words += ["folded"] * self.form.folds + [f"strands{depths.strands}"] * (depths.strands > 0)
        words += [f"lag{depths.exchange}"] * (depths.exchange > 0)
        words += [f"pitch{tile.pitch}"] * (tile.pitch != tile.cols) + [self.form.passes] * (
            self.form.passes is not Passes.ONE
        )
        return "-".join(words + [["apart", "over_loads", "over_work", "in_place"][self.reuse]])
