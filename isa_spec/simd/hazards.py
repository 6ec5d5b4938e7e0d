"""A load that follows a store to the same bytes within one call needs a barrier between them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from isa_spec.instructions import simd
from isa_spec.machine import BLOCK
from isa_spec.simd.routine import BLOCKS, Loop, Node, Routine, Step, steps_in

_MOST_TRIPS = 1 << 10


def unfenced_load(
    routine: Routine, places: Mapping[str, tuple[Hashable, int]], counts: Mapping[str, int]
) -> tuple[Step, Step] | None:
    """The first such store and load, as far as the text of a call tells.

    Each address is a number of bytes from some base, and only those with one base are compared. A loop whose trips are
    not in `counts` is followed twice round, the second time with just the accesses that do not move with it. A mask
    that only a run knows is taken to have its first lane.
    """
    stores = {places[step.o.place.base][0] for step in routine.accesses if step.stores}
    if not any(places[step.o.place.base][0] in stores for step in routine.accesses if not step.stores):
        return None
    dirty: dict[tuple[Hashable, int], list[tuple[int, int, Step]]] = defaultdict(list)
    for step, indices in _executed(routine.body, counts, ()):
        if step.opcode is simd.BARRIER:
            dirty.clear()
            continue
        base, start = places[step.o.place.base]
        start += step.o.place.offset + sum(index * stride for index, stride in zip(indices, step.strides, strict=True))
        for low, high in _runs(step, start, indices, counts):
            for page in range(low >> 8, (high - 1 >> 8) + 1):
                if step.stores:
                    dirty[base, page].append((low, high, step))
                elif store := next((s for a, b, s in dirty.get((base, page), ()) if a < high and low < b), None):
                    return store, step
    return None


def _executed(
    body: Sequence[Node], counts: Mapping[str, int], indices: tuple[int, ...]
) -> Iterator[tuple[Step, tuple]]:
    for node in body:
        if not isinstance(node, Loop):
            if node.opcode is simd.BARRIER or hasattr(node.o, "place"):
                yield node, indices
        elif any(step.opcode is simd.BARRIER or hasattr(step.o, "place") for step in steps_in(node.body)):
            trips = counts.get(node.trips) if isinstance(node.trips, str) else node.trips
            for index in range(1 if trips is None else min(trips, _MOST_TRIPS)):
                yield from _executed(node.body, counts, (*indices, index))
            for step, inner in _executed(node.body, counts, (*indices, 0)) if trips is None else ():
                if step.opcode is simd.BARRIER or step.strides[len(indices)] == 0:
                    yield step, inner


def _runs(step: Step, start: int, indices: tuple[int, ...], counts: Mapping[str, int]) -> list[tuple[int, int]]:
    if getattr(step.o, "blk", 1) != 1:
        return [
            (start + block * step.o.blk * BLOCK, start + (block * step.o.blk + 1) * BLOCK) for block in range(BLOCKS)
        ]
    lanes = 1 if step.opcode is simd.LOAD_ONE or step.has_loose_mask or step.is_indexed else step.width
    if step.count:
        count = step.count.o.count
        passed = 0 if step.tail_level is None else indices[step.tail_level] * step.count.o.step
        lanes = min(lanes, (counts.get(count, passed + 1) if isinstance(count, str) else count) - passed)
    return [(start, start + lanes * step.dtype.size)] if lanes > 0 and not step.is_indexed else []
