"""Where each UB buffer would be cut, if it is divided."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import networkx as nx

from compiler.analysis.regions import share_bytes
from compiler.ir.arithmetic import bounds, linear, product
from compiler.ir.build import LANE, ONE, ZERO, constant, expr, long_axes, whole
from compiler.ir.nodes import Block, Buffer, Lanes, Load, Map, Spread, Store, Var, View
from compiler.ir.traverse import buffers_in, find, leaves, operands_of, rewrite, statements, uses
from compiler.passes.split_rows.touches import Touch
from isa_spec.formula import ceil_div
from isa_spec.machine import Memory


@dataclass(frozen=True)
class Cut:
    """Core 0 holds the first `half` places of `axis`, and core 1 the rest, which is one fewer if the axis is odd."""

    axis: int
    half: int

    def holds(self, touch: Touch, core: Var) -> bool:
        """Whether each core stays in its own part."""
        low, high = bounds(touch.view.origin[self.axis] - core * self.half, touch.ranges)
        return low >= 0 and high + bounds(touch.view.extents[self.axis], touch.ranges)[1] <= self.half


Cuts: TypeAlias = dict[Buffer, Cut]


def choose_cuts(touches: Iterable[Touch]) -> Cuts:
    """Cut each buffer along its first axis that is longer than 1 and does not number slots."""
    by_buffer: dict[Buffer, list[Touch]] = defaultdict(list)
    for touch in touches:
        if touch.buffer.memory is Memory.UB:
            by_buffer[touch.buffer].append(touch)
    cuts = {}
    for buffer, own in by_buffer.items():
        axes = long_axes(whole(buffer))
        while len(axes) > 1 and _numbers_slots(axes, own):
            del axes[0]
        if axes and buffer.dtype.bits >= 8:
            cuts[buffer] = Cut(axes[0], ceil_div(buffer.dims[axes[0]], 2))
    return cuts


def _numbers_slots(axes: list[int], touches: list[Touch]) -> bool:
    """Whether the first of these axes is indexed like `a[k % 2]`, or only ever picks one matrix of several."""
    axis = axes[0]
    picks = [
        t.view.origin[axis] for t in touches if t.view.extents[axis] == ONE and not uses(t.view.origin[axis], t.lanes)
    ]
    if len(axes) > 2 and len(picks) == len(touches):
        return True
    return any(not any(isinstance(term, Var) for term in linear(index).terms) for index in picks)


def overlapping(buffers: Iterable[Buffer]) -> list[list[Buffer]]:
    """The groups of two or more buffers that share bytes, as aliases or through pinned addresses."""
    everything = {each: None for buffer in buffers for each in (buffer.storage, buffer)}
    graph: nx.Graph[Buffer] = nx.Graph()
    graph.add_edges_from((a, b) for a in everything for b in everything if a.name < b.name and share_bytes(a, b))
    return [list(group) for group in nx.connected_components(graph)]


def cut_alike(group: list[Buffer], cuts: Cuts) -> bool:
    """Whether buffers that share bytes would still share the same ones if all were divided."""

    def first_part(buffer: Buffer) -> tuple[int | None, int] | None:
        cut = cuts.get(buffer)
        if cut is None or math.prod(buffer.dims[: cut.axis]) > 1:
            return None
        return buffer.storage.address, cut.half * math.prod(buffer.dims[cut.axis + 1 :]) * buffer.dtype.size

    parts = set(map(first_part, group))
    return len(parts) == 1 and None not in parts


def trim_masks(body: Block) -> Block:
    """Shrink oversized bit masks to the bytes in use, so that half of a mask goes with half of the lanes.

    That cannot be seen if masks are only written by comparisons, combined whole with each other, and selected by.
    """
    families: nx.Graph[Buffer] = nx.Graph()
    bits: dict[Buffer, set[int | None]] = defaultdict(set)  # None is any other use
    for stmt in statements(body):
        masks: list[View] = []
        if isinstance(stmt, Map):
            operands = find(stmt.value, Lanes)
            if _combines_whole_buffers(stmt, operands):
                families.add_edges_from((stmt.dst.buffer, lanes.view.buffer) for lanes in operands)
                continue
            masks = [lanes.view for lanes in operands if lanes.spread is Spread.BITS] + [stmt.dst] * stmt.packed
            for mask in masks:
                families.add_node(mask.buffer)
                lanes_used = constant(stmt.count or product(stmt.dst.extents))
                bits[mask.buffer].add(lanes_used if set(mask.origin) == {ZERO} else None)
            others = [lanes.view for lanes in operands if lanes.spread is not Spread.BITS]
            others += [whole(load.buffer) for load in find(stmt, Load)] + [stmt.dst] * (not stmt.packed)
            named = [view.buffer for view in others]
        else:
            named = buffers_in(stmt if isinstance(stmt, Store) else operands_of(stmt))
        for buffer in named:
            bits[buffer].add(None)
    shared = {buffer for group in overlapping(buffers_in(body)) for buffer in group}
    trimmed: dict[Buffer, Buffer] = {}
    for family in nx.connected_components(families):
        counts = {count for buffer in family for count in bits[buffer]}
        if len(counts) == 1 and (count := counts.pop()) and shared.isdisjoint(family):
            trimmed |= {b: replace(b, shape=(expr(ceil_div(count, b.dtype.bits)),)) for b in family}

    def shrink(node: Any) -> Any:
        return whole(trimmed[node.buffer]) if isinstance(node, View) and node.buffer in trimmed else node

    return rewrite(body, shrink) if trimmed else body


def _combines_whole_buffers(stmt: Map, operands: list[Lanes]) -> bool:
    dst = stmt.dst.buffer
    alike = all(
        lanes == Lanes(whole(lanes.view.buffer)) and lanes.view.extents == dst.shape and lanes.dtype is dst.dtype
        for lanes in operands
    )
    plain = stmt == Map(whole(dst), stmt.value, loc=stmt.loc) and LANE not in leaves(stmt) and not find(stmt, Load)
    return plain and alike and not dst.dtype.is_float
