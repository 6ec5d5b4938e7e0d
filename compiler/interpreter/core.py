"""One core as the meaning of an operation sees it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from compiler.interpreter.errors import InterpreterError
from compiler.interpreter.memory import Box, Indices, Space, element_offsets, gather, poison, scatter, version_bytes
from compiler.interpreter.values import Evaluator
from compiler.ir.functions import cast
from compiler.ir.nodes import Buffer, Const, Expr, Var, View
from compiler.operations.sync import ACROSS_BLOCKS, VECTOR_PAIR, WITHIN_BLOCK
from isa_spec.dtypes import DType
from isa_spec.machine import CROSS_IDS, INTRA_MODE, Arch, Core, Memory
from isa_spec.numerics import Rounding, bits_float, convert
from isa_spec.record import INITIAL_STATE


@dataclass(eq=False)
class CoreState:
    """What `meaning(core, op)` may use.

    Most meanings need only `scalar`, `read` and `write`, or `read_flat` and `write_flat` for operations that see
    a region as a run of elements. `load` and `store` take arrays of indices, `raw` gives bytes, and `spoil` marks
    what an operation leaves undefined. Reads return copies in the buffer's NumPy type. Writes convert as NumPy
    does, so a meaning that needs other rounding calls `convert` first.
    """

    name: str
    kind: Core | None
    """None for a core that does everything in program order, as whole-tensor and mainline code have it."""
    arch: Arch
    spaces: Mapping[Core | None, Space]
    """The memories that each kind of core owns, and GM under None."""
    variables: dict[Var, np.ndarray]
    placement: Mapping[Buffer, Memory] = field(default_factory=dict)
    guarded: bool = False
    """Elements outside a GM buffer's shape load as 0, and stores to them are dropped."""
    state: dict[str, Any] = field(default_factory=lambda: dict(INITIAL_STATE))
    """The control state that instructions see: mask, atomic mode and dequantisation scale."""

    block_cores: Sequence[CoreState] = ()
    launch_cores: Sequence[CoreState] = ()
    counts: Counter[Hashable] = field(default_factory=Counter)
    """How often this core has done each thing that another may wait for."""
    waiting: tuple[str, Callable[[], bool]] | None = None
    finished: bool = False

    # Scalars

    def value(self, expr: Expr) -> np.ndarray:
        """A scalar as an array of one element, in its own type."""
        return Evaluator(self).evaluate(expr)

    def scalar(self, expr: Expr) -> Any:
        """A scalar as a Python int or float."""
        if isinstance(expr, Const):
            return expr.value
        return (float if expr.type.is_float else int)(self.value(expr)[0])

    def convert(self, values: np.ndarray, src: DType, dst: DType, rounding: Rounding = Rounding.RINT) -> np.ndarray:
        """The vector unit's conversion."""
        if (src, dst) == (DType.I32, DType.F16):
            return (values.astype(np.float32) * np.float32(bits_float(self.state["deq_scale"]))).astype(np.float16)
        if DType.BOOL in (src, dst):
            return cast(values, src, dst)
        if src is DType.I4:
            return convert(values.astype(np.int8), DType.I8, dst, rounding)
        return convert(values, src, dst, rounding)

    # Regions

    def box(self, view: View | Box) -> Box:
        """A view with its bounds evaluated. A negative extent holds nothing."""
        if isinstance(view, Box):
            return view
        extents = tuple(max(self.scalar(extent), 0) for extent in view.extents)
        return Box(view.buffer, tuple(map(self.scalar, view.origin)), extents)

    def read(self, view: View | Box) -> np.ndarray:
        """A view's elements, in its shape."""
        return self.load(view.buffer, self.box(view).indices())

    def write(self, view: View | Box, values: Any) -> None:
        """Set every element of a view. `values` broadcasts to its shape."""
        self.store(view.buffer, self.box(view).indices(), values)

    def read_flat(self, view: View | Box, count: int | None = None) -> np.ndarray:
        """A view's elements in row-major order: all, or the first `count`."""
        box = self.box(view)
        positions = np.arange(box.size if count is None else count)
        return self.load(box.buffer, box.indices_at(positions)).reshape(-1)

    def write_flat(self, view: View | Box, values: np.ndarray) -> None:
        """Set a view's first elements, as many as there are values, and leave the rest."""
        self.store(view.buffer, self.box(view).indices_at(np.arange(values.size)), values.reshape(-1))

    def spoil(self, view: View | Box) -> None:
        """Make a view's elements undefined, so that a program that relies on them is found out."""
        self.write(view, poison(view.buffer.dtype)[0])

    def raw(self, view: View | Box, count: int | None = None) -> np.ndarray:
        """The bytes from a view's first element: `count` of them, or all to the end of its buffer. Not a copy."""
        box = self.box(view)
        first = self.offsets(box.buffer, [np.array(index) for index in box.origin])
        data = self.bytes_of(box.buffer)[box.buffer.dtype.bytes_for(int(first)) :]
        if first < 0 or len(data) < (count or 0):
            raise InterpreterError(f"{count} bytes from element {first} do not lie within {box.buffer.name}")
        return data[:count]

    # Elements

    def load(self, buffer: Buffer, indices: Indices) -> np.ndarray:
        return gather(buffer, self.bytes_of(buffer), self.offsets(buffer, indices))

    def store(self, buffer: Buffer, indices: Indices, values: Any) -> None:
        offsets = self.offsets(buffer, indices)
        scatter(buffer, self.bytes_of(buffer), offsets, np.asarray(values).astype(buffer.dtype.numpy))

    def offsets(self, buffer: Buffer, indices: Indices) -> np.ndarray:
        """How many elements from the buffer's first each of these lies."""
        if buffer.strides and len(indices) == len(buffer.strides):
            steps = (index * self.scalar(stride) for index, stride in zip(indices, buffer.strides, strict=True))
            return sum(steps, np.zeros((), np.int64))
        return element_offsets(buffer, self.shape(buffer), indices)

    def inside(self, buffer: Buffer, indices: Indices) -> np.ndarray:
        """Which of these elements are within the buffer's declared shape."""
        shape = self.shape(buffer)
        sizes = shape if len(indices) == len(shape) else [int(np.prod(shape))]
        within = np.ones((), bool)
        for index, size in zip(indices, sizes, strict=True):
            within = within & (index >= 0) & (index < size)
        return within

    def load_where(self, buffer: Buffer, indices: Indices, chosen: np.ndarray) -> np.ndarray:
        """Load only the chosen elements. The others are not touched, and give 0."""
        chosen, *indices = np.broadcast_arrays(chosen, *indices)
        values = np.zeros(chosen.shape, buffer.dtype.numpy)
        values[chosen] = self.load(buffer, [index[chosen] for index in indices])
        return values

    def store_where(self, buffer: Buffer, indices: Indices, values: Any, chosen: np.ndarray) -> None:
        chosen, values, *indices = np.broadcast_arrays(chosen, values, *indices)
        if chosen.any():
            self.store(buffer, [index[chosen] for index in indices] or [np.zeros(1, np.int64)], values[chosen])

    # Buffers

    def memory_of(self, buffer: Buffer) -> Memory:
        """The buffer's memory, even if the kernel has yet to say."""
        memory = buffer.storage.memory
        return memory if isinstance(memory, Memory) else self.placement.get(buffer.storage, Memory.UB)

    def shape(self, buffer: Buffer) -> tuple[int, ...]:
        return tuple(map(self.scalar, buffer.shape))

    def bytes_of(self, buffer: Buffer) -> np.ndarray:
        """The version of a buffer that its slot selects, or with no slot all its versions. Not a copy."""
        storage, memory = buffer.storage, self.memory_of(buffer)
        size = version_bytes(storage, self.shape(storage))
        data = self.spaces[memory.core].bytes_of(storage, memory, size * storage.versions)
        slot = buffer.slot or storage.slot
        if slot is None:
            return data
        version = int(self.variables[slot][0]) if slot in self.variables else 0
        if not 0 <= version < storage.versions:
            raise InterpreterError(f"{buffer.name} has no version {version}")
        return data[version * size : (version + 1) * size]

    # Other cores

    @property
    def partners(self) -> list[CoreState]:
        """The block's cores of the other kind."""
        return [core for core in self.block_cores if core.kind is not self.kind]

    def reaching(self, partner: int) -> CoreState:
        """This core, but with the memories of the other kind being those of one partner."""
        other = self.partners[partner]
        return replace(self, spaces={**self.spaces, other.kind: other.spaces[other.kind]})

    def count(self, event: Hashable) -> int:
        """Do something that other cores may wait for, and return how often this core has now done it."""
        self.counts[event] += 1
        return self.counts[event]

    def wait_until(self, what: str, ready: Callable[[], bool]) -> None:
        """Hold this core after the present statement until `ready()`. `what` describes it in a deadlock."""
        self.waiting = what, ready

    def signal(self, flag: int, mode: int | None = None) -> None:
        self.count(("signal", flag, WITHIN_BLOCK if mode is None else mode))

    def await_signal(self, flag: int) -> None:
        """Consume a signal. In each mode one arrives when all the cores that the mode names have sent theirs."""
        needed = self.count(("await", flag))
        senders = {
            WITHIN_BLOCK: self.partners,
            VECTOR_PAIR: [core for core in self.block_cores if core.kind is self.kind is Core.VECTOR],
            ACROSS_BLOCKS: [core for core in self.launch_cores if core.kind is self.kind],
        }

        def arrived(mode: int) -> int:
            return min((core.counts["signal", flag, mode] for core in senders[mode]), default=0)

        def from_one_core() -> int:
            if self.kind is Core.VECTOR:
                sender, number = 0, flag + CROSS_IDS * (self.block_cores.index(self) - 1)
            else:
                sender, number = divmod(flag, CROSS_IDS)
            return sum(core.counts["signal", number, INTRA_MODE] for core in self.partners[sender : sender + 1])

        self.wait_until(f"cross flag {flag}", lambda: sum(map(arrived, senders)) + from_one_core() >= needed)
