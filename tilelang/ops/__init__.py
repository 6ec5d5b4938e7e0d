"""The operator library. Each operator is a factory: it takes sizes and `jit`'s keywords, and returns a kernel."""

from tilelang.ops.attention import flash_attention
from tilelang.ops.gemm import matmul
from tilelang.ops.pointwise import gelu, rope, swiglu, transpose
from tilelang.ops.quantised import quant_matmul
from tilelang.ops.rows import layer_norm, rms_norm, softmax

__all__ = [
    "flash_attention",
    "gelu",
    "layer_norm",
    "matmul",
    "quant_matmul",
    "rms_norm",
    "rope",
    "softmax",
    "swiglu",
    "transpose",
]
