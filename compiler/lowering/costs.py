"""Roughly what vector instructions take, from the platform's constants. It ranks alternatives; it times nothing."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

from compiler.ir.nodes import Call, Expr
from compiler.ir.traverse import is_lanewise
from compiler.lowering.recipes import NotVector, legalise, primitive
from compiler.lowering.strip import lane_nodes
from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.machine import REPEAT
from isa_spec.platform import Platform

_ADDRESS_CYCLES = 5  # of scalar work, to step an instruction's operands
INTERLEAVED = 0.2
"""What is `exposed` where several tiles' work is interleaved."""
_BROADCAST_CLASH = 1.5  # a block that every repeat reads meets the other source in half of them


@dataclass(frozen=True)
class VectorStep:
    key: str
    dtype: DType
    latency: float
    sources: int = 1
    on_bits: bool = False


@dataclass(frozen=True)
class VectorCosts:
    """In cycles of the vector pipe."""

    platform: Platform
    scratch_bytes: int
    in_registers: bool = False
    """Element-wise work and row reductions will be chained, so that no instruction waits for another through UB."""
    exposed: float = 1
    """The share of each wait for a result that no other work will fill."""

    @cache  # noqa: B019 (there is one for each platform)
    def rate(self, key: str, dtype: DType) -> float:
        return self.platform.rate(key, dtype)

    def latency(self, key: str) -> float:
        return self.exposed * self.platform.value(f"cost.{key}.latency")

    @property
    def scalar_element(self) -> float:
        """To load, combine and store one element on the scalar unit."""
        return 5 / self.rate("scalar_memory", DType.I32)

    def instruction(self, key: str, dtype: DType, repeats: float, clash: float = 1) -> float:
        """Until the next can start, which the scalar unit must first issue."""
        work = self.platform.value(f"cost.{key}.overhead") + repeats * max(1 / self.rate(key, dtype), clash)
        return max(work, self.platform.value("core.issue") + _ADDRESS_CYCLES)

    def _clash(self, step: VectorStep) -> float:
        """Where banks interleave, no placement keeps two sources and a result apart."""
        return 2 if step.sources > 1 and self.platform.value("ub.bank_stride") <= REPEAT else 1

    def run(self, step: VectorStep, lanes: int) -> float:
        repeats = math.ceil(lanes * step.dtype.size / REPEAT)
        if self.in_registers:
            return repeats / self.rate(step.key, step.dtype)
        return self.instruction(step.key, step.dtype, repeats, self._clash(step))

    def by_rows(self, step: VectorStep, rows: int, cols: int, has_column: bool = True) -> float:
        repeats, clash = math.ceil(cols * step.dtype.size / REPEAT), _BROADCAST_CLASH if has_column else 1
        return rows * self.instruction(step.key, step.dtype, repeats, max(self._clash(step), clash))

    def by_columns(self, step: VectorStep, rows: int, cols: int) -> float:
        """With a repeat for each row. Rows that start in the same groups make the result clash with its source."""
        clash = max(self._clash(step), _BROADCAST_CLASH + 0.4 * (cols * step.dtype.size % (2 * REPEAT) == 0))
        return math.ceil(cols * step.dtype.size / REPEAT) * self.instruction(step.key, step.dtype, rows, clash)

    def matrix(self, step: VectorStep, rows: int, cols: int, has_column: bool = True) -> float:
        """Rows that are no flat run, taken the quicker way."""
        if self.in_registers:
            return rows * self.run(step, cols)
        return min(self.by_rows(step, rows, cols, has_column), self.by_columns(step, rows, cols))

    def step(self, key: str, dtype: DType, sources: int = 1, on_bits: bool = False) -> VectorStep:
        return VectorStep(key, dtype, self.latency(key) / (4 if self.in_registers else 1), sources, on_bits)

    @lru_cache(maxsize=1024)  # noqa: B019
    def steps_of(self, value: Expr, fused: bool = False) -> tuple[VectorStep, ...] | None:
        """The instructions of a lane-wise expression, or of one multiply-add; None if it needs the scalar unit."""
        if fused:
            products = len([item for item in lane_nodes(value) if not isinstance(item, Call)]) > 2
            return (self.step("vector_mla" if products else "vector_alu", value.type, 2),)
        try:
            calls = [item for item in lane_nodes(legalise(value, self.platform.arch)) if isinstance(item, Call)]
        except NotVector:
            return None
        steps = []
        for item in calls:
            if found := primitive(item, self.platform.arch) if item.args else None:
                key = OPCODES[found.spelling.split(".")[0]].cost.key
                steps.append(
                    self.step(key, found.dtype, sum(map(is_lanewise, found.sources)), item.dtype is DType.BOOL)
                )
        return tuple(steps) or (self.step("vector_alu", value.type),)
