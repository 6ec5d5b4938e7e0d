"""The least time in which a chip could do what a kernel's source computes. docs/profiler.md defines it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from compiler.bound.work import Work, work_of
from compiler.ir.nodes import Kernel
from isa_spec.dtypes import DType
from isa_spec.machine import Arch
from isa_spec.platform import Platform

_COSTS = {
    **dict.fromkeys(("exp", "log", "div", "sigmoid", "tanh"), "vector_divide"),
    **dict.fromkeys(("sqrt", "rsqrt", "reciprocal"), "vector_estimate"),
}
_SIDE_UNITS = (("exp", "log", "sqrt", "sigmoid", "tanh"), ("div", "rsqrt", "reciprocal"))
_WIDEST_LANE = DType.I32


@dataclass(frozen=True)
class Bound:
    cube_us: float
    vector_us: float
    memory_us: float
    cube_operations: int
    """A multiply-add counts as two."""
    vector_operations: int
    input_bytes: int
    output_bytes: int

    @property
    def us(self) -> float:
        return max(self.cube_us, self.vector_us, self.memory_us)

    @property
    def limit(self) -> str:
        """Which of `cube`, `vector` and `memory` sets it."""
        return max(("memory", "cube", "vector"), key=lambda name: getattr(self, f"{name}_us"))


def bound_of(
    kernel: Kernel,
    platform: Platform,
    sizes: Mapping[str, int | float] | None = None,
    tensors: Mapping[str, np.ndarray] | None = None,
    placement: Mapping[str, tuple[int, int]] | None = None,
) -> Bound:
    """`kernel` is the front end's IR. `placement` gives tensors' addresses and sizes, in case some overlap."""
    work = work_of(kernel, sizes or {}, tensors or {})
    read, written = (_distinct(each, placement or {}) for each in (work.input_bytes, work.output_bytes))
    return Bound(
        cube_us=1e6 * sum(2 * count / platform.cube_peak(dtype) for dtype, count in work.multiply_adds.items()),
        vector_us=1e6 * _vector_seconds(work, platform),
        memory_us=1e6 * (read + max(written - platform.l2_bytes, 0)) / platform.hbm_bandwidth,
        cube_operations=2 * sum(work.multiply_adds.values()),
        vector_operations=sum(work.lane_operations.values()),
        input_bytes=read,
        output_bytes=written,
    )


def _vector_seconds(work: Work, platform: Platform) -> float:
    seconds: dict[str, float] = defaultdict(float)
    for (function, dtype), count in work.lane_operations.items():
        dtype = DType.U8 if dtype is DType.BOOL else dtype if dtype.bits <= _WIDEST_LANE.bits else _WIDEST_LANE
        seconds[function] += count / platform.vector_peak(dtype, _COSTS.get(function, "vector_alu"))
    fusable = min(seconds["mul"], seconds["add"] + seconds["sub"])  # one instruction can multiply and add
    if platform.arch is Arch.A5:  # register code has units for these two beside its ALU, and subtracts within exp
        beside = [sum(seconds.pop(function, 0) for function in unit) for unit in _SIDE_UNITS]
        return max(*beside, sum(seconds.values()) - fusable - min(seconds["sub"], beside[0] / 4))
    return sum(seconds.values()) - fusable


def _distinct(sizes: Mapping[str, int], placement: Mapping[str, tuple[int, int]]) -> int:
    """Tensors that overlap count as the largest of them."""
    return sum(max(sizes[name] for name in group) for group in _overlapping(sizes, placement))


def _overlapping(names: Iterable[str], placement: Mapping[str, tuple[int, int]]) -> list[list[str]]:
    groups: list[list[str]] = []
    end = 0
    for name in sorted(names, key=lambda name: placement.get(name, (0, 0))):
        address, size = placement.get(name, (0, 0))
        if address >= end:
            groups.append([])
        groups[-1].append(name)
        end = max(end, address + size)
    return groups
