"""Sorting. All of it is stable and puts the greatest first, with NaN above every number."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from compiler.ir.arithmetic import product
from compiler.ir.nodes import Op
from compiler.operations.record import operation
from isa_spec.footprint import Use
from isa_spec.instructions.vector_sort import MERGE_LISTS, RECORD, SORT_RUN

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState


def _ranking(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64)
    return np.lexsort((-np.nan_to_num(values, posinf=np.inf, neginf=-np.inf), ~np.isnan(values)))


def _pairs_use(op: Op, name: str) -> Use | None:
    return Use.WRITE if name == "dst" and op["pairs"] * 2 == product(op["dst"].extents) else None


@operation("topk", src=Use.READ, dst=Use.UPDATE, narrow_use=_pairs_use)
def TOPK(core: CoreState, op: Op) -> None:
    """Rank the first `count` elements of `src`, and write the best `pairs` as value, index, value, index, ...

    Indices are numbers in the values' type. `pairs` is a constant, and elements from `count` on rank as -inf.
    """
    count, pairs = core.scalar(op["count"]), core.scalar(op["pairs"])
    values = np.full(max(count, pairs), -np.inf, np.float32)
    values[:count] = core.read_flat(op["src"], count)
    best = _ranking(values)[:pairs]
    core.write_flat(op["dst"], np.stack([values[best], best.astype(np.float32)], axis=1))


def _records_use(op: Op, name: str) -> Use | None:
    dst = op["dst"]
    fills = op["records"] * RECORD == product(dst.extents) * dst.buffer.dtype.size
    return Use.WRITE if name == "dst" and fills else None


@operation("sort32", scores=Use.READ, tags=Use.READ, dst=Use.UPDATE, narrow_use=_records_use)
def SORT32(core: CoreState, op: Op) -> None:
    """Order each run of 32 of the first `records` scores, into 8-byte records: the score, zeros, and its tag's bits."""
    count, dtype = core.scalar(op["records"]), op["scores"].buffer.dtype
    scores, tags = (core.read_flat(op[name], count).reshape(-1, SORT_RUN) for name in ("scores", "tags"))
    fields = scores.view(dtype.raw.numpy), tags.view(np.uint32)
    records = np.stack([np.take_along_axis(field, _ranking(scores), axis=1) for field in fields], axis=2)
    core.write_flat(op["dst"], records.reshape(-1).view(op["dst"].buffer.dtype.numpy))


@operation("merge", a=Use.READ, b=Use.READ, c=Use.READ, d=Use.READ, dst=Use.UPDATE, narrow_use=_records_use)
def MERGE(core: CoreState, op: Op) -> None:
    """The first `records` of the merge of two to four lists of descending float32 (value, tag) pairs."""
    lists = [core.box(op[name]) for name in MERGE_LISTS if name in op.args]
    pairs = np.concatenate([core.read_flat(each, each.size // 2 * 2).reshape(-1, 2) for each in lists])
    core.write_flat(op["dst"], pairs[_ranking(pairs[:, 0])[: core.scalar(op["records"])]])
