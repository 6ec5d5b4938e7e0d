"""Tilings of a matrix product that fit the chip, ranked by a roofline."""

from dataclasses import dataclass, field, replace
from itertools import product

from isa_spec.dtypes import dtype_named
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import FRACTAL_ROWS, Memory
from tilelang.carver.arch import Ascend

_SIDES = (16, 32, 64, 128, 256)
_DEPTHS = (32, 64, 128, 256, 512)
_STAGED_DEPTH = 128
"""`T.gemm_v0` moves this much of K at a time through L0A and L0B."""
_SLOTS = 2


@dataclass(frozen=True)
class Hint:
    block: list[int]
    """`[block_M, block_N]`."""
    rstep: list[int]
    """`[block_K]`."""


@dataclass(frozen=True)
class MatmulTemplate:
    M: int
    N: int
    K: int
    trans_A: bool = False
    trans_B: bool = False
    in_dtype: str = "float16"
    out_dtype: str = "float16"
    accum_dtype: str = "float32"
    arch: Ascend = field(default_factory=Ascend)

    def with_arch(self, arch: Ascend) -> "MatmulTemplate":
        return replace(self, arch=arch)

    def recommend_hints(self, topk: int = 10) -> list[Hint]:
        """Up to `topk` tilings, best first. Those that divide the sizes lead, since many kernels assume it."""
        tilings = product(_useful(_SIDES, self.M), _useful(_SIDES, self.N), _useful(_DEPTHS, self.K))
        ranked = sorted((tiling for tiling in tilings if self._fits(*tiling)), key=lambda tiling: self._rank(*tiling))
        return [Hint([m, n], [k]) for m, n, k in ranked[:topk]]

    def _fits(self, m: int, n: int, k: int) -> bool:
        element, capacity = dtype_named(str(self.in_dtype)).size, self.arch.platform.capacity
        staged = min(k, _STAGED_DEPTH) * element * _SLOTS
        return (
            m * n * 4 <= capacity[Memory.L0C]  # the accumulator is 32 bits wide, whatever accum_dtype says
            and (m + n) * k * element * _SLOTS <= capacity[Memory.L1]
            and m * staged <= capacity[Memory.L0A]
            and n * staged <= capacity[Memory.L0B]
        )

    def _rank(self, m: int, n: int, k: int) -> tuple[bool, float, int, int]:
        platform, dtype = self.arch.platform, dtype_named(str(self.in_dtype))
        waves = ceil_div(ceil_div(self.M, m) * ceil_div(self.N, n), platform.cube_cores)
        multiplying = 2 * m * n / platform.cube_peak(dtype)
        loading = (m + n) * dtype.size / (platform.value("gm.l2_bandwidth") * 1e9)
        seconds = waves * round_up(self.K, k) * platform.cube_cores * max(multiplying, loading)
        return bool(self.M % m or self.N % n or self.K % k), seconds, -k, -n


def _useful(choices: tuple[int, ...], size: int) -> list[int]:
    return [choice for choice in choices if choice <= round_up(size, FRACTAL_ROWS)] or [choices[0]]
