"""One way to carry out a product."""

from dataclasses import dataclass
from enum import StrEnum

from compiler.passes.tile.matmul.problem import Problem
from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import EVENT_IDS, Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE, Platform

L2_SHARE = 0.6
"""How much of L2 can be counted on to stay while other data streams through."""
_FIRST_PHASES, _LEAST_PHASE_BYTES = 4, 1024
RESULT_SLOTS = 3
MOST_STAGES = EVENT_IDS // 2
_LEAST_ROOM = 0.25
"""The share of UB that an epilogue needs beside the tile that it is handed."""
STRIP_SHARE, STRIP_STAGES = 12, 3
"""Rows that a vector core only passes on take this part of UB, in so many versions."""


class Feed(StrEnum):
    """How an operand reaches L1."""

    DIRECT = "direct"
    PACK = "pack"
    """The vector cores first copy all of it to scratch with aligned rows."""
    RELAY = "relay"
    """A block's vector cores read each tile, and pass it on through a small workspace."""
    PREFETCH = "prefetch"
    """They touch each line of a tile beforehand, so that the cube core finds it in L2."""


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
    """The vector cores store the result."""
    direct_rows: int = 0
    """Of a tile that they only pass on, the rows that the fixpipe stores itself meanwhile."""
    strip_n: int = 0
    """If all of K is one chunk and B stays: how many of a tile's columns are summed in L0C at a time."""

    @property
    def kind(self) -> tuple:
        """What it does, whatever the sizes."""
        return self.resident, bool(self.split_k), bool(self.strip_n), self.feed_a, self.feed_b, self.through_ub

    @property
    def sum_n(self) -> int:
        return self.strip_n or self.tile_n

    def copies(self, chunks: int) -> int:
        """Of all the chunks of an operand that stays, so that loads can run `stages` chunks ahead."""
        return 1 if self.strip_n else ceil_div(self.stages, chunks)

    @property
    def hands_over(self) -> bool:
        """Whether the vector cores have work to do after each tile."""
        return self.through_ub and not self.split_k

    def side(self, operand: str) -> int:
        return self.tile_m if operand == "a" else self.tile_n

    def feed(self, operand: str) -> Feed:
        return self.feed_a if operand == "a" else self.feed_b

    def __str__(self) -> str:
        feeds = (f"{self.feed(name)}_{name}" for name in "ab" if self.feed(name) is not Feed.DIRECT)
        extras = [f"keep_{self.resident}"] * bool(self.resident) + [f"split_{self.split_k}"] * bool(self.split_k)
        extras += [f"strips_{self.strip_n}"] * bool(self.strip_n)
        stores = ["ub"] * self.through_ub + [f"direct_{self.direct_rows}"] * bool(self.direct_rows)
        return "+".join([f"{self.tile_m}x{self.tile_n}x{self.tile_k}", *extras, *feeds, *stores])


def is_made_by_fixpipe(plan: Plan, problem: Problem, platform: Platform) -> bool:
    """Whether the result is final when it leaves L0C."""
    bias_fits = not problem.result.has_bias or plan.sum_n * DType.F32.size <= platform.capacity[Memory.BT]
    return problem.result.from_l0c and bias_fits and not plan.split_k and not (problem.is_portable and plan.through_ub)


def room_in_ub(plan: Plan, platform: Platform, element: int = 0) -> float:
    """The share of it that is left beside relays, and half a tile of elements of this size."""
    relays = (plan.feed_a, plan.feed_b).count(Feed.RELAY) * STRIP_STAGES / STRIP_SHARE
    return 1 - relays - plan.tile_m // VECTOR_CORES_PER_CUBE * plan.sum_n * element / platform.capacity[Memory.UB]


def goes_straight_to_ub(plan: Plan, element: int, platform: Platform) -> bool:
    """Whether tiles take the path from L0C to UB, on a chip that has one."""
    return plan.hands_over and not plan.direct_rows and room_in_ub(plan, platform, element) >= _LEAST_ROOM


def first_phase_depth(plan: Plan, k: int, element: int) -> int:
    """How much of K is packed at a time for the first wave of tiles: whole chunks, and long enough rows."""
    return round_up(max(ceil_div(k, _FIRST_PHASES), _LEAST_PHASE_BYTES // element), plan.tile_k)
