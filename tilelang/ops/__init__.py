"""The operator library. Each operator is a factory: it takes sizes and `jit`'s keywords, and returns a kernel."""

from tilelang.ops.attention import flash_attention
from tilelang.ops.gemm import matmul
from tilelang.ops.quantised import quant_matmul

__all__ = ["flash_attention", "matmul", "quant_matmul"]
