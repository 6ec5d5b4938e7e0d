"""Sorting and merging. Both work on 8-byte records: a score padded with zeros to 4 bytes, and then a tag.

Records go from the greatest score down. NaN is the greatest, the two zeros are equal, and ties keep their order.
"""

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.formula import Number
from isa_spec.instructions.vector import FLOATS, ON_VECTOR_PIPE, REPEATS, typed, ub
from isa_spec.record import Cost, Operands, count, instruction

RECORD = 8
"""Bytes in a record."""
SORT_RUN = 32
"""Scores that one repeat of `vsort32` orders."""
MERGE_LISTS = "abcd"
LONGEST_LIST = 4095


def _places(scores: np.ndarray) -> np.ndarray:
    """Integers that go up as the scores go down."""
    bits = np.ascontiguousarray(scores, np.float32).view(np.int32)
    magnitude = bits & 0x7FFFFFFF
    return np.where(np.isnan(scores), np.iinfo(np.int32).min, np.where(bits < 0, magnitude, -magnitude))


@instruction(
    "vsort32",
    ub("dst"),
    ub("scores"),
    ub("tags"),
    REPEATS,
    suffixes=("dtype",),
    forms=typed(FLOATS),
    footprints=lambda o: [
        Strided("dst", Use.WRITE, o.repeat * SORT_RUN * RECORD),
        Strided("scores", Use.READ, o.repeat * SORT_RUN * o.dtype.size),
        Strided("tags", Use.READ, o.repeat * SORT_RUN * DType.U32.size),
    ],
    cost=Cost("vector_sort", lambda o: o.repeat * SORT_RUN),
    **ON_VECTOR_PIPE,
)
def vsort32(o: Operands, dst: np.ndarray, scores: np.ndarray, tags: np.ndarray) -> None:
    """Each repeat orders the next 32 scores, greatest first, into 8-byte records. It ignores the mask.

    A record is the score, padded with zeros to 4 bytes, and then its 32-bit tag. NaN is the greatest score, and
    ties keep their order.
    """
    order = np.argsort(_places(scores.view(o.dtype.numpy)).reshape(-1, SORT_RUN), kind="stable")
    order += np.arange(o.repeat)[:, None] * SORT_RUN
    records = np.stack([scores.view(o.dtype.raw.numpy), tags.view(np.uint32)], axis=1)
    dst.view(np.uint32)[:] = records[order].reshape(-1)


def _lengths(o: Operands) -> list[Number]:
    return [getattr(o, f"{name}_records") for name in MERGE_LISTS]


def _merge_footprints(o: Operands) -> list[Strided]:
    step = sum(_lengths(o)) * RECORD
    lists = zip(MERGE_LISTS, _lengths(o), strict=True)
    sources = (Strided(name, Use.READ, length * RECORD, ((o.repeat, step),)) for name, length in lists)
    return [Strided("dst", Use.WRITE, o.repeat * step), *sources]


@instruction(
    "vmerge",
    ub("dst"),
    *(ub(name, align=RECORD) for name in MERGE_LISTS),
    count("repeat", 255, default=1),
    *(count(f"{name}_records", LONGEST_LIST, default=0) for name in MERGE_LISTS),
    suffixes=("dtype",),
    forms=typed(FLOATS),
    footprints=_merge_footprints,
    cost=Cost("vector_sort", lambda o: o.repeat * sum(_lengths(o))),
    **ON_VECTOR_PIPE,
)
def vmerge(o: Operands, dst: np.ndarray, *lists: np.ndarray) -> None:
    """Merge up to four lists of `vsort32`'s records, always taking the greatest head. Ties favour the earlier list.

    Each repeat moves every address on by the bytes that one repeat writes. It ignores the mask.
    """
    records = [np.ascontiguousarray(each).reshape(o.repeat, -1) for each in lists if each.size]
    scores = (each.view(o.dtype.numpy)[:, :: RECORD // o.dtype.size] for each in records)
    # A record that is out of order still has to wait for those before it in its list.
    places = np.hstack([np.maximum.accumulate(_places(each), axis=1) for each in scores])
    merged = np.take_along_axis(np.hstack(records).view(np.uint64), np.argsort(places, kind="stable"), axis=1)
    dst[:] = merged.reshape(-1).view(np.uint8)
