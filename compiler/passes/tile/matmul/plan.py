"""One way to carry out a product."""

from dataclasses import dataclass
from enum import StrEnum

LEAST_ROOM_FOR_STRIPS = 0.25
"""The share of UB that an epilogue needs beside the tile that it is handed."""


class Feed(StrEnum):
    """How an operand reaches L1."""

    DIRECT = "direct"
    PACK = "pack"
    """The vector cores first copy all of it to scratch with aligned rows."""
    RELAY = "relay"
    """A block's vector cores read each tile, and pass it on through a small workspace."""


@dataclass(frozen=True)
class Plan:
    tile_m: int
    tile_n: int
    tile_k: int
    """How much of K a load brings to L1."""
    step_k: int
    """How much of K a multiply takes from L0."""
    stages: int = 2
    resident: str | None = None
    """The operand, "a" or "b", that stays in L1 from one tile to the next with all of its K."""
    split_k: int = 0
    """How much of K each core takes of a tile, if they share tiles."""
    feed_a: Feed = Feed.DIRECT
    feed_b: Feed = Feed.DIRECT
    through_ub: bool = False
    """The vector cores make the result."""

    def feed(self, operand: str) -> Feed:
        return self.feed_a if operand == "a" else self.feed_b

    def __str__(self) -> str:
        feeds = (f"{self.feed(name)}_{name}" for name in "ab" if self.feed(name) is not Feed.DIRECT)
        extras = [f"keep_{self.resident}"] * bool(self.resident) + [f"split_{self.split_k}"] * bool(self.split_k)
        return "+".join([f"{self.tile_m}x{self.tile_n}x{self.tile_k}", *extras, *feeds, *["ub"] * self.through_ub])
