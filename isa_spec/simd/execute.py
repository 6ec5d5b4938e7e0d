"""The NumPy meaning of a call, and how undefined bytes pass through it.

A register has an axis for each level of loop, and then its bytes. A loop whose iterations are independent runs them
all at once, along its axis; any other runs one at a time.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from isa_spec.instructions import simd
from isa_spec.instructions.vector_rearrange import BLOCKS
from isa_spec.machine import REPEAT
from isa_spec.numerics import float_bits
from isa_spec.record import Operands
from isa_spec.simd.routine import Loop, Node, Routine, Step, steps_in, value_of
from isa_spec.undefined import mingled, per_element

_MOVERS = (simd.MOVE, simd.SPREAD, simd.SELECT)
_LANE_NUMBERS = np.arange(REPEAT)


def is_steered_by_data(routine: Routine) -> bool:
    """Whether values decide which bytes go where, so that tags alone cannot be followed."""
    return any(step.is_indexed or hasattr(step.o, "test") for step in routine.steps)


class Execution:
    """One call, on views of its footprints: of the values, or with `on_tags` of their tags."""

    def __init__(self, routine: Routine, o: Operands, views: Sequence[np.ndarray], on_tags: bool = False) -> None:
        self._routine, self._o, self._on_tags = routine, o, on_tags
        remaining = iter(views)
        self._views = {s: [next(remaining) for _ in range(1 + (s.tail_level is not None))] for s in routine.accesses}
        blank = np.zeros((1,) * routine.depth + (REPEAT,), np.uint8)
        self._registers: dict[str, np.ndarray] = defaultdict(lambda: blank)
        """A mask is a byte for each bit."""
        self._iterations: list[range] = []

    def run(self) -> None:
        self._run(self._routine.body)

    def _run(self, body: Sequence[Node]) -> None:
        for node in body:
            if isinstance(node, Loop):
                self._loop(node)
            elif node in self._views:
                self._access(node)
            elif node.result:
                self._set(node.result, self._compute(node))

    def _loop(self, loop: Loop) -> None:
        trips, steps = value_of(loop.trips, self._o), list(steps_in(loop.body))
        cuts = set(range(trips + 1))
        if trips > 1 and not _carries_registers(loop) and self._are_apart(loop, steps):
            tails = (step.whole_trips(self._o) for step in steps if step.tail_level == loop.level)
            cuts = {0, trips, *(min(cut, trips) for full in tails for cut in (full, full + 1))}
        last = (slice(None),) * loop.level + (slice(-1, None),)
        for start, stop in pairwise(sorted(cuts)):
            self._iterations.append(range(start, stop))
            self._run(loop.body)
            self._iterations.pop()
            if stop - start > 1:
                self._registers.update({name: lanes[last] for name, lanes in self._registers.items()})

    def _are_apart(self, loop: Loop, steps: list[Step]) -> bool:
        """Whether no iteration stores to bytes that another touches."""
        reaches = [reach for step in steps if step in self._views for reach in self._reaches(step, loop.level)]
        for store, strides, (low, high), (first, end) in (reach for reach in reaches if reach[0].stores):
            for _, others, (other_low, other_high), (other_first, other_end) in reaches:
                in_step = strides == others and max(end, other_end) - min(first, other_first) <= strides[-1]
                if store.is_indexed or (low < other_high and other_low < high and not in_step):
                    return False
        return True

    def _reaches(self, step: Step, level: int) -> Iterator[tuple[Step, tuple, tuple[int, int], tuple[int, int]]]:
        """The strides down to `level`, all the host addresses, and those that iteration 0 at that level would have."""
        for is_tail, view in enumerate(self._views[step]):
            if view.size:
                start = first = view.__array_interface__["data"][0]
                lengths = [(count - 1) * stride for count, stride in zip(view.shape, view.strides, strict=True)]
                if is_tail and step.tail_level is not None and step.tail_level <= level:
                    first -= step.whole_trips(self._o) * step.strides[step.tail_level]
                within = first, first + sum(lengths[level + 1 :]) + 1
                yield step, step.strides[: level + 1], (start, start + sum(lengths) + 1), within

    def _set(self, register: str, lanes: np.ndarray) -> None:
        data = np.ascontiguousarray(lanes).view(np.uint8)
        batch = (1,) * (self._routine.depth + 1 - data.ndim) + data.shape[:-1]
        self._registers[register] = np.zeros((*batch, REPEAT), np.uint8)
        self._registers[register][..., : data.shape[-1]] = data

    def _lanes(self, step: Step, register: str, width: int) -> np.ndarray:
        data = self._registers[register]
        if register.startswith("m"):
            return data[..., :width].view(bool)
        return data.view((step.dtype.raw if self._on_tags else step.dtype).numpy)[..., :width]

    def _index(self, level: int) -> np.ndarray:
        return np.array(self._iterations[level]).reshape((-1,) + (1,) * (self._routine.depth - level))

    def _active(self, step: Step) -> np.ndarray:
        first = _LANE_NUMBERS[: REPEAT // step.dtype.size] < step.width
        return first & self._lanes(step, step.o.mask, first.size) if step.o.mask else first

    def _compute(self, step: Step) -> np.ndarray:
        o, opcode = step.o, step.opcode
        if opcode is simd.FIRST:
            left = value_of(o.count, self._o) - (self._index(o.level) * o.step if o.step else 0)
            return _LANE_NUMBERS[: o.lanes] < left
        if (scalar := getattr(o, "scalar", None)) is not None:
            is_literal = not isinstance(scalar, str) and step.dtype.is_float
            o = Operands(**vars(o) | {"scalar": float_bits(scalar) if is_literal else value_of(scalar, self._o)})
        if opcode is simd.REDUCE:
            sources = [self._lanes(step, o.a, REPEAT), self._active(step)]
        else:
            sources = [self._lanes(step, name, step.width) for name in step.sources]
        if self._on_tags and opcode not in _MOVERS and not o.dst.startswith("m"):
            return _spread(step, sources)
        if opcode is simd.RAMP:
            passed = sum(self._index(level) * stride for level, stride in enumerate(step.strides) if stride)
            return (o.scalar % (1 << 32) + passed + _LANE_NUMBERS[: step.width]).astype(np.uint32)
        return opcode.meaning(o, *sources)

    def _memory(self, step: Step) -> np.ndarray:
        """The bytes that the running iterations touch, with the axes of a register."""
        view, chosen = self._views[step][0], [slice(each.start, each.stop) for each in self._iterations]
        if (level := step.tail_level) is not None and (past := chosen[level].start - step.whole_trips(self._o)) >= 0:
            view, chosen[level] = self._views[step][1][..., : 0 if past else None], slice(None)
        return view[(*chosen, *[None] * (self._routine.depth - len(chosen)))]

    def _access(self, step: Step) -> None:
        memory, size, depth = self._memory(step), step.dtype.size, self._routine.depth
        if not memory.size:
            return self._set(step.result, np.zeros(0, np.uint8)) if step.result else None
        if step.is_indexed:
            return self._indexed(step, memory.view(step.dtype.raw.numpy))
        if step.opcode is simd.LOAD_ONE:
            return self._set(step.o.dst, np.tile(memory, REPEAT // size))
        chosen: np.ndarray | bool = True
        if step.has_loose_mask:
            chosen = np.repeat(self._active(step), size, -1)[..., : memory.shape[-1]]
        if step.stores:
            data = self._registers[step.o.a]
            shaped = data[..., : memory.shape[-1]] if step.o.blk == 1 else data.reshape(*data.shape[:-1], BLOCKS, -1)
            return np.copyto(memory, shaped, where=chosen)
        return self._set(step.o.dst, memory.reshape(*memory.shape[:depth], -1) * chosen)

    def _indexed(self, step: Step, table: np.ndarray) -> None:
        raw, active = step.dtype.raw.numpy, self._active(step)
        index = self._registers[step.o.index].view(raw).astype(np.int64)
        inside = index < step.o.elements
        if step.stores:  # its loops run one iteration at a time
            chosen = (active & inside).reshape(-1)
            table[(0,) * self._routine.depth][index.reshape(-1)[chosen]] = (
                self._registers[step.o.a].view(raw).ravel()[chosen]
            )
        else:
            found = np.take_along_axis(table, index * inside, -1)
            self._set(step.o.dst, np.where(inside, found, ~raw.type(0)) * active)


def _spread(step: Step, sources: list[np.ndarray]) -> np.ndarray:
    """The tags of the result of arithmetic."""
    size = step.dtype.size
    if step.opcode is simd.REDUCE:
        tags, active = per_element(sources[0].view(np.uint8), size), sources[1]
        worst = mingled(np.where(active, tags, 0).max(-1), np.where(active, tags, 0xFF).min(-1))[..., None]
    else:
        lanes = (per_element(np.ascontiguousarray(source).view(np.uint8), size) for source in sources)
        worst = reduce(np.maximum, lanes, np.zeros(step.width, np.uint8))
    return np.repeat(worst, getattr(step.o, "to", step.dtype).size, -1)


def _carries_registers(loop: Loop) -> bool:
    """Whether an iteration may read what an earlier one left in a register."""
    written = {step.result for step in steps_in(loop.body)}

    def exposed(body: Sequence[Node], known: frozenset[str | None]) -> bool:
        for node in body:
            if isinstance(node, Loop):  # it may have no trips, so what it sets stays unknown
                if exposed(node.body, known):
                    return True
            elif any(name in written and name not in known for name in node.sources):
                return True
            else:
                known |= {node.result}
        return False

    return exposed(loop.body, frozenset())
