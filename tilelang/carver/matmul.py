"""Tilings of a matrix product that fit the chip, picked by a roofline and ranked by the cost model."""

from dataclasses import dataclass, field, replace
from itertools import product

from isa_spec.dtypes import dtype_named
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import FRACTAL_ROWS, Memory
from tilelang.carver.arch import Ascend
from tilelang.carver.tile_kernel import pipelined_matmul
from tilelang.runtime.jit import compile
from tilelang.supervisor import Supervisor, supervised_by

_SIDES = (16, 32, 64, 128, 256)
_DEPTHS = (32, 64, 128, 256, 512)
_STAGED_DEPTH = 128
"""`T.gemm_v0` moves this much of K at a time through L0A and L0B."""
_SLOTS = 2
_LEAST_TIMED, _MOST_WAVES, _LONGEST_K = 16, 4, 2048


@dataclass(frozen=True)
class Hint:
    block: list[int]
    """`[block_M, block_N]`."""
    rstep: list[int]
    """`[block_K]`."""
    duration_us: float = 0.0
    """Of a pipelined tile kernel with this tiling, scaled up from a part of a large product."""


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
        hints = [Hint([m, n], [k], self._duration_us(m, n, k)) for m, n, k in ranked[: max(topk, _LEAST_TIMED)]]
        return sorted(hints, key=lambda hint: (self._is_ragged(*hint.block, *hint.rstep), hint.duration_us))[:topk]

    def _is_ragged(self, m: int, n: int, k: int) -> bool:
        return bool(self.M % m or self.N % n or self.K % k)

    def _duration_us(self, m: int, n: int, k: int) -> float:
        platform, dtype = self.arch.platform, dtype_named(str(self.in_dtype))
        across, cores = ceil_div(self.N, n), platform.cube_cores
        N = min(self.N, _MOST_WAVES * cores * n)
        M, K = min(self.M, max(_MOST_WAVES * cores // across, 1) * m), min(self.K, _LONGEST_K)
        waves, timed_waves = (ceil_div(ceil_div(a, m) * ceil_div(b, n), cores) for a, b in ((self.M, self.N), (M, N)))
        out = dtype_named(str(self.out_dtype)).long_name if dtype.is_float else "int32"
        func = pipelined_matmul((M, N, K), (m, n, k), dtype.long_name, out, self.trans_A, self.trans_B)
        with supervised_by(Supervisor()):
            settings = {"platform": platform.source, "opt_level": 1, "pass_configs": {"tl.ascend_auto_sync": True}}
            duration = compile(func, out_idx=[2], **settings).estimate().duration_us  # type: ignore[arg-type]
        return duration * waves / timed_waves * self.K / K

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
        return self._is_ragged(m, n, k), seconds, -k, -n


def _useful(choices: tuple[int, ...], size: int) -> list[int]:
    return [choice for choice in choices if choice <= round_up(size, FRACTAL_ROWS)] or [choices[0]]
