"""A load that follows a store to the same bytes within one call needs a barrier between them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from isa_spec.instructions import simd
from isa_spec.instructions.vector_rearrange import BLOCKS
from isa_spec.machine import BLOCK, REPEAT
from isa_spec.record import Operands
from isa_spec.simd.routine import Loop, Node, Routine, Step, steps_in, value_of

MOST_ACCESSES = 1 << 18
"""Of one call, that are compared."""


def exposed_pairs(routine: Routine) -> list[tuple[Step, Step]]:
    """Each store and load that may run in that order with no barrier between them, whatever their addresses."""
    pairs: dict[tuple[Step, Step], None] = {}

    def walk(body: Sequence[Node], stores: tuple[Step, ...]) -> tuple[Step, ...]:
        for node in body:
            if isinstance(node, Loop):
                after = walk(node.body, walk(node.body, stores)) if node.trips != 0 else stores
                stores = tuple(dict.fromkeys((*after, *(stores if isinstance(node.trips, str) else ()))))
            elif node.opcode is simd.BARRIER:
                stores = ()
            elif _is_compared(node) and node.stores:
                stores = (*stores, node)
            elif _is_compared(node):
                pairs.update(dict.fromkeys((store, node) for store in stores))
        return stores

    walk(routine.body, ())
    return list(pairs)


def unfenced_load(routine: Routine, addresses: Mapping[str, int], o: Operands) -> tuple[Step, Step] | None:
    """The first such store and load of one call, among the accesses through `addresses`.

    A mask that only values decide is taken to have just its first lane.
    """
    stored: dict[int, dict[tuple[int, int], Step]] = {}
    for step, indices in islice(_executed(routine.body, o, ()), MOST_ACCESSES):
        if step.opcode is simd.BARRIER:
            stored.clear()
        elif step.o.place.base in addresses:
            for low, high in _runs(step, addresses[step.o.place.base], indices, o):
                for page in range(low // REPEAT, (high - 1) // REPEAT + 1):
                    if step.stores:
                        stored.setdefault(page, {})[low, high] = step
                    elif store := next((s for (a, b), s in stored.get(page, {}).items() if a < high and low < b), None):
                        return store, step
    return None


def _is_compared(step: Step) -> bool:
    return hasattr(step.o, "place") and not step.is_indexed


def _executed(body: Sequence[Node], o: Operands, indices: tuple[int, ...]) -> Iterator[tuple[Step, tuple[int, ...]]]:
    for node in body:
        if isinstance(node, Loop):
            trips = value_of(node.trips, o)
            moves = any(_is_compared(step) and step.strides[node.level] for step in steps_in(node.body))
            for index in range(trips if moves else min(trips, 2)):  # in place, the third is like the second
                yield from _executed(node.body, o, (*indices, index))
        elif node.opcode is simd.BARRIER or _is_compared(node):
            yield node, indices


def _runs(step: Step, address: int, indices: tuple[int, ...], o: Operands) -> list[tuple[int, int]]:
    start = address + step.o.place.offset + sum(n * stride for n, stride in zip(indices, step.strides, strict=True))
    if getattr(step.o, "blk", 1) != 1:
        return [(low, low + BLOCK) for low in (start + block * step.o.blk * BLOCK for block in range(BLOCKS))]
    lanes = 1 if step.opcode is simd.LOAD_ONE or step.has_loose_mask else step.width
    if step.count:
        passed = 0 if step.tail_level is None else indices[step.tail_level] * step.count.o.step
        lanes = min(lanes, value_of(step.count.o.count, o) - passed)
    return [(start, start + lanes * step.dtype.size)] if lanes > 0 else []
