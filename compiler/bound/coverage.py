"""How many distinct elements of a tensor some accesses are sure to touch."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np

from compiler.bound.domain import MOST_POINTS, Domain, Unknown
from compiler.ir.arithmetic import Linear, linear
from compiler.ir.build import ONE, ZERO, constant, expr
from compiler.ir.nodes import Call, Expr


@dataclass(frozen=True)
class Access:
    """A box at every point of a domain."""

    domain: Domain
    origin: tuple[Expr, ...]
    extents: tuple[Expr, ...]


@dataclass(frozen=True)
class _Boxes:
    """Boxes over some of a tensor's dimensions: for each of those, where every box starts and ends."""

    dims: list[int]
    starts: list[np.ndarray]
    ends: list[np.ndarray]


def covered_elements(accesses: Sequence[Access], shape: Sequence[int]) -> int:
    """The size of the union, or less where it cannot be worked out."""
    products, largest = [], 0
    for access in accesses:
        with suppress(Unknown):
            if len(access.origin) == len(shape):
                products.append(_factors(access, shape))
            else:  # one index that counts elements as they are stored
                largest = max(largest, _union([_factors(access, [math.prod(shape)])], 1))
    with suppress(Unknown):
        return max(largest, _union(products, len(shape)))
    for product in products:
        with suppress(Unknown):
            largest = max(largest, math.prod(_union([[boxes]], len(shape)) for boxes in product))
    return largest


def _factors(access: Access, shape: Sequence[int]) -> list[_Boxes]:
    """Sets of boxes over separate dimensions, whose product is what an access touches."""
    domain, rank = access.domain, len(shape)
    if domain.is_empty:
        raise Unknown
    origin, extents = _widened(access)
    spans = [origin[dim] + extents[dim] for dim in range(rank)]
    terms = [*(Call("sub", pair, ONE.dtype) for pair in zip(spans, origin, strict=True)), *domain.guards]
    factors = []
    for group in domain.independent_groups(terms):
        dims, guards = [each for each in group if each < rank], [terms[each] for each in group if each >= rank]
        values = domain.values([*(origin[dim] for dim in dims), *(spans[dim] for dim in dims), *guards])
        starts = [np.clip(values[at], 0, shape[dim]) for at, dim in enumerate(dims)]
        ends = [np.clip(values[len(dims) + at], 0, shape[dim]) for at, dim in enumerate(dims)]
        conditions = [*values[2 * len(dims) :], *map(np.less, starts, ends)]
        kept = reduce(np.logical_and, (each != 0 for each in conditions))
        if not kept.any():
            raise Unknown
        factors.append(_Boxes(dims, [each[kept] for each in starts], [each[kept] for each in ends]))
    return [boxes for boxes in factors if boxes.dims]


def _widened(access: Access) -> tuple[list[Expr], list[Expr]]:
    """Fold into the box each loop that only slides it along one dimension without leaving a gap."""
    domain = access.domain
    # An index that depends on data may be the same every time.
    origin = [each if domain.knows(each) else ZERO for each in access.origin]
    extents = [each if domain.knows(each) else ZERO for each in access.extents]
    for dim, extent in enumerate(map(constant, extents)):
        if not extent:
            continue
        if not domain.knows(access.origin[dim]):
            extents[dim] = ONE  # the box may hang over the tensor's edge
            continue
        form = linear(origin[dim])
        others = [*origin[:dim], *origin[dim + 1 :], *extents, *domain.guards]
        tied = domain.axes_of([*others, *(term for term in form.terms if term not in domain.trips)])
        for axis, trips in sorted(domain.trips.items(), key=lambda item: form.terms.get(item[0], 0)):
            if axis not in tied and 0 < (step := form.terms.get(axis, 0)) <= extent:
                form, extent = form - Linear({axis: step}), extent + step * (trips - 1)
        origin[dim], extents[dim] = form.to_expr(), expr(extent)
    return origin, extents


def _union(products: Sequence[Sequence[_Boxes]], rank: int) -> int:
    """Cut each dimension wherever a box starts or ends, and add up the cells that are covered."""
    if not products:
        return 0
    cuts: list[list[np.ndarray]] = [[] for _ in range(rank)]
    for boxes in itertools.chain(*products):
        for dim, starts, ends in zip(boxes.dims, boxes.starts, boxes.ends, strict=True):
            cuts[dim] += [starts, ends]
    edges = [np.unique(np.concatenate(each or [np.arange(2)])) for each in cuts]
    if math.prod(map(len, edges)) > MOST_POINTS:
        raise Unknown
    covered = np.zeros([len(each) for each in edges], bool)
    for product in products:
        covered |= reduce(np.logical_and, (_cells(boxes, edges) for boxes in product), np.ones((), bool))
    volume = covered.astype(float)
    for each in reversed(edges):
        volume = volume @ np.diff(each, append=each[-1])
    return int(volume)


def _cells(boxes: _Boxes, edges: Sequence[np.ndarray]) -> np.ndarray:
    """Which cells lie in a box: mark the corners with alternating signs, and sum along every dimension."""
    marks = np.zeros([len(each) if dim in boxes.dims else 1 for dim, each in enumerate(edges)], np.int32)
    sides = [
        (np.searchsorted(edges[dim], starts), np.searchsorted(edges[dim], ends))
        for dim, starts, ends in zip(boxes.dims, boxes.starts, boxes.ends, strict=True)
    ]
    for corner in itertools.product((0, 1), repeat=len(sides)):
        place = {dim: side[end] for dim, side, end in zip(boxes.dims, sides, corner, strict=True)}
        cells = np.ravel_multi_index([place.get(dim, 0) for dim in range(len(edges))], marks.shape)
        np.add.at(marks.reshape(-1), cells, (-1) ** sum(corner))
    for dim in boxes.dims:
        marks = marks.cumsum(dim)
    return marks > 0
