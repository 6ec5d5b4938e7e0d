"""How undefined bytes spread through an instruction.

A tag is a byte for each byte of memory: 0 if it is defined, and otherwise the higher the worse. A record's
`spread(o, *views)` is to tags what its meaning is to values. It gets the same views, over tags, except that
each `LaneView` is a `LaneTags`. A record without one is run on different fillings of its undefined bytes,
which is as exact but several times slower.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from isa_spec.footprint import LaneView

HARMFUL = 0x80
"""Set in the tag of a byte that real data was meant to be in. Without it, the byte is only padding."""


def per_element(tags: np.ndarray, size: int) -> np.ndarray:
    """The worst tag in each element of `size` bytes along the last axis."""
    return reduce(np.maximum, (tags[..., byte::size] for byte in range(size)))


def mingled(worst: np.ndarray, best: np.ndarray) -> np.ndarray:
    """The tag of a sum over lanes, given their worst and best: padding is harmful once it has spoilt data."""
    return np.where((best == 0) & (worst > 0), worst | HARMFUL, worst).astype(np.uint8)


@dataclass(frozen=True)
class LaneTags:
    """One tag for each active lane of a vector operand."""

    lanes: LaneView
    """Over the tags, as unsigned integers of the lanes' size."""

    def read(self) -> np.ndarray:
        words = np.ascontiguousarray(self.lanes.read())
        return per_element(words.view(np.uint8), words.itemsize)

    def write(self, tags: np.ndarray) -> None:
        word = self.lanes.elements.dtype
        self.lanes.write(tags.astype(word) * word.type(np.iinfo(word).max // 0xFF))

    def by_repeat(self, filler: int) -> np.ndarray:
        active = self.lanes.sweep.active()
        tags = np.full(active.shape, filler, np.uint8)
        tags[active] = self.read()
        return tags


class Flow(Enum):
    """The commonest ways to spread, which need no function and run natively."""

    MOVE = auto()
    """It only copies bytes or writes constants, so its own meaning moves the tags."""
    LANES = auto()
    """Lane k of its first footprint depends on lane k of all that it reads, and on nothing else."""
    REDUCE = auto()
    """Its first footprint has a run for each repeat of its second, which combines that repeat's lanes."""


Spread: TypeAlias = Flow | Callable[..., None]


def bitwise_lanes(o: Any, dst: LaneTags, *sources: LaneTags) -> None:
    """Each byte follows its own, since a lane may hold the bits of several elements, or two 8-bit ones."""
    words = [np.ascontiguousarray(source.lanes.read()) for source in sources]
    dst.lanes.write(reduce(np.maximum, (each.view(np.uint8) for each in words)).view(words[0].dtype))


def compare_lanes(o: Any, dst: np.ndarray, *sources: LaneTags) -> None:
    """A byte of bits counts as defined if any is, so that a ragged tail does not spoil its neighbours."""
    tags = reduce(np.maximum, (source.by_repeat(0) for source in sources))
    dst[:] = tags.reshape(-1, 8).min(1)[: dst.size]
